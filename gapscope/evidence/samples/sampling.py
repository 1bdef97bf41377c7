"""nvidia-smi's samples once they lie on a run's clock, each with the prover's number for its GPU."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from gapscope.util.arrays import Floats, floats
from gapscope.util.intervals import Intervals

_LOADED_SHARE = 0.3  # of utilisation. Below it a card may lower its clocks and its link to save power
_PROFILING_METRICS = ("sm_activity_share", "pcie_rx_mean_bytes_per_s")
_INSTANT_POWER_MS = 100.0  # even that is a mean
_MISSED_SAMPLES = 3  # a longer silence is a pause in the sampling


@dataclass(frozen=True)
class Series:
    """One file's samples of one GPU."""

    path: Path
    gpu: int
    table: pl.DataFrame  # SAMPLES and `at_ms`, in time order
    utc_offset_ms: float | None  # of the file's times; None where the log has no date to compare
    matched_by: str  # how the card was told: "identity", "work" or "number"
    is_sure: bool  # of both the time and the card. If not, the samples are shown but change no figure
    correlation: float | None  # of utilisation with the log's work, where either varies
    # Utilisation is the mean over a short time that ends a little before its sample.
    mean_over_ms: float
    lag_ms: float

    @property
    def interval_ms(self) -> float:
        at_ms = floats(self.table, "at_ms")
        return float(np.median(np.diff(at_ms))) if len(at_ms) > 1 else self.mean_over_ms

    @property
    def covered(self) -> Intervals:
        at_ms = floats(self.table, "at_ms") - self.lag_ms
        interval_ms = self.interval_ms
        since_ms = np.diff(at_ms, prepend=-np.inf)
        return Intervals.covering(
            np.where(since_ms > _MISSED_SAMPLES * interval_ms, at_ms - interval_ms, np.roll(at_ms, 1)), at_ms
        )


@dataclass(frozen=True)
class Readings:
    """One column's values, each with the time that it speaks for."""

    start_ms: Floats
    end_ms: Floats
    values: Floats

    def __len__(self) -> int:
        return len(self.values)

    def during(self, times: Intervals) -> "Readings":
        middle_ms = (self.start_ms + self.end_ms) / 2
        kept = times.overlap(middle_ms - 0.5, middle_ms + 0.5) > 0.5
        return Readings(self.start_ms[kept], self.end_ms[kept], self.values[kept])


@dataclass(frozen=True)
class Sampling:
    series: tuple[Series, ...] = ()
    notes: tuple[str, ...] = ()  # whole sentences on where the samples were placed, and what they changed

    def __bool__(self) -> bool:
        return bool(self.series)

    @property
    def sure(self) -> "Sampling":
        return Sampling(tuple(each for each in self.series if each.is_sure))

    def of(self, gpu: int) -> list[Series]:
        """The densest first."""
        return sorted((each for each in self.series if each.gpu == gpu), key=lambda each: each.interval_ms)

    def covered(self, gpu: int) -> Intervals:
        covered = Intervals.none()
        for each in self.of(gpu):
            covered |= each.covered
        return covered

    def readings(self, gpu: int, column: str, *, under_load: bool = False) -> Readings:
        """In time order. Where two files cover the same time, the denser one speaks."""
        parts, covered = [np.empty((3, 0))], Intervals.none()
        for each in self.of(gpu):
            table = each.table.select("at_ms", "utilisation_share", value=pl.col(column)).drop_nulls("value")
            if table.is_empty():
                continue
            if under_load:
                table = table.filter(pl.col("utilisation_share") >= _LOADED_SHARE)
            lag_ms, over_ms = each.lag_ms, each.mean_over_ms
            if column in _PROFILING_METRICS:  # the mean since the sample before
                over_ms = each.interval_ms
            elif column == "power_instant_watts":
                lag_ms, over_ms = 0.0, _INSTANT_POWER_MS
            end_ms = floats(table, "at_ms") - lag_ms
            new = covered.overlap(end_ms - 1, end_ms) < 0.5
            parts.append(np.array([end_ms - over_ms, end_ms, floats(table, "value")])[:, new])
            covered |= each.covered
        joined = np.hstack(parts)
        return Readings(*joined[:, np.argsort(joined[1], kind="stable")])

    def median(self, gpu: int, column: str, *, under_load: bool = False) -> float | None:
        values = self.readings(gpu, column, under_load=under_load).values
        return float(np.quantile(values, 0.5, method="higher")) if len(values) else None

    def card_name(self, gpu: int) -> str | None:
        return next((name for each in self.of(gpu) for name in each.table["name"].drop_nulls().head(1)), None)
