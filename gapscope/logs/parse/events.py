"""The typed tables of one host's log."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.logs.parse.grammar import LAYOUT, NUMBER_COLUMNS, kind_named, kinds, misspelt
from gapscope.logs.parse.new_fields import NewLines, find_new_lines
from gapscope.logs.parse.numbers import LineNumbers
from gapscope.logs.parse.tables import Tables, widened
from gapscope.logs.parse.texts import TextStore
from gapscope.logs.parse.user_grammar import user_grammar

END_SEQ = 2**32 - 1
Rows = tuple[int, int]  # the first, and how many
# Tables up to this size are kept at full width once they have been asked for.
_SMALL_ROWS = 50_000


class Example(NamedTuple):
    """A line that could not be read. `source` is its file's name."""

    source: str
    line: int
    text: str


@dataclass(frozen=True)
class Notes:
    """What reading found out about the log itself."""

    lines_read: int = 0
    torn_repaired: int = 0
    unreadable: int = 0
    examples: list[Example] = field(default_factory=list)
    streams_joined: bool = False
    host: str | None = None
    writer: str = ""  # the commonest name in the lines' prefixes, such as `rig lotus-worker[7]`
    hosts: list[str] = field(default_factory=list)  # all that the prefixes name
    writers: list[str] = field(default_factory=list)  # likewise
    warnings: list[str] = field(default_factory=list)


class Daemon(NamedTuple):
    """One of the processes that ran side by side."""

    first_seq: int
    end_seq: int
    name: str  # what tells its lines from the others'; empty if it is alone


class Origin(NamedTuple):
    """A file of the log."""

    name: str
    numbers: LineNumbers
    texts: TextStore | None


