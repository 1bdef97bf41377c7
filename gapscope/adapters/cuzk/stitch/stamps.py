"""The daemon's timestamps on the run's clock. TIMELINE is monotonic, but the host's clock can be stepped."""

from functools import cached_property

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch.timeline import Timeline
from gapscope.logs.parse.grammar import kinds
from gapscope.util.arrays import Floats, first_known, floats, known, or_zero, take

_LEAST_STEP_MS = 5000  # a smaller disagreement can come from lines that were stored out of order


class Stamps:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        # This line is printed beside a TIMELINE line, so it shows how far the two clocks are apart.
        checks = timeline.log.table("synthesis_complete", "seq", "time")
        self._check_seq, at_ms = floats(checks, "seq"), self._as_printed_ms(checks)
        not_before_ms, not_after_ms = timeline.clock.bracket(self._check_seq)
        step_ms = or_zero(at_ms - np.fmin(np.fmax(at_ms, not_before_ms), not_after_ms))
        self._step_ms = np.where(abs(step_ms) > _LEAST_STEP_MS, step_ms, 0)

    def _as_printed_ms(self, lines: pl.DataFrame) -> Floats:
        if self.timeline.epoch is None or "time" not in lines:
            return np.full(len(lines), np.nan)
        since_epoch = lines["time"].to_numpy() - np.datetime64(self.timeline.epoch)
        return np.asarray(since_epoch / np.timedelta64(1, "ms"))

    def at_ms(self, lines: pl.DataFrame, *, begins_work: bool = False) -> Floats:
        """Near a step, a line is put close to the work that it begins or ends.

        A line with no timestamp follows its neighbour.
        """
        seq, choose = floats(lines, "seq"), np.fmin if begins_work else np.fmax
        after = np.searchsorted(self._check_seq, seq)
        step_ms = or_zero(choose(take(self._step_ms, after - 1), take(self._step_ms, after)))
        at_ms = self._as_printed_ms(lines) - step_ms
        not_before_ms, not_after_ms = self.timeline.clock.bracket(seq)
        at_ms = np.where(at_ms < not_before_ms - _LEAST_STEP_MS, not_before_ms, at_ms)
        at_ms = np.where(at_ms > not_after_ms + _LEAST_STEP_MS, not_after_ms, at_ms)
        return first_known(at_ms, not_before_ms, not_after_ms)

    def holes_ms(self) -> tuple[Floats, Floats]:
        """Around each notice of dropped lines. A hung daemon has no TIMELINE to end one, but has arrivals."""
        log = self.timeline.log
        seq = log.numbers("dropped", "seq")
        start_ms, end_ms = self.timeline.clock.bracket(seq)
        if known(end_ms).all():
            return start_ms, end_ms
        arrivals = log.table("job_enqueued", "seq", "time")
        following = np.searchsorted(floats(arrivals, "seq"), seq)
        return start_ms, first_known(end_ms, take(self.at_ms(arrivals, begins_work=True), following))

    @cached_property
    def end_ms(self) -> float:
        """The run's last line with a time of either sort. A hung daemon still logs the jobs it accepts."""
        log = self.timeline.log
        lasts = [
            log.table(name, "seq", "time").tail(1)
            for name, kind in kinds().items()
            if kind.grammar.syntax == "tracing" and not kind.is_timing and log.has(name)
        ]
        stamped_ms = self.at_ms(pl.concat(lasts)) if lasts else np.empty(0)
        return float(np.nanmax(stamped_ms, initial=self.timeline.end_ms))
