"""Read one line, whatever precedes it. This is the definition of what a line means."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import NamedTuple

from gapscope.parse.grammar import Kind, kinds

# Far above any real value, and low enough that sums and conversions to microseconds cannot overflow.
MAX_DIGITS = {"whole": 12, "index": 6}
# No cuzk line comes near this; the bound keeps every pattern below cheap.
MAX_RECORD_CHARS = 8192

RECORD_START = re.compile(
    r"(?P<timeline>TIMELINE,)"
    r"|(?P<pairs>CUZK_TIMING|CUZK_NTT_H): *"
    r"|(?P<tracing>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d))"
    r"\s{1,4}(?:TRACE|DEBUG|INFO|WARN|ERROR) ",
    re.ASCII,
)
TIMING_MARKER = re.compile(r"TIMELINE,|CUZK_TIMING:|CUZK_NTT_H:|GPU_TIMING |FIN_TIMING ")
_TIMELINE = re.compile(r"(?P<offset_ms>\d+),(?P<event>[A-Z][A-Z0-9_]*),", re.ASCII)
_DETAIL = re.compile(r"([a-z_]\w*)=(\S+)", re.ASCII)
_PAIR = re.compile(r"\s*([A-Za-z_]\w*)=(\S+)", re.ASCII)
_SPANS_AND_TARGET = re.compile(
    r"(?:(\w+[{:].*?): )??(?:cuzk\w*(?:::\w+)*: |(?=GPU_TIMING |FIN_TIMING ))", re.ASCII
)
_SPAN = re.compile(r"\{(.*?)(?:\}(?=:|$)|$)")
_FIELD = re.compile(
    r'(?<![^ {])([A-Za-z_][\w.]*)=(?:"((?:[^"\\]|\\.)*+)"|(.*?))(?= {1,4}[A-Za-z_][\w.]*=|$)', re.ASCII
)
_WHOLE = re.compile(r"(\d+)(?:ms)?|Some\((\d+)\)", re.ASCII)
_DECIMAL = re.compile(r"-?\d+(?:\.\d+)?|NaN|-?inf", re.ASCII)
_LIST = re.compile(r"\[(?:\d{1,6}(?:, ?\d{1,6})*)?\]", re.ASCII)
_QUOTED = re.compile(r'(?:[^"\\]|\\.|"")*+(?=")')
_TRAILING = " \t\r\ufffd\x1a"
_SPELLED_LINE_ENDS = ("$", "^M", "#015")  # from `cat -A`, `cat -v` and rsyslog


class Value(NamedTuple):
    """A named stretch of the line."""

    name: str
    start: int
    end: int


@dataclass(slots=True)
class Record:
    """A cuzk line. `kind` is None for one that no table needs."""

    kind: Kind | None
    start: int
    values: list[Value]
    row: dict[str, object]
    has_misfits: bool = False  # known fields whose values went to `extra`


def read_line(line: str) -> Record | None:
    """The record that ends a line without colour codes, if it has one that can be read."""
    line = trimmed(line)
    start = last_start(line)
    if start is None:
        return _notice(line[:MAX_RECORD_CHARS])
    if len(line) - start.start() > MAX_RECORD_CHARS:
        line = line[: start.start() + MAX_RECORD_CHARS]
        if TIMING_MARKER.search(line, start.start()):
            return None
    with suppress(ValueError, OverflowError):
        return _READERS[start.lastgroup or ""](_unquoted(line, start.start()), start)
    return None


def trimmed(line: str) -> str:
    line = line.rstrip(_TRAILING)
    for ending in _SPELLED_LINE_ENDS:
        line = line.removesuffix(ending)
    return line


def last_start(line: str) -> re.Match[str] | None:
    starts = deque(RECORD_START.finditer(line), maxlen=1)
    return starts[0] if starts else None


def _unquoted(line: str, start: int) -> str:
    """Undo the quotes or brackets that a prefix put a record in (CSV, logfmt, rsyslog's repeats)."""
    if line.endswith('"', 0, start):
        quoted = _QUOTED.match(line, start)
        if not quoted:
            raise ValueError("the record is cut short")
        return line[:start] + quoted[0].replace('""', '"').replace('\\"', '"').removesuffix("\\n")
    return line.removesuffix("]") if line.endswith("[ ", 0, start) else line


def _timeline(line: str, start: re.Match[str]) -> Record | None:
    head = _TIMELINE.match(line, start.end())
    if not head:
        return None
    # A job id may hold anything, commas too, so the detail is read from the right.
    end, detail = len(line), list[Value]()
    if line.endswith((",", ",monolithic")):
        end = line.rindex(",")
    else:
        while (comma := line.rfind(",", head.end(), end)) >= 0 and (
            pair := _DETAIL.fullmatch(line, comma + 1, end)
        ):
            detail.insert(0, Value(pair[1], *pair.span(2)))
            end = comma
    if end == len(line) or end < head.end():
        return None
    kind = _by_event().get(head["event"])
    if kind is None:
        return _unknown(line, start.start())
    if not detail and "event" not in kind.fields:
        return None
    values = [Value("offset_ms", *head.span("offset_ms")), Value("job_id", head.end(), end), *detail]
    return _record(kind, line, start.start(), values, event=head["event"])


def _pairs(line: str, start: re.Match[str]) -> Record | None:
    kind, position, values = None, start.end(), list[Value]()
    by_key, by_pattern = _by_marker(start["pairs"])
    for candidate, pattern in by_pattern:
        if prose := pattern.match(line, position):
            kind, position = candidate, prose.end()
            values = [Value(name, *prose.span(name)) for name in pattern.groupindex]
    while pair := _PAIR.match(line, position):
        values.append(Value(pair[1], *pair.span(2)))
        position = pair.end()
    if position < len(line):
        return None
    kind = kind or next((by_key[value.name] for value in values if value.name in by_key), None)
    if kind:
        return _record(kind, line, start.start(), values)
    known = {name for other in by_key.values() for name in (*other.fields, *other.rename)}
    is_new = [value for value in values if value.name not in known and _WHOLE.fullmatch(line, *value[1:])]
    return _unknown(line, start.start()) if is_new else None


def _tracing(line: str, start: re.Match[str]) -> Record | None:
    target = _SPANS_AND_TARGET.match(line, start.end())
    if not target:
        return None
    values = [Value("time", *start.span("tracing"))]
    for span in _SPAN.finditer(line, *target.span(1)) if target[1] else ():
        values += _fields(line, *span.span(1))
    first_field = _FIELD.search(line, target.end())
    message = line[target.end() : first_field.start() if first_field else None].rstrip()
    kind = _by_message(message)
    if first_field:
        values += _with_prose_whole(kind, _fields(line, first_field.start(), len(line)))
    if kind:
        return _record(kind, line, start.start(), values, message=message)
    if TIMING_MARKER.search(line, target.end()):
        return _unknown(line, start.start()) if first_field else None
    return Record(None, start.start(), values, {})


def _fields(line: str, start: int, end: int) -> Iterator[Value]:
    for field in _FIELD.finditer(line, start, end):
        yield Value(field[1], *field.span(3 if field[2] is None else 2))


def _with_prose_whole(kind: Kind | None, values: Iterator[Value]) -> list[Value]:
    """An error's own text may hold `key=value`; it runs up to the next field that the grammar knows."""
    merged: list[Value] = []
    for value in values:
        before = kind.fields.get(merged[-1].name) if kind and merged else None
        if kind and before and before.type == "prose" and value.name not in kind.fields:
            merged[-1] = merged[-1]._replace(end=value.end)
        else:
            merged.append(value)
    return merged


def _notice(line: str) -> Record | None:
    for kind, pattern in _patterns("notice"):
        if found := pattern.search(line):
            values = [Value(name, *found.span(name)) for name in pattern.groupindex if found[name]]
            return _record(kind, line, found.start(), values)
    return None


def _unknown(line: str, start: int) -> Record:
    return _record(kinds()["unknown_timing"], line, start, [Value("message", start, len(line))])


def _record(kind: Kind, line: str, start: int, values: list[Value], **labels: str) -> Record:
    """Raises ValueError where a value is not of its type, or a timing line lacks a field."""
    row: dict[str, object] = {name: label for name, label in labels.items() if name in kind.fields}
    extra, has_misfits = [], False
    for column, (name, begin, end) in by_column(kind, values).items():
        text = line[begin:end]
        if column not in kind.fields:
            extra.append(f"{name}={text}")
            continue
        try:
            row[column] = _converted(kind.fields[column].type, text)
        except ValueError:
            if kind.marker or column == "time":
                raise
            extra.append(f"{name}={text}")  # A daemon line still says that something happened.
            has_misfits = True
    if any(row.get(name) is None for name in kind.required):
        raise ValueError(line)
    if extra:
        row["extra"] = " ".join(extra)
    return Record(kind, start, values, row, has_misfits)


def by_column(kind: Kind, values: list[Value]) -> dict[str, Value]:
    """Where a span and its event both have a field, the event's counts."""
    return {kind.column_for(value.name): value for value in values}


def _converted(field_type: str, text: str) -> object:
    if field_type in MAX_DIGITS:
        number = _WHOLE.fullmatch(text)
        if number and len(digits := number[1] or number[2]) <= MAX_DIGITS[field_type]:
            return int(digits)
        if text == "None" and field_type == "index":
            return None
    elif field_type == "time":
        return datetime.fromisoformat(text).astimezone(UTC).replace(tzinfo=None)
    elif field_type == "decimal":
        if _DECIMAL.fullmatch(text):
            return float(text)
    elif field_type == "flag":
        if text in ("true", "false"):
            return text == "true"
    elif field_type == "list":
        if _LIST.fullmatch(text):
            return [int(item) for item in re.findall(r"\d+", text)]
    else:
        return text
    raise ValueError(text)


@cache
def _patterns(syntax: str) -> list[tuple[Kind, re.Pattern[str]]]:
    return [(kind, kind.pattern) for kind in kinds().values() if kind.syntax == syntax and kind.pattern]


@cache
def _by_event() -> dict[str, Kind]:
    return {event: kind for kind in kinds().values() for event in kind.events}


@cache
def _by_marker(marker: str) -> tuple[dict[str, Kind], list[tuple[Kind, re.Pattern[str]]]]:
    by_key = {kind.key: kind for kind in kinds().values() if kind.marker == marker and kind.key}
    return by_key, [(kind, pattern) for kind, pattern in _patterns("pairs") if kind.marker == marker]


@lru_cache(maxsize=512)
def _by_message(message: str) -> Kind | None:
    return next((kind for kind, pattern in _patterns("tracing") if pattern.match(message)), None)


_READERS: dict[str, Callable[[str, re.Match[str]], Record | None]] = {
    "timeline": _timeline,
    "pairs": _pairs,
    "tracing": _tracing,
}
