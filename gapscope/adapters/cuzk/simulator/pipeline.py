"""cuzk's pipeline as a discrete-event model.

synthesis -> queue -> worker: wait [ set-up, upload and NTT, H MSM, barrier, batch add, tail ] rejoin
                      CPU:    prep -----------------------------------^ b_g2 ----------------> finish
"""

from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from gapscope.adapters.cuzk.simulator.contention import Contention
from gapscope.adapters.cuzk.simulator.demand import Demand
from gapscope.adapters.cuzk.simulator.dispatch import Dispatcher, Supply
from gapscope.adapters.cuzk.simulator.engine import Engine, Process
from gapscope.adapters.cuzk.simulator.prefetch import hidden_ms
from gapscope.util.arrays import Columns

# Those from lock to unlock are in order, and are the edges of the locked phases.
MOMENTS = (
    *("synth_start", "queued", "pickup", "start", "lock_request", "lock", "upload_start", "h_msm_start"),
    *("barrier_start", "batch_add_start", "tail_start", "phases_end", "unlock", "b_g2_end", "free", "end"),
)


@dataclass(frozen=True)
class Layout:
    gpus: int
    gpu_workers: int  # for each GPU
    synthesis_workers: int
    whole_lock: bool  # prep begins under the lock, and a joined b_g2 ends under it
    b_g2_joined: bool
    prep_before_lock: bool  # the reference prover's overlapped upload
    keeps_gpus: bool = False  # each GPU has a queue of its own, as under a daemon for each


class ColdStart(NamedTuple):
    """A synthesis that begins before the first of its kind has ended gets no pinned buffers."""

    kinds: list[str | None]  # of each partition; None for one that this makes no difference to
    upload_ms: list[float]  # its upload and NTT from pageable memory


@dataclass(frozen=True)
class Workload:
    """One block's partitions, numbered in the order in which workers took them."""

    work_ms: dict[str, list[float]]  # for each step, on an idle host
    pageable: list[bool]
    turns: list[int]  # of several waiters, the lowest gets the lock
    retakes: list[bool]  # takes the lock past a waiter, if its worker has only just released it
    retake_within_ms: float  # how soon that worker must be back
    gpus: list[int]  # as logged
    demand: Demand
    cold_start: ColdStart | None = None


def simulate(layout: Layout, workload: Workload, supply: Supply, contention: Contention) -> Columns:
    """Each partition's MOMENTS, its `gpu` from 0, and 1 for `pageable`."""
    pipeline = _Pipeline(layout, workload, supply, contention)
    pipeline.run()
    columns = np.array([*pipeline.at.values(), pipeline.pageable], dtype=np.float64)
    return dict(zip([*pipeline.at, "pageable"], columns, strict=True))


