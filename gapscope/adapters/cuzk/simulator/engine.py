"""A discrete-event loop in which a step's speed follows the CPU load of the moment.

A process is a generator. It yields (step, work_ms) to do that work, with None for a step that no load
slows. It yields None to sleep until another process calls `resume` on it.
"""

from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from typing import Any, TypeAlias

from gapscope.adapters.cuzk.simulator.contention import Contention

Process: TypeAlias = Iterator[tuple[str | None, float] | None]


class Engine:
    def __init__(self, start_ms: float, contention: Contention) -> None:
        self.now_ms = start_ms
        self._contention = contention
        self._slowdowns = contention.slowdowns(0, 0)
        self._b_g2s = 0
        self._running: list[list[Any]] = []  # a heap of [due_ms, tie-break, step, process]
        self._tickets = count()
        # Syntheses all advance at one pace, so they share a clock of work done, and a change of load
        # moves only that clock. The heap holds (the reading at which one ends, its partition).
        self._syntheses: list[tuple[float, int]] = []
        self._synthesised_ms, self._read_at_ms, self._synthesis_due_ms = 0.0, start_ms, inf

    def resume(self, process: Process, after_ms: float = 0.0) -> None:
        """Let a process go on, once the one that is running has yielded."""
        heappush(self._running, [self.now_ms + after_ms, next(self._tickets), None, process])

    def synthesise(self, partition: int, work_ms: float) -> None:
        self._read_synthesis_clock()
        heappush(self._syntheses, (self._synthesised_ms + work_ms, partition))
        self._follow_syntheses()

    def add_b_g2s(self, change: int) -> None:
        self._b_g2s += change
        self._follow_load()

    def run(self, on_synthesised: Callable[[int], None]) -> None:
        running, tickets, syntheses = self._running, self._tickets, self._syntheses
        while running or syntheses:
            if not running or self._synthesis_due_ms <= running[0][0]:
                self.now_ms = self._read_at_ms = self._synthesis_due_ms
                self._synthesised_ms, partition = heappop(syntheses)
                before = len(syntheses)
                on_synthesised(partition)
                if len(syntheses) == before:
                    self._follow_syntheses()
                continue
            self.now_ms, _, _, process = heappop(running)
            for request in process:
                if request is None:
                    break
                step, work_ms = request
                if work_ms > 0:
                    due_ms = self.now_ms + work_ms * self._slowdowns[step]
                    heappush(running, [due_ms, next(tickets), step, process])
                    break

    def _read_synthesis_clock(self) -> None:
        self._synthesised_ms += (self.now_ms - self._read_at_ms) / self._slowdowns["synthesis"]
        self._read_at_ms = self.now_ms

    def _follow_syntheses(self) -> None:
        self._follow_load()
        left_ms = self._syntheses[0][0] - self._synthesised_ms if self._syntheses else inf
        self._synthesis_due_ms = self.now_ms + max(left_ms, 0) * self._slowdowns["synthesis"]

    def _follow_load(self) -> None:
        was, now_ms, moved = self._slowdowns, self.now_ms, False
        self._slowdowns = slowdowns = self._contention.slowdowns(len(self._syntheses), self._b_g2s)
        if slowdowns is not was:
            for entry in self._running:
                if step := entry[2]:
                    entry[0] = now_ms + (entry[0] - now_ms) * slowdowns[step] / was[step]
                    moved = True
            if moved:
                heapify(self._running)
