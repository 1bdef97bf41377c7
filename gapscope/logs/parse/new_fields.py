"""The lines and the `key=number` fields of a log that no grammar knows, listed from their layouts."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
import polars as pl

from gapscope.logs.parse.grammar import LAYOUT, NUMBER_COLUMNS, Kind, kinds
from gapscope.logs.parse.quantities import UNITS, ratio, unit_in_name
from gapscope.logs.parse.tables import Tables
from gapscope.logs.parse.user_grammar import DeclaredField, UserGrammar
from gapscope.util.arrays import Floats, floats, unknown
from gapscope.util.text import counted, listed, shown

MOST_FIELDS = 200
_MOST_LAYOUTS = 2000  # the commonest; a counter in a name makes one for each line
_MOST_TEXTS = 1000  # different values of `extra` that are searched for a field's name
_SPELLING = re.compile(r"(\S+)=#(\.#)?(\S*)")
_TEXT_FIELD = re.compile(r"(?<!\S)([\w.-]+)=(?!None(?!\S))(\S*)")
_NEARLY_A_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*[A-Za-z/]{0,8}")  # such as 5k, 3min or 1,234


@dataclass(frozen=True)
class _Spelling:
    layout: str
    place: int
    is_decimal: bool
    unit: str | None
    lines: int


@dataclass(eq=False)
class NewField:
    name: str  # as in the log
    declared: DeclaredField
    spellings: list[_Spelling] = field(default_factory=list)

    @property
    def lines(self) -> int:
        return sum(spelling.lines for spelling in self.spellings)

    @property
    def unit(self) -> str | None:
        """That of its values: the one in its name, or else the base of the one on most lines."""
        bases = Counter[str | None]()
        for spelling in self.spellings:
            own = spelling.unit or self.declared.unit
            bases[UNITS[own].base if own else None] += spelling.lines
        return unit_in_name(self.name) or bases.most_common(1)[0][0]

    @property
    def is_whole(self) -> bool:
        scales = [(spelling, self.scale(spelling)) for spelling in self.spellings]
        return all(not each.is_decimal and scale.denominator == 1 for each, scale in scales if scale)

    def scale(self, spelling: _Spelling) -> Fraction | None:
        """None where it measures something else than on most lines."""
        own, wanted = spelling.unit or self.declared.unit or unit_in_name(self.name), self.unit
        if own is None or wanted is None:
            return Fraction(1) if own == wanted else None
        base = UNITS[own].base
        return UNITS[own].size if base == wanted else ratio(own, wanted) if base == _base(wanted) else None

    def values(self, lines: pl.DataFrame) -> Floats:
        values = unknown(len(lines))
        for spelling in self.spellings:
            if scale := self.scale(spelling):
                own = floats(lines, NUMBER_COLUMNS[spelling.place]) * scale.numerator / scale.denominator
                np.copyto(
                    values, own, where=lines[LAYOUT].is_in([spelling.layout]).fill_null(False).to_numpy()
                )
        return values


def _base(unit: str) -> str:
    return UNITS[unit].base if unit in UNITS else unit


@dataclass(eq=False)
class NewLine:
    """A line that no grammar knows, or a known one that has new fields."""

    kind: Kind
    head: str | None  # its event, or its marker and the words after it; None for a known line
    fields: dict[str, NewField] = field(default_factory=dict)  # by name in lower case
    layouts: list[str | None] = field(default_factory=list)
    lines: int = 0
    first_seq: int = 2**32

    @property
    def is_event(self) -> bool:
        return self.head is not None and "event" in self.kind.fields

    def among(self, stored: pl.DataFrame) -> pl.DataFrame:
        """Its rows of its kind's table."""
        if self.head is None:
            return stored
        is_own = stored[_head_column(self.kind)].is_in([self.head])
        if not self.is_event:
            is_own &= stored[LAYOUT].is_in(self.layouts)
        return stored if is_own.all() else stored.filter(is_own)


@dataclass(frozen=True)
class NewLines:
    lines: list[NewLine]
    notes: list[str]


def find_new_lines(tables: Tables, grammar: UserGrammar) -> NewLines:
    found, notes, has_more = list[NewLine](), list[str](), False
    for name, table in tables.items():
        kind = kinds()[name]
        if LAYOUT in table or kind.takes_new_lines:
            counts = _layout_counts(kind, table)
            has_more |= len(counts) > _MOST_LAYOUTS
            found += _lines_of(kind, counts.head(_MOST_LAYOUTS), grammar)
    found.sort(key=lambda line: line.first_seq)
    notes += _keep_commonest(found, has_more)
    found = [line for line in found if line.fields or line.is_event]
    texts = _text_fields(tables)
    return NewLines(found, [*notes, *_changes_of_type(found, tables, texts), *_unread_numbers(found, texts)])


