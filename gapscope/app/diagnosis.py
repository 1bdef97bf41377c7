"""The whole job for one host's log: read, adapt, analyse, apply the rules. Renderers start from here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path

import polars as pl

from gapscope.adapters import Adapter, adapt
from gapscope.analysis import Analysis, analyse
from gapscope.analysis.advice import Advice
from gapscope.analysis.caveats import run_caveats
from gapscope.analysis.incidents import Incident, find_incidents, with_incidents
from gapscope.analysis.job_story import JobStory, job_stories
from gapscope.analysis.jobs import job_table
from gapscope.analysis.summaries import CallTime
from gapscope.analysis.window import Selection, select, within
from gapscope.app.sampled import apply_samples, read_sample_files
from gapscope.evidence.hostfacts import HostFacts, facts_beside
from gapscope.evidence.profile import read_profile
from gapscope.evidence.recognise import Form
from gapscope.evidence.sources import Evidence
from gapscope.evidence.traces.activity import read_activity
from gapscope.evidence.traces.alignment import align_to_runs
from gapscope.logs import Events, read_events
from gapscope.model.findings import Findings
from gapscope.model.run import Run
from gapscope.util.errors import GapscopeError
from gapscope.util.text import clock, counted

_REPLAYED_RUNS = 3  # of a log with many restarts, the longest
_SHORT_RUN_CALLS = 20
_SHORT_RUNS_KEPT = 4  # the longest, and as many of the last
_MANY_SHORT_RUNS = 20


@dataclass(frozen=True)
class Request:
    selection: Selection = field(default_factory=Selection)
    run: int | None = None  # which start of the daemon, from 1
    activity: Path | None = None
    profile: Path | None = None
    keep_text: bool = False  # so that a report can quote lines
    samples: Sequence[Path] = ()
    every_run: bool = True  # otherwise most of a crash loop's short runs are left out
    keeps_idle_runs: bool = False  # a start that has had no work yet is a run too


@dataclass(frozen=True)
class RunDiagnosis:
    """Each result is worked out when it is first wanted."""

    adapter: Adapter
    analysis: Analysis
    is_replayed: bool = True
    spans_days: bool = False  # the log does, so a time needs its date

    @cached_property
    def findings(self) -> Findings:
        findings = self.adapter.findings(self.analysis)
        return with_incidents(self.advice.applied_to(findings) if self.advice else findings, self.incidents)

    @cached_property
    def incidents(self) -> list[Incident]:
        """In time order, as of the log's end."""
        return self.incidents_at(None)

    def incidents_at(self, now_ms: float | None) -> list[Incident]:
        """As of a later moment on the run's clock, up to which the log has stayed silent."""
        own = self.adapter.own_incidents(self.analysis)
        found = find_incidents(self.analysis, self.adapter.findings, self.adapter.crash_loops(), now_ms, own)
        return [replace(incident, shows_date=self.spans_days) for incident in found]

    @cached_property
    def jobs(self) -> pl.DataFrame:
        return job_table(self.analysis)

    @cached_property
    def job_stories(self) -> list[JobStory]:
        """Empty unless the selection names a job."""
        return [] if self.analysis.selection.job is None else job_stories(self.analysis.run, self.jobs)

    @cached_property
    def caveats(self) -> list[str]:
        """What is doubtful or missing in this run, and how to capture it."""
        notes = self.analysis.evidence.samples.notes
        return [*notes, *self.adapter.caveats(self.analysis), *run_caveats(self.analysis)]

    @cached_property
    def advice(self) -> Advice | None:
        """None where the run is too thin to replay, or one of many."""
        return self.adapter.advise(self.analysis) if self.is_replayed else None

    @cached_property
    def call_time(self) -> CallTime | None:
        return self.adapter.call_time(self.analysis)


