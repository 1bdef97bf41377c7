"""One followed log. A pass takes its recent lines through the stages of `diagnose`, and leaves a snapshot."""

import copy
import gc
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from math import inf

import numpy as np

from gapscope.analysis.health import judge, present_ms, unjudged
from gapscope.analysis.incidents import Incident
from gapscope.analysis.ledger import in_hand, stalls_at_ms
from gapscope.analysis.recent import log_end_ms
from gapscope.app.carry import Cut, plan_cut
from gapscope.app.reading import examine_events
from gapscope.app.watch import saved
from gapscope.app.watch.inbox import Batch, Inbox
from gapscope.app.watch.recent import PlacedRun, RecentLines
from gapscope.app.watch.totals import Tally, Totals
from gapscope.evidence.sources import Evidence
from gapscope.logs import Events
from gapscope.logs.read.limits import MIB
from gapscope.model.health import Health, Limits, Problem, State
from gapscope.model.host_status import HostStatus
from gapscope.model.run import Run
from gapscope.util.arrays import floats
from gapscope.util.errors import GapscopeError
from gapscope.util.memory import trim_heap

LAST_MINUTES = 10  # of which the table shows the causes
_MARGIN_MS = 600_000  # kept before the time that is judged, so that nothing in it lacks its beginning
_NORMAL_MS = 1_800_000  # kept before a slowdown that goes on, or it would become the normal
_MOST_BYTES_AN_HOUR = 32 * MIB
_HOUR_MS = 3_600_000
_SAVE_S = 300  # between two bookmarks. An older one only means that more is read again
_CLOSED = Problem(State.UNKNOWN, "unreadable", "The pipe has closed, so what the prover does now is unknown.")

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
    jobs_in_hand: int | None = None  # the stalled ones too


