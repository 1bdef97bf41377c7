"""Following files and pipes on this machine."""

import os
import re
import stat
import threading
from collections.abc import Container, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from gapscope.app.rotations import rotations_of
from gapscope.app.watch.inbox import PIECE_BYTES, Inbox
from gapscope.logs.read.paths import STDIN, name_of, rotation_family
from gapscope.logs.read.rotated import rotated_name
from gapscope.model.host_status import HostStatus
from gapscope.remote.pull.startup import START_LINE
from gapscope.util.errors import GapscopeError
from gapscope.util.opener import opened

POLL_S = 1.0
_KNOWN_BYTES = 1024
_HOLD_S = 600  # for how long a deleted file is watched for more lines


class FollowedFile:
    """A file is known by the bytes that were read last, so a copy of it is never read twice."""

    def __init__(self, path: Path, inbox: Inbox, follows_dates: bool = False) -> None:
        """With `follows_dates`, cuzk-20260314.log takes over from cuzk-20260313.log."""
        self._path, self._inbox, self._follows_dates = path, inbox, follows_dates
        self._stream = name_of(rotation_family(path) if follows_dates else path)
        self._written_s: float | None = None
        self._file: int | None = None
        self._offset, self._known = 0, b""
        self._left: tuple[int, int] | None = None  # the file that was followed before, and its size then

    def poll(self) -> None:
        """Hand on what is new. Raises OSError while nothing can be read under the name."""
        if self._file is None:
            self._file = _open(self._path)
            if position := self._inbox.resume(self._stream):
                self._offset, self._known = position["offset"], position["known"].encode("latin-1")
                self._written_s = position["written_s"]
            if not self._known:
                self._read_rotations(self._rotations())
        if not self._fits(self._file):
            self._start_over(self._file)
        self._read(self._file)
        if self._left and (size := os.fstat(self._left[0]).st_size) > self._left[1]:
            self._left = self._left[0], size
            self._inbox.note_loss(
                f"a file that was rotated away from {name_of(self._path)} is still being written, and those "
                "lines are missing; restart its writer, and rotate the log with copytruncate",
                goes_on=True,
            )
        if self._follows_dates:
            self._path = self._next_by_date() or self._path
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
            self._forget_left()
            self._left = old, self._offset
            if not self._fits(self._file):
                self._offset, self._known = 0, b""
            self._read(self._file)
        # The old file's room on the disk is not freed while it is held.
        if self._left and not os.fstat(self._left[0]).st_nlink and self._age_s(self._left[0]) > _HOLD_S:
            self._forget_left()

    def age_s(self) -> float | None:
        """Since it was last written."""
        return None if self._written_s is None else max(self._inbox.clock() - self._written_s, 0)

    def close(self) -> None:
        self._forget_left()
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _age_s(self, file: int) -> float:
        return max(self._inbox.clock() - os.fstat(file).st_mtime, 0)

    def _forget_left(self) -> None:
        if self._left:
            os.close(self._left[0])
            self._left = None

    def _next_by_date(self) -> Path | None:
        own = rotated_name(self._path.name)
        later = {
            name.date: path
            for path in self._neighbours()
            if (name := rotated_name(path.name)).live == own.live
            and name.date > own.date
            and not name.is_packed
            and path.stat().st_size
        }
        return later[min(later)] if later else None

    def _fits(self, file: int) -> bool:
        return os.pread(file, len(self._known), self._offset - len(self._known)) == self._known

    def _read(self, file: int) -> None:
        if (status := os.fstat(file)).st_size:
            self._written_s = status.st_mtime
        while piece := os.pread(file, PIECE_BYTES, self._offset):
            self._add(piece)

    def _add(self, piece: bytes) -> None:
        # A writer that keeps its place in a truncated file leaves NULs before its next line.
        is_opening = not self._known.strip(b"\0")
        self._offset, self._known = self._offset + len(piece), (self._known + piece)[-_KNOWN_BYTES:]
        written_s = None if self._inbox.has_started else self._written_s
        self._inbox.add(piece.lstrip(b"\0") if is_opening else piece, self._stream, written_s)
        known = self._known.decode("latin-1")
        self._inbox.reached(
            self._stream, {"offset": self._offset, "known": known, "written_s": self._written_s}
        )

    def _start_over(self, file: int) -> None:
        """It was truncated, or rotated while no watch ran. Its last lines may be in a copy beside it."""
        rotations = self._rotations()
        others = [path for path in self._neighbours() if path not in (*rotations, self._path)]
        if copy := next(filter(self._read_on_in, [*reversed(rotations), *others]), None):
            self._read_rotations(rotations[rotations.index(copy) + 1 :] if copy in rotations else [])
            return
        # A prover that is started with > empties its log itself, and all of its own lines are there.
        is_restart = re.search(START_LINE, os.pread(file, _KNOWN_BYTES, 0)) is not None
        if not is_restart:
            self._inbox.note_loss(
                f"{name_of(self._path)} was truncated or replaced and no copy was found, so any lines "
                "written just before that are missing"
            )
        self._inbox.start_afresh(self._stream, is_new_log=is_restart)
        self._read_rotations([path for path in rotations if path.stat().st_mtime > (self._written_s or 0)])

    def _rotations(self) -> list[Path]:
        return rotations_of(self._path, self._follows_dates)

    def _neighbours(self) -> list[Path]:
        stem = rotated_name(self._path.name).live.partition(".")[0]
        return [each for each in self._path.parent.iterdir() if each.name.startswith(stem) and each.is_file()]

    def _read_rotations(self, paths: list[Path]) -> None:
        """Each from its start; and so is the next file after them."""
        for path in paths:
            self._offset, self._known = 0, b""
            if not self._read_on_in(path):
                self._inbox.notes.append(f"left out {name_of(path)}, which cannot be read")
        self._offset, self._known = 0, b""

    def _read_on_in(self, path: Path) -> bool:
        """Only if it has the bytes that were read last. It may be compressed."""
        skipped_bytes, last = 0, b""
        with suppress(OSError, GapscopeError), opened(path, "") as copy:
            chunks, rest = copy.utf8_chunks(), b""
            while skipped_bytes < self._offset and (chunk := next(chunks, None)) is not None:
                head, rest = chunk[: self._offset - skipped_bytes], chunk[self._offset - skipped_bytes :]
                skipped_bytes, last = skipped_bytes + len(head), (last + head[-_KNOWN_BYTES:])[-_KNOWN_BYTES:]
            if (skipped_bytes, last) != (self._offset, self._known):
                return False
            self._written_s = path.stat().st_mtime
            for chunk in chain([rest], chunks):
                for start in range(0, len(chunk), PIECE_BYTES):
                    self._add(chunk[start : start + PIECE_BYTES])
            return True
        return False


def _open(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


class FileReader:
    """One daemon's file, or its two streams' files."""

    def __init__(self, paths: Sequence[Path], inbox: Inbox, dated: Container[Path] = ()) -> None:
        """Each of `dated` gives way to a file that has a later date in its name."""
        self.inbox, self.paths = inbox, paths
        self._files = {path: FollowedFile(path, inbox, path in dated) for path in paths}

    def poll(self) -> None:
        for path, file in self._files.items():
            try:
                file.poll()
            except OSError as problem:
                self.inbox.problem = f"Cannot read {name_of(path)}: {problem.strerror or problem}."
                return
        ages_s = [age_s for file in self._files.values() if (age_s := file.age_s()) is not None]
        now = datetime.fromtimestamp(self.inbox.clock(), UTC).replace(tzinfo=None)
        self.inbox.tell_status(HostStatus(None, now, min(ages_s, default=None)))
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
