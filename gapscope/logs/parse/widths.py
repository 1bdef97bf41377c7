"""Lines that a terminal, a pager or a mail program wrapped or cut at a fixed width."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress

from gapscope.logs.parse.grammar import LAYOUT
from gapscope.logs.parse.lines import MAX_RECORD_CHARS, TIMING_MARKER, read_line, record_start
from gapscope.logs.parse.records import Record
from gapscope.logs.read.blocks import Block, Line, block_of
from gapscope.logs.read.colour import cleaned
from gapscope.logs.read.markers import find_sign

_SAMPLE_BYTES = 1 << 15
_MIN_EVIDENCE = 2
# A terminal drops the spaces that end a row, and a prover prints at most two together.
_DROPPED_SPACES = 2
_CUT_MARKS = (b">", "\u2026".encode(), b"$")
_UNREADABLE_END = "\u2026".encode()

Measure = Callable[[bytes], int]


def _columns(raw: bytes) -> int:
    return len(cleaned(raw).rstrip())


def _bytes(raw: bytes) -> int:
    """Tools such as `fold` and `cut` count colour codes too."""
    return len(raw.rstrip())


@dataclass
class Width:
    columns: int
    measure: Measure
    is_cut: bool = False  # otherwise wrapped
    at_spaces: bool = False  # wrapped between words
    mark: bytes = b""  # what ends a cut line
    lines: int = 0  # wrapped or cut so far


class WidthRepair:
    """`width` is what the first lines of a prover show, if anything."""

    def __init__(self) -> None:
        self.width: Width | None = None

    def blocks(self, blocks: Iterable[Block]) -> Iterator[Block]:
        blocks = iter(blocks)
        for block in blocks:
            if (sign := find_sign(block.data)) >= 0:
                start = block.data.rfind(b"\n", 0, sign) + 1
                sample = block.data[start : start + _SAMPLE_BYTES].split(b"\n")[:-1]
                starts = list(map(_has_start, sample))
                self.width = _wrapped_at(sample, starts) or _cut_at(compress(sample, starts))
                rest = chain([block], blocks)
                yield from _repaired(rest, self.width) if self.width else rest
                return
            yield block


def _repaired(blocks: Iterable[Block], width: Width) -> Iterator[Block]:
    held = list[Line]()
    for block in blocks:
        if width.is_cut:
            yield block_of(_marked(line, width) for line in block.numbered())
        elif groups := _rows_of_each_line([*held, *block.numbered()], width):
            held = groups.pop()
            yield block_of(line for rows in groups for line in _joined(rows, width))
    if held:
        yield block_of(_joined(held, width))


def _wrapped_at(sample: list[bytes], starts: list[bool]) -> Width | None:
    """A width at which joining rows completes timing lines."""
    broken = [
        raw
        for row, raw in enumerate(sample[:-1])
        if starts[row] > starts[row + 1] and sample[row + 1].strip()
    ]
    if len(broken) < _MIN_EVIDENCE:
        return None
    lines, best, most = [Line(0, raw) for raw in sample], None, _MIN_EVIDENCE - 1
    for measure in (_columns, _bytes):
        usual, longest = Counter(map(measure, broken)).most_common(1)[0][0], max(map(measure, broken))
        lengths = list(map(measure, compress(sample, starts)))
        for columns, at_spaces in dict.fromkeys([(usual, False), (longest, False), (longest, True)]):
            if sum(length > columns for length in lengths) > len(lengths) / 10:
                continue
            width = Width(columns, measure, at_spaces=at_spaces)
            joins = [rows for rows in _rows_of_each_line(lines, width) if len(rows) > 1]
            timing = [rows for rows in joins if TIMING_MARKER.search(cleaned(_text(rows, width)))]
            count = sum(_is_completed(rows, width) for rows in timing)
            if count > most and (count > len(timing) / 2 or not at_spaces):
                best, most = width, count
    return best


def _is_completed(rows: list[Line], width: Width) -> bool:
    whole = _read(rows, width)
    if not whole or not whole.kind or not whole.kind.is_timing:
        return False
    if whole.kind.takes_new_lines or whole.row.keys() & {"extra", LAYOUT}:
        return False
    shorter = _read(rows[:-1], width)
    if shorter is None:
        return not _has_start(rows[-1].text)
    changed = [name for name, value in shorter.row.items() if whole.row.get(name) != value]
    return shorter.row != whole.row and all(isinstance(whole.row.get(name), int) for name in changed)


def _rows_of_each_line(rows: list[Line], width: Width) -> list[list[Line]]:
    groups = list[list[Line]]()
    for row in rows:
        if groups and _goes_on(groups[-1], row.text, width):
            groups[-1].append(row)
        else:
            groups.append([row])
    return groups


def _goes_on(rows: list[Line], text: bytes, width: Width) -> bool:
    room = width.columns - width.measure(rows[-1].text)
    if not text.strip() or len(rows) * width.columns > MAX_RECORD_CHARS:
        return False
    if width.at_spaces:  # The width is then known only roughly.
        is_full = room <= width.measure(text.split(maxsplit=1)[0]) + width.columns / 3
    else:
        is_full = 0 <= room <= _DROPPED_SPACES
    if not is_full or not (_has_start(text) and _has_start(_text(rows, width))):
        return is_full
    # The end of a broken marker may look like a new one.
    before = cleaned(rows[-1].text).rstrip()
    markers = TIMING_MARKER.finditer(before + cleaned(text))
    return any(marker.start() < len(before) < marker.end() for marker in markers)


def _joined(rows: list[Line], width: Width) -> list[Line]:
    """A line may also fill its row exactly, with another program's line after it."""
    if len(rows) == 1:
        return rows
    whole = _read(rows, width)
    if whole is None or whole.has_misfits:
        shorter = _read(rows[:-1], width)
        if shorter and shorter.kind and not shorter.has_misfits:
            return [*_joined(rows[:-1], width), rows[-1]]
    width.lines += 1
    return [rows[0]._replace(text=_text(rows, width))]


