"""The saved log.

New lines go to a working copy, which replaces the log only when a fetch ends well. Each checkpoint ties a
length of that copy to a position on the host, so a fetch that dies anywhere goes on from its last one.
"""

import fcntl
import gzip
import io
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from gapscope.remote.pull import lines
from gapscope.remote.pull.packed import unpack
from gapscope.remote.pull.record import (
    SUFFIX,
    Checkpoint,
    Origin,
    Record,
    crc_before,
    read_record,
    remedy_for,
    write_record,
)
from gapscope.util.errors import GapscopeError
from gapscope.util.guard import refuse_input
from gapscope.util.versioned import validated

_claiming = threading.Lock()
Position = TypeVar("Position")


class _NameTaken(GapscopeError):
    """The name belongs to something else."""


@contextmanager
def open_copy(path: Path, origin: Origin, may_rename: bool) -> Iterator["LocalCopy"]:
    """With `may_rename`, a name that is taken gives way to the first numbered one that is not."""
    try:
        with _claiming:
            for number in count(1):
                name = path.name.replace(".log.gz", f"-{number}.log.gz") if number > 1 else path.name
                try:
                    copy = LocalCopy(path.with_name(name), origin)
                    break
                except _NameTaken:
                    if not may_rename:
                        raise
        with closing(copy):
            yield copy
    except OSError as problem:
        reason = problem.strerror or problem
        raise GapscopeError(f"cannot write {path}: {reason}. Make room, or choose another -o.") from problem


