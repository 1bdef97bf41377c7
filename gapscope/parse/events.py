"""The typed tables of one host's log."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from gapscope.parse.grammar import PLACE_SCHEMA, kinds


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

    `job_id` is a String. Durations and counts are Int64. Indexes (`partition`, `worker`, `worker_id`,
    `gpu`, `gpu_tid`, `sub_id`, `batch_size`) are Int32. Sizes in GiB are Float64.
    """

    def __init__(
        self,
        tables: dict[str, pl.DataFrame],
        sources: list[str],
        notes: Notes,
        text_of: Callable[[int, int], str | None] | None = None,
    ) -> None:
        self._tables, self._text_of = tables, text_of
        self.sources = sources
        self.notes = notes

    @property
    def kinds(self) -> list[str]:
        """Every kind that the grammar has, whether or not this log holds one."""
        return list(kinds())

    def table(self, kind: str) -> pl.DataFrame:
        if kind in self._tables:
            return self._tables[kind]
        return pl.DataFrame(schema=kinds()[kind].schema)

    def frame(self) -> pl.DataFrame:
        """All the tables as one, with a `kind` column and every kind's columns."""
        names = pl.Enum(self.kinds)
        tables = [self.table(kind).select(pl.lit(kind, names).alias("kind"), pl.all()) for kind in self.kinds]
        return pl.concat(tables, how="diagonal").sort("seq").select(pl.exclude("extra"), "extra")

    def locate(self, seqs: Iterable[int | None]) -> pl.DataFrame:
        """`seq`, `source` and `line` of those events that exist, once each, in the log's order."""
        wanted = pl.Series("seq", seqs if isinstance(seqs, pl.Series) else list(seqs))
        wanted = wanted.cast(pl.UInt32, strict=False).drop_nulls().unique().sort()
        found = [pl.DataFrame(schema=PLACE_SCHEMA)]
        for table in self._tables.values():
            rows = table["seq"].search_sorted(wanted).clip(upper_bound=table.height - 1)
            near = table.select(*PLACE_SCHEMA)[rows]
            found.append(near.filter(near["seq"] == wanted))
        return pl.concat(found).sort("seq")

    def text(self, seqs: Iterable[int | None]) -> dict[int, str]:
        """Those events' own text, without colour codes. Empty unless the log was read with `keep_text`."""
        return {}
