"""Take a log's lines out of JSON records, and join the lines that Docker or CRI split."""

import json
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from gapscope.ingest.blocks import Block
from gapscope.ingest.markers import has_hint

_SNIFF_BYTES = 1 << 16
_STRING = rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_BYTES = rb"\[[\d,\s]*+\]"  # journald's form for a message with control characters
_ANY_MEMBER = re.compile(rb'"([\w@.-]{1,64})"\s{0,8}:\s{0,8}(' + _STRING + rb"|\[\s*+\d)")
_LOOKS_LIKE_JSON = re.compile(rb'"\s{0,8}:\s{0,8}["\[]')
_DOCKER_STREAM = re.compile(rb'"stream"\s*:\s*"(\w+)"')
_CRI = re.compile(rb"((?:\S+ )?\d{4}-\d\d-\d\dT[\d:.+Z-]+ (stdout|stderr) )([PF])(?: |$)")

IsLogText = Callable[[bytes], bool]
Numbered = tuple[int, bytes]


def unwrapped(blocks: Iterable[Block], is_log_text: IsLogText) -> Iterator[Block]:
    """The blocks as they would be without a wrapper. Lines outside the wrapper pass through."""
    records, partial = None, dict[bytes, bytes]()
    for block in blocks:
        records = records or _JsonRecords.found_in(block.data, is_log_text)
        if records:
            yield _block(records.lines(block))
        elif _has_cri_partials(block.data) or partial:
            yield _block(_joined_cri(block, partial))
        else:
            yield block
    if records and records.partial:
        yield _block(sorted(records.partial.values()))


class _JsonRecords:
    """Finds the member that holds the text, rather than parsing whole records.

    That serves one record a line, pretty-printed records, one big array and a file cut short alike.
    """

    def __init__(self, key: bytes, sample: bytes) -> None:
        opening = b'"' + re.escape(key) + rb'"\s*:\s*'
        self._member = re.compile(opening + b"(" + _STRING + b"|" + _BYTES + b")")
        self._cut_member = re.compile(opening + rb"\[[\d,\s]*+\Z")
        self._carried = b""
        # Docker ends each whole line with a newline, so a record without one is only part of a line.
        self._marks_line_ends = key == b"log" and b'\\n"' in sample
        self.partial: dict[bytes, Numbered] = {}

    @classmethod
    def found_in(cls, data: bytes, is_log_text: IsLogText) -> "_JsonRecords | None":
        if not _LOOKS_LIKE_JSON.search(data, 0, _SNIFF_BYTES):
            return None
        for member in _ANY_MEMBER.finditer(data):
            if member[1] == b"MESSAGE" or (has_hint(member[2]) and is_log_text(_decoded([member[2]])[0])):
                return cls(member[1], data)
        return None

    def lines(self, block: Block) -> Iterator[Numbered]:
        data, shift = self._carried + block.data, len(self._carried)
        cut = self._cut_member.search(data, max(len(data) - _SNIFF_BYTES, 0))
        self._carried = cut[0] if cut else b""
        members = list(self._member.finditer(data))
        rows = np.searchsorted(block.ends, [member.start() - shift for member in members])
        bare = np.setdiff1d(np.arange(len(block)), rows)
        # Other members of a pretty-printed record are no lines of the log.
        found = [
            (number, line)
            for number, line in zip(block.numbers[bare].tolist(), block.lines(bare), strict=True)
            if not line.lstrip().startswith(b'"')
        ]
        texts = _decoded([member[1] for member in members])
        for row, number, text in zip(rows.tolist(), block.numbers[rows].tolist(), texts, strict=True):
            if self._marks_line_ends and (self.partial or not text.endswith(b"\n")):
                stream = _DOCKER_STREAM.search(block.data, block.starts[row], block.ends[row])
                text = self._completed(stream[1] if stream else b"", number, text)
            if text:
                found.append((number, text.removesuffix(b"\n")))
        yield from sorted(found, key=lambda numbered: numbered[0]) if len(bare) else found

    def _completed(self, stream: bytes, number: int, text: bytes) -> bytes:
        text = self.partial.pop(stream, (0, b""))[1] + text
        if text.endswith(b"\n") or len(text) > _SNIFF_BYTES:
            return text
        self.partial[stream] = number, text
        return b""


def _decoded(values: list[bytes]) -> list[bytes]:
    try:
        decoded = json.loads((b"[" + b",".join(values) + b"]").decode(errors="replace"), strict=False)
        return [text.encode(errors="replace") if isinstance(text, str) else bytes(text) for text in decoded]
    except ValueError:
        if len(values) == 1:
            return values
        half = len(values) // 2
        return _decoded(values[:half]) + _decoded(values[half:])


def _has_cri_partials(data: bytes) -> bool:
    return bool(_CRI.search(data, 0, 1024)) and (b"stdout P " in data or b"stderr P " in data)


def _joined_cri(block: Block, partial: dict[bytes, bytes]) -> Iterator[Numbered]:
    for number, line in zip(block.numbers.tolist(), block.data.split(b"\n"), strict=False):
        prefix = _CRI.match(line)
        if not prefix:
            yield number, line
            continue
        text = partial.pop(prefix[2], b"") + line[prefix.end() :]
        if prefix[3] == b"P" and len(text) <= _SNIFF_BYTES:
            partial[prefix[2]] = text
        else:
            yield number, prefix[1] + b"F " + text


def _block(lines: Iterable[Numbered]) -> Block:
    listed = list(lines)
    numbers = np.array([number for number, _ in listed], np.intp)
    block = Block(b"\n".join([*(text for _, text in listed), b""]), own_numbers=numbers)
    if len(block) != len(listed):  # some records hold several lines
        block.own_numbers = np.repeat(numbers, [text.count(b"\n") + 1 for _, text in listed])
    return block
