"""Unpacking the gzip stream that a host sends, a bounded piece at a time."""

import zlib
from collections.abc import Iterable, Iterator

from gapscope.util.errors import GapscopeError

_PIECE_BYTES = 1 << 16  # larger pieces get fresh pages from the system each time
_DAMAGED = "the data from the host arrived damaged. Stop any login script that prints in the background."


def unpack(packed: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    for piece in packed:
        try:
            while text := inflater.decompress(piece, _PIECE_BYTES):
                yield text
                piece = inflater.unconsumed_tail
        except zlib.error as problem:
            raise GapscopeError(_DAMAGED) from problem
    if not inflater.eof or inflater.unused_data:
        raise GapscopeError(_DAMAGED)


def whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same text, cut only at line ends."""
    rest = b""
    for piece in pieces:
        lines, newline, rest = (rest + piece).rpartition(b"\n")
        if newline:
            yield lines + newline
    if rest:
        yield rest
