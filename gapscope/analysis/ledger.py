"""The ledger: the one place that decides what became of each job that its own lines leave open."""

from dataclasses import replace

import numpy as np
import polars as pl

from gapscope.model.run import DEADLINES_MS, JOB_STATUS, Run
from gapscope.util.arrays import Floats, Mask, first_known, floats, take
from gapscope.util.intervals import Intervals

ENDED_IN_HAND = "the prover stopped or started again with this job in hand"
PATIENCE = 3  # times the usual synthesis and call; and times the least wait, for a kind's first call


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
    is_stalled = pl.lit(pl.Series(stalls_at_ms(run) < now_ms))
    status = pl.when(is_stalled).then(pl.lit("stalled", JOB_STATUS)).otherwise("status")
    return jobs.with_columns(status=status)


def in_hand(run: Run) -> Mask:
    """The jobs that are open at the last line, unless their end may be among lines that were dropped."""
    jobs = run.jobs
    is_open = (jobs["stage"].is_not_null() & jobs["finished_at_ms"].is_null()).to_numpy()
    return np.asarray(is_open & (floats(jobs, "accepted_at_ms") >= run.holes.end.max(initial=-np.inf)))


def killed(jobs: pl.DataFrame) -> Mask:
    """The jobs that failed only because their process ended."""
    return jobs["error"].eq_missing(ENDED_IN_HAND).to_numpy()


def stall_after_ms(run: Run) -> float:
    """How long this run may hold work and finish nothing."""
    steps = run.calls.group_by("proof_kind").agg(ms=(pl.col("end_at_ms") - pl.col("start_at_ms")).median())
    made_ms = np.nanmax(floats(run.syntheses, "end_at_ms") - floats(run.syntheses, "start_at_ms"), initial=0)
    usual_ms = np.nanmax(floats(steps, "ms"), initial=0) + min(made_ms, run.least_stall_ms)
    return float(max(run.least_stall_ms, PATIENCE * usual_ms))


def stalls_at_ms(run: Run) -> Floats:
    """When each job in hand counts as stalled if no further line comes; NaN for the others."""
    jobs, is_open = run.jobs, in_hand(run)
    if not is_open.any():
        return np.full(len(jobs), np.nan)
    # The first call of a kind also waits for its parameters, and nothing shows yet how long it takes.
    proved = run.calls.filter(pl.col("end_at_ms").is_not_null())["proof_kind"].fill_null("").unique()
    is_first = ~jobs["proof_kind"].fill_null("").is_in(proved.implode()).to_numpy()
    usual_ms = np.maximum(stall_after_ms(run), np.where(is_first, PATIENCE * run.least_stall_ms, 0))
    limit_ms = first_known(floats(jobs, "stall_after_ms"), usual_ms)
    since_ms, is_queued = silent_since_ms(run), jobs["is_queued"].fill_null(False).to_numpy()
    due_ms = since_ms + limit_ms
    # One that waits its turn is as patient as those ahead of it, and lets the jobs with a deadline go first.
    ahead_ms = _latest_ahead(jobs, np.where(is_open & ~is_queued, due_ms, np.nan))
    is_urgent = jobs["proof_kind"].is_in(list(DEADLINES_MS)).fill_null(False).to_numpy()
    urgent = Intervals.covering(*(floats(jobs, f"{name}_at_ms")[is_urgent] for name in ("accepted", "last")))
    passed_ms = np.where(is_urgent, 0, urgent.overlap(since_ms, np.full(len(jobs), run.last_line_at_ms)))
    due_ms = np.where(is_queued, np.fmax(due_ms + passed_ms, ahead_ms), due_ms)
    return np.where(is_open, due_ms, np.nan)


def silent_since_ms(run: Run) -> Floats:
    """Each job's last progress. For one that waits its turn, that of the jobs ahead of it counts too."""
    last_ms = _last_ms(run.jobs)
    moved_ms = np.fmax(last_ms, floats(run.jobs, "finished_at_ms"))
    is_queued = run.jobs["is_queued"].fill_null(False).to_numpy()
    return np.where(is_queued, np.fmax(last_ms, _latest_ahead(run.jobs, moved_ms)), last_ms)


def _last_ms(jobs: pl.DataFrame) -> Floats:
    return first_known(floats(jobs, "last_at_ms"), floats(jobs, "accepted_at_ms"))


def _latest_ahead(jobs: pl.DataFrame, moments_ms: Floats) -> Floats:
    """For each job, the latest of these moments among the jobs that had arrived when it last moved."""
    accepted_ms = floats(jobs, "accepted_at_ms")
    order = np.argsort(accepted_ms, kind="stable")
    ahead = np.searchsorted(accepted_ms[order], _last_ms(jobs), side="right") - 1
    return take(np.fmax.accumulate(moments_ms[order]), ahead)
