"""Learn the shape of a line: what stays the same from one line of its kind to the next.

    MARKER,1980,DONE,job-7,worker=1,took_ms=689
    MARKER,<DIGITS>,DONE,<WORD>,worker=<DIGITS>,took_ms=<DIGITS>

A log has a few dozen shapes, prefixes and colour codes included. `lines` reads one line of each, and
`bulk` then reads all the others as arrays, so the grammar is written down only once.
"""

import re
from dataclasses import dataclass
from enum import Enum

from gapscope.logs.parse.grammar import Kind
from gapscope.logs.parse.lines import RECORD_START, TIMING_MARKER, Record, Value, by_column, read_line
from gapscope.logs.parse.prefixes import host_span, writer_spans
from gapscope.logs.read.colour import CODE

STAMP_BYTES = len("2026-03-13T10:00:01.123456Z")
_MAX_LINE_CHARS = 1024
_MAX_VARIABLES = 64
_DIGITS = re.compile(r"[0-9]+")
_WORD = re.compile(r"[0-9A-Za-z_-]+")
# Any other prefix could be a piece of a torn line, which has to be seen by the line reader.
_CLEAN_PREFIX = re.compile(r"(?:[^\0]*[ \t:|=>-])?")


class Variable(Enum):
    """A piece that differs from line to line."""

    DIGITS = "digits"
    WORD = "word"
    STAMP = "stamp"


@dataclass(frozen=True)
class Shape:
    """`steps` spell the whole line. A capture lists the fixed text and the variables that make a column."""

    kind: Kind | None
    steps: tuple[bytes | Variable, ...]
    captures: tuple[tuple[str, tuple[str | int, ...]], ...]
    constants: tuple[tuple[str, object], ...]
    writer: tuple[int, ...] | None  # the variables in the prefix's name for its writer, if it has one


def shape_of(raw: bytes) -> Shape | None:
    """None for a line that is no clean record, or that must always be read on its own."""
    coloured = raw.decode(errors="replace")
    if len(coloured) > _MAX_LINE_CHARS or coloured.encode() != raw:
        return None
    line, places = _uncoloured(coloured)
    record = read_line(line)
    if record is None or not _is_plain(line, record):
        return None
    variables = _variables(line, record)
    steps, position = list[bytes | Variable](), 0
    for start, end, variable in variables:
        if places[end - 1] - places[start] != end - 1 - start:  # a colour code splits it
            return None
        steps += [coloured[position : places[start]].encode(), variable]
        position = places[end - 1] + 1
    steps.append(coloured[position:].encode() + b"\n")
    if len(variables) > _MAX_VARIABLES:
        return None
    captures = _captures(line, record, variables)
    constants = tuple((column, value) for column, value in record.row.items() if column not in captures)
    words = writer_spans(line[: record.start])
    writer = tuple(
        piece for word in words for piece in _pieces(line, *word, variables) if isinstance(piece, int)
    )
    return Shape(record.kind, tuple(steps), tuple(captures.items()), constants, writer if words else None)


def _uncoloured(coloured: str) -> tuple[str, list[int]]:
    """The line without colour codes, and where each of its characters was."""
    places, position = list[int](), 0
    for code in CODE.finditer(coloured):
        places += range(position, code.start())
        position = code.end()
    places += range(position, len(coloured))
    return CODE.sub("", coloured), places


def _is_plain(line: str, record: Record) -> bool:
    prefix = line[: record.start]
    if not _CLEAN_PREFIX.fullmatch(prefix) or TIMING_MARKER.search(prefix) or "\0" in line:
        return False
    if not RECORD_START.match(line, record.start) or record.has_misfits:
        return False
    if record.kind is None:
        return bool(record.values)  # without them even its time would be fixed text
    if any(value.name == "time" and not _is_stamp(line, value) for value in record.values):
        return False
    return record.kind.grammar.syntax != "notice" and not any(
        field.type in ("prose", "list") for field in record.kind.fields.values()
    )


def _is_stamp(line: str, value: Value) -> bool:
    return value.end - value.start == STAMP_BYTES and line[value.end - 1] == "Z"


def _type_of(record: Record, value: Value) -> str | None:
    """None for a field that the grammar lacks."""
    if value.name == "time" and value.start == record.start:
        return "time"
    field = record.kind.fields.get(record.kind.column_for(value.name)) if record.kind else None
    return field.type if field else None


def _variables(line: str, record: Record) -> list[tuple[int, int, Variable]]:
    host_start, host_end = host_span(line[: record.start]) or (0, 0)
    variables = [
        (*digits.span(), Variable.DIGITS)
        for digits in _DIGITS.finditer(line, 0, record.start)
        if not host_start <= digits.start() < host_end
    ]
    for value in record.values:
        field_type = _type_of(record, value)
        if field_type == "time":
            if _is_stamp(line, value):
                variables.append((value.start, value.end, Variable.STAMP))
        elif field_type in ("whole", "index", "decimal"):
            variables += [
                (*digits.span(), Variable.DIGITS) for digits in _DIGITS.finditer(line, value.start, value.end)
            ]
        elif field_type in ("text", None):
            variables += [
                (*word.span(), Variable.WORD) for word in _WORD.finditer(line, value.start, value.end)
            ]
    return variables


def _captures(
    line: str, record: Record, variables: list[tuple[int, int, Variable]]
) -> dict[str, tuple[str | int, ...]]:
    if record.kind is None:
        return {}
    captures, extra = dict[str, tuple[str | int, ...]](), list[str | int]()
    for column, value in by_column(record.kind, record.values).items():
        pieces = _pieces(line, value.start, value.end, variables)
        if _type_of(record, value) is None:
            extra += [f"{' ' if extra else ''}{value.name}=", *pieces]
        elif len(pieces) > 1:
            captures[column] = tuple(piece for piece in pieces if piece != "")
    if extra:
        captures["extra"] = tuple(piece for piece in extra if piece != "")
    return captures


def _pieces(line: str, start: int, end: int, variables: list[tuple[int, int, Variable]]) -> list[str | int]:
    """That part of the line as fixed texts and the numbers of variables."""
    pieces, position = list[str | int](), start
    for number, (first, last, _) in enumerate(variables):
        if start <= first < end:
            pieces += [line[position:first], number]
            position = last
    return [*pieces, line[position:end]]
