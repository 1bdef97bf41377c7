"""Reading a trace or samples piece by piece, plain or gzipped, so that memory does not follow its size."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gapscope.util.errors import GapscopeError

HEAD_BYTES = 16 << 10
_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class Opened:
    """A file that is read once, since it may be a pipe."""

    path: Path
    head: bytes
    rest: IO[bytes] | gzip.GzipFile
    is_plain_file: bool

    def chunks(self) -> Iterator[bytes]:
        chunk = self.head
        while chunk:
            yield chunk
            chunk = self.rest.read(min(4 * len(chunk), _BLOCK_BYTES))

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Whole lines, each block with its first line's number. Only the last may lack its newline."""
        decoder, line, held = _decoder(self.head), 1, ""
        for chunk in self.chunks():
            lines, newline, held = (held + decoder.decode(chunk)).rpartition("\n")
            if len(held) > _BLOCK_BYTES:
                raise GapscopeError(f"{self.path} is damaged: a line is over 4 MB long. Copy it again.")
            if newline:
                yield line, lines + newline
                line += lines.count("\n") + 1
        if held := held + decoder.decode(b"", final=True):
            yield line, held


def _decoder(head: bytes) -> io.IncrementalNewlineDecoder:
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell redirects
    letters = codecs.getincrementaldecoder("utf-16" if is_wide else "utf-8-sig")(errors="replace")
    return io.IncrementalNewlineDecoder(letters, translate=True)


def head_lines(head: bytes) -> list[str]:
    return _decoder(head).decode(head, final=True).split("\n")


@contextmanager
def opened(path: Path, expected: str) -> Iterator[Opened]:
    try:
        with path.open("rb") as file:
            is_packed = file.peek(2)[:2] == b"\x1f\x8b"
            rest = gzip.GzipFile(fileobj=file) if is_packed else file
            yield Opened(path, rest.read(HEAD_BYTES), rest, path.is_file() and not is_packed)
    except (EOFError, zlib.error, gzip.BadGzipFile) as problem:
        raise GapscopeError(f"{path} is a damaged or truncated gzip file. Copy it again.") from problem
    except OSError as problem:
        raise GapscopeError(f"cannot read {path}: {problem.strerror}. {expected}") from problem
