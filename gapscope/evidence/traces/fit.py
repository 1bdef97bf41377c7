"""Whether a trace shows the calls that a log shows, on one GPU and at one offset between their clocks.

A prover waits for its kernels before it ends a phase. So in its own run's trace:

log     |  phase  |   phase   | wait |  phase  |   lock free
trace    ### ####   ########            #####                 every phase has kernels,
                  ^           ^                ^              none runs across a phase's end,
                               ^^^^^^           ^^^^^^^^^^^   and none runs while the GPU has no work.

Where no line dates the locks, each call may shift as a whole by the doubt about its lock. That is so much
freedom that a fourth rule is added: calls of one kind launch about as many kernels in each phase.

In a trace of copies alone the uploads are counted instead, and one must run as each call's work begins.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.evidence.placement import Clock
from gapscope.model.run import Run
from gapscope.util.arrays import Floats, Mask, first_known, floats, known, or_zero
from gapscope.util.intervals import Intervals

SLACK_MS = 1.0  # a log's rounding; each call adds the doubt about its own lock
_MOST_SLACK_MS = 5.0  # for each edge on its own; the rest of the doubt moves a call's edges together
_ROUNDED_DOWN_MS = 1.5  # phases are logged rounded down, so their ends come early
_DATED_SLACK_MS = 2 * SLACK_MS  # with more, no line dates the lock
_MOST_DRIFT_MS = 100  # with more freedom, another run's calls would agree too
_FIRST_UPLOAD_MS = 25.0  # from the start of a call's work, which may allocate first
_CHANCE_SHIFTS = (-0.61, -0.43, -0.27, 0.23, 0.39, 0.57)  # of a call: offsets that are surely wrong
_WAITS = ("barrier_wait", "cpu_msm")  # the lock is held, and the GPU is given nothing
_MOST_FAULTY_SHARE = 0.25  # of the calls that a wrong offset puts at fault
_ALWAYS_ALLOWED_SHARE = 0.08
_LAUNCHES_VARY_SHARE = 0.2  # with the witness


class Fit(NamedTuple):
    calls: int  # that lie within the trace
    agreeing: int
    chance_share: float  # that would agree at a wrong offset

    @property
    def strain(self) -> float:
        """The faulty calls, as a share of those allowed."""
        allowed_share = max(_MOST_FAULTY_SHARE * (1 - self.chance_share), _ALWAYS_ALLOWED_SHARE)
        return (1 - self.agreeing / self.calls) / allowed_share if self.calls else np.inf

    @property
    def holds(self) -> bool:
        return self.strain <= 1

    @property
    def strength(self) -> float:
        return self.agreeing


@dataclass(frozen=True)
class Logged:
    """One GPU's calls in order of locking. Each array has a column for each call."""

    lock_ms: Floats
    slack_ms: Floats
    drift_ms: Floats  # how far the whole call may lie from where the log has it
    kinds: Floats  # equal for calls that do the same work
    start_ms: Floats  # a row for each phase with kernels; NaN where the log does not time it
    end_ms: Floats
    edges_ms: Floats  # the lock, then each phase's end; NaN where another holder may be at work
    idle: Intervals
    uploads_early: bool

    @classmethod
    def of(cls, run: Run, gpu: int) -> "Logged":
        calls, phases = run.calls, run.vocabulary.phases
        own, lock_ms = floats(calls, "gpu") == gpu, floats(calls, "lock_at_ms")
        unlock_ms, is_timed = floats(calls, "unlock_at_ms"), floats(calls, "is_timed") == 1
        locked = run.locked_spans
        rows = np.flatnonzero(own & is_timed & known(lock_ms) & known(unlock_ms))
        rows = rows[np.argsort(lock_ms[rows], kind="stable")]

        working = [span for span in locked if phases[span.phase].has_kernels]
        start_ms = np.array([span.start_ms[rows] for span in working] or [lock_ms[rows]])
        end_ms = np.array([span.end_ms[rows] for span in working] or [unlock_ms[rows]])
        flags = [phases[span.phase].estimated_if for span in working]
        for at, flag in enumerate(flags[:-1]):
            if flag and flag == flags[at + 1]:  # only their sum is logged
                joined = floats(run.records.breakdown, flag)[rows] == 1
                start_ms[at + 1, joined], end_ms[at, joined] = start_ms[at, joined], np.nan
        end_ms[~(end_ms > start_ms)] = np.nan

        doubt_ms = SLACK_MS + or_zero(floats(calls, "lock_doubt_ms")[rows])
        slack_ms = np.minimum(doubt_ms, _MOST_SLACK_MS)
        edges_ms = np.vstack([lock_ms[rows], end_ms])
        shared = Intervals.covering(lock_ms[rows] + slack_ms, unlock_ms[rows] - slack_ms, depth=2)
        for edge_ms in edges_ms:
            edge_ms[shared.overlap(edge_ms - 2 * slack_ms, edge_ms + 2 * slack_ms) > 0] = np.nan

        vague = own & ~(is_timed & known(lock_ms))
        may_work = run.holes | Intervals.covering(
            first_known(floats(calls, "start_at_ms"), -np.inf)[vague],
            first_known(floats(calls, "end_at_ms"), np.inf)[vague],
        )
        for span in locked:
            if span.cause not in _WAITS:
                until_ms = span.end_ms[rows] + slack_ms + _ROUNDED_DOWN_MS
                may_work |= Intervals.covering(span.start_ms[rows] - slack_ms, until_ms)
        whole = Intervals.covering(lock_ms[rows[:1]], unlock_ms[rows[-1:]])
        uploads_early = gpu in run.early_uploads
        kinds = floats(calls.select(kind=pl.struct("proof_kind", "circuits").hash() % 2**32), "kind")[rows]
        drift_ms, idle = doubt_ms - slack_ms, whole - may_work
        return cls(lock_ms[rows], slack_ms, drift_ms, kinds, start_ms, end_ms, edges_ms, idle, uploads_early)

    @cached_property
    def done_ms(self) -> Floats:
        """When each call's last kernel had ended."""
        return np.asarray(np.fmax(np.fmax.reduce(self.end_ms), self.lock_ms))

    @cached_property
    def call_ms(self) -> float:
        return max(float(np.median(self.done_ms - self.lock_ms)), 10 * SLACK_MS)

    @cached_property
    def is_undated(self) -> bool:
        return bool(np.median(self.slack_ms) > _DATED_SLACK_MS)

    @property
    def extent_ms(self) -> tuple[float, float]:
        return float(self.lock_ms[0]), float(self.done_ms[-1])


