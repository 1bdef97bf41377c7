"""cuzk's dispatcher, which lets partitions into synthesis one at a time and in order.

its job has come -> the pacer -> the memory budget -> a short line -> a free synthesis worker
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from gapscope.adapters.cuzk.simulator.demand import Gate
from gapscope.adapters.cuzk.simulator.engine import Engine, Process
from gapscope.adapters.cuzk.simulator.memory import Extraction, Memory
from gapscope.adapters.cuzk.simulator.pacer import Pacer


@dataclass(frozen=True)
class Supply:
    """What bounds the flow of partitions into synthesis."""

    gates: list[Gate]  # in the order of starting
    memory: Memory
    pacer_target: int = 0  # 0 is off
    usual_call_ms: float | None = None  # what the pacer has learnt, where the replay starts in mid-flight
    extra_room: int = 0  # partitions in flight beyond what an unlogged limit allowed


class Dispatcher:
    def __init__(
        self, engine: Engine, supply: Supply, slots: int, gpu_workers: int, start: Callable[[int], None]
    ) -> None:
        self.queued = 0  # partitions that wait for a GPU worker; the pipeline keeps this
        self._engine, self._supply, self._start = engine, supply, start
        self._gates = deque(supply.gates)
        self._free_slots = slots
        self._line: deque[int] = deque()  # these have their memory, and wait for a synthesis worker
        self._longest_line = slots + 1 if supply.memory.is_reserved_ahead else 0
        self._free = supply.memory.free
        self._in_flight = 0
        self._memory_waiters: list[tuple[float, Process]] = []  # extractions, which yield to partitions
        self._least_wanted = min(
            (min(each.working_gib, each.kept_gib) for each in supply.memory.extractions), default=inf
        )
        self._is_extracted = False
        self._milestones_ms: list[float] = []
        self._alarm_ms = -inf
        self._pacer = None
        if supply.pacer_target:
            self._pacer = Pacer(supply.pacer_target, gpu_workers, engine.now_ms, supply.usual_call_ms)
        for extraction in supply.memory.extractions:
            engine.resume(self._extract(extraction), max(extraction.start_ms - engine.now_ms, 0))

    def arrived(self, partition: int) -> None:
        """A partition that was made before the log begins."""
        self._free -= self._supply.memory.sizes[partition]
        self._in_flight += 1

    def synthesised(self) -> None:
        self._free_slots += 1

    def unlocked(self, partition: int) -> None:
        memory = self._supply.memory
        self._free += memory.sizes[partition] * memory.early_share
        self._milestones_ms.append(self._engine.now_ms)
        self.poll()

    def ended(self, partition: int, call_ms: float) -> None:
        memory = self._supply.memory
        self._free += memory.sizes[partition] * (1 - memory.early_share)
        self._in_flight -= 1
        self._milestones_ms.append(self._engine.now_ms)
        if self._pacer:
            self._pacer.call_ended(self._engine.now_ms, self.queued, call_ms)
        self.poll()

    def poll(self) -> None:
        """Start all that may start now."""
        line, gates = self._line, self._gates
        if not self._free_slots and len(line) >= self._longest_line and not self._memory_waiters:
            return
        while True:
            while line and self._free_slots:
                self._free_slots -= 1
                self._start(line.popleft())
            if not gates or len(line) >= self._free_slots + self._longest_line or not self._admit(gates[0]):
                break
            line.append(gates.popleft().partition)
        for waiter in list(self._memory_waiters) if self._free >= self._least_wanted else ():
            if waiter[0] <= self._free:
                self._free -= waiter[0]
                self._memory_waiters.remove(waiter)
                self._engine.resume(waiter[1])

    def _admit(self, gate: Gate) -> bool:
        size, now_ms = self._supply.memory.sizes[gate.partition], self._engine.now_ms
        if size > self._free + 1e-6 and self._in_flight:  # one always runs, or a replay could never end
            return False
        opens_ms = gate.opens_ms(self._milestones_ms, self.queued, self._supply.extra_room)
        if self._pacer and not gate.is_lead_in:
            opens_ms = max(opens_ms, self._pacer.opens_ms)
        if opens_ms > now_ms + 1e-3:
            if opens_ms < inf and opens_ms != self._alarm_ms:
                self._alarm_ms = opens_ms
                self._engine.resume(self._poll_later(), opens_ms - now_ms)
            return False
        self._free -= size
        self._in_flight += 1
        if self._pacer:
            self._pacer.dispatched(now_ms, self.queued)
        return True

    def _poll_later(self) -> Process:
        self.poll()
        yield None

    def _extract(self, extraction: Extraction) -> Process:
        def take(size_gib: float) -> Process:
            self._memory_waiters.append((size_gib, process))
            self.poll()
            yield None

        def steps() -> Process:
            yield from take(extraction.working_gib)
            yield None, extraction.work_ms
            if not self._is_extracted:
                yield from take(extraction.kept_gib)
                yield None, extraction.save_ms
                if self._is_extracted:  # only the first copy is kept
                    self._free += extraction.kept_gib
                self._is_extracted = True
            self._free += extraction.working_gib
            self.poll()

        process = steps()
        return process
