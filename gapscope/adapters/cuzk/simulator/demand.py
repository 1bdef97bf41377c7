"""What let each synthesis start when it did, so that a replay keeps the reason and not the moment.

A start that a freed slot or the memory budget explains needs no gate: the model has those. Of the rest:

arrival   a job that found the pipeline waiting for it     keeps its time on the clock
refill    on the heels of a call's unlock or end           waits for as many of those: an unlogged limit
paced     anything else                                    the same plus its lag, or until the queue runs low

A PoSt that comes amid other work has no gate: it follows the chain's clock, and nothing waited for it.

Where the log gives the budget and the pacer's target, the model works those two out too, and only the
jobs' own gates are left.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapscope.adapters.cuzk.simulator.block import Block
from gapscope.util.arrays import Columns, Floats, Indices, Mask, first_known, floats, known, quantile, take
from gapscope.util.intervals import Intervals

_ROUNDING_MS = 5.0
_AT_ONCE_SHARE = 0.01  # of a synthesis: time enough to free a partition's pinned buffers
_TURNAROUND_SHARE = 0.05  # of a synthesis: a slot that rests for less is only tidying up
_RESUBMIT_SHARE = 0.02  # of a job's time: one that follows another's end so soon was sent because of it
_LEAST_REFILL_SHARE = 0.3  # of syntheses; fewer may be chance
_MILESTONES_PER_CALL = 2  # its unlock and its end


class Gate(NamedTuple):
    partition: int
    not_before_ms: float = -np.inf
    milestones: int = 0
    lag_ms: float = 0.0  # after the last of those milestones
    is_refill: bool = False
    low_queue: int = 0  # a queue shorter than this opens the gate early, as a pacer would
    is_lead_in: bool = False

    def opens_ms(self, milestones_ms: list[float], queued: int, extra_room: int) -> float:
        if not self.milestones:
            return self.not_before_ms
        needed = self.milestones - (_MILESTONES_PER_CALL * extra_room if self.is_refill else 0)
        if needed <= 0 or queued < self.low_queue:
            return self.not_before_ms
        return milestones_ms[needed - 1] + self.lag_ms if needed <= len(milestones_ms) else np.inf


@dataclass(frozen=True)
class Demand:
    start_ms: float
    workers_start_ms: list[float]  # in mid-flight, each was busy with a call that is not replayed
    gates: list[Gate]  # in the order of starting
    job_gates: list[Gate]  # the same partitions, held only until their jobs come
    ready_made: list[tuple[int, float]]  # partitions whose synthesis is not in the log, and when they came
    turnaround_ms: Floats  # for each partition, how long its slot rested before it
    has_pauses: bool  # whether the pipeline ever waited for a job
    first_queued_ms: float = 0.0
    refilled_at: int = 0  # partitions in flight, where most syntheses began as a call gave its memory back

    @property
    def waits_for_jobs(self) -> bool:
        """Whether a job came only after the first synthesis had ended, and was awaited."""
        return any(
            not gate.is_lead_in and (gate.milestones or gate.not_before_ms > self.first_queued_ms)
            for gate in self.job_gates
        )

    def without_pauses(self, gates: list[Gate]) -> list[Gate]:
        """As if every job had been queued from the start."""
        return [
            Gate(gate.partition) if job != Gate(job.partition) and not job.is_lead_in else gate
            for gate, job in zip(gates, self.job_gates, strict=True)
        ]


def read_demand(block: Block, slots: int, budget: int | None) -> Demand:
    at, lead_in = block.at, block.lead_in
    jobs, workers = floats(block.calls, "attempt"), floats(block.calls, "worker")
    made = known(at["synth_start"])
    order = np.flatnonzero(made)[np.argsort(at["synth_start"][made], kind="stable")]
    start_ms, rank = at["synth_start"][order], np.arange(len(order))
    synthesis_ms = np.nan_to_num(quantile(at["queued"] - at["synth_start"], 0.5))
    at_once_ms = max(_ROUNDING_MS, _AT_ONCE_SHARE * synthesis_ms)

    slot_ms = _nth_earliest(at["queued"][order], rank - slots)
    room_ms = _nth_earliest(at["end"][order], rank - (budget or len(order)))
    could_ms = np.maximum.reduce([slot_ms, room_ms, _nth_earliest(start_ms, rank - 1)])
    milestones_ms = np.sort(np.append(first_known(at["unlock"], at["end"]), at["end"]))
    passed = np.searchsorted(milestones_ms, start_ms + 1, "right")
    passed = np.minimum(passed, _MILESTONES_PER_CALL * (rank + np.count_nonzero(~made)))
    lag_ms = np.maximum(start_ms - _nth_earliest(milestones_ms, passed - 1), 0)

    refill = lag_ms <= at_once_ms
    tidying = ~refill & (start_ms - slot_ms <= _TURNAROUND_SHARE * synthesis_ms) & (slot_ms >= could_ms)
    held = (start_ms - could_ms > at_once_ms) & ~tidying & ~_posts_amid_work(block)[order]
    opens_job = np.isin(rank, np.unique(jobs[order], return_index=True)[1])
    accepted_ms = np.fmin(at["accepted"][order], start_ms)
    arrival = held & opens_job & ~refill & (accepted_ms > could_ms) & ~_follows_a_job(at, jobs, accepted_ms)
    on_clock = arrival | (rank < lead_in) | (held & (passed == 0))

    gates = [Gate(partition) for partition in order.tolist()]
    job_gates = _job_gates(block, order, opens_job, milestones_ms)
    low_queue = np.where(refill | opens_job, 0, _shortest_queues(at, could_ms, start_ms))
    for n in np.flatnonzero(on_clock).tolist():
        gates[n] = Gate(gates[n].partition, float(start_ms[n]), is_lead_in=n < lead_in)
    for n in np.flatnonzero(held & ~on_clock).tolist():
        gates[n] = Gate(
            gates[n].partition, -np.inf, int(passed[n]), float(lag_ms[n]), bool(refill[n]), int(low_queue[n])
        )
    turnaround_ms = np.zeros(len(made))
    turnaround_ms[order] = np.where(tidying & ~on_clock, np.maximum(start_ms - slot_ms, 0), 0)
    first_ms = float(np.nanmin(first_known(at["synth_start"], at["queued"])))
    first_pickups_ms = at["pickup"][np.unique(workers, return_index=True)[1]]
    return Demand(
        start_ms=first_ms,
        workers_start_ms=np.sort(first_pickups_ms).tolist() if lead_in else [first_ms],
        gates=gates,
        job_gates=job_gates,
        ready_made=[(n, float(at["queued"][n])) for n in np.flatnonzero(~made).tolist()],
        turnaround_ms=turnaround_ms,
        has_pauses=bool((arrival & (rank >= max(lead_in, 1))).any()),
        first_queued_ms=float(at["queued"].min()),
        refilled_at=_refilled_at(at, start_ms, held & refill),
    )


def _job_gates(block: Block, order: Indices, opens_job: Mask, milestones_ms: Floats) -> list[Gate]:
    """A job that found others still waiting for synthesis is part of a backlog, and needs no gate."""
    at, jobs = block.at, floats(block.calls, "attempt")
    start_ms = at["synth_start"][order]
    ready_ms = np.fmin(at["dispatched"][order], start_ms)
    accepted_ms = np.fmin(at["accepted"][order], ready_ms)
    passed = np.searchsorted(milestones_ms, ready_ms + 1, "right")
    passed = np.minimum(passed, _MILESTONES_PER_CALL * np.arange(len(order)))
    lag_ms = np.maximum(ready_ms - _nth_earliest(milestones_ms, passed - 1), 0)
    awaited = (ready_ms >= np.append(-np.inf, start_ms[:-1])) & ~_posts_amid_work(block)[order]
    follows = (passed > 0) & (_follows_a_job(at, jobs, accepted_ms) | (accepted_ms < ready_ms - lag_ms))
    gates = [Gate(partition) for partition in order.tolist()]
    for n in np.flatnonzero(opens_job & (awaited | (passed == 0))).tolist():
        if follows[n]:
            gates[n] = Gate(gates[n].partition, -np.inf, int(passed[n]), float(lag_ms[n]))
        else:
            gates[n] = Gate(gates[n].partition, float(ready_ms[n]))
    for n in range(min(block.lead_in, len(order))):
        gates[n] = Gate(gates[n].partition, float(start_ms[n]), is_lead_in=True)
    return gates


def _posts_amid_work(block: Block) -> Mask:
    """Those that were queued before the GPUs had run out of other kinds of proof."""
    at, is_post = block.at, block.calls["proof_kind"].str.ends_with("-post").fill_null(False).to_numpy()
    others = Intervals.covering(first_known(at["synth_start"], at["queued"])[~is_post], at["end"][~is_post])
    return np.asarray(is_post & others.holds(at["queued"]))


def _refilled_at(at: Columns, start_ms: Floats, refills: Mask) -> int:
    if np.count_nonzero(refills) < _LEAST_REFILL_SHARE * len(refills) or not refills.any():
        return 0
    given_back = np.searchsorted(np.sort(first_known(at["unlock"], at["end"])), start_ms + _ROUNDING_MS)
    return int(np.quantile((np.arange(1, len(start_ms) + 1) - given_back)[refills], 0.9))


def _nth_earliest(moments_ms: Floats, n: Indices) -> Floats:
    return first_known(take(np.sort(moments_ms), n), -np.inf)


def _follows_a_job(at: Columns, jobs: Floats, accepted_ms: Floats) -> np.ndarray:
    ids, job = np.unique(jobs, return_inverse=True)
    began_ms, ended_ms = np.full(len(ids), np.inf), np.full(len(ids), -np.inf)
    np.minimum.at(began_ms, job, first_known(at["synth_start"], at["queued"]))
    np.maximum.at(ended_ms, job, at["end"])
    last_end_ms = _nth_earliest(ended_ms, np.searchsorted(np.sort(ended_ms), accepted_ms + 1) - 1)
    return np.asarray(accepted_ms - last_end_ms <= _RESUBMIT_SHARE * np.median(ended_ms - began_ms))


def _shortest_queues(at: Columns, from_ms: Floats, to_ms: Floats) -> Indices:
    """The queue's least length in each interval. It can only fall at a pickup."""
    queued_ms, pickups_ms = np.sort(at["queued"]), np.sort(at["pickup"])

    def length(moments_ms: Floats) -> Indices:
        return np.searchsorted(queued_ms, moments_ms, "right") - np.searchsorted(
            pickups_ms, moments_ms, "right"
        )

    shortest = length(from_ms)
    interval = np.searchsorted(to_ms, pickups_ms)
    inside = pickups_ms >= np.append(from_ms, np.inf)[interval]
    np.minimum.at(shortest, interval[inside], length(pickups_ms[inside]))
    return shortest
