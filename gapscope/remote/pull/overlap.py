"""Leaving out the start of a file that the copy already has, as when a log was trimmed, not emptied."""

import io
from collections.abc import Iterable, Iterator
from itertools import dropwhile, zip_longest

from gapscope.remote.pull.packed import whole_lines

PROOF_BYTES = 4096  # fewer equal bytes could be another run that began the same way
_BLOCK_BYTES = 1 << 20


def find(text: io.BufferedIOBase, wanted: bytes) -> int | None:
    """The offset of the first occurrence."""
    window, window_start = b"", 0
    while block := text.read(_BLOCK_BYTES):
        kept = window[-len(wanted) :]
        window_start += len(window) - len(kept)
        window = kept + block
        if (found := window.find(wanted)) >= 0:
            return window_start + found
    return None


def after_common_lines(pieces: Iterable[bytes], known: io.BufferedIOBase) -> Iterator[bytes]:
    """`pieces` from the first line that differs from `known`, which is not read again after that."""
    batches = whole_lines(pieces)
    for batch in batches:
        if (earlier := known.read(len(batch))) != batch:
            pairs = zip_longest(io.BytesIO(batch), io.BytesIO(earlier), fillvalue=b"")
            yield b"".join(line for line, _ in dropwhile(lambda pair: pair[0] == pair[1], pairs))
            break
    yield from batches
