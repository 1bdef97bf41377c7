"""The gaps: stretches in which a GPU has no lock holder, or its holder waits at the barrier."""

from typing import Literal

import numpy as np
import polars as pl

from gapscope.model.run import Run
from gapscope.util.arrays import floats, known, take

_COLUMNS = (
    *("gpu", "start_at_ms", "end_at_ms", "duration_ms"),
    "cause",  # the one that takes most of it
    *("call_before", "call_after"),  # at the barrier, both are the waiting call
    "job_ends",  # the call before was its job's last on any GPU
)
HISTOGRAM_EDGES_MS = (10, 50, 100, 500, 1000, 5000, 60_000)
SHORTEST_GAP_MS = 2  # anything less is the log's rounding
_IS_IDLE = pl.col("phase").is_null() | (pl.col("cause") == "barrier_wait")


def gap_table(run: Run, stretches: pl.DataFrame) -> pl.DataFrame:
    pieces = stretches.select("gpu", "start_at_ms", "end_at_ms", "call", "cause", "phase")
    pieces = pieces.filter(_IS_IDLE).sort("gpu", "start_at_ms")
    gaps = _joined(pieces).filter(pl.col("duration_ms") >= SHORTEST_GAP_MS)
    left_ms = pl.coalesce("unlock_at_ms", "end_at_ms", "start_at_ms")
    calls = run.calls.select(
        "gpu",
        left_ms=left_ms - 1,
        came_ms=pl.coalesce("lock_at_ms", "start_at_ms") + 1,
        job_ends=left_ms == left_ms.max().over("attempt"),
    )
    before = _nearest_calls(calls, "left_ms", gaps, "start_at_ms", "right")
    after = _nearest_calls(calls, "came_ms", gaps, "end_at_ms", "left")
    return gaps.with_columns(
        call_before=pl.coalesce("call", before),
        call_after=pl.coalesce("call", after),
        job_ends=calls["job_ends"].gather(before).fill_null(False) & gaps["call"].is_null(),
    ).select(_COLUMNS)


def gap_pieces(stretches: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """The stretches that make up the gaps, each with one cause. `gap` is a row of the whole gap table."""
    idle = stretches.lazy().filter(_IS_IDLE).select("gpu", "cause", "reason", "start_at_ms", "end_at_ms")
    pieces = idle.collect()
    start_ms, rows = floats(pieces, "start_at_ms"), np.full(len(pieces), np.nan)
    for gpu in gaps["gpu"].unique():
        own, is_own = np.flatnonzero(gaps["gpu"] == gpu), (pieces["gpu"] == gpu).to_numpy()
        before = np.searchsorted(floats(gaps, "start_at_ms")[own], start_ms[is_own], "right") - 1
        is_inside = start_ms[is_own] < take(floats(gaps, "end_at_ms")[own], before)
        rows[is_own] = np.where(is_inside, own[before], np.nan)
    numbers = pl.Series("gap", rows, nan_to_null=True).cast(pl.UInt32)
    return pieces.with_columns(numbers).drop("gpu").drop_nulls("gap")


def _nearest_calls(
    calls: pl.DataFrame, moment: str, gaps: pl.DataFrame, edge: str, side: Literal["left", "right"]
) -> pl.Series:
    """For each gap, the call on its GPU whose moment is last before that edge (right) or first after it."""
    at_ms, edge_ms, found = floats(calls, moment), floats(gaps, edge), np.full(len(gaps), np.nan)
    for gpu in gaps["gpu"].unique():
        rows, own = (
            np.flatnonzero((floats(calls, "gpu") == gpu) & known(at_ms)),
            (gaps["gpu"] == gpu).to_numpy(),
        )
        rows = rows[np.argsort(at_ms[rows], kind="stable")]
        found[own] = take(
            rows.astype(np.float64), np.searchsorted(at_ms[rows], edge_ms[own], side) - (side == "right")
        )
    return pl.Series(found, nan_to_null=True).cast(pl.UInt32)


def _joined(pieces: pl.DataFrame) -> pl.DataFrame:
    """Pieces of free lock that touch become one gap, with the cause that takes most of it."""
    start, call = pl.col("start_at_ms"), pl.col("call")
    touches = (start == pl.col("end_at_ms").shift()) & (pl.col("gpu") == pl.col("gpu").shift())
    begins = pieces.select(~(touches & call.is_null() & call.shift().is_null()).fill_null(False)).to_series()
    gap, firsts = np.cumsum(begins.to_numpy()) - 1, np.flatnonzero(begins)
    length_ms, causes = floats(pieces, "end_at_ms") - floats(pieces, "start_at_ms"), pieces["cause"]
    most_ms, main = np.zeros(len(firsts)), firsts.copy()
    for cause in causes.unique().sort():
        rows = np.flatnonzero(causes == cause)
        ms = np.bincount(gap[rows], length_ms[rows], len(firsts))
        main[ms > most_ms], most_ms = rows[0], np.maximum(ms, most_ms)
    lasts = np.append(firsts[1:], len(pieces))[: len(firsts)] - 1
    gaps = pieces["gpu", "call", "start_at_ms"][firsts]
    gaps = gaps.with_columns(pieces["end_at_ms"].gather(lasts), causes.gather(main))
    return gaps.with_columns(duration_ms=pl.col("end_at_ms") - start)


def longest(gaps: pl.DataFrame, count: int) -> pl.DataFrame:
    """The longest first, and among equals the earliest."""
    order = ["duration_ms", "start_at_ms", "gpu"]
    return gaps.top_k(count, by=order, reverse=[False, True, True]).sort(
        order, descending=[True, False, False]
    )


def gap_histogram(gaps: pl.DataFrame) -> list[dict[str, float | None]]:
    bins: list[dict[str, float | None]] = []
    for low_ms, high_ms in zip((0, *HISTOGRAM_EDGES_MS), (*HISTOGRAM_EDGES_MS, None), strict=True):
        durations = gaps["duration_ms"]
        inside = durations.filter(durations.is_between(low_ms, high_ms or float("inf"), closed="left"))
        bins.append(
            {"from_ms": low_ms, "to_ms": high_ms, "count": len(inside), "total_ms": float(inside.sum())}
        )
    return bins
