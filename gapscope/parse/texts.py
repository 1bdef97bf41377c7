"""Keep a file's text, compressed, so that a report can quote its lines."""

from bisect import bisect_right
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby

import numpy as np
import zstandard

from gapscope.ingest.blocks import Block
from gapscope.ingest.colour import without_colour
from gapscope.parse.lines import last_start

# Quoting one line costs one piece, so they are small.
_PIECE_LINES = 2048


class TextStore:
    """Lines are found by slot, as in `ParsedFile`."""

    def __init__(self) -> None:
        self._first_indexes: list[int] = []
        self._pieces: list[bytes] = []
        self._pending: Future[None] | None = None
        self.mended: dict[int, str] = {}

    def add(self, block: Block, first_index: int, pool: ThreadPoolExecutor) -> None:
        self._wait()
        self._first_indexes += range(first_index, first_index + len(block), _PIECE_LINES)
        self._pending = pool.submit(self._compress, block.data, block.starts[::_PIECE_LINES].tolist())

    def lines(self, slots: Iterable[int]) -> dict[int, str]:
        self._wait()
        found = {}
        for piece, nearby in groupby(
            sorted(slots), lambda slot: bisect_right(self._first_indexes, slot // 2) - 1
        ):
            block = Block(zstandard.decompress(self._pieces[piece]))
            wanted = list(nearby)
            rows = np.array(wanted) // 2 - self._first_indexes[piece]
            for slot, raw in zip(wanted, block.lines(rows), strict=True):
                found[slot] = self.mended.get(slot) or _own_text(raw)
        return found

    def _compress(self, data: bytes, starts: list[int]) -> None:
        compressor, view = zstandard.ZstdCompressor(level=1), memoryview(data)
        ends = [*starts[1:], len(data)]
        self._pieces += [
            compressor.compress(view[start:end]) for start, end in zip(starts, ends, strict=False)
        ]

    def _wait(self) -> None:
        if self._pending:
            self._pending.result()
            self._pending = None


def _own_text(raw: bytes) -> str:
    line = without_colour(raw.decode(errors="replace"))
    start = last_start(line)
    return line[start.start() if start else 0 :].strip(" \t\r\0")
