"""spans -> causes: every instant of a GPU's window gets exactly one."""

from collections import Counter
from collections.abc import Container, Iterator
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
from gapscope.util.arrays import Columns, Floats, first_known, floats, or_zero
from gapscope.util.intervals import Intervals

_ROUNDING_MS = 4  # of one call's logged phases, in all
_RECORDING_MARGIN_SHARE = 0.01  # of the window: lock time outside the activity file that may be ignored


@dataclass(frozen=True)
class GpuTime:
    gpu: int
    start_at_ms: float
    end_at_ms: float
    causes: dict[str, TimeEstimate]
    timeline_busy_ms: float | None  # while some call is in flight: what misleads people
    is_recorded: bool  # whether an activity file covers any of the window
    traced_causes: tuple[str, ...] = ()  # those that its records can measure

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
    # For a phase with kernels: the share of each call's span that the stretch holds.
    span_share: Floats = field(default_factory=lambda: np.empty(0))

    def guessed_share(self, recorded: Intervals) -> Floats:
        """The share of each call's span that the stretch holds and the trace does not."""
        if not len(recorded):
            return self.span_share
        return self.span_share * (1 - recorded.overlap(self.start, self.end) / (self.end - self.start))


def attribute_gpu(
    run: Run, activity: Activity | None, gpu: int, window: tuple[float, float]
) -> tuple[GpuTime, pl.DataFrame]:
    whole, busy = Intervals.between(*window), _measured(activity, gpu)
    held, lock = _held_parts(run, gpu, window)
    working = [part for part in held if len(part.span_share)]
    recorded = _recorded(busy, activity.covered_ms if activity else None, working, whole)
    # For each device cause, the instants at which the trace speaks for it.
    seen = {cause: recorded if cause in busy else Intervals.none() for cause in DEVICE_CAUSES}
    free = list(_free_parts(run, gpu, whole - lock, seen["h2d_vectors"]))
    parts = [*held, *free]
    for part in parts:
        for cause, instants in busy.items():
            part.device_ms[cause] = part.device_ms.get(cause, 0) + instants.overlap(part.start, part.end)
    if run.model:
        _add_guesses(run.model.estimate(gpu), working, seen)

    causes = _with_derived_ranges(run, held, free, whole.total, DEVICE_CAUSES if run.model else busy)
    guessed = [cause for cause in DEVICE_CAUSES if cause not in busy or recorded.total < whole.total]
    if run.model and guessed:
        causes |= _with_estimated_ranges(causes, run.model, gpu, working, seen, guessed)
        if gpu in run.early_uploads:
            causes |= _with_early_uploads(causes)
    if "locked_work" in causes:  # the log shows only the lock, and what no trace holds may fill any of that
        for cause in set(DEVICE_CAUSES if busy else ["compute"]) - busy.keys():
            causes[cause] = causes[cause]._replace(high_ms=causes["locked_work"].ms)
    busy_ms = lock.total if "locked_work" in causes else _timeline_busy_ms(run, gpu, window)
    is_recorded = len(recorded) > 0 if busy else bool(activity and activity.records["gpu"].eq(gpu).any())
    return GpuTime(gpu, *window, causes, busy_ms, is_recorded, tuple(busy)), _stretches(run, gpu, parts)


def _measured(activity: Activity | None, gpu: int) -> dict[str, Intervals]:
    """The instants of each cause that the trace can measure."""
    if activity is None:
        return {}
    kinds = activity.records.lazy().filter(pl.col("gpu") == gpu).select("kind").unique()
    held = set(kinds.collect(engine="streaming")["kind"])
    if "kernel" not in held:  # a copy costs only what no kernel hides, so copies alone measure no cause
        return {}
    busy = activity.busy(gpu)
    return busy if "h2d" in held else {"compute": busy["compute"]}


def _held_parts(run: Run, gpu: int, window: tuple[float, float]) -> tuple[list[_Part], Intervals]:
    """Each locked span, cut to the window and to the time that no earlier span has; and all that time."""
    holders, parts, lock = run.lock_holders(gpu).astype(np.uint32), [], Intervals.none()
    if not (spans := run.locked_spans):
        return [], lock
    starts_ms = np.maximum([span.start_ms[holders] for span in spans], window[0])
    ends_ms = np.minimum([span.end_ms[holders] for span in spans], window[1])
    # Holders overlap where several locks guard one device.
    order = np.flatnonzero(ends_ms > starts_ms)
    order = order[np.argsort(starts_ms.take(order), kind="stable")]
    free_from_ms = np.maximum.accumulate(ends_ms.take(order[:-1]))
    starts_ms.put(order[1:], np.maximum(starts_ms.take(order[1:]), free_from_ms))
    for span, start, end in zip(spans, starts_ms, ends_ms, strict=True):
        rows = holders[some := end > start]
        part = _Part(span.cause or "", start[some], end[some], {}, phase=span.phase, rows=rows)
        if run.vocabulary.phases[span.phase].has_kernels:
            part = replace(part, span_share=(part.end - part.start) / (span.end_ms - span.start_ms)[rows])
        parts.append(part)
        lock |= Intervals.covering(part.start, part.end)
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


