"""Read one line, whatever precedes it. This is the definition of what a line means."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from gapscope.logs.parse.grammar import UNKNOWN, Field, Grammar, Kind, grammars, kinds

# A date outside these years is damage. The longest offset added to the last still makes a date.
YEARS = range(1970, 2200)
# No prover's line comes near this; the bound keeps every pattern below cheap.
MAX_RECORD_CHARS = 8192


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    without_names = (re.sub(r"\(\?P<\w+>", "(?:", pattern) for pattern in patterns)
    return re.compile("|".join(dict.fromkeys(without_names)) or "(?!)", re.ASCII)


RECORD_START = _any_of(start for grammar in grammars() for start in grammar.starts)
TIMING_MARKER = _any_of(re.escape(opening) for grammar in grammars() for opening in grammar.openings)
# The start of a line that another thread's line can land in.
TEARABLE = _any_of(start for grammar in grammars() if grammar.can_be_torn for start in grammar.starts)

_OFFSET_AND_EVENT = re.compile(r"(?P<offset_ms>\d+),(?P<event>[A-Z][A-Z0-9_]*),", re.ASCII)
_DETAIL = re.compile(r"([a-z_]\w*)=(\S+)", re.ASCII)
_PAIR = re.compile(r"\s*([A-Za-z_]\w*)=(\S+)", re.ASCII)
_SPAN = re.compile(r"\{(.*?)(?:\}(?=:|$)|$)")
_FIELD = re.compile(
    r'(?<![^ {])([A-Za-z_][\w.]*)=(?:"((?:[^"\\]|\\.)*+)"|(.*?))(?= {1,4}[A-Za-z_][\w.]*=|$)', re.ASCII
)
_WHOLE = re.compile(r"(\d+)(?:ms)?|Some\((\d+)\)", re.ASCII)
_DECIMAL = re.compile(r"-?\d+(?:\.\d+)?|NaN|-?inf", re.ASCII)
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?)(ns|[u\u00b5\u03bc]s|ms|s)", re.ASCII)
MS_IN = {"n": 1e-6, "u": 1e-3, "\u00b5": 1e-3, "\u03bc": 1e-3, "m": 1.0, "s": 1e3}
_LIST = re.compile(r"\[(?:\d{1,6}(?:, ?\d{1,6})*)?\]", re.ASCII)
_QUOTED = re.compile(r'(?:[^"\\]|\\.|"")*+(?=")')
_TRAILING = " \t\r\ufffd\x1a"
_SPELLED_LINE_ENDS = ("$", "^M", "#015")  # from `cat -A`, `cat -v` and rsyslog


class Value(NamedTuple):
    """A named piece of the line."""

    name: str
    start: int
    end: int


@dataclass(slots=True)
class Record:
    """A prover's line. `kind` is None for one that no table needs."""

    kind: Kind | None
    start: int
    values: list[Value]
    row: dict[str, object]
    has_misfits: bool = False  # known fields whose values went to `extra`
    is_sentence: bool = False  # read by a grammar's patterns, and not as `key=value` fields


@dataclass(frozen=True, eq=False)
class _Format:
    """The grammars whose lines begin alike, and are therefore read together."""

    start: re.Pattern[str]
    grammars: list[Grammar]

    @cached_property
    def kinds(self) -> list[Kind]:
        return [kind for kind in kinds().values() if kind.grammar in self.grammars]

    @cached_property
    def patterns(self) -> list[tuple[Kind, re.Pattern[str]]]:
        return [(kind, kind.pattern) for kind in self.kinds if kind.pattern]

    @cached_property
    def by_word(self) -> dict[str, Kind]:
        """Each kind by its key or its events."""
        return {word: kind for kind in self.kinds for word in (kind.key, *kind.events) if word}

    @cached_property
    def spans_and_target(self) -> re.Pattern[str]:
        """A marker can stand in for the target, which tracing can be told to leave out."""
        markers = _any_of(re.escape(opening) for grammar in self.grammars for opening in grammar.openings)
        target = self.grammars[0].target
        return re.compile(rf"(?:(\w+[{{:].*?): )??(?:(?:{target}): |(?={markers.pattern}))", re.ASCII)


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
        line = _unquoted(line, start.start())
        for form in _formats():
            if (found := form.start.match(line, start.start())) and (
                record := _READERS[form.grammars[0].syntax](form, line, found)
            ):
                return record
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


