"""Decompression, found by content, with limits on how far a file may expand. docs/input.md states them."""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, Literal

from gapscope.util.errors import GapscopeError

MAX_FILE_BYTES = 16 << 30  # after decompression
# A compressed file may expand this far whatever its size. Beyond it, it may not pass the ratio.
# NUL bytes get more room, since copytruncate leaves holes that compress to nothing.
FREE_TEXT_BYTES = 256 << 20
FREE_HOLE_BYTES = 1 << 30
MAX_RATIO = 250

_MAX_NESTING = 3
_MAGIC_BYTES = 16
_PACKED_READ_BYTES = 1 << 16  # small, so that the count of bytes read is true enough for the ratio
_READ_BYTES, _READS_A_CHUNK = 4096, 64  # a read that meets damage loses its output, so each is small
_DAMAGED = "is damaged, or has other data joined to its end (unpack such parts before joining them)"
_PZSTD = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")  # it starts with a frame that xopen does not recognise


class Unpacker:
    """The attributes describe what has been read so far."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.bytes_read = 0  # of the file as it is stored
        self.is_compressed = False
        self.damage: str | None = None  # completes the sentence "The file ..."

    def chunks(self, stored: Iterator[bytes]) -> Iterator[bytes]:
        """The file's contents, up to any damage."""
        head, stored = peeked(stored, _MAGIC_BYTES)
        self.is_compressed = is_compressed(head)
        chunks = self._counted(resized(stored, _PACKED_READ_BYTES) if self.is_compressed else stored)
        for _ in range(_MAX_NESTING):
            if not is_compressed(head):
                break
            head, chunks = peeked(self._within_limits(self._decompressed(chunks)), _MAGIC_BYTES)
        return chunks

    def _counted(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.bytes_read += len(chunk)
            check_size(self._name, self.bytes_read)
            yield chunk

    def _decompressed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        stream, pieces, damage = _Stream(chunks), list[bytes](), None
        try:
            with _reader_of(stream) as reader:
                while piece := reader.read1(_READ_BYTES):
                    pieces.append(piece)
                    if len(pieces) == _READS_A_CHUNK:
                        yield b"".join(pieces)
                        pieces.clear()
            if not stream.is_exhausted:  # xz and bzip2 stop without a word at bytes that are not theirs
                damage = _DAMAGED
        except GapscopeError:
            raise
        except EOFError:
            damage = "is cut short"
        except Exception:  # each of xopen's back ends has errors of its own
            damage = _DAMAGED
        self.damage = self.damage or damage
        yield b"".join(pieces)

    def _within_limits(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Output that outruns the ratio is held back, so that no time goes on parsing what may be refused."""
        total_bytes = text_bytes = 0
        held: list[bytes | int] = []  # a hole is kept as its length, from which bytes() makes it again
        for chunk in chunks:
            total_bytes += len(chunk)
            if is_hole(chunk):
                held.append(len(chunk))
            else:
                held.append(chunk)
                text_bytes += len(chunk)
            check_size(self._name, total_bytes)
            is_large = text_bytes > FREE_TEXT_BYTES or total_bytes > FREE_HOLE_BYTES
            if is_large and total_bytes > MAX_RATIO * self.bytes_read:
                raise GapscopeError(
                    f"{self._name} expands more than {MAX_RATIO}-fold, which no real log, trace or samples "
                    "do. If you trust it, decompress it yourself and give the result."
                )
            if total_bytes <= MAX_RATIO * (self.bytes_read - _PACKED_READ_BYTES):
                yield from map(bytes, held)
                held.clear()
        yield from map(bytes, held)


class _Stream(io.RawIOBase):
    """Chunks as the nameless file that xopen reads, so that a misleading suffix counts for nothing."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.head, self._chunks = peeked(filter(None, chunks), _MAGIC_BYTES)
        self._unread = memoryview(b"")
        self.is_exhausted = False

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        return self.head

    def readinto(self, buffer: Any) -> int:
        self._unread = self._unread or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        self.is_exhausted = not count
        return count


def _reader_of(stream: Any) -> Any:
    """The stream itself where it is not compressed. `threads=0` keeps xopen from running other programs."""
    from xopen import xopen  # here, because `prove` and `record` run on hosts that lack it

    form: Literal["zst"] | None = "zst" if _PZSTD.match(stream.head) else None
    return xopen(stream, "rb", threads=0, format=form)


def is_compressed(head: bytes) -> bool:
    stream = _Stream(iter([head]))
    with _reader_of(stream) as reader:
        return reader is not stream


def check_size(name: str, size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise GapscopeError(
            f"{name} holds over {MAX_FILE_BYTES >> 30} GiB, the limit for one file. "
            "Give the part that you need, for instance with `tail -c 2G`."
        )


def is_hole(chunk: bytes) -> bool:
    return chunk.startswith(b"\0") and chunk == bytes(len(chunk))


def peeked(chunks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """The first `size` bytes, and all the chunks again."""
    head = b""
    while len(head) < size and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head[:size], chain([head], chunks)


def resized(chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
    """Chunks of at most `size`, and near it."""
    held, count = list[bytes](), 0
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            piece = chunk[start : start + size]
            if count + len(piece) > size:
                yield b"".join(held)
                held, count = [], 0
            held.append(piece)
            count += len(piece)
    yield b"".join(held)
