"""Where a file's times may lie on a run's clock. nvidia-smi writes local time, and never says which zone."""

from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.evidence.samples.busy import Busy
from gapscope.evidence.samples.reading import Samples
from gapscope.util.arrays import Floats, known

_MINUTE_MS, _HOUR_MS, _DAY_MS = 60_000, 3_600_000, 86_400_000
_ODD_ZONES_MIN = (-570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825)
_ZONES_MS = sorted(
    {*range(-12 * _HOUR_MS, 15 * _HOUR_MS, _HOUR_MS), *(m * _MINUTE_MS for m in _ODD_ZONES_MIN)}
)
_SMOOTHED_SAMPLES = 31
_GRID_MS, _MOST_GRID_POINTS = 100.0, 2**21
_PEAKS = 4
_UNIX_EPOCH = datetime(1970, 1, 1)


class Shift(NamedTuple):
    ms: float  # added to a file's time, it gives the run's
    utc_offset_ms: float | None


def is_coarse(samples: Samples) -> bool:
    return bool((samples.table["local_time"].dt.millisecond() == 0).all())


def file_times_ms(card: pl.DataFrame, coarse: bool) -> Floats:
    """Since 1970 on the file's own clock, for one card's samples in time order."""
    written_ms = card["local_time"].dt.epoch("ms").cast(pl.Float64)
    if not coarse:
        return written_ms.to_numpy()
    # dmon's beat is steady but no whole second, so the mean of the times around one gives its fraction.
    mean_ms = (written_ms - written_ms[0]).rolling_mean(_SMOOTHED_SAMPLES, center=True) + written_ms[0]
    fraction_ms = (mean_ms - written_ms).fill_null(0).to_numpy()
    return np.asarray(written_ms.to_numpy() + 500 + np.clip(fraction_ms, -500, 499))


def shifts_by_zone(samples: Samples, times_ms: Floats, epoch: datetime, end_ms: float) -> list[Shift]:
    """Each zone, and for times with no date each day, in which the file meets the run."""
    epoch_ms = (epoch - _UNIX_EPOCH) / timedelta(milliseconds=1)
    first_ms, last_ms = float(times_ms[0]), float(times_ms[-1])
    days = range(1)
    if samples.dating == "time":
        days = range(int((epoch_ms - last_ms) // _DAY_MS) - 1, int((epoch_ms + end_ms) // _DAY_MS) + 2)
    zones_ms = [0] if samples.is_utc else _ZONES_MS
    if samples.dating == "time":  # with no date, zones a day apart are the same
        zones_ms = [zone_ms for zone_ms in zones_ms if -11 * _HOUR_MS < zone_ms <= 13 * _HOUR_MS]
    shifts = (Shift(day * _DAY_MS - zone_ms - epoch_ms, zone_ms) for day in days for zone_ms in zones_ms)
    return [shift for shift in shifts if last_ms + shift.ms > 0 and first_ms + shift.ms < end_ms]


def shifts_by_pattern(times_ms: Floats, utilisation: Floats, busy: Busy) -> list[Shift]:
    """For a log with no date: the few shifts at which utilisation follows its work best."""
    times_ms, utilisation = times_ms[known(utilisation)], utilisation[known(utilisation)]
    if not len(times_ms):
        return []
    start_ms, length_ms = float(busy.at_ms[0]), float(busy.at_ms[-1] - busy.at_ms[0])
    step_ms = max(_GRID_MS, (length_ms + times_ms[-1] - times_ms[0]) / _MOST_GRID_POINTS)
    grid_ms = start_ms + np.arange(1, length_ms / step_ms + 2) * step_ms
    work = busy.share(grid_ms - 3 * step_ms, grid_ms - step_ms)
    taken = np.bincount(
        np.rint((times_ms - times_ms[0]) / step_ms).astype(int), utilisation - utilisation.mean()
    )
    size = 1 << (len(work) + len(taken)).bit_length()
    agreement = np.fft.irfft(np.fft.rfft(work - work.mean(), size) * np.fft.rfft(taken, size).conj(), size)
    agreement = np.append(agreement[size - len(taken) + 1 :], agreement[: len(work)])
    shifts = []
    for _ in range(_PEAKS):
        peak = int(np.argmax(agreement))
        shifts.append(Shift(float(grid_ms[0] + (peak - len(taken) + 1) * step_ms - times_ms[0]), None))
        agreement[max(peak - 5, 0) : peak + 6] = -np.inf
    return shifts


def zone_name(utc_offset_ms: float) -> str:
    hours, minutes = divmod(round(abs(utc_offset_ms) / _MINUTE_MS), 60)
    return f"UTC{'-' if utc_offset_ms < 0 else '+'}{hours:02}:{minutes:02}" if utc_offset_ms else "UTC"
