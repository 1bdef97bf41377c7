"""The typed tables of one host's log."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from gapscope.parse.grammar import PLACE_SCHEMA, kind_named, kinds, misspelt
from gapscope.parse.texts import TextStore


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
    warnings: list[str] = field(default_factory=list)


class Events:
    """One frame for each kind of line, sorted by `seq`: the line's place in the whole joined log.

    The grammars give the columns, and `grammar.DTYPES` their types.
    """

    def __init__(
        self,
        tables: dict[str, pl.DataFrame],
        sources: list[str],
        notes: Notes,
        texts: Sequence[TextStore] = (),
    ) -> None:
        """`tables` may lack empty kinds and null columns. With `texts`, one a source, they have a `slot`."""
        self._tables, self._texts = tables, texts
        self.sources = sources
        self.notes = notes

    @property
    def kinds(self) -> list[str]:
        """Every kind that the grammar has, whether or not this log holds one."""
        return list(kinds())

    @property
    def provers(self) -> set[str]:
        """The provers that this log has lines of."""
        return {prover for name in self._tables if (prover := kinds()[name].grammar.prover)}

    def count(self, kind: str) -> int:
        stored = self._tables.get(kind_named(kind).name)
        return 0 if stored is None else stored.height

    def table(self, kind: str, *columns: str) -> pl.DataFrame:
        """Those columns, or all. A kind or a column that the grammars lack is a KeyError."""
        return pl.DataFrame([self.column(kind, name) for name in columns or kind_named(kind).schema])

    def column(self, kind: str, name: str) -> pl.Series:
        schema, stored = kind_named(kind).schema, self._tables.get(kind)
        if name not in schema:
            raise misspelt(f"Lines of the kind {kind!r} have no column", name, schema)
        if stored is not None and name in stored:
            return stored[name]
        return pl.Series(name, dtype=schema[name]).clear(self.count(kind))

    def frame(self) -> pl.DataFrame:
        """All the tables as one, with a `kind` column and every kind's columns."""
        schema = {name: dtype for kind in kinds().values() for name, dtype in kind.schema.items()}
        schema["extra"] = schema.pop("extra")
        names = pl.Enum(self.kinds)
        tables = [table.with_columns(kind=pl.lit(kind, names)) for kind, table in self._tables.items()]
        wide = pl.concat(tables, how="diagonal").sort("seq")
        return wide.select(
            "kind", *(name if name in wide else pl.lit(None, schema[name]).alias(name) for name in schema)
        )

    def locate(self, seqs: Iterable[int | None]) -> pl.DataFrame:
        """`seq`, `source` and `line` of those events that exist, once each, in the log's order."""
        return self._find(seqs, *PLACE_SCHEMA)

    def text(self, seqs: Iterable[int | None]) -> dict[int, str]:
        """Those events' own text, without prefix or colour codes. Empty unless read with `keep_text`."""
        found = dict[int, str]()
        if self._texts:
            for (source,), rows in self._find(seqs, "seq", "source", "slot").group_by("source"):
                lines = self._texts[source].lines(rows["slot"])
                found.update((seq, lines[slot]) for seq, slot in rows.select("seq", "slot").iter_rows())
        return found

    def _find(self, seqs: Iterable[int | None], *columns: str) -> pl.DataFrame:
        wanted = seqs if isinstance(seqs, pl.Series) else pl.Series(list(seqs), dtype=pl.Int64)
        wanted = wanted.cast(pl.UInt32, strict=False).drop_nulls().unique().sort()
        found = []
        for table in self._tables.values():
            near = table.select(columns)[
                table["seq"].search_sorted(wanted).clip(upper_bound=table.height - 1)
            ]
            found.append(near.filter(near["seq"] == wanted))
        return pl.concat(found).sort("seq")
