"""A discrete-event loop in which a step's speed follows the CPU load of the moment.

A process is a generator. It yields (step, work_ms) to do that work, with None for a step that no load
slows. It yields None to sleep until another process calls `resume` on it.
"""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any, TypeAlias

from gapscope.provers.cuzk.simulator.contention import Contention

Process: TypeAlias = Iterator[tuple[str | None, float] | None]


class Engine:
    def __init__(self, start_ms: float, contention: Contention) -> None:
        self.now_ms = start_ms
        self._contention = contention
        self._slowdowns = contention.slowdowns(0, 0)
        self._syntheses = self._b_g2s = 0
        self._running: list[list[Any]] = []  # a heap of [due_ms, tie-break, step, process]
        self._tickets = count()

    def resume(self, process: Process) -> None:
        """Let a process go on, once the one that is running has yielded."""
        heappush(self._running, [self.now_ms, next(self._tickets), None, process])

    def add_load(self, syntheses: int, b_g2s: int) -> None:
        self._syntheses += syntheses
        self._b_g2s += b_g2s
        was, now_ms = self._slowdowns, self.now_ms
        self._slowdowns = slowdowns = self._contention.slowdowns(self._syntheses, self._b_g2s)
        for entry in self._running:
            step = entry[2]
            if step and (syntheses or step != "synthesis"):
                entry[0] = now_ms + (entry[0] - now_ms) * slowdowns[step] / was[step]
        heapify(self._running)

    def run(self) -> None:
        running, tickets = self._running, self._tickets
        while running:
            self.now_ms, _, _, process = heappop(running)
            for request in process:
                if request is None:
                    break
                step, work_ms = request
                if work_ms > 0:
                    due_ms = self.now_ms + work_ms * self._slowdowns[step]
                    heappush(running, [due_ms, next(tickets), step, process])
                    break
