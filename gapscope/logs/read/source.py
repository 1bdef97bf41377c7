"""One file or pipe, read as blocks of whole UTF-8 lines however it was saved."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from gapscope.logs.read import limits
from gapscope.logs.read.blocks import Block
from gapscope.logs.read.json_records import CountLines
from gapscope.logs.read.limits import MIB
from gapscope.logs.read.paths import STDIN, cannot_read, name_of
from gapscope.logs.read.wrappers import Unwrapper
from gapscope.util.errors import GapscopeError
from gapscope.util.opener import CHUNK_BYTES, Opened, stored_chunks
from gapscope.util.unpacking import Unpacker, check_size, is_hole

BLOCK_BYTES = CHUNK_BYTES
# Shorter runs of NUL are stray bytes, or the high bytes of UTF-16 that was appended to UTF-8.
_HOLE = re.compile(b"\0" * 16 + b"+")
_BETWEEN_RECORDS = re.compile(rb'[}\]] ?, ?(?=[{\[] ?")')
_UNPACK = "Unpack it and give the log or the folder."
_OWN_LOG = "Give the daemon's own log."
_OTHER_FORMATS = [
    (re.compile(rb".{257}ustar[\0 ]", re.DOTALL), f"a tar archive. {_UNPACK}"),
    (re.compile(rb"PK\x03\x04"), f"a zip archive. {_UNPACK}"),
    (re.compile(rb"7z\xbc\xaf"), f"a 7z archive. {_UNPACK}"),
    (re.compile(rb"\x04\x22\x4d\x18"), f"compressed with lz4. {_UNPACK}"),
    (re.compile(rb"LPKSHHRH"), "a binary journal. Export it with `journalctl --file FILE -a -u cuzk`."),
    (re.compile(rb"\s*<(!doctype|html|svg|\?xml)", re.IGNORECASE), f"a web page or a report. {_OWN_LOG}"),
    (re.compile(rb'\s*\{\s*"schema"|PAR1|(kind,)?seq,source,line'), f"saved results, not a log. {_OWN_LOG}"),
]


class NotALogError(GapscopeError):
    """The file holds something else, so a folder may be read without it."""


class Source:
    """The attributes describe what has been read so far."""

    def __init__(self, path: Path, count_lines: CountLines) -> None:
        """`count_lines` tells which member of a JSON record holds the log."""
        self._unwrapper = Unwrapper(count_lines)
        self.path, self.name = path, name_of(path)
        self.head = b""  # the start of the text, wrapper and all
        self._unpacker = Unpacker(self.name)
        self.can_skip = False  # whether it is plain UTF-8, which can be read from anywhere
        self._is_verbatim = False  # whether the text so far is the file's own bytes
        self._lacks_last_newline = False

    @property
    def bytes_read(self) -> int:
        return self._unpacker.bytes_read

    @property
    def damage(self) -> str | None:
        """Completes the sentence "The file ..."."""
        return self._unpacker.damage

    @property
    def ends_mid_line(self) -> bool:
        return self._unwrapper.ends_mid_line(self._lacks_last_newline)

    def blocks(self, block_bytes: int = BLOCK_BYTES, skip_bytes: int = 0) -> Iterator[Block]:
        """`skip_bytes` needs `can_skip`, and makes line numbers meaningless."""
        return self.blocks_of(self._raw(block_bytes, skip_bytes), block_bytes)

    def blocks_of(self, raw: Iterator[bytes], block_bytes: int = BLOCK_BYTES) -> Iterator[Block]:
        chunks = self._text(raw, block_bytes)
        return self._unwrapper.blocks(self._whole_lines(self._without_holes(chunks)))

    def _raw(self, size: int, skip_bytes: int) -> Iterator[bytes]:
        if self.path == STDIN and (sys.stdin is None or sys.stdin.isatty()):
            raise GapscopeError("Nothing is piped in. Try `journalctl -a -u cuzk | gapscope diagnose -`.")
        try:
            with nullcontext(sys.stdin.buffer) if self.path == STDIN else self.path.open("rb") as file:
                if self.path != STDIN and not skip_bytes:
                    check_size(self.name, os.fstat(file.fileno()).st_size)
                if skip_bytes:
                    file.seek(skip_bytes)
                    file.readline(limits.MAX_LINE_BYTES)
                yield from stored_chunks(file, size)
        except OSError as problem:
            raise cannot_read(self.path, problem) from problem

    def _text(self, raw: Iterator[bytes], size: int) -> Iterator[bytes]:
        file = Opened(self.path, self.name, raw, size)
        self._unpacker, self.head, chunks = file.unpacker, file.head.encode(), file.utf8_chunks()
        self.can_skip = file.encoding.startswith("utf-8") and not file.unpacker.is_compressed
        self._is_verbatim = file.is_verbatim and self.path != STDIN and self.path.is_file()
        for magic, what in _OTHER_FORMATS:
            if magic.match(self.head):
                raise NotALogError(f"{self.name} is {what}")
        if b"\n" not in self.head and self.head.count(b"\r") > 1:
            self._is_verbatim = False
            chunks = (chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for chunk in chunks)
        yield from chunks

    def _without_holes(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            size = len(chunk)
            if is_hole(chunk):
                chunk = chunk[:16]  # spares the search below megabytes of NUL
            if 0 in chunk:
                chunk = b"\0".join(piece.replace(b"\0", b"") for piece in _HOLE.split(chunk))
            self._is_verbatim &= len(chunk) == size
            yield chunk

    def _whole_lines(self, chunks: Iterator[bytes]) -> Iterator[Block]:
        begun, number, offset = bytearray(), 1, 0
        for chunk in chunks:
            if len(begun) > BLOCK_BYTES and (cut := _last_record_start(begun)):
                self._is_verbatim = False
                yield Block(bytes(begun[:cut]) + b"\n", number)
                del begun[:cut]
            first_end, last_end = chunk.find(b"\n"), chunk.rfind(b"\n")
            if len(begun) + (len(chunk) if first_end < 0 else first_end) > limits.MAX_LINE_BYTES:
                raise GapscopeError(
                    f"{self.name}: line {number:,} is longer than {limits.MAX_LINE_BYTES // MIB} MiB, "
                    "the limit. Check that this is a text log, or shorten its lines with `cut -c -9999`."
                )
            if last_end >= 0:
                block = Block(b"".join((begun, memoryview(chunk)[: last_end + 1])), number)
                block.file_offset = offset if self._is_verbatim else None
                number, offset = number + len(block), offset + len(block.data)
                begun.clear()
                yield block
            begun += chunk[last_end + 1 :]
        # Where an archive was cut, its last line may have lost digits.
        if begun and (not self.damage or begun.lstrip().startswith((b"[{", b"{"))):
            self._lacks_last_newline = True
            yield Block(bytes(begun) + b"\n", number)


def _last_record_start(line: bytearray) -> int | None:
    """Where a long line of JSON can be broken between two records."""
    if not line[:64].lstrip().startswith((b"[", b"{")):
        return None
    return max((gap.end() for gap in _BETWEEN_RECORDS.finditer(line, len(line) - MIB)), default=None)
