"""One file or pipe, read as blocks of whole UTF-8 lines however it was saved."""

import codecs
import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

from gapscope.logs.read import limits
from gapscope.logs.read.archives import DamagedArchiveError, decompressed, member_reader
from gapscope.logs.read.blocks import Block
from gapscope.logs.read.json_records import CountLines
from gapscope.logs.read.limits import GIB, MIB
from gapscope.logs.read.paths import STDIN, cannot_read, name_of
from gapscope.logs.read.wrappers import Unwrapper
from gapscope.util.errors import GapscopeError

BLOCK_BYTES = 4 * MIB
_HEAD_BYTES = 1 << 16
_MAX_NESTING = 3
# Shorter runs of NUL are stray bytes, or the high bytes of UTF-16 without a byte order mark.
_HOLE = re.compile(b"\0" * 16 + b"+")
_BETWEEN_RECORDS = re.compile(rb'[}\]] ?, ?(?=[{\[] ?")')
_SHORT_HOLE = bytes(64)
_ENCODINGS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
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
        self.bytes_read = 0
        self.is_compressed = False
        self.can_skip = False  # whether it is plain UTF-8, which can be read from anywhere
        self._is_verbatim = False  # whether the text so far is the file's own bytes
        self._lacks_last_newline = False
        self.damage: str | None = None

    @property
    def ends_mid_line(self) -> bool:
        return self._unwrapper.ends_mid_line(self._lacks_last_newline)

    def blocks(self, block_bytes: int = BLOCK_BYTES, skip_bytes: int = 0) -> Iterator[Block]:
        """`skip_bytes` needs `can_skip`, and makes line numbers meaningless."""
        return self.blocks_of(self._raw(block_bytes, skip_bytes), block_bytes)

    def blocks_of(self, raw: Iterator[bytes], block_bytes: int = BLOCK_BYTES) -> Iterator[Block]:
        chunks = self._decoded(self._unpacked(raw, block_bytes))
        return self._unwrapper.blocks(self._whole_lines(self._without_holes(chunks)))

    def _raw(self, size: int, skip_bytes: int) -> Iterator[bytes]:
        if self.path == STDIN and (sys.stdin is None or sys.stdin.isatty()):
            raise GapscopeError("Nothing is piped in. Try `journalctl -a -u cuzk | gapscope diagnose -`.")
        try:
            with nullcontext(sys.stdin.buffer) if self.path == STDIN else self.path.open("rb") as file:
                if self.path != STDIN and not skip_bytes:
                    self._check_size(os.fstat(file.fileno()).st_size)
                if skip_bytes:
                    file.seek(skip_bytes)
                    file.readline(limits.MAX_LINE_BYTES)
                # Small reads of an archive keep the count true enough for progress and for the ratio.
                while chunk := file.read(
                    min(size, _HEAD_BYTES) if self.is_compressed or not self.head else size
                ):
                    self.bytes_read += len(chunk)
                    yield chunk
        except OSError as problem:
            raise cannot_read(self.path, problem) from problem

    def _unpacked(self, chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
        try:
            for _ in range(_MAX_NESTING):
                head, chunks = _peeked(chunks, 16)
                if not member_reader(head):
                    break
                self.is_compressed, chunks = True, self._within_limits(decompressed(chunks))
            yield from _gathered(chunks if self.is_compressed else self._within_limits(chunks), size)
        except DamagedArchiveError as problem:
            self.damage = str(problem)

    def _within_limits(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Output that outruns the ratio is held back, so that no time goes on parsing what may be refused."""
        total, text, held = 0, 0, list[bytes]()
        try:
            for chunk in chunks:
                total += len(chunk)
                if chunk.startswith(_SHORT_HOLE) and chunk == bytes(len(chunk)):
                    chunk = chunk[: len(_SHORT_HOLE) + len(chunk) % 4]  # keeps wide characters aligned
                text += len(chunk)
                self._check_size(total)
                self._check_ratio(total, text)
                held.append(chunk)
                if total <= limits.MAX_RATIO * (self.bytes_read - _HEAD_BYTES):
                    yield from held
                    held.clear()
        except DamagedArchiveError:
            yield from held
            raise
        yield from held

    def _check_size(self, total: int) -> None:
        if total > limits.MAX_FILE_BYTES:
            raise GapscopeError(
                f"{self.name} holds over {limits.MAX_FILE_BYTES // GIB} GiB, the limit for one file. "
                "Give the part that you need, for instance with `tail -c 2G`."
            )

    def _check_ratio(self, total: int, text: int) -> None:
        is_large = text > limits.FREE_TEXT_BYTES or total > limits.FREE_HOLE_BYTES
        if is_large and total > limits.MAX_RATIO * self.bytes_read:
            raise GapscopeError(
                f"{self.name} expands more than {limits.MAX_RATIO}-fold, which no real log does. "
                "If you trust it, decompress it yourself and give the result."
            )

    def _decoded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        self.head, chunks = _peeked(chunks, 4096)
        if encoding := next((name for mark, name in _ENCODINGS if self.head.startswith(mark)), None):
            decoder = codecs.getincrementaldecoder(encoding)("replace")
            self.head, chunks = _peeked((decoder.decode(chunk).encode() for chunk in chunks), 512)
        self.can_skip = not encoding and not self.is_compressed
        self._is_verbatim = self.can_skip and self.path != STDIN and self.path.is_file()
        for magic, what in _OTHER_FORMATS:
            if magic.match(self.head):
                raise NotALogError(f"{self.name} is {what}")
        if b"\n" not in self.head and self.head.count(b"\r") > 1:
            self._is_verbatim = False
            chunks = (chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for chunk in chunks)
        yield from chunks

    def _without_holes(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        has_begun = False
        for chunk in chunks:
            size = len(chunk)
            if 0 in chunk:
                chunk = b"\0".join(piece.replace(b"\0", b"") for piece in _HOLE.split(chunk))
            if not has_begun:  # A hole at the start is what copytruncate leaves; it hides nothing.
                chunk = chunk.lstrip(b"\0").removeprefix(codecs.BOM_UTF8)
                has_begun = bool(chunk)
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


def _peeked(chunks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """At least `size` bytes from the start where there are so many, and all the chunks again."""
    head = b""
    while len(head) < size and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head[:_HEAD_BYTES], chain([head], chunks)


def _gathered(chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
    """Chunks of at most `size`, and near it. What was gathered before an error is still handed on."""
    held, count = list[bytes](), 0
    try:
        for chunk in chunks:
            for start in range(0, len(chunk), size):
                piece = chunk[start : start + size]
                if count + len(piece) > size:
                    yield b"".join(held)
                    held, count = [], 0
                held.append(piece)
                count += len(piece)
    except DamagedArchiveError:
        yield b"".join(held)
        raise
    yield b"".join(held)
