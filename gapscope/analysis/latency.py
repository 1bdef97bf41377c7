"""Dividing each job's life among activities that overlap."""

from collections.abc import Mapping

import numpy as np

from gapscope.util.arrays import Columns, Floats, known, or_zero
from gapscope.util.intervals import Intervals


def divide_latency(
    start_ms: Floats, end_ms: Floats, activities: Mapping[str, tuple[Floats, Floats, Floats]]
) -> Columns:
    """Each job's time in each activity. An instant counts for the first activity that covers it.

    An activity is a set of intervals: the job's row, from and to.
    """
    # The jobs' lives are laid end to end, so that one set of intervals serves them all.
    length_ms = or_zero(np.maximum(end_ms - start_ms, 0))
    base_ms = np.cumsum(length_ms) - length_ms
    covered, before_ms, parts = Intervals.none(), np.zeros(len(start_ms)), {}
    for name, (job, *edges_ms) in activities.items():
        real = known(job + edges_ms[0] + edges_ms[1])
        row = job[real].astype(np.int64)
        first_ms, last_ms = (np.clip(at_ms[real] - start_ms[row], 0, length_ms[row]) for at_ms in edges_ms)
        covered |= Intervals.covering(base_ms[row] + first_ms, base_ms[row] + last_ms)
        covered_ms = covered.overlap(base_ms, base_ms + length_ms)
        parts[name], before_ms = np.maximum(covered_ms - before_ms, 0).round(3), covered_ms
    return parts