@dataclass(frozen=True)
class LogDiagnosis:
    name: str  # the host, or else the first file
    events: Events
    facts: HostFacts | None
    runs: list[RunDiagnosis]  # in log order; never empty
    caveats: list[str]  # about reading the log
    unused_samples: dict[str, str] = field(default_factory=dict)  # by path, why; among the caveats too

    @property
    def main_run(self) -> RunDiagnosis:
        """The run to lead with: the one with the most GPU time."""
        return max(reversed(self.runs), key=lambda run: run.analysis.window_ms)

    @property
    def incidents(self) -> list[Incident]:
        """Of all the runs, in the log's order."""
        return [incident for run in self.runs for incident in run.incidents]


Progress = Callable[[int, int | None], None]


def diagnose_log(
    paths: Sequence[Path], request: Request, on_progress: Progress | None = None
) -> LogDiagnosis:
    """Of each run that has something to show in the selection."""
    evidence = Evidence(
        profile=read_profile(request.profile) if request.profile else None,
        facts=next(filter(None, map(facts_beside, paths)), None),
    )
    activity = read_activity(request.activity) if request.activity else None
    sample_files = read_sample_files(request.samples, paths)
    events = read_events(paths, keep_text=request.keep_text, on_progress=on_progress)
    starts = adapt(events, evidence)
    is_whole = request.every_run or request.run is not None or activity or request.selection != Selection()
    chosen = starts if is_whole else _without_most_short_runs(starts)
    adapters = _runs_to_analyse(chosen, request, str(paths[0]))
    adapters, samples, unused = apply_samples(sample_files, adapters, evidence.facts)
    runs = [each.run for each in adapters]
    aligned = align_to_runs(activity, runs) if activity else [None] * len(runs)
    del activity  # memory
    known = [replace(evidence, activity=a, samples=s) for a, s in zip(aligned, samples, strict=True)]
    diagnosed_runs = [
        (each, _analyse(each.run, own, request.selection, runs[number:]))
        for number, (each, own) in enumerate(zip(adapters, known, strict=True), start=1)
        if own.activity or not request.activity
    ]
    caveats = [*unused.values(), *_log_caveats(events)]
    if len(chosen) < len(starts):
        caveats.append(
            f"Left out {len(starts) - len(chosen):,} of the {len(starts):,} runs, each with under "
            f"{_SHORT_RUN_CALLS} calls. --verbose and --json cover them all, and --run N any one."
        )
    if len(diagnosed_runs) < len(adapters):
        caveats.append(f"Of the log's {len(adapters)} starts of the daemon, only what was traced is shown.")
    if request.selection != Selection():
        diagnosed_runs = [
            diagnosed for diagnosed in diagnosed_runs if _has_something_to_show(RunDiagnosis(*diagnosed))
        ]
        if not diagnosed_runs:
            raise GapscopeError(_why_nothing_is_selected(runs, request.selection))
    if request.activity and not any(
        gpu.is_recorded for _, analysis in diagnosed_runs for gpu in analysis.gpus
    ):
        raise GapscopeError(
            f"{request.activity} covers none of the selection. Widen the selection, or leave out --activity."
        )
    longest = [
        adapter
        for adapter, _ in sorted(diagnosed_runs, key=lambda diagnosed: diagnosed[1].window_ms)[
            -_REPLAYED_RUNS:
        ]
    ]
    name = evidence.facts.host if evidence.facts else events.notes.host or str(paths[0])
    spans_days = _spans_days(runs)
    diagnosed = [
        RunDiagnosis(adapter, analysis, adapter in longest, spans_days)
        for adapter, analysis in diagnosed_runs
    ]
    return LogDiagnosis(name, events, evidence.facts, diagnosed, caveats, unused)


def diagnose_events(events: Events, evidence: Evidence, name: str) -> LogDiagnosis:
    """Of every run, whole, whether or not it has had work yet."""
    runs = [
        RunDiagnosis(each, _analyse(each.run, evidence, Selection(), ()), is_replayed=False)
        for each in adapt(events, evidence)
    ]
    return LogDiagnosis(name, events, evidence.facts, runs, _log_caveats(events))


