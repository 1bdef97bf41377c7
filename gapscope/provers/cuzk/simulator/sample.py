"""Choosing which of a long log's calls to replay."""

from typing import NamedTuple

import numpy as np

from gapscope.core.arrays import Floats

_LEAST_MEASURED_PER_LEAD_IN = 4
_MOST_BLOCKS = 16


class Cut(NamedTuple):
    """Consecutive calls. Those before `first` only fill the pipeline, and their time does not count."""

    lead_in: int
    first: int
    end: int
    weight: float  # the share of the selection's time that it stands for


def choose_cuts(end_at_ms: Floats, first: int, end: int, in_flight: int, most_calls: int) -> list[Cut]:
    """The whole selection if it fits. Otherwise equal blocks, from the quickest to the slowest.

    The blocks are ranked by how long they took, and taken at equal steps of their summed time. So a slow
    hour or a pause is sampled in proportion to the time that it cost.
    """
    if end - first <= most_calls:
        return [Cut(min(first, in_flight), first, end, 1.0)]
    lead_in = min(in_flight, most_calls // 3)
    count = min(max(most_calls // ((1 + _LEAST_MEASURED_PER_LEAD_IN) * lead_in), 1), _MOST_BLOCKS)
    length = most_calls // count - lead_in
    edges = np.arange(max(first, lead_in), end + 1, length)
    took_ms = np.diff(np.maximum.accumulate(end_at_ms)[edges - 1])
    ranked = np.argsort(took_ms, kind="stable")
    summed_ms = np.cumsum(took_ms[ranked])
    picks = ranked[np.searchsorted(summed_ms, (np.arange(count) + 0.5) / count * summed_ms[-1])]
    blocks, times_picked = np.unique(picks, return_counts=True)
    return [
        Cut(lead_in, int(edges[block]), int(edges[block + 1]), int(times) / count)
        for block, times in zip(blocks, times_picked, strict=True)
    ]