class Events:
    """One frame for each kind of line, sorted by `seq`: the line's place in the whole joined log.

    The grammars give the columns, and `grammar.DTYPES` their types.
    """

    def __init__(
        self, tables: Tables, origins: Sequence[Origin], notes: Notes, daemons: Sequence[Daemon] = ()
    ) -> None:
        """`tables` may lack empty kinds and null columns, and have `slot` for `line`."""
        self._tables, self._origins = tables, origins
        self._small: dict[str, pl.DataFrame] = {}
        self.sources = [origin.name for origin in origins]
        self.daemons = list(daemons) or [Daemon(0, END_SEQ, "")]
        self.notes = notes
        self.user_grammar = user_grammar()  # what the log was read with

    @property
    def kinds(self) -> list[str]:
        """Every kind that the grammar has, whether or not this log holds one."""
        return list(kinds())

    @property
    def provers(self) -> set[str]:
        """The provers that this log has lines of."""
        return {prover for name in self._tables if (prover := kinds()[name].grammar.prover)}

    @cached_property
    def new_lines(self) -> NewLines:
        """The timing lines and fields that no grammar knows."""
        return find_new_lines(self._tables, self.user_grammar)

    @cached_property
    def has_decimals(self) -> bool:
        """Whether any field of whole numbers on a timing line has been given a fraction."""
        return any(
            kinds()[name].is_timing and table.schema.get(column) == pl.Float64
            for name, table in self._tables.items()
            for column in kinds()[name].fields
        )

    def count(self, kind: str) -> int:
        stored = self._tables.get(kind_named(kind).name)
        return 0 if stored is None else stored.height

    def table(self, kind: str, *columns: str, rows: Rows | None = None) -> pl.DataFrame:
        """Those columns, or all. A kind or a column that the grammars lack is a KeyError.

        Large tables are stored in narrow types and widened for each call, so ask for what you need.
        """
        if columns or self.count(kind) > _SMALL_ROWS:
            return pl.DataFrame([self.column(kind, name, rows) for name in columns or kinds()[kind].schema])
        if kind not in self._small:
            self._small[kind] = self.table(kind, *kinds()[kind].schema) if self.count(kind) else _empty(kind)
        return self._small[kind].slice(*rows) if rows else self._small[kind].clone()

    def column(self, kind: str, name: str, rows: Rows | None = None) -> pl.Series:
        schema, stored = kind_named(kind).schema, self._tables.get(kind)
        if name not in schema:
            raise misspelt(f"Lines of the kind {kind!r} have no column", name, schema)
        if stored is None:
            return _empty(kind)[name]
        rows = rows or (0, stored.height)
        if name == "line":
            return self._lines(stored.slice(*rows))
        if name in stored:
            return widened(stored[name].slice(*rows), schema[name])
        return _null(schema[name]).new_from_index(0, rows[1]).alias(name)

    def stored(self, kind: str, rows: Rows | None = None) -> pl.DataFrame:
        """In narrow types, without the columns that would be all null, and with the fields that are new."""
        stored = self._tables.get(kind_named(kind).name, pl.DataFrame())
        return stored.slice(*rows) if rows else stored

    def rows(self, kind: str, first_seq: int, end_seq: int) -> Rows:
        """Those of a kind's table that lie between two places."""
        first, end = (
            self.column(kind, "seq").to_numpy().searchsorted(np.array([first_seq, end_seq], np.uint32))
        )
        return int(first), int(end - first)

    def frame(self) -> pl.DataFrame:
        """All the tables as one, with a `kind` column and every kind's columns."""
        schema = {name: dtype for kind in kinds().values() for name, dtype in kind.schema.items()}
        schema["extra"] = schema.pop("extra")
        names = pl.Series("kind", self.kinds, pl.Enum(self.kinds))
        tables = [
            self.table(kind, "line", *(name for name in table.columns if name in schema and name != "extra"))
            .hstack([names.new_from_index(self.kinds.index(kind), table.height)])
            .hstack(_extra(table))
            for kind, table in self._tables.items()
        ]
        if not tables:
            return pl.DataFrame(schema={"kind": names.dtype, **schema})
        wide = pl.concat(tables, how="diagonal_relaxed").sort("seq")
        nulls = {
            name: _null(schema[name]).new_from_index(0, wide.height) for name in schema if name not in wide
        }
        return pl.DataFrame(
            {name: nulls[name] if name in nulls else wide[name] for name in ("kind", *schema)}
        )

    def locate(self, seqs: Iterable[int | None]) -> pl.DataFrame:
        """`seq`, `source` and `line` of those events that exist, once each, in the log's order."""
        found = self._find(seqs)
        return pl.DataFrame([found["seq"], found["source"], self._lines(found)])

    def text(self, seqs: Iterable[int | None], *, is_whole: bool = False) -> dict[int, str]:
        """Those events' text, without colour codes, and without prefix unless whole. It needs `keep_text`."""
        found = dict[int, str]()
        for (source,), rows in self._find(seqs).group_by("source"):
            if texts := self._origins[source].texts:
                lines = texts.lines(rows["slot"], is_whole)
                found.update((seq, lines[slot]) for seq, slot in zip(rows["seq"], rows["slot"], strict=True))
        return found

    def _lines(self, table: pl.DataFrame) -> pl.Series:
        slots = table["slot"].to_numpy()
        if len(self._origins) == 1:
            return pl.Series("line", self._origins[0].numbers.of(slots))
        lines, sources = np.zeros(len(slots), np.uint32), table["source"].to_numpy()
        for source in table["source"].unique():
            is_its = sources == source
            lines[is_its] = self._origins[source].numbers.of(slots[is_its])
        return pl.Series("line", lines)

    def _find(self, seqs: Iterable[int | None]) -> pl.DataFrame:
        asked = seqs if isinstance(seqs, pl.Series) else pl.Series(list(seqs), dtype=pl.Int64)
        wanted = np.unique(asked.cast(pl.UInt32, strict=False).drop_nulls().to_numpy())
        columns = {"seq": [wanted[:0]], "slot": [wanted[:0]], "source": [np.zeros(0, np.uint16)]}
        for table in self._tables.values():
            own = table["seq"].to_numpy()
            rows = np.minimum(own.searchsorted(wanted), len(own) - 1)
            if len(rows := rows[own[rows] == wanted]):
                for name, found in columns.items():
                    found.append(table[name].to_numpy()[rows])
        order = np.argsort(np.concatenate(columns["seq"]))
        return pl.DataFrame(
            [pl.Series(name, np.concatenate(found)[order]) for name, found in columns.items()]
        )


def _extra(table: pl.DataFrame) -> list[pl.Series]:
    """The column of all the fields that the grammars lack, as text, if the table has any."""
    if LAYOUT not in table:
        return [table["extra"]] if "extra" in table else []
    text = pl.col(LAYOUT).cast(pl.String).str.replace_all("#.#", "#", literal=True)
    for name in NUMBER_COLUMNS[: len(table.select(pl.col(r"^number_\d+$")).columns)]:
        digits = pl.col(name).cast(pl.String).str.strip_suffix(".0").fill_null("")
        table = table.with_columns(text.str.replace("#", digits, literal=True).alias(LAYOUT))
        text = pl.col(LAYOUT)
    both = pl.concat_str(text, pl.col("^extra$"), separator=" ", ignore_nulls=True)
    return [table.select(extra=both.replace("", None)).to_series()]


@cache
def _empty(kind: str) -> pl.DataFrame:
    return pl.DataFrame(schema=kinds()[kind].schema)


@cache
def _null(dtype: pl.DataType) -> pl.Series:
    return pl.Series([None], dtype=dtype)
