"""Finding the offset between a trace's clock and a log's, from the calls that both show.

The ends of a log's phases fall between a trace's records. A correlation of the two proposes offsets at
which they do, and `fit` judges each.
"""

from collections.abc import Iterator

import numpy as np

from gapscope.evidence.placement import Clock, Signal, best_lags
from gapscope.evidence.traces.fit import Fit, Logged, Recorded, calls_within, faults, fit_of, holds
from gapscope.util.arrays import Floats, known

Stretch = tuple[float, float]

_PROBE_MS, _PROBE_CALLS = 30_000, 30  # at least; short, so that two clocks do not drift apart in it
_PROPOSALS, _PEAK_MS = 16, 8
_MOST_DRIFT_SHARE = 2e-4  # of two clocks in one machine, of which NTP steers one
_LEAST_OVERLAP_SHARE = 0.5  # of the shorter; a few calls at the two ends could agree by chance


def search(logged: Logged, recorded: Recorded, zeros_ms: Stretch | None = None) -> list[tuple[Clock, Fit]]:
    """The distinct clocks under which the trace fits, best first. `zeros_ms` bounds the offset."""
    (log_from, log_to), (trace_from, trace_to) = logged.extent_ms, recorded.extent_ms
    zeros_ms, is_free = zeros_ms or (log_from - trace_to, log_to - trace_from), zeros_ms is None
    log_ms = max(log_from, trace_from + zeros_ms[0]), min(log_to, trace_to + zeros_ms[1])
    trace_ms = max(trace_from, log_from - zeros_ms[1]), min(trace_to, log_to - zeros_ms[0])
    if log_ms[1] <= log_ms[0]:
        return []
    least_ms = _LEAST_OVERLAP_SHARE * min(log_to - log_from, trace_to - trace_from) if is_free else 0
    edges, pauses = _edges(logged), _pauses(recorded, logged.call_ms)
    from_log = log_ms[1] - log_ms[0] <= trace_ms[1] - trace_ms[0] or not is_free
    length_ms = max(_PROBE_MS, _PROBE_CALLS * logged.call_ms)
    moments_ms = logged.lock_ms if from_log else recorded.work.start
    for probe in _probes(moments_ms, log_ms if from_log else trace_ms, length_ms):
        if from_log:
            proposed = [-lag for lag in _best_lags(edges, probe, pauses, (-zeros_ms[1], -zeros_ms[0]))]
        else:
            proposed = _best_lags(pauses, probe, edges, zeros_ms)
        found: list[tuple[Clock, Fit]] = []
        for zero_ms in proposed:
            first_ms, last_ms = max(log_from, trace_from + zero_ms), min(log_to, trace_to + zero_ms)
            if last_ms - first_ms < least_ms:
                continue
            from_ms, to_ms = probe if from_log else (probe[0] + zero_ms, probe[1] + zero_ms)
            calls = calls_within(logged, max(from_ms, first_ms), min(to_ms, last_ms))
            if holds(logged, recorded, Clock(zero_ms), calls):
                clock = _with_drift(
                    logged, recorded, _centred(logged, recorded, Clock(zero_ms), calls), calls
                )
                if (fit := fit_of(logged, recorded, clock)).holds:
                    found.append((clock, fit))
        if found:
            return _distinct(found, logged.call_ms, recorded.extent_ms[0])
    return []


def _probes(moments_ms: Floats, within: Stretch, length_ms: float) -> Iterator[Stretch]:
    """Stretches with work in them: the middle one first, then others in case the other side lacks it."""
    inside = moments_ms[slice(*np.searchsorted(moments_ms, within))]
    if within[1] - within[0] <= 2 * length_ms:
        yield within
    elif len(inside):
        for share in (0.5, 0.1, 0.9):
            middle_ms = float(inside[int(share * len(inside))])
            yield middle_ms - length_ms / 2, middle_ms + length_ms / 2


def _edges(logged: Logged) -> Signal:
    """How many moments at which the log has nothing running fall in each ms."""
    moments_ms = np.append(logged.edges_ms[known(logged.edges_ms)], (logged.idle.start + logged.idle.end) / 2)
    moments_ms = np.sort(np.rint(moments_ms)).astype(np.int64)

    def signal(first_ms: int, last_ms: int) -> Floats:
        inside = moments_ms[slice(*np.searchsorted(moments_ms, [first_ms, last_ms]))]
        return np.bincount(inside - first_ms, minlength=last_ms - first_ms).astype(np.float64)

    return signal


