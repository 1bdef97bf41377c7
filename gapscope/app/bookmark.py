"""Where a check left off in a large log, so that the next reads only what `carry` keeps and what is new.

A bookmark is a cache. One that is missing, damaged or of other contents only means a whole reading.
"""

import hashlib
import os
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import zstandard

from gapscope import __version__
from gapscope.app.carry import Cut
from gapscope.logs import Events, read_events, read_texts
from gapscope.logs.read.limits import MIB
from gapscope.logs.read.paths import cannot_read, name_of, rotation_family
from gapscope.util.errors import GapscopeError
from gapscope.util.opener import Opened, opened, stored_chunks
from gapscope.util.versioned import read_versioned, validated, write_versioned

FORMAT, VERSION = "gapscope-bookmark", 1
LEAST_BYTES = 2 * MIB  # a smaller log, even a compressed one, costs little more than starting the program
_SAMPLED_BYTES = 4096
_LEAST_GAIN = 0.25  # of a mark's own lines; packing them anew for less would cost more than it saves

Stored = TypeVar("Stored")


def pack(text: bytes) -> str:
    return b64encode(zstandard.ZstdCompressor(1, write_checksum=True).compress(text)).decode()


def unpack(packed: str) -> bytes:
    """Raises ValueError if it is damaged."""
    try:
        return zstandard.decompress(b64decode(packed)) if packed else b""
    except zstandard.ZstdError as problem:
        raise ValueError(problem) from problem


def load(command: str, key: object, kind: type[Stored]) -> Stored | None:
    """What `store` left, if this release did; another may need other lines."""
    with suppress(GapscopeError, RuntimeError):  # the latter if the user has no home folder
        stored = read_versioned(place := _place(command, key), FORMAT, VERSION, "")
        if stored.get("gapscope") == __version__:
            return validated(stored, kind, place, "")
    return None


def store(command: str, key: object, bookmark: Any) -> None:
    try:
        (place := _place(command, key)).parent.mkdir(0o700, parents=True, exist_ok=True)  # it holds log lines
    except (OSError, RuntimeError) as problem:
        raise GapscopeError(f"cannot make a folder for bookmarks: {problem}") from problem
    write_versioned(place, FORMAT, VERSION, {"gapscope": __version__, **asdict(bookmark)}, again=True)


def _place(command: str, key: object) -> Path:
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    return Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gapscope", command, f"{name}.json"
    )


@dataclass(frozen=True)
class Mark:
    """One file's. It is read as the lines in `packed`, then the file from `offset`.

    A compressed file, such as a fetched log, can be entered only where something was appended to it. So its
    offset is its end, and `packed` has all the lines since the cut too.
    """

    path: str
    offset: int = 0
    digest: str = ""  # of the bytes at its start and just before the offset
    packed: str = ""
    is_plain: bool = True

    @cached_property
    def text(self) -> bytes:
        return unpack(self.packed)

    def pieces(self) -> Iterator[bytes]:
        if self.text:
            yield self.text
        try:
            with Path(self.path).open("rb") as file:
                file.seek(self.offset)
                if self.is_plain:
                    yield from stored_chunks(file)
                else:
                    rest = Opened(Path(self.path), name_of(Path(self.path)), stored_chunks(file))
                    yield from rest.utf8_chunks()
                    rest.require_whole()
        except OSError as problem:
            raise cannot_read(Path(self.path), problem) from problem


@dataclass(frozen=True)
class Bookmark:
    last_ms: float  # the recent past that it has the lines for
    marks: list[Mark]

    @classmethod
    def of(cls, paths: Sequence[Path], last_ms: float) -> "Bookmark | None":
        """The saved one if it still fits, or else one at the start. None for a pipe or a small log."""
        with suppress(OSError):
            if (
                all(path.is_file() for path in paths)
                and sum(path.stat().st_size for path in paths) > LEAST_BYTES
            ):
                fresh = cls(last_ms, [Mark(str(path.absolute())) for path in paths])
                saved = fresh._saved()
                return saved if saved and saved._fits(fresh) else fresh
        return None

    def read(self, paths: Sequence[Path]) -> Events:
        if not any(mark.offset for mark in self.marks):
            return read_events(paths)
        return read_texts(
            {name_of(path): mark.pieces() for path, mark in zip(paths, self.marks, strict=True)}
        )

    def save(self, paths: Sequence[Path], events: Events, cut: Cut) -> None:
        """Moved on to a cut in the events that `read` gave."""
        with suppress(OSError, GapscopeError):
            marks = list(self.marks)
            for row, path in enumerate(paths):
                if name_of(path) in events.sources:
                    source = events.sources.index(name_of(path))
                    carried = cut.carried["line"].filter(cut.carried["source"] == source)
                    marks[row] = _moved(marks[row], cut.first_lines[source], sorted(carried))
            if marks != self.marks:
                store("check", self._key, replace(self, marks=marks))

    @property
    def _key(self) -> object:
        """One for a log and its rotations, and for each length of the recent past."""
        live = sorted({os.fsencode(rotation_family(Path(mark.path))) for mark in self.marks})
        return live, float(self.last_ms)

    def _saved(self) -> "Bookmark | None":
        with suppress(ValueError):
            if saved := load("check", self._key, Bookmark):
                for mark in saved.marks:
                    _ = mark.text  # fails here if it is damaged
            return saved
        return None

    def _fits(self, fresh: "Bookmark") -> bool:
        return [mark.path for mark in self.marks] == [mark.path for mark in fresh.marks] and all(
            mark.digest == _digest(mark.path, mark.offset) for mark in self.marks if mark.offset
        )


def _digest(path: str, offset: int) -> str:
    with Path(path).open("rb") as file:
        head = file.read(min(offset, _SAMPLED_BYTES))
        file.seek(max(offset - _SAMPLED_BYTES, 0))
        return hashlib.sha256(head + file.read(min(offset, _SAMPLED_BYTES))).hexdigest()


def _moved(mark: Mark, first_line: int, carried_lines: list[int]) -> Mark:
    """Lines count as the mark reads the file."""
    path = Path(mark.path)
    with opened(path, "") as file:
        mark = replace(mark, is_plain=file.is_verbatim)
    size = path.stat().st_size
    text, cut_bytes, rest = _lines_before(mark.pieces(), first_line, carried_lines)
    if mark.is_plain:
        offset = mark.offset + cut_bytes - len(mark.text)
    elif cut_bytes - len(text) > _LEAST_GAIN * len(mark.text):
        text, offset = b"".join([text, *rest]), size
    else:
        return mark
    if offset < mark.offset or not (mark.is_plain or path.stat().st_size == size):
        return mark
    return Mark(mark.path, offset, _digest(mark.path, offset), pack(text), mark.is_plain)


def _lines_before(
    chunks: Iterator[bytes], first_line: int, wanted: list[int]
) -> tuple[bytes, int, Iterator[bytes]]:
    """The wanted lines, the number of bytes before `first_line`, and the text from there on."""
    found, held, line, done_bytes = list[bytes](), b"", 1, 0
    for chunk in chunks:
        text = held + chunk
        starts = np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1)
        starts = starts[: first_line - line + 1]
        rows = [each - line for each in wanted if line <= each < line + len(starts) - 1]
        found += [text[starts[row] : starts[row + 1]] for row in rows]
        held, line, done_bytes = text[starts[-1] :], line + len(starts) - 1, done_bytes + int(starts[-1])
        if line == first_line:
            break
    return b"".join(found), done_bytes, chain([held], chunks)
