"""The saved log, and the record of how far it goes.

New lines go to a working copy, which replaces the log only when a fetch ends well. Each checkpoint ties a
length of that copy to a position on the host, so a fetch that dies anywhere goes on from its last one.
"""

import fcntl
import gzip
import io
import json
import os
import shutil
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from gapscope.remote.pull import lines
from gapscope.remote.pull.packed import unpack
from gapscope.util.errors import GapscopeError
from gapscope.util.guard import refuse_input
from gapscope.util.versioned import read_versioned, validated, write_versioned

FORMAT = "gapscope-fetch"
VERSION = 1
_CHECKED_BYTES = 4096
_claiming = threading.Lock()
Position = TypeVar("Position")


@dataclass(frozen=True)
class Origin:
    """A copy is added to only by a fetch that asks for the same lines."""

    host: str = field(compare=False)  # the key tells machines apart; one machine has many names
    host_key: str
    source: str
    since: str | None
    keep_all: bool

    def __str__(self) -> str:
        options = f" --since {self.since}" if self.since else ""
        if self.keep_all:
            options += " --all"
        return f"{self.source} on {self.host}" + (f", fetched with{options}" if options else "")


@dataclass(frozen=True)
class Checkpoint:
    size_bytes: int = 0
    tail_crc: int = 0
    lines: int = 0
    loose_bytes: int = 0  # after size_bytes: a line that was unfinished on the host, replaced next time
    position: dict[str, Any] = field(default_factory=dict)

    def describes(self, path: Path, may_be_longer: bool = False) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            size_fits = may_be_longer or file.seek(0, os.SEEK_END) == self.size_bytes + self.loose_bytes
            return size_fits and _crc_before(file, self.size_bytes) == self.tail_crc


@dataclass(frozen=True)
class _Record:
    origin: Origin | None = None
    saved: Checkpoint | None = None  # of the log
    partial: Checkpoint | None = None  # of the working copy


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
        self._record_path = path.with_name(f"{path.name}.fetch.json")
        self._remedy = f"Delete it and {path.name}, or choose another -o."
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
        return validated(position, kind, self._record_path, self._remedy) if position else None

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
            size_bytes, _crc_before(self._work, size_bytes), self.lines, 0, position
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

    def publish(self, unfinished_lines: bytes) -> None:
        if not self._partial:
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
                is_same_log = self._read_record().origin in (None, self._origin)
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
        record = self._read_record()
        if (held := record.origin) != self._origin:
            if has_log:
                what = str(held or "something that has no fetch record")
                if what == str(self._origin):
                    what += " as it was under another host key"
                raise _NameTaken(f"{self.path} already holds {what}. Choose another -o, or delete it.")
            return None, None
        saved, partial = record.saved, record.partial
        of_log = next(
            (mark for mark in (saved, partial) if has_log and mark and mark.describes(self.path)), None
        )
        if has_log and not of_log:
            raise _NameTaken(
                f"{self.path} was changed after it was fetched. Choose another -o, or delete it."
            )
        return of_log, partial if partial and partial.describes(self._work_path, may_be_longer=True) else None

    def _read_record(self) -> _Record:
        if not self._record_path.exists():
            return _Record()
        stored = read_versioned(self._record_path, FORMAT, VERSION, self._remedy)
        if stored.get("crc") != _crc_of({key: stored.get(key) for key in asdict(_Record())}):
            raise GapscopeError(f"{self._record_path} is damaged. {self._remedy}")
        return validated(stored, _Record, self._record_path, self._remedy)

    def _write_record(self) -> None:
        record = asdict(_Record(self._origin, self._saved, self._partial))
        write_versioned(self._record_path, FORMAT, VERSION, {**record, "crc": _crc_of(record)}, again=True)


def _crc_of(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())


def _crc_before(file: BinaryIO, end: int) -> int:
    start = file.seek(max(0, end - _CHECKED_BYTES))
    return zlib.crc32(file.read(end - start))
