"""The reference prover's overlapped uploads, which no line times: when they were probably under way."""

import numpy as np

from gapscope.analysis.phases import Phases
from gapscope.core.arrays import floats, known
from gapscope.core.intervals import Intervals
from gapscope.stitch import Run


def uploads_ahead(run: Run, phases: Phases, gpu: int) -> Intervals:
    """Each call uploads as soon as it starts, and the link takes the calls in turn."""
    uploading = Intervals.none()
    for group in phases.groups:
        if group.gpu == gpu and group.hardware.uploads_ahead:
            each_ms = group.floors.pinned_vectors_ms
            start_ms = floats(run.calls, "start_at_ms")[group.rows]
            start_ms = np.sort(start_ms[known(start_ms)])
            earlier_ms = np.arange(len(start_ms)) * each_ms
            turn_ms = np.maximum.accumulate(start_ms - earlier_ms) + earlier_ms
            uploading |= Intervals.covering(turn_ms, turn_ms + each_ms)
    return uploading
