"""Which calls a report holds in full. Of a long run: its start, and those around its worst moments."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.gaps import longest
from gapscope.model.result import RunResult
from gapscope.render.slices import Slices
from gapscope.util.arrays import Floats, Indices, first_known, floats
from gapscope.util.intervals import Intervals

MOST_CALLS = 1200  # about 3 kB each, with their log lines
MOST_GAPS = 2 * MOST_CALLS
_MOST_STRETCHES = 18_000
_WORST_OF_A_KIND = 5
_SLOWEST_JOBS = 10  # of each kind
_MOST_OF_A_KIND = MOST_CALLS // 4
_SLICES_A_SPELL = 20  # one slice stands for its neighbours, so that one bad spell does not crowd out the rest
_IDLE_SHARE = 0.1
LEFT_AT_MS = pl.coalesce("end_at_ms", "unlock_at_ms", "start_at_ms")


@dataclass(frozen=True)
class Excerpt:
    calls: pl.DataFrame  # rows of the run's calls, in order
    windows: Intervals | None  # on the run's clock, the stretches that those calls fill; None if it is whole
    worst_call: int | None  # in the slice that lost most with work to do; None if it is whole


def choose_excerpt(run: RunResult, slices: Slices | None) -> Excerpt:
    analysis, calls = run.analysis, run.analysis.calls
    if calls.is_empty():
        return Excerpt(calls, _around_longest_gaps(analysis), None)
    if len(calls) <= MOST_CALLS:
        return Excerpt(calls, None, None)
    start_ms = np.maximum.accumulate(first_known(floats(calls, "start_at_ms"), -np.inf))
    in_worst_slices = _rows_in_worst_slices(slices, start_ms)
    cited = [case.call for finding in run.findings.found for case in finding.instances]
    cited += [call for incident in run.incidents for call in incident.stuck_calls][:_MOST_OF_A_KIND]
    cited += _calls_of_slowest_jobs(run)
    notable = calls["call"].is_in([call for call in (*cited, *_worst_calls(analysis)) if call is not None])
    anchors = np.unique(np.concatenate([[0], in_worst_slices, np.flatnonzero(notable)]))
    rows = _widest_around(anchors, len(calls))
    kept = np.concatenate([np.arange(first, end) for first, end in zip(rows.start, rows.end, strict=True)])
    if slices is None:
        return Excerpt(calls[kept], Intervals.none(), None)

    edges_ms = np.append(np.maximum(start_ms, slices.edges_ms[0]), slices.edges_ms[-1])
    windows = Intervals.covering(edges_ms[rows.start.astype(int)], edges_ms[rows.end.astype(int)])
    reaching = np.flatnonzero(windows.overlap(start_ms, floats(calls.select(LEFT_AT_MS), "end_at_ms")) > 0)
    kept = np.union1d(kept, np.setdiff1d(reaching, kept)[:MOST_CALLS])
    return Excerpt(calls[kept], windows, calls["call"][int(in_worst_slices[0])])


def _around_longest_gaps(analysis: Analysis) -> Intervals | None:
    """Of a long trace with no calls, its start and the time around its longest gaps."""
    if len(analysis.stretches) <= _MOST_STRETCHES and len(analysis.gaps) <= MOST_GAPS:
        return None
    start_ms = np.sort(floats(analysis.stretches, "start_at_ms"))
    rows = np.searchsorted(
        start_ms, np.append(start_ms[0], floats(longest(analysis.gaps, 10), "start_at_ms"))
    )
    first, last = (np.clip(rows + step, 0, len(start_ms) - 1) for step in (-200, 200))
    return Intervals.covering(start_ms[first], start_ms[last])


def _widest_around(anchors: Indices, count: int) -> Intervals:
    """Rows on either side of each anchor. Room is left for the calls that reach in from before them."""

    def around(reach: int) -> Intervals:
        return Intervals.covering(np.maximum(anchors - reach, 0), np.minimum(anchors + reach + 1, count))

    too_wide = bisect_right(range(MOST_CALLS), 0.8 * MOST_CALLS, key=lambda reach: around(reach).total)
    return around(max(too_wide - 1, 0))


def _rows_in_worst_slices(slices: Slices | None, start_ms: Floats) -> Indices:
    if slices is None:
        return np.empty(0, dtype=np.int64)
    # A slice in which the daemon ran out of work has few calls to show, so it comes last.
    order = np.lexsort((-slices.lost_ms, slices.total_ms("no_work") > _IDLE_SHARE * slices.width_ms))
    _, worst_of_spell = np.unique(order // _SLICES_A_SPELL, return_index=True)
    middles_ms = slices.edges_ms[order[np.sort(worst_of_spell)[:_WORST_OF_A_KIND]]] + slices.width_ms / 2
    return np.minimum(np.searchsorted(start_ms, middles_ms), len(start_ms) - 1)


def _calls_of_slowest_jobs(run: RunResult) -> list[int]:
    """The slowest job of each kind comes first, in case they are too many."""
    whole = run.analysis.run
    place = pl.col("total_ms").rank("ordinal", descending=True).over("proof_kind")
    slowest = run.jobs.select("attempt", place=place).filter(pl.col("place") <= _SLOWEST_JOBS)
    leaders = whole.jobs.select(pl.coalesce("leader", "attempt")).to_series().gather(slowest["attempt"])
    calls = whole.calls.select("call", attempt="attempt").join(
        slowest.with_columns(attempt=leaders), "attempt"
    )
    return calls.sort("place", "call")["call"].head(_MOST_OF_A_KIND).to_list()


def _worst_calls(analysis: Analysis) -> list[int | None]:
    """Those beside the ten longest gaps, the slowest, and the first to fail."""
    gaps = longest(analysis.gaps, 10)
    calls = analysis.calls.select(
        "call", "status", ms=pl.coalesce(pl.col("unlock_at_ms") - pl.col("lock_at_ms"), "gpu_ms")
    )
    return [
        *gaps["call_before"],
        *gaps["call_after"],
        *calls.top_k(_WORST_OF_A_KIND, by=["ms", "call"], reverse=[False, True])["call"],
        *calls.filter(pl.col("status") == "failed")["call"].head(_WORST_OF_A_KIND),
    ]
