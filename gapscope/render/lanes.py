"""Laying intervals out in rows, for a drawing or a trace."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush


def pack_rows(starts: Iterable[float], ends: Iterable[float]) -> Iterator[int]:
    """For intervals in order of their start, the lowest row in which each overlaps no other."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for start, end in zip(starts, ends, strict=True):
        while busy and busy[0][0] <= start:
            heappush(free, heappop(busy)[1])
        row = heappop(free) if free else len(busy)
        heappush(busy, (end, row))
        yield row
