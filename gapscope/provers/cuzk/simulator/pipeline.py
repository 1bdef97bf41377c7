"""cuzk's pipeline as a discrete-event model.

synthesis -> queue -> worker: wait [ set-up, upload and NTT, H MSM, barrier, batch add, tail ] rejoin
                      CPU:    prep -----------------------------------^ b_g2 ----------------> finish
"""

from collections import deque
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import chain, repeat

import numpy as np

from gapscope.core.arrays import Columns, Mask
from gapscope.provers.cuzk.simulator.contention import Contention
from gapscope.provers.cuzk.simulator.demand import Demand
from gapscope.provers.cuzk.simulator.engine import Engine, Process
from gapscope.provers.cuzk.simulator.prefetch import hidden_ms

MOMENTS = (
    *("synth_start", "queued", "pickup", "start", "lock_request", "lock", "upload_start", "h_msm_start"),
    *("barrier_start", "batch_add_start", "tail_start", "phases_end", "unlock", "b_g2_end", "free", "end"),
)


@dataclass(frozen=True)
class Layout:
    gpus: int
    gpu_workers: int  # for each GPU
    synthesis_workers: int
    budget: int | None  # partitions in flight; None where no line gives it
    whole_lock: bool  # prep begins under the lock, and a joined b_g2 ends under it
    b_g2_joined: bool
    prep_before_lock: bool  # the reference prover's overlapped upload
    extra_room: int = 0  # partitions in flight beyond what the log's limit allowed


@dataclass(frozen=True)
class Workload:
    """One block's partitions, numbered in the order in which workers took them."""

    work_ms: Columns  # for each step, on an idle host
    pageable: Mask
    turns: list[int]  # of several waiters, the lowest gets the lock
    retakes: Mask  # takes the lock past a waiter, if its worker has only just released it
    retake_within_ms: float  # how soon that worker must be back
    gpus: list[int] | None  # None lets any GPU take any partition
    demand: Demand


def simulate(layout: Layout, workload: Workload, contention: Contention) -> Columns:
    """Each partition's MOMENTS, and its `gpu` from 0."""
    pipeline = _Pipeline(layout, workload, contention)
    pipeline.engine.run()
    return {name: np.array(values) for name, values in pipeline.at.items()}


