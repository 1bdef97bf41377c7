"""Figures and tables over a run's calls: their spans, each logged time's spread, and their uploads."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gapscope.evidence.traces.activity import Activity
from gapscope.model.run import Run
from gapscope.model.vocabulary import NewColumn
from gapscope.util.arrays import Floats, Indices, floats, known, quantile


@dataclass(frozen=True)
class Spread:
    count: int
    min_ms: float
    median_ms: float
    mean_ms: float
    p95_ms: float
    max_ms: float
    iqr_ms: float  # the width of the middle half

    @classmethod
    def of(cls, values_ms: Floats) -> "Spread | None":
        values_ms = values_ms[known(values_ms)]
        if not len(values_ms):
            return None
        least, lower, median, upper, p95, most = np.quantile(
            values_ms, [0, 0.25, 0.5, 0.75, 0.95, 1]
        ).tolist()
        return cls(len(values_ms), least, median, float(values_ms.mean()), p95, most, upper - lower)


@dataclass(frozen=True)
class FieldSummary:
    """A field that gapscope does not know, in its own unit. The figures are None if no call has it."""

    column: str
    label: str
    unit: str | None
    origin: str
    meaning: str | None
    cause: str | None
    calls: int
    min: float | None
    median: float | None
    mean: float | None
    p95: float | None
    max: float | None

    @classmethod
    def of(cls, name: str, column: NewColumn, values: Floats) -> "FieldSummary":
        unit = "ms after the call's start" if column.is_moment else column.unit
        about = (name, column.label, unit, column.origin, column.meaning, column.cause)
        if (each := Spread.of(values)) is None:
            return cls(*about, 0, None, None, None, None, None)
        return cls(*about, each.count, each.min_ms, each.median_ms, each.mean_ms, each.p95_ms, each.max_ms)


@dataclass(frozen=True)
class CallTime:
    """Where the mean call's time goes, in the prover's own terms."""

    parts_ms: dict[str, float]
    sentence: str
    is_notable: bool  # much of it lies outside the GPU phases
    headline: str | None = (
        None  # a sentence to lead with, where the log cannot tell how long the GPU computed
    )


@dataclass(frozen=True)
class Upload:
    """The a/b/c vectors of one kind of call. The rate is None where nothing separates upload from kernels."""

    proof_kind: str | None
    pinned: bool | None
    calls: int
    bytes_per_call: int | None
    gbps: float | None
    slowest_gbps: float | None
    basis: str


def span_table(run: Run, rows: Indices) -> pl.DataFrame:
    """The phases of these calls on the run's clock: call, gpu, worker, phase, start_at_ms and end_at_ms."""
    phases = [span.phase for span in run.spans]
    start_ms, end_ms = np.empty((2, len(phases), len(rows)))
    for n, span in enumerate(run.spans):
        start_ms[n], end_ms[n] = span.start_ms[rows], span.end_ms[rows]
        if n and span.phase == phases[n - 1]:  # two spans of a phase that touch are shown as one
            touch = start_ms[n] == end_ms[n - 1]
            start_ms[n, touch], end_ms[n - 1, touch] = start_ms[n - 1, touch], np.nan
    phase_of, call_of = np.nonzero(some := end_ms > start_ms)
    spans = run.calls["call", "gpu", "worker"][rows[call_of]].with_columns(
        phase=pl.Series(phases, dtype=run.vocabulary.types["phase"]).gather(phase_of),
        start_at_ms=start_ms[some],
        end_at_ms=end_ms[some],
    )
    return spans.sort("call", "start_at_ms", maintain_order=True)


def upload_inventory(calls: pl.DataFrame, activity: Activity | None) -> list[Upload]:
    calls = calls.select("proof_kind", "pinned", size="upload_bytes", ms="upload_ms").filter(
        calls["lock_at_ms"].is_not_null()
    )
    inventory = []
    for (kind, pinned), alike in calls.sort("proof_kind", "pinned").group_by(
        "proof_kind", "pinned", maintain_order=True
    ):
        rates = floats(alike, "size") / floats(alike, "ms") / 1e6
        measured = _measured_rates_gbps(activity, pinned) if activity else np.empty(0)
        rates, basis = (measured, "measured") if len(measured) else (rates, "estimated")
        size = quantile(floats(alike, "size"), 0.5)
        typical, slowest = (
            None if np.isnan(gbps) else gbps for gbps in (quantile(rates, 0.5), quantile(rates, 0))
        )
        inventory.append(
            Upload(kind, pinned, len(alike), None if np.isnan(size) else int(size), typical, slowest, basis)
        )
    return inventory


def _measured_rates_gbps(activity: Activity, pinned: bool | None) -> Floats:
    copies = activity.records.filter(
        pl.col("kind") == "h2d",
        pl.col("name") == "vector",
        pl.col("host_memory") == ("pinned" if pinned else "pageable"),
        pl.col("end_at_ms") > pl.col("start_at_ms"),
    ).drop_nulls("bytes")
    return floats(copies, "bytes") / (floats(copies, "end_at_ms") - floats(copies, "start_at_ms")) / 1e6