def _commas(form: _Format, line: str, start: re.Match[str]) -> Record | None:
    head = _OFFSET_AND_EVENT.match(line, start.end())
    if not head:
        return None
    # A job id may hold anything, commas too, so the detail is read from the right.
    end, detail = len(line), list[Value]()
    if line.rpartition(",")[2] in form.grammars[0].bare_details:
        end = line.rindex(",")
    else:
        while (comma := line.rfind(",", head.end(), end)) >= 0 and (
            pair := _DETAIL.fullmatch(line, comma + 1, end)
        ):
            detail.insert(0, Value(pair[1], *pair.span(2)))
            end = comma
    if end == len(line) or end < head.end():
        return None
    kind = form.by_word.get(head["event"])
    if kind is None:
        return _unknown(line, start.start())
    if not detail and "event" not in kind.fields:
        return None
    values = [Value("offset_ms", *head.span("offset_ms")), Value("job_id", head.end(), end), *detail]
    return _record(kind, line, start.start(), values, event=head["event"])


def _pairs(form: _Format, line: str, start: re.Match[str]) -> Record | None:
    kind, position, values = None, start.end(), list[Value]()
    by_key = form.by_word
    for candidate, pattern in form.patterns:
        if prose := pattern.match(line, position):
            kind, position = candidate, prose.end()
            values = _groups(prose)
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


def _tracing(form: _Format, line: str, start: re.Match[str]) -> Record | None:
    target = form.spans_and_target.match(line, start.end())
    if not target:
        return None
    values = [Value("time", *start.span("time"))]
    for span in _SPAN.finditer(line, *target.span(1)) if target[1] else ():
        values += _fields(line, *span.span(1))
    first_field = _FIELD.search(line, target.end())
    message = line[target.end() : first_field.start() if first_field else None].rstrip()
    kind = _by_message(form, message, start["level"])
    if first_field:
        values += _with_prose_whole(kind, _fields(line, first_field.start(), len(line)))
    if kind:
        return _record(kind, line, start.start(), values, message=message, level=start["level"])
    if TIMING_MARKER.search(line, target.end()):
        return _unknown(line, start.start()) if first_field else None
    return Record(None, start.start(), values, {})


def _message(form: _Format, line: str, header: re.Match[str]) -> Record | None:
    """A header, then a sentence. The named groups of both patterns are the fields."""
    start, end = header.span("message") if "message" in header.re.groupindex else (header.end(), len(line))
    for kind, pattern in form.patterns:
        if found := pattern.match(line, start, end):
            values = [value for value in _groups(header) if value.name in kind.fields]
            record = _record(kind, line, header.start(), values + _groups(found))
            record.is_sentence = True
            return record
    times = [value for value in _groups(header) if value.name == "time"]
    return Record(None, header.start(), times, {}, is_sentence=True)


def _groups(found: re.Match[str]) -> list[Value]:
    return [Value(name, *found.span(name)) for name in found.re.groupindex if found[name]]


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
    for kind, pattern in _notices():
        if found := pattern.search(line):
            return _record(kind, line, found.start(), _groups(found))
    return None


def _unknown(line: str, start: int) -> Record:
    return _record(kinds()[UNKNOWN], line, start, [Value("message", start, len(line))])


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
            row[column] = _converted(kind.fields[column], text)
        except ValueError:
            if kind.is_timing or column == "time":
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


def _converted(field: Field, text: str) -> object:
    field_type = field.type
    if field.max_digits:
        number = _WHOLE.fullmatch(text)
        if number and len(digits := number[1] or number[2]) <= field.max_digits:
            return int(digits)
        if text == "None" and field_type == "index":
            return None
    elif field_type == "time":
        time = datetime.fromisoformat(text)
        if time.year in YEARS:
            return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    elif field_type == "duration":
        if duration := _DURATION.fullmatch(text):
            return float(duration[1]) * MS_IN[duration[2][0]]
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
def _formats() -> list[_Format]:
    alike = dict[tuple[str, str, str], list[Grammar]]()
    for grammar in grammars():
        for start in grammar.starts:
            alike.setdefault((start, grammar.syntax, grammar.target), []).append(grammar)
    return [_Format(re.compile(start, re.ASCII), found) for (start, _, _), found in alike.items()]


@cache
def _notices() -> list[tuple[Kind, re.Pattern[str]]]:
    return [
        (kind, kind.pattern) for kind in kinds().values() if kind.grammar.syntax == "notice" and kind.pattern
    ]


@lru_cache(maxsize=512)
def _by_message(form: _Format, message: str, level: str) -> Kind | None:
    by_level = next((kind for kind in form.kinds if kind.at_level == level), None)
    return by_level or next((kind for kind, pattern in form.patterns if pattern.match(message)), None)


_READERS: dict[str, Callable[[_Format, str, re.Match[str]], Record | None]] = {
    "commas": _commas,
    "pairs": _pairs,
    "tracing": _tracing,
    "message": _message,
}
