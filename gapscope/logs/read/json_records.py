"""Take a log's lines out of JSON records.

The member that holds the text is searched for, rather than whole records parsed. That serves one record
a line, pretty-printed records, one big array and a file cut short alike.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from gapscope.logs.read.blocks import Block, Line, block_of
from gapscope.logs.read.limits import MIB
from gapscope.logs.read.markers import find_sign

# Tells how many of a text's first lines are a prover's.
CountLines = Callable[[bytes], int]

STRING = rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_BYTES = rb"\[[\d,\s]*+\]"  # journald's form for a message with control characters
_ANY_MEMBER = re.compile(rb'"([\w@./-]{1,64})"\s{0,8}:\s{0,8}(' + STRING + rb"|\d++|\[\s*+\d)")
_LOOKS_LIKE_JSON = re.compile(rb'"\s{0,8}:\s{0,8}["\[]')
_RECORD_END = re.compile(rb'\}(?=\s*+,?[\s\x1e]*+\{\s*+"|\r?\n[^\s}\],])')
# Members that say nothing of who wrote a line. Of journald's own, only the PID and the host do.
_PASSING_KEY = re.compile(
    rb"(?i:time|date|ts$|offset|seq|size|len|level|priority|severity)|^_(?!PID|HOSTNAME)[A-Z_]"
)
_PASSING_VALUE = re.compile(rb'\d\d:\d\d|\d{4}-\d\d-\d\d|^"?\d{10}|^\[')
_SNIFF_BYTES = 1 << 16
_SAMPLE_RECORDS = 400
_SAMPLES = 4
_MAX_LABELS = 12


class _Layout(NamedTuple):
    key: bytes
    holds_pieces: bool  # a record ends a line only where its text has a newline
    label_keys: list[bytes]


class JsonRecords:
    def __init__(self, layout: _Layout) -> None:
        self._holds_pieces = layout.holds_pieces
        self._member = re.compile(b'"%b"\\s*:\\s*(%b|%b)' % (re.escape(layout.key), STRING, _BYTES))
        keys = b"|".join(map(re.escape, layout.label_keys))
        self._label = re.compile(rb'"(%b)"\s*:\s*(%b|\d+)' % (keys, STRING)) if keys else None
        self._labels: dict[tuple[tuple[bytes, bytes], ...], str] = {}
        self._last_record = Block(b"")  # may go on in the next block
        self._begun: dict[str, Line] = {}  # by label, which includes the stream
        self.passes_bare_lines = True
        self.ends_mid_line = False

    @classmethod
    def found_in(cls, data: bytes, count_lines: CountLines) -> "JsonRecords | None":
        if _LOOKS_LIKE_JSON.search(data, 0, _SNIFF_BYTES):
            for sample in islice(_samples(data), _SAMPLES):
                if layout := _layout_of(sample, count_lines):
                    return cls(layout)
        return None

    def read(self, block: Block) -> Block:
        data = self._last_record.data + block.data
        numbers = np.concatenate((self._last_record.numbers, block.numbers))
        ends = [end.end() for end in _RECORD_END.finditer(data)]
        cut = ends[-1] if ends else 0
        if len(data) - cut > MIB:
            cut = len(data)
        whole = Block(data[:cut] + b"\n" if 0 < cut < len(data) else data[:cut])
        whole.own_numbers = numbers[: len(whole)]
        self._last_record = Block(data[cut:])
        self._last_record.own_numbers = numbers[len(numbers) - len(self._last_record) :]
        return block_of(self._lines(whole, ends))

    def rest(self) -> Block:
        lines = self._lines(self._last_record, [])
        self.ends_mid_line = bool(self._begun)
        return block_of([*lines, *sorted(self._begun.values())])

    def _lines(self, block: Block, record_ends: list[int]) -> list[Line]:
        members = list(self._member.finditer(block.data))
        starts = [member.start() for member in members]
        rows, bounds = np.searchsorted(block.ends, starts), [0, *record_ends, len(block.data)]
        is_bare = (block.ends > block.starts) & self.passes_bare_lines
        is_bare[rows] = False
        bare = np.flatnonzero(is_bare)
        # Other members of a pretty-printed record are no lines of the log.
        found = [
            Line(number, line)
            for number, line in zip(block.numbers[bare].tolist(), block.lines(bare), strict=True)
            if line.strip(b" \t\r{}[],") and not line.lstrip().startswith(b'"')
        ]
        records = np.searchsorted(record_ends, starts, side="right").tolist()
        texts = decoded([member[1] for member in members])
        for record, number, text in zip(records, block.numbers[rows].tolist(), texts, strict=True):
            label = self._label_in(block.data, bounds[record], bounds[record + 1])
            if self._holds_pieces and (self._begun or not text.endswith(b"\n")):
                text = self._completed(Line(number, text, label))
            if text:
                found.append(Line(number, text.removesuffix(b"\n"), label))
        return sorted(found, key=lambda line: line.number) if len(bare) else found

    def _label_in(self, data: bytes, start: int, end: int) -> str:
        if self._label is None or end - start > MIB:
            return ""
        members = tuple(self._label.findall(data, start, end))
        if members not in self._labels:
            if len(self._labels) > _SNIFF_BYTES:
                self._labels.clear()
            self._labels[members] = _label_of(members)
        return self._labels[members]

    def _completed(self, piece: Line) -> bytes:
        """The lines that this piece ends."""
        begun = self._begun.pop(piece.label, None)
        text = (begun.text if begun else b"") + piece.text
        end = text.rfind(b"\n") + 1
        if len(text) - end > _SNIFF_BYTES:
            return text
        if text[end:]:
            self._begun[piece.label] = piece._replace(text=text[end:])
        return text[:end]


def labels_in(json_object: bytes) -> str:
    return _label_of(member for member in _ANY_MEMBER.findall(json_object) if _may_label(*member))


def decoded(values: list[bytes]) -> list[bytes]:
    try:
        texts = json.loads((b"[" + b",".join(values) + b"]").decode(errors="replace"), strict=False)
        return [text.encode(errors="replace") if isinstance(text, str) else bytes(text) for text in texts]
    except ValueError:
        if len(values) == 1:
            return values
        half = len(values) // 2
        return decoded(values[:half]) + decoded(values[half:])


def _label_of(members: Iterable[tuple[bytes, bytes]]) -> str:
    return b" ".join(key + b"=" + value.strip(b'"')[:80] for key, value in sorted(members)).decode(
        errors="replace"
    )


def _may_label(key: bytes, value: bytes) -> bool:
    return not _PASSING_KEY.search(key) and not _PASSING_VALUE.search(value)


def _samples(data: bytes) -> Iterator[bytes]:
    """Whole records from wherever a prover's lines seem to be. Small pieces of lines show no sign."""
    sign = max(find_sign(data), 0)
    while sign >= 0:
        before = _RECORD_END.finditer(data, max(sign - _SNIFF_BYTES, 0), sign)
        start = max((end.end() for end in before), default=0)
        last = next(islice(_RECORD_END.finditer(data, sign), _SAMPLE_RECORDS, None), None)
        end = last.end() if last else len(data)
        yield data[start:end] + b"\n"
        sign = find_sign(data, end)