class Running:
    """Records by their start, to ask what runs at given moments."""

    def __init__(self, records: pl.DataFrame) -> None:
        start, end = floats(records, "start_at_ms"), floats(records, "end_at_ms")
        order = np.argsort(start, kind="stable")
        self.start, self.end = start[order], np.maximum.accumulate(end[order])

    def spans(self, from_ms: Floats, to_ms: Floats) -> Mask:
        """Whether a single record runs throughout."""
        if not len(self.start):
            return np.zeros(from_ms.shape, dtype=bool)
        last = np.searchsorted(self.start, from_ms) - 1
        return np.asarray((last >= 0) & (self.end[last] > to_ms))

    def count(self, from_ms: Floats, to_ms: Floats) -> Floats:
        """How many start in between."""
        return np.asarray(np.searchsorted(self.start, to_ms) - np.searchsorted(self.start, from_ms), float)

    def touches(self, from_ms: Floats, to_ms: Floats) -> Mask:
        """Whether any record runs in between."""
        return self.spans(to_ms, from_ms)


@dataclass(frozen=True)
class Recorded:
    """One GPU's records, on the trace's clock."""

    kernels: Running
    uploads: Running
    extent_ms: tuple[float, float]

    @classmethod
    def of(cls, records: pl.DataFrame, gpu: int) -> "Recorded":
        own, kind = records.lazy().filter(pl.col("gpu") == gpu), pl.col("kind")
        is_long = pl.col("end_at_ms") - pl.col("start_at_ms") > SLACK_MS
        kernels, uploads = (
            Running(own.filter(wanted).select("start_at_ms", "end_at_ms").collect(engine="streaming"))
            for wanted in (kind == "kernel", (kind == "h2d") & is_long)
        )
        extent = own.select(pl.min("start_at_ms"), pl.max("end_at_ms")).collect(engine="streaming")
        return cls(kernels, uploads, extent.row(0))

    @property
    def has_kernels(self) -> bool:
        return len(self.kernels.start) > 0

    @property
    def work(self) -> Running:
        """What shows that the GPU has work."""
        return self.kernels if self.has_kernels else self.uploads


def calls_within(logged: Logged, from_ms: float, to_ms: float) -> slice:
    """Those that the stretch holds, but for the host work at their two ends."""
    margin_ms = logged.call_ms / 4
    first, end = np.searchsorted(logged.lock_ms, [from_ms - margin_ms, to_ms])
    is_cut = end > first and logged.done_ms[end - 1] > to_ms + margin_ms
    return slice(int(first), int(end - is_cut))


