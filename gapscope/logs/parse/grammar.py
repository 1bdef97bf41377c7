"""The kinds of line and their columns, from the TOML files in `gapscope.parsers`. See docs/development.md."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import polars as pl

from gapscope.logs.read.markers import grammar_files
from gapscope.util.text import with_nearest

DTYPES: dict[str, pl.DataType] = {
    "whole": pl.Int64(),
    "index": pl.Int32(),
    "decimal": pl.Float64(),
    "duration": pl.Float64(),  # in ms, from a number with its unit
    "flag": pl.Boolean(),
    "label": pl.String(),  # one of a few values
    "text": pl.String(),
    "prose": pl.String(),  # may itself hold key=value
    "list": pl.List(pl.Int32()),
    "time": pl.Datetime("us"),
}
PLACE_SCHEMA: dict[str, pl.DataType] = {"seq": pl.UInt32(), "source": pl.UInt16(), "line": pl.UInt32()}
# The columns that are clocks, and their steps in a millisecond.
CLOCKS = {"time": 1000, "offset_ms": 1}
# The two kinds that the reader makes itself.
DROPPED, UNKNOWN = "dropped", "unknown_timing"
# A timing line's unknown `key=number` fields are stored by their place in it, so that no name from a log
# becomes a column here. The layout spells them out, with `#` for each number: `staging=#ms ratio=#.#`.
LAYOUT = "layout"
NUMBER_COLUMNS = tuple(f"number_{place}" for place in range(256))

_TRACING_START = (
    r"(?P<time>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d))"
    r"\s{1,4}(?P<level>TRACE|DEBUG|INFO|WARN|ERROR) "
)
# A marker that no grammar lists counts only before a number, since an environment's variables look alike.
_BEFORE_A_NUMBER = r"(?=.{0,400}?=(?:Some\()?[-+]?\d)"
_AFTER_MARKER = {"commas": ",", "pairs": ":", "tracing": " "}


@dataclass(frozen=True)
class Field:
    meaning: str
    type: str = "whole"
    unit: str | None = None
    max_digits: int = 0  # of a whole number; more are damage
    column: str | None = None  # its name in the table of calls, if it is there
    part_of: str | None = None  # the column of the total that directly holds it
    row: int | None = None  # its place in the statistics, if it is there
    phase: str | None = None  # whose colour it has there


@dataclass(frozen=True)
class Twin:
    """A line with a time that is printed together with a line with an offset, and what the two share."""

    kind: str
    columns: dict[str, str]  # from the offset line's name to the twin's


@dataclass(frozen=True, eq=False)
class Grammar:
    """What one file says about all its kinds."""

    syntax: str
    prover: str | None = None  # None for the notices of a logging service
    stream: str | None = None
    markers: list[str] = field(default_factory=list)
    marker_patterns: list[str] = field(default_factory=list)  # for markers that no grammar lists
    target: str = ""
    headers: list[str] = field(default_factory=list)
    bare_details: list[str] = field(default_factory=list)
    can_be_torn: bool = False
    runs_apart: bool = False  # in a process, and on a clock, that no other prover's lines share

    @property
    def opening_patterns(self) -> list[str]:
        """Each marker with the character that ends it."""
        listed = [re.escape(marker + _AFTER_MARKER[self.syntax]) for marker in self.markers]
        return listed + [pattern + _BEFORE_A_NUMBER for pattern in self.marker_patterns]

    @property
    def starts(self) -> list[str]:
        """Patterns for the place where a line of this grammar begins, after any prefix."""
        if self.syntax == "tracing":
            return [_TRACING_START]
        spaces = " *" if self.syntax == "pairs" else ""
        return self.headers or [opening + spaces for opening in self.opening_patterns]


@dataclass(frozen=True, eq=False)
class Kind:
    """One kind of line. `key`, `pattern` or `events` recognises it, as its syntax needs."""

    name: str
    grammar: Grammar
    meaning: str
    fields: dict[str, Field]
    rename: dict[str, str]
    pattern: re.Pattern[str] | None
    twin: Twin | None
    key: str | None = None
    events: list[str] = field(default_factory=list)
    required: list[str] = field(default_factory=list)
    at_level: str | None = None  # every `tracing` line of this level is of this kind
    starts_run: int | None = None  # its place among the lines that a start prints
    zeroes_offset: bool = False
    is_anyones: bool = False  # another program may print it too
    lasts: bool = False  # it holds for the rest of its run
    takes_new_lines: bool = False  # those of its syntax that are of no other kind

    @property
    def is_timing(self) -> bool:
        """A timing line is left out unless all of it can be read."""
        return bool(self.grammar.markers or self.grammar.marker_patterns)

    def column_for(self, name_in_log: str) -> str:
        return self.rename.get(name_in_log, name_in_log)

    @cached_property
    def columns(self) -> dict[str, pl.DataType]:
        """The columns that come from the line's own text."""
        return {name: DTYPES[field.type] for name, field in self.fields.items()} | {"extra": pl.String()}

    @cached_property
    def call_columns(self) -> dict[str, str]:
        """The columns that it gives the table of calls, each with its field."""
        return {field.column: name for name, field in self.fields.items() if field.column}

    @cached_property
    def schema(self) -> dict[str, pl.DataType]:
        return PLACE_SCHEMA | self.columns


