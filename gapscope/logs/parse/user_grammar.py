"""What a user adds to the grammars for one request: `--alias` and `--grammar`. See docs/timers.md."""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from gapscope.logs.parse.grammar import kinds
from gapscope.logs.parse.quantities import UNITS, unit_in_name
from gapscope.model.vocabulary import LOCKED_CAUSES
from gapscope.util.errors import GapscopeError
from gapscope.util.opener import read_text
from gapscope.util.text import shown, with_nearest

_NAME = re.compile(r"[A-Za-z_][\w.-]{0,79}", re.ASCII)
_LINE_KEYS = ("meaning", "pattern", "rename", "fields")


class DeclaredField(NamedTuple):
    meaning: str | None = None
    unit: str | None = None  # of a bare number
    label: str | None = None
    cause: str | None = None  # with one, it is a phase under the lock


@dataclass(frozen=True)
class UserGrammar:
    aliases: Mapping[str, str] = field(default_factory=dict)  # from the name in the log to the known one
    markers: tuple[str, ...] = ()
    patterns: Mapping[str, re.Pattern[str]] = field(default_factory=dict)  # by the name of the line
    fields: Mapping[str, DeclaredField] = field(default_factory=dict)  # by the name in the log


_NONE = UserGrammar()
_IN_USE = ContextVar("user_grammar", default=_NONE)


def user_grammar() -> UserGrammar:
    """The one that the log in hand is being read with."""
    return _IN_USE.get()


@contextmanager
def reading_with(grammar: UserGrammar) -> Iterator[None]:
    token = _IN_USE.set(grammar)
    try:
        yield
    finally:
        _IN_USE.reset(token)


def read_user_grammar(aliases: Sequence[str], paths: Sequence[Path]) -> UserGrammar:
    """Each alias is `NEW=OLD`."""
    grammar, renames = _NONE, list[tuple[str, str, str]]()
    for path in paths:
        try:
            file = tomllib.loads(read_text(path, "Name a grammar's TOML file."))
        except tomllib.TOMLDecodeError as problem:
            raise GapscopeError(f"{path} is not valid TOML: {problem}. Correct that line.") from problem
        if not file:
            raise GapscopeError(f"{path} declares nothing. Add a line's table to it, or leave out --grammar.")
        grammar = replace(grammar, markers=grammar.markers + _markers(file.pop("markers", []), path))
        for name, line in file.items():
            place = f"{path}, [{shown(name, 60)}]"
            if not isinstance(line, dict):
                raise GapscopeError(with_nearest(f"{path} has no use for the key", name, ["markers"]))
            grammar = _with_line(grammar, name, _table(line, place, _LINE_KEYS), place)
            renames += [(*pair, place) for pair in _texts(line.get("rename", {}), f"{place}, rename").items()]
    for alias in aliases:
        new, _, old = alias.partition("=")
        renames.append((new.strip(), old.strip(), f"--alias {shown(alias, 100)}"))
    return replace(grammar, aliases=_aliases(renames, grammar.fields))


def _aliases(renames: list[tuple[str, str, str]], declared: Collection[str]) -> dict[str, str]:
    known = [*declared]
    for kind in kinds().values():
        if kind.is_timing and not kind.takes_new_lines:
            known += [*kind.fields, *kind.rename, *kind.events]
    aliases = dict[str, str]()
    for new, old, place in renames:
        if not _NAME.fullmatch(new) or not old:
            raise GapscopeError(f"{place} is not NEW=OLD, such as batch_addition_ms=batch_add_ms.")
        if old not in known and new in known:
            raise GapscopeError(f"{place}: the name in the log comes first. Try {shown(old, 80)}={new}.")
        if old not in known:
            raise GapscopeError(with_nearest(f"{place}: gapscope knows no field", old, known))
        units = {UNITS[unit].base for unit in map(unit_in_name, (new, old)) if unit}
        if len(units) > 1:
            raise GapscopeError(f"{place}: one is in {' and the other in '.join(sorted(units))}.")
        if aliases.setdefault(new, old) != old:
            raise GapscopeError(f"{place}: {new} is already read as {aliases[new]}. Give it one alias.")
    return aliases


def _markers(markers: object, path: Path) -> tuple[str, ...]:
    if not isinstance(markers, list) or not all(
        isinstance(marker, str) and re.fullmatch(r"[!-~]{3,40}", marker) for marker in markers
    ):
        raise GapscopeError(f'{path}: markers must be words of 3 to 40 characters, such as ["H2D_PROFILE"].')
    return tuple(marker.removesuffix(":") for marker in markers)


def _with_line(grammar: UserGrammar, name: str, line: dict[str, Any], place: str) -> UserGrammar:
    patterns, fields = dict(grammar.patterns), dict(grammar.fields)
    if "pattern" in line:
        try:
            patterns[name] = re.compile(line["pattern"], re.ASCII)
        except (re.error, TypeError) as problem:
            raise GapscopeError(f"{place}: the pattern is no regular expression: {problem}.") from problem
        if not patterns[name].groupindex:
            raise GapscopeError(rf"{place}: the pattern names no field. Name one as (?P<upload_ms>\d+).")
    for field_name, keys in _table(line.get("fields", {}), f"{place}, fields").items():
        where = f"{place}, fields.{shown(field_name, 80)}"
        if name in patterns and field_name not in (groups := patterns[name].groupindex):
            raise GapscopeError(with_nearest(f"{place}: the pattern has no group", field_name, groups))
        fields[field_name] = _declared(field_name, _texts(keys, where, DeclaredField._fields), where)
    return replace(grammar, patterns=patterns, fields=fields)


def _declared(name: str, keys: dict[str, str], place: str) -> DeclaredField:
    declared = DeclaredField(**keys)
    if declared.unit is not None and declared.unit not in UNITS:
        raise GapscopeError(with_nearest(f"{place}: there is no unit", declared.unit, UNITS))
    if declared.cause is not None and declared.cause not in LOCKED_CAUSES:
        raise GapscopeError(
            with_nearest(f"{place}: time under the lock cannot have the cause", declared.cause, LOCKED_CAUSES)
        )
    if declared.unit and (own := unit_in_name(name)) and UNITS[own] != UNITS[declared.unit]:
        raise GapscopeError(f"{place}: its name says {own}, but its unit {declared.unit}. Change either.")
    return declared


def _table(value: object, place: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise GapscopeError(f'{place} must be a table, such as {{ label = "SRS upload" }}.')
    for key in value:
        if keys is not None and key not in keys:
            raise GapscopeError(with_nearest(f"{place}: there is no key", key, keys))
    return value


def _texts(value: object, place: str, keys: Collection[str] | None = None) -> dict[str, str]:
    table = _table(value, place, keys)
    for key, text in table.items():
        if not isinstance(text, str):
            raise GapscopeError(f"{place}: {shown(key, 80)} must be text, in quotes.")
    return table
