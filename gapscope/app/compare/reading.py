"""From the logs that were named to the runs to compare. Only one log is in memory at a time."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gapscope.analysis import Analysis, analyse
from gapscope.analysis.window import Moment, parse_moment, select
from gapscope.app import anonymous
from gapscope.app.compare.side import Side, measure_side
from gapscope.app.compare.sweep import LeftOut, Sweep, sweep_of
from gapscope.app.diagnosis import health_at_end
from gapscope.app.examined import ExaminedLog, ExaminedRun
from gapscope.app.reading import Request, examine_log
from gapscope.logs import group_by_host
from gapscope.logs.read.paths import STDIN, rotation_family
from gapscope.logs.read.source import NotALogError
from gapscope.model.history import varied_settings
from gapscope.model.incident import Incident
from gapscope.util.errors import GapscopeError
from gapscope.util.text import listed

Examine = Callable[[Sequence[Path], Request], ExaminedLog]
_ONE_RUN = (
    "this log holds one run, so there is nothing to compare it with. Give a second log, or divide "
    "this one with --split TIME or --split half."
)


@dataclass(frozen=True)
class Choice:
    """Which runs of the logs to compare, where the defaults will not do."""

    split: str | None = None
    before_run: int | None = None
    after_run: int | None = None
    all_runs: bool = False


class _Log(NamedTuple):
    name: str
    paths: list[Path]


@dataclass
class _Reading:
    sides: list[Side] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    field_notes: dict[str, list[str]] = field(default_factory=dict)  # each with the runs that it is about
    unused_samples: list[tuple[str, str]] = field(default_factory=list)  # a path, and why
    used_samples: set[str] = field(default_factory=set)


def compare_logs(
    given: Sequence[Path], request: Request, choice: Choice, examine: Examine = examine_log
) -> tuple[Sweep, list[str]]:
    """With notes on the reading. Among three logs or more, one with nothing to measure is left out."""
    if list(given).count(STDIN) > 1:
        raise GapscopeError("standard input can be read only once. Save the other logs to files.")
    logs = [_Log(anonymous.file_name(name), paths) for path in given for name, paths in _logs_at(path)]
    _check_choice(choice, len(logs))
    reading = _Reading()
    numbers = [choice.before_run, choice.after_run] if len(logs) == 2 or choice.split else []
    for log, number in zip(logs, [*numbers, *[None] * len(logs)], strict=False):
        try:
            _read_log(reading, log.name, examine(log.paths, replace(request, run=number)), choice, len(logs))
        except GapscopeError as problem:
            if len(logs) <= 2 or (isinstance(problem, NotALogError) and log.paths[0] in given):
                raise
            reading.left_out.append(LeftOut(log.name, anonymous.message(str(problem))))
    if len(reading.sides) < 2:
        raise GapscopeError(reading.left_out[0].why if reading.left_out else _ONE_RUN)
    # Each file of samples goes to the log that it fits, so only one that fits none is worth a note.
    unused = [why for path, why in reading.unused_samples if path not in reading.used_samples]
    on_fields = [
        f"{listed([*dict.fromkeys(names)], 3)}: {note}" for note, names in reading.field_notes.items()
    ]
    return sweep_of(reading.sides, reading.left_out), list(
        dict.fromkeys([*unused, *on_fields, *reading.notes])
    )


def _logs_at(path: Path) -> list[_Log]:
    """A folder is one log if its files belong together, as rotations or as stdout and stderr."""
    hosts = group_by_host([path], by_host_name=False)
    if len(hosts) == 1:
        return [_Log(str(path), [path])]
    logs = []
    for paths in hosts:
        shared = Path(os.path.commonpath(paths))
        is_shared = any(other[0].is_relative_to(shared) for other in hosts if other is not paths)
        logs.append(_Log(str(paths[0] if is_shared else shared), paths))
    # An empty log is a run that died at once, unless it was only just rotated.
    families = {rotation_family(each) for paths in hosts for each in paths}
    empty = (each for each in path.glob("*.log") if each.is_file() and not each.stat().st_size)
    logs += [_Log(str(each), [each]) for each in empty if rotation_family(each) not in families]
    return sorted(logs, key=lambda log: _in_natural_order(log.name))


def _in_natural_order(name: str) -> list[str | int]:
    """Sorts s2 before s12."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


def _check_choice(choice: Choice, logs: int) -> None:
    picks_runs = choice.before_run is not None or choice.after_run is not None
    if choice.split is not None and (logs > 1 or choice.after_run is not None):
        raise GapscopeError("--split divides one run of one log. Leave out the second log and --after-run.")
    if choice.all_runs and (picks_runs or choice.split is not None):
        raise GapscopeError(
            "--all-runs takes every run whole. Leave out --split, --before-run and --after-run."
        )
    if picks_runs and logs > 2:
        raise GapscopeError(
            f"--before-run and --after-run choose two sides, and there are {logs} logs. Leave them out."
        )


