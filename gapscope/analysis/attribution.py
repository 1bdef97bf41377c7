"""spans -> causes: every instant of a GPU's window gets exactly one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gapscope.analysis.idle import explain_free_time
from gapscope.analysis.stretches import stretch_schema
from gapscope.evidence.traces.activity import Activity
from gapscope.model.estimate import DeviceTime, PhaseModel, TimeEstimate
from gapscope.model.run import Run
from gapscope.model.vocabulary import DEVICE_CAUSES, ESTIMATED_CAUSES
from gapscope.util.arrays import Columns, Floats, first_known, floats, known, or_zero
from gapscope.util.intervals import Intervals

_RECORDING_MARGIN_SHARE = 0.01  # of the window: lock time outside the activity file that may be ignored


@dataclass(frozen=True)
class GpuTime:
    gpu: int
    start_at_ms: float
    end_at_ms: float
    causes: dict[str, TimeEstimate]
    timeline_busy_ms: float | None  # while some call is in flight: what misleads people
    is_recorded: bool  # whether an activity file covers any of the window

    @property
    def window_ms(self) -> float:
        return self.end_at_ms - self.start_at_ms

    def share(self, cause: str) -> float:
        return self.causes[cause].ms / self.window_ms if self.window_ms else 0.0


@dataclass(frozen=True)
class _Part:
    """The stretches of one phase under the lock, or of one reason for a free lock."""

    cause: str
    start: Floats
    end: Floats
    device_ms: Columns  # a device cause that is absent takes none of it
    reason: str | None = None
    phase: str | None = None
    rows: NDArray[np.integer] | None = None  # the calls that hold the lock
    # For a phase with kernels: of each call's, the share that is in the window and not recorded.
    guessed_share: Floats = field(default_factory=lambda: np.empty(0))


def attribute_gpu(
    run: Run, activity: Activity | None, gpu: int, window: tuple[float, float]
) -> tuple[GpuTime, pl.DataFrame]:
    whole, busy = Intervals.between(*window), activity.busy(gpu) if activity else {}
    held, lock = _held_parts(run, gpu, window)
    working = [part for part in held if len(part.guessed_share)]
    recorded = _recorded(busy, activity.covered_ms if activity else None, working, whole)
    estimate = run.model.estimate(gpu) if run.model else {}
    for part in working:
        part.guessed_share[:] *= 1 - recorded.overlap(part.start, part.end) / (part.end - part.start)
        part.device_ms.update(_guesses_ms(part, estimate))
    del estimate  # memory
    parts = [*held, *(_free_parts(run, gpu, whole - lock, recorded) if run.setup.has_clock else ())]
    for part in parts:
        for cause, instants in busy.items():
            part.device_ms[cause] = part.device_ms.get(cause, 0) + instants.overlap(part.start, part.end)

    causes = _with_derived_ranges(run, parts, working, whole.total, has_device_time=bool(run.model or busy))
    if run.model and (recorded.total < whole.total or not busy):
        causes |= _with_estimated_ranges(causes, run.model, gpu, working, gpu in run.early_uploads)
    if "locked_work" in causes and not busy:  # kernels may fill any part of it
        causes["compute"] = causes["compute"]._replace(high_ms=causes["locked_work"].ms)
    busy_ms = lock.total if run.has_long_calls else _timeline_busy_ms(run, gpu, window)
    time = GpuTime(gpu, *window, causes, busy_ms, len(recorded) > 0)
    return time, _stretches(run, gpu, parts)


def _held_parts(run: Run, gpu: int, window: tuple[float, float]) -> tuple[list[_Part], Intervals]:
    """Each locked span, cut to the window and to the time that no earlier holder has; and all that time."""
    if run.has_long_calls:
        return _held_in_turns(run, gpu, window)
    lock_ms, unlock_ms = floats(run.calls, "lock_at_ms"), floats(run.calls, "unlock_at_ms")
    inside = known(lock_ms) & (unlock_ms > window[0]) & (lock_ms < window[1])
    rows = np.flatnonzero((floats(run.calls, "gpu") == gpu) & inside)
    rows = rows[np.argsort(lock_ms[rows], kind="stable")].astype(np.uint32)
    # Holders overlap where several locks guard one device.
    free_from_ms = np.maximum.accumulate(np.append(window[0], unlock_ms[rows]))[:-1]
    parts, lock = [], Intervals.none()
    for phase, start_ms, end_ms, cause in run.spans:
        if cause:
            start, end = np.maximum(start_ms[rows], free_from_ms), np.minimum(end_ms[rows], window[1])
            some = end > start
            part = _Part(cause, start[some], end[some], {}, phase=phase, rows=rows[some])
            if run.vocabulary.phases[phase].has_kernels:
                part = replace(part, guessed_share=(part.end - part.start) / (end_ms - start_ms)[rows[some]])
            parts.append(part)
            lock |= Intervals(part.start, part.end)
    return parts, lock


def _held_in_turns(run: Run, gpu: int, window: tuple[float, float]) -> tuple[list[_Part], Intervals]:
    """The same where calls free the lock and take it again, so that an earlier span comes first."""
    spans = [span for span in run.spans if span.cause]
    if not spans:
        return [], Intervals.none()
    start, end = (np.array([getattr(span, edge) for span in spans]) for edge in ("start_ms", "end_ms"))
    start, end = np.maximum(start, window[0]), np.minimum(end, window[1])
    own = np.flatnonzero((end > start) & (floats(run.calls, "gpu") == gpu))
    own = own[np.argsort(start.flat[own], kind="stable")]
    lock = Intervals.covering(start.flat[own], end.flat[own])
    free_from = np.full(start.shape, np.inf)
    free_from.flat[own] = np.maximum.accumulate(np.append(window[0], end.flat[own]))[:-1]
    parts = []
    for span, first, last in zip(spans, np.maximum(start, free_from), end, strict=True):
        rows = np.flatnonzero(last > first).astype(np.uint32)
        parts.append(_Part(span.cause or "", first[rows], last[rows], {}, phase=span.phase, rows=rows))
    return parts, lock


def _free_parts(run: Run, gpu: int, free: Intervals, recorded: Intervals) -> Iterator[_Part]:
    for cause, reason, idle in explain_free_time(run, gpu, free):
        device_ms = {}
        if cause == "handoff" and gpu in run.early_uploads:
            device_ms["h2d_vectors"] = (run.early_uploads[gpu] - recorded).overlap(idle.start, idle.end)
        yield _Part(cause, idle.start, idle.end, device_ms, reason)


def _recorded(
    busy: dict[str, Intervals], covered_ms: tuple[float, float] | None, working: list[_Part], whole: Intervals
) -> Intervals:
    """The part of the window that the activity file speaks for."""
    edges = np.concatenate([[*some.start[:1], *some.end[-1:]] for some in busy.values()] or [[]])
    if not len(edges):
        return Intervals.none()
    if not len(recorded := Intervals.between(*covered_ms or (edges.min(), edges.max())) & whole):
        return recorded
    missed_ms = sum((p.end - p.start - recorded.overlap(p.start, p.end)).sum() for p in working)
    return whole if missed_ms <= _RECORDING_MARGIN_SHARE * whole.total else recorded


def _guesses_ms(part: _Part, estimate: DeviceTime) -> Columns:
    return {c: ms[part.rows] * part.guessed_share for c, ms in estimate.get(part.phase or "", {}).items()}


def _stretches(run: Run, gpu: int, parts: list[_Part]) -> pl.DataFrame:
    schema, parts = stretch_schema(run.vocabulary), [part for part in parts if len(part.start)]
    if not parts:
        return schema.to_frame()
    of_part = np.repeat(np.arange(len(parts), dtype=np.uint32), [len(part.start) for part in parts])
    labels = pl.DataFrame(
        {name: [getattr(part, name) for part in parts] for name in run.vocabulary.types},
        schema=run.vocabulary.types,
    )[of_part]
    zeros = np.zeros(max(len(part.start) for part in parts))  # never written, so it takes no memory
    pieces = (
        pl.DataFrame(
            {
                "start_at_ms": part.start,
                "end_at_ms": part.end,
                "call": pl.Series(part.rows, dtype=pl.UInt32).clear(count)
                if part.rows is None
                else part.rows,
                **{f"{cause}_ms": part.device_ms.pop(cause, zeros[:count]) for cause in DEVICE_CAUSES},
            }
        )
        for part in parts
        for count in [len(part.start)]
    )
    gpus = pl.Series("gpu", np.full(len(of_part), gpu, dtype=np.int32))
    return pl.concat(pieces).hstack([gpus, *labels])[schema.names()]


def _with_derived_ranges(
    run: Run, parts: list[_Part], working: list[_Part], window_ms: float, has_device_time: bool
) -> dict[str, TimeEstimate]:
    """Each stretch may be off by the log's rounding, and by more beside a lock that no line dates."""
    totals_ms, counts = dict.fromkeys(run.vocabulary.causes, 0.0), Counter[str]()
    for part in parts:
        counts[part.cause] += len(part.start)
        totals_ms[part.cause] += float(
            np.maximum(part.end - part.start - sum(part.device_ms.values()), 0).sum()
        )
        for cause, each_ms in part.device_ms.items():
            totals_ms[cause] += float(each_ms.sum())
    holders = np.zeros(len(run.calls), dtype=bool)
    for part in working:
        holders[part.rows] = True
    lock_doubts_ms = np.sort(or_zero(floats(run.calls, "lock_doubt_ms")[holders]))[::-1]
    times = {}
    for cause, ms in totals_ms.items():
        doubt_ms = float(counts[cause] if cause == "barrier_wait" else lock_doubts_ms[: counts[cause]].sum())
        measured = (cause in DEVICE_CAUSES and has_device_time) or cause in run.logged_causes
        high_ms = max(min(ms + doubt_ms, window_ms), ms)
        times[cause] = TimeEstimate(
            ms, max(ms - doubt_ms, 0.0), high_ms, "measured" if measured else "derived"
        )
    return times


