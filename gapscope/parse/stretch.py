"""A stretch of log as tables, and what its clocks and streams say about where it belongs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import polars as pl

from gapscope.parse.grammar import kinds
from gapscope.parse.part import Tables

# TIMELINE offsets are read before they are printed, so they can fall back a little within a run.
INVERSION_MS = 1000
# In the order in which a run prints them.
START_KINDS = ("prover_settings", "daemon_start", "engine_start")
# A TIMELINE line, the tracing line printed with it, and the column that tells apart a retry.
_TWINS = [
    ("gpu_end", "partition_done", "gpu_ms", "gpu_ms"),
    ("synth_end", "synthesis_complete", "synth_ms", "synth_ms"),
    ("gpu_start", "hot_path", "worker", "worker_id"),
]


@dataclass(frozen=True, eq=False)
class Stretch:
    """Each table has rows and is sorted by `seq`."""

    tables: Tables
    name_rank: tuple[int, str] | None = None  # its file's `rotation_rank`

    @cached_property
    def end(self) -> int:
        return max((table["seq"][-1] + 1 for table in self.tables.values()), default=0)

    @cached_property
    def has_stdout(self) -> bool:
        return any(kinds()[name].syntax == "tracing" for name in self.tables)

    @cached_property
    def has_stderr(self) -> bool:
        return any(kinds()[name].syntax in ("pairs", "timeline") for name in self.tables)

    @cached_property
    def times(self) -> tuple[datetime, datetime] | None:
        """Of the first and the last tracing line."""
        edges = self._edges("time")
        return (edges["time"][0], edges["time"][-1]) if edges.height else None

    @cached_property
    def offsets(self) -> tuple[int, int] | None:
        """Of the first and the last TIMELINE line."""
        edges = self._edges("offset_ms")
        return (edges["offset_ms"][0], edges["offset_ms"][-1]) if edges.height else None

    @cached_property
    def begins_a_run(self) -> bool:
        """Whether a start-up line precedes all timing lines."""
        firsts = {name: table["seq"][0] for name, table in self.tables.items()}
        start = min((firsts[name] for name in START_KINDS if name in firsts), default=None)
        return start is not None and all(start < seq for name, seq in firsts.items() if kinds()[name].marker)

    @cached_property
    def jobs(self) -> frozenset[str]:
        ids = (table["job_id"].drop_nulls().unique() for table in self.tables.values() if "job_id" in table)
        return frozenset(job for unique in ids for job in unique)

    @cached_property
    def first_job(self) -> str | None:
        return next(iter(self._edges("job_id")["job_id"]), None)

    @cached_property
    def twin_keys(self) -> frozenset[tuple[object, ...]]:
        """What its lines have in common with their twins in the other stream. For short stretches only."""
        keys = set[tuple[object, ...]]()
        for timeline, tracing, timeline_column, tracing_column in _TWINS:
            for name, column in ((timeline, timeline_column), (tracing, tracing_column)):
                table, wanted = self.tables.get(name), ["job_id", "partition", column]
                if table is not None and set(wanted) <= set(table.columns):
                    keys.update((timeline, *row) for row in table.select(wanted).iter_rows())
        return frozenset(keys)

    def column(self, name: str) -> pl.DataFrame:
        """`seq` and that column, from every table that has it, in order."""
        found = [table.select("seq", name) for table in self.tables.values() if name in table]
        return pl.concat(found).drop_nulls().sort("seq") if found else pl.DataFrame({"seq": [], name: []})

    def between(self, start: int, end: int) -> "Stretch":
        cut = {}
        for name, table in self.tables.items():
            first, last = table["seq"].search_sorted(pl.Series([start, end], dtype=pl.UInt32))
            if last > first:
                cut[name] = table[first:last].with_columns(pl.col("seq") - start)
        return Stretch(cut)

    def _edges(self, name: str) -> pl.DataFrame:
        ends = {kind: table[[0, -1]] for kind, table in self.tables.items() if name in table}
        return Stretch(ends).column(name)


def chained(stretches: Sequence[Stretch]) -> Stretch:
    if len(stretches) == 1:
        return stretches[0]
    frames, start = dict[str, list[pl.DataFrame]](), 0
    for stretch in stretches:
        for name, table in stretch.tables.items():
            frames.setdefault(name, []).append(table.with_columns(pl.col("seq") + start))
        start += stretch.end
    return Stretch({name: pl.concat(found, how="diagonal", rechunk=False) for name, found in frames.items()})


def twins(out: Stretch, err: Stretch) -> pl.DataFrame:
    """Pairs of a tracing line and a TIMELINE line about one event: `seq`, `time`, `err_seq`, `offset_ms`."""
    found = [
        pl.DataFrame(
            schema={"seq": pl.UInt32, "time": pl.Datetime("us"), "err_seq": pl.UInt32, "offset_ms": pl.Int64}
        )
    ]
    for timeline, tracing, timeline_column, tracing_column in _TWINS:
        left, right = out.tables.get(tracing, pl.DataFrame()), err.tables.get(timeline, pl.DataFrame())
        left_keys, right_keys = (
            ["job_id", "partition", tracing_column],
            ["job_id", "partition", timeline_column],
        )
        if set(left_keys) <= set(left.columns) and set(right_keys) <= set(right.columns):
            # The nth of each key pairs with the nth, so a key that recurs cannot multiply.
            left = left.select("seq", "time", *left_keys, nth=pl.int_range(pl.len()).over(left_keys))
            right = right.select(
                "offset_ms", *right_keys, err_seq="seq", nth=pl.int_range(pl.len()).over(right_keys)
            )
            pairs = left.join(right, left_on=[*left_keys, "nth"], right_on=[*right_keys, "nth"])
            found.append(pairs.select(found[0].columns))
    return pl.concat(found)
