"""Lasting rises in a series of durations.

The series is averaged in blocks just long enough that noise cannot pass for a rise. Its normal is the lowest
level at which it dwells, so a slowdown may fill most of it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gapscope.util.arrays import Floats

_BLOCK_SIZES = (4, 8, 16, 32, 64, 128, 256)
_LEAST_BLOCKS = 4  # of a rise, and of the normal
LEAST_VALUES = 2 * _LEAST_BLOCKS * _BLOCK_SIZES[0]
_NOISE_MARGIN = 3  # the least rise, in standard deviations of a block's mean
_ENTRY = 0.75  # of the least rise: a block this high belongs to one, so that a rise does not fall to pieces
_CHANCE = 0.01  # that the series' short rises would come to such a long one
_STEP_VALUES, _STEP_FACTOR, _STRAY_SHARE = 8, 1.5, 0.06


class Shift(NamedTuple):
    first: int
    last: int
    normal_ms: float
    slow_ms: float


def find_shifts(values_ms: Floats, least_factor: float, least_ms: float = 0) -> Iterator[Shift]:
    """Stretches that lie above the normal by both that factor and that time."""
    for size in _BLOCK_SIZES:
        count = len(values_ms) // size
        if count < 2 * _LEAST_BLOCKS:
            return
        # Counted from the end, so that the newest values are never left over.
        spare = len(values_ms) - count * size
        means_ms = values_ms[spare:].reshape(count, size).mean(axis=1)
        ranked_ms = np.sort(means_ms)
        low_ms = ranked_ms[max(count // 20, 1)]
        near_ms = ranked_ms[ranked_ms <= low_ms + max((least_factor - 1) * low_ms, least_ms)]
        normal_ms = float(near_ms[len(near_ms) // 2])
        rise_ms = max((least_factor - 1) * normal_ms, least_ms)
        if not ranked_ms[-_LEAST_BLOCKS] > normal_ms + _ENTRY * rise_ms:
            return
        if _NOISE_MARGIN * _noise_ms(means_ms) <= rise_ms:
            break
    else:
        return
    if len(near_ms) < _LEAST_BLOCKS - 1:
        return
    high = np.flatnonzero(means_ms > normal_ms + _ENTRY * rise_ms)
    spells = np.split(high, np.flatnonzero(np.diff(high) > 2) + 1)
    # How often a rise goes on for one more block, going by the others.
    lasting = sum(len(spell) > 1 for spell in spells)
    goes_on = (max(lasting - 1, 0) + 0.3) / (len(spells) + 2)
    for spell in spells:
        if len(spell) < _LEAST_BLOCKS or len(spells) * goes_on ** (len(spell) - 1) > _CHANCE:
            continue
        slow_ms = float(np.median(means_ms[spell[0] : spell[-1] + 1]))
        if slow_ms >= normal_ms + rise_ms:
            above_ms = values_ms - (normal_ms + slow_ms) / 2
            first = _edge(above_ms, spare + spell[0] * size, size)
            after = len(values_ms) - _edge(above_ms[::-1], (count - spell[-1] - 1) * size, size)
            yield Shift(first, after - 1, normal_ms, slow_ms)


def find_steps(values_ms: Floats) -> Iterator[Shift]:
    """Rises too clear to need averaging: each of several values in a row is far above a steady normal."""
    if len(values_ms) < 2 * _STEP_VALUES:
        return
    is_high = values_ms > _STEP_FACTOR * np.quantile(values_ms, 0.25)
    if is_high.sum() < _STEP_VALUES or (~is_high).sum() < _STEP_VALUES:
        return
    normal_ms = float(np.median(values_ms[~is_high]))
    spells = np.flatnonzero(np.diff(is_high, prepend=False, append=False)).reshape(-1, 2)
    is_long = spells[:, 1] - spells[:, 0] >= _STEP_VALUES
    if np.diff(spells[~is_long]).sum() > _STRAY_SHARE * len(values_ms):
        return  # so many are high by chance that several in a row may be too
    for first, after in spells[is_long].tolist():
        yield Shift(first, after - 1, normal_ms, float(np.median(values_ms[first:after])))


def _noise_ms(means_ms: Floats) -> float:
    """From the steps between neighbours, less the largest, which may be the edges of a real rise."""
    steps_ms = np.sort(abs(np.diff(means_ms)))[: -max(_LEAST_BLOCKS, len(means_ms) // 50)]
    return float(np.sqrt(np.mean(steps_ms**2) / 2))


def _edge(above_ms: Floats, near: int, size: int) -> int:
    """Where, within a block of `near`, the values pass from below 0 to above it."""
    first = max(near - size, 0)
    return first + int(np.argmin(np.append(0, np.cumsum(above_ms[first : near + size]))))
