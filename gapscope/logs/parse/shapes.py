"""Learn the shape of a line: what stays the same from one line of its kind to the next.

    MARKER,1980,DONE,job-7,worker=1,took_ms=689
    MARKER,<DIGITS>,DONE,<WORD>,worker=<DIGITS>,took_ms=<DIGITS>

A log has a few dozen shapes, prefixes and colour codes included. `lines` reads one line of each, and
`bulk` then reads all the others as arrays, so the grammar is written down only once.
"""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from typing import Literal, NamedTuple

from gapscope.logs.parse.grammar import Kind
from gapscope.logs.parse.lines import TIMING_MARKER, read_line, record_start
from gapscope.logs.parse.prefixes import host_span, writer_spans
from gapscope.logs.parse.quantities import Number
from gapscope.logs.parse.records import Record, Value, by_column
from gapscope.logs.read.colour import CODE, cleaned

_MAX_LINE_CHARS = 1024
_MAX_VARIABLES = 64
_DIGITS = re.compile(r"[0-9]+")
_WORD = re.compile(r"[0-9A-Za-z_-]+")
# Digits that end a name, as in `phase2` or `#011`, may tell one kind of line from another.
_NUMBER = re.compile(r"(?<![\w#])\d+|(?<=\dT)\d+", re.ASCII)
_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?", re.ASCII)
_LIKE_A_HEADER = re.compile(r"\dT\d.*(?:TRACE|DEBUG|INFO|WARN|ERROR) ")
# Any other prefix could be a piece of a torn line, which has to be seen by the line reader.
_CLEAN_PREFIX = re.compile(r"(?:[^\0]*[ \t:|=>-])?")


@dataclass(frozen=True)
class Variable:
    """A piece that differs from line to line. A stamp is a date and a time, up to its zone."""

    type: Literal["digits", "word", "name", "stamp"]
    size: int | None = None  # in bytes, where it must have just so many
    zone_us: int = 0  # how far a stamp is ahead of UTC


DIGITS, WORD = Variable("digits"), Variable("word")
NAME = Variable("name")  # a word that cannot be the start of a number
Placed = list[tuple[int, int, Variable]]  # each with its start and end in the line


class NumberCapture(NamedTuple):
    """A column made from the variables before and after a decimal point."""

    column: str
    whole: int
    fraction: int | None
    factor: Fraction
    max_digits: int  # of the whole part


@dataclass(frozen=True)
class Shape:
    """`steps` spell the whole line. A capture lists the fixed text and the variables that make a column."""

    kind: Kind | None
    steps: tuple[bytes | Variable, ...]
    captures: tuple[tuple[str, tuple[str | int, ...]], ...]
    numbers: tuple[NumberCapture, ...]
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
    try:
        variables = _variables(line, record)
    except ValueError:
        return None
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
    numbers = tuple(_number_capture(*each, variables) for each in record.numbers.values())
    varying = {*captures, *(number.column for number in numbers)}
    constants = tuple((column, value) for column, value in record.row.items() if column not in varying)
    words = writer_spans(line[: record.start])
    writer = tuple(
        piece for word in words for piece in _pieces(line, *word, variables) if isinstance(piece, int)
    )
    return Shape(
        record.kind, tuple(steps), tuple(captures.items()), numbers, constants, writer if words else None
    )


def _number_capture(column: str, number: Number, variables: Placed) -> NumberCapture:
    starts = [start for start, _, _ in variables]
    whole = starts.index(number.spelling.start("whole"))
    fraction = whole + 1 if number.spelling["fraction"] else None
    return NumberCapture(column, whole, fraction, number.factor, number.max_digits)


def _uncoloured(coloured: str) -> tuple[str, list[int]]:
    """The line without colour codes, and where each of its characters was."""
    places, position = list[int](), 0
    for code in CODE.finditer(coloured):
        places += range(position, code.start())
        position = code.end()
    places += range(position, len(coloured))
    return cleaned(coloured.encode()), places


