"""Read one file into a `ParsedFile`: common lines in bulk, the rest one by one."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gapscope.logs.parse import prefixes
from gapscope.logs.parse.bulk import Match
from gapscope.logs.parse.events import Example
from gapscope.logs.parse.grammar import DROPPED, UNKNOWN, kinds
from gapscope.logs.parse.learning import BulkReader
from gapscope.logs.parse.lines import TEARABLE, TIMING_MARKER, last_start, read_line, record_start, trimmed
from gapscope.logs.parse.parsed_file import ParsedFile
from gapscope.logs.parse.records import Record
from gapscope.logs.parse.refusals import is_binary, why_no_log
from gapscope.logs.parse.tables import TableBuilder
from gapscope.logs.parse.tears import REACH_LINES, Tear
from gapscope.logs.parse.texts import TextStore
from gapscope.logs.parse.user_grammar import user_grammar
from gapscope.logs.parse.widths import WidthRepair
from gapscope.logs.read import limits
from gapscope.logs.read.blocks import Block, Indexes
from gapscope.logs.read.colour import cleaned
from gapscope.logs.read.markers import has_hint, hints, listed
from gapscope.logs.read.source import Source
from gapscope.util.errors import GapscopeError

MAX_EXAMPLES = 5
_EXAMPLE_CHARS = 200
_COUNTED_LINES = 40
# Of a block's lines with a sampled hint, the first and so many of the last are read. A stack trace has some.
_SAMPLED_LINES = 40
# A binary file is refused after so much, rather than at its end.
_BINARY_BYTES = 16 * limits.MIB
_BLOB = re.compile(r"(?<!\S)(\S+): \[[\d.]+[KM]?B? blob data\]")


def source_at(path: Path) -> Source:
    return Source(path, _count_lines)


def _count_lines(text: bytes) -> int:
    """Of the first lines that may be a prover's, how many are one record and no more."""
    lines = map(cleaned, islice(filter(has_hint, text.splitlines()), _COUNTED_LINES))
    return sum(len(record_start().findall(line)) <= 1 and read_line(line) is not None for line in lines)


def read_file(source: Source, blocks: Iterable[Block], *, keep_text: bool = False) -> ParsedFile:
    """Raises NotALogError if the blocks hold no line of a prover."""
    part = ParsedFile(source.path, source.name, texts=TextStore(source.path) if keep_text else None)
    reader, repair = _Reader(part), WidthRepair()
    for block in repair.blocks(blocks):
        if part.lines_read + len(block) > limits.MAX_LINES:
            raise too_many_lines()
        reader.read(block)
        if source.bytes_read > _BINARY_BYTES and not reader.has_prover_lines and is_binary(source.head):
            break
    reader.finish(ends_mid_line=source.ends_mid_line)
    if not reader.has_prover_lines:
        raise why_no_log(source, part)
    part.damage, part.width = source.damage, repair.width
    if host := prefixes.journal_host(source.head):
        part.hosts.add(host)
    return part


def too_many_lines() -> GapscopeError:
    return GapscopeError(
        f"The log has over {limits.MAX_LINES:,} lines, the limit. Give the part that you need."
    )


