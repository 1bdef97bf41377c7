"""Keep a file's text at hand, so that a report can quote its lines."""

import os
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import zstandard

from gapscope.logs.parse.lines import last_start
from gapscope.logs.read.blocks import Block
from gapscope.logs.read.colour import cleaned, without_colour
from gapscope.logs.read.limits import MIB

# Quoting one line costs one piece, so they are small.
_PIECE_LINES = 2048
# Past this, a plain file is kept open and read again, which saves compressing it.
COPIED_BYTES = 16 * MIB
_CHECKED_BYTES = 512
_CHANGED = "(the file has changed since it was read)"


class _InFile(NamedTuple):
    offset: int
    size: int
    checksum: int


class TextStore:
    """Lines are found by slot, as in `ParsedFile`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._first_indexes: list[int] = []
        self._pieces: list[bytes | _InFile] = []
        self._lines = 0
        self.mended: dict[int, str] = {}

    def add(self, block: Block) -> None:
        self._first_indexes += range(self._lines, self._lines + len(block), _PIECE_LINES)
        self._lines += len(block)
        offset = block.file_offset or 0
        is_in_file = block.file_offset is not None and offset >= COPIED_BYTES and self._is_open()
        compressor, view = zstandard.ZstdCompressor(level=1), memoryview(block.data)
        for start, end in pairwise([*block.starts[::_PIECE_LINES].tolist(), len(view)]):
            piece = view[start:end]
            if is_in_file:
                self._pieces.append(_InFile(offset + start, len(piece), _checksum(piece)))
            else:
                self._pieces.append(compressor.compress(piece))

    def lines(self, slots: Iterable[int], is_whole: bool = False) -> dict[int, str]:
        found, text_of = {}, cleaned if is_whole else _own_text
        for piece, nearby in groupby(
            sorted(slots), lambda slot: bisect_right(self._first_indexes, slot // 2) - 1
        ):
            lines = self._text(self._pieces[piece]).split(b"\n")[:-1]
            for slot in nearby:
                row = slot // 2 - self._first_indexes[piece]
                found[slot] = self.mended.get(slot) or (text_of(lines[row]) if row < len(lines) else _CHANGED)
        return found

    def _is_open(self) -> bool:
        """An open file outlives rotation and deletion. Windows, which has no pread, would forbid both."""
        if self._descriptor is None and hasattr(os, "pread"):
            with suppress(OSError):
                self._descriptor = os.open(self._path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._descriptor)
        return self._descriptor is not None

    def _text(self, piece: bytes | _InFile) -> bytes:
        if isinstance(piece, bytes):
            return zstandard.decompress(piece)
        with suppress(OSError):
            text = os.pread(self._descriptor or 0, piece.size, piece.offset)
            if _checksum(memoryview(text)) == piece.checksum:
                return text
        return b""


def _checksum(text: memoryview) -> int:
    return zlib.crc32(text[-_CHECKED_BYTES:], zlib.crc32(text[:_CHECKED_BYTES]))


def _own_text(raw: bytes) -> str:
    line = without_colour(raw.decode(errors="replace"))
    start = last_start(line)
    return line[start.start() if start else 0 :].strip(" \t\r\0")
