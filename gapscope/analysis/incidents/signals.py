"""The series in which a slowdown shows: each phase's time, and the pace while work is waiting.

Like is compared with like: a series holds the warm calls of one kind and size, on one GPU.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.incidents.shifts import LEAST_VALUES, Shift, find_shifts, find_steps
from gapscope.model.run import Run
from gapscope.util.arrays import Floats, Indices, floats, known, quantile, take
from gapscope.util.intervals import Intervals

PACE = "pace"
# The least rise, as a factor. A CPU's times swing more than a card's.
KERNEL_FACTOR, _LOCKED_FACTOR, _CPU_FACTOR, _PACE_FACTOR = 1.15, 1.3, 1.5, 1.25
_LEAST_SHARE = 0.08  # of the time under the lock: a smaller rise in a phase costs too little
_LASTING_MS = 180_000
_LASTING_SHARE = 0.1  # of a run that is too short for that
_WARM_UP_MS = 900_000  # a slow stretch that opens a run and ends within this is part of its cold start
_BACKLOG_SYNTHESES = 4  # a backlog shorter than so many says nothing about the pace
_LEFT_MS = pl.coalesce("unlock_at_ms", "end_at_ms")


@dataclass(frozen=True)
class Rise:
    signal: str  # a phase, or PACE
    gpu: int | None  # None for what all the GPUs share
    calls: Indices  # the slow ones
    peers: Indices  # the whole series
    start_at_ms: float
    end_at_ms: float
    normal_ms: float
    slow_ms: float


def phase_ms(run: Run, phase: str, calls: Indices) -> Floats:
    spans = [span for span in run.spans if span.phase == phase]
    return np.asarray(
        sum((span.end_ms[calls] - span.start_ms[calls] for span in spans), np.zeros(len(calls)))
    )


def held_ms(run: Run, calls: Indices) -> Floats:
    return floats(run.calls, "unlock_at_ms")[calls] - floats(run.calls, "lock_at_ms")[calls]


def find_rises(analysis: Analysis) -> list[Rise]:
    run = analysis.run
    if not run.setup.has_clock:
        return []
    steps = list(_kernel_steps(run))
    if len(run.calls) < LEAST_VALUES:
        return steps
    end_ms = floats(run.calls, "end_at_ms")
    run_ms = np.nanmax(end_ms, initial=0) - np.nanmin(end_ms, initial=np.inf)
    least_ms, starts_cold = min(_LASTING_MS, _LASTING_SHARE * run_ms), bool(run.calls["cold"].any())
    rises = [
        rise
        for rise in _all_rises(analysis)
        if rise.end_at_ms - rise.start_at_ms >= least_ms and not (starts_cold and _is_warm_up(rise))
    ]
    found = np.concatenate(
        [np.zeros(0, np.int64), *(r.calls for r in rises if r.signal == run.vocabulary.kernel_phase)]
    )
    return rises + [step for step in steps if not np.isin(step.calls, found).any()]


def too_short_to_judge(run: Run) -> str | None:
    """What a run with calls lacks for any but the clearest slowdown to show."""
    if run.setup.has_log and len(run.calls) and not (run.setup.has_clock and _alike(run, LEAST_VALUES)):
        return f"{LEAST_VALUES} timed calls of one kind after the cold start"
    return None


def _kernel_steps(run: Run) -> Iterator[Rise]:
    """Logged kernel time hardly varies, even on a cold prover, so a few calls show a clear step."""
    phase = run.vocabulary.kernel_phase
    if phase is None or len(run.calls) < LEAST_VALUES // 2:
        return
    guessed, gpus = run.vocabulary.phases[phase].estimated_if, floats(run.calls, "gpu")
    for calls in _alike(run, LEAST_VALUES // 2, with_cold=True):
        calls = calls[~run.records.breakdown[guessed].to_numpy()[calls].astype(bool)] if guessed else calls
        for gpu in run.setup.gpus:
            own = calls[gpus[calls] == gpu]
            ms = phase_ms(run, phase, own)
            yield from _as_rises(run, phase, gpu, own[ms > 0], find_steps(ms[ms > 0]))


def _is_warm_up(rise: Rise) -> bool:
    is_first = rise.calls[0] in rise.peers[: LEAST_VALUES // 4]
    return is_first and rise.end_at_ms - rise.start_at_ms < _WARM_UP_MS


def _all_rises(analysis: Analysis) -> Iterator[Rise]:
    run, words = analysis.run, analysis.vocabulary
    spanned, gpus = {span.phase for span in run.spans}, floats(run.calls, "gpu")
    on_gpu = [name for name, phase in words.phases.items() if phase.host_work or phase.has_kernels]
    on_cpu = ["synthesis", *words.placed("beside")]
    groups, pace_ms = _alike(run, LEAST_VALUES), paces_ms(run)
    for calls in groups:
        least_ms = _LEAST_SHARE * np.fmax(quantile(held_ms(run, calls), 0.25), 0)
        for gpu in run.setup.gpus:
            own = calls[gpus[calls] == gpu]
            for phase in filter(spanned.__contains__, on_gpu):
                is_kernels = phase == words.kernel_phase
                factor, at_least_ms = (KERNEL_FACTOR, 1.0) if is_kernels else (_LOCKED_FACTOR, least_ms)
                yield from _rises(run, phase, gpu, own, phase_ms(run, phase, own), factor, at_least_ms)
        for phase in filter(spanned.__contains__, on_cpu):
            rises = _rises(run, phase, None, calls, phase_ms(run, phase, calls), _CPU_FACTOR, least_ms)
            yield from (rise for rise in rises if not _follows_the_load(analysis, rise))
        yield from _rises(run, PACE, None, calls, pace_ms[calls], _PACE_FACTOR, 0)


def _alike(run: Run, least: int, with_cold: bool = False) -> list[Indices]:
    """The warm calls that ended, by kind and size, in the order in which they left the GPU."""
    calls = run.calls.select(
        "call", "proof_kind", "circuits", "cold", "status", left=_LEFT_MS, whole=pl.col("partition").is_null()
    )
    keys = ["proof_kind", "circuits", "whole"]
    if calls["proof_kind"].has_nulls():  # then the number of partitions tells the kinds apart
        parts = pl.when(pl.col("proof_kind").is_null()).then(pl.col("partition").max().over("attempt"))
        calls, keys = calls.hstack(run.calls.select(parts=parts)), [*keys, "parts"]
    warm = calls.filter(~pl.col("cold").fill_null(False) | with_cold, pl.col("status") == "complete").sort(
        "left"
    )
    groups = warm.group_by(keys, maintain_order=True).agg("call")["call"]
    return [group.to_numpy().astype(np.int64) for group in groups if len(group) >= least]


def _rises(
    run: Run, signal: str, gpu: int | None, calls: Indices, ms: Floats, factor: float, least_ms: float
) -> Iterator[Rise]:
    return _as_rises(run, signal, gpu, calls[known(ms)], find_shifts(ms[known(ms)], factor, least_ms))


def _as_rises(
    run: Run, signal: str, gpu: int | None, calls: Indices, shifts: Iterable[Shift]
) -> Iterator[Rise]:
    for shift in shifts:
        slow = calls[shift.first : shift.last + 1]
        if signal == PACE or gpu is not None:
            own = run.calls[slow].select(start=pl.coalesce("lock_at_ms", "start_at_ms"), end=_LEFT_MS)
            start_ms, end_ms = floats(own, "start"), floats(own, "end")
        else:
            start_ms, end_ms = (edge_ms[slow] for edge_ms in run.extent(signal))
        edges_ms = float(np.nanmin(start_ms)), float(np.nanmax(end_ms))
        yield Rise(signal, gpu, slow, calls, *edges_ms, shift.normal_ms, shift.slow_ms)


def _follows_the_load(analysis: Analysis, rise: Rise) -> bool:
    """CPU work that shares the cores with twice as many syntheses may take up to twice as long."""
    start_ms, end_ms = analysis.run.extent(rise.signal)
    beside = analysis.syntheses_beside(start_ms[rise.peers], end_ms[rise.peers])
    is_slow = np.isin(rise.peers, rise.calls)
    was_normal = ~is_slow & (end_ms[rise.peers] - start_ms[rise.peers] < (rise.normal_ms + rise.slow_ms) / 2)
    if not was_normal.any():
        return True
    load = (np.median(beside[is_slow]) + 1) / (np.median(beside[was_normal]) + 1)
    return bool(rise.slow_ms < _LOCKED_FACTOR * load * rise.normal_ms)


def paces_ms(run: Run) -> Floats:
    """For each call, the time since the one before it left any GPU. Unknown unless more work was waiting."""
    left_ms = run.calls.select(_LEFT_MS).to_series().to_numpy()
    order = np.argsort(left_ms, kind="stable")[: np.count_nonzero(known(left_ms))]
    before_ms, at_ms = left_ms[order[:-1]], left_ms[order[1:]]
    kind = run.calls["proof_kind"].fill_null("").gather(order)
    backlog = _backlog(run, at_ms[(kind[1:] != kind[:-1]).to_numpy()])
    is_paced = take(backlog.end, np.searchsorted(backlog.start, before_ms, side="right") - 1) >= at_ms
    is_paced &= at_ms - before_ms < run.least_stall_ms
    paces = np.full(len(left_ms), np.nan)
    paces[order[1:]] = np.where(is_paced, at_ms - before_ms, np.nan)
    return paces


def _backlog(run: Run, kind_changes_ms: Floats) -> Intervals:
    """While work of one kind had long been waiting for a synthesis or a GPU, so the prover set the pace."""
    syntheses = run.syntheses.join(run.jobs["attempt", "accepted_at_ms"], on="attempt", how="left")
    start_ms = floats(syntheses, "start_at_ms")
    waiting = Intervals.covering(floats(syntheses, "accepted_at_ms"), start_ms) | run.queue.queued
    filling_ms = np.fmax(quantile(floats(syntheses, "end_at_ms") - start_ms, 0.5), 0)
    waiting -= run.holes | Intervals.covering(kind_changes_ms - filling_ms - 1, kind_changes_ms + 1)
    long = waiting.end - waiting.start > _BACKLOG_SYNTHESES * filling_ms
    return Intervals(waiting.start[long] + filling_ms, waiting.end[long])
