"""The jobs of a window, their latency by proof kind, and where one job's time went."""

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.ledger import killed
from gapscope.analysis.window import Selection

# The parts that sum to a job's latency, in the order in which it meets them.
PARTS = {
    "start_wait_ms": "waiting to start",
    "synthesis_ms": "synthesis",
    "gpu_queue_ms": "queued for a GPU",
    "lock_wait_ms": "waiting for the GPU's lock",
    "lock_held_ms": "on the GPU",
    "other_ms": "the rest",
}
_INTERNAL = ("leader", "failed", "synthesised_at_ms", "last_at_ms", "is_queued", "stall_after_ms")


def job_table(analysis: Analysis) -> pl.DataFrame:
    """The attempts that were under way at some time in the selection, in order of start."""
    jobs, window = analysis.run.jobs.with_columns(*analysis.run.records.job_stages), analysis.window
    if window.selection != Selection():
        until_ms = pl.col("finished_at_ms").fill_null(analysis.run.end_at_ms)
        jobs = jobs.filter(until_ms >= window.since_ms, pl.col("accepted_at_ms") <= window.until_ms)
        if window.selection.job is not None:
            jobs = jobs.filter(pl.col("job_id") == window.selection.job)
        if window.selection.gpus:
            jobs = jobs.filter(pl.col("attempt").is_in(analysis.calls["attempt"].implode()))
    return with_other_ms(jobs.sort("accepted_at_ms", "attempt", nulls_last=True)).select(
        pl.exclude(*_INTERNAL, "start_seq"), "start_seq"
    )


def most_failed(jobs: pl.DataFrame) -> bool:
    """Whether failures outnumber complete jobs. A single one never does, nor all that one restart ended."""
    is_killed = pl.Series(killed(jobs))
    failures = (jobs["status"].filter(~is_killed) == "failed").sum()
    restarts = jobs["finished_at_ms"].filter(is_killed).n_unique()
    return failures + restarts > max((jobs["status"] == "complete").sum(), 1)


def with_other_ms(jobs: pl.DataFrame) -> pl.DataFrame:
    other_ms = pl.col("total_ms") - pl.sum_horizontal(name for name in PARTS if name != "other_ms")
    return jobs.with_columns(other_ms=other_ms.clip(lower_bound=0).round(3))


def latency_by_kind(jobs: pl.DataFrame) -> pl.DataFrame:
    """Counts of a job table's attempts, and the latency and mean parts of those that are complete."""
    is_timed = (pl.col("status") == "complete") & pl.col("total_ms").is_not_null()
    total_ms = pl.col("total_ms").filter(is_timed)
    return jobs.group_by("proof_kind", maintain_order=True).agg(
        *(
            (pl.col("status") == status).sum().alias(status)
            for status in ("complete", "failed", "lost", "stalled", "cut")
        ),
        total_ms.quantile(0.5, "linear").alias("p50_ms"),
        total_ms.quantile(0.95, "linear").alias("p95_ms"),
        total_ms.max().alias("max_ms"),
        *(pl.col(part).filter(is_timed).mean().alias(f"mean_{part}") for part in PARTS),
    )
