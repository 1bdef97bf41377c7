"""Why nothing was queued for the GPU, though an accepted job had partitions left.

a partition waits, every slot is busy          slots
a partition waits, a slot is free              the budget if its release lets partitions start, else the pacer
none waits, and a later job is yet to come     late_jobs
none waits, and the log has no later job       last_jobs
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.util.arrays import Floats, Mask, first_known, floats, known, take
from gapscope.util.intervals import Intervals, most_at_once

_AT_ONCE_MS = 3  # between a release of memory or of a slot, and the start that waited for it
_NEIGHBOURS = 5  # starts that are judged together, since one may follow a release by chance


def starved_by(stitched: StitchedRun) -> Iterator[tuple[str, Intervals]]:
    """When each reason holds synthesis back. The first that applies counts; the last always does."""
    loads = stitched.timed("srs_loaded")
    loaded_ms = floats(loads, "at_ms")
    yield "srs_load", Intervals.covering(loaded_ms - floats(loads, "elapsed_ms"), loaded_ms)

    start_ms, end_ms = floats(stitched.syntheses, "start_at_ms"), floats(stitched.syntheses, "stopped_at_ms")
    accepted_ms = stitched.accepted_ms(stitched.syntheses)
    waiting = Intervals.covering(accepted_ms, start_ms)
    slots = stitched.setup.synthesis_workers
    full = Intervals.covering(start_ms, end_ms + _AT_ONCE_MS, depth=slots or most_at_once(start_ms, end_ms))
    # A whole job, and a job not yet dispatched, wait for the dispatcher instead.
    unstarted = Intervals.covering(_dispatched_ms(stitched, accepted_ms), start_ms)
    held_back = unstarted - full if slots else unstarted
    paced = stitched.log.has("pacer_enabled", "pacer_status", "pacer_drained")
    if slots and stitched.setup.partitions_in_budget:
        yield "memory_budget", held_back & _short_of_memory(stitched, start_ms, accepted_ms, held_back, paced)
        # The daemon cuts its slots down to what the budget holds, so then the budget is the real limit.
        if slots >= stitched.setup.partitions_in_budget:
            yield "memory_budget", waiting & full
    else:  # the log lacks the daemon's start
        yield "memory_budget", (waiting - full) & _logged_waits(stitched, start_ms)
    if paced:
        yield "pacer", held_back
    dated = stitched.log.has("job_enqueued", "job_dispatched")  # if not, a job shows only once it has a slot
    yield "slots", full if slots and not dated else full & waiting
    if dated:
        yield "late_jobs", _too_few_jobs(stitched, waiting) - waiting
        yield "last_jobs", Intervals.between(-np.inf, np.inf) - waiting
    yield "synthesis", Intervals.between(-np.inf, np.inf)


def _dispatched_ms(stitched: StitchedRun, accepted_ms: Floats) -> Floats:
    """When each partition could first have started; NaN for a whole job."""
    lines = (
        stitched.timed("job_dispatched")
        .select(pl.col("job_id").cast(pl.String), "at_ms")
        .drop_nulls()
        .sort("at_ms")
    )
    starts = stitched.syntheses.select(
        "job_id", start_ms=pl.col("start_at_ms").fill_null(np.inf) + _AT_ONCE_MS
    )
    found = starts.join_asof(lines, left_on="start_ms", right_on="at_ms", by="job_id", check_sortedness=False)
    return np.where(
        known(floats(stitched.syntheses, "partition")), np.fmax(floats(found, "at_ms"), accepted_ms), np.nan
    )


def _logged_waits(stitched: StitchedRun, start_ms: Floats) -> Intervals:
    """From each line that reports a wait for the budget to the next start."""
    waits_ms = np.concatenate(
        [floats(stitched.timed(kind), "at_ms") for kind in ("budget_wait", "budget_exceeded")]
    )
    starts_ms = np.sort(start_ms[known(start_ms)])
    return Intervals.covering(waits_ms, take(starts_ms, np.searchsorted(starts_ms, waits_ms)))


def _short_of_memory(
    stitched: StitchedRun, start_ms: Floats, accepted_ms: Floats, held_back: Intervals, paced: bool
) -> Intervals:
    """INFO has no line for a wait. But only the pacer and the budget keep a partition from a free slot."""
    if not paced:
        return held_back
    starts_ms = np.sort(start_ms[held_back.holds(start_ms - _AT_ONCE_MS)])
    released = _follows_a_release(stitched, starts_ms).astype(np.float64)
    usual = np.convolve(np.append(released, 0), np.ones(_NEIGHBOURS))[_NEIGHBOURS // 2 :][: len(released)]
    ends_ms = starts_ms[(released > 0) & (usual > _NEIGHBOURS / 2)]
    earlier_ms = np.sort(start_ms[known(start_ms)])
    since_ms = first_known(
        take(earlier_ms, np.searchsorted(earlier_ms, ends_ms) - 1), np.nanmin(accepted_ms, initial=0)
    )
    return Intervals.covering(since_ms, ends_ms) | _logged_waits(stitched, start_ms)


def _follows_a_release(stitched: StitchedRun, moments_ms: Floats) -> Mask:
    """A call gives back a/b/c's memory when the prover returns, and the rest when it ends."""
    end_ms = floats(stitched.calls, "end_at_ms")
    freed_ms = np.concatenate(
        [floats(stitched.calls, "start_at_ms") + floats(stitched.calls, "prove_start_ms"), end_ms]
    )
    return Intervals.covering(freed_ms - _AT_ONCE_MS, freed_ms + 3 * _AT_ONCE_MS).holds(moments_ms)


def _too_few_jobs(stitched: StitchedRun, waiting: Intervals) -> Intervals:
    """Until the last job arrives, and through the synthesis of any job that found none ahead of it."""
    accepted_ms, done_ms = floats(stitched.jobs, "accepted_at_ms"), floats(stitched.jobs, "synthesised_at_ms")
    first_done_ms = np.nanmin(floats(stitched.syntheses, "stopped_at_ms"), initial=np.inf)
    late = (accepted_ms > first_done_ms) & ~waiting.holds(accepted_ms - _AT_ONCE_MS)
    until_last = Intervals.between(-np.inf, np.max(accepted_ms[late], initial=-np.inf))
    return until_last | Intervals.covering(accepted_ms[late], done_ms[late])
