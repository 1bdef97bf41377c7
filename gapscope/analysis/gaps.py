"""The gaps: stretches in which a GPU has no lock holder, or its holder waits at the barrier."""

import polars as pl

from gapscope.core.trace import Trace

_COLUMNS = (
    *("gpu", "start_at_ms", "end_at_ms", "duration_ms"),
    "cause",  # the one that takes most of it
    *("call_before", "call_after"),  # at the barrier, both are the waiting call
    "job_ends",  # the call before was its job's last on any GPU
)
HISTOGRAM_EDGES_MS = (10, 50, 100, 500, 1000, 5000, 60_000)
SHORTEST_GAP_MS = 2  # anything less is the log's rounding


def gap_table(trace: Trace, stretches: pl.DataFrame) -> pl.DataFrame:
    at_barrier = pl.col("cause") == "barrier_wait"
    pieces = stretches.select("gpu", "start_at_ms", "end_at_ms", "call", "cause", "phase")
    pieces = pieces.filter(pl.col("phase").is_null() | at_barrier).sort("gpu", "start_at_ms")
    continues = (pl.col("start_at_ms") == pl.col("end_at_ms").shift()) & (
        pl.col("gpu") == pl.col("gpu").shift()
    )
    continues &= pl.col("call").is_null() & pl.col("call").shift().is_null()
    gaps = (
        pieces.with_columns(
            gap=(~continues.fill_null(False)).cum_sum(), ms=pl.col("end_at_ms") - pl.col("start_at_ms")
        )
        .with_columns(cause_ms=pl.col("ms").sum().over("gap", "cause"))
        .sort("gap", "cause_ms")
        .group_by("gap")
        .agg(pl.first("gpu", "call"), pl.min("start_at_ms"), pl.max("end_at_ms"), pl.last("cause"))
        .with_columns(duration_ms=pl.col("end_at_ms") - pl.col("start_at_ms"))
        .filter(pl.col("duration_ms") >= SHORTEST_GAP_MS)
        .sort("start_at_ms", "gpu")
    )
    left_ms = pl.coalesce("unlock_at_ms", "end_at_ms", "start_at_ms")
    before = trace.calls.select(
        "gpu", at_ms=left_ms - 1, call_before="call", job_ends=left_ms == left_ms.max().over("attempt")
    )
    after = trace.calls.select("gpu", at_ms=pl.coalesce("lock_at_ms", "start_at_ms") + 1, call_after="call")
    for calls, edge, direction in ((before, "start_at_ms", "backward"), (after, "end_at_ms", "forward")):
        gaps = (
            gaps.sort(edge)
            .join_asof(
                calls.drop_nulls("at_ms").sort("at_ms"),
                left_on=edge,
                right_on="at_ms",
                by="gpu",
                strategy=direction,  # type: ignore[arg-type]
                check_sortedness=False,
            )
            .drop("at_ms")
        )
    return (
        gaps.with_columns(
            call_before=pl.coalesce("call", "call_before"),
            call_after=pl.coalesce("call", "call_after"),
            job_ends=pl.col("job_ends").fill_null(False) & pl.col("call").is_null(),
        )
        .select(_COLUMNS)
        .sort("gpu", "start_at_ms")
    )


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
