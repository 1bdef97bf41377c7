"""Stand-ins in one line, and in one of its fields. Tables and quoted lines must agree, so both come here."""

import re
from functools import cache

from gapscope.logs.anonymize import patterns
from gapscope.logs.anonymize.stand_ins import StandIns
from gapscope.logs.parse.grammar import DROPPED, UNKNOWN, kinds
from gapscope.logs.parse.lines import TIMING_MARKER, read_line, trimmed, unquoted
from gapscope.logs.parse.quantities import QUANTITY
from gapscope.logs.parse.records import Record, Value

_GO_LINE = "go_line"
_FIGURE = re.compile(r"Some\(\d+\)|None|true|false|NaN|-?inf|\[[\d, ]*\]|", re.ASCII)
_NEXT_FIELD = re.compile(r" (?=[A-Za-z_][\w.]*=)", re.ASCII)
_NUMBERED = {"miner": re.compile(patterns.MINER_KEY), "sector": re.compile(patterns.SECTOR_KEY)}


def anonymous_line(names: StandIns, line: str) -> str:
    """The record in a line, without the prefix, which may name anything. Empty if there is none."""
    record = read_line(line)
    if record is None or record.kind is None:
        return ""
    line, kind = unquoted(trimmed(line), record.start), record.kind
    if kind.name == UNKNOWN:
        return marker_only(line[record.start :])
    if kind.name == _GO_LINE:  # only its time is understood
        stamp = next(value for value in record.values if value.name == "stamp")
        return f"{line[stamp.start : stamp.end]}\tINFO\tanonymous.go:0"
    if kind.name == DROPPED:
        return lost_lines(record.row.get("count"))
    pieces, position = [], record.start
    for value in _named_pieces(record, line):
        if value.start >= position:
            own = anonymous_field(names, kind.column_for(value.name), line[value.start : value.end])
            pieces += [names.text(line[position : value.start]), own]
            position = value.end
    return "".join(pieces) + names.text(line[position:])


def lost_lines(count: object) -> str:
    return "Some messages lost due to rate-limiting" if count is None else f"Suppressed {count} messages"


def marker_only(text: str) -> str:
    """Of a line that was not understood, since its rest may hold anything."""
    marker = TIMING_MARKER.search(text)
    return f"{marker[0]}…" if marker else "…"


def _named_pieces(record: Record, line: str) -> list[Value]:
    """In the line's order, the outer one first where two begin together."""
    values = list(record.values)
    message = record.row.get("message")
    if isinstance(message, str) and message and (start := line.find(message, record.start)) >= 0:
        values.append(Value("message", start, start + len(message)))
    return sorted(values, key=lambda value: (value.start, -value.end))


def anonymous_field(names: StandIns, name: str, value: str) -> str:
    if name != "task":  # A line that lands inside another ends with the other columns of that one's CSV row.
        value = value.partition('","')[0]
    match name:
        case "job_id" | "request_id":
            return names.job(value)
        case "path":
            return names.path(value)
        case "unit":
            return names.program(value)
        case "extra":
            fields = (field.partition("=") for field in _NEXT_FIELD.split(value))
            return " ".join(f"{key}={anonymous_field(names, key, own)}" for key, _, own in fields)
        case "time" | "stamp" | "zone" | "event":
            return value
    if kind := numbered_kind(name):
        if found := re.fullmatch(r"(\w*[(\[]|[ft]0)?(\d[\d, ]*)([)\]]?)", value):
            numbers = re.sub(r"\d+", lambda digits: str(names.number(kind, digits[0])), found[2])
            return f"{found[1] or ''}{numbers}{found[3]}"
    elif name in _text_fields():
        return names.text(value, is_error=name in ("error", "message"))
    elif QUANTITY.fullmatch(value) or _FIGURE.fullmatch(value):
        return value
    if re.search("host|node|machine", name, re.IGNORECASE):
        return names.host(value)
    # Nothing is known of what this field holds.
    return names.text(value) if names.is_one_name(value) else names.named("text", value)


@cache
def numbered_kind(field_name: str) -> str | None:
    """`miner` or `sector`, if the field holds the number of one."""
    return next((kind for kind, key in _NUMBERED.items() if key.fullmatch(field_name)), None)


@cache
def _text_fields() -> frozenset[str]:
    fields = (each for kind in kinds().values() for each in kind.fields.items())
    return frozenset(name for name, field in fields if field.type in ("label", "text", "prose"))
