"""Following a log over SSH, and this machine's journal and containers, by asking as `fetch` does."""

import io
import math
import os
import random
import re
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from gapscope.app import bookmark
from gapscope.app.watch.inbox import BACKLOG_BYTES, PIECE_BYTES, Inbox, Packed
from gapscope.remote.host import known_locations, named_source
from gapscope.remote.pull import lines
from gapscope.remote.pull.discover import discover
from gapscope.remote.pull.facts import ask_facts
from gapscope.remote.pull.files import Files
from gapscope.remote.pull.last_line import last_line_at
from gapscope.remote.pull.local_copy import Position
from gapscope.remote.pull.packed import unpack
from gapscope.remote.pull.source import Source, Transfer
from gapscope.remote.pull.status import OPENING_BYTES, ask_prover
from gapscope.remote.request import Request
from gapscope.remote.ssh.connection import Connector
from gapscope.remote.ssh.shell import Shell, Word, raise_if_failed
from gapscope.remote.ssh.ssh_config import resolve
from gapscope.remote.target import Target
from gapscope.remote.user import User
from gapscope.util.errors import GapscopeError

POLL_S = 5.0
STATUS_S = 15.0  # between two questions about the prover's process
FIRST_RETRY_S = 1.0
_LAST_RETRY_S = 60.0
_FETCH_AGAIN = re.compile(
    r" Fetch again to resume\.| Try again\.|; (fetch more often|to have all in order).*"
)


class _InboxCopy:
    """Stands in for fetch's saved copy. Lines go on only at a checkpoint, so a dropped link repeats none."""

    path = Path("the log")

    def __init__(self, inbox: Inbox, stream: str) -> None:
        self._inbox, self._stream = inbox, stream
        self._position = inbox.resume(stream) or {}
        kept = bookmark.unpack(saved.packed) if (saved := inbox.saved.streams.get(stream)) else b""
        self._pending, self._recent = Packed(), Packed()
        self._recent.add(kept)
        self.lines = self._sure_lines = kept.count(b"\n")
        self.opening = kept[:OPENING_BYTES]

    def position_as(self, kind: type[Position]) -> Position | None:
        return msgspec.convert(self._position, kind) if self._position else None

    def add_text(self, text: bytes) -> None:
        self._pending.add(text)
        self.lines += text.count(b"\n")

    def add_packed(self, packed: Iterable[bytes]) -> None:
        for text in unpack(packed):
            self.add_text(text)

    def checkpoint(self, position: dict[str, Any]) -> None:
        for piece in self._pending.pieces():
            self._inbox.add(piece, self._stream)
            self.opening += piece[: OPENING_BYTES - len(self.opening)]
        self._recent.extend(self._pending)
        self._recent.keep_last(BACKLOG_BYTES // 2)
        self._position, self._sure_lines = msgspec.to_builtins(position), self.lines
        self._inbox.reached(self._stream, self._position)
        self.rewind()

    def rewind(self) -> None:
        self._pending, self.lines = Packed(), self._sure_lines

    @contextmanager
    def text(self) -> Iterator[io.BufferedIOBase]:
        yield io.BytesIO(self._recent.text() + self._pending.text())


class _LocalShell(Shell):
    """Runs the same functions on this machine."""

    def __init__(self) -> None:
        self._script = (files("gapscope.remote") / "host.sh").read_bytes()

    def stream(self, function: str, *arguments: Word, patience_s: int = 0) -> Iterator[bytes]:
        words = (str(word) if isinstance(word, int) else os.fsdecode(word) for word in arguments)
        command = [b"sh", b"-c", self._script + os.fsencode(shlex.join([function, *words]))]
        with tempfile.TemporaryFile() as said:
            with subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=said
            ) as sh:
                assert sh.stdout
                while piece := sh.stdout.read(PIECE_BYTES):
                    yield piece
            said.seek(0)
            raise_if_failed(said.read()[-1000:].decode(errors="replace").split("\n"), str(sh.returncode))


