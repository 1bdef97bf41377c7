"""The state of the pipeline in front of the GPUs: what was queued, and what held synthesis back."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.core.arrays import first_known, floats, known, take
from gapscope.core.intervals import Intervals
from gapscope.core.trace import QueueState
from gapscope.provers.cuzk.stitch import Run

_SPREAD_CALLS = 8  # a job this large would reach a second GPU
_LOST_AFTER_PICKUPS = 256  # a partition that so many others overtake has lost its lines, and is not queued


def queue_state(run: Run) -> QueueState:
    shared = not _has_a_queue_per_gpu(run)
    if not run.setup.has_queue:
        return QueueState(_queued(run), shared)
    accepted = {gpu: _accepted(run, None if shared else gpu) for gpu in run.setup.gpus}
    return QueueState(_queued(run), shared, accepted, list(_starved_by(run)))


def _has_a_queue_per_gpu(run: Run) -> bool:
    """cuzk spreads a job over its GPUs. If no job ever is, a daemon per GPU must share this log."""
    if len(run.setup.gpus) < 2:
        return False
    jobs = run.calls.group_by("attempt").agg(pl.len(), gpus=pl.col("gpu").n_unique(), gpu=pl.first("gpu"))
    return jobs["gpus"].max() == 1 and jobs.filter(pl.col("len") >= _SPREAD_CALLS)["gpu"].n_unique() > 1


def _queued(run: Run) -> Intervals:
    queued_ms, pickup_ms = (floats(run.syntheses, name) for name in ("end_at_ms", "pickup_at_ms"))
    pickups_ms = np.sort(pickup_ms[known(pickup_ms)])
    overtaken = len(pickups_ms) - np.searchsorted(pickups_ms, queued_ms)
    failed = run.syntheses["attempt"].is_in(run.jobs.filter("failed")["attempt"].implode()).to_numpy()
    waiting = (overtaken < _LOST_AFTER_PICKUPS) & ~failed
    return Intervals.covering(queued_ms, first_known(pickup_ms, np.where(waiting, run.end_at_ms, np.nan)))


def _accepted(run: Run, only_gpu: int | None) -> Intervals:
    jobs = run.jobs
    if only_gpu is not None:
        attempts = run.calls["attempt"].filter(run.calls["gpu"] == only_gpu)
        jobs = jobs.filter(pl.col("attempt").is_in(attempts.implode()))
    return Intervals.covering(floats(jobs, "accepted_at_ms"), floats(jobs, "synthesised_at_ms"))


def _starved_by(run: Run) -> Iterator[tuple[str, Intervals]]:
    """When each reason holds synthesis back. The first that applies counts; the last always does."""
    setup = run.setup
    loads = run.timed("srs_loaded")
    yield (
        "srs_load",
        Intervals.covering(floats(loads, "at_ms") - floats(loads, "elapsed_ms"), floats(loads, "at_ms")),
    )

    start_ms, end_ms = floats(run.syntheses, "start_at_ms"), floats(run.syntheses, "stopped_at_ms")
    attempt = first_known(floats(run.syntheses, "attempt"), -1).astype(np.int64)
    accepted_ms = np.full(attempt.max(initial=0) + 1, np.nan)
    listed = run.jobs.filter(pl.col("attempt") < len(accepted_ms))
    accepted_ms[listed["attempt"].to_numpy()] = floats(listed, "accepted_at_ms")
    held_back = Intervals.covering(take(accepted_ms, attempt), start_ms)
    if setup.synthesis_workers:
        held_back -= Intervals.covering(start_ms, end_ms + 2, depth=max(setup.synthesis_workers, 1))

    waits_ms = np.sort(
        np.concatenate([floats(run.timed(k), "at_ms") for k in ("budget_wait", "budget_exceeded")])
    )
    over_budget = Intervals.covering(
        waits_ms, take(np.sort(start_ms), np.searchsorted(np.sort(start_ms), waits_ms))
    )
    if setup.partitions_in_budget:
        call = first_known(floats(run.syntheses, "call"), -1).astype(np.int64)
        released_ms = first_known(take(floats(run.calls, "end_at_ms"), call), end_ms)
        full = Intervals.covering(start_ms, released_ms + 2, depth=max(setup.partitions_in_budget, 1))
        # The daemon also sizes its synthesis pool by the budget, so then the budget is the real limit.
        sized_by_budget = (setup.synthesis_workers or 0) >= setup.partitions_in_budget
        over_budget |= full & (
            Intervals.covering(take(accepted_ms, attempt), start_ms) if sized_by_budget else held_back
        )
    yield "memory_budget", over_budget
    if run.log.has("pacer_enabled", "pacer_status", "pacer_drained"):
        yield "pacer", held_back
    yield "synthesis", Intervals.between(-np.inf, np.inf)