class _Pipeline:
    def __init__(self, layout: Layout, workload: Workload, contention: Contention) -> None:
        count, demand = len(workload.turns), workload.demand
        self.at = {name: [np.nan] * count for name in (*MOMENTS, "gpu")}
        self.engine = Engine(demand.start_ms, contention)
        self._layout, self._workload = layout, workload
        self._work_ms = {step: values.tolist() for step, values in workload.work_ms.items()}
        self._upload_steps = ["upload_ntt" if pageable else None for pageable in workload.pageable.tolist()]

        self._gates = deque(demand.gates)
        self._free_slots = layout.synthesis_workers
        self._room = (layout.budget or count) + layout.extra_room
        self._milestones_ms: list[float] = []
        self._alarm_ms = -np.inf

        shared: list[int] = []
        self._queues = [shared if workload.gpus is None else [] for _ in range(layout.gpus)]
        self._queued = 0
        self._idle: list[int] = []  # each idle worker's GPU, longest idle first
        self._locked = [False] * layout.gpus
        self._waiters: list[list[tuple[int, Process]]] = [[] for _ in range(layout.gpus)]
        self._calls: dict[int, Process] = {}
        self._cpu_steps_done = [0] * count  # 1 after prep, 2 after b_g2
        self._prep_end_ms = [np.nan] * count
        self._cpu_waiter: dict[int, int] = {}  # partition: the count of steps that its call sleeps for

        starts_ms = chain(demand.workers_start_ms, repeat(demand.workers_start_ms[0]))
        for gpu, start_ms in zip(list(range(layout.gpus)) * layout.gpu_workers, starts_ms, strict=False):
            self.engine.resume(self._rejoin(None, gpu, start_ms - demand.start_ms))
        for partition, at_ms in demand.ready_made:
            self.engine.resume(self._arrive(partition, at_ms))
        self._dispatch()

    def _dispatch(self) -> None:
        """Start every synthesis that may start now, in the log's order."""
        while self._gates and self._free_slots and self._room > 0:
            gate = self._gates[0]
            opens_ms = gate.opens_ms(self._milestones_ms, self._queued, self._layout.extra_room)
            if opens_ms > self.engine.now_ms + 1e-3:
                if opens_ms < np.inf and opens_ms != self._alarm_ms:
                    self._alarm_ms = opens_ms
                    self.engine.resume(self._dispatch_at(opens_ms))
                return
            self._gates.popleft()
            self._free_slots -= 1
            self._room -= 1
            self.engine.resume(self._synthesise(gate.partition))

    def _dispatch_at(self, at_ms: float) -> Process:
        yield None, at_ms - self.engine.now_ms
        self._dispatch()

    def _synthesise(self, partition: int) -> Process:
        self.at["synth_start"][partition] = self.engine.now_ms
        self.engine.add_load(1, 0)
        yield "synthesis", self._work_ms["synthesis"][partition]
        self.engine.add_load(-1, 0)
        self._free_slots += 1
        self._enqueue(partition)

    def _arrive(self, partition: int, at_ms: float) -> Process:
        yield None, at_ms - self.engine.now_ms
        self._room -= 1
        self._enqueue(partition)

    def _enqueue(self, partition: int) -> None:
        self.at["queued"][partition] = self.engine.now_ms
        heappush(self._queues[self._workload.gpus[partition] if self._workload.gpus else 0], partition)
        self._queued += 1
        self._hand_out()

    def _rejoin(self, partition: int | None, gpu: int, after_ms: float) -> Process:
        yield None, after_ms
        if partition is not None:
            self.at["free"][partition] = self.engine.now_ms
        self._idle.append(gpu)
        self._hand_out()

    def _hand_out(self) -> None:
        for gpu in self._idle if self._queued else ():
            if self._queues[gpu]:
                self._idle.remove(gpu)
                self._pick_up(gpu)
                break
        self._dispatch()

    def _pick_up(self, gpu: int, has_lock: bool = False, after_ms: float = 0) -> None:
        partition = heappop(self._queues[gpu])
        self._queued -= 1
        self._calls[partition] = self._call(partition, gpu, has_lock, after_ms)
        self.engine.resume(self._calls[partition])

    def _call(self, n: int, gpu: int, has_lock: bool, after_ms: float) -> Process:
        engine, layout, at, work_ms = self.engine, self._layout, self.at, self._work_ms
        yield None, after_ms
        at["gpu"][n], at["pickup"][n] = gpu, engine.now_ms
        at["start"][n] = engine.now_ms + work_ms["tracker"][n]
        yield None, work_ms["tracker"][n] + work_ms["enter"][n]
        if not layout.whole_lock:
            engine.resume(self._cpu_work(n))
            if layout.prep_before_lock and self._must_wait_for_cpu(n, 1):
                yield None
        yield None, work_ms["pre_lock"][n]
        at["lock_request"][n] = engine.now_ms
        if self._locked[gpu] and not has_lock:
            heappush(self._waiters[gpu], (self._workload.turns[n], self._calls[n]))
            yield None
        self._locked[gpu] = True
        at["lock"][n] = engine.now_ms
        if layout.whole_lock:
            engine.resume(self._cpu_work(n))

        yield None, work_ms["lock_setup"][n]
        at["upload_start"][n] = engine.now_ms
        yield self._upload_steps[n], work_ms["upload_ntt"][n]
        at["h_msm_start"][n] = engine.now_ms
        yield None, work_ms["h_msm"][n]
        at["barrier_start"][n] = engine.now_ms
        if self._must_wait_for_cpu(n, 1):
            yield None
        at["batch_add_start"][n] = engine.now_ms
        yield "batch_add", work_ms["batch_add"][n] - self._prefetched_ms(n)
        at["tail_start"][n] = engine.now_ms
        yield "tail_msm", work_ms["tail_msm"][n]
        at["phases_end"][n] = engine.now_ms
        if layout.whole_lock and layout.b_g2_joined and self._must_wait_for_cpu(n, 2):
            yield None
        yield None, work_ms["lock_rest"][n]
        at["unlock"][n] = engine.now_ms

        moved_on = self._unlock(n, gpu)
        if not moved_on and not layout.b_g2_joined:
            engine.resume(self._rejoin(n, gpu, work_ms["rejoin"][n]))
        self._pass_milestone()
        if self._must_wait_for_cpu(n, 2):
            yield None
        if not moved_on and layout.b_g2_joined:
            engine.resume(self._rejoin(n, gpu, work_ms["rejoin"][n]))
        yield None, work_ms["finish"][n]
        at["end"][n] = engine.now_ms
        self._room += 1
        self._pass_milestone()

    def _prefetched_ms(self, n: int) -> float:
        at, work_ms = self.at, self._work_ms
        if "most_hidden" not in work_ms:
            return 0.0
        edges_ms = (at["upload_start"][n], at["h_msm_start"][n], at["barrier_start"][n])
        idle_ms = hidden_ms(
            work_ms["ntt_idle_link"][n], work_ms["h_idle_link"][n], edges_ms, self._prep_end_ms[n]
        )
        return float(min(idle_ms, work_ms["most_hidden"][n]))

    def _unlock(self, partition: int, gpu: int) -> bool:
        """Pass the lock on. True if the same worker keeps it, for the next partition."""
        waiters, queue = self._waiters[gpu], self._queues[gpu]
        if not waiters:
            self._locked[gpu] = False
        elif queue and self._workload.retakes[queue[0]] and self._is_back_in_time(partition, queue[0]):
            self.at["free"][partition] = self.engine.now_ms
            self._pick_up(gpu, has_lock=True, after_ms=self._work_ms["rejoin"][partition])
            return True
        else:
            self.engine.resume(heappop(waiters)[1])
        return False

    def _is_back_in_time(self, done: int, following: int) -> bool:
        if self._layout.prep_before_lock or (self._layout.b_g2_joined and self._cpu_steps_done[done] < 2):
            return False
        approach_ms = sum(self._work_ms[step][following] for step in ("tracker", "enter", "pre_lock"))
        return bool(self._work_ms["rejoin"][done] + approach_ms <= self._workload.retake_within_ms)

    def _pass_milestone(self) -> None:
        self._milestones_ms.append(self.engine.now_ms)
        self._dispatch()

    def _cpu_work(self, partition: int) -> Process:
        yield "prep", self._work_ms["prep"][partition]
        self._prep_end_ms[partition] = self.engine.now_ms
        self._finish_cpu_step(partition, 1)
        self.engine.add_load(0, 1)
        yield "b_g2", self._work_ms["b_g2"][partition]
        self.engine.add_load(0, -1)
        yield None, self._work_ms["b_g2_rest"][partition]
        self.at["b_g2_end"][partition] = self.engine.now_ms
        self._finish_cpu_step(partition, 2)

    def _must_wait_for_cpu(self, partition: int, steps: int) -> bool:
        if self._cpu_steps_done[partition] < steps:
            self._cpu_waiter[partition] = steps
            return True
        return False

    def _finish_cpu_step(self, partition: int, steps: int) -> None:
        self._cpu_steps_done[partition] = steps
        if self._cpu_waiter.get(partition) == steps:
            self.engine.resume(self._calls[partition])
