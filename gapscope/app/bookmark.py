"""Where a check left off in a large log, so that the next reads only what `carry` keeps and what is new.

A bookmark is a cache. One that is missing, damaged or of other contents only means a whole reading.
"""

import hashlib
import os
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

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


@dataclass(frozen=True)
class Mark:
    """One file's. It is read as the lines in `packed`, then the file from `offset`.

    A compressed file, such as a fetched log, can be entered only where something was appended to it. So its
    offset is its end, and `packed` has all the lines since the cut too.
    """

    path: str
    offset: int = 0
    digest: str = ""  # of the bytes at its start and just before the offset
    packed: str = ""  # with zlib, in base 64
    is_plain: bool = True

    @cached_property
    def text(self) -> bytes:
        return zlib.decompress(b64decode(self.packed)) if self.packed else b""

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
    gapscope: str  # another release may need other lines
    last_ms: float  # the recent past that it has the lines for
    marks: list[Mark]

    @classmethod
    def of(cls, paths: Sequence[Path], last_ms: float) -> "Bookmark | None":
        """The saved one if it still fits, or else one at the start. None for a pipe or a small log."""
        with suppress(OSError, RuntimeError):  # the latter if the user has no home folder
            if (
                all(path.is_file() for path in paths)
                and sum(path.stat().st_size for path in paths) > LEAST_BYTES
            ):
                fresh = cls(__version__, last_ms, [Mark(str(path.absolute())) for path in paths])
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
            if marks == self.marks:
                return
            self._place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds lines of the log
            write_versioned(self._place, FORMAT, VERSION, asdict(replace(self, marks=marks)), again=True)

    @property
    def _place(self) -> Path:
        """One for a log and its rotations, and for each length of the recent past."""
        live = sorted({os.fsencode(rotation_family(Path(mark.path))) for mark in self.marks})
        name = hashlib.sha256(repr((live, float(self.last_ms))).encode()).hexdigest()[:32]
        return Path(
            os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gapscope", "check", f"{name}.json"
        )

    def _saved(self) -> "Bookmark | None":
        with suppress(GapscopeError, ValueError, zlib.error):
            saved = validated(read_versioned(self._place, FORMAT, VERSION, ""), Bookmark, self._place, "")
            for mark in saved.marks:
                _ = mark.text  # fails here if it is damaged
            return saved
        return None

    def _fits(self, fresh: "Bookmark") -> bool:
        return (
            self.gapscope == fresh.gapscope
            and [mark.path for mark in self.marks] == [mark.path for mark in fresh.marks]
            and all(mark.digest == _digest(mark.path, mark.offset) for mark in self.marks if mark.offset)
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
    packed = b64encode(zlib.compress(text, 1)).decode()
    return Mark(mark.path, offset, _digest(mark.path, offset), packed, mark.is_plain)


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
