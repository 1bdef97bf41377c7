"""Read one line, whatever precedes it. This is the definition of what a line means."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

from gapscope.logs.parse.grammar import UNKNOWN, Grammar, Kind, grammars, kind_for_new_lines, kinds
from gapscope.logs.parse.quantities import ANY_UNIT
from gapscope.logs.parse.records import Record, Value, new_number, record_of
from gapscope.logs.parse.user_grammar import user_grammar

# No prover's line comes near this; the bound keeps every pattern below cheap.
MAX_RECORD_CHARS = 8192


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    without_names = (re.sub(r"\(\?P<\w+>", "(?:", pattern) for pattern in patterns)
    return re.compile("|".join(dict.fromkeys(without_names)) or "(?!)", re.ASCII)


TIMING_MARKER = _any_of(pattern for grammar in grammars() for pattern in grammar.opening_patterns)
# The start of a line that another thread's line can land in.
TEARABLE = _any_of(start for grammar in grammars() if grammar.can_be_torn for start in grammar.starts)

_OFFSET_AND_EVENT = re.compile(r"(?P<offset_ms>\d+(?:\.\d+)?),(?P<event>[A-Z][A-Z0-9_]*),", re.ASCII)
_DETAIL = re.compile(r"([A-Za-z_]\w*)=(\S+)", re.ASCII)
_NAME = r"[A-Za-z_][\w.-]*"
_PAIR = re.compile(
    rf'[\s,;]*[(\[]?({_NAME})=("[^"]*"|\S+?(?:(?<=\d) (?:{ANY_UNIT})[)\]]?)?)(?=[,;]? |[,;]{_NAME}=|\s|$)',
    re.ASCII,
)
_WORDS = re.compile(r"(?:[,;]? +[!-<>-~]+(?= |$))+", re.ASCII)
_SPAN = re.compile(r"\{(.*?)(?:\}(?=:|$)|$)")
_FIELD = re.compile(
    r'(?<![^ {])([A-Za-z_][\w.]*)=(?:"((?:[^"\\]|\\.)*+)"|(.*?))(?= {1,4}[A-Za-z_][\w.]*=|$)', re.ASCII
)
_QUOTED = re.compile(r'(?:[^"\\]|\\.|"")*+(?=")')
_TRAILING = " \t\r\ufffd\x1a"
_SPELLED_LINE_ENDS = ("$", "^M", "#015")  # from `cat -A`, `cat -v` and rsyslog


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

    def kind_with(self, word: str) -> Kind | None:
        """An alias may also name a key by its column."""
        if (known := user_grammar().aliases.get(word)) is None:
            return self.by_word.get(word)
        return next(
            (kind for key, kind in self.by_word.items() if known in (key, kind.column_for(key))), None
        )

    @cached_property
    def spans_and_target(self) -> re.Pattern[str]:
        """A marker can stand in for the target, which tracing can be told to leave out."""
        markers = _any_of(pattern for grammar in self.grammars for pattern in grammar.opening_patterns)
        target = self.grammars[0].target
        return re.compile(rf"(?:(\w+[{{:].*?): )??(?:(?:{target}): |(?={markers.pattern}))", re.ASCII)


def record_start() -> re.Pattern[str]:
    """Where a record begins, after any prefix."""
    return _record_start(user_grammar().markers)


def read_line(line: str) -> Record | None:
    """The record that ends a line without colour codes, if it has one that can be read."""
    line, record = trimmed(line), None
    starts = _last_starts(line)
    for start in starts:
        if (record := _read_from(line, start.start())) and record.kind:
            break
    if not starts:
        record = _notice(line[:MAX_RECORD_CHARS])
    if user_grammar().patterns and not (record and record.kind and record.kind.name != UNKNOWN):
        return _by_users_pattern(line[:MAX_RECORD_CHARS]) or record
    return record


def _read_from(line: str, start: int) -> Record | None:
    if len(line) - start > MAX_RECORD_CHARS:
        line = line[: start + MAX_RECORD_CHARS]
        if TIMING_MARKER.search(line, start):
            return None
    with suppress(ValueError, OverflowError):
        line = unquoted(line, start)
        for form in _formats(user_grammar().markers):
            if (found := form.start.match(line, start)) and (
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
    return next(iter(_last_starts(line)), None)


def _last_starts(line: str) -> list[re.Match[str]]:
    """The last, unless that is a new marker inside another record's text. Then that record comes first."""
    starts = list(deque(record_start().finditer(line), maxlen=2))
    is_inside = len(starts) == 2 and not _known_start().match(line, starts[1].start())
    return starts if is_inside and not TEARABLE.match(line, starts[0].start()) else starts[-1:]


def unquoted(line: str, start: int) -> str:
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
    event = head["event"]
    kind = form.kind_with(event)
    if not kind and (comma := line.find(",", head.end(), end)) >= 0:  # its detail has a form of its own
        end, detail = comma, [Value(pair[1], *pair.span(2)) for pair in _PAIR.finditer(line, comma)]
    if end == len(line) or end < head.end() or (kind and not detail and "event" not in kind.fields):
        return None
    values = [Value("offset_ms", *head.span("offset_ms")), Value("job_id", head.end(), end), *detail]
    if kind and not _has_renamed_field(kind, line, values):
        return record_of(kind, line, start.start(), values, event=event)
    return record_of(kind_for_new_lines("commas"), line, start.start(), values, event=event)


