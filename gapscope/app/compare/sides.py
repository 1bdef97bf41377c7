"""Finding a before and an after in the runs of one log."""

from collections.abc import Sequence
from dataclasses import replace

from gapscope.analysis import Analysis, analyse
from gapscope.analysis.window import Moment, parse_moment, select
from gapscope.app.compare.comparison import Side
from gapscope.app.diagnosis import health_at_end
from gapscope.app.examined import ExaminedLog, ExaminedRun
from gapscope.util.errors import GapscopeError


def side_of(name: str, log: ExaminedLog, measured: ExaminedRun, covered: Sequence[ExaminedRun]) -> Side:
    """`covered` are the runs whose incidents count against it."""
    incidents = [incident for run in covered for incident in run.incidents]
    return Side(name, measured.analysis, incidents, health_at_end(log))


def parse_split(text: str) -> Moment | None:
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


def pick_runs(runs: list[int], before: int | None, after: int | None) -> tuple[int, int]:
    """By their numbers. The after defaults to the last run, and the before to the one ahead of the after."""
    if len(runs) < 2:
        raise GapscopeError(
            "this log holds one run, so there is nothing to compare it with. Give a second log, or divide "
            "this one with --split TIME or --split half."
        )
    after = max(runs) if after is None else after
    before = max((number for number in runs if number < after), default=after) if before is None else before
    if before == after or not {before, after} <= set(runs):
        raise GapscopeError(
            f"cannot compare run {before} with run {after}. Give --before-run and --after-run two of the "
            f"runs that have calls: {', '.join(map(str, runs))}."
        )
    return before, after
