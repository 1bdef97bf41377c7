"""The ledger: the one place that decides what became of each job that its own lines leave open."""

from dataclasses import replace

import numpy as np
import polars as pl

from gapscope.model.run import JOB_STATUS, Run
from gapscope.util.arrays import Floats, Mask, first_known, floats

ENDED_IN_HAND = "the prover stopped or started again with this job in hand"
_PATIENCE = 3  # times the usual synthesis and call


def accounted(run: Run) -> Run:
    """The run with each job's status as of its last line. Every adapter passes its Run through this."""
    return replace(run, jobs=jobs_at(run, run.last_line_at_ms))


def jobs_at(run: Run, now_ms: float) -> pl.DataFrame:
    """The run's jobs, if the log has stayed silent from its last line until `now_ms`."""
    jobs = run.jobs
    if not (is_open := in_hand(run)).any():
        return jobs
    if run.is_over:
        died = pl.lit(pl.Series(is_open))
        return jobs.with_columns(
            status=pl.when(died).then(pl.lit("failed", JOB_STATUS)).otherwise("status"),
            failed=died | pl.col("failed"),
            error=pl.when(died).then(pl.lit(ENDED_IN_HAND)).otherwise("error"),
            finished_at_ms=pl.when(died).then(float(run.end_at_ms)).otherwise("finished_at_ms"),
        )
    limit_ms = first_known(floats(jobs, "stall_after_ms"), stall_after_ms(run))
    is_stalled = pl.lit(pl.Series(is_open & (now_ms - _silent_since_ms(run) > limit_ms)))
    return jobs.with_columns(
        status=pl.when(is_stalled).then(pl.lit("stalled", JOB_STATUS)).otherwise("status")
    )


def in_hand(run: Run) -> Mask:
    """The jobs that are open at the last line, unless their end may be among lines that were dropped."""
    jobs = run.jobs
    is_open = (jobs["stage"].is_not_null() & jobs["finished_at_ms"].is_null()).to_numpy()
    last_ms = first_known(floats(jobs, "last_at_ms"), floats(jobs, "accepted_at_ms"))
    return is_open & (last_ms >= run.holes.end.max(initial=-np.inf))


def stall_after_ms(run: Run) -> float:
    """How long this run may hold work and finish nothing."""
    steps = run.calls.group_by("proof_kind").agg(ms=(pl.col("end_at_ms") - pl.col("start_at_ms")).median())
    made_ms = np.nanmax(floats(run.syntheses, "end_at_ms") - floats(run.syntheses, "start_at_ms"), initial=0)
    usual_ms = np.nanmax(floats(steps, "ms"), initial=0) + min(made_ms, run.least_stall_ms)
    return float(max(run.least_stall_ms, _PATIENCE * usual_ms))


def _silent_since_ms(run: Run) -> Floats:
    """Each job's last progress. For one that waits its turn, that of any job counts."""
    last_ms, accepted_ms = floats(run.jobs, "last_at_ms"), floats(run.jobs, "accepted_at_ms")
    anyones_ms = np.max(last_ms[last_ms > accepted_ms], initial=-np.inf)
    is_queued = run.jobs["is_queued"].fill_null(False).to_numpy()
    return np.where(is_queued, np.fmax(last_ms, anyones_ms), last_ms)