def faults(logged: Logged, recorded: Recorded, clock: Clock, calls: slice, slack_share: float = 1) -> Floats:
    """How often each of these calls breaks a rule."""
    slack_ms, lock_ms = slack_share * logged.slack_ms[calls], logged.lock_ms[calls]
    if not len(lock_ms):
        return np.empty(0)
    start_ms, end_ms, edges_ms = (
        clock.from_log(ms[:, calls]) for ms in (logged.start_ms, logged.end_ms, logged.edges_ms)
    )
    first_ms, last_ms = recorded.extent_ms
    is_seen = (start_ms > first_ms) & (end_ms < last_ms) | (end_ms - start_ms > logged.call_ms / 2)
    empty = is_seen & ~recorded.kernels.touches(start_ms - slack_ms, end_ms + slack_ms)

    if not recorded.has_kernels:
        empty = ~recorded.uploads.touches(start_ms[:1] - slack_ms, start_ms[:1] + slack_ms + _FIRST_UPLOAD_MS)
    if len(start_ms) > 1 and logged.is_undated:
        margin_ms = slack_ms + slack_share * _ROUNDED_DOWN_MS
        unusual = _has_unusual_count(recorded, start_ms, end_ms, margin_ms, logged.kinds[calls])
        empty = empty | unusual & (start_ms > first_ms) & (end_ms < last_ms)

    before_ms, after_ms = edges_ms - slack_ms, edges_ms + slack_ms
    after_ms[1:] += slack_share * _ROUNDED_DOWN_MS
    crossed = recorded.kernels.spans(before_ms, after_ms)
    if not logged.uploads_early:  # under the lock, a phase may upload ahead for the next
        crossed[[0, -1]] |= recorded.uploads.spans(before_ms[[0, -1]], after_ms[[0, -1]])

    until_ms = logged.lock_ms[calls.stop] if calls.stop < len(logged.lock_ms) else np.inf
    idle = slice(*np.searchsorted(logged.idle.start, [lock_ms[0], until_ms]))
    from_ms, to_ms = logged.idle.start[idle], logged.idle.end[idle]
    stray = recorded.work.touches(clock.from_log(from_ms), clock.from_log(to_ms))
    strays = np.bincount(np.searchsorted(lock_ms, from_ms[stray], side="right") - 1, minlength=len(lock_ms))
    return np.asarray(empty.sum(axis=0) + crossed.sum(axis=0) + strays, dtype=np.float64)


def _has_unusual_count(
    recorded: Recorded, start_ms: Floats, end_ms: Floats, margin_ms: Floats, kinds: Floats
) -> Mask:
    least, count, most = (
        recorded.work.count(start_ms - ms, end_ms + ms) for ms in (-margin_ms, 0, margin_ms)
    )
    usual = np.empty_like(count)
    for kind in np.unique(kinds):
        alike = kinds == kind
        usual[:, alike] = np.sort(count[:, alike])[:, [alike.sum() // 2]]
    leeway = (2 if recorded.has_kernels else 0) + _LAUNCHES_VARY_SHARE * usual
    return np.asarray((least > usual + leeway) | (most < usual - leeway))


def agreeing(logged: Logged, recorded: Recorded, clock: Clock, calls: slice) -> Mask:
    """Whether each call keeps the rules, at some shift that the doubt about its lock allows."""
    agrees = faults(logged, recorded, clock, calls) == 0
    allowed_ms = np.minimum(logged.drift_ms[calls], min(logged.call_ms / 8, _MOST_DRIFT_MS))
    step_ms = _MOST_SLACK_MS
    while (may_shift := ~agrees & (allowed_ms > step_ms - _MOST_SLACK_MS)).any():
        for shift_ms in (step_ms, -step_ms):
            agrees |= may_shift & (faults(logged, recorded, clock.shifted(shift_ms), calls) == 0)
        step_ms += _MOST_SLACK_MS
    return np.asarray(agrees)


def fit_of(logged: Logged, recorded: Recorded, clock: Clock, calls: slice | None = None) -> Fit:
    """Of these calls, or of all that lie within the trace."""
    calls = calls or calls_within(logged, *map(clock.to_log, recorded.extent_ms))
    return _with_chance(logged, recorded, clock, calls, agreeing(logged, recorded, clock, calls))


def holds(logged: Logged, recorded: Recorded, clock: Clock, calls: slice) -> bool:
    """Chance takes most of a fit's time, and cannot matter where few calls are at fault."""
    agrees = agreeing(logged, recorded, clock, calls)
    at_worst = Fit(len(agrees), int(agrees.sum()), chance_share=1.0)
    return at_worst.holds or _with_chance(logged, recorded, clock, calls, agrees).holds


def _with_chance(logged: Logged, recorded: Recorded, clock: Clock, calls: slice, agrees: Mask) -> Fit:
    if agrees.sum() <= (1 - _MOST_FAULTY_SHARE) * len(agrees) - 1 or not len(agrees):
        return Fit(len(agrees), int(agrees.sum()), 0.0)  # no chance would make it hold
    some = slice(calls.start, min(calls.stop, calls.start + 100))
    wrong = (clock.shifted(share * logged.call_ms) for share in _CHANCE_SHIFTS)
    chance_share = np.mean([agreeing(logged, recorded, each, some) for each in wrong])
    return Fit(len(agrees), int(agrees.sum()), float(chance_share))
