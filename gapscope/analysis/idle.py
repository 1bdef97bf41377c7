"""Why a GPU's lock was free.

lock    ######                        ######
b_g2      ------------                            cpu_msm   its worker waits, and work is queued
queue   =================                         handoff   work is queued or on its way
job     ..............................            starved   only synthesis is left; else no_work
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gapscope.core.arrays import Floats, first_known, floats, known, take
from gapscope.core.intervals import Intervals
from gapscope.stitch import Run
from gapscope.stitch.jobs import synthesis_end

_SPREAD_CALLS = 8  # a job this large would reach a second GPU
_LOST_AFTER_PICKUPS = 256  # a partition that so many others overtake has lost its lines, and is not queued


def _covering(frame: pl.DataFrame, start: str, end: str) -> Intervals:
    return Intervals.covering(floats(frame, f"{start}_at_ms"), floats(frame, f"{end}_at_ms"))


def has_a_queue_per_gpu(run: Run) -> bool:
    """cuzk spreads a job over its GPUs. If no job ever is, a daemon per GPU must share this log."""
    if len(run.setup.gpus) < 2:
        return False
    jobs = run.calls.group_by("attempt").agg(pl.len(), gpus=pl.col("gpu").n_unique(), gpu=pl.first("gpu"))
    return jobs["gpus"].max() == 1 and jobs.filter(pl.col("len") >= _SPREAD_CALLS)["gpu"].n_unique() > 1


@dataclass(frozen=True)
class Supply:
    """The state of the pipeline in front of the GPUs."""

    run: Run
    queue_per_gpu: bool = False

    @cached_property
    def synthesising(self) -> tuple[Floats, Floats]:
        syntheses = self.run.syntheses
        ends = synthesis_end(syntheses, self.run.end_at_ms).fill_null(np.nan).to_numpy()
        return floats(syntheses, "start_at_ms"), ends

    @cached_property
    def queued(self) -> Intervals:
        queued_ms, pickup_ms = (floats(self.run.syntheses, name) for name in ("end_at_ms", "pickup_at_ms"))
        pickups_ms = np.sort(pickup_ms[known(pickup_ms)])
        overtaken = len(pickups_ms) - np.searchsorted(pickups_ms, queued_ms)
        failed_jobs = self.run.jobs.filter("failed")["attempt"].implode()
        waiting = (overtaken < _LOST_AFTER_PICKUPS) & ~self.run.syntheses["attempt"].is_in(
            failed_jobs
        ).to_numpy()
        return Intervals.covering(
            queued_ms, first_known(pickup_ms, np.where(waiting, self.run.end_at_ms, np.nan))
        )

    def accepted(self, gpu: int) -> Intervals:
        """When a job that this GPU might serve has partitions left to synthesise."""
        jobs = self.run.jobs
        if self.queue_per_gpu:
            attempts = self.run.calls.select("gpu", "attempt").filter(pl.col("gpu") == gpu)["attempt"]
            jobs = jobs.filter(pl.col("attempt").is_in(attempts.implode()))
        return _covering(jobs, "accepted", "synthesised")

    def starved_by(self) -> Iterator[tuple[str, Intervals]]:
        """When each reason holds synthesis back. The first that applies counts; the last always does."""
        run, setup = self.run, self.run.setup
        loads = run.timed("srs_loaded")
        yield (
            "srs_load",
            Intervals.covering(floats(loads, "at_ms") - floats(loads, "elapsed_ms"), floats(loads, "at_ms")),
        )

        start_ms, end_ms = self.synthesising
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


def explain_free_time(
    supply: Supply, gpu: int, free: Intervals
) -> Iterator[tuple[str, str | None, Intervals]]:
    """Divide `free` into (cause, reason if starved, instants)."""
    run, setup = supply.run, supply.run.setup
    calls = run.calls.filter(pl.col("gpu") == gpu).select(
        pl.col("^.*_at_ms$"), "gpu_total_ms", "mutex_held_ms"
    )
    start_ms, lock_ms, end_ms = (floats(calls, f"{name}_at_ms") for name in ("start", "lock", "end"))
    pickup_ms = first_known(floats(calls, "pickup_at_ms"), start_ms)
    gone_ms = first_known(floats(calls, "free_at_ms"), run.end_at_ms)

    whole = known(floats(calls, "gpu_total_ms")) | known(floats(calls, "mutex_held_ms"))
    unknown = Intervals.covering(np.where(whole, np.nan, start_ms), gone_ms)
    unknown |= Intervals.covering(
        first_known(run.holes_at_ms[0], -np.inf), first_known(run.holes_at_ms[1], np.inf)
    )
    yield "unattributed", None, free & unknown
    free -= unknown

    on_way = Intervals.covering(pickup_ms, first_known(lock_ms, start_ms))
    queued = supply.queued
    if len(setup.gpus) > 1:
        # Another GPU's partitions were there for this one too, unless an idle worker of this one left them.
        all_busy = Intervals.covering(pickup_ms, gone_ms, depth=setup.workers_per_gpu or 1)
        others = Intervals.none() if supply.queue_per_gpu else queued & all_busy
        queued = _covering(calls, "queued", "pickup") | others
    if setup.b_g2_joined:
        b_g2_end_ms = first_known(floats(calls, "b_g2_end_at_ms"), end_ms)
        waiting = Intervals.covering(floats(calls, "phases_end_at_ms"), b_g2_end_ms)
        cpu_msm = (free & waiting & queued) - on_way
        yield "cpu_msm", None, cpu_msm
        free -= cpu_msm
    yield "handoff", None, free & (on_way | queued)
    free -= on_way | queued

    if not setup.has_queue:
        yield "unattributed", None, free
        return
    starved = free & supply.accepted(gpu)
    yield "no_work", None, free - starved
    if len(starved):
        for reason, applies in supply.starved_by():
            yield "starved", reason, starved & applies
            starved -= applies
