"""A watch from start to end. Only the main thread touches the terminal."""

import getpass
import queue
import signal
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.live import Live

from gapscope.app.watch.watcher import Watcher
from gapscope.render.metrics import Metrics, owning
from gapscope.render.watch_table import Changes, live_table
from gapscope.util.errors import GapscopeError
from gapscope.util.text import shown

_TICK_S = 0.25
_REDRAW_S = 1.0
_WRITE_S = 2.0
_WRITE_S_A_LOG = 0.1  # a hundred logs' metrics take a while to format


@dataclass(frozen=True)
class Outputs:
    listen: str | None = None
    textfile: Path | None = None
    as_json: bool = False


class Session:
    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs
        self._questions: queue.SimpleQueue[tuple[str, bool, Future[str]]] = queue.SimpleQueue()
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._live: Live | None = None
        self._last_notes: dict[str, str] = {}
        self._is_stopped = False

    def ask(self, question: str, is_secret: bool) -> str:
        """For a host's thread, which waits here until the main one has put the question."""
        self._questions.put((question, is_secret, answer := Future[str]()))
        return answer.result()

    def run(self, watcher: Watcher) -> None:
        """Until Ctrl-C or SIGTERM, or until every log is a pipe that has closed and nothing is served."""
        outputs, metrics, footer = self._outputs, Metrics(watcher.logs), "Ctrl-C ends the watch."
        with ExitStack() as cleanup:
            if outputs.listen is not None:
                where = f"Metrics are at {cleanup.enter_context(metrics.serving(outputs.listen))}"
                footer = f"{where}  {footer}"
            if outputs.textfile:
                cleanup.enter_context(owning(outputs.textfile))
                metrics.write(outputs.textfile)
            if threading.current_thread() is threading.main_thread():
                cleanup.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, self._stop))
            if sys.stdout.isatty() and not self._console.is_dumb_terminal and not outputs.as_json:
                self._live = cleanup.enter_context(Live(console=self._console, auto_refresh=False))
            elif outputs.listen is not None:
                print(where, file=sys.stderr, flush=True)
            cleanup.enter_context(watcher.running())
            with suppress(KeyboardInterrupt):
                self._loop(watcher, metrics, footer)

    def _stop(self, *_: object) -> None:
        self._is_stopped = True

    def _loop(self, watcher: Watcher, metrics: Metrics, footer: str) -> None:
        logs, changes = watcher.logs, Changes(watcher.logs, self._outputs.as_json)
        drawn_s = written_s = 0.0
        while True:
            is_last = self._is_stopped or (self._outputs.listen is None and all(e.is_finished for e in logs))
            now_s = time.monotonic()
            for log in logs:
                while log.inbox.notes:
                    self._note(log.inbox.name, log.inbox.notes.popleft())
            if not self._live:
                for line in changes.lines():
                    print(line, flush=True)
            elif is_last or now_s - drawn_s >= _REDRAW_S:
                table = live_table(logs, *self._console.size, "" if is_last else footer)
                self._live.update(table, refresh=True)
                drawn_s = now_s
            if is_last or now_s - written_s >= max(_WRITE_S, _WRITE_S_A_LOG * len(logs)):
                self._write(metrics)
                written_s = now_s
            if is_last:
                return
            with suppress(queue.Empty):
                self._put_question(*self._questions.get(timeout=_TICK_S))

    def _write(self, metrics: Metrics) -> None:
        try:
            if self._outputs.textfile:
                metrics.write(self._outputs.textfile)
        except GapscopeError as problem:  # a full disk may pass
            self._note("--textfile", str(problem))

    def _note(self, name: str, text: str) -> None:
        if self._last_notes.get(name) != text:
            self._last_notes[name] = text
            print(shown(f"{name}: note: {text}"), file=sys.stderr, flush=True)

    def _put_question(self, question: str, is_secret: bool, answer: Future[str]) -> None:
        if self._live:
            self._live.update("", refresh=True)
            self._live.stop()
        try:
            if is_secret:
                answer.set_result(getpass.getpass(question, stream=sys.stderr))
            else:
                print(question, end="", file=sys.stderr, flush=True)
                answer.set_result(sys.stdin.readline())
        except EOFError:
            answer.set_result("")
        if self._live:
            self._live.start()
