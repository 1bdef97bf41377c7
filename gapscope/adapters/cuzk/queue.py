"""The state of the pipeline in front of the GPUs: what was queued, and which jobs were accepted."""

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.starvation import starved_by
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.model.run import QueueState
from gapscope.util.arrays import Floats, first_known, floats, known
from gapscope.util.intervals import Intervals

_SPREAD_CALLS = 8  # a job this large would reach a second GPU
_LOST_AFTER_PICKUPS = 256  # a partition that so many others overtake has lost its lines, and is not queued


def queue_state(stitched: StitchedRun) -> QueueState:
    shared = not _has_a_queue_per_gpu(stitched)
    if not stitched.setup.has_queue:
        return QueueState(_queued(stitched), shared)
    accepted = {gpu: _accepted(stitched, None if shared else gpu) for gpu in stitched.setup.gpus}
    return QueueState(_queued(stitched), shared, accepted, list(starved_by(stitched)))


def _has_a_queue_per_gpu(stitched: StitchedRun) -> bool:
    """cuzk spreads a job over its GPUs. If no job ever is, a daemon per GPU must share this log."""
    if len(stitched.setup.gpus) < 2:
        return False
    jobs = stitched.calls.group_by("attempt").agg(
        pl.len(), gpus=pl.col("gpu").n_unique(), gpu=pl.first("gpu")
    )
    return jobs["gpus"].max() == 1 and jobs.filter(pl.col("len") >= _SPREAD_CALLS)["gpu"].n_unique() > 1


def _queued(stitched: StitchedRun) -> Intervals:
    return Intervals.covering(*waits_in_queue_ms(stitched))


def waits_in_queue_ms(stitched: StitchedRun) -> tuple[Floats, Floats]:
    """When each synthesis joined the queue, and when it left."""
    queued_ms, pickup_ms = (floats(stitched.syntheses, name) for name in ("end_at_ms", "pickup_at_ms"))
    pickups_ms = np.sort(pickup_ms[known(pickup_ms)])
    overtaken = len(pickups_ms) - np.searchsorted(pickups_ms, queued_ms)
    failed = (
        stitched.syntheses["attempt"].is_in(stitched.jobs.filter("failed")["attempt"].implode()).to_numpy()
    )
    waiting = (overtaken < _LOST_AFTER_PICKUPS) & ~failed
    until_ms = np.full(len(queued_ms), stitched.end_at_ms)
    # Every whole job is queued under one key, so the next overwrites one that is still waiting.
    whole = np.flatnonzero(stitched.syntheses["partition"].is_null().to_numpy() & known(queued_ms))
    whole = whole[np.argsort(queued_ms[whole])]
    until_ms[whole[:-1]] = queued_ms[whole[1:]]
    return queued_ms, first_known(pickup_ms, np.where(waiting, until_ms, np.nan))


def _accepted(stitched: StitchedRun, only_gpu: int | None) -> Intervals:
    jobs = stitched.jobs
    if only_gpu is not None:
        attempts = stitched.calls["attempt"].filter(stitched.calls["gpu"] == only_gpu)
        jobs = jobs.filter(pl.col("attempt").is_in(attempts.implode()))
    return Intervals.covering(floats(jobs, "accepted_at_ms"), floats(jobs, "synthesised_at_ms"))
