"""Placing each call's lock and GPU phases on the run's clock.

start  entry   lock_request      lock  phases_start      phases_end  unlock       end
  |------|----------|--------------|--------|-----------------|---------|----------|
         |-- prep ---------------------------------|-- b_g2 ------------------|
"""

import numpy as np

from gapscope.adapters.cuzk.stitch.circuits import VECTOR_BYTES_PER_CONSTRAINT
from gapscope.adapters.cuzk.stitch.owners import barrier_end_offset_ms
from gapscope.adapters.cuzk.stitch.sections import ROUNDING_MS, seq_range
from gapscope.adapters.cuzk.stitch.setup import DaemonSetup
from gapscope.util.arrays import (
    Columns,
    Floats,
    Mask,
    first_known,
    known,
    neighbour_in_group,
    or_zero,
    quantile,
    take,
)

_TEARDOWN_MS = 3  # thread join and MSM teardown, where no line times them: mutex_held_ms - gpu_total_ms
# Between two calls' GPU phases when the second waits for the lock: rounding, a thread's join and one's start.
_USUAL_HANDOVER_MS, _LONG_HANDOVER_MS = 1.5, 12.0
_PINNING_GBPS = 16  # cudaHostRegister, in the recordings and in the published prestage figures alike
_LONGEST_TEARDOWN_SHARE = 0.25  # of a section; a longer hole before the next lock is something else


def phases_length_ms(calls: Columns) -> Floats:
    """gpu_total_ms, or as much of it as the lines at hand account for."""
    first_ms = first_known(calls["ntt_msm_h_ms"], calls["ntt_h_total_ms"])
    partial_ms = first_ms + or_zero(calls["barrier_wait_ms"]) + or_zero(calls["batch_add_ms"])
    return first_known(calls["gpu_total_ms"], calls["mutex_held_ms"], partial_ms)


def timed_lock_ms(calls: Columns) -> Floats:
    """When the lock was taken, where the mutex lines say."""
    return calls["entry_at_ms"] + first_known(
        calls["pre_lock_cpu_ms"] + calls["mutex_wait_ms"] + 0.5,
        calls["total_start_fn_ms"] - calls["mutex_held_ms"],
    )


def enter_under_one_lock(calls: Columns) -> None:
    """whole-lock: the C++ call, prep and all, begins only when the call before it has left."""
    _, order = seq_range(calls)
    held_ms = first_known(calls["pre_destructor_ms"], phases_length_ms(calls))
    calls["entry_at_ms"] = first_known(
        _one_at_a_time(calls["entry_at_ms"], held_ms, calls["end_at_ms"] - held_ms, 0 * order, order),
        calls["entry_at_ms"],
    )


def place_calls(calls: Columns, setup: DaemonSetup, earliest_ms: Floats, latest_ms: Floats) -> None:
    """Add the `*_at_ms` moments. The bounds are on the start of the GPU phases, from the brackets."""
    entry_ms, setup_ms = calls["entry_at_ms"], or_zero(calls["prestage_ms"])
    length_ms, timed_ms = phases_length_ms(calls), timed_lock_ms(calls)
    order = np.where(known(length_ms) | known(timed_ms), seq_range(calls)[1], np.nan)
    previous, following = (neighbour_in_group(calls["lock"], order, step) for step in (-1, 1))
    calls["prep_end_at_ms"] = entry_ms + calls["prep_msm_ms"] + 0.5
    calls["b_g2_end_at_ms"] = np.minimum(
        calls["prep_end_at_ms"] + calls["b_g2_msm_ms"] + 0.5, first_known(calls["end_at_ms"], np.inf)
    )

    # A barrier wait ends with the call's prep, which dates the lock where no mutex line does.
    dated_ms = first_known(timed_ms, calls["prep_end_at_ms"] - barrier_end_offset_ms(calls) - setup_ms + 1)
    previous_end_ms = take(first_known(dated_ms + setup_ms, latest_ms) + length_ms, previous)
    pinning_ms = _pinning_ms(calls, dated_ms - entry_ms, met_holder=previous_end_ms > entry_ms)
    request_ms = entry_ms + or_zero(calls["pre_lock_cpu_ms"]) + pinning_ms
    lock_ms, drift_ms = _lock_ms(
        wanted_ms=np.fmax(first_known(dated_ms, request_ms), earliest_ms - setup_ms),
        length_ms=first_known(calls["mutex_held_ms"], setup_ms + length_ms, 0.0),
        latest_ms=np.fmin(latest_ms, calls["free_at_ms"] + 1 - length_ms) - setup_ms,
        dated_ms=entry_ms if setup.enters_under_lock else dated_ms,
        lock=calls["lock"],
        order=order,
    )
    lock_ms = calls["lock_at_ms"] = np.maximum(lock_ms, entry_ms)
    phases_end_ms = lock_ms + setup_ms + length_ms
    if setup.enters_under_lock:
        unlock_ms = first_known(entry_ms + calls["pre_destructor_ms"] + 1, calls["end_at_ms"], phases_end_ms)
        unlock_ms = np.fmin(unlock_ms, take(entry_ms, following))
    else:
        unlock_ms = _unlock_ms(calls, phases_end_ms, take(request_ms, following), take(lock_ms, following))
    unlock_ms = calls["unlock_at_ms"] = np.maximum(np.fmin(unlock_ms, calls["end_at_ms"]), lock_ms)
    calls["phases_start_at_ms"] = np.minimum(lock_ms + setup_ms, unlock_ms)
    calls["phases_end_at_ms"] = np.fmin(phases_end_ms, unlock_ms)

    found_free = ~(take(unlock_ms, previous) > lock_ms - 1)
    request_ms = calls["start_at_ms"] if setup.enters_under_lock else request_ms
    request_ms = np.where(found_free & np.isnan(timed_ms), lock_ms, request_ms)
    calls["lock_request_at_ms"] = np.minimum(request_ms, lock_ms)
    guessed_ms = np.where(found_free & np.isnan(dated_ms), pinning_ms / 2, 0)
    calls["lock_doubt_ms"] = np.where(known(timed_ms), 1, ROUNDING_MS + guessed_ms + drift_ms) + 0 * lock_ms