class WatchedLog:
    def __init__(self, inbox: Inbox, limits: Limits, counts_backlog: bool = True) -> None:
        self.inbox, self._limits, self._counts_backlog = inbox, limits, counts_backlog
        self._recent = RecentLines(inbox.name, int(_MOST_BYTES_AN_HOUR * max(limits.last_ms / _HOUR_MS, 1)))
        self._tally = Tally()
        self._end: tuple[float, float] | None = None  # the last line's time: in the log, and by this clock
        self.snapshot: Snapshot | None = None
        self.is_finished = False
        self._heard = self._news()
        self._saved_s = -inf
        if inbox.key is not None:
            inbox.saved = saved.load((inbox.key, float(limits.last_ms)))
            inbox.loss, inbox.has_stalled_jobs = inbox.saved.loss, inbox.saved.has_stalled_jobs
            self._recent.is_cut_short = inbox.saved.is_cut_short

    @property
    def has_news(self) -> bool:
        """Whether the reader has learnt something since the last pass that no line shows."""
        return self._news() != self._heard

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

    def catch_up(self) -> None:
        """Of a part of what the log held at the start, keep only what its health will need."""
        self._take()
        try:
            self._forget(*self._examine(), inf)
        except Exception:  # the first pass will say what is wrong
            self._recent.forget(None, (), -inf, lambda: None)
        self._tidy()

    def update(self) -> None:
        has_ended, now_s, self._heard = self.inbox.has_ended, self.inbox.clock(), self._news()
        batch = self._take()
        try:
            self.snapshot = self._analyse(batch, now_s, has_ended)
        except Exception as problem:  # one odd log must not end the watch on the others
            why = f"Unexpected {type(problem).__name__}: {problem}. Please report this."
            why = str(problem) if isinstance(problem, GapscopeError) else why
            why = why if self._recent.size_bytes else "The log is empty."
            totals = self.snapshot.totals if self.snapshot else Totals()
            self.snapshot = Snapshot(unjudged(self.inbox.name, why, self._heard[0]), now_s, totals)
            self._recent.forget(None, (), -inf, lambda: None)
        self.is_finished, self.inbox.has_stalled_jobs = has_ended, bool(self.snapshot.health.stalled_jobs)
        self._tidy()

    def save(self) -> None:
        """Leave a bookmark, from which the next watch of this log goes on."""
        inbox = self.inbox
        if inbox.key is None or not (streams := self._recent.saved(inbox.taken_places)):
            return
        self._saved_s = inbox.clock()
        bookmark = replace(
            inbox.saved,
            streams=inbox.saved.streams | streams,
            loss=inbox.loss,
            has_stalled_jobs=inbox.has_stalled_jobs,
            is_cut_short=self._recent.is_cut_short,
        )
        try:
            saved.store((inbox.key, float(self._limits.last_ms)), bookmark)
        except GapscopeError as problem:
            inbox.notes.append(
                f"{str(problem).rstrip('.')}. The next watch will read the whole log; set "
                "XDG_CACHE_HOME to a folder that can be written"
            )

    def close(self) -> None:
        self._take()
        self.save()

    def _news(self) -> tuple[bool | None, str | None]:
        """Whether the prover runs, and why lines of the recent past are missing."""
        status, (lost_s, why) = self.inbox.status, self.inbox.loss or (-inf, None)
        is_recent = self.inbox.clock() - lost_s < self._limits.last_ms / 1000
        return status.is_running if status else None, why if is_recent else None

    def _take(self) -> Batch | None:
        has_started, batch, earlier = self.inbox.has_started, self.inbox.take(), self.inbox.saved.streams
        for name in list(earlier):  # by then the reader has found out whether they fit
            if has_started or (batch and name in batch.streams):
                self._recent.restore(name, earlier.pop(name))
        if batch:
            self._recent.add(batch)
        return batch

    def _tidy(self) -> None:
        if not 0 <= self.inbox.clock() - self._saved_s < _SAVE_S:
            self.save()
        gc.collect()  # a pass's tables refer to each other, and polars keeps every job id while one lives
        _freeze_once()
        trim_heap()

    def _examine(self) -> tuple[Events, list[PlacedRun]]:
        events = self._recent.events()
        return events, self._recent.place(events, examine_events(events, Evidence(facts=self.inbox.facts)))

    def _analyse(self, batch: Batch | None, now_s: float, has_ended: bool) -> Snapshot:
        events, runs = self._examine()
        examined = [run.examined for run in runs]
        last, end_ms, is_first = runs[-1].run, log_end_ms(examined), self._end is None
        last_line_s = self._date_last_line(last, end_ms, batch, now_s)
        silent_s = max(now_s - last_line_s, 0)
        now_ms = end_ms + silent_s * 1000

        is_skipped = not self._counts_backlog and is_first and (not batch or batch.earliest_s == -inf)
        if is_first and not self._recent.is_whole:
            self._tally.since_ms = min(self._recent.whole_since_ms(runs), end_ms)
        uncounted_ms = self._tally.add(runs, now_ms, settles_all=has_ended or is_skipped)
        if is_skipped:
            self._tally.start_from_zero()
        limits = self._limits
        if self._recent.is_cut_short:
            whole_ms = now_ms - self._recent.whole_since_ms(runs) - _MARGIN_MS / 10
            limits = replace(limits, last_ms=float(np.clip(whole_ms, _MARGIN_MS / 10, limits.last_ms)))
        health = judge(self.inbox.name, examined, self._status(last, end_ms, silent_s, now_s), limits)
        if has_ended:
            problems = sorted((*health.problems, _CLOSED), key=lambda each: each.gravity, reverse=True)
            health = replace(health, problems=tuple(problems))
        live = [run for run in runs if not run.run.is_over]
        incidents = [
            replace(incident, instances=())
            for run in live
            for incident in run.examined.incidents_at(now_ms - run.zero_ms)
            if incident.is_open
        ]
        due_ms = (run.zero_ms + at_ms for run in live for at_ms in stalls_at_ms(run.run).tolist())
        snapshot = Snapshot(
            health,
            now_s,
            copy.deepcopy(self._tally.totals),
            incidents,
            _last_shares(runs[-1], now_ms),
            last_line_s - (end_ms - max(run.zero_ms + run.run.end_at_ms for run in runs)) / 1000,
            now_s + 1 + (min((at_ms for at_ms in due_ms if at_ms >= now_ms), default=inf) - now_ms) / 1000,
            sum(int(in_hand(run.run).sum()) for run in live),
        )
        self._forget(events, runs, uncounted_ms)
        return snapshot

    def _forget(self, events: Events, runs: list[PlacedRun], uncounted_ms: float) -> None:
        # The recent past counts back from the last work, so a daemon that hangs keeps the lines that show it.
        worked_ms = max(
            run.zero_ms + np.nanmax(floats(run.run.calls, "start_at_ms"), initial=-inf) for run in runs
        )
        last_ms = float(np.fmax(self._limits.last_ms, worked_ms - uncounted_ms))

        def plan() -> Cut | None:
            incidents = (each for run in runs if not run.run.is_over for each in run.examined.incidents)
            is_slow = any(each.is_open and each.kind == "slowdown" for each in incidents)
            normal_ms = _MARGIN_MS + _NORMAL_MS if is_slow else _MARGIN_MS
            return plan_cut(events, [run.examined for run in runs], last_ms, normal_ms)

        self._recent.forget(events, runs, worked_ms - last_ms - _MARGIN_MS, plan)

    def _status(self, last: Run, end_ms: float, silent_s: float, now_s: float) -> HostStatus:
        """The host's clock is believed unless the lines that were seen to arrive are older by it."""
        now = self._host_now(now_s)
        if last.setup.epoch:
            now = min(now, last.setup.epoch + timedelta(milliseconds=end_ms, seconds=silent_s))
        return HostStatus(self._heard[0], now, silent_s, lost_lines=self._heard[1])

    def _host_now(self, now_s: float) -> datetime:
        return datetime.fromtimestamp(now_s + self.inbox.clock_ahead_s, UTC).replace(tzinfo=None)

    def _date_last_line(self, run: Run, end_ms: float, batch: Batch | None, now_s: float) -> float:
        """By this machine's clock. A line that was seen to arrive is new, whatever its timestamp says."""
        epoch, status = run.setup.epoch, self.inbox.status
        logged_s = end_ms / 1000 + (epoch.replace(tzinfo=UTC).timestamp() if epoch else 0)
        if self._end and (not batch or abs(logged_s - self._end[0]) < 0.01):
            at_s = self._end[1]
        elif batch and batch.earliest_s > -inf:
            is_later = self._end and logged_s > self._end[0]
            at_s = self._end[1] + logged_s - self._end[0] if self._end and is_later else inf
            at_s = min(max(at_s, batch.earliest_s), max(batch.latest_s, batch.earliest_s))
        else:  # the log held it at the start, so it is dated as `check` does
            status = status or HostStatus(None, self._host_now(now_s), 0)
            asked_s = now_s - (self._host_now(now_s) - status.now).total_seconds()
            at_s = asked_s - (present_ms(run, end_ms, status)[0] - end_ms) / 1000
        self._end = logged_s, at_s
        return at_s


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
