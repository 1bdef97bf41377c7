"""Turn the named pieces of a line into a row of its kind's table."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fractions import Fraction
from typing import NamedTuple

from gapscope.logs.parse.grammar import CLOCKS, LAYOUT, NUMBER_COLUMNS, Field, Kind
from gapscope.logs.parse.quantities import QUANTITY, Number, ratio, unit_in_name
from gapscope.logs.parse.user_grammar import user_grammar

# A date outside these years is damage. The longest offset added to the last still makes a date.
YEARS = range(1970, 2200)
MS_IN = {"n": 1e-6, "u": 1e-3, "\u00b5": 1e-3, "\u03bc": 1e-3, "m": 1.0, "s": 1e3}
_NEW_WHOLE_DIGITS = 16  # a time in microseconds since 1970
_LONGEST_NEW_NAME = 80
_ONE = Fraction(1)
_WHOLE = re.compile(r"(\d+)(?:ms)?|Some\((\d+)\)", re.ASCII)
_DECIMAL = re.compile(r"-?\d+(?:\.\d+)?|NaN|-?inf", re.ASCII)
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?)(ns|[u\u00b5\u03bc]s|ms|s)", re.ASCII)
_LIST = re.compile(r"\[(?:\d{1,6}(?:, ?\d{1,6})*)?\]", re.ASCII)


class Value(NamedTuple):
    """A named piece of the line."""

    name: str
    start: int
    end: int
    unit: str | None = None  # that of a bare number, where an alias has replaced a name that gave it


@dataclass(slots=True)
class Record:
    """A prover's line. `kind` is None for one that no table needs."""

    kind: Kind | None
    start: int
    values: list[Value]
    row: dict[str, object]
    has_misfits: bool = False  # known fields whose values went to `extra`
    is_sentence: bool = False  # read by a grammar's patterns, and not as `key=value` fields
    is_users: bool = False  # read by a user's pattern, which may tell any digits apart
    # The new fields, and the known ones that are not plain whole numbers, each with its column.
    numbers: dict[Value, tuple[str, Number]] = field(default_factory=dict)


def record_of(kind: Kind, line: str, start: int, values: list[Value], **labels: str) -> Record:
    """Raises ValueError where a value is not of its type, or a timing line lacks a field."""
    if aliases := user_grammar().aliases:
        values = [_aliased(value, aliases.get(value.name), kind) for value in values]
    row: dict[str, object] = {name: label for name, label in labels.items() if name in kind.fields}
    record, extra, layout = Record(kind, start, values, row), list[str](), list[str]()
    for column, value in by_column(kind, values).items():
        text = line[value.start : value.end]
        if column in kind.fields:
            try:
                row[column] = _known_value(record, column, kind.fields[column], line, value)
                continue
            except ValueError:
                if (kind.is_timing and not kind.takes_new_lines) or column in CLOCKS:
                    raise
                # A daemon line still says that something happened, and a new one may mean another `gpu`.
                record.has_misfits = True
        elif kind.is_timing and len(layout) < len(NUMBER_COLUMNS) and (number := new_number(line, value)):
            row[stored := NUMBER_COLUMNS[len(layout)]] = number.value
            record.numbers[value] = stored, number
            unit = number.spelling["unit"] or value.unit or ""
            layout.append(f"{value.name}={'#' if number.is_whole else '#.#'}{unit}")
            continue
        extra.append(f"{value.name}={text}")
    if any(row.get(name) is None for name in kind.required):
        raise ValueError(line)
    if extra:
        row["extra"] = " ".join(extra)
    if layout:
        row[LAYOUT] = " ".join(layout)
    return record


def by_column(kind: Kind, values: list[Value]) -> dict[str, Value]:
    """Where a span and its event both have a field, the event's counts."""
    return {kind.column_for(value.name): value for value in values}


def new_number(line: str, value: Value) -> Number | None:
    spelling = QUANTITY.fullmatch(line, value.start, value.end)
    is_named = len(value.name) <= _LONGEST_NEW_NAME
    return Number(spelling, _ONE, _NEW_WHOLE_DIGITS) if spelling and is_named else None


def _aliased(value: Value, known_name: str | None, kind: Kind) -> Value:
    """An alias leaves alone the lines that could not have the field."""
    if known_name and (kind.column_for(known_name) in kind.fields or known_name in user_grammar().fields):
        return value._replace(name=known_name, unit=unit_in_name(value.name))
    return value


def _known_value(record: Record, column: str, field: Field, line: str, value: Value) -> object:
    """A whole number with a unit may also come with a fraction, or in another unit."""
    text = line[value.start : value.end]
    if not (field.max_digits and field.unit) or (value.unit is None and _WHOLE.fullmatch(text)):
        return _converted(field, text)
    if column in CLOCKS:  # its readers allow for its being rounded down
        return _converted(field, text.partition(".")[0])
    spelling = QUANTITY.fullmatch(line, value.start, value.end)
    if not spelling or spelling["sign"] or len(spelling["whole"]) > _NEW_WHOLE_DIGITS:
        raise ValueError(text)
    scale = ratio(spelling["unit"] or value.unit, field.unit)
    # So many digits are below the field's limit, whatever they are.
    safe_digits = len(str(int(10**field.max_digits / scale))) - 1
    number = Number(spelling, scale, min(safe_digits, _NEW_WHOLE_DIGITS))
    if number.value >= 10**field.max_digits:
        raise ValueError(text)
    record.numbers[value] = column, number
    return number.value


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
