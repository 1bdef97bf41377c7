"""When a run has a GPU busy, in the sense of nvidia-smi's utilisation."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gapscope.model.run import Run
from gapscope.util.arrays import Floats, floats, known, or_zero


@dataclass(frozen=True)
class Busy:
    """The running total of busy time. It rises evenly through each phase."""

    at_ms: Floats
    total_ms: Floats

    @classmethod
    def of_phases(cls, phases: Iterable[tuple[Floats, Floats, Floats]]) -> "Busy":
        """From the start, end and busy time of each phase of one GPU's calls."""
        start, end, busy_ms = np.hstack([np.empty((3, 0)), *(np.array(phase) for phase in phases)])
        order = np.flatnonzero(end > start)
        if not len(order):
            return cls(np.zeros(1), np.zeros(1))
        order = order[np.argsort(start[order], kind="stable")]
        busy_ms = or_zero(busy_ms[order])
        after_ms = np.cumsum(busy_ms)
        return cls(
            np.maximum.accumulate(np.column_stack([start[order], end[order]]).ravel()),
            np.column_stack([after_ms - busy_ms, after_ms]).ravel(),
        )

    def share(self, start_ms: Floats, end_ms: Floats) -> Floats:
        until_ms, before_ms = (np.interp(at, self.at_ms, self.total_ms) for at in (end_ms, start_ms))
        return np.asarray(np.minimum((until_ms - before_ms) / (end_ms - start_ms), 1))


def expected_busy(run: Run, gpu: int) -> Busy:
    """By the prover's model. With no model it is the whole time under the lock, which is only a bound."""
    own = (floats(run.calls, "gpu") == gpu) & known(floats(run.calls, "lock_at_ms"))
    if run.model is None:
        held = run.held(gpu)
        return Busy.of_phases([(held.start, held.end, held.end - held.start)])
    return Busy.of_phases(
        (run.extent(phase)[0][own], run.extent(phase)[1][own], busy_ms[own])
        for phase, busy_ms in run.model.busy(gpu).items()
    )