class HostReader:
    """With no target it reads this machine's journal or container."""

    def __init__(self, target: Target | None, request: Request, user: User, inbox: Inbox, delay_s: float = 0):
        self.inbox, self._target, self._request, self._delay_s = inbox, target, request, delay_s
        self._source = named_source(target or Target("localhost"), request)
        self._copies: dict[Source, _InboxCopy] = {}
        self._user, self._answers = user, dict[str, str]()
        self._retry_s = FIRST_RETRY_S
        self._asked_s, self._dated_lines = -math.inf, 0
        inbox.key = target, request.ssh.port, request.ssh.config, request.unit, request.container
        self._has_asked_facts = False

    def run(self, stop: threading.Event) -> None:
        wait_s, ask = self._delay_s, self._user.ask and self._ask_and_remember
        while not stop.wait(wait_s):
            try:
                with self._shell(ask) as shell:
                    self._follow(shell, stop)
            except GapscopeError as problem:
                text = _FETCH_AGAIN.sub("", str(problem))
                self.inbox.problem = text[0].upper() + text[1:]
            except Exception as problem:  # an odd answer from a host must not end the watch on it
                self.inbox.problem = f"Unexpected {type(problem).__name__}: {problem}. Please report this."
            # Nobody may be at the terminal later, and a password that never worked is not tried again.
            ask = self._answer_again if ask and self.inbox.has_started else None
            wait_s = self._retry_s * random.uniform(0.75, 1)
            self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S)

    def _ask_and_remember(self, question: str, is_secret: bool) -> str:
        assert self._user.ask
        answer = self._user.ask(question, is_secret)
        if question.startswith("sudo "):  # the login keeps its own
            self._answers[question] = answer
        return answer

    def _answer_again(self, question: str, is_secret: bool) -> str:
        if question not in self._answers:
            raise GapscopeError("the host asks a question that needs an answer. Start the watch again.")
        return self._answers[question]

    @contextmanager
    def _shell(self, ask: Callable[[str, bool], str] | None) -> Iterator[Shell]:
        if self._target is None:
            yield _LocalShell()
            return
        inbox, user, config = (
            self.inbox,
            replace(self._user, ask=ask),
            resolve(self._target, self._request.ssh),
        )
        with Connector(self._request.ssh, user, self._note).connect(config) as transport:
            shell = Shell(transport, config)
            shell.start(self._request.sudo, user)
            if not self._source:
                host_key = transport.get_remote_server_key().fingerprint
                known = [inbox.saved.location, *known_locations(self._target, self._request, host_key)]
                self._source = discover(shell, self._note, list(dict.fromkeys(filter(None, known))))
                inbox.saved.location = self._source.location
            yield shell

    def _follow(self, shell: Shell, stop: threading.Event) -> None:
        labels = {source.label for source in self._streams()}
        for other_log in self.inbox.saved.streams.keys() - labels:
            self.inbox.start_afresh(other_log, is_new_log=True)
        while True:
            for source in self._streams():
                self._pull(source, shell)
            if not 0 <= self.inbox.clock() - self._asked_s < STATUS_S:
                self._ask_status(shell)
            self.inbox.caught_up()
            self._retry_s = FIRST_RETRY_S
            if stop.wait(POLL_S):
                return

    def _ask_status(self, shell: Shell) -> None:
        assert self._source
        inbox, copies = self.inbox, list(self._copies.values())
        opening = b"".join(copy.opening for copy in copies)
        prover = ask_prover(shell, self._source, opening, inbox.saved.was_running)
        if prover.status.lost_lines:
            inbox.note_loss(prover.status.lost_lines, goes_on=True)
        line_at = inbox.status.prover_line_at if inbox.status else None
        count = sum(copy.lines for copy in copies)
        if not prover.is_cuzk and (count != self._dated_lines or not line_at):  # the search can be long
            line_at, self._dated_lines = last_line_at(shell, self._source, copies[-1]), count
        inbox.tell_status(replace(prover.status, prover_line_at=line_at))
        self._asked_s = inbox.clock()
        inbox.saved.was_running |= prover.status.is_running is True
        if self._target and not self._has_asked_facts:
            self._has_asked_facts = True  # a hung nvidia-smi must not hold up every poll
            with suppress(GapscopeError):  # they only narrow the estimates
                inbox.facts = ask_facts(shell, self._target.host, None, lambda _: None, prover.processes)

    def _streams(self) -> list[Source]:
        """Two files are read apart, so that their lines can be merged by time."""
        assert self._source
        if isinstance(self._source, Files) and not self._source.open_as:
            return [Files((pattern,)) for pattern in self._source.patterns]
        return [self._source]

    def _pull(self, source: Source, shell: Shell) -> None:
        if source not in self._copies:
            self._copies[source] = _InboxCopy(self.inbox, source.label)
        (copy := self._copies[source]).rewind()
        source.pull(Transfer(shell, copy, lines.USEFUL, None, self._note, self._note_loss, lambda _: None))

    def _note(self, text: str) -> None:
        self.inbox.notes.append(_for_a_watch(text))

    def _note_loss(self, text: str) -> None:
        self.inbox.note_loss(_for_a_watch(text))


def _for_a_watch(note: str) -> str:
    return _FETCH_AGAIN.sub("", note).replace("fetch", "reading")
