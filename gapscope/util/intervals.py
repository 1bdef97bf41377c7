"""Sets of instants, as sorted disjoint intervals."""

from dataclasses import dataclass

import numpy as np

from gapscope.util.arrays import Floats, Mask

_HANDOVER_MS = 5.0  # an interval that ends this soon after another starts only made way for it


@dataclass(frozen=True)
class Intervals:
    start: Floats
    end: Floats

    @classmethod
    def covering(cls, start: Floats, end: Floats, depth: int = 1) -> "Intervals":
        """Where at least `depth` of the intervals overlap. Empty and unknown ones are ignored."""
        real = end > start
        start, end = np.sort(start[real], kind="stable"), np.sort(end[real], kind="stable")
        start, end = start[depth - 1 :], end[: max(len(end) - depth + 1, 0)]
        start, end = start[end > start], end[end > start]
        apart = start[1:] > end[:-1]
        return cls(start[np.append(True, apart)[: len(start)]], end[np.append(apart, True)[: len(end)]])

    @classmethod
    def between(cls, start: float, end: float) -> "Intervals":
        return cls.covering(np.array([start], dtype=np.float64), np.array([end], dtype=np.float64))

    @classmethod
    def none(cls) -> "Intervals":
        return cls(np.empty(0), np.empty(0))

    def __len__(self) -> int:
        return len(self.start)

    def __or__(self, other: "Intervals") -> "Intervals":
        return self._with(other, depth=1)

    def __and__(self, other: "Intervals") -> "Intervals":
        return self._with(other, depth=2)

    def __sub__(self, other: "Intervals") -> "Intervals":
        return self & Intervals(np.append(-np.inf, other.end), np.append(other.start, np.inf))

    def _with(self, other: "Intervals", depth: int) -> "Intervals":
        return Intervals.covering(np.append(self.start, other.start), np.append(self.end, other.end), depth)

    @property
    def total(self) -> float:
        return float((self.end - self.start).sum())

    def holds(self, instants: Floats) -> Mask:
        return np.searchsorted(self.start, instants, "right") > np.searchsorted(self.end, instants)

    def overlap(self, start: Floats, end: Floats) -> Floats:
        """How much of each [start, end) lies in the set."""
        if not len(self):
            return np.zeros(len(start))
        covered = np.cumsum(self.end - self.start)
        edges = np.column_stack([self.start, self.end]).ravel()
        totals = np.column_stack([np.append(0, covered[:-1]), covered]).ravel()
        return np.asarray(np.maximum(np.interp(end, edges, totals) - np.interp(start, edges, totals), 0))


def most_at_once(start_ms: Floats, end_ms: Floats) -> int:
    real = end_ms >= start_ms
    starts_ms, ends_ms = np.sort(start_ms[real]), np.sort(end_ms[real])
    ended = np.searchsorted(ends_ms, starts_ms + _HANDOVER_MS, "right")
    return int((np.arange(1, len(starts_ms) + 1) - ended).max(initial=1))


def concurrency(start: Floats, end: Floats, during_start: Floats, during_end: Floats) -> Floats:
    """The mean number of [start, end) intervals open during each of the other intervals."""
    real = end > start
    edges = np.append(start[real], end[real])
    if not len(edges):
        return np.zeros(len(during_start))
    order = np.argsort(edges, kind="stable")
    open_count = np.cumsum(np.where(order < np.count_nonzero(real), 1, -1))
    area = np.append(0, np.cumsum(open_count[:-1] * np.diff(edges[order])))
    inside = np.interp(during_end, edges[order], area) - np.interp(during_start, edges[order], area)
    return np.asarray(inside / np.maximum(during_end - during_start, 1e-9))
