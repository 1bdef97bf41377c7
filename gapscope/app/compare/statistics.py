"""Confidence intervals for rates measured along one run.

Neighbouring calls are not independent: they share a queue, a lock and the host's load. So calls are summed
in consecutive blocks, and the blocks are the samples.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gapscope.util.arrays import Floats, Indices

CONFIDENCE = 0.95
_MOST_BLOCKS = 20
# One run cannot show how the next would differ. A standard deviation is allowed for that, less for long runs.
_DRIFT_SHARE = 0.03
_DRIFT_FADES_AFTER_MS = 60_000
_LEAST_DRIFT_SHARE = 0.005


class Estimate(NamedTuple):
    value: float
    variance: float  # of the value, from the blocks; infinite with one block
    freedom: int
    drift_variance: float


@dataclass(frozen=True)
class Difference:
    """After minus before. The bounds are None where a side is too short to have any."""

    before: float
    after: float
    low: float | None
    high: float | None

    @property
    def change(self) -> float:
        return self.after - self.before

    @property
    def direction(self) -> Literal["down", "up"] | None:
        """None unless the whole interval lies on one side of zero."""
        if self.low is None or self.high is None or self.low <= 0 <= self.high:
            return None
        return "down" if self.high < 0 else "up"


def block_edges(count: int) -> Indices:
    blocks = min(count // max(round(count ** (1 / 3)), 1), _MOST_BLOCKS)
    return np.linspace(0, count, blocks + 1).round().astype(np.int64)


def estimate_rate(amounts: Floats, units: Floats, elapsed_ms: float) -> Estimate:
    """Amount for each unit, from both sums for each block. Every block has some units."""
    count, total = len(units), float(units.sum())
    rate = float(amounts.sum()) / total
    drift = _DRIFT_SHARE * math.sqrt(_DRIFT_FADES_AFTER_MS / max(elapsed_ms, _DRIFT_FADES_AFTER_MS))
    residuals = amounts - rate * units
    variance = float(residuals @ residuals) * count / (count - 1) / total**2 if count > 1 else math.inf
    return Estimate(rate, variance, count - 1, (rate * max(drift, _LEAST_DRIFT_SHARE)) ** 2)


def difference(before: Estimate, after: Estimate) -> Difference:
    margin = _margin(before, after)
    change = after.value - before.value
    bounds = (change - margin, change + margin) if math.isfinite(margin) else (None, None)
    return Difference(before.value, after.value, *bounds)


def share_bounds(before: Estimate, after: Estimate) -> tuple[float, float] | None:
    """The interval of after / before - 1, worked out on logarithms so that it stays above -100%."""
    margin = _margin(*(Estimate(0, v / x**2, n, drift / x**2) for x, v, n, drift in (before, after)))
    if not margin < 50:
        return None
    ratio = after.value / before.value
    return ratio * math.exp(-margin) - 1, ratio * math.exp(margin) - 1


def _margin(*sides: Estimate) -> float:
    """Welch's t interval."""
    from scipy.special import stdtrit

    variance = sum(side.variance + side.drift_variance for side in sides)
    if not 0 < variance < math.inf:
        return variance
    spread = sum((side.variance / variance) ** 2 / side.freedom for side in sides)
    return float(stdtrit(1 / max(spread, 1e-6), (1 + CONFIDENCE) / 2)) * math.sqrt(variance)
