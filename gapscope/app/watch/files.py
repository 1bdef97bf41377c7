"""Following files and pipes on this machine."""

import os
import stat
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gapscope.app.watch.inbox import BACKLOG_BYTES, PIECE_BYTES, Inbox
from gapscope.logs.read.paths import STDIN, name_of

POLL_S = 1.0
_KNOWN_BYTES = 1024


class FollowedFile:
    """A file is known by the bytes that were read last, so a copy of it is never read twice."""

    def __init__(self, path: Path, inbox: Inbox) -> None:
        self._path, self._inbox = path, inbox
        self._file: int | None = None
        self._offset, self._known = 0, b""

    def poll(self) -> None:
        """Hand on what is new. Raises OSError while nothing can be read under the name."""
        if self._file is None:
            self._file = self._open_at_backlog()
        if not self._fits(self._file):
            self._start_over()
        self._read(self._file)
        # After a rename the daemon writes on to the old file, until it has been told of the new one.
        try:
            named, held = self._path.stat(), os.fstat(self._file)
        except FileNotFoundError:
            if os.fstat(self._file).st_nlink:
                return
            raise
        if named.st_size and not os.path.samestat(named, held):
            old, self._file = self._file, _open(self._path)
            self._read(old)
            os.close(old)
            if not self._fits(self._file):
                self._offset, self._known = 0, b""
            self._read(self._file)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _open_at_backlog(self) -> int:
        file = _open(self._path)
        if (start := os.fstat(file).st_size - BACKLOG_BYTES) > 0:
            self._offset = start + os.pread(file, PIECE_BYTES, start).find(b"\n") + 1
        return file

    def _fits(self, file: int) -> bool:
        return os.pread(file, len(self._known), self._offset - len(self._known)) == self._known

    def _read(self, file: int) -> None:
        written_s = None if self._inbox.has_started else os.fstat(file).st_mtime
        while piece := os.pread(file, PIECE_BYTES, self._offset):
            # A writer that keeps its place in a truncated file leaves NULs before its next line.
            is_opening = not self._known.strip(b"\0")
            self._offset, self._known = self._offset + len(piece), (self._known + piece)[-_KNOWN_BYTES:]
            self._inbox.add(piece.lstrip(b"\0") if is_opening else piece, str(self._path), written_s)

    def _start_over(self) -> None:
        """The file was truncated. copytruncate leaves its last lines in a copy beside it."""
        if not any(map(self._read_on_in, self._neighbours())):
            self._inbox.notes.append(
                f"{name_of(self._path)} was truncated and no copy was found, so any lines written just "
                "before that are missing"
            )
        self._offset, self._known = 0, b""

    def _neighbours(self) -> list[Path]:
        stem = self._path.name.partition(".")[0]
        return [each for each in self._path.parent.iterdir() if each.name.startswith(stem) and each.is_file()]

    def _read_on_in(self, path: Path) -> bool:
        with suppress(OSError), path.open("rb") as copy:
            if self._fits(copy.fileno()):
                self._read(copy.fileno())
                return True
        return False


def _open(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


class FileReader:
    """One daemon's file, or its two streams' files."""

    def __init__(self, paths: Sequence[Path], inbox: Inbox) -> None:
        self.inbox = inbox
        self._files = {path: FollowedFile(path, inbox) for path in paths}

    def poll(self) -> None:
        for path, file in self._files.items():
            try:
                file.poll()
            except OSError as problem:
                self.inbox.problem = f"Cannot read {name_of(path)}: {problem.strerror or problem}."
                return
        self.inbox.caught_up()

    def run(self, stop: threading.Event) -> None:
        self.poll()
        while not stop.wait(POLL_S):
            self.poll()
        self.close()

    def close(self) -> None:
        for file in self._files.values():
            file.close()


def is_pipe(path: Path) -> bool:
    return path == STDIN or stat.S_ISFIFO(path.stat().st_mode)


class PipeReader:
    def __init__(self, path: Path, inbox: Inbox) -> None:
        self._path, self.inbox = path, inbox

    def run(self, stop: threading.Event) -> None:
        inbox = self.inbox
        inbox.caught_up()
        try:
            # Not sys.stdin: a thread that waits in a buffered reader keeps Python from exiting.
            pipe = 0 if self._path == STDIN else os.open(self._path, os.O_RDONLY)
            while not stop.is_set() and (piece := os.read(pipe, PIECE_BYTES)):
                inbox.caught_up()
                inbox.add(piece)
        except OSError as problem:
            inbox.problem = f"Cannot read {name_of(self._path)}: {problem.strerror or problem}."
        inbox.add(b"\n")
        inbox.has_ended = True
