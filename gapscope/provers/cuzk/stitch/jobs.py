"""The time for which each job had partitions still to synthesise."""

import polars as pl

from gapscope.core.trace import JOBS
from gapscope.provers.cuzk.stitch.timeline import Timeline

_OVERDUE_FACTOR = 2  # a synthesis this much longer than the run's longest has lost its end line


def synthesis_end(syntheses: pl.DataFrame, log_end_ms: float) -> pl.Series:
    """When each synthesis stopped: at its end, its failure, its pickup, or the end of the log."""
    start = pl.col("start_at_ms")
    took = pl.col("end_at_ms") - start
    overdue = log_end_ms - start > _OVERDUE_FACTOR * took.max()
    assumed = pl.when(overdue).then(start + took.median()).otherwise(log_end_ms)
    return syntheses.select(pl.coalesce("end_at_ms", "failed_at_ms", "pickup_at_ms", assumed)).to_series()


def list_jobs(timeline: Timeline, syntheses: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    begun = (
        pl.concat(
            [
                syntheses.select(
                    "attempt",
                    "job_id",
                    begun_at_ms="start_at_ms",
                    done_at_ms="stopped_at_ms",
                    failed=pl.col("end_at_ms").is_null() & pl.col("failed_at_ms").is_not_null(),
                ),
                calls.select(
                    "attempt", "job_id", begun_at_ms="start_at_ms", failed=pl.col("status") == "failed"
                ),
            ],
            how="diagonal",
        )
        .drop_nulls(["attempt", "begun_at_ms"])
        .group_by("attempt")
        .agg(pl.first("job_id"), pl.min("begun_at_ms"), pl.max("done_at_ms"), pl.col("failed").any())
        .sort("begun_at_ms")
    )
    accepted = _with_job_id(timeline, "job_enqueued", "job_dispatched").join_asof(
        begun.select("job_id", "attempt", at_ms=pl.col("begun_at_ms") + 2),
        on="at_ms",
        by="job_id",
        strategy="forward",
        check_sortedness=False,
    )
    failed = _with_job_id(timeline, "failure").join_asof(
        begun.select("job_id", "attempt", at_ms="begun_at_ms"),
        on="at_ms",
        by="job_id",
        check_sortedness=False,
    )
    jobs = begun.join(accepted.group_by("attempt").agg(pl.min("at_ms")), on="attempt", how="left").select(
        "attempt",
        "job_id",
        accepted_at_ms=pl.min_horizontal("at_ms", "begun_at_ms"),
        synthesised_at_ms=pl.coalesce("done_at_ms", pl.min_horizontal("at_ms", "begun_at_ms")),
        failed=pl.col("failed") | pl.col("attempt").is_in(failed["attempt"].drop_nulls().implode()),
    )
    return jobs.sort("attempt").cast(JOBS)


def _with_job_id(timeline: Timeline, *kinds: str) -> pl.DataFrame:
    lines = pl.concat(timeline.keyed(kind).select("job", "at_ms") for kind in kinds).drop_nulls()
    return lines.select("at_ms", job_id=timeline.job_ids.gather(lines["job"])).sort("at_ms")