def _lock_ms(
    wanted_ms: Floats, length_ms: Floats, latest_ms: Floats, dated_ms: Floats, lock: Floats, order: Floats
) -> tuple[Floats, Floats]:
    """When each call took the lock, and how far that may have drifted.

    A lock that no line dates follows from the one before it. No line times the hand-over between the two, so
    its error adds up from call to call, until the lock is found free or a line with a clock bounds it.
    """
    soonest_ms = _one_at_a_time(wanted_ms, length_ms, latest_ms, lock, order)
    if not (is_undated := np.isnan(dated_ms) & known(soonest_ms)).any():
        return soonest_ms, np.zeros(len(order))
    # The same queue with time reversed: each holder must be done by the next one's last chance.
    deadline_ms = np.where(is_undated, first_known(latest_ms, np.inf), soonest_ms) + length_ms
    deadline_ms = np.minimum(deadline_ms, np.nanmax(soonest_ms + length_ms) + _LONG_HANDOVER_MS * len(order))
    last_ms = -_one_at_a_time(-deadline_ms, length_ms, -soonest_ms - length_ms, lock, -order) - length_ms
    likely_ms, late_ms = (
        _one_at_a_time(wanted_ms, length_ms + handover_ms, last_ms, lock, order)
        for handover_ms in (_USUAL_HANDOVER_MS, _LONG_HANDOVER_MS)
    )
    return likely_ms, np.maximum(likely_ms - soonest_ms, late_ms - likely_ms)


def _unlock_ms(
    calls: Columns, phases_end_ms: Floats, next_request_ms: Floats, next_lock_ms: Floats
) -> Floats:
    lock_ms, held_ms = calls["lock_at_ms"], calls["mutex_held_ms"]
    unlock_ms = first_known(lock_ms + held_ms + 1, phases_end_ms + _TEARDOWN_MS, lock_ms)
    unlock_ms = np.fmin(unlock_ms, calls["free_at_ms"] + 0.5)
    # A waiting call takes the lock the moment it is dropped, so the next lock dates this unlock.
    longest_ms = np.where(known(held_ms), ROUNDING_MS, _LONGEST_TEARDOWN_SHARE * (phases_end_ms - lock_ms))
    handed_over = (next_request_ms < unlock_ms - 1) & (next_lock_ms - unlock_ms < longest_ms)
    return np.where(handed_over, next_lock_ms, np.fmin(unlock_ms, next_lock_ms))


def _pinning_ms(calls: Columns, before_lock_ms: Floats, met_holder: Mask) -> Floats:
    """prestage pins a/b/c before it asks for the lock, untimed. Dated calls that met no holder show it."""
    domains, pinning_ms = calls["domain"], np.zeros(len(met_holder))
    for domain in np.unique(domains[known(domains)]):
        alike = domains == domain
        by_size_ms = domain * VECTOR_BYTES_PER_CONSTRAINT / _PINNING_GBPS / 1e6
        seen_ms = quantile(before_lock_ms[alike & ~met_holder], 0.5)
        at_most_ms = np.fmin(by_size_ms, quantile(before_lock_ms[alike], 0))
        pinning_ms[alike] = max(at_most_ms if np.isnan(seen_ms) else seen_ms, 0)
    return pinning_ms


def _one_at_a_time(
    wanted_ms: Floats, length_ms: Floats, latest_ms: Floats, lock: Floats, order: Floats
) -> Floats:
    """Start each holder when it wants or when the one before it is done, but no later than `latest_ms`."""
    starts_ms = np.full(len(order), np.nan)
    wanted_ms = np.fmin(wanted_ms, latest_ms)
    placed = known(order) & known(wanted_ms)
    for group in np.unique(lock[placed]):
        rows = np.flatnonzero(placed & (lock == group))
        rows = rows[np.argsort(order[rows], kind="stable")]
        lengths_ms = or_zero(length_ms[rows])
        before_ms = np.cumsum(lengths_ms) - lengths_ms
        bounds_ms = wanted_ms[rows] - before_ms, first_known(latest_ms[rows], np.inf) - before_ms
        starts_ms[rows] = before_ms + _running_clip(*bounds_ms)
    return starts_ms


def _running_clip(low: Floats, high: Floats) -> Floats:
    """Each value is the one before it, clipped to its own bounds. The first is its lower bound.

    Two clips in a row are one clip, so each pass doubles the number of values that the bounds allow for.
    """
    step = 1
    while step < len(low):
        new_low, new_high = (np.clip(each[:-step], low[step:], high[step:]) for each in (low, high))
        if np.array_equal(new_low, low[step:]):
            break
        low[step:], high[step:], step = new_low, new_high, 2 * step
    return low


def lay_end_to_end(calls: Columns) -> None:
    """With no clock, all that is known is how long each section took."""
    setup_ms, length_ms = or_zero(calls["prestage_ms"]), or_zero(phases_length_ms(calls))
    held_ms = np.fmax(calls["mutex_held_ms"], setup_ms + length_ms)
    calls["unlock_at_ms"] = np.cumsum(held_ms)
    calls["lock_at_ms"] = calls["unlock_at_ms"] - held_ms
    calls["phases_start_at_ms"] = calls["lock_at_ms"] + setup_ms
    calls["phases_end_at_ms"] = calls["phases_start_at_ms"] + length_ms
