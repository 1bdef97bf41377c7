"""Undo compression, found by content, without ever holding much of the output."""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from itertools import chain

import zstandard

from gapscope.logs.read.limits import MIB

_STEP_BYTES = MIB
# zstandard cannot cap its output, and four bytes can stand for 128 KiB, so it is fed in sips.
_ZSTD_SIP_BYTES = 2048

# Takes the input and yields one member's output. Returns the input that follows that member.
Member = Callable[[Iterator[bytes]], Generator[bytes, None, bytes]]


class DamagedArchiveError(Exception):
    """The message completes the sentence "The file ..."."""


def member_reader(head: bytes) -> Member | None:
    return next((reader for magic, reader in _MEMBERS if magic.match(head)), None)


def decompressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The members of an archive, one after another. They may differ in format, as after `cat`."""
    rest = b""
    while True:
        # Tape blocking and xz pad between members with NUL bytes.
        while len(rest := rest.lstrip(b"\0")) < 16 and (more := next(chunks, None)) is not None:
            rest += more
        read_member = member_reader(rest)
        if read_member is None:
            yield from chain([rest], chunks)
            return
        try:
            rest = yield from read_member(chain([rest], chunks))
        except EOFError:
            raise DamagedArchiveError("is cut short") from None
        except (zlib.error, lzma.LZMAError, zstandard.ZstdError) as problem:
            raise DamagedArchiveError("is damaged") from problem


def _gzip(chunks: Iterator[bytes]) -> Generator[bytes, None, bytes]:
    inflater = zlib.decompressobj(wbits=31)
    # Small pieces, because zlib gives up all of a call's output when it meets damage.
    for piece, rest in _pieces(chunks, 4096):
        yield inflater.decompress(piece)
        if inflater.eof:
            return inflater.unused_data + rest
    raise EOFError


def _zstd(chunks: Iterator[bytes]) -> Generator[bytes, None, bytes]:
    inflater = zstandard.ZstdDecompressor().decompressobj()
    for piece, rest in _pieces(chunks, _ZSTD_SIP_BYTES):
        yield inflater.decompress(piece)
        if inflater.eof:
            return inflater.unused_data + rest
    raise EOFError


def _capped(
    inflater: bz2.BZ2Decompressor | lzma.LZMADecompressor, chunks: Iterator[bytes]
) -> Generator[bytes, None, bytes]:
    for piece, rest in _pieces(chunks, 4096):
        try:
            yield inflater.decompress(piece, _STEP_BYTES)
            while not inflater.eof and not inflater.needs_input:
                yield inflater.decompress(b"", _STEP_BYTES)
        except OSError as problem:  # bz2 has no error class of its own
            raise DamagedArchiveError("is damaged") from problem
        if inflater.eof:
            return inflater.unused_data + rest
    raise EOFError


def _pieces(chunks: Iterator[bytes], size: int) -> Iterator[tuple[memoryview, memoryview]]:
    """Each piece, and what follows it in its chunk."""
    for chunk in chunks:
        view = memoryview(chunk)
        for start in range(0, len(chunk), size):
            yield view[start : start + size], view[start + size :]


_MEMBERS: list[tuple[re.Pattern[bytes], Member]] = [
    (re.compile(rb"\x1f\x8b"), _gzip),
    (re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"), _zstd),
    (
        re.compile(rb"\xfd7zXZ\x00"),
        lambda chunks: _capped(lzma.LZMADecompressor(memlimit=1024 * MIB), chunks),
    ),
    (re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)"), lambda chunks: _capped(bz2.BZ2Decompressor(), chunks)),
]
