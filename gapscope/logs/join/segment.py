"""A segment of log as tables, and what its clocks and streams say about where it belongs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gapscope.logs.parse.grammar import Twin, kinds, start_kinds
from gapscope.logs.parse.tables import Tables, stacked

Seqs = NDArray[np.uint32]
Numbers = NDArray[np.int64]

# Offsets are read before they are printed, so they can fall back a little within a run.
INVERSION_MS = 1000
# Offsets this close mean that one file may carry on from another.
JUNCTION_MS = 60_000
# Rotation can put a few lines out of order; two daemons overlap for longer.
OVERLAP_SECONDS = 2


@dataclass(frozen=True, eq=False)
class Segment:
    """Each table has rows and is sorted by `seq`."""

    tables: Tables
    name_rank: tuple[int, str] | None = None  # its file's `rotation_rank`

    @cached_property
    def end(self) -> int:
        return max((table["seq"][-1] + 1 for table in self.tables.values()), default=0)

    @property
    def count(self) -> int:
        return sum(table.height for table in self.tables.values())

    @cached_property
    def has_stdout(self) -> bool:
        return any(kinds()[name].grammar.stream == "stdout" for name in self.tables)

    @cached_property
    def has_stderr(self) -> bool:
        return any(kinds()[name].grammar.stream == "stderr" for name in self.tables)

    @cached_property
    def times(self) -> tuple[datetime, datetime] | None:
        """Of the first and the last line with a time."""
        return self._edges("time")

    @cached_property
    def offsets(self) -> tuple[int, int] | None:
        """Of the first and the last line with an offset."""
        return self._edges("offset_ms")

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
        return (self._edges("job_id") or [None])[0]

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

    def carries_on(self, before: "Segment") -> bool:
        """Whether its offsets and a job take up where those of `before` end, whatever the times say."""
        if not self.offsets or not before.offsets or self.begins_a_run or self.first_job not in before.jobs:
            return False
        gap_ms = self.offsets[0] - before.offsets[1]
        return -INVERSION_MS < gap_ms < JUNCTION_MS and self.offsets > before.offsets

    def seqs(self, *names: str) -> Seqs:
        """Of the events of those kinds, in order."""
        found = [self.tables[name]["seq"].to_numpy() for name in names if name in self.tables]
        return np.sort(np.concatenate([np.zeros(0, np.uint32), *found]))

    def readings(self, clock: str) -> tuple[Seqs, Numbers]:
        """`seq` and that clock of every line that has it, in order. A time is in microseconds."""
        tables = [table for table in self.tables.values() if clock in table]
        seqs = np.concatenate([np.zeros(0, np.uint32), *(table["seq"].to_numpy() for table in tables)])
        values = np.concatenate([np.zeros(0, np.int64), *(numbers(table[clock]) for table in tables)])
        order = np.argsort(seqs, kind="stable")
        return seqs[order], values[order]

    def between(self, start: int, end: int) -> "Segment":
        cut = {}
        for name, table in self.tables.items():
            first, last = table["seq"].to_numpy().searchsorted(np.array([start, end], np.uint32))
            if last > first:
                cut[name] = _shifted(table.slice(first, last - first), -start)
        return Segment(cut)

    def without(self, seqs: Seqs) -> "Segment":
        if not len(seqs):
            return self
        kept = {
            name: table.filter(~np.isin(table["seq"].to_numpy(), seqs)) for name, table in self.tables.items()
        }
        return replace(self, tables={name: table for name, table in kept.items() if table.height})

    def _edges(self, name: str) -> tuple[Any, Any] | None:
        ends = [
            (table["seq"][row], table[name][row])
            for table in self.tables.values()
            if name in table
            for row in (0, -1)
        ]
        known = sorted((end for end in ends if end[1] is not None), key=lambda end: end[0])
        return (known[0][1], known[-1][1]) if known else None


def numbers(column: pl.Series) -> Numbers:
    values = column.to_numpy()
    return values.view(np.int64) if values.dtype.kind == "M" else values.astype(np.int64, copy=False)


def with_column(table: pl.DataFrame, column: pl.Series) -> pl.DataFrame:
    """As `with_columns`, which costs ten times as much on a small table."""
    return table.clone().replace_column(table.get_column_index(column.name), column)


def _shifted(table: pl.DataFrame, by: int) -> pl.DataFrame:
    return (
        with_column(table, pl.Series("seq", (numbers(table["seq"]) + by).astype(np.uint32))) if by else table
    )


def chained(segments: Sequence[Segment]) -> Segment:
    if len(segments) == 1:
        return segments[0]
    frames, start = dict[str, list[pl.DataFrame]](), 0
    for segment in segments:
        for name, table in segment.tables.items():
            frames.setdefault(name, []).append(_shifted(table, start))
        start += segment.end
    return Segment({name: stacked(found) for name, found in frames.items()})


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
            left, right = (
                each.cast({pl.Float64: pl.Int64}) for each in (left, right)
            )  # one may have fractions
            # The nth of each key pairs with the nth, so a key that recurs cannot multiply.
            left = left.select("seq", "time", *left_keys, nth=pl.int_range(pl.len()).over(left_keys))
            right = right.select(
                "offset_ms", *right_keys, err_seq="seq", nth=pl.int_range(pl.len()).over(right_keys)
            )
            pairs = left.join(right, left_on=[*left_keys, "nth"], right_on=[*right_keys, "nth"])
            found.append(pairs.select(found[0].columns).cast(found[0].schema))
    return pl.concat(found)
