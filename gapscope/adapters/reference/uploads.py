"""The reference prover's overlapped uploads, which no line times: when they were probably under way."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.estimate.phases import Phases
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.model.findings import Outcome
from gapscope.util.arrays import floats, known
from gapscope.util.intervals import Intervals
from gapscope.util.text import duration


def early_uploads(stitched: StitchedRun, phases: Phases) -> dict[int, Intervals]:
    """Each call uploads as soon as it starts, and the link takes the calls in turn.

    A prefetching call keeps the link, so the next one uploads its first vector just before it has the lock.
    """
    uploading: dict[int, Intervals] = {}
    for group in phases.groups:
        if group.gpu is not None and stitched.setup.overlaps_upload and not stitched.setup.proves_on_cpu:
            each_ms = group.floors.pinned_vectors_ms
            start_ms = floats(stitched.calls, "start_at_ms")[group.rows]
            start_ms = np.sort(start_ms[known(start_ms)])
            earlier_ms = np.arange(len(start_ms)) * each_ms
            turn_ms = np.maximum.accumulate(start_ms - earlier_ms) + earlier_ms
            own = Intervals.covering(turn_ms, turn_ms + each_ms)
            if group.hardware.prefetches:
                lock_ms = floats(stitched.calls, "lock_at_ms")[group.rows]
                own = Intervals.covering(lock_ms - each_ms / 3, lock_ms)
            uploading[group.gpu] = uploading.get(group.gpu, Intervals.none()) | own
    return uploading


def unhidden_upload(context: CuzkContext) -> Iterator[Outcome]:
    if context.run.early_uploads and context.matters("h2d_vectors"):
        lost_ms = context.total_ms("h2d_vectors")
        free_ms = lost_ms - context.per_call_ms("h2d_vectors").sum()
        prefetches = any(group.hardware.prefetches for group in context.phases.groups)
        when = "the last call's points kept the link" if prefetches else "the workers have run dry"
        evidence = [
            f"{duration(free_ms)} of it falls while the lock is free: before the first call, or when {when}."
        ]
        instances = context.worst_gaps(pl.col("cause") == "handoff")
        yield context.finding("unhidden-upload", "h2d_vectors", lost_ms, evidence, [], instances)