def _with_estimated_ranges(
    causes: dict[str, TimeEstimate], model: PhaseModel, gpu: int, working: list[_Part], uploads_early: bool
) -> dict[str, TimeEstimate]:
    def totals_ms(estimate: DeviceTime) -> Floats:
        sums = np.zeros(len(DEVICE_CAUSES))
        for part in working:
            for cause, each_ms in estimate.get(part.phase or "", {}).items():
                sums[DEVICE_CAUSES.index(cause)] += each_ms[part.rows] @ part.guessed_share
        return np.append(sums, -sums.sum())  # host work is what the device causes leave

    extremes_ms = list(map(totals_ms, model.extremes(gpu)))
    central_ms = totals_ms(model.estimate(gpu) if extremes_ms else {})
    shifts_ms = np.array([central_ms, *extremes_ms]) - central_ms
    times = {
        cause: TimeEstimate(
            causes[cause].ms, max(causes[cause].ms + low, 0.0), causes[cause].ms + high, "estimated"
        )
        for cause, low, high in zip(
            ESTIMATED_CAUSES, shifts_ms.min(0).tolist(), shifts_ms.max(0).tolist(), strict=True
        )
    }
    # Each phase is logged rounded down. What that cuts off looks like host work, but the device may fill it.
    host = times["lock_overhead"]
    rounding_ms = min(float(sum(part.guessed_share.sum() for part in working)), host.low_ms)
    for cause in DEVICE_CAUSES:
        if times[cause].high_ms:
            times[cause] = times[cause]._replace(high_ms=times[cause].high_ms + rounding_ms)
    times["lock_overhead"] = host._replace(low_ms=host.low_ms - rounding_ms)
    if uploads_early:
        # Such an upload is under way at times that the log does not give: in every pause, or in none.
        upload, handoff = times["h2d_vectors"], causes["handoff"]
        times["h2d_vectors"] = upload._replace(low_ms=0.0, high_ms=upload.ms + handoff.ms + host.ms)
        times["handoff"] = TimeEstimate(handoff.ms, 0.0, handoff.high_ms + upload.ms, "estimated")
        times["lock_overhead"] = host._replace(low_ms=0.0)
    return times


def _timeline_busy_ms(run: Run, gpu: int, window: tuple[float, float]) -> float | None:
    if not run.setup.has_clock:
        return None
    gpus, start_ms, end_ms, free_ms = (
        floats(run.calls, n) for n in ("gpu", "start_at_ms", "end_at_ms", "free_at_ms")
    )
    inside = Intervals.covering(start_ms[gpus == gpu], first_known(end_ms, free_ms, window[1])[gpus == gpu])
    return (inside & Intervals.between(*window)).total
