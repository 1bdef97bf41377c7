"""Read one file into a `ParsedFile`: common lines in bulk, the rest one by one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from gapscope.core.errors import GapscopeError
from gapscope.ingest import limits
from gapscope.ingest.blocks import Block, Indexes
from gapscope.ingest.colour import without_colour
from gapscope.ingest.markers import has_hint, hints
from gapscope.ingest.source import Source
from gapscope.parse import prefixes
from gapscope.parse.bulk import Match, ShapeTree
from gapscope.parse.events import Example
from gapscope.parse.grammar import DROPPED, kinds
from gapscope.parse.lines import RECORD_START, TEARABLE, TIMING_MARKER, Record, read_line, trimmed
from gapscope.parse.parsed_file import ParsedFile, combined, frame_of
from gapscope.parse.refusals import is_binary, why_no_log
from gapscope.parse.shapes import Shape, shape_of
from gapscope.parse.tears import REACH_LINES, Tear
from gapscope.parse.texts import TextStore

MAX_EXAMPLES = 5
_EXAMPLE_CHARS = 200
# Fewer lines than this are read sooner one by one than by learning their shapes.
BULK_LINES = 400
_SAMPLE_LINES = 200
_MAX_SHAPES = 200
_UNSETTLED_FRAMES = 400
# A binary file is refused after so much, rather than at its end.
_BINARY_BYTES = 16 * limits.MIB
_BLOB = re.compile(r"(?<!\S)(\S+): \[[\d.]+[KM]?B? blob data\]")
_TEARABLE_BYTES = re.compile(TEARABLE.pattern.encode())


def source_at(path: Path) -> Source:
    return Source(path, _holds_a_record)


def _holds_a_record(text: bytes) -> bool:
    lines = map(_cleaned, text[: 1 << 16].splitlines())
    return any(RECORD_START.search(line) or read_line(line) for line in lines)


def read_file(source: Source, blocks: Iterable[Block], *, keep_text: bool = False) -> ParsedFile:
    """Raises NotALogError if the blocks hold no line of a prover."""
    reader = _Reader(ParsedFile(source.path, source.name, texts=TextStore() if keep_text else None))
    part = reader.part
    with ThreadPoolExecutor(1) as pool:
        for block in blocks:
            if part.lines_read + len(block) > limits.MAX_LINES:
                raise too_many_lines()
            if part.texts:
                part.texts.add(block, part.lines_read, pool)
            reader.read(block)
            if source.bytes_read > _BINARY_BYTES and not reader.has_prover_lines and is_binary(source.head):
                break
    reader.finish(ends_mid_line=source.ends_mid_line)
    if not reader.has_prover_lines:
        raise why_no_log(source, part)
    part.damage = source.damage
    if host := prefixes.journal_host(source.head):
        part.hosts.add(host)
    return part


def too_many_lines() -> GapscopeError:
    return GapscopeError(
        f"The log has over {limits.MAX_LINES:,} lines, the limit. Give the part that you need."
    )


class _Reader:
    def __init__(self, part: ParsedFile) -> None:
        self.part = part
        self._tree = ShapeTree()
        self._frames: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._settled: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._rows: dict[str, list[dict[str, object]]] = defaultdict(list)
        self._tear: Tear | None = None
        self._last_line = (0, b"")
        self._rng = np.random.default_rng(0)

    @property
    def has_prover_lines(self) -> bool:
        return any(name != DROPPED for name in (*self._frames, *self._settled))

    def read(self, block: Block) -> None:
        if not len(block):
            return
        if not self.part.lines_read:
            opening = block.lines(np.arange(min(len(block), REACH_LINES)))
            self.part.opening = [_cleaned(raw[:1024]) for raw in opening]
        self._read_one_by_one(block, self._read_in_bulk(block, np.flatnonzero(block.ends > block.starts)))
        self._store_rows()
        self._last_line = (int(block.numbers[-1]), block.data[block.starts[-1] : -1])
        self.part.lines_read += len(block)
        if sum(map(len, self._frames.values())) > _UNSETTLED_FRAMES:
            self._settle()

    def finish(self, *, ends_mid_line: bool) -> None:
        part = self.part
        if ends_mid_line:
            number, raw = self._last_line
            part.loose_end = Tear(
                part.lines_read - 1, number, _cleaned(raw), prefixes.like(""), is_whole_line=True
            )
        elif self._tear and part.lines_read - self._tear.index <= REACH_LINES:
            part.loose_end = self._tear
        self._close_tear()
        self._store_rows()
        self._settle()
        # Left in a few chunks each: joining them would double the peak memory.
        part.tables = {
            name: combined(frames, "slot", rechunk=False) for name, frames in self._settled.items()
        }

    def _settle(self) -> None:
        """Copy the small frames into larger ones, so that the next blocks reuse their memory."""
        for name, frames in self._frames.items():
            self._settled[name].append(combined(frames, "slot"))
        self._frames.clear()

    def _read_in_bulk(self, block: Block, rows: Indexes) -> Indexes:
        """Returns the rows that no shape fits."""
        tree = self._tree
        while len(rows) >= BULK_LINES:
            matches, rows = tree.read(block, rows)
            for match in matches:
                self._store_match(block, match)
            learnt = self._learn(block, rows) if len(rows) >= BULK_LINES else []
            if not learnt:
                break
            tree = ShapeTree(learnt)
            # Shapes go out of use, such as those whose prefix names the month.
            self._tree = ShapeTree([*self._tree.shapes, *learnt][-_MAX_SHAPES:])
        return rows

    def _learn(self, block: Block, rows: Indexes) -> list[Shape]:
        """New shapes that recur in a sample of the rows."""
        counts = Counter[Shape]()
        for raw in block.lines(self._rng.choice(rows, min(_SAMPLE_LINES, len(rows)), replace=False)):
            if shape := shape_of(raw):
                counts[shape] += 1
                self._note_host(_cleaned(raw))
        return [shape for shape, count in counts.items() if count > 1 and shape not in self._tree.shapes]

    def _store_match(self, block: Block, match: Match) -> None:
        kind = match.shape.kind
        if kind is None or not len(match.rows):
            return
        columns = {
            "slot": pl.Series((2 * (match.rows + self.part.lines_read) + 1).astype(np.uint32)),
            "line": pl.Series(block.numbers[match.rows].astype(np.uint32)),
        }
        for name, value in match.shape.constants:
            columns[name] = pl.Series([value], dtype=kind.columns[name]).new_from_index(0, len(match.rows))
        self._frames[kind.name].append(pl.DataFrame(columns | match.columns))

    def _read_one_by_one(self, block: Block, rows: Indexes) -> None:
        lines, seen = block.lines(rows), 0
        for row, raw, is_hinted in zip(rows.tolist(), lines, _hinted(lines), strict=True):
            if self._tear:
                self._end_tear_at_next(block, seen, block.ends[row])
            if is_hinted or self._tear:
                self._read_line(self.part.lines_read + row, int(block.numbers[row]), _cleaned(raw))
                seen = block.ends[row]
        self._end_tear_at_next(block, seen, len(block.data))

    def _end_tear_at_next(self, block: Block, start: int, end: int) -> None:
        """Lines that can be torn do not tear each other, so a torn one is over when the next begins."""
        if self._tear and _TEARABLE_BYTES.search(block.data, start, end):
            self._close_tear()

    def _read_line(self, index: int, number: int, line: str) -> None:
        has_hole = "\0" in line
        if self._tear and (index - self._tear.index > REACH_LINES or TEARABLE.search(line) or has_hole):
            self._close_tear()
        if has_hole:
            cut, _, line = line.rpartition("\0")
            self._count_if_timing(number, cut)
            self._add(2 * index, number, Record(kinds()[DROPPED], 0, [], {}))
        if self._tear and (whole := self._tear.completed_by(line)):
            self._add_mended(self._tear, whole)
            self._tear = None
            return
        record = read_line(line)
        if record:
            self._add(2 * index + 1, number, record)
            self._note_host(line)
        elif (blob := _BLOB.search(line, 0, 1024)) and has_hint(blob[1].encode()):
            self.part.blobs += 1
        rest = line[: record.start] if record else line
        # A hole has taken the slot that a torn line would need.
        if not has_hole and (torn := TEARABLE.search(rest)):
            rest = self._open_tear(index, number, rest if record else trimmed(rest), torn.start())
        self._count_if_timing(number, rest)

    def _open_tear(self, index: int, number: int, text: str, begin: int) -> str:
        """Returns the intruder, if the text holds one that could not be read."""
        intruder = RECORD_START.search(text, begin + 1)
        end = intruder.start() if intruder else len(text)
        self._tear = Tear(index, number, text[begin:end], prefixes.like(text[:begin]))
        return text[end:]

    def _close_tear(self) -> None:
        """No more of it will come. It may have lacked only its newline."""
        if tear := self._tear:
            self._tear = None
            if whole := read_line(tear.text):
                self._add_mended(tear, whole)
            else:
                self._count_if_timing(tear.number, tear.text)

    def _add_mended(self, tear: Tear, whole: Record) -> None:
        self._add(2 * tear.index, tear.number, whole)
        self.part.torn_repaired += 1
        if self.part.texts:
            self.part.texts.mended[2 * tear.index] = tear.text

    def _add(self, slot: int, number: int, record: Record) -> None:
        if record.kind:
            self._rows[record.kind.name].append({"slot": slot, "line": number, **record.row})

    def _count_if_timing(self, number: int, text: str) -> None:
        if TIMING_MARKER.search(text):
            self.part.unreadable += 1
            if len(self.part.examples) < MAX_EXAMPLES:
                self.part.examples.append(Example(self.part.name, number, text.strip()[:_EXAMPLE_CHARS]))

    def _note_host(self, line: str) -> None:
        start = RECORD_START.search(line)
        if start and (span := prefixes.host_span(line[: start.start()])):
            self.part.hosts.add(line[slice(*span)])

    def _store_rows(self) -> None:
        for name, rows in self._rows.items():
            self._frames[name].append(frame_of(kinds()[name], rows))
        self._rows.clear()


def _cleaned(raw: bytes) -> str:
    # A log pasted through a web page comes with non-breaking spaces.
    return without_colour(raw.decode(errors="replace")).replace("\xa0", " ")


def _hinted(lines: list[bytes]) -> list[bool]:
    """Which lines are worth reading: other programs may have written nearly all of them."""
    series = pl.Series("line", lines, dtype=pl.Binary).to_frame()
    return (
        series.select(pl.any_horizontal(pl.col("line").bin.contains(hint) for hint in (*hints(), b"\0")))
        .to_series()
        .to_list()
    )