def _layout_of(sample: bytes, count_lines: CountLines) -> _Layout | None:
    """The reading of the records that gives the most lines."""
    values, sizes = defaultdict(list), Counter[bytes]()
    for key, value in _ANY_MEMBER.findall(sample):
        values[key].append(value)
        sizes[key] += len(value)
    recurring = [
        key
        for key, found in values.items()
        if len(set(found)) <= max(2, len(found) // 8) and _may_label(key, found[0])
    ]
    best, most = None, 0
    for key in [b"MESSAGE"] if b"MESSAGE" in values else [key for key, _ in sizes.most_common()]:
        has_newlines = any(b"\\n" in value for value in values[key])
        if key != b"MESSAGE" and not has_newlines and find_sign(b"".join(values[key])) < 0:
            continue
        for holds_pieces in (True, False) if has_newlines else (False,):
            # A member of the document around the records is no label of the first or the last.
            labels = [other for other in recurring if other != key and len(values[other]) > 1]
            layout = _Layout(key, holds_pieces, labels[:_MAX_LABELS])
            records = JsonRecords(layout)
            records.passes_bare_lines = False
            count = count_lines(records.read(Block(sample)).data + records.rest().data) + (key == b"MESSAGE")
            if count > most:
                best, most = layout, count
    return best
