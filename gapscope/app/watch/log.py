"""One followed log. A pass takes its recent lines through the stages of `diagnose`, and leaves a snapshot."""

import copy
import gc
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, timedelta
from functools import cache
from math import inf

import numpy as np

from gapscope.analysis.health import judge
from gapscope.analysis.incidents import Incident, stall_after_ms
from gapscope.analysis.incidents.stalls import find_stalls
from gapscope.analysis.rules import RuleContext
from gapscope.app.reading import examine_events
from gapscope.app.watch.inbox import Batch, Inbox
from gapscope.app.watch.recent import PlacedRun, RecentLines
from gapscope.app.watch.totals import Tally, Totals
from gapscope.evidence.sources import Evidence
from gapscope.logs.read.limits import MIB
from gapscope.model.health import Health, Limits
from gapscope.model.run import Run
from gapscope.util.arrays import floats
from gapscope.util.errors import GapscopeError
from gapscope.util.memory import trim_heap

LAST_MINUTES = 10  # of which the table shows the causes
_MARGIN_MS = 600_000  # kept before the time that is judged, so that nothing in it lacks its beginning
_NORMAL_MS = 1_800_000  # kept before a slowdown that goes on, or it would become the normal
_MOST_BYTES_AN_HOUR = 32 * MIB
_HOUR_MS = 3_600_000
_RECHECK_S = 20

_freeze_once = cache(gc.freeze)  # the libraries' own objects would make every collection twenty times as slow


@dataclass(frozen=True)
class Share:
    cause: str
    label: str
    share: float


@dataclass(frozen=True)
class Snapshot:
    health: Health
    at_s: float
    totals: Totals = field(default_factory=Totals)
    open_incidents: Sequence[Incident] = ()
    shares: Sequence[Share] = ()  # of the last minutes; none if no call ran in them
    last_line_s: float | None = None
    stall_due_s: float = inf  # when a stall begins to show if no more lines come