def _text(rows: list[Line], width: Width) -> bytes:
    def gap(raw: bytes) -> int:
        room = width.columns - width.measure(raw)
        # A word that is longer than a row may be broken all the same.
        return int(room != 0 or b" " in raw.strip()) if width.at_spaces else room

    return b"".join(row.text.rstrip() + b" " * gap(row.text) for row in rows[:-1]) + rows[-1].text


def _read(rows: list[Line], width: Width) -> Record | None:
    return read_line(cleaned(_text(rows, width)))


def _has_start(raw: bytes) -> bool:
    return record_start().search(cleaned(raw) + " ") is not None


def _cut_at(records: Iterable[bytes]) -> Width | None:
    """The longest lines are cut if they are damaged and end in different places of their text."""
    own = [raw.rstrip() for raw in records]
    for measure in (_columns, _bytes) if own else ():
        lengths = list(map(measure, own))
        columns = max(lengths)
        longest = [raw for raw, length in zip(own, lengths, strict=True) if length == columns]
        endings = {raw.translate(None, b"0123456789")[-8:] for raw in longest}
        mark = next(
            (mark for mark in _CUT_MARKS if _mostly_end_in(longest, mark) and not _mostly_end_in(own, mark)),
            b"",
        )
        if (mark or len(endings) > 1) and sum(map(_is_damaged, longest)) >= _MIN_EVIDENCE:
            return Width(columns, measure, is_cut=True, mark=mark)
    return None


def _mostly_end_in(lines: list[bytes], mark: bytes) -> bool:
    return sum(cleaned(raw).encode().endswith(mark) for raw in lines) > 0.8 * len(lines)


def _is_damaged(raw: bytes) -> bool:
    line = cleaned(raw)
    record = read_line(line)
    return record.has_misfits if record else TIMING_MARKER.search(line) is not None


def _marked(line: Line, width: Width) -> Line:
    """A cut number looks whole, so a timing line is made unreadable and any other loses its last word."""
    if len(line.text) < width.columns or width.measure(line.text) != width.columns:
        return line
    text = cleaned(line.text).rstrip()
    if not text.encode().endswith(width.mark) or not record_start().search(text):
        return line
    width.lines += 1
    if TIMING_MARKER.search(text):
        return line._replace(text=text.encode() + b" " + _UNREADABLE_END)
    return line._replace(text=text.rpartition(" ")[0].encode())
