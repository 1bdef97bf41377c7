"""The kinds of line and their columns, read from the TOML files in `gapscope.parsers`."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from typing import Any

import polars as pl

DTYPES: dict[str, pl.DataType] = {
    "whole": pl.Int64(),
    "index": pl.Int32(),
    "decimal": pl.Float64(),
    "flag": pl.Boolean(),
    "label": pl.String(),  # one of a few values
    "text": pl.String(),
    "prose": pl.String(),  # may itself hold key=value
    "list": pl.List(pl.Int32()),
    "time": pl.Datetime("us"),
}
PLACE_SCHEMA: dict[str, pl.DataType] = {"seq": pl.UInt32(), "source": pl.UInt16(), "line": pl.UInt32()}
_FAMILIES = ("cuzk_timing", "cuzk_ntt_h", "timeline", "gpu_timing", "daemon", "notices")


@dataclass(frozen=True)
class Field:
    meaning: str
    type: str = "whole"
    unit: str | None = None


@dataclass(frozen=True, eq=False)
class Kind:
    """One kind of line. `key`, `pattern` or `events` recognises it, as its syntax needs."""

    name: str
    meaning: str
    syntax: str
    marker: str | None
    key: str | None
    pattern: re.Pattern[str] | None
    events: tuple[str, ...]
    fields: dict[str, Field]
    rename: dict[str, str]
    required: frozenset[str]

    def column_for(self, name_in_log: str) -> str:
        return self.rename.get(name_in_log, name_in_log)

    @cached_property
    def columns(self) -> dict[str, pl.DataType]:
        """The columns that come from the line's own text."""
        return {name: DTYPES[field.type] for name, field in self.fields.items()} | {"extra": pl.String()}

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return PLACE_SCHEMA | self.columns


@cache
def kinds() -> dict[str, Kind]:
    found = {}
    for family in _FAMILIES:
        grammar = tomllib.loads((resources.files("gapscope.parsers") / f"{family}.toml").read_text("utf-8"))
        marker, syntax, common = grammar.pop("marker", None), grammar.pop("syntax"), grammar.pop("common", {})
        for name, entry in grammar.items():
            found[name] = _kind(name, syntax, marker, common, entry)
    return found


def _kind(name: str, syntax: str, marker: str | None, common: dict[str, Any], entry: dict[str, Any]) -> Kind:
    fields = common.get("fields", {}) | entry.get("fields", {})
    return Kind(
        name=name,
        meaning=entry["meaning"],
        syntax=syntax,
        marker=marker,
        key=entry.get("key"),
        pattern=re.compile(entry["pattern"], re.ASCII) if "pattern" in entry else None,
        events=tuple(entry.get("events", ())),
        fields={column: Field(**spec) for column, spec in fields.items()},
        rename=common.get("rename", {}) | entry.get("rename", {}),
        required=frozenset(entry.get("required", ())),
    )