def _is_plain(line: str, record: Record) -> bool:
    prefix = line[: record.start]
    if not _CLEAN_PREFIX.fullmatch(prefix) or TIMING_MARKER.search(prefix) or "\0" in line:
        return False
    if not record_start().match(line, record.start) or record.has_misfits or record.is_users:
        return False
    if record.kind and record.kind.takes_new_lines and _LIKE_A_HEADER.search(prefix):
        return False  # with other digits, the record that holds it might be read instead
    for _, number in record.numbers.values():
        if number.spelling["exponent"] or len(number.spelling["whole"]) > number.max_digits:
            return False
    if record.kind is None:
        return bool(record.values)  # without them even its time would be fixed text
    loose_types = ("list",) if record.is_sentence else ("prose", "list")
    return record.kind.grammar.syntax != "notice" and not any(
        field.type in loose_types for field in record.kind.fields.values()
    )


def _type_of(record: Record, value: Value) -> str | None:
    """None for a field that the grammar lacks."""
    if value.name == "time" and (record.is_sentence or value.start == record.start):
        return "time"
    if value in record.numbers:
        return "decimal"
    field = record.kind.fields.get(record.kind.column_for(value.name)) if record.kind else None
    return field.type if field else None


def _variables(line: str, record: Record) -> Placed:
    """Raises ValueError if the record has a value that cannot be read in bulk."""
    host_start, host_end = host_span(line[: record.start]) or (0, 0)
    variables = [
        (*digits.span(), DIGITS)
        for digits in _DIGITS.finditer(line, 0, record.start)
        if not host_start <= digits.start() < host_end
    ]
    variables += [_stamp(line, value) for value in record.values if _type_of(record, value) == "time"]
    variables += _in_sentence(line, record) if record.is_sentence else _in_fields(line, record)
    return sorted(variables, key=lambda placed: placed[0])


def _stamp(line: str, value: Value) -> tuple[int, int, Variable]:
    found = _STAMP.match(line, value.start, value.end)
    if not found:
        raise ValueError("the time has another form")
    zone = datetime.fromisoformat(line[value.start : value.end]).utcoffset() or timedelta()
    return *found.span(), Variable("stamp", len(found[0]), zone // timedelta(microseconds=1))


def _in_fields(line: str, record: Record) -> Placed:
    variables = Placed()
    for value in record.values:
        field_type = _type_of(record, value)
        if field_type in ("whole", "index", "decimal"):
            variables += [(*each.span(), DIGITS) for each in _DIGITS.finditer(line, value.start, value.end)]
        elif field_type in ("text", None):
            # Where a new field is text on this line, the lines on which it is a number need another shape.
            may_be_number = field_type is None and record.kind is not None and record.kind.is_timing
            for each in _WORD.finditer(line, value.start, value.end):
                variables.append((*each.span(), NAME if may_be_number else WORD))
                may_be_number &= each[0] == "Some"
    return variables


def _in_sentence(line: str, record: Record) -> Placed:
    """Each number keeps its count of digits, so that every pattern matches as it does in this line."""
    times = [value for value in record.values if _type_of(record, value) == "time"]
    edges = [edge for value in record.values for edge in (value.start, value.end)]
    variables = Placed()
    for number in _NUMBER.finditer(line, record.start):
        start, end = number.span()
        if any(start < edge < end for edge in edges):
            raise ValueError("a value holds only part of a number")
        if not any(time.start <= start < time.end for time in times):
            variables.append((start, end, Variable("digits", end - start)))
    return variables


def _captures(line: str, record: Record, variables: Placed) -> dict[str, tuple[str | int, ...]]:
    if record.kind is None:
        return {}
    captures, extra = dict[str, tuple[str | int, ...]](), list[str | int]()
    for column, value in by_column(record.kind, record.values).items():
        pieces = _pieces(line, value.start, value.end, variables)
        if _type_of(record, value) is None:
            extra += [f"{' ' if extra else ''}{value.name}=", *pieces]
        elif len(pieces) > 1 and value not in record.numbers:
            captures[column] = tuple(piece for piece in pieces if piece != "")
    if extra:
        captures["extra"] = tuple(piece for piece in extra if piece != "")
    return captures


def _pieces(line: str, start: int, end: int, variables: Placed) -> list[str | int]:
    """That part of the line as fixed texts and the numbers of variables."""
    pieces, position = list[str | int](), start
    for number, (first, last, _) in enumerate(variables):
        if start <= first < end:
            pieces += [line[position:first], number]
            position = last
    return [*pieces, line[position:end]]
