"""Which log is analysed next. A pass costs tenths of a CPU-second however little is new."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf

from gapscope.app.watch.log import WatchedLog
from gapscope.app.watch.sources import Folders, Reader
from gapscope.app.watch.totals import SETTLE_MS
from gapscope.model.health import Limits

_CORE_SHARE = 0.35  # for the whole process. Only a first pass, a stall and a flood of lines may exceed it
_SAVED_CPU_S = 3.0  # how far the use may run ahead of that share, or be made up for afterwards
_ONE_LOG_SHARE = 0.05
_SOONEST_S, _LATEST_S = 2.0, 15.0  # between passes over new lines, where the CPU time allows
_QUIET_S = 60.0  # with no new line, incidents still grow old
_REST_S = 0.2
_LOOK_S = 5.0  # between two looks for new logs in the folders


class Watcher:
    def __init__(
        self,
        readers: Sequence[Reader],
        limits: Limits,
        counts_backlog: bool = True,
        folders: Folders | None = None,
    ) -> None:
        self._readers, self._limits, self._folders = list(readers), limits, folders
        self.logs = [WatchedLog(reader.inbox, limits, counts_backlog) for reader in readers]
        self._cost_s = dict.fromkeys(self.logs, 0.0)
        self._credit_s = _SAVED_CPU_S
        self._has_just_caught_up = False

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        for reader in self._readers:
            threading.Thread(target=reader.run, args=(stop,), daemon=True).start()
        (analyser := threading.Thread(target=self._run, args=(stop,), daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            for reader in self._readers:
                reader.inbox.close()
            analyser.join()  # Python must not exit under a thread that is inside polars
            for log in self.logs:
                log.close()

    def step(self) -> bool:
        """Analyse the log that most needs it, if any does."""
        ready = [log for log in self.logs if log.inbox.has_started and not log.is_finished]
        behind = next((log for log in self.logs if not log.inbox.has_started and log.inbox.is_full), None)
        waits = {log: self._urgent_in_s(log) for log in ready}
        # Reading a long log takes all the credit, so the others get every second turn meanwhile.
        if min(waits.values(), default=inf) > 0 and (self._has_just_caught_up or self._credit_s > 0):
            waits = {log: self._routine_in_s(log) for log in ready}
        log = min(waits, key=waits.__getitem__, default=None)
        self._has_just_caught_up = False
        if log is None or waits[log] > 0:
            if behind:
                behind.catch_up()
                self._has_just_caught_up = True
            return self._has_just_caught_up
        began_s = time.process_time()
        is_first = log.snapshot is None  # which may also load libraries
        log.update()
        self._cost_s[log] = 0 if is_first else time.process_time() - began_s
        return True

    def spend(self, elapsed_s: float, cpu_s: float) -> None:
        self._credit_s = max(
            -_SAVED_CPU_S, min(self._credit_s + _CORE_SHARE * elapsed_s - cpu_s, _SAVED_CPU_S)
        )

    def _run(self, stop: threading.Event) -> None:
        then = time.monotonic(), time.process_time()
        looked_s = then[0]
        while not stop.wait(0 if self.step() else _REST_S):
            if then[0] - looked_s >= _LOOK_S:
                looked_s = then[0]
                self._follow_new_logs(stop)
            now = time.monotonic(), time.process_time()
            self.spend(now[0] - then[0], now[1] - then[1])
            then = now

    def _follow_new_logs(self, stop: threading.Event) -> None:
        for reader in self._folders.new_readers() if self._folders else ():
            log = WatchedLog(reader.inbox, self._limits)
            self._cost_s[log] = 0.0
            self._readers.append(reader)
            self.logs.append(log)
            threading.Thread(target=reader.run, args=(stop,), daemon=True).start()

    def _urgent_in_s(self, log: WatchedLog) -> float:
        inbox, snapshot = log.inbox, log.snapshot
        if snapshot is None or inbox.has_ended or log.has_news:
            return 0
        if inbox.is_full:
            return min(snapshot.at_s - inbox.clock(), 0) / 1000  # the longest waiting, after any stall
        return inf if inbox.problem else snapshot.stall_due_s - inbox.clock()

    def _routine_in_s(self, log: WatchedLog) -> float:
        inbox, snapshot = log.inbox, log.snapshot
        assert snapshot
        is_settling = snapshot.at_s - (snapshot.last_line_s or -inf) <= SETTLE_MS / 1000
        if inbox.problem and not inbox.has_lines:
            return inf
        gap_s = _SOONEST_S if inbox.has_lines else SETTLE_MS / 1000 + 1 if is_settling else _QUIET_S
        rest_s = min(self._cost_s[log] / _ONE_LOG_SHARE, _LATEST_S)
        waited_s = inbox.clock() - snapshot.at_s
        return max(gap_s, rest_s) - waited_s if waited_s >= 0 else 0