@cache
def kinds() -> dict[str, Kind]:
    found = dict[str, Kind]()
    for file_name, file in grammar_files().items():
        for kind in _kinds_in(file):
            if found.setdefault(kind.name, kind) is not kind:
                raise ValueError(f"{file_name}: another grammar already has the kind {kind.name}")
    return found


@cache
def grammars() -> list[Grammar]:
    return list(dict.fromkeys(kind.grammar for kind in kinds().values()))


@cache
def start_kinds() -> tuple[str, ...]:
    """The kinds that announce a start of the prover, in the order in which it prints them."""
    starts = [(kind.starts_run, name) for name, kind in kinds().items() if kind.starts_run is not None]
    return tuple(name for _, name in sorted(starts))


@cache
def kind_for_new_lines(syntax: str) -> Kind:
    return next(kind for kind in kinds().values() if kind.takes_new_lines and kind.grammar.syntax == syntax)


def kind_named(name: str) -> Kind:
    if name not in kinds():
        raise misspelt("The grammars have no kind", name, kinds())
    return kinds()[name]


def misspelt(what: str, name: str, known: Iterable[str]) -> KeyError:
    return KeyError(with_nearest(what, name, known))


def _field(name: str, **spec: Any) -> Field:
    """The limits are far above any real value, and keep sums and microseconds from overflowing."""
    digits = {"whole": 9 if spec.get("unit") == "ms" else 12, "index": 6}.get(spec.get("type", "whole"), 0)
    spec.setdefault("max_digits", digits)
    if spec.get("column") is True:
        spec["column"] = name
    return Field(**spec)


def _kinds_in(file: dict[str, Any]) -> list[Kind]:
    """A misspelt key is a TypeError of the class that it was meant for."""
    for_others = ("order", "signs", "hints", "sampled_hints", "also_fetch", "identified_by", "capture")
    entries = {name: value for name, value in file.items() if isinstance(value, dict)}
    grammar = Grammar(**{key: value for key, value in file.items() if key not in (*entries, *for_others)})
    common = entries.pop("common", {})
    found = []
    for name, entry in entries.items():
        fields = common.get("fields", {}) | entry.get("fields", {})
        made = {
            "fields": {column: _field(column, **spec) for column, spec in fields.items()},
            "rename": common.get("rename", {}) | entry.get("rename", {}),
            "pattern": re.compile(entry["pattern"], re.ASCII) if "pattern" in entry else None,
            "twin": Twin(**entry["twin"]) if "twin" in entry else None,
        }
        found.append(Kind(name, grammar, **entry | made))
    return found