def _pairs(form: _Format, line: str, start: re.Match[str]) -> Record | None:
    kind, position, values = None, start.end(), list[Value]()
    for candidate, pattern in form.patterns:
        if prose := pattern.match(line, position):
            kind, position = candidate, prose.end()
            values = _groups(prose)
    words = None if kind else _WORDS.match(line, len(line[:position].rstrip()))
    head = line[start.start() : words.end() if words else position]
    position = words.end() if words else position
    ends_in_words = False
    while position < len(line):
        if not (piece := _PAIR.match(line, position) or _WORDS.match(line, position)):
            return None
        if not (ends_in_words := piece.re is _WORDS):
            values.append(Value(piece[1], *piece.span(2)))
        position = piece.end()
    kind = kind or next(filter(None, (form.kind_with(value.name) for value in values)), None)
    if kind and not _has_renamed_field(kind, line, values):
        is_damaged = words or ends_in_words  # words between its fields only lead to a new one
        return None if is_damaged else record_of(kind, line, start.start(), values)
    new = kind_for_new_lines("pairs")
    names = [value.name for value in values if new.column_for(value.name) not in new.fields]
    if not names or any(names == list(other.fields)[: len(names)] for other in form.by_word.values()):
        return None  # a known line, cut before its key
    return _new_line(new, line, start.start(), values, head)


def _tracing(form: _Format, line: str, start: re.Match[str]) -> Record | None:
    target = form.spans_and_target.match(line, start.end())
    if not target:
        return None
    values = [Value("time", *start.span("time"))]
    for span in _SPAN.finditer(line, *target.span(1)) if target[1] else ():
        values += _fields(line, *span.span(1))
    first_field = _FIELD.search(line, target.end())
    message = line[target.end() : first_field.start() if first_field else None].rstrip()
    # A new marker may be another program's, whose errors are not the prover's.
    level = "" if TIMING_MARKER.match(line, target.end()) else start["level"]
    kind = _by_message(form, message, level)
    if first_field:
        values += _with_prose_whole(kind, _fields(line, first_field.start(), len(line)))
    if kind and not _has_renamed_field(kind, line, values):
        return record_of(kind, line, start.start(), values, message=message, level=start["level"])
    has_marker = TIMING_MARKER.search(line, target.end())
    if not has_marker and not any(marker in message for marker in user_grammar().markers):
        return Record(None, start.start(), values, {})
    if not first_field:
        return None
    new = _new_line(kind_for_new_lines("tracing"), line, start.start(), values, message)
    return new or _unknown(line, start.start())


def _has_renamed_field(kind: Kind, line: str, values: list[Value]) -> bool:
    """A line that lacks a field is cut short, unless it has a new one instead. Then it is a new line."""
    aliases = user_grammar().aliases
    columns = {kind.column_for(aliases.get(value.name, value.name)): value for value in values}
    return not columns.keys() >= set(kind.required) and any(
        new_number(line, value) for column, value in columns.items() if column not in kind.fields
    )


def _new_line(kind: Kind, line: str, start: int, values: list[Value], head: str) -> Record | None:
    """None if it has no new number."""
    message = " ".join(word for word in head.split() if not word[0].isdigit())
    record = record_of(kind, line, start, values, message=message)
    return record if record.numbers else None


def _by_users_pattern(line: str) -> Record | None:
    for name, pattern in user_grammar().patterns.items():
        if found := pattern.search(line):
            with suppress(ValueError):
                if record := _new_line(
                    kind_for_new_lines("pairs"), line, found.start(), _groups(found), name
                ):
                    return replace(record, is_users=True)
    return None


def _message(form: _Format, line: str, header: re.Match[str]) -> Record | None:
    """A header, then a sentence. The named groups of both patterns are the fields."""
    start, end = header.span("message") if "message" in header.re.groupindex else (header.end(), len(line))
    for kind, pattern in form.patterns:
        if found := pattern.match(line, start, end):
            values = [value for value in _groups(header) if value.name in kind.fields]
            record = record_of(kind, line, header.start(), values + _groups(found))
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
            return record_of(kind, line, found.start(), _groups(found))
    return None


def _unknown(line: str, start: int) -> Record:
    return record_of(kinds()[UNKNOWN], line, start, [Value("message", start, len(line))])


@lru_cache(maxsize=16)
def _formats(users_markers: tuple[str, ...]) -> list[_Format]:
    if users_markers:
        start = _any_of(re.escape(marker) + "(?::| |$) *" for marker in users_markers)
        return [*_formats(()), _Format(start, [kind_for_new_lines("pairs").grammar])]
    alike = dict[tuple[str, str, str], list[Grammar]]()
    for grammar in grammars():
        for pattern in grammar.starts:
            alike.setdefault((pattern, grammar.syntax, grammar.target), []).append(grammar)
    return [_Format(re.compile(start, re.ASCII), found) for (start, _, _), found in alike.items()]


@lru_cache(maxsize=16)
def _record_start(users_markers: tuple[str, ...]) -> re.Pattern[str]:
    return _any_of(form.start.pattern for form in _formats(users_markers))


@cache
def _known_start() -> re.Pattern[str]:
    return _any_of(start for grammar in grammars() if not grammar.marker_patterns for start in grammar.starts)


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