def _head_column(kind: Kind) -> str:
    return "event" if "event" in kind.fields else "message"


def _layout_counts(kind: Kind, table: pl.DataFrame) -> pl.DataFrame:
    none = pl.lit(None, pl.String)
    keys = table.select(
        "seq",
        head=pl.col(_head_column(kind)) if kind.takes_new_lines else none,
        layout=pl.col(LAYOUT) if LAYOUT in table else none,
    )
    counts = keys.group_by("head", "layout").agg(pl.len(), pl.min("seq"))
    return counts.sort("len", "seq", descending=[True, False])


def _lines_of(kind: Kind, counts: pl.DataFrame, grammar: UserGrammar) -> list[NewLine]:
    by_head = dict[str | None, list[NewLine]]()
    for head, layout, lines, first_seq in counts.iter_rows():
        spelt = _SPELLING.findall(layout or "")
        names = [name.lower() for name, _, _ in spelt]
        alike = by_head.setdefault(head, [])
        line = next((each for each in alike if _is_same_line(each, names)), None)
        if line is None:
            alike.append(line := NewLine(kind, head))
        line.layouts.append(layout)
        line.lines, line.first_seq = line.lines + lines, min(line.first_seq, first_seq)
        for place, (name, fraction, unit) in enumerate(spelt):
            new = NewField(name, grammar.fields.get(name, DeclaredField()))
            spelling = _Spelling(layout, place, bool(fraction), unit or None, lines)
            line.fields.setdefault(name.lower(), new).spellings.append(spelling)
    return [line for alike in by_head.values() for line in alike]


def _is_same_line(line: NewLine, names: list[str]) -> bool:
    """Under one marker, lines differ in their first field, though either may lack some of its fields."""
    if line.head is None or line.is_event or names[0] == next(iter(line.fields)):
        return True
    return line.fields.keys() >= set(names) or line.fields.keys() <= set(names)


def _keep_commonest(lines: list[NewLine], has_more: bool) -> Iterator[str]:
    """An event counts as a field. Those that a user's grammar declares come first."""
    entries: list[tuple[bool, int, NewLine, str | None]] = []
    for line in lines:
        if line.is_event:
            entries.append((False, line.lines, line, None))
        entries += [(any(each.declared), each.lines, line, name) for name, each in line.fields.items()]
    entries.sort(key=lambda entry: entry[:2], reverse=True)
    for _, _, line, name in entries[MOST_FIELDS:]:
        if name is not None:
            del line.fields[name]
        else:
            lines.remove(line)
    if left_out := [shown(name or str(line.head), 40) for _, _, line, name in entries[MOST_FIELDS:]]:
        yield (
            f"The log has {'over ' if has_more else ''}{len(entries):,} new fields, and only the "
            f"{MOST_FIELDS} commonest became columns: not {listed(left_out, 3)}. The rest are in the `extra` "
            "column of `events`. Print a counter as a value, not as part of a name."
        )


def _text_fields(tables: Tables) -> dict[str, dict[str, str]]:
    """For each kind of timing line, its fields that were no number, each with one such value."""
    texts = {}
    for name, table in tables.items():
        if kinds()[name].is_timing and "extra" in table:
            some = table["extra"].drop_nulls().unique(maintain_order=True).head(_MOST_TEXTS)
            texts[name] = dict(_TEXT_FIELD.findall(" ".join(some)))
    return texts


def _unread_numbers(lines: list[NewLine], texts: dict[str, dict[str, str]]) -> Iterator[str]:
    columns = {new.name for line in lines for new in line.fields.values()}
    unread = [
        shown(f"{name}={value}", 60)
        for kind, fields in texts.items()
        for name, value in fields.items()
        if name not in columns and name not in kinds()[kind].fields and _NEARLY_A_NUMBER.fullmatch(value)
    ]
    if unread:
        yield (
            f"{listed(unread, 3)} could not be read as a number, and became no column. Print plain digits, "
            "with no unit or one such as ms, us, s, B, MiB or GB/s."
        )


def _changes_of_type(lines: list[NewLine], tables: Tables, texts: dict[str, dict[str, str]]) -> Iterator[str]:
    for line in lines:
        for new in line.fields.values():
            if odd := sum(each.lines for each in new.spellings if new.scale(each) is None):
                usual = f"in {new.unit}" if new.unit else "a bare number"
                yield (
                    f"{new.name} is mostly {usual}, but measures something else on {counted(odd, 'line')}, "
                    "which were not used. Print it in one way."
                )
            if new.name in texts.get(line.kind.name, ()):
                count = tables[line.kind.name]["extra"].str.contains(rf"(^| ){re.escape(new.name)}=").sum()
                yield (
                    f"{new.name} is no number on {counted(int(count), 'line')}, so its column is null there. "
                    "That text is in the `extra` column of `events`."
                )
