"""Learn the shape of a line: what stays the same from one line of its kind to the next.

    TIMELINE,1980,GPU_END,porep-1000-7,worker=1,partition=0,gpu_ms=689
    TIMELINE,<DIGITS>,GPU_END,<WORD>,worker=<DIGITS>,partition=<DIGITS>,gpu_ms=<DIGITS>

A log has a few dozen shapes, prefixes and colour codes included. `lines` reads one line of each, and
`bulk` then reads all the others as arrays, so the grammar is written down only once.
"""

import re
from dataclasses import dataclass
from enum import Enum

from gapscope.ingest.colour import CODE
from gapscope.parse.grammar import Kind
from gapscope.parse.lines import MAX_DIGITS, RECORD_START, TIMING_MARKER, Record, Value, by_column, read_line
from gapscope.parse.prefixes import host_span

STAMP_BYTES = len("2026-03-13T10:00:01.123456Z")
_MAX_LINE_CHARS = 1024
_MAX_RUNS = 64
_DIGITS = re.compile(r"[0-9]+")
_WORD = re.compile(r"[0-9A-Za-z_-]+")
# Any other prefix could be a piece of a torn line, which has to be seen by the line reader.
_CLEAN_PREFIX = re.compile(r"(?:[^\0]*[ \t:|=>-])?")


class Run(Enum):
    """A stretch that differs from line to line."""

    DIGITS = "digits"
    WORD = "word"
    STAMP = "stamp"


@dataclass(frozen=True)
class Shape:
    """`steps` spell the whole line. A capture lists the fixed text and the runs that make a column."""

    kind: Kind | None
    steps: tuple[bytes | Run, ...]
    captures: tuple[tuple[str, tuple[str | int, ...]], ...]
    constants: tuple[tuple[str, object], ...]


def shape_of(raw: bytes) -> Shape | None:
    """None for a line that is no clean record, or that must always be read on its own."""
    coloured = raw.decode(errors="replace")
    if len(coloured) > _MAX_LINE_CHARS or coloured.encode() != raw:
        return None
    line, places = _uncoloured(coloured)
    record = read_line(line)
    if record is None or not _is_plain(line, record):
        return None
    runs = _runs(line, record)
    steps, position = list[bytes | Run](), 0
    for start, end, run in runs:
        if places[end - 1] - places[start] != end - 1 - start:  # a colour code splits it
            return None
        steps += [coloured[position : places[start]].encode(), run]
        position = places[end - 1] + 1
    steps.append(coloured[position:].encode() + b"\n")
    if len(runs) > _MAX_RUNS:
        return None
    captures = _captures(line, record, runs)
    constants = tuple((column, value) for column, value in record.row.items() if column not in captures)
    return Shape(record.kind, tuple(steps), tuple(captures.items()), constants)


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
        return True
    return record.kind.syntax != "notice" and not any(
        field.type in ("prose", "list") for field in record.kind.fields.values()
    )


def _type_of(record: Record, value: Value) -> str | None:
    """None for a field that the grammar lacks."""
    if value.name == "time" and value.start == record.start:
        return "time"
    field = record.kind.fields.get(record.kind.column_for(value.name)) if record.kind else None
    return field.type if field else None


def _runs(line: str, record: Record) -> list[tuple[int, int, Run]]:
    host_start, host_end = host_span(line[: record.start]) or (0, 0)
    runs = [
        (*digits.span(), Run.DIGITS)
        for digits in _DIGITS.finditer(line, 0, record.start)
        if not host_start <= digits.start() < host_end
    ]
    for value in record.values:
        field_type = _type_of(record, value)
        if field_type == "time":
            if value.end - value.start == STAMP_BYTES and line[value.end - 1] == "Z":
                runs.append((value.start, value.end, Run.STAMP))
        elif field_type in (*MAX_DIGITS, "decimal"):
            runs += [
                (*digits.span(), Run.DIGITS) for digits in _DIGITS.finditer(line, value.start, value.end)
            ]
        elif field_type in ("text", None):
            runs += [(*word.span(), Run.WORD) for word in _WORD.finditer(line, value.start, value.end)]
    return runs


def _captures(
    line: str, record: Record, runs: list[tuple[int, int, Run]]
) -> dict[str, tuple[str | int, ...]]:
    if record.kind is None:
        return {}
    captures, extra = dict[str, tuple[str | int, ...]](), list[str | int]()
    for column, value in by_column(record.kind, record.values).items():
        pieces, position = list[str | int](), value.start
        for number, (start, end, _) in enumerate(runs):
            if value.start <= start < value.end:
                pieces += [line[position:start], number]
                position = end
        pieces.append(line[position : value.end])
        if _type_of(record, value) is None:
            extra += [f"{' ' if extra else ''}{value.name}=", *pieces]
        elif len(pieces) > 1:
            captures[column] = tuple(piece for piece in pieces if piece != "")
    if extra:
        captures["extra"] = tuple(piece for piece in extra if piece != "")
    return captures