class WatchedLog:
    def __init__(self, inbox: Inbox, limits: Limits, counts_backlog: bool = True) -> None:
        self.inbox, self._limits, self._counts_backlog = inbox, limits, counts_backlog
        self._recent = RecentLines(inbox.name, int(_MOST_BYTES_AN_HOUR * max(limits.last_ms / _HOUR_MS, 1)))
        self._tally = Tally()
        self._end: tuple[float, float] | None = None  # the last line's time: in the log, and by this clock
        self.snapshot: Snapshot | None = None
        self.is_finished = False

    @property
    def health(self) -> Health | None:
        """None until there is something to say."""
        if self.inbox.problem:
            return Health.unknown(self.inbox.name, self.inbox.problem)
        return self.snapshot.health if self.snapshot else None

    @property
    def is_up(self) -> bool:
        return self.inbox.has_started and not self.inbox.problem and not self.inbox.has_ended

    def last_line_age_s(self) -> float | None:
        times = (self.inbox.last_line_s, self.snapshot.last_line_s if self.snapshot else None)
        latest_s = max((at_s for at_s in times if at_s is not None), default=None)
        return None if latest_s is None else max(self.inbox.clock() - latest_s, 0)

    def update(self) -> None:
        has_ended, now_s, batch = self.inbox.has_ended, self.inbox.clock(), self.inbox.take()
        if batch:
            self._recent.add(batch)
        try:
            self.snapshot = self._analyse(batch, now_s, has_ended)
        except Exception as problem:  # one odd log must not end the watch on the others
            why = f"Unexpected {type(problem).__name__}: {problem}. Please report this."
            why = str(problem) if isinstance(problem, GapscopeError) else why
            why = why if self._recent.size_bytes else "The log is empty."
            totals = self.snapshot.totals if self.snapshot else Totals()
            self.snapshot = Snapshot(Health.unknown(self.inbox.name, why), now_s, totals)
            self._recent.forget(None, (), -inf)
        self.is_finished = has_ended
        gc.collect()  # a pass's tables refer to each other, and polars keeps every job id while one lives
        _freeze_once()
        trim_heap()

    def _analyse(self, batch: Batch | None, now_s: float, has_ended: bool) -> Snapshot:
        events, name = self._recent.events(), self.inbox.name
        examined = examine_events(events, Evidence(facts=self.inbox.facts))
        runs = self._recent.place(events, examined)
        last_line_s = self._date_last_line(runs[-1].run, batch, now_s)
        silent = timedelta(seconds=max(now_s - last_line_s, 0))
        now_ms = runs[-1].run.end_at_ms + silent / timedelta(milliseconds=1)

        is_skipped = not self._counts_backlog and batch is not None and batch.earliest_s == -inf
        uncounted_ms = self._tally.add(runs, now_ms, settles_all=has_ended or is_skipped)
        if is_skipped:
            self._tally.start_from_zero()
        limits = self._limits
        if self._recent.is_cut_short:
            whole_ms = now_ms - self._recent.whole_since_ms(runs) - _MARGIN_MS / 10
            limits = replace(limits, last_ms=float(np.clip(whole_ms, _MARGIN_MS / 10, limits.last_ms)))
        live = [run for run in runs if not run.run.is_over]
        incidents = [
            (run, incident)
            for run in live
            for incident in run.examined.incidents_at(now_ms - run.zero_ms)
            if incident.is_open
        ]
        snapshot = Snapshot(
            judge(name, examined, silent, limits),
            now_s,
            copy.deepcopy(self._tally.totals),
            [replace(incident, instances=()) for _, incident in incidents],
            _last_shares(runs[-1], now_ms),
            last_line_s,
            now_s + min((_until_stall_s(run, now_ms - run.zero_ms) for run in live), default=inf),
        )
        # The recent past counts back from the last work, so a daemon that hangs keeps the lines that show it.
        worked_ms = max(
            run.zero_ms + np.nanmax(floats(run.run.calls, "start_at_ms"), initial=-inf) for run in runs
        )
        slow_ms = (
            run.zero_ms + each.start_at_ms - _NORMAL_MS for run, each in incidents if each.kind == "slowdown"
        )
        needed_ms = min(worked_ms - self._limits.last_ms, uncounted_ms, *slow_ms)
        self._recent.forget(events, runs, needed_ms - _MARGIN_MS)
        return snapshot

    def _date_last_line(self, run: Run, batch: Batch | None, now_s: float) -> float:
        """By this machine's clock. A line that was seen to arrive is new, whatever its timestamp says."""
        epoch = run.setup.epoch
        logged_s = run.end_at_ms / 1000 + (epoch.replace(tzinfo=UTC).timestamp() if epoch else 0)
        if self._end and (not batch or abs(logged_s - self._end[0]) < 0.01):
            at_s = self._end[1]
        elif not batch:
            at_s = now_s
        else:
            if self._end:
                at_s = self._end[1] + logged_s - self._end[0] if logged_s > self._end[0] else inf
            else:
                is_dated = epoch and not run.setup.is_local_time and batch.earliest_s == -inf
                at_s = logged_s - self.inbox.clock_ahead_s if is_dated else inf
            at_s = min(max(at_s, batch.earliest_s), batch.latest_s)
        self._end = logged_s, at_s
        return at_s


def _until_stall_s(run: PlacedRun, now_ms: float) -> float:
    limit_ms = stall_after_ms(run.run)
    context = RuleContext(run.examined.analysis)
    shown = {stall.start_at_ms for stall in find_stalls(context, now_ms)}
    coming = [stall.start_at_ms for stall in find_stalls(context, now_ms + 4 * limit_ms)]
    wait_ms = min((start_ms + limit_ms - now_ms for start_ms in coming if start_ms not in shown), default=inf)
    return wait_ms / 1000 + 1 if wait_ms > 0 else _RECHECK_S  # a run's first call is given longer


def _last_shares(placed: PlacedRun, now_ms: float) -> list[Share]:
    """Up to the last call's end, since the time of a call that is under way cannot be divided yet."""
    whole, run = placed.examined.analysis, placed.run
    if not whole.window_ms or not run.setup.has_clock:
        return []
    since_ms = max(now_ms - LAST_MINUTES * 60_000, min(gpu.start_at_ms for gpu in whole.used_gpus))
    until_ms = max(gpu.end_at_ms for gpu in whole.used_gpus)
    if until_ms <= since_ms:
        return []
    causes_ms = {
        cause: float(ms[0]) for cause, ms in whole.causes_between(np.array([since_ms, until_ms])).items()
    }
    total_ms, terms = sum(causes_ms.values()), run.vocabulary.causes
    return [Share(cause, terms[cause].label, ms / total_ms) for cause, ms in causes_ms.items() if ms > 0]