def _analyse(run: Run, evidence: Evidence, selection: Selection, later: Sequence[Run]) -> Analysis:
    """A recorder may have run for only part of the log. With our CSV, the rest is estimated instead."""
    activity = evidence.activity
    if activity and activity.covered_ms and activity.form is not Form.ACTIVITY:
        selection = within(selection, run, activity.covered_ms)
    return analyse(run, evidence, select(run, selection, later))


def _without_most_short_runs(runs: list[Adapter]) -> list[Adapter]:
    """Each run costs a tenth of a second however short it is, and a crash loop has hundreds."""
    short = {
        run: calls for run in runs if (calls := run.logged_calls()) is not None and calls < _SHORT_RUN_CALLS
    }
    if len(short) <= _MANY_SHORT_RUNS:
        return runs
    kept = {*sorted(short, key=short.__getitem__)[-_SHORT_RUNS_KEPT:], *list(short)[-_SHORT_RUNS_KEPT:]}
    return [run for run in runs if run not in short or run in kept or run.crash_loops()]


def _has_something_to_show(run: RunDiagnosis) -> bool:
    is_about_a_job = run.analysis.selection.job is not None
    return run.analysis.window_ms > 0 or (is_about_a_job and len(run.jobs) > 0) or bool(run.incidents)


def _spans_days(runs: list[Run]) -> bool:
    first, last = runs[0].setup.epoch, runs[-1].setup.epoch
    return bool(first and last and (last + timedelta(milliseconds=runs[-1].end_at_ms)).date() > first.date())


def _log_caveats(events: Events) -> list[str]:
    notes = events.notes
    caveats = list(notes.warnings)
    if notes.unreadable:
        example = "".join(
            f", such as {source}:{line}: {text[:80]}" for source, line, text in notes.examples[:1]
        )
        caveats.insert(0, f"{counted(notes.unreadable, 'timing line')} could not be read{example}")
    if notes.torn_repaired:
        caveats.append(
            f"Repaired {counted(notes.torn_repaired, 'TIMELINE line')} torn by another thread's output."
        )
    return caveats


def _runs_to_analyse(runs: list[Adapter], request: Request, name: str) -> list[Adapter]:
    if request.run is not None:
        if not 1 <= request.run <= len(runs):
            raise GapscopeError(
                f"there is no run {request.run}: the log holds {counted(len(runs), 'run')}, from 1."
            )
        runs = [runs[request.run - 1]]
    worked = [run for run in runs if request.keeps_idle_runs or len(run.run.calls) or _went_wrong(run)]
    if not worked:
        raise GapscopeError(f"{name} is {runs[0].no_calls}")
    return worked


def _went_wrong(diagnosed: Adapter) -> bool:
    run = diagnosed.run
    if len(run.failures) or diagnosed.crash_loops():
        return True
    return len(run.jobs) > 0 and bool(
        RunDiagnosis(diagnosed, analyse(run, Evidence(), select(run, Selection()))).incidents
    )


def _why_nothing_is_selected(runs: list[Run], selection: Selection) -> str:
    job_ids = [job for run in runs for job in run.jobs["job_id"].drop_nulls().unique(maintain_order=True)]
    gpus = sorted({gpu for run in runs for gpu in run.calls["gpu"].drop_nulls().unique()})
    if selection.job is not None and selection.job not in job_ids:
        return f"no call belongs to job {selection.job!r}. The log's jobs include {', '.join(job_ids[:3])}."
    if selection.gpus and not set(selection.gpus) & set(gpus):
        return (
            f"no call ran on GPU {selection.gpus[0]}. The log has calls on GPU {', '.join(map(str, gpus))}."
        )
    last = runs[-1]
    started = f", which started at {last.setup.epoch:%Y-%m-%dT%H:%M:%S} UTC" if last.setup.epoch else ""
    first_ms = min(last.calls["start_at_ms"].drop_nulls(), default=0)
    return (
        f"the selection leaves no GPU time. The calls run from {clock(first_ms)} to "
        f"{clock(last.end_at_ms)} on the clock of run {last.number}{started}. Widen the selection."
    )
