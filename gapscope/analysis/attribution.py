"""spans -> causes: every instant of a GPU's window gets exactly one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.analysis.hardware import Parameters, central_parameters, extreme_parameters
from gapscope.analysis.idle import Supply, explain_free_time
from gapscope.analysis.phases import LOCKED_PHASES, SPLIT_PHASES, Phases
from gapscope.analysis.upload_ahead import uploads_ahead
from gapscope.analysis.vocabulary import CAUSE, CAUSES, DEVICE_CAUSES, ESTIMATED_CAUSES, PHASE, REASON
from gapscope.core.arrays import Columns, Floats, Indices, first_known, floats, known, or_zero
from gapscope.core.intervals import Intervals
from gapscope.evidence.activity import Activity
from gapscope.stitch import Run

# Disjoint pieces of a window. The three device causes take their ms; `cause` takes what is left.
STRETCHES = pl.Schema(
    {
        "gpu": pl.Int32(),
        "start_at_ms": pl.Float64(),
        "end_at_ms": pl.Float64(),
        "call": pl.UInt32(),  # the lock holder; null while the lock is free
        "phase": PHASE,
        "cause": CAUSE,
        "reason": REASON,  # why it was starved
        **{f"{cause}_ms": pl.Float64() for cause in DEVICE_CAUSES},
    }
)
REST_MS = pl.col("end_at_ms") - pl.col("start_at_ms") - pl.sum_horizontal(f"{c}_ms" for c in DEVICE_CAUSES)
_PHASE_CAUSES = {"barrier": "barrier_wait", "unknown": "unattributed"}
_RECORDING_MARGIN_SHARE = 0.01  # of the window: lock time outside the activity file that may be ignored


class Figure(NamedTuple):
    ms: float
    low_ms: float
    high_ms: float
    basis: str  # measured, derived or estimated


@dataclass(frozen=True)
class GpuTime:
    gpu: int
    start_at_ms: float
    end_at_ms: float
    causes: dict[str, Figure]
    timeline_busy_ms: float | None  # inside some GPU_START..GPU_END: what misleads people
    is_recorded: bool  # whether an activity file covers any of the window

    @property
    def window_ms(self) -> float:
        return self.end_at_ms - self.start_at_ms

    def share(self, cause: str) -> float:
        return self.causes[cause].ms / self.window_ms if self.window_ms else 0.0


def cause_ms(cause: str) -> pl.Expr:
    """A stretch's time for one cause."""
    if cause in DEVICE_CAUSES:
        return pl.col(f"{cause}_ms")
    return (
        pl.when(pl.col("cause") == cause).then(REST_MS.clip(lower_bound=0)).otherwise(0).alias(f"{cause}_ms")
    )


@dataclass(frozen=True)
class _Held:
    """One phase of a GPU's calls, cut to the window and to the time that no earlier holder has."""

    phase: str
    cause: str
    rows: Indices
    start: Floats
    end: Floats
    kept_share: Floats


def attribute_gpu(
    supply: Supply, phases: Phases, gpu: int, window: tuple[float, float], activity: Activity | None
) -> tuple[GpuTime, pl.DataFrame]:
    run = supply.run
    held = list(_held_phases(run, phases, gpu, window))
    busy = activity.busy(gpu) if activity else None
    recorded = _recorded(busy, held, window)
    device_ms = _estimate(run, phases, gpu, central_parameters(phases.hardware(gpu)))

    frames, guessed_shares = [], []
    for part in held:
        measured_share = recorded.overlap(part.start, part.end) / (part.end - part.start)
        guessed_shares.append(part.kept_share * (1 - measured_share))
        guesses = {c: ms[part.rows] * guessed_shares[-1] for c, ms in device_ms.get(part.phase, {}).items()}
        labels: dict[str, object] = {"call": pl.Series(part.rows), "phase": part.phase, "cause": part.cause}
        frames.append(_stretches(gpu, part.start, part.end, labels, guesses, busy))
    lock = Intervals.covering(np.concatenate([p.start for p in held]), np.concatenate([p.end for p in held]))
    if run.setup.has_clock:
        ahead = uploads_ahead(run, phases, gpu) - recorded
        for cause, reason, idle in explain_free_time(supply, gpu, Intervals.between(*window) - lock):
            guesses = {"h2d_vectors": ahead.overlap(idle.start, idle.end)} if cause == "handoff" else {}
            labels = {"cause": cause, "reason": reason}
            frames.append(_stretches(gpu, idle.start, idle.end, labels, guesses, busy))
    stretches = pl.concat(frames)

    totals = stretches.select(cause_ms(cause).sum() for cause in CAUSES).row(0)
    causes = _with_derived_ranges(
        dict(zip(CAUSES, totals, strict=True)), stretches, run, window[1] - window[0]
    )
    if recorded.total < window[1] - window[0] or not busy:
        causes |= _with_estimated_ranges(
            causes, run, phases, gpu, list(zip(held, guessed_shares, strict=True))
        )
    return GpuTime(gpu, *window, causes, _timeline_busy_ms(run, gpu, window), len(recorded) > 0), stretches