class _Pipeline:
    def __init__(self, layout: Layout, workload: Workload, supply: Supply, contention: Contention) -> None:
        count, demand = len(workload.turns), workload.demand
        self.at = {name: [np.nan] * count for name in (*MOMENTS, "gpu")}
        self.pageable = list(workload.pageable)
        self._engine = Engine(demand.start_ms, contention)
        self._layout, self._workload = layout, workload
        self._work_ms = workload.work_ms | {"upload_ntt": list(workload.work_ms["upload_ntt"])}
        slots, workers = layout.synthesis_workers, layout.gpus * layout.gpu_workers
        self._dispatcher = Dispatcher(self._engine, supply, slots, workers, self._synthesise)
        self._sized_kinds: set[str | None] = {None}

        shared: list[int] = []
        self._queues = [[] if layout.keeps_gpus else shared for _ in range(layout.gpus)]
        self._idle: list[int] = []  # each idle worker's GPU, longest idle first
        self._locked = [False] * layout.gpus
        self._waiters: list[list[tuple[int, Process]]] = [[] for _ in range(layout.gpus)]
        self._tracker_free_ms = -np.inf  # its lock is fair, so this is when the last in line will be done
        self._calls: dict[int, Process] = {}
        self._cpu_steps_done = [0] * count  # 1 after prep, 2 after b_g2
        self._prep_end_ms = [np.nan] * count
        self._cpu_waiter: dict[int, int] = {}  # partition: the count of steps that its call sleeps for

    def run(self) -> None:
        demand, layout = self._workload.demand, self._layout
        starts_ms = chain(demand.workers_start_ms, repeat(demand.workers_start_ms[0]))
        for gpu, start_ms in zip(list(range(layout.gpus)) * layout.gpu_workers, starts_ms, strict=False):
            self._engine.resume(self._rejoin(None, gpu), max(start_ms - demand.start_ms, 0))
        for partition, at_ms in demand.ready_made:
            self._engine.resume(self._arrive(partition), max(at_ms - demand.start_ms, 0))
        self._dispatcher.poll()
        self._engine.run(self._synthesised)

    def _synthesise(self, partition: int) -> None:
        self.at["synth_start"][partition] = self._engine.now_ms
        cold_start = self._workload.cold_start
        if cold_start and cold_start.kinds[partition] not in self._sized_kinds:
            self.pageable[partition] = True
            self._work_ms["upload_ntt"][partition] = cold_start.upload_ms[partition]
        self._engine.synthesise(partition, self._work_ms["synthesis"][partition])

    def _synthesised(self, partition: int) -> None:
        if cold_start := self._workload.cold_start:
            self._sized_kinds.add(cold_start.kinds[partition])
        self._dispatcher.synthesised()
        self._enqueue(partition)

    def _arrive(self, partition: int) -> Process:
        self._dispatcher.arrived(partition)
        self._enqueue(partition)
        yield None

    def _enqueue(self, partition: int) -> None:
        self.at["queued"][partition] = self._engine.now_ms
        heappush(self._queues[self._workload.gpus[partition] if self._layout.keeps_gpus else 0], partition)
        self._dispatcher.queued += 1
        self._hand_out()

    def _rejoin(self, partition: int | None, gpu: int) -> Process:
        if partition is not None:
            self.at["free"][partition] = self._engine.now_ms
        self._idle.append(gpu)
        if self._dispatcher.queued:
            self._hand_out()
        yield None

    def _hand_out(self) -> None:
        for gpu in self._idle:
            if self._queues[gpu]:
                self._idle.remove(gpu)
                self._pick_up(gpu)
                break
        self._dispatcher.poll()

    def _pick_up(self, gpu: int, has_lock: bool = False, after_ms: float = 0) -> None:
        partition = heappop(self._queues[gpu])
        self._dispatcher.queued -= 1
        self._calls[partition] = self._call(partition, gpu, has_lock)
        self._engine.resume(self._calls[partition], after_ms)

    def _call(self, n: int, gpu: int, has_lock: bool) -> Process:
        engine, layout, at, work_ms = self._engine, self._layout, self.at, self._work_ms
        at["gpu"][n], at["pickup"][n] = gpu, engine.now_ms
        if self._tracker_free_ms > engine.now_ms:  # it checks its job, then joins the line again to say so
            yield None, self._tracker_free_ms - engine.now_ms
            yield None, self._tracker_free_ms - engine.now_ms
        at["start"][n] = engine.now_ms + work_ms["tracker"][n]
        entering_ms = work_ms["tracker"][n] + work_ms["enter"][n]
        if not layout.whole_lock:
            engine.resume(self._cpu_work(n), entering_ms)
            if layout.prep_before_lock:
                self._must_wait_for_cpu(n, 1)
                entering_ms = 0
                yield None
        yield None, entering_ms + work_ms["pre_lock"][n]
        at["lock_request"][n] = engine.now_ms
        if self._locked[gpu] and not has_lock:
            heappush(self._waiters[gpu], (self._workload.turns[n], self._calls[n]))
            yield None
        self._locked[gpu] = True
        at["lock"][n] = engine.now_ms
        if layout.whole_lock:
            engine.resume(self._cpu_work(n))

        at["upload_start"][n] = engine.now_ms + work_ms["lock_setup"][n]
        if self.pageable[n]:
            yield None, work_ms["lock_setup"][n]
            yield "upload_ntt", work_ms["upload_ntt"][n]
            at["h_msm_start"][n] = engine.now_ms
        else:
            at["h_msm_start"][n] = at["upload_start"][n] + work_ms["upload_ntt"][n]
        yield None, at["h_msm_start"][n] - engine.now_ms + work_ms["h_msm"][n]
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
            engine.resume(self._rejoin(n, gpu), work_ms["rejoin"][n])
        self._dispatcher.unlocked(n)
        if self._must_wait_for_cpu(n, 2):
            yield None
        if not moved_on and layout.b_g2_joined:
            engine.resume(self._rejoin(n, gpu), work_ms["rejoin"][n])
        yield None, work_ms["finish"][n]
        at["end"][n] = engine.now_ms
        self._tracker_free_ms = max(self._tracker_free_ms, engine.now_ms) + work_ms["finalize"][n]
        self._dispatcher.ended(n, engine.now_ms - at["start"][n])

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
            self.at["free"][partition] = self._engine.now_ms
            self._pick_up(gpu, has_lock=True, after_ms=self._work_ms["rejoin"][partition])
            return True
        else:
            self._engine.resume(heappop(waiters)[1])
        return False

    def _is_back_in_time(self, done: int, following: int) -> bool:
        if self._layout.prep_before_lock or (self._layout.b_g2_joined and self._cpu_steps_done[done] < 2):
            return False
        approach_ms = max(self._tracker_free_ms - self._engine.now_ms, 0)
        approach_ms += sum(self._work_ms[step][following] for step in ("tracker", "enter", "pre_lock"))
        return bool(self._work_ms["rejoin"][done] + approach_ms <= self._workload.retake_within_ms)

    def _cpu_work(self, partition: int) -> Process:
        yield "prep", self._work_ms["prep"][partition]
        self._prep_end_ms[partition] = self._engine.now_ms
        self._finish_cpu_step(partition, 1)
        self._engine.add_b_g2s(1)
        yield "b_g2", self._work_ms["b_g2"][partition]
        self._engine.add_b_g2s(-1)
        yield None, self._work_ms["b_g2_rest"][partition]
        self.at["b_g2_end"][partition] = self._engine.now_ms
        self._finish_cpu_step(partition, 2)

    def _must_wait_for_cpu(self, partition: int, steps: int) -> bool:
        if self._cpu_steps_done[partition] < steps:
            self._cpu_waiter[partition] = steps
            return True
        return False

    def _finish_cpu_step(self, partition: int, steps: int) -> None:
        self._cpu_steps_done[partition] = steps
        if self._cpu_waiter.get(partition) == steps:
            self._engine.resume(self._calls[partition])