def _add_guesses(estimate: DeviceTime, working: list[_Part], seen: dict[str, Intervals]) -> None:
    """The model's time for what the trace does not speak for, as far as the measured time leaves room."""
    for part in working:
        for cause, each_ms in estimate.get(part.phase or "", {}).items():
            guess_ms = each_ms[part.rows] * part.guessed_share(seen[cause])
            if len(seen["compute"]):
                guess_ms = np.clip(part.end - part.start - sum(part.device_ms.values()), 0, guess_ms)
            part.device_ms[cause] = part.device_ms.get(cause, 0) + guess_ms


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
    run: Run, held: list[_Part], free: list[_Part], window_ms: float, device_causes: Container[str]
) -> dict[str, TimeEstimate]:
    """Each stretch may be off by the log's rounding, and by more beside a lock that no line dates."""
    totals_ms, counts = dict.fromkeys(run.vocabulary.causes, 0.0), Counter[str]()
    for part in (*held, *free):
        counts[part.cause] += len(part.start)
        totals_ms[part.cause] += float(
            np.maximum(part.end - part.start - sum(part.device_ms.values()), 0).sum()
        )
        for cause, each_ms in part.device_ms.items():
            totals_ms[cause] += float(each_ms.sum())
    holders = np.zeros(len(run.calls), dtype=bool)
    for part in held:
        if len(part.span_share):
            holders[part.rows] = True
    lock_doubts_ms = np.sort(or_zero(floats(run.calls, "lock_doubt_ms")[holders]))[::-1]
    # Locks that follow one another drift together, which moves only the free time at their two ends.
    ends = sum(len(part.start) for part in free)
    lock_doubts_ms[ends:] = np.minimum(lock_doubts_ms[ends:], _ROUNDING_MS)
    times = {}
    for cause, ms in totals_ms.items():
        doubt_ms = float(counts[cause] if cause == "barrier_wait" else lock_doubts_ms[: counts[cause]].sum())
        measured = cause in device_causes or cause in run.logged_causes
        high_ms = max(min(ms + doubt_ms, window_ms), ms)
        times[cause] = TimeEstimate(
            ms, max(ms - doubt_ms, 0.0), high_ms, "measured" if measured else "derived"
        )
    return times


def _with_estimated_ranges(
    causes: dict[str, TimeEstimate],
    model: PhaseModel,
    gpu: int,
    working: list[_Part],
    seen: dict[str, Intervals],
    guessed: list[str],
) -> dict[str, TimeEstimate]:
    def totals_ms(estimate: DeviceTime) -> Floats:
        sums = np.zeros(len(DEVICE_CAUSES))
        for part in working:
            for cause, each_ms in estimate.get(part.phase or "", {}).items():
                sums[DEVICE_CAUSES.index(cause)] += each_ms[part.rows] @ part.guessed_share(seen[cause])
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
        if cause in (*guessed, "lock_overhead")
    }
    # Each phase is logged rounded down. What that cuts off looks like host work, but the device may fill it.
    host = times["lock_overhead"]
    rounding_ms = min(
        float(sum(part.guessed_share(seen[guessed[-1]]).sum() for part in working)), host.low_ms
    )
    for cause in guessed:
        if times[cause].high_ms:
            times[cause] = times[cause]._replace(high_ms=times[cause].high_ms + rounding_ms)
    times["lock_overhead"] = host._replace(low_ms=host.low_ms - rounding_ms)
    return times


def _with_early_uploads(causes: dict[str, TimeEstimate]) -> dict[str, TimeEstimate]:
    """Such an upload is under way at times that the log does not give: in every pause, or in none."""
    upload, handoff, host = causes["h2d_vectors"], causes["handoff"], causes["lock_overhead"]
    return {
        "h2d_vectors": upload._replace(low_ms=0.0, high_ms=upload.ms + handoff.ms + host.ms),
        "handoff": TimeEstimate(handoff.ms, 0.0, handoff.high_ms + upload.ms, "estimated"),
        "lock_overhead": host._replace(low_ms=0.0),
    }


def _timeline_busy_ms(run: Run, gpu: int, window: tuple[float, float]) -> float | None:
    if not run.setup.has_clock:
        return None
    gpus, start_ms, end_ms, free_ms = (
        floats(run.calls, n) for n in ("gpu", "start_at_ms", "end_at_ms", "free_at_ms")
    )
    inside = Intervals.covering(start_ms[gpus == gpu], first_known(end_ms, free_ms, window[1])[gpus == gpu])
    return (inside & Intervals.between(*window)).total
