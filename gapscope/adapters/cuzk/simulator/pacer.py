"""cuzk's dispatch pacer: a PI controller on the length of the GPU queue.

The constants are those that its `pacer: status` lines bear out. It sleeps for an interval between two
dispatches, and a finished call starts that sleep afresh. So once the interval outgrows the time between
finished calls, nothing is dispatched until the GPU runs dry.
"""

from math import inf

_QUEUE_WEIGHT = 0.2  # of the newest reading, in the moving averages
_CALL_WEIGHT = 0.2
_PROPORTIONAL_GAIN = 0.5
_INTEGRAL_GAIN = 0.001
_INTEGRAL_RANGE_S = (-20.0, 100.0)
_PACE_RANGE = (0.3, 3.0)  # as a multiple of the GPUs' own
_FIRST_INTERVAL_MS = 3000.0  # until a call has been timed
_LEAST_BOOTSTRAP_INTERVAL_MS = 2000.0


class Pacer:
    def __init__(self, target: int, gpu_workers: int, start_ms: float, call_ms: float | None) -> None:
        """`call_ms` is a call's usual time, for a daemon that has been running; None for a new one."""
        self.opens_ms = start_ms  # the earliest next dispatch
        self._target, self._gpu_workers, self._call_ms = target, gpu_workers, call_ms
        self._bootstrap = 0 if call_ms else target  # dispatches left at a fixed pace
        self._mean_queued, self._in_flight = 0.0, 0
        self._integral_s = _INTEGRAL_RANGE_S[1] if call_ms else 0.0
        self._updated_ms = start_ms
        self._unseen_ms: list[float] = []  # calls that ended while it was not asleep

    def dispatched(self, now_ms: float, queued: int) -> None:
        self._in_flight += 1
        self._bootstrap = max(self._bootstrap - 1, 0)
        if self._unseen_ms:  # their wake-up is still pending, and costs the loop one more turn
            self._update(now_ms, queued)
        self._sleep(now_ms, queued)

    def call_ended(self, now_ms: float, queued: int, call_ms: float) -> None:
        self._in_flight -= 1
        self._unseen_ms.append(call_ms)
        if self.opens_ms == inf:
            self._update(now_ms, queued)
            self.opens_ms = now_ms
        elif now_ms < self.opens_ms:
            self._sleep(now_ms, queued)

    def _update(self, now_ms: float, queued: int) -> None:
        self._mean_queued += _QUEUE_WEIGHT * (queued - self._mean_queued)
        if self._unseen_ms:
            newest_ms = sum(self._unseen_ms) / len(self._unseen_ms)
            self._call_ms = self._call_ms or newest_ms
            self._call_ms += _CALL_WEIGHT * (newest_ms - self._call_ms)
            self._unseen_ms.clear()
        least_s, most_s = _INTEGRAL_RANGE_S
        self._integral_s += self._shortfall * (now_ms - self._updated_ms) / 1000
        self._integral_s = min(max(self._integral_s, least_s), most_s)
        self._updated_ms = now_ms

    def _sleep(self, now_ms: float, queued: int) -> None:
        self._update(now_ms, queued)
        if self._call_ms is None:
            self.opens_ms = now_ms + _FIRST_INTERVAL_MS if self._bootstrap else inf
            return
        if self._in_flight <= 0 and self._mean_queued < 1 and not self._bootstrap:
            self._bootstrap, self._integral_s = self._target, 0.0
        between_calls_ms = self._call_ms / self._gpu_workers
        if self._bootstrap:
            self.opens_ms = now_ms + max(between_calls_ms, _LEAST_BOOTSTRAP_INTERVAL_MS)
        else:
            pace = 1 + _PROPORTIONAL_GAIN * self._shortfall + _INTEGRAL_GAIN * self._integral_s
            self.opens_ms = now_ms + between_calls_ms / min(max(pace, _PACE_RANGE[0]), _PACE_RANGE[1])

    @property
    def _shortfall(self) -> float:
        return 1 - self._mean_queued / self._target
