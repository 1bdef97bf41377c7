"""A GPU's samples as a few series to draw, averaged where there are too many."""

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.util.arrays import floats

_MOST_BARS = 2000
_COLUMNS = {  # and the unit that a reader gets
    "utilisation_share": ("utilisation_percent", 100.0),
    "power_watts": ("power_watts", 1.0),
    "sm_clock_hz": ("sm_clock_mhz", 1e-6),
    "pcie_rx_mean_bytes_per_s": ("pcie_rx_gbps", 1e-9),
}


def sample_bars(analysis: Analysis, gpu: int) -> dict[str, list[tuple[float, float, float]]]:
    """For each figure that was sampled in the window: (start, end, value), none overlapping the next."""
    samples = analysis.evidence.samples
    (window,) = (each for each in analysis.gpus if each.gpu == gpu)
    longest_ms = max((each.interval_ms for each in samples.of(gpu)), default=0.0)
    bars = {}
    for column, (name, scale) in _COLUMNS.items():
        readings = samples.readings(gpu, column)
        since_ms = np.diff(readings.end_ms, prepend=-np.inf)
        start_ms = np.where(since_ms <= 2 * longest_ms, readings.end_ms - since_ms, readings.start_ms)
        table = pl.DataFrame({"start": start_ms, "end": readings.end_ms, "value": readings.values * scale})
        table = table.filter(pl.col("end") > window.start_at_ms, pl.col("start") < window.end_at_ms)
        if len(table):
            # A bar never spans a pause in the sampling.
            pauses = np.cumsum(floats(table, "start") > np.roll(floats(table, "end"), 1) + 1)
            bar = np.arange(len(table)) * min(_MOST_BARS, len(table)) // len(table) + pauses
            merged = table.group_by(pl.Series("bar", bar), maintain_order=True).agg(
                pl.min("start"), pl.max("end"), pl.mean("value")
            )
            bars[name] = merged.select(pl.col("start", "end", "value").round(1)).rows()
    return bars
