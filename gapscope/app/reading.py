"""From files to a log's runs: read, adapt, bring in the evidence, and select."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

from gapscope.adapters import Adapter, adapt
from gapscope.analysis.jobs import job_table
from gapscope.analysis.window import Selection
from gapscope.app import anonymous
from gapscope.app.examined import ENOUGH_CALLS, ExaminedLog, ExaminedRun
from gapscope.app.sampled import apply_samples, read_sample_files
from gapscope.evidence.config import Config, config_beside, read_config
from gapscope.evidence.hostfacts import facts_beside
from gapscope.evidence.profile import read_profile
from gapscope.evidence.sources import Evidence
from gapscope.evidence.traces.activity import read_activity
from gapscope.evidence.traces.alignment import align_to_runs
from gapscope.logs import Events, read_events
from gapscope.logs.parse.user_grammar import UserGrammar, read_user_grammar, reading_with
from gapscope.model.run import Run
from gapscope.util.errors import GapscopeError
from gapscope.util.text import clock, counted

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
    replays: bool = True  # rank the changes that would help
    config: Path | None = None  # the daemon's configuration; otherwise the one that was fetched with the log
    cost_per_hour: float | None = None
    aliases: Sequence[str] = ()  # each NEW=OLD
    grammars: Sequence[Path] = ()  # the user's own
    user_grammar: UserGrammar | None = None  # those two, read once however many logs and copies follow

    @property
    def files(self) -> list[Path]:
        """Those that it names beside the log."""
        return [*filter(None, [self.activity, self.profile, self.config]), *self.samples, *self.grammars]

    def __post_init__(self) -> None:
        if self.cost_per_hour is not None and not 0 < self.cost_per_hour < math.inf:
            raise GapscopeError("--cost-per-hour must be above 0. Give what the host costs, such as 2.50.")
        if self.user_grammar is None:
            object.__setattr__(self, "user_grammar", read_user_grammar(self.aliases, self.grammars))


Progress = Callable[[int, int | None], None]


def examine_log(paths: Sequence[Path], request: Request, on_progress: Progress | None = None) -> ExaminedLog:
    """Of each run that has something to show in the selection."""
    config, config_notes = _config(request.config, paths)
    evidence = Evidence(
        profile=read_profile(request.profile) if request.profile else None,
        facts=next(filter(None, map(facts_beside, paths)), None),
        config=config,
    )
    activity = anonymous.activity(read_activity(request.activity)) if request.activity else None
    sample_files = anonymous.sample_files(read_sample_files(request.samples, paths))
    with reading_with(request.user_grammar or UserGrammar()):
        events = read_events(paths, keep_text=request.keep_text, on_progress=on_progress)
    events = anonymous.events(events, evidence.facts)
    evidence = anonymous.evidence(evidence)
    request = replace(request, selection=anonymous.selection(request.selection, events))
    starts = adapt(events, evidence)
    is_whole = request.every_run or request.run is not None or activity or request.selection != Selection()
    chosen = starts if is_whole else _without_most_short_runs(starts)
    adapters = _runs_to_analyse(chosen, request, str(paths[0]))
    fitted, samples, unused = apply_samples(sample_files, adapters, evidence.facts)
    runs = [each.run for each in fitted]
    aligned = align_to_runs(activity, runs) if activity else [None] * len(runs)
    spans_days = _spans_days(runs)
    whole = {each: ExaminedRun(each, evidence, spans_days=spans_days) for each in starts}
    examined = []
    for number, (start, adapter) in enumerate(zip(adapters, fitted, strict=True)):
        own = ExaminedRun(adapter, replace(evidence, samples=samples[number]), spans_days=spans_days)
        if start in whole:
            whole[start] = own
        if activity or request.selection != Selection():
            known = replace(own.evidence, activity=aligned[number])
            own = replace(own, evidence=known, selection=request.selection, later=runs[number + 1 :])
        if own.evidence.activity or not activity:
            examined.append(own)
    caveats = [*unused.values(), *config_notes, *_log_caveats(events)]
    if len(chosen) < len(starts):
        caveats.append(
            f"Left out {len(starts) - len(chosen):,} of the {len(starts):,} runs, each with under "
            f"{ENOUGH_CALLS} calls. --verbose and --json cover them all, and --run N any one."
        )
    if len(examined) < len(adapters):
        caveats.append(f"Of the log's {len(adapters)} starts of the daemon, only what was traced is shown.")
    if request.selection != Selection():
        examined = [each for each in examined if _has_something_to_show(each)]
        if not examined:
            raise GapscopeError(_why_nothing_is_selected(runs, request.selection))
    if request.activity and not any(gpu.is_recorded for each in examined for gpu in each.analysis.gpus):
        raise GapscopeError(
            f"{request.activity} covers none of the selection. Widen the selection, or leave out --activity."
        )
    log = ExaminedLog(
        name=evidence.facts.host if evidence.facts else events.notes.host or str(paths[0]),
        events=events,
        facts=evidence.facts,
        runs=examined,
        whole_runs=list(whole.values()),
        caveats=caveats,
        unused_samples=unused,
    )
    return anonymous.log(log)


def examine_events(events: Events, evidence: Evidence) -> list[ExaminedRun]:
    """Every run, whole, whether or not it has had work yet."""
    return [ExaminedRun(each, evidence) for each in adapt(events, evidence)]


def _config(given: Path | None, logs: Sequence[Path]) -> tuple[Config | None, list[str]]:
    """A bad file is an error if it was given, but only a caveat if it lies beside a log."""
    if given:
        return read_config(given), []
    try:
        return next(filter(None, map(config_beside, logs)), None), []
    except GapscopeError as problem:
        return None, [f"Set aside the fetched configuration: {problem}"]


def _without_most_short_runs(runs: list[Adapter]) -> list[Adapter]:
    """Each run costs a tenth of a second however short it is, and a crash loop has hundreds."""
    short = {run: calls for run in runs if (calls := run.logged_calls()) is not None and calls < ENOUGH_CALLS}
    if len(short) <= _MANY_SHORT_RUNS:
        return runs
    kept = {*sorted(short, key=short.__getitem__)[-_SHORT_RUNS_KEPT:], *list(short)[-_SHORT_RUNS_KEPT:]}
    return [run for run in runs if run not in short or run in kept or run.crash_loops()]


def _has_something_to_show(examined: ExaminedRun) -> bool:
    analysis = examined.analysis
    has_the_job = analysis.selection.job is not None and len(job_table(analysis)) > 0
    return analysis.window_ms > 0 or has_the_job or bool(examined.incidents)


def _spans_days(runs: list[Run]) -> bool:
    first, last = runs[0].setup.epoch, runs[-1].setup.epoch
    return bool(first and last and (last + timedelta(milliseconds=runs[-1].end_at_ms)).date() > first.date())


def _log_caveats(events: Events) -> list[str]:
    notes = events.notes
    caveats = [*notes.warnings, *events.new_lines.notes]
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


def _runs_to_analyse(starts: list[Adapter], request: Request, name: str) -> list[Adapter]:
    if request.run is not None:
        if not 1 <= request.run <= len(starts):
            raise GapscopeError(
                f"there is no run {request.run}: the log holds {counted(len(starts), 'run')}, from 1."
            )
        starts = [starts[request.run - 1]]
    worked = [each for each in starts if request.keeps_idle_runs or len(each.run.calls) or _went_wrong(each)]
    if not worked:
        raise GapscopeError(f"{name} is {starts[0].no_calls}")
    return worked


def _went_wrong(adapter: Adapter) -> bool:
    if len(adapter.run.failures) or adapter.crash_loops():
        return True
    return len(adapter.run.jobs) > 0 and bool(ExaminedRun(adapter, Evidence()).incidents)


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
    started = (
        f", which started at {last.setup.epoch:%Y-%m-%dT%H:%M:%S} {last.setup.zone}"
        if last.setup.epoch
        else ""
    )
    first_ms = min(last.calls["start_at_ms"].drop_nulls(), default=0)
    return (
        f"the selection leaves no GPU time. The calls run from {clock(first_ms)} to "
        f"{clock(last.end_at_ms)} on the clock of run {last.number}{started}. Widen the selection."
    )
