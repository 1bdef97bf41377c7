"""What the charts of a run show, as plain data. Its size does not grow with the log's."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.gaps import HISTOGRAM_EDGES_MS, gap_histogram
from gapscope.util.arrays import Columns, Floats, floats, known, or_zero
from gapscope.util.text import call_label

MOST_BARS = 150
MOST_POINTS = 500
_WATERFALL_CALLS = 24
_MOST_WATERFALL_CALLS = 48
_DISTRIBUTION_BINS = 56


@dataclass(frozen=True)
class Stack:
    """A bar for each call, or for the mean of `calls_a_bar` consecutive ones."""

    calls_a_bar: int
    phases_ms: Columns
    beside_ms: Columns  # on the CPU
    estimated: tuple[str, ...]  # phases whose boundary no line gives


def phase_stack(analysis: Analysis) -> Stack | None:
    size = -(-len(analysis.calls) // MOST_BARS)
    if not size:
        return None
    bar, placed = np.arange(len(analysis.calls)) // size, analysis.vocabulary.placed

    def means_ms(frame: pl.DataFrame, names: dict[str, str]) -> Columns:
        sums = {phase: np.bincount(bar, or_zero(floats(frame, name))) for phase, name in names.items()}
        return {phase: ms / np.bincount(bar) for phase, ms in sums.items() if ms.any()}

    phases_ms = means_ms(analysis.breakdown, {phase: f"{phase}_ms" for phase in placed("call")})
    beside_ms = means_ms(
        analysis.logged, {name: phase.timings[0] for name, phase in placed("beside").items()}
    )
    return Stack(size, phases_ms, beside_ms, estimated_phases(analysis)) if phases_ms else None


def estimated_phases(analysis: Analysis) -> tuple[str, ...]:
    """Those that no line gives for most calls. The table marks each such call."""
    flags = {name: phase.estimated_if for name, phase in analysis.vocabulary.phases.items()}
    most = len(analysis.calls) / 2
    return tuple(name for name, flag in flags.items() if flag and analysis.breakdown[flag].sum() > most)


@dataclass(frozen=True)
class Waterfall:
    """A row for each of some consecutive calls, worker by worker."""

    labels: list[str]
    workers: list[tuple[str, int]]  # each one's name, and its first row
    spans: pl.DataFrame  # row, phase, start_at_ms, end_at_ms


def waterfall(analysis: Analysis, worst_call: int | None) -> Waterfall | None:
    if not analysis.setup.has_clock:
        return None
    count = min(max(_WATERFALL_CALLS, 3 * analysis.calls["worker"].n_unique()), _MOST_WATERFALL_CALLS)
    middle = analysis.calls["call"].search_sorted(worst_call or 0)
    calls = analysis.calls.slice(max(middle - count // 2, 0), count).sort("gpu", "worker", "call")
    calls = calls.with_row_index("row")
    spans = analysis.spans(calls["call"].to_numpy().astype(np.int64))
    spans = spans.filter(~pl.col("phase").is_in(list(analysis.vocabulary.placed("before"))))
    if spans.is_empty():
        return None
    firsts = calls.unique(["gpu", "worker"], keep="first", maintain_order=True).select("gpu", "worker", "row")
    return Waterfall(
        [call_label(call) for call in calls.to_dicts()],
        [
            (f"GPU {gpu}, worker {'?' if worker is None else worker}", row)
            for gpu, worker, row in firsts.rows()
        ],
        spans.join(calls.select("call", "row"), on="call", maintain_order="left"),
    )


@dataclass(frozen=True)
class GapBars:
    labels: list[str]
    counts: list[int]
    causes_ms: Columns  # each bar's time, by cause


def gap_bars(analysis: Analysis) -> GapBars | None:
    gaps, pieces = analysis.gaps, analysis.gap_pieces
    if gaps.is_empty():
        return None
    bins = gap_histogram(gaps)
    bar = np.searchsorted(HISTOGRAM_EDGES_MS, floats(gaps, "duration_ms"), "right")[pieces["gap"].to_numpy()]
    length_ms = floats(pieces, "end_at_ms") - floats(pieces, "start_at_ms")
    present = set(pieces["cause"].unique())
    rows = {c: (pieces["cause"] == c).to_numpy() for c in analysis.vocabulary.cause_order if c in present}
    return GapBars(
        [_range_label(each["from_ms"] or 0, each["to_ms"]) for each in bins],
        [int(each["count"] or 0) for each in bins],
        {
            cause: np.bincount(bar[own], length_ms[own], len(bins)).astype(np.float64)
            for cause, own in rows.items()
        },
    )


def _range_label(from_ms: float, to_ms: float | None) -> str:
    if to_ms is None:
        return f"{from_ms / 1000:g} s or more"
    if not from_ms:
        return f"under {to_ms:g} ms"
    return f"{from_ms:g}-{to_ms:g} ms" if to_ms < 1000 else f"{from_ms / 1000:g}-{to_ms / 1000:g} s"


@dataclass(frozen=True)
class Distributions:
    """Each logged field's histogram, on one logarithmic axis that starts at 1 ms."""

    edges_ms: Floats
    counts: Columns


def distributions(analysis: Analysis) -> Distributions | None:
    spreads = {name: spread for name, spread in analysis.spreads.items() if spread.max_ms > 1}
    if not spreads:
        return None
    edges_ms = np.geomspace(1, 1.2 * max(each.max_ms for each in spreads.values()), _DISTRIBUTION_BINS + 1)
    counts = {}
    for name in spreads:
        values_ms = analysis.timing_ms(name)
        counts[name] = np.histogram(np.maximum(values_ms[known(values_ms)], 1), edges_ms)[0].astype(float)
    return Distributions(edges_ms, counts)


@dataclass(frozen=True)
class UploadScatter:
    """The calls of the commonest proof kind, since other kinds upload other amounts."""

    proof_kind: str | None
    calls: int
    points: pl.DataFrame  # syntheses, upload_ms, pinned; an even sample that keeps the extremes
    medians: pl.DataFrame  # the same columns, for each whole number of syntheses, from all the calls


def upload_scatter(analysis: Analysis) -> UploadScatter | None:
    run, phase = analysis.run, analysis.vocabulary.upload_phase
    if run.queue.accepted is None or not run.setup.has_clock or phase is None:
        return None
    calls = run.calls.select(
        "proof_kind",
        "upload_ms",
        pinned=pl.col("pinned").fill_null(False),
        syntheses=pl.Series(analysis.syntheses_beside(*run.extent(phase))),
    ).filter(analysis.window.chosen, pl.col("upload_ms").is_not_null())
    if len(calls) < 3:
        return None
    kind = calls["proof_kind"].mode().sort()[0]
    calls = calls.filter(pl.col("proof_kind").eq_missing(kind)).drop("proof_kind")
    ranks = np.unique(np.linspace(0, len(calls) - 1, MOST_POINTS).round().astype(np.int64))
    medians = calls.group_by("pinned", pl.col("syntheses").round()).agg(pl.median("upload_ms"), pl.len())
    return UploadScatter(
        kind,
        len(calls),
        calls.sort("upload_ms", maintain_order=True)[ranks],
        medians.filter(pl.col("len") >= 3).sort("syntheses"),
    )
