"""Putting samples or a trace on a Run's clock and GPU numbers.

Each kind of evidence proposes clocks, and measures how well one of its cards fits one GPU's calls under a
clock. Pairing the cards with the GPUs, and choosing among the clocks, is the same for both.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from datetime import timedelta
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gapscope.model.run import Run
from gapscope.util.arrays import Floats

Signal = Callable[[int, int], Floats]  # a value for each step of time, from the first to before the last

_MINUTE_MS = 60_000
_ODD_ZONES_MIN = (-570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825)
ZONES_MS = sorted((_MINUTE_MS * minutes for minutes in (*range(-720, 841, 60), *_ODD_ZONES_MIN)), key=abs)
_BLOCK_STEPS = 1 << 19  # bounds the memory of a correlation


class Clock(NamedTuple):
    """A moment of the evidence lies at `zero_at_ms + rate * moment` on the log's clock."""

    zero_at_ms: float
    rate: float = 1.0
    zone_ms: float | None = None  # the UTC offset that makes two wall clocks agree; None if one is missing

    def from_log(self, at_ms: Floats) -> Floats:
        return (at_ms - self.zero_at_ms) / self.rate

    def to_log(self, at_ms: float) -> float:
        return self.zero_at_ms + self.rate * at_ms

    def shifted(self, ms: float) -> "Clock":
        return self._replace(zero_at_ms=self.zero_at_ms + float(ms))


class Fit(Protocol):
    @property
    def holds(self) -> bool:
        """The card may be this GPU at this time."""

    @property
    def strength(self) -> float:
        """How strongly the calls confirm that; 0 if they do not."""


F = TypeVar("F", bound=Fit)


class Match(NamedTuple, Generic[F]):
    gpu: int  # the log's number
    card: int  # the evidence's
    fit: F
    matched_by: str  # "identity", "work" or "number"


class Placement(NamedTuple, Generic[F]):
    run: Run
    clock: Clock
    matches: list[Match[F]]  # in order of GPU

    @property
    def strength(self) -> float:
        return max((match.fit.strength for match in self.matches), default=0)


def match_cards(
    fits: Mapping[int, Mapping[int, F]],
    lead: float,
    numbered: Mapping[int, int],
    identified: Container[int] = (),
) -> list[Match[F]]:
    """Give each GPU the card that fits it best by `lead`, or else the one that `numbered` expects.

    `fits` is by GPU and then by card. The GPUs in `identified` are offered no card but their own.
    """
    options = []
    for gpu, of_cards in fits.items():
        sound = {card: fit for card, fit in of_cards.items() if fit.holds}
        if not sound:
            continue
        best, *others = sorted(sound, key=lambda card: -sound[card].strength)
        strength = sound[best].strength
        if gpu in identified:
            options.append(Match(gpu, best, sound[best], "identity"))
        elif strength and all(sound[card].strength < strength - lead for card in others):
            options.append(Match(gpu, best, sound[best], "work"))
        elif numbered.get(gpu) in sound:
            options.append(Match(gpu, numbered[gpu], sound[numbered[gpu]], "number"))
    by_card: dict[int, Match[F]] = {}
    for match in sorted(options, key=lambda match: (match.matched_by == "number", -match.fit.strength)):
        by_card.setdefault(match.card, match)
    return sorted(by_card.values(), key=lambda match: match.gpu)


def choose(
    placements: Sequence[Placement[F]], lead: float, apart_ms: float, likely_zone_ms: float = 0
) -> tuple[list[Placement[F]], bool]:
    """The best placement, with those of other runs at the same time of day; and whether it has no rival.

    A rival comes within `lead` of the best, at a time more than `apart_ms` away. Among rivals the likely zone
    decides, and if it cannot, nothing is chosen.
    """

    def coincide(one: Placement[F], other: Placement[F]) -> bool:
        between_ms = other.clock.zero_at_ms - one.clock.zero_at_ms
        epoch, other_epoch = one.run.setup.epoch, other.run.setup.epoch
        if epoch and other_epoch and None not in (one.clock.zone_ms, other.clock.zone_ms):
            return abs(between_ms + (other_epoch - epoch) / timedelta(milliseconds=1)) < _MINUTE_MS
        return one.run is other.run and abs(between_ms) <= apart_ms

    ranked = sorted(placements, key=lambda each: -each.strength)
    close = [each for each in ranked if each.strength > ranked[0].strength - lead]
    for contenders in (close, [each for each in close if each.clock.zone_ms == likely_zone_ms]):
        if contenders and all(coincide(contenders[0], each) for each in contenders):
            best = contenders[0]
            others = [each for each in ranked if each.run is not best.run and coincide(best, each)]
            return [best, *others], contenders is close
    return [], False


def best_lags(pattern: Floats, signal: Signal, lags: tuple[int, int], count: int, apart: int) -> list[int]:
    """The lags at which the sum of pattern[t] * signal(t + lag) has its highest peaks, best first."""
    (least, most), width = lags, len(pattern)
    size = 1 << (width + min(most - least + 1, max(_BLOCK_STEPS, width))).bit_length()
    spectrum, peaks = np.conj(np.fft.rfft(pattern, size)), []
    for lag in range(least, most + 1, size - width):
        steps = min(size - width, most + 1 - lag)
        if not (values := signal(lag, lag + steps + width)).any():
            continue
        scores = np.fft.irfft(np.fft.rfft(values, size) * spectrum, size)[:steps]
        for _ in range(count):
            if scores[best := int(scores.argmax())] > 1e-6:
                peaks.append((float(scores[best]), lag + best))
                scores[max(best - apart, 0) : best + apart + 1] = 0
    return [lag for _, lag in sorted(peaks, reverse=True)[:count]]


def zone_name(zone_ms: float) -> str:
    hours, minutes = divmod(round(abs(zone_ms) / _MINUTE_MS), 60)
    return f"UTC{'-' if zone_ms < 0 else '+'}{hours:02}:{minutes:02}" if zone_ms else "UTC"
