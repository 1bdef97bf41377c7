"""Splitting a log into runs: one start of the daemon each."""

from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from gapscope.logs import Events, start_kinds
from gapscope.util.arrays import Floats, floats

TIMELINE_KINDS = ("synth_start", "synth_end", "gpu_queue", "gpu_pickup", "gpu_start", "gpu_end")
_WORK_KINDS = (*TIMELINE_KINDS, "ntt_h", "ntt_msm_h", "tail_msm", "hot_path", "prove_returned", "failure")
# Offsets are read before they are printed, so a stalled thread can print an old one.
_MAX_INVERSION_MS = 60_000
_MIN_RESET_MS = 500
_AT_START = np.timedelta64(
    1, "s"
)  # an arrival this close before a start-up line was only stored out of order


class RunLog:
    """The events of one run."""

    def __init__(self, events: Events, first_seq: int, end_seq: int) -> None:
        self.events = events
        self.seqs = range(first_seq, end_seq)
        self.is_last = any(end_seq == daemon.end_seq for daemon in events.daemons)  # of its daemon
        self._rows: dict[str, tuple[int, int]] = {}

    def rows(self, kind: str) -> tuple[int, int]:
        """The first of this run's rows in the whole log's table, and how many there are."""
        if kind not in self._rows:
            self._rows[kind] = self.events.rows(kind, self.seqs.start, self.seqs.stop)
        return self._rows[kind]

    def table(self, kind: str, *columns: str) -> pl.DataFrame:
        return self.events.table(kind, *columns, rows=self.rows(kind))

    def column(self, kind: str, name: str) -> pl.Series:
        return self.events.column(kind, name, self.rows(kind))

    def has(self, *kinds: str) -> bool:
        return any(self.rows(kind)[1] for kind in kinds)

    def numbers(self, kind: str, name: str) -> Floats:
        return floats(self.column(kind, name).to_frame(), name)

    def last(self, kind: str, name: str) -> Any:
        """The last value logged for a field, or None."""
        values = self.column(kind, name)
        if values.has_nulls():  # dropping none costs far more than asking
            values = values.drop_nulls()
        return values[-1] if len(values) else None

    def _last_seq(self, *kinds: str) -> int:
        return max((self.last(kind, "seq") for kind in kinds if self.has(kind)), default=-1)

    def start_error(self) -> pl.DataFrame | None:
        """The line with which the last start gave up, before any work."""
        if not self.has("exit_error"):
            return None
        started, worked = self._last_seq(*start_kinds()), self._last_seq(*_WORK_KINDS, "job_enqueued")
        # With stderr alone no line shows a start, so its error follows the work of the one before.
        is_starting = started > worked or not (started >= 0 or self.events.count("job_enqueued"))
        is_last = self._last_seq("exit_error") > max(started, worked, self._last_seq("gpu_workers"))
        return self.table("exit_error").tail(1) if is_starting and is_last else None

    @property
    def is_over(self) -> bool:
        """A run may open with starts and stops that did no work, so only the last of them counts."""
        if not self.is_last or self._last_seq("daemon_stop") > self._last_seq(*start_kinds()):
            return True
        lacks_engine = self._last_seq("daemon_start") > self._last_seq(
            "engine_start", "job_enqueued", *_WORK_KINDS
        )
        return lacks_engine or self.start_error() is not None

    def epoch_by_arrivals(self) -> datetime | None:
        """The time of offset 0, where no line has both clocks. A job starts no sooner than it arrives."""
        arrivals = self.table("job_enqueued", "job_id", "time").drop_nulls().unique("job_id")
        starts = self.table("synth_start", "job_id", "offset_ms").group_by("job_id").min()
        pairs = arrivals.join(starts, on="job_id")["time", "offset_ms"].rows()
        return max((time - timedelta(milliseconds=offset_ms) for time, offset_ms in pairs), default=None)


def split_runs(events: Events) -> list[RunLog]:
    """Each daemon's runs, one daemon after the other."""
    return [log for first, end, _ in events.daemons for log in runs_of(RunLog(events, first, end))]


def runs_of(log: RunLog) -> list[RunLog]:
    """Starts with no work between them, such as a crash loop's, count with the run that follows."""
    work = np.sort(np.concatenate([log.column(kind, "seq").to_numpy() for kind in _WORK_KINDS]))
    starts = np.sort(np.concatenate([log.column(kind, "seq").to_numpy() for kind in start_kinds()]))
    # A log store may put a line of the engine's first millisecond before the engine's own.
    at_zero = log.column("synth_start", "seq").filter(log.column("synth_start", "offset_ms") == 0).to_numpy()
    engines = log.column("engine_start", "seq").to_numpy()
    follows = np.searchsorted(work, engines)
    engines = engines[follows > 0][np.isin(work[follows[follows > 0] - 1], at_zero)]
    starts = np.setdiff1d(starts, engines)
    cuts = np.sort(np.concatenate([starts, _unannounced_restarts(log, starts)])).astype(np.int64)
    work = np.sort(np.concatenate([work, _arrivals(log).astype(work.dtype)]), kind="stable")
    work_before, first_cut = np.unique(np.searchsorted(work, cuts), return_index=True)
    bounds = [log.seqs.start, *cuts[first_cut[work_before > 0]].tolist(), log.seqs.stop]
    return [RunLog(log.events, first, end) for first, end in pairwise(bounds)]


def _arrivals(log: RunLog) -> Floats:
    """The seqs of the jobs that arrived, which are work in hand if a start follows."""
    arrivals, engines = (log.table(kind, "seq", "time") for kind in ("job_enqueued", "engine_start"))
    times = np.append(engines["time"].to_numpy(), np.datetime64("NaT"))
    following = times[np.searchsorted(engines["seq"], arrivals["seq"])]
    return np.asarray(floats(arrivals, "seq")[~(abs(following - arrivals["time"].to_numpy()) < _AT_START)])


def _unannounced_restarts(log: RunLog, starts: Floats) -> Floats:
    """Where TIMELINE's offset falls back for good with no start-up line, as in a log of stderr alone."""
    seq, offset_ms = (
        np.concatenate([log.column(kind, name).to_numpy() for kind in TIMELINE_KINDS])
        for name in ("seq", "offset_ms")
    )
    order = np.argsort(seq, kind="stable")
    seq, offset_ms = seq[order], offset_ms[order]
    restarts = []
    for after in np.flatnonzero(np.diff(offset_ms) < -_MIN_RESET_MS) + 1:
        # Medians, so that one late or damaged line on either side is no restart.
        was_ms = np.median(offset_ms[max(after - 3, 0) : after])
        now_ms = np.median(offset_ms[after : after + 3])
        reset = was_ms - now_ms > min(_MAX_INVERSION_MS, max(was_ms / 2, _MIN_RESET_MS))
        if reset and np.searchsorted(starts, seq[after - 1]) == np.searchsorted(starts, seq[after]):
            restarts.append(seq[after])
    return np.array(restarts, dtype=np.float64)
