"""Take a log's lines out of what carried them: JSON records, Loki's replies and CRI's partial lines."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gapscope.logs.read.blocks import Block, Line, block_of
from gapscope.logs.read.json_records import STRING, CountLines, JsonRecords, decoded, labels_in

_MAX_PARTIAL_BYTES = 1 << 16
_CRI = re.compile(rb"((\S+ )?\d{4}-\d\d-\d\dT[\d:.+Z-]+ (stdout|stderr) )([PF])(?: |$)")
_LOKI = re.compile(rb'"values"\s*:\s*\[\s*\[\s*"\d{16,19}"\s*,\s*"')
_LOKI_STREAM_OR_ENTRY = re.compile(
    rb'"stream"\s*+:\s*+(\{(?:%b|[^"{}])*+\})|\[\s*+"(\d{16,19})"\s*+,\s*+(%b)' % (STRING, STRING)
)
_LOKI_BLOCK_LINES = 50_000


class Unwrapper:
    def __init__(self, count_lines: CountLines) -> None:
        self._count_lines = count_lines
        self._records: JsonRecords | None = None

    def ends_mid_line(self, file_does: bool) -> bool:
        return self._records.ends_mid_line if self._records else file_does

    def blocks(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """The blocks as they would be without a wrapper. Lines outside JSON records pass through."""
        partial = dict[bytes, bytes]()
        for block in _without_loki(blocks):
            self._records = self._records or JsonRecords.found_in(block.data, self._count_lines)
            if self._records:
                yield self._records.read(block)
            elif _has_cri_partials(block.data) or partial:
                yield block_of(_joined_cri(block, partial))
            else:
                yield block
        if self._records:
            yield self._records.rest()


def _without_loki(blocks: Iterator[Block]) -> Iterator[Block]:
    """A reply lists each stream apart, so it is read whole and merged by its timestamps."""
    first = next(blocks, None)
    if first and _LOKI.search(first.data, 0, _MAX_PARTIAL_BYTES):
        lines = _loki_lines([first, *blocks])
        for start in range(0, len(lines), _LOKI_BLOCK_LINES):
            yield block_of(lines[start : start + _LOKI_BLOCK_LINES])
    elif first:
        yield first
        yield from blocks


def _loki_lines(blocks: list[Block]) -> list[Line]:
    whole = Block(b"".join(block.data for block in blocks))
    label, entries = "", list[tuple[int, int, bytes, str]]()
    for found in _LOKI_STREAM_OR_ENTRY.finditer(whole.data):
        if found[1]:
            label = labels_in(found[1])
        else:
            entries.append((int(found[2]), found.start(3), found[3], label))
    steps = [b[0] - a[0] for a, b in pairwise(entries) if a[3] == b[3]]
    if sum(step < 0 for step in steps) > sum(step > 0 for step in steps):  # newest first, the default
        entries.reverse()
    entries.sort(key=lambda entry: entry[0])
    rows = np.searchsorted(whole.ends, [entry[1] for entry in entries])
    numbers = np.concatenate([block.numbers for block in blocks])[rows].tolist()
    texts = decoded([entry[2] for entry in entries])
    return [
        Line(number, text.removesuffix(b"\n"), entry[3])
        for number, text, entry in zip(numbers, texts, entries, strict=True)
    ]


def _has_cri_partials(data: bytes) -> bool:
    return bool(_CRI.search(data, 0, 1024)) and (b"stdout P " in data or b"stderr P " in data)


def _joined_cri(block: Block, partial: dict[bytes, bytes]) -> Iterator[Line]:
    for number, line in zip(block.numbers.tolist(), block.data.split(b"\n"), strict=False):
        prefix = _CRI.match(line)
        if not prefix:
            yield Line(number, line)
            continue
        stream = (prefix[2] or b"") + prefix[3]
        text = partial.pop(stream, b"") + line[prefix.end() :]
        if prefix[4] == b"P" and len(text) <= _MAX_PARTIAL_BYTES:
            partial[stream] = text
        else:
            yield Line(number, prefix[1] + b"F " + text)
