"""A segment of log as tables, and what its clocks and streams say about where it belongs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import polars as pl

from gapscope.parse.grammar import Twin, kinds, start_kinds
from gapscope.parse.parsed_file import Tables

# Offsets are read before they are printed, so they can fall back a little within a run.
INVERSION_MS = 1000


@dataclass(frozen=True, eq=False)
class Segment:
    """Each table has rows and is sorted by `seq`."""

    tables: Tables
    name_rank: tuple[int, str] | None = None  # its file's `rotation_rank`

    @cached_property
    def end(self) -> int:
        return max((table["seq"][-1] + 1 for table in self.tables.values()), default=0)

    @cached_property
    def has_stdout(self) -> bool:
        return any(kinds()[name].grammar.stream == "stdout" for name in self.tables)

    @cached_property
    def has_stderr(self) -> bool:
        return any(kinds()[name].grammar.stream == "stderr" for name in self.tables)

    @cached_property
    def times(self) -> tuple[datetime, datetime] | None:
        """Of the first and the last line with a time."""
        edges = self._edges("time")
        return (edges["time"][0], edges["time"][-1]) if edges.height else None

    @cached_property
    def offsets(self) -> tuple[int, int] | None:
        """Of the first and the last line with an offset."""
        edges = self._edges("offset_ms")
        return (edges["offset_ms"][0], edges["offset_ms"][-1]) if edges.height else None

    @cached_property
    def begins_a_run(self) -> bool:
        """Whether a start-up line precedes all timing lines."""
        firsts = {name: table["seq"][0] for name, table in self.tables.items()}
        start = min((firsts[name] for name in start_kinds() if name in firsts), default=None)
        return start is not None and all(
            start < seq for name, seq in firsts.items() if kinds()[name].is_timing
        )

    @cached_property
    def jobs(self) -> frozenset[str]:
        ids = (table["job_id"].drop_nulls().unique() for table in self.tables.values() if "job_id" in table)
        return frozenset(job for unique in ids for job in unique)

    @cached_property
    def first_job(self) -> str | None:
        return next(iter(self._edges("job_id")["job_id"]), None)

    @cached_property
    def twin_keys(self) -> frozenset[tuple[object, ...]]:
        """What its lines have in common with their twins in the other stream. For short segments only."""
        keys = set[tuple[object, ...]]()
        for first, twin in _twin_kinds():
            for name, wanted in ((first, list(twin.columns)), (twin.kind, list(twin.columns.values()))):
                table = self.tables.get(name)
                if table is not None and set(wanted) <= set(table.columns):
                    keys.update((first, *row) for row in table.select(wanted).iter_rows())
        return frozenset(keys)

    def column(self, name: str) -> pl.DataFrame:
        """`seq` and that column, from every table that has it, in order."""
        found = [table.select("seq", name) for table in self.tables.values() if name in table]
        return pl.concat(found).drop_nulls().sort("seq") if found else pl.DataFrame({"seq": [], name: []})

    def between(self, start: int, end: int) -> "Segment":
        cut = {}
        for name, table in self.tables.items():
            first, last = table["seq"].search_sorted(pl.Series([start, end], dtype=pl.UInt32))
            if last > first:
                cut[name] = table[first:last].with_columns(pl.col("seq") - start)
        return Segment(cut)

    def _edges(self, name: str) -> pl.DataFrame:
        ends = {kind: table[[0, -1]] for kind, table in self.tables.items() if name in table}
        return Segment(ends).column(name)


def chained(segments: Sequence[Segment]) -> Segment:
    if len(segments) == 1:
        return segments[0]
    frames, start = dict[str, list[pl.DataFrame]](), 0
    for segment in segments:
        for name, table in segment.tables.items():
            frames.setdefault(name, []).append(table.with_columns(pl.col("seq") + start))
        start += segment.end
    return Segment({name: pl.concat(found, how="diagonal", rechunk=False) for name, found in frames.items()})


def _twin_kinds() -> list[tuple[str, Twin]]:
    return [(name, kind.twin) for name, kind in kinds().items() if kind.twin]


def twins(out: Segment, err: Segment) -> pl.DataFrame:
    """Pairs of lines about one event: `seq` and `time` of one, `err_seq` and `offset_ms` of the other."""
    found = [
        pl.DataFrame(
            schema={"seq": pl.UInt32, "time": pl.Datetime("us"), "err_seq": pl.UInt32, "offset_ms": pl.Int64}
        )
    ]
    for name, twin in _twin_kinds():
        left, right = out.tables.get(twin.kind, pl.DataFrame()), err.tables.get(name, pl.DataFrame())
        left_keys, right_keys = list(twin.columns.values()), list(twin.columns)
        if set(left_keys) <= set(left.columns) and set(right_keys) <= set(right.columns):
            # The nth of each key pairs with the nth, so a key that recurs cannot multiply.
            left = left.select("seq", "time", *left_keys, nth=pl.int_range(pl.len()).over(left_keys))
            right = right.select(
                "offset_ms", *right_keys, err_seq="seq", nth=pl.int_range(pl.len()).over(right_keys)
            )
            pairs = left.join(right, left_on=[*left_keys, "nth"], right_on=[*right_keys, "nth"])
            found.append(pairs.select(found[0].columns))
    return pl.concat(found)