def _pauses(recorded: Recorded, call_ms: float) -> Signal:
    """Positive in a pause between records, negative inside one, and zero on average and far from any."""
    reach = int(call_ms)

    def signal(first_ms: int, last_ms: int) -> Floats:
        at_ms = np.arange(first_ms - reach, last_ms + reach, dtype=np.float64)
        inside = recorded.kernels.spans(at_ms - 1, at_ms + 1).astype(np.float64)
        inside += recorded.uploads.spans(at_ms - 1, at_ms + 1) / 4  # some provers upload across an edge
        total = np.cumsum(inside)
        return np.asarray((total[2 * reach :] - total[: -2 * reach]) / (2 * reach) - inside[reach:-reach])

    return signal


def _best_lags(short: Signal, probe: Stretch, long: Signal, lags_ms: Stretch) -> list[float]:
    """Those at which short(t) * long(t + lag) sums highest over the probe."""
    first_ms = int(probe[0])
    pattern = short(first_ms, first_ms + int(probe[1] - probe[0]) + 1)
    within = first_ms + int(np.floor(lags_ms[0])), first_ms + int(np.ceil(lags_ms[1]))
    return [float(lag - first_ms) for lag in best_lags(pattern, long, within, _PROPOSALS, _PEAK_MS)]


def _centred(logged: Logged, recorded: Recorded, clock: Clock, calls: slice, reach_ms: float = 8) -> Clock:
    """The middle of the nearby offsets that leave the fewest faults when no slack is allowed."""
    shifts_ms = np.linspace(-reach_ms, reach_ms, int(min(4 * reach_ms, 200)) + 1)
    counts = np.array([faults(logged, recorded, clock.shifted(ms), calls, 0.25).sum() for ms in shifts_ms])
    best_ms = shifts_ms[counts == counts.min()]
    return clock.shifted(best_ms[len(best_ms) // 2])


def _with_drift(logged: Logged, recorded: Recorded, clock: Clock, calls: slice) -> Clock:
    """Follow the offset outwards from these calls, each step twice as far, and draw a line through it."""
    every, count = calls_within(logged, *map(clock.to_log, recorded.extent_ms)), calls.stop - calls.start
    origin_ms = float(logged.lock_ms[(calls.start + calls.stop) // 2])
    places_ms, moments_ms = [origin_ms], [origin_ms - clock.zero_at_ms]
    distance, reached_ms = count, 0.0
    while distance < 2 * (every.stop - every.start) and count < every.stop - every.start:
        for first in np.clip(
            [calls.start - distance, calls.start + distance], every.start, every.stop - count
        ):
            at_ms = float(logged.lock_ms[first + count // 2])
            if at_ms not in places_ms:
                reach_ms = 4 + _MOST_DRIFT_SHARE * max(abs(at_ms - origin_ms) - 4 * reached_ms, 0)
                there = slice(int(first), int(first) + count)
                local = _centred(logged, recorded, clock, there, reach_ms + 4)
                if holds(logged, recorded, local, there):
                    places_ms.append(at_ms)
                    moments_ms.append((at_ms - local.zero_at_ms) / local.rate)
        reached_ms, distance = max(places_ms) - min(places_ms), 2 * distance
        if np.ptp(np.subtract(places_ms, moments_ms)) > 2:
            rate, zero_at_ms = np.polyfit(moments_ms, places_ms, 1)
            if abs(rate - 1) <= _MOST_DRIFT_SHARE:
                clock = Clock(float(zero_at_ms), float(rate))
    return clock


def _distinct(found: list[tuple[Clock, Fit]], call_ms: float, at_ms: float) -> list[tuple[Clock, Fit]]:
    kept: list[tuple[Clock, Fit]] = []
    for clock, fit in sorted(found, key=lambda each: -each[1].agreeing):
        if all(abs(clock.to_log(at_ms) - other.to_log(at_ms)) > call_ms / 2 for other, _ in kept):
            kept.append((clock, fit))
    return kept
