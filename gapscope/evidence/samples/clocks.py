"""Where a file's times may lie on a run's clock. nvidia-smi writes local time, and never says which zone."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from gapscope.evidence.placement import ZONES_MS, Clock, best_lags
from gapscope.evidence.samples.busy import Busy
from gapscope.evidence.samples.reading import Samples
from gapscope.util.arrays import Floats, known

_HOUR_MS, _DAY_MS = 3_600_000, 86_400_000
_SMOOTHED_SAMPLES = 31
_GRID_MS, _MOST_GRID_POINTS = 100.0, 2**21
_PEAKS, _PEAK_STEPS = 4, 5
_UNIX_EPOCH = datetime(1970, 1, 1)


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


def by_zone(samples: Samples, times_ms: Floats, epoch: datetime, end_ms: float) -> list[Clock]:
    """Each zone, and for times with no date each day, in which the file meets the run."""
    epoch_ms = (epoch - _UNIX_EPOCH) / timedelta(milliseconds=1)
    first_ms, last_ms = float(times_ms[0]), float(times_ms[-1])
    days = range(1)
    if samples.dating == "time":
        days = range(int((epoch_ms - last_ms) // _DAY_MS) - 1, int((epoch_ms + end_ms) // _DAY_MS) + 2)
    zones_ms = [0] if samples.is_utc else ZONES_MS
    if samples.dating == "time":  # with no date, zones a day apart are the same
        zones_ms = [zone_ms for zone_ms in zones_ms if -11 * _HOUR_MS < zone_ms <= 13 * _HOUR_MS]
    clocks = (Clock(day * _DAY_MS - zone - epoch_ms, zone_ms=zone) for day in days for zone in zones_ms)
    return [clock for clock in clocks if clock.to_log(last_ms) > 0 and clock.to_log(first_ms) < end_ms]


def by_pattern(times_ms: Floats, utilisation: Floats, busy: Busy) -> list[Clock]:
    """For a log with no date: the few clocks at which utilisation follows its work best."""
    times_ms, utilisation = times_ms[known(utilisation)], utilisation[known(utilisation)]
    if not len(times_ms):
        return []
    start_ms, length_ms = float(busy.at_ms[0]), float(busy.at_ms[-1] - busy.at_ms[0])
    step_ms = max(_GRID_MS, (length_ms + times_ms[-1] - times_ms[0]) / _MOST_GRID_POINTS)
    grid_ms = start_ms + np.arange(1, length_ms / step_ms + 2) * step_ms
    work = busy.share(grid_ms - 3 * step_ms, grid_ms - step_ms)
    taken = np.bincount(
        np.rint((times_ms - times_ms[0]) / step_ms).astype(int), utilisation - utilisation.mean()
    ).astype(np.float64)
    padded = np.pad(work - work.mean(), len(taken))
    lags = best_lags(taken, lambda a, b: padded[a:b], (1, len(taken) + len(work) - 1), _PEAKS, _PEAK_STEPS)
    return [Clock(float(grid_ms[0] + (lag - len(taken)) * step_ms - times_ms[0])) for lag in lags]
