"""Confidence intervals for rates measured along one run.

Neighbouring calls are not independent: they share a queue, a lock and the host's load. So calls are summed
in consecutive blocks, and the blocks are the samples.
"""

import math
from collections.abc import Sequence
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
_POWER_DEVIATIONS = 0.84  # a difference this far beyond its margin shows four times in five
_RUN_MINUTES = (2, 3, 5, 10, 15, 20, 30, 45, 60, 120, 240, 480, 720, 1440)


class Estimate(NamedTuple):
    value: float
    variance: float  # of the value, from the blocks; infinite with one block
    freedom: int
    drift_variance: float

    def times(self, factor: float) -> "Estimate":
        squared = factor**2
        return Estimate(
            self.value * factor, self.variance * squared, self.freedom, self.drift_variance * squared
        )

    @property
    def margin(self) -> float | None:
        """Half the width of its own interval."""
        margin = _margin(CONFIDENCE, self)
        return margin if math.isfinite(margin) else None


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
    residuals = amounts - rate * units
    variance = float(residuals @ residuals) * count / (count - 1) / total**2 if count > 1 else math.inf
    return Estimate(rate, variance, count - 1, (rate * _drift_share(elapsed_ms)) ** 2)


def confidence_among(group_sizes: Sequence[int]) -> float:
    """For one pair of runs, so that all the pairs within the groups hold together at CONFIDENCE (Bonferroni).

    Every pair counts, because the best run is picked after looking.
    """
    return 1 - (1 - CONFIDENCE) / max(sum(math.comb(runs, 2) for runs in group_sizes), 1)


def difference(before: Estimate, after: Estimate, confidence: float = CONFIDENCE) -> Difference:
    margin = _margin(confidence, before, after)
    change = after.value - before.value
    bounds = (change - margin, change + margin) if math.isfinite(margin) else (None, None)
    return Difference(before.value, after.value, *bounds)


def share_bounds(
    before: Estimate, after: Estimate, confidence: float = CONFIDENCE
) -> tuple[float, float] | None:
    """The interval of after / before - 1, worked out on logarithms so that it stays above -100%."""
    margin = _margin(confidence, *(side.times(1 / side.value) for side in (before, after)))
    if not margin < 50:
        return None
    ratio = after.value / before.value
    return ratio * math.exp(-margin) - 1, ratio * math.exp(margin) - 1


def minutes_to_tell(sides: Sequence[tuple[Estimate, float]], share: float, confidence: float) -> int | None:
    """How long two runs, each given with its length in ms, must be to show that they differ by `share`.

    None if a day would not do.
    """
    gap = abs(math.log1p(share))
    for minutes in _RUN_MINUTES:
        length_ms = minutes * 60_000
        if length_ms <= min(ms for _, ms in sides):
            continue
        longer = [_lengthened(side.times(1 / side.value), ms, max(ms, length_ms)) for side, ms in sides]
        deviation = math.sqrt(sum(side.variance + side.drift_variance for side in longer))
        if _margin(confidence, *longer) + _POWER_DEVIATIONS * deviation <= gap:
            return minutes
    return None


def _lengthened(side: Estimate, elapsed_ms: float, length_ms: float) -> Estimate:
    blocks = min(int((side.freedom + 1) * (length_ms / elapsed_ms) ** (2 / 3)), _MOST_BLOCKS)
    drift = side.value * _drift_share(length_ms)
    return Estimate(side.value, side.variance * elapsed_ms / length_ms, blocks - 1, drift**2)


def _drift_share(elapsed_ms: float) -> float:
    drift = _DRIFT_SHARE * math.sqrt(_DRIFT_FADES_AFTER_MS / max(elapsed_ms, _DRIFT_FADES_AFTER_MS))
    return max(drift, _LEAST_DRIFT_SHARE)


def _margin(confidence: float, *sides: Estimate) -> float:
    """Welch's t interval."""
    from scipy.special import stdtrit

    variance = sum(side.variance + side.drift_variance for side in sides)
    if not 0 < variance < math.inf:
        return variance
    spread = sum((side.variance / variance) ** 2 / side.freedom for side in sides)
    return float(stdtrit(1 / max(spread, 1e-6), (1 + confidence) / 2)) * math.sqrt(variance)
