"""The one way into a user's file: decompressed, decoded, and read once, since it may be a pipe."""

import codecs
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, dropwhile
from pathlib import Path
from typing import BinaryIO

from gapscope.util.errors import GapscopeError
from gapscope.util.unpacking import Unpacker, check_size, is_hole, peeked, resized

CHUNK_BYTES = 4 << 20
HEAD_BYTES = 1 << 16
_MAX_WHOLE_CHARACTERS = 64 << 20


class Opened:
    """Call just one of the methods that give the contents."""

    def __init__(self, path: Path, name: str, stored: Iterator[bytes], size: int = CHUNK_BYTES) -> None:
        """`name` is what messages call the file, and `size` the most bytes in a chunk."""
        self.path, self._name = path, name
        self.unpacker = Unpacker(name)
        head, chunks = peeked(self.unpacker.chunks(stored), HEAD_BYTES)
        # copytruncate leaves a hole of NUL bytes at the start, which hides nothing.
        starts_with_hole = head.startswith(bytes(4))
        if starts_with_hole:
            chunks = dropwhile(is_hole, filter(None, chunks))
            after, chunks = peeked(chain([next(chunks, b"").lstrip(b"\0")], chunks), HEAD_BYTES)
            head = after or head
        self._chunks = resized(chunks, size)
        self.encoding = json.detect_encoding(head)  # any UTF, with or without a byte order mark
        # Whether `utf8_chunks` gives the very bytes that are stored.
        self.is_verbatim = self.encoding == "utf-8" and not (starts_with_hole or self.unpacker.is_compressed)
        self.head = "".join(self._decoded(iter([head])))

    def utf8_chunks(self) -> Iterator[bytes]:
        """The text up to any damage, which `unpacker` then names. UTF-8 passes as it is, stray bytes too."""
        if self.encoding == "utf-8":
            return self._chunks
        return (text.encode() for text in self._decoded(self._chunks))

    def chunks(self) -> Iterator[bytes]:
        """The bytes, undecoded. Damage is an error."""
        yield from self._chunks
        self.require_whole()

    def text(self) -> Iterator[str]:
        return self._decoded(self.chunks())

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Whole lines, each block with its first line's number. Only the last may lack its newline."""
        newlines, line, held = io.IncrementalNewlineDecoder(None, translate=True), 1, ""
        for text in self.text():
            lines, newline, held = (held + newlines.decode(text)).rpartition("\n")
            if len(held) > CHUNK_BYTES:
                raise GapscopeError(f"{self._name} is damaged: a line is over 4 MB long. Copy it again.")
            if newline:
                yield line, lines + newline
                line += lines.count("\n") + 1
        if held := held + newlines.decode("", final=True):
            yield line, held

    def require_whole(self) -> None:
        if self.unpacker.damage:
            raise GapscopeError(f"{self._name} {self.unpacker.damage}. Copy it again.")

    def _decoded(self, chunks: Iterator[bytes]) -> Iterator[str]:
        return codecs.iterdecode(chunks, self.encoding, errors="replace")


def split_lines(text: str) -> list[str]:
    """At the line ends that `Opened.blocks` counts."""
    return io.StringIO(text, newline=None).read().split("\n")


def stored_chunks(file: BinaryIO, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """The first is small, since often only the head is wanted."""
    chunk = file.read(min(size, HEAD_BYTES))
    while chunk:
        yield chunk
        chunk = file.read(size)


@contextmanager
def opened(path: Path, remedy: str) -> Iterator[Opened]:
    """`remedy` follows the cause where the file cannot be read."""

    def stored(file: BinaryIO) -> Iterator[bytes]:
        try:
            yield from stored_chunks(file)
        except OSError as problem:  # the decompressor would take it for damage
            raise cannot_read(problem) from problem

    def cannot_read(problem: OSError) -> GapscopeError:
        return GapscopeError(f"cannot read {path}: {problem.strerror}. {remedy}")

    try:
        with path.open("rb") as file:
            check_size(str(path), os.fstat(file.fileno()).st_size)
            contents = Opened(path, str(path), stored(file))
            contents.require_whole()
            yield contents
    except OSError as problem:
        raise cannot_read(problem) from problem


def read_text(path: Path, remedy: str) -> str:
    """All of a small file, such as a profile, a list of hosts or a configuration. Line ends stay as saved."""
    whole = ""
    with opened(path, remedy) as file:
        for text in file.text():
            whole += text
            if len(whole) > _MAX_WHOLE_CHARACTERS:
                raise GapscopeError(f"{path} holds over {_MAX_WHOLE_CHARACTERS >> 20} MiB of text. {remedy}")
    return whole
