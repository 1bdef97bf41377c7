"""The causes as bars and as slices of time."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gapscope.analysis import Analysis
from gapscope.model.estimate import TimeEstimate
from gapscope.model.vocabulary import is_lost
from gapscope.util.arrays import Columns, Floats

SLICES = 600
_CALLS_A_SLICE = 2  # thinner slices would show single phases, and no trend


@dataclass(frozen=True)
class Share:
    """One cause's part of a window."""

    cause: str
    time: TimeEstimate
    window_ms: float

    @property
    def share(self) -> float:
        return self.time.ms / self.window_ms

    @property
    def is_estimated(self) -> bool:
        return self.time.basis == "estimated"


def shares(causes: Mapping[str, TimeEstimate]) -> list[Share]:
    """Work first, so that what is lost lies together."""
    window_ms, ordered = sum(time.ms for time in causes.values()), sorted(causes, key="unattributed".__eq__)
    return [Share(cause, causes[cause], window_ms) for cause in ordered if causes[cause].ms >= 0.5]


@dataclass(frozen=True)
class Slices:
    """The run in equal slices of time."""

    edges_ms: Floats
    causes_ms: dict[int, Columns]  # GPU -> cause -> ms in each slice

    @property
    def width_ms(self) -> float:
        return float(self.edges_ms[1] - self.edges_ms[0])

    def total_ms(self, cause: str) -> Floats:
        """On all the GPUs."""
        return np.asarray(np.sum([ms[cause] for ms in self.causes_ms.values()], axis=0))

    @property
    def lost_ms(self) -> Floats:
        causes = next(iter(self.causes_ms.values()))
        return np.asarray(np.sum([self.total_ms(cause) for cause in causes if is_lost(cause)], axis=0))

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
    """None without a clock."""
    used = analysis.used_gpus
    if not used or not analysis.setup.has_clock:
        return None
    count = min(max(len(analysis.calls) // len(used) // _CALLS_A_SLICE, 1), SLICES)
    count = count if analysis.setup.has_log else SLICES
    count -= count % 120 if count > 120 else 0  # so that they merge evenly for a smaller chart
    edges_ms = np.linspace(min(g.start_at_ms for g in used), max(g.end_at_ms for g in used), count + 1)
    return Slices(edges_ms, {gpu.gpu: analysis.causes_between(edges_ms, gpu.gpu) for gpu in used})
