"""Which of a log's lines its health still needs: all since a cut, and the few older ones carried over it.

start-up lines    a job that is still in hand    | every line since the cut

Read in place of the whole log, those give the same ledger, so an alarm outlives the lines around it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.analysis.ledger import in_hand
from gapscope.analysis.recent import JudgedRun, log_end_ms, recent_runs
from gapscope.logs import Events
from gapscope.logs.parse.grammar import DROPPED, kinds, start_kinds
from gapscope.model.run import Run
from gapscope.util.arrays import floats

_NORMAL_MS = 3_600_000  # kept before the time that is judged, as the normal that a slowdown departs from
_LEAST_JOBS = 5  # kept however long each takes
_MOST_SETTINGS = 64  # lines of a kind
_MOST_JOBS = 500  # carried; the oldest date a stall


class Cut(NamedTuple):
    """By the index of a source. Lines count from 1."""

    first_lines: list[int]
    carried: pl.DataFrame  # `source` and `line`


def plan_cut(
    events: Events, judged: Sequence[JudgedRun], last_ms: float, normal_ms: float = _NORMAL_MS
) -> Cut | None:
    """The latest cut that leaves enough to judge `last_ms`, now or later. None if there is no safe one."""
    if len(judged) > 1 and judged[-1].run.jobs.is_empty():
        judged = judged[:-1]
    if not judged[-1].run.setup.has_clock:
        return None
    end_ms = log_end_ms(judged)
    recent = recent_runs(judged, end_ms, last_ms)
    kept_ms = max(_kept_ms(each, now_ms, last_ms) for each, now_ms in recent.runs) + normal_ms
    if not (recent := recent_runs(judged, end_ms, kept_ms)).is_whole:
        return None
    runs = [(each.run, now_ms - kept_ms) for each, now_ms in recent.runs]
    cuts = [seq for run, cut_ms in runs if (seq := _cut_seq(events, run, cut_ms)) is not None]
    seqs = [
        range(min((seq for seq in cuts if first <= seq < end), default=first), end)
        for first, end, _ in events.daemons
    ]
    first_lines = _first_lines(events, seqs)
    return Cut(first_lines, carried_lines(events, runs, first_lines))


def carried_lines(
    events: Events, runs: Sequence[tuple[Run, float]], first_lines: Sequence[int]
) -> pl.DataFrame:
    """`source` and `line` of those before the cut that still matter. Each run has the cut on its clock."""

    def dropped(lines: pl.DataFrame) -> pl.DataFrame:
        return lines.filter(lines["line"] < pl.Series(first_lines).gather(lines["source"]))

    seqs = list[int]()
    for daemon in events.daemons:
        is_own = pl.col("seq").is_between(daemon.first_seq, daemon.end_seq, closed="left")
        starts = [
            seq for name in start_kinds() for seq in dropped(events.table(name).filter(is_own))["seq"][-1:]
        ]
        seqs += [*starts, *dropped(events.table(DROPPED).filter(is_own))["seq"][-1:]]
        for name in (name for name, kind in kinds().items() if kind.lasts and events.count(name)):
            own = dropped(events.table(name).filter(is_own, pl.col("seq") >= min(starts, default=0)))
            different = own.unique(
                list(kinds()[name].fields.keys() - {"time", "job_id"}) or None, keep="last"
            )
            seqs += different["seq"].sort().tail(_MOST_SETTINGS).to_list()
    if runs:
        jobs = pl.concat(_under_way(run, cut_ms) for run, cut_ms in runs)
        seqs += _lines_of(events, jobs.sort("start_seq").head(_MOST_JOBS))
    return dropped(events.locate(seqs))["source", "line"]


def _kept_ms(judged: JudgedRun, now_ms: float, last_ms: float) -> float:
    """Time counts back from the last work, and covers all of an incident that only its own lines show."""
    run = judged.run
    worked_ms = np.append(floats(run.calls, "start_at_ms"), floats(run.jobs, "finished_at_ms"))
    until_ms = now_ms if judged.is_superseded() else float(np.nanmax(worked_ms, initial=0))
    ended_ms = run.jobs.drop_nulls("finished_at_ms")["accepted_at_ms"].drop_nulls().sort().tail(_LEAST_JOBS)
    going_on = [each for each in judged.incidents_at(now_ms) if each.is_open and each.kind != "stall"]
    return float(now_ms - min([until_ms - last_ms, *ended_ms[:1], *(each.start_at_ms for each in going_on)]))


def _cut_seq(events: Events, run: Run, cut_ms: float) -> int | None:
    """The last start of a call before that moment. A job that no line names cannot be carried over it."""
    before = run.calls.filter(pl.col("start_at_ms") <= cut_ms)["start_seq"].drop_nulls()
    if before.is_empty():
        return min(run.jobs["start_seq"].drop_nulls(), default=None)
    jobs = _under_way(run, cut_ms)
    unnamed = jobs["start_seq"].filter(~jobs["start_seq"].is_in(list(_lines_of(events, jobs)))).drop_nulls()
    return int(min([before[-1], *unnamed]))


def _under_way(run: Run, cut_ms: float) -> pl.DataFrame:
    """The jobs that are still in hand, or that went on past a moment."""
    is_later = pl.max_horizontal("finished_at_ms", "last_at_ms") >= cut_ms
    return run.jobs.filter(pl.lit(pl.Series(in_hand(run) & (not run.is_over))) | is_later)[
        "job_id", "start_seq"
    ]


def _lines_of(events: Events, jobs: pl.DataFrame) -> Iterator[int]:
    """The seqs of the lines that name these jobs, from each one's first."""
    firsts = jobs.drop_nulls().group_by("job_id").agg(pl.min("start_seq"))
    for name, kind in kinds().items():
        if "job_id" in kind.fields and len(firsts) and events.count(name):
            rows = events.rows(name, firsts["start_seq"].sort()[0], events.daemons[-1].end_seq)
            lines = events.table(name, "seq", "job_id", rows=rows).join(firsts, on="job_id")
            yield from lines["seq"].filter(lines["seq"] >= lines["start_seq"])


def _first_lines(events: Events, kept_seqs: Sequence[range]) -> list[int]:
    """In each source, the first line that is kept; or, if none is, the one after its last event."""
    kept, after = np.full(len(events.sources), np.inf), np.ones(len(events.sources))
    for name in filter(events.count, events.kinds):
        lines = events.table(name, "seq", "source", "line")
        is_kept = pl.any_horizontal(
            pl.col("seq").is_between(seqs.start, seqs.stop, "left") for seqs in kept_seqs
        )
        edges = lines.group_by("source").agg(first=pl.col("line").filter(is_kept).min(), last=pl.max("line"))
        sources = edges["source"].to_numpy()
        np.fmin.at(kept, sources, floats(edges, "first"))
        np.fmax.at(after, sources, floats(edges, "last") + 1)
    return [int(line) for line in np.minimum(kept, after)]