def _read_log(reading: _Reading, name: str, log: ExaminedLog, choice: Choice, logs: int) -> None:
    health = health_at_end(log)
    reading.unused_samples += log.unused_samples.items()
    for own_name, run, covered, ends_log in _chosen_runs(name, log, choice, logs):
        incidents = [incident for each in covered for incident in each.incidents]
        try:
            side = measure_side(own_name, run.analysis, incidents, health, ends_log)
            reading.sides.append(replace(side, excused=_meant_stops(log, side)))
        except GapscopeError as problem:
            if not choice.all_runs:
                raise
            reading.left_out.append(LeftOut(own_name, str(problem)))
        for note in run.run.records.notes:
            reading.field_notes.setdefault(note, []).append(own_name)
        samples = run.analysis.evidence.samples
        reading.used_samples |= {str(series.path) for series in samples.series}
        reading.notes += [f"{own_name}: {note}" for note in samples.notes]
    if logs == 1 and len(log.runs) > 2 and choice == Choice():
        reading.notes.append(f"{name} holds {len(log.runs):,} runs. --all-runs compares them all.")


def _meant_stops(log: ExaminedLog, side: Side) -> list[Incident]:
    """A trial is often ended with work in hand, and a log cannot tell `kill` from a crash.

    Meant are a stop that ends the log, a restart with other settings, and a lone restart before the run.
    """
    unchanged = {
        run.run.number
        for run, following in pairwise(log.whole_runs)
        if not varied_settings([run.run.settings, following.run.settings])
    }
    stops = [each for each in side.incidents if each.finding == "killed"]
    doubtful = [each for each in stops if each.run in unchanged]
    if len(doubtful) == 1 and doubtful[0].run < side.number:
        return stops
    return [each for each in stops if each not in doubtful]


class _Chosen(NamedTuple):
    name: str
    run: ExaminedRun
    covered: Sequence[ExaminedRun]  # those whose incidents count against it
    ends_log: bool


def _chosen_runs(name: str, log: ExaminedLog, choice: Choice, logs: int) -> Iterator[_Chosen]:
    def named(run: ExaminedRun) -> str:
        return f"{name}, run {run.run.number}" if len(log.whole_runs) > 1 else name

    def is_last(run: ExaminedRun) -> bool:
        return run.run.number == log.whole_runs[-1].run.number

    main = log.main_run
    if choice.split is not None:
        halves = split_run(main.analysis, _parse_split(choice.split))
        before, after = (replace(main, window=half.window) for half in halves)
        yield _Chosen(named(main), before, [before], False)
        yield _Chosen(named(main), after, [after], is_last(main))
    elif choice.all_runs:
        yield from (_Chosen(named(run), run, [run], is_last(run)) for run in log.runs)
    elif logs == 1:
        before, after = _pick_runs(log, choice)
        covered = [after] if choice.after_run else log.runs[log.runs.index(after) :]
        yield _Chosen(named(before), before, [before], is_last(before))
        yield _Chosen(named(after), after, covered, is_last(covered[-1]))
    else:
        # What went wrong before a restart that changed the settings is no fault of the present ones.
        covered = [
            run
            for run in log.runs
            if run.run.number >= main.run.number or not varied_settings([run.run.settings, main.run.settings])
        ]
        yield _Chosen(named(main), main, covered, is_last(covered[-1]))


def _pick_runs(log: ExaminedLog, choice: Choice) -> tuple[ExaminedRun, ExaminedRun]:
    """The after defaults to the latest run with enough calls, and the before to the like ahead of it."""
    runs = {each.run.number: each for each in log.runs}
    if len(runs) < 2:
        raise GapscopeError(_ONE_RUN)
    telling = [each.run.number for each in log.telling_runs]
    before, after = choice.before_run, choice.after_run
    if after is None:
        later = [number for number in telling if number > (min(runs) if before is None else before)]
        after = max(later or runs)
    if before is None:
        earlier = [number for number in runs if number < after]
        before = max([number for number in earlier if number in telling] or earlier or [after])
    if before == after or not {before, after} <= runs.keys():
        raise GapscopeError(
            f"cannot compare run {before} with run {after}. Give --before-run and --after-run two of the "
            f"runs that have calls: {', '.join(map(str, runs))}."
        )
    return runs[before], runs[after]


def _parse_split(text: str) -> Moment | None:
    """None stands for `half`."""
    return None if text.strip().lower() == "half" else parse_moment(text)


def split_run(analysis: Analysis, at: Moment | None) -> tuple[Analysis, Analysis]:
    """The selection until a moment and since it. With no moment, half of its calls each."""
    if not analysis.setup.has_clock:
        raise GapscopeError(
            "this log has no TIMELINE lines, so it has no clock to split by. Cut it into two files instead."
        )
    if at is None:
        done_ms = analysis.calls["unlock_at_ms"].fill_null(analysis.calls["end_at_ms"]).drop_nulls().sort()
        at = float(done_ms[(len(done_ms) - 1) // 2]) if len(done_ms) else 0.0
    before, after = (
        analyse(analysis.run, analysis.evidence, select(analysis.run, selection))
        for selection in (replace(analysis.selection, until=at), replace(analysis.selection, since=at))
    )
    if (
        not len(before.calls)
        or not len(after.calls)
        or len(before.calls) + len(after.calls) > len(analysis.calls)
    ):
        used = analysis.used_gpus or analysis.gpus
        first_ms, last_ms = min(gpu.start_at_ms for gpu in used), max(gpu.end_at_ms for gpu in used)
        raise GapscopeError(
            f"--split leaves no calls on one side. They run from {first_ms / 1000:.1f}s to "
            f"{last_ms / 1000:.1f}s on the run's clock: give a time between, or `half`."
        )
    return before, after