def _held_phases(run: Run, phases: Phases, gpu: int, window: tuple[float, float]) -> Iterator[_Held]:
    lock_ms, unlock_ms = phases.start["lock_setup"], phases.end["lock_rest"]
    rows = np.flatnonzero((floats(run.calls, "gpu") == gpu) & known(lock_ms))
    rows = rows[np.argsort(lock_ms[rows], kind="stable")]
    # Holders overlap only in old dialects, where several locks guard device 0.
    free_from_ms = np.maximum.accumulate(np.append(window[0], unlock_ms[rows]))[:-1]
    edges = [(name, _PHASE_CAUSES.get(name), phases.start[name], phases.end[name]) for name in LOCKED_PHASES]
    if run.setup.lock_scope == "whole" and run.setup.b_g2_joined:
        rest_ms = phases.start["lock_rest"]
        b_g2_end_ms = np.clip(first_known(floats(run.calls, "b_g2_end_at_ms"), unlock_ms), rest_ms, unlock_ms)
        edges[-1:] = [
            ("lock_rest", "cpu_msm", rest_ms, b_g2_end_ms),
            ("lock_rest", None, b_g2_end_ms, unlock_ms),
        ]
    for phase, cause, start_ms, end_ms in edges:
        start, end = np.maximum(start_ms[rows], free_from_ms), np.minimum(end_ms[rows], window[1])
        some = end > start
        share = (end - start)[some] / (end_ms - start_ms)[rows[some]]
        yield _Held(phase, cause or "lock_overhead", rows[some], start[some], end[some], share)


def _recorded(busy: dict[str, Intervals] | None, held: list[_Held], window: tuple[float, float]) -> Intervals:
    """The part of the window that the activity file speaks for."""
    edges = np.concatenate([[*some.start[:1], *some.end[-1:]] for some in (busy or {}).values()] or [[]])
    if not len(edges) or edges.max() <= window[0] or edges.min() >= window[1]:
        return Intervals.none()
    recorded = Intervals.between(edges.min(), edges.max())
    working = [part for part in held if part.phase in SPLIT_PHASES]
    missed_ms = sum((p.end - p.start - recorded.overlap(p.start, p.end)).sum() for p in working)
    whole = Intervals.between(*window)
    return whole if missed_ms <= _RECORDING_MARGIN_SHARE * whole.total else recorded & whole


def _estimate(run: Run, phases: Phases, gpu: int, parameters: Parameters) -> dict[str, Columns]:
    """{phase: {device cause: ms per call}} for this GPU's calls."""
    device_ms = {
        phase: {cause: np.zeros(len(run.calls)) for cause in DEVICE_CAUSES} for phase in SPLIT_PHASES
    }
    for group in phases.groups:
        if group.gpu == gpu:
            for phase, split in phases.split(group, parameters).items():
                for cause, values_ms in zip(DEVICE_CAUSES, split, strict=True):
                    device_ms[phase][cause][group.rows] = values_ms
    return device_ms


def _stretches(
    gpu: int,
    start: Floats,
    end: Floats,
    labels: Mapping[str, object],
    guesses: Columns,
    busy: dict[str, Intervals] | None,
) -> pl.DataFrame:
    device_ms = {
        f"{cause}_ms": guesses.get(cause, np.zeros(len(start)))
        + (busy[cause].overlap(start, end) if busy else 0)
        for cause in DEVICE_CAUSES
    }
    named = {
        name: pl.lit(labels.get(name)).cast(STRETCHES[name]) for name in ("call", "phase", "cause", "reason")
    }
    frame = pl.DataFrame({"start_at_ms": start, "end_at_ms": end, **device_ms})
    return frame.with_columns(gpu=pl.lit(gpu, pl.Int32), **named).select(STRETCHES.names())


