"""How far a text repeats one that is known: an earlier copy, a trimmed log, or a stream that is read again.

This compares bytes, before any parsing. Repeats among parsed lines are found by `logs.join.repeats`.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple


class Overlap(NamedTuple):
    size_bytes: int  # that the two texts share
    is_nested: bool  # one of them ends there, but for a newline that closes a cut line
    rest: Iterator[bytes]  # the new text from the first line that differs, if its pieces are whole lines


def overlap(known: Iterable[bytes], new: Iterable[bytes], opening: bytes = b"") -> Overlap:
    """Compare `new` with `known` from where that first holds `opening`. Both are read piece by piece."""
    known, new = _from(opening, known), filter(None, new)
    held, size_bytes = b"", 0
    for piece in new:
        while len(held) <= len(piece) and (more := next(known, b"")):
            held += more
        if not held.startswith(piece):
            same, following = _equal_bytes(held, piece), next(new, b"")
            is_nested = held[same:] in (b"", b"\n") or piece[same:] + following == b"\n"
            rest = chain([piece[piece.rfind(b"\n", 0, same) + 1 :], following], new)
            return Overlap(size_bytes + same, is_nested, rest)
        held, size_bytes = held[len(piece) :], size_bytes + len(piece)
    return Overlap(size_bytes, True, iter(()))


def _from(opening: bytes, text: Iterable[bytes]) -> Iterator[bytes]:
    pieces, window = filter(None, text), b""
    for piece in pieces:
        window = window[-len(opening) :] + piece
        if (found := window.find(opening)) >= 0:
            yield window[found:]
            yield from pieces


def _equal_bytes(a: bytes, b: bytes) -> int:
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low
