"""The whole job for one host's log: read, stitch, analyse, apply the rules. Renderers start from here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gapscope.analysis import Analysis, Evidence, analyse
from gapscope.analysis.window import Selection
from gapscope.core.arrays import floats, quantile
from gapscope.core.errors import GapscopeError
from gapscope.core.text import clock, counted
from gapscope.evidence.activity import read_activity
from gapscope.evidence.hostfacts import HostFacts, facts_beside
from gapscope.evidence.profile import read_profile
from gapscope.findings import Findings, apply_rules
from gapscope.findings.caveats import log_caveats, run_caveats
from gapscope.parse import Events, read_events
from gapscope.stitch import Run, stitch
from gapscope.whatif import Advice, advise

_REPLAYED_RUNS = 3  # of a log with many restarts, the longest


@dataclass(frozen=True)
class Request:
    selection: Selection = field(default_factory=Selection)
    run: int | None = None  # which start of the daemon, from 1
    activity: Path | None = None
    profile: Path | None = None
    keep_text: bool = False  # so that a report can quote lines


@dataclass(frozen=True)
class RunDiagnosis:
    analysis: Analysis
    findings: Findings
    caveats: list[str]  # what is doubtful or missing in this run, and how to capture it
    advice: Advice | None  # None where the run is too thin to replay, or one of many


@dataclass(frozen=True)
class LogDiagnosis:
    name: str  # the host, or else the first file
    events: Events
    facts: HostFacts | None
    runs: list[RunDiagnosis]  # in log order; never empty
    caveats: list[str]  # about reading the log

    @property
    def main_run(self) -> RunDiagnosis:
        """The run to lead with: the one with the most GPU time."""
        return max(reversed(self.runs), key=lambda run: run.analysis.window_ms)


Progress = Callable[[int, int | None], None]


def analyse_log(
    paths: Sequence[Path], request: Request, on_progress: Progress | None = None
) -> tuple[Events, list[Analysis]]:
    """One analysis for each run that has something to show in the selection; never none."""
    evidence = Evidence(
        activity=read_activity(request.activity) if request.activity else None,
        profile=read_profile(request.profile) if request.profile else None,
        facts=next(filter(None, map(facts_beside, paths)), None),
    )
    events = read_events(paths, keep_text=request.keep_text, on_progress=on_progress)
    runs = _runs_to_analyse(stitch(events), request, str(paths[0]))
    if evidence.activity and len(runs) > 1:
        raise GapscopeError(
            f"the log holds {len(runs)} starts of the daemon, and each has its own clock. "
            "Say which one the activity file belongs to with --run N."
        )
    analyses = [analyse(run, evidence, request.selection) for run in runs]
    if request.selection != Selection():
        analyses = [analysis for analysis in analyses if analysis.window_ms > 0]
        if not analyses:
            raise GapscopeError(_why_nothing_is_selected(runs, request.selection))
    if evidence.activity and not any(gpu.is_recorded for gpu in analyses[0].gpus):
        raise GapscopeError(
            f"{request.activity} has no kernel or upload inside this log's window. Its times must be "
            "microseconds on the TIMELINE clock of the same run, and its GPU numbers the daemon's."
        )
    return events, analyses


def diagnose_log(
    paths: Sequence[Path], request: Request, on_progress: Progress | None = None
) -> LogDiagnosis:
    events, analyses = analyse_log(paths, request, on_progress)
    facts = analyses[0].evidence.facts
    longest = sorted(analyses, key=lambda each: each.window_ms)[-_REPLAYED_RUNS:]
    advice = {each.run.number: advise(each) for each in longest}
    runs = [
        RunDiagnosis(each, apply_rules(each), run_caveats(each), advice.get(each.run.number))
        for each in analyses
    ]
    name = facts.host if facts else events.notes.host or str(paths[0])
    return LogDiagnosis(name, events, facts, runs, log_caveats(events))


def _runs_to_analyse(runs: list[Run], request: Request, name: str) -> list[Run]:
    if request.run is not None:
        if not 1 <= request.run <= len(runs):
            raise GapscopeError(
                f"there is no run {request.run}: the log holds {counted(len(runs), 'run')}, from 1."
            )
        runs = [runs[request.run - 1]]
    worked = [run for run in runs if len(run.calls) or run.log.has("failure")]
    if not worked:
        raise GapscopeError(
            f"{name} is a cuzk log, but no call through the prover is in it. Expected TIMELINE GPU_START and "
            "GPU_END, CUZK_TIMING gpu_total_ms, CUZK_NTT_H or GPU_TIMING lines: keep both stdout and stderr "
            "(2>&1) while a proof runs."
        )
    return worked


def _why_nothing_is_selected(runs: list[Run], selection: Selection) -> str:
    job_ids = [job for run in runs for job in run.calls["job_id"].drop_nulls().unique(maintain_order=True)]
    gpus = sorted({gpu for run in runs for gpu in run.calls["gpu"].drop_nulls().unique()})
    if selection.job is not None and selection.job not in job_ids:
        return f"no call belongs to job {selection.job!r}. The log's jobs include {', '.join(job_ids[:3])}."
    if selection.gpus and not set(selection.gpus) & set(gpus):
        return (
            f"no call ran on GPU {selection.gpus[0]}. The log has calls on GPU {', '.join(map(str, gpus))}."
        )
    last = runs[-1]
    started = f", which started at {last.setup.epoch:%Y-%m-%dT%H:%M:%S} UTC" if last.setup.epoch else ""
    first_ms = float(np.nan_to_num(quantile(floats(last.calls, "start_at_ms"), 0)))
    return (
        f"the selection leaves no GPU time. The calls run from {clock(first_ms)} to "
        f"{clock(last.end_at_ms)} on the clock of run {last.number}{started}. Widen the selection."
    )