class _Reader:
    def __init__(self, part: ParsedFile) -> None:
        self._part = part
        self._bulk = BulkReader(self._note_host)
        self._tables = TableBuilder()
        self._tears: list[Tear] = []  # at most one for each writer
        self._last_line = (0, b"")
        # Of the block in hand: its rows' writers, and which rows are whole lines that could have been torn.
        self._block = Block(b"")
        self._writers = np.zeros(0, np.uint16)
        self._is_tearable = np.zeros(0, bool)

    @property
    def has_prover_lines(self) -> bool:
        return any(kinds()[name].grammar.prover or name == UNKNOWN for name in self._tables.kinds)

    def read(self, block: Block) -> None:
        part = self._part
        if not len(block):
            return
        if not part.lines_read:
            opening = block.lines(np.arange(min(len(block), REACH_LINES)))
            part.opening = [cleaned(raw[:1024]) for raw in opening]
        if part.texts:
            part.texts.add(block)
        self._block = block
        self._writers, self._is_tearable = np.zeros(len(block), np.uint16), np.zeros(len(block), bool)
        matches, rows = self._bulk.read(block)
        for match in matches:
            self._add_match(match)
        self._read_one_by_one(rows)
        part.writers.add_block(self._writers)
        part.numbers.add(block, part.lines_read)
        self._last_line = (block.number_of(len(block) - 1), block.data[block.starts[-1] : -1])
        part.lines_read += len(block)

    def finish(self, *, ends_mid_line: bool) -> None:
        part = self._part
        if ends_mid_line:
            number, raw = self._last_line
            part.loose_end = Tear(
                part.lines_read - 1, number, cleaned(raw), prefixes.like(""), is_whole_line=True
            )
        elif self._tears and part.lines_read - self._tears[-1].index <= REACH_LINES:
            part.loose_end = self._tears[-1]
        for tear in list(self._tears):
            self._close(tear)
        part.tables = self._tables.tables()

    def _add_match(self, match: Match) -> None:
        kind, rows, block = match.shape.kind, match.rows, self._block
        if kind is None or not len(rows):
            return
        self._tables.add_match(kind, match, (2 * (rows + self._part.lines_read) + 1).astype(np.uint32))
        if kind.grammar.can_be_torn:
            self._is_tearable[rows] = True
        keys = match.writer_keys
        if self._part.writers.is_overrun or (keys is None and block.labels is None):
            self._part.writers.count(0, len(rows))
            return
        keys = np.zeros(len(rows), np.int64) if keys is None else keys
        if block.labels:
            keys = keys * len(block.labels.names) + block.labels.codes[rows]
        for alike in [rows] if keys.min() == keys.max() else _grouped(rows, keys):
            (raw,) = block.lines(alike[:1])
            line = cleaned(raw)
            start = last_start(line)
            self._set_writer(alike, self._writer(alike[0], line[: start.start() if start else 0]), len(alike))

    def _writer(self, row: int, prefix: str) -> int:
        labels = self._block.labels
        label = prefixes.writer_of(labels.names[labels.codes[row]]) if labels else ""
        return self._part.writers.code(f"{label} {prefixes.writer_of(prefix)}".strip())

    def _set_writer(self, rows: Indexes | int, writer: int, lines: int = 1) -> None:
        self._writers[rows] = writer
        self._part.writers.count(writer, lines)

    def _read_one_by_one(self, rows: Indexes) -> None:
        lines, seen = self._block.lines(rows), 0
        for row, raw, is_hinted in zip(rows.tolist(), lines, _hinted(lines), strict=True):
            if self._tears:
                self._close_overtaken(seen, row)
            if is_hinted or self._tears:
                self._read_line(row, cleaned(raw))
                seen = row
        self._close_overtaken(seen, len(self._block))

    def _close_overtaken(self, first_row: int, end_row: int) -> None:
        """Lines that can be torn do not tear each other, so a torn one is over when the next begins."""
        for tear in list(self._tears):
            writers = self._writers[first_row:end_row][self._is_tearable[first_row:end_row]]
            is_out_of_reach = self._part.lines_read + end_row - tear.index > REACH_LINES
            if is_out_of_reach or any(self._may_be_by(tear, writer) for writer in writers.tolist()):
                self._close(tear)

    def _may_be_by(self, tear: Tear, writer: int) -> bool:
        """A prefix may count lines, and then names no writer."""
        return writer == tear.writer or not self._part.writers.recurs(tear.writer)

    def _read_line(self, row: int, line: str) -> None:
        index, number = self._part.lines_read + row, self._block.number_of(row)
        has_hole, writer = "\0" in line, None
        if has_hole:
            for tear in list(self._tears):
                self._close(tear)
            cut, _, line = line.rpartition("\0")
            self._count_if_timing(number, cut)
            self._add(2 * index, Record(kinds()[DROPPED], 0, [], {}))
        torn = TEARABLE.search(line)
        for tear in list(self._tears):
            prefix = tear.prefix.match(line)
            if torn and self._may_be_by(tear, self._writer(row, line[: torn.start()])):
                self._close(tear)
            elif prefix and not torn and self._may_be_by(tear, self._writer(row, prefix[0])):
                if whole := tear.completed_by(line):
                    self._tears.remove(tear)
                    self._add_mended(tear, whole)
                    return
                writer = tear.writer  # What precedes an intruder here is no prefix.
        record = read_line(line)
        rest = line[: record.start] if record else line
        if (record and record.kind) or torn:
            if writer is None:
                writer = self._writer(row, rest[: torn.start() if torn else None])
            self._set_writer(row, writer)
        if record:
            self._add(2 * index + 1, record)
            self._note_host(line)
        elif (blob := _BLOB.search(line, 0, 1024)) and has_hint(blob[1].encode()):
            self._part.blobs += 1
        # A hole has taken the slot that a torn line would need.
        if torn and torn.end() <= len(rest) and not has_hole:
            rest = rest if record else trimmed(rest)
            intruder = record_start().search(rest, torn.end())
            end = intruder.start() if intruder else len(rest)
            like = prefixes.like(rest[: torn.start()])
            self._tears.append(Tear(index, number, rest[torn.start() : end], like, writer or 0))
            rest = rest[end:]  # an intruder that could not be read
        self._count_if_timing(number, rest)

    def _close(self, tear: Tear) -> None:
        """No more of it will come. It may have lacked only its newline."""
        self._tears.remove(tear)
        if whole := read_line(tear.text):
            self._add_mended(tear, whole)
        else:
            self._count_if_timing(tear.number, tear.text)

    def _add_mended(self, tear: Tear, whole: Record) -> None:
        self._add(2 * tear.index, whole)
        self._part.torn_repaired += 1
        if self._part.texts:
            self._part.texts.mended[2 * tear.index] = tear.text

    def _add(self, slot: int, record: Record) -> None:
        if record.kind:
            self._tables.add_row(record.kind, {"slot": slot, **record.row})

    def _count_if_timing(self, number: int, text: str) -> None:
        if TIMING_MARKER.search(text):
            self._part.unreadable += 1
            if len(self._part.examples) < MAX_EXAMPLES:
                self._part.examples.append(Example(self._part.name, number, text.strip()[:_EXAMPLE_CHARS]))

    def _note_host(self, line: str) -> None:
        start = record_start().search(line)
        if start and (span := prefixes.host_span(line[: start.start()])):
            self._part.hosts.add(line[slice(*span)])


def _grouped(rows: Indexes, keys: NDArray[np.int64]) -> list[Indexes]:
    order = np.argsort(keys, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1)


def _hinted(lines: list[bytes]) -> list[bool]:
    """Which lines are worth reading: other programs may have written nearly all of them."""
    if not lines or user_grammar().patterns:
        return [True] * len(lines)
    # One pass for all the hints. They are ASCII, so any reading of the other bytes will do.
    texts = pl.Series([line.decode("latin-1") for line in lines], dtype=pl.String)
    wanted = [*(hint.decode("latin-1") for hint in hints()), "\0", *user_grammar().markers]
    is_hinted = texts.str.contains_any(wanted)
    sampled = (texts.str.contains_any(listed("sampled_hints")) & ~is_hinted).arg_true().to_list()
    return is_hinted.scatter(sampled[:1] + sampled[-_SAMPLED_LINES:], True).to_list()