class LocalCopy:
    def __init__(self, path: Path, origin: Origin) -> None:
        if path.exists() and not path.is_file():
            raise _NameTaken(
                f"{path} is not a plain file, so a later fetch could not add to it. Choose another -o."
            )
        refuse_input(path)
        self.path, self._origin, self._is_gzip = path, origin, path.suffix == ".gz"
        self._record_path = path.with_name(f"{path.name}{SUFFIX}")
        self.was_running = False  # some fetch has seen the log's prover run
        self._real_path = Path(os.path.realpath(path))
        self._work_path = self._real_path.with_name(f".{self._real_path.name}.part")
        self._real_path.parent.mkdir(parents=True, exist_ok=True)
        self._work = self._lock_working_copy()
        try:
            self._saved, self._partial = self._find_place()
        except BaseException:
            if not self._work_path.stat().st_size:
                self._work_path.unlink()
            self._work.close()
            raise
        self._is_loaded = self._partial is not None
        self._reached = self._partial or self._saved or Checkpoint()
        self.lines_at_start = self._saved.lines if self._saved else 0
        self.has_daemon_lines = self._reached.lines > 0
        self.rewind()
        self._write_record()

    def position_as(self, kind: type[Position]) -> Position | None:
        """None before the first checkpoint."""
        position = self._reached.position
        return (
            validated(position, kind, self._record_path, remedy_for(self._record_path)) if position else None
        )

    def add_text(self, text: bytes) -> None:
        if text:
            self._load()
            self._work.write(gzip.compress(text, compresslevel=1, mtime=0) if self._is_gzip else text)
            self._count(text)

    def add_packed(self, packed: Iterable[bytes]) -> None:
        """Add one gzip member. A gzipped copy takes it as it is, and unpacks it only to check and count."""

        def written() -> Iterator[bytes]:
            for piece in packed:
                self._work.write(piece)
                yield piece

        self._load()
        for text in unpack(written() if self._is_gzip else packed):
            if not self._is_gzip:
                self._work.write(text)
            self._count(text)

    def checkpoint(self, position: dict[str, Any]) -> None:
        if position == self._reached.position and self.lines == self._reached.lines:
            return
        self._load()
        size_bytes = self._work.tell()
        self._reached = self._partial = Checkpoint(
            size_bytes, crc_before(self._work, size_bytes), self.lines, 0, position
        )
        self._work.flush()
        self._write_record()

    def rewind(self) -> None:
        """Drop what was added since the last checkpoint."""
        self.lines = self._reached.lines
        if self._is_loaded:
            self._work.truncate(self._work.seek(self._reached.size_bytes))

    @contextmanager
    def text(self) -> Iterator[io.BufferedIOBase]:
        """A reader of the lines so far."""
        self._load()
        self._work.flush()
        with gzip.open(self._work_path) if self._is_gzip else self._work_path.open("rb") as reader:
            yield reader

    def opening(self, size_bytes: int) -> bytes:
        if not self._is_loaded and not self._saved:
            return b""
        self._work.flush()
        path = self._work_path if self._is_loaded else self._real_path
        with gzip.open(path) if self._is_gzip else path.open("rb") as reader:
            return reader.read(size_bytes)

    def publish(self, unfinished_lines: bytes) -> None:
        if not self._partial:
            self._write_record()
            return
        self.rewind()
        self.add_text(unfinished_lines)
        self._partial = replace(self._reached, loose_bytes=self._work.tell() - self._reached.size_bytes)
        self._work.flush()
        os.fsync(self._work.fileno())
        self._write_record()
        if self._real_path.exists():
            shutil.copymode(self._real_path, self._work_path)
        self._work_path.replace(self._real_path)
        self._saved, self._partial = self._partial, None
        self._write_record()
        self._work.close()
        self.lines = self._reached.lines

    def discard(self) -> None:
        self._partial = None

    def close(self) -> None:
        if self._work.closed:
            return
        if not self._partial:
            self._work_path.unlink(missing_ok=True)
            if not self._saved:
                self._record_path.unlink(missing_ok=True)
        self._work.close()

    def _count(self, text: bytes) -> None:
        self.lines += len(text) - len(text.replace(b"\n", b""))  # three times as fast as count
        self.has_daemon_lines = self.has_daemon_lines or lines.matches(lines.DAEMON, text)

    def _load(self) -> None:
        """Start the working copy from the log, which a fetch that finds nothing new never has to do."""
        if not self._is_loaded:
            if self._saved:
                shutil.copyfile(self._real_path, self._work_path)
            self._is_loaded = True
            self._work.truncate(self._work.seek(self._reached.size_bytes))

    def _lock_working_copy(self) -> BinaryIO:
        while True:
            work = os.fdopen(os.open(self._work_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b")
            try:
                fcntl.flock(work, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                work.close()
                is_same_log = read_record(self._record_path).origin in (None, self._origin)
                error = GapscopeError if is_same_log else _NameTaken
                raise error(
                    f"another fetch is writing {self.path}. Wait for it, or choose another -o."
                ) from None
            if self._work_path.exists() and os.path.samestat(self._work_path.stat(), os.fstat(work.fileno())):
                return work
            work.close()  # its last holder renamed or removed it meanwhile

    def _find_place(self) -> tuple[Checkpoint | None, Checkpoint | None]:
        """The checkpoints of the log and of the working copy, each only if its file bears it out."""
        has_log = self.path.is_file() and self.path.stat().st_size > 0
        record = read_record(self._record_path)
        if (held := record.origin) != self._origin:
            if has_log:
                what = str(held or "something that has no fetch record")
                if what == str(self._origin):
                    what += " as it was under another host key"
                raise _NameTaken(f"{self.path} already holds {what}. Choose another -o, or delete it.")
            return None, None
        saved, partial, self.was_running = record.saved, record.partial, record.was_running
        of_log = next(
            (mark for mark in (saved, partial) if has_log and mark and mark.describes(self.path)), None
        )
        if has_log and not of_log:
            raise _NameTaken(
                f"{self.path} was changed after it was fetched. Choose another -o, or delete it."
            )
        return of_log, partial if partial and partial.describes(self._work_path, may_be_longer=True) else None

    def _write_record(self) -> None:
        write_record(self._record_path, Record(self._origin, self._saved, self._partial, self.was_running))
