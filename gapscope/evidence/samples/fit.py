"""How well one card's utilisation follows one GPU's work in the log."""

import math
from dataclasses import dataclass

import numpy as np

from gapscope.evidence.samples.busy import Busy
from gapscope.util.arrays import Floats
from gapscope.util.text import percent

LEAST_SAMPLES = 20  # for a pattern to count
_MEAN_OVER_MS = (200.0, 500.0, 1000.0)  # NVML averages over 1/6 to 1 second, by the model of card
_LAGS_MS = np.arange(0.0, 301, 100)  # it then serves that figure until the next is ready
_COARSE_LAGS_MS = np.arange(-600.0, 801, 100)  # dmon cuts its times to the second
_FLAT_SPREAD = 0.1  # a standard deviation of utilisation under which there is no pattern to match
_LEAST_CORRELATION = 0.6  # the recordings' own samples give 0.8 or more
_LEAST_COARSE_CORRELATION = 0.15
_SURE_STRENGTH = 4.0  # standard errors from no correlation, enough for the best of all those lags
_MOST_SHORTFALL = 0.2  # of utilisation below the log's work: more than any estimate is wrong by


@dataclass(frozen=True)
class Fit:
    count: int
    measured: float  # mean utilisation
    expected: float
    spread: float
    correlation: float
    mean_over_ms: float
    lag_ms: float
    is_coarse: bool  # in its times, or because the log has no model of the time under the lock
    is_bound: bool  # `expected` is only the most that utilisation can be

    @property
    def standard_errors(self) -> float:
        """Between the correlation and none."""
        return math.atanh(min(self.correlation, 0.999)) * math.sqrt(max(self.count - 3, 0))

    @property
    def strength(self) -> float:
        least = _LEAST_COARSE_CORRELATION if self.is_coarse else _LEAST_CORRELATION
        is_clear = self.correlation >= least and self.standard_errors >= _SURE_STRENGTH
        return self.standard_errors if is_clear and self.count >= LEAST_SAMPLES else 0.0

    @property
    def holds(self) -> bool:
        return self.fault is None

    @property
    def fault(self) -> str | None:
        """Why these samples cannot be of this GPU at this time. More than expected may be another process."""
        noise = 3 * max(self.spread, _FLAT_SPREAD) / math.sqrt(self.count)
        least = self.expected - _MOST_SHORTFALL
        least = min(least, 0.01) if self.is_bound else least - noise
        if self.measured < least or (
            self.count >= LEAST_SAMPLES and self.measured < 0.01 < self.expected / 10
        ):
            return f"the card is {percent(self.measured)} busy, but the log implies {percent(self.expected)}"
        # Coarse times blur the pattern, so it takes many samples to be sure that there is none.
        enough = (_SURE_STRENGTH / _LEAST_COARSE_CORRELATION) ** 2 if self.is_coarse else 2 * LEAST_SAMPLES
        if self.count >= enough and self.spread > _FLAT_SPREAD and not self.strength and not self.is_bound:
            return f"utilisation does not follow the log's calls (correlation {self.correlation:.2f})"
        return None


def fit_cards(at_ms: Floats, cards: Floats, busy: Busy, is_coarse: bool, is_bound: bool) -> list[Fit]:
    """`cards` has a row of utilisation at those times for each card."""
    lags_ms = _COARSE_LAGS_MS if is_coarse else _LAGS_MS
    end_ms = at_ms - lags_ms[:, None]
    expected = np.vstack([busy.share(end_ms - over_ms, end_ms) for over_ms in _MEAN_OVER_MS])
    correlations = np.nan_to_num(_standard(cards) @ _standard(expected).T / len(at_ms))
    usual = int(np.argmin(abs(lags_ms - 100)))
    fits = []
    for utilisation, own in zip(cards, correlations, strict=True):
        best = int(np.argmax(own)) if own.max() > 0 and len(at_ms) >= LEAST_SAMPLES else usual
        fits.append(
            Fit(
                count=len(at_ms),
                measured=float(utilisation.mean()),
                expected=float(expected[best].mean()),
                spread=float(utilisation.std()),
                correlation=max(float(own[best]), 0.0),
                mean_over_ms=_MEAN_OVER_MS[best // len(lags_ms)],
                lag_ms=float(lags_ms[best % len(lags_ms)]),
                is_coarse=is_coarse or is_bound,
                is_bound=is_bound,
            )
        )
    return fits


def _standard(rows: Floats) -> Floats:
    return np.asarray((rows - rows.mean(1, keepdims=True)) / np.maximum(rows.std(1, keepdims=True), 1e-6))
