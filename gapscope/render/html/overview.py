"""The causes as bars and as slices of time."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.attribution import Figure, cause_ms
from gapscope.analysis.vocabulary import CAUSES
from gapscope.core.arrays import Columns, Floats, floats

# From the left of a bar and the foot of a chart: work first, so that what is lost lies together.
CAUSE_ORDER = (*(cause for cause in CAUSES if cause != "unattributed"), "unattributed")
SLICES = 600
_CALLS_A_SLICE = 2  # thinner slices would show single phases, and no trend


@dataclass(frozen=True)
class Segment:
    """One cause's part of a window."""

    cause: str
    figure: Figure
    window_ms: float

    @property
    def share(self) -> float:
        return self.figure.ms / self.window_ms

    @property
    def is_estimated(self) -> bool:
        return self.figure.basis == "estimated"


def segments(causes: Mapping[str, Figure]) -> list[Segment]:
    window_ms = sum(figure.ms for figure in causes.values())
    return [Segment(cause, causes[cause], window_ms) for cause in CAUSE_ORDER if causes[cause].ms >= 0.5]


@dataclass(frozen=True)
class Slices:
    """The run in equal slices of time."""

    edges_ms: Floats
    causes_ms: dict[int, Columns]  # GPU -> cause -> ms in each slice

    @property
    def width_ms(self) -> float:
        return float(self.edges_ms[1] - self.edges_ms[0])

    @property
    def lost_ms(self) -> Floats:
        """On all the GPUs, while there was work to do."""
        lost = [cause for cause in CAUSES if cause not in ("compute", "no_work", "unattributed")]
        return np.asarray(np.sum([ms[cause] for ms in self.causes_ms.values() for cause in lost], axis=0))

    def merged(self, most: int) -> "Slices":
        count = len(self.edges_ms) - 1
        step = next(step for step in range(1, count + 1) if count % step == 0 and count // step <= most)
        return Slices(
            self.edges_ms[::step],
            {
                gpu: {cause: ms.reshape(-1, step).sum(axis=1) for cause, ms in causes.items()}
                for gpu, causes in self.causes_ms.items()
            },
        )


def slice_causes(analysis: Analysis) -> Slices | None:
    """None without a clock. A stretch that crosses an edge is shared out evenly."""
    used = analysis.used_gpus
    if not used or not analysis.run.setup.has_clock:
        return None
    count = min(max(len(analysis.calls) // len(used) // _CALLS_A_SLICE, 1), SLICES)
    count -= count % 120 if count > 120 else 0  # so that they merge evenly for a smaller chart
    edges_ms = np.linspace(min(g.start_at_ms for g in used), max(g.end_at_ms for g in used), count + 1)
    return Slices(edges_ms, {gpu.gpu: _slice_gpu(analysis.stretches, gpu.gpu, edges_ms) for gpu in used})


def _slice_gpu(stretches: pl.DataFrame, gpu: int, edges_ms: Floats) -> Columns:
    count = len(edges_ms) - 1
    totals = {cause: np.zeros(count) for cause in CAUSE_ORDER}
    for chunk in stretches.iter_slices(200_000):
        own = chunk.filter(pl.col("gpu") == gpu, pl.col("end_at_ms") > pl.col("start_at_ms"))
        start, end = floats(own, "start_at_ms"), floats(own, "end_at_ms")
        first = np.clip(np.searchsorted(edges_ms, start, side="right") - 1, 0, count - 1)
        crossing = np.flatnonzero(end > edges_ms[first + 1])  # at most one an edge: stretches are disjoint
        passed = (edges_ms - start[crossing, None]) / (end - start)[crossing, None]
        shares = np.diff(np.clip(passed, 0, 1), axis=1)
        for cause, total in totals.items():
            ms = own.select(cause_ms(cause)).to_series().to_numpy(writable=True)
            total += ms[crossing] @ shares
            ms[crossing] = 0
            total += np.bincount(first, ms, count)
    return totals
