"""The GPU's own timeline, which needs no line to be tied to a batch."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gapscope.adapters.bellperson.lines import Line, RunLog
from gapscope.util.intervals import Intervals


class Turn(NamedTuple):
    """Some proof's work on the GPU in one stage."""

    ready: Line
    ms: float


def covering(edges_ms: list[tuple[float, float]]) -> Intervals:
    edges = np.array(edges_ms, dtype=np.float64).reshape(-1, 2)
    return Intervals.covering(edges[:, 0], edges[:, 1])


def locked_time(log: RunLog) -> Intervals:
    """At DEBUG. A lock is free only from a release to the next grant."""
    by_lock, held_ms = defaultdict(list), []
    for line in log.of("lock_edge"):
        by_lock[line.task, line.fields["path"]].append((line.at_ms, line.fields["edge"] == "acquired"))
    for edges in by_lock.values():
        held_ms += [
            (start_ms, end_ms)
            for (start_ms, was_granted), (end_ms, is_granted) in pairwise(
                [(0.0, False), *edges, (log.end_at_ms, True)]
            )
            if was_granted or not is_granted
        ]
    return covering(held_ms)


def awaited_time(log: RunLog) -> Intervals:
    """At DEBUG, from each request for the lock to the next grant."""
    grants_ms = np.array([line.at_ms for line in log.of("lock_edge") if line.fields["edge"] == "acquired"])
    asked_ms = np.array([line.at_ms for line in log.of("lock_asked")])
    return Intervals.covering(asked_ms, np.append(grants_ms, log.end_at_ms)[grants_ms.searchsorted(asked_ms)])


def turns(log: RunLog) -> list[Turn]:
    """Where set-up ends under the one lock, its line names the stage of whichever proof has the GPU."""
    if not log.has_one_lock or log.locks_after_setup:
        return []
    lines = log.in_order("kernel_ready", "lock_edge" if log.of("lock_edge") else "batch_proved")
    return [
        Turn(line, end.at_ms - line.at_ms) for line, end in pairwise(lines) if line.kind == "kernel_ready"
    ]