def _with_derived_ranges(
    totals_ms: dict[str, float], stretches: pl.DataFrame, run: Run, window_ms: float
) -> dict[str, Figure]:
    """Each stretch may be off by the log's rounding, and by more beside a lock that no line dates."""
    counts = dict(stretches["cause"].value_counts().rows())
    holders = stretches.filter(pl.col("phase") == "h_msm")["call"]
    lock_doubts_ms = np.sort(or_zero(floats(run.calls.select("lock_doubt_ms")[holders], "lock_doubt_ms")))[
        ::-1
    ]
    figures = {}
    for cause, ms in totals_ms.items():
        count = counts.get(cause, 0)
        doubt_ms = float(count if cause == "barrier_wait" else lock_doubts_ms[:count].sum())
        measured = cause in DEVICE_CAUSES or (cause == "barrier_wait" and run.log.has("barrier_wait"))
        high_ms = max(min(ms + doubt_ms, window_ms), ms)
        figures[cause] = Figure(ms, max(ms - doubt_ms, 0.0), high_ms, "measured" if measured else "derived")
    return figures


def _with_estimated_ranges(
    causes: dict[str, Figure], run: Run, phases: Phases, gpu: int, guessed: list[tuple[_Held, Floats]]
) -> dict[str, Figure]:
    def totals_ms(parameters: Parameters) -> Floats:
        device_ms = _estimate(run, phases, gpu, parameters)
        sums = np.zeros(len(DEVICE_CAUSES))
        for part, share in guessed:
            if part.phase in device_ms:
                sums += [(device_ms[part.phase][cause][part.rows] * share).sum() for cause in DEVICE_CAUSES]
        return np.append(sums, -sums.sum())  # host work is what the device causes leave

    hardware = phases.hardware(gpu)
    extremes_ms = np.array([totals_ms(parameters) for parameters in extreme_parameters(hardware)])
    shifts_ms = extremes_ms - totals_ms(central_parameters(hardware))
    figures = {
        cause: Figure(figure.ms, max(figure.ms + min(low, 0), 0.0), figure.ms + max(high, 0), "estimated")
        for cause, low, high in zip(
            ESTIMATED_CAUSES, shifts_ms.min(0).tolist(), shifts_ms.max(0).tolist(), strict=True
        )
        for figure in [causes[cause]]
    }
    # Each phase is logged rounded down. What that cuts off looks like host work, but kernels may fill it.
    host = figures["lock_overhead"]
    rounding_ms = min(
        float(sum(share.sum() for part, share in guessed if part.phase in SPLIT_PHASES)), host.low_ms
    )
    figures["compute"] = figures["compute"]._replace(high_ms=figures["compute"].high_ms + rounding_ms)
    figures["lock_overhead"] = host._replace(low_ms=host.low_ms - rounding_ms)
    if hardware.uploads_ahead:
        # Such an upload is under way at times that the log does not give: in every pause, or in none.
        upload, handoff = figures["h2d_vectors"], causes["handoff"]
        figures["h2d_vectors"] = upload._replace(low_ms=0.0, high_ms=upload.ms + handoff.ms + host.ms)
        figures["handoff"] = Figure(handoff.ms, 0.0, handoff.high_ms + upload.ms, "estimated")
        figures["lock_overhead"] = host._replace(low_ms=0.0)
    return figures


def _timeline_busy_ms(run: Run, gpu: int, window: tuple[float, float]) -> float | None:
    if not run.setup.has_clock:
        return None
    calls = run.calls.select("gpu", "start_at_ms", "end_at_ms", "free_at_ms").filter(pl.col("gpu") == gpu)
    inside = Intervals.covering(
        floats(calls, "start_at_ms"),
        first_known(floats(calls, "end_at_ms"), floats(calls, "free_at_ms"), window[1]),
    )
    return (inside & Intervals.between(*window)).total
