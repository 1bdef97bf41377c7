"""The part of a log that is kept: its recent lines, and the few older ones that still matter.

start-up lines    a job that still waits    | every line since the cut
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gapscope.app.carry import carried_lines
from gapscope.app.examined import ExaminedRun
from gapscope.app.watch.inbox import PIECE_BYTES, Batch, Packed
from gapscope.logs import Events, read_texts
from gapscope.logs.parse.grammar import PLACE_SCHEMA, kinds
from gapscope.logs.read.blocks import Block
from gapscope.model.run import Run, zero_ms

Ids = NDArray[np.int64]

_SLACK_MS = 300_000  # so that not every pass cuts
_MOST_ENDED_RUNS = 12  # each costs a tenth of a second in every pass, and a crash loop has hundreds
_STREAM_BITS = 48
_COLUMNS = pl.Schema({**PLACE_SCHEMA, "time": pl.Datetime("us")})


@dataclass(frozen=True)
class PlacedRun:
    """A run among the kept lines. A line's id stays the same from one pass to the next."""

    examined: ExaminedRun
    zero_ms: float  # when it started, on the clock of the log's last run
    call_ids: Ids  # of each call's first line; -1 if it has none
    job_ids: Ids

    @property
    def run(self) -> Run:
        return self.examined.run

    @cached_property
    def starts_ms(self) -> dict[int, float]:
        """By line id."""
        ids = np.concatenate([self.call_ids, self.job_ids]).tolist()
        times = [*self.run.calls["start_at_ms"], *self.run.jobs["accepted_at_ms"]]
        return {
            line: at_ms for line, at_ms in zip(ids, times, strict=True) if line >= 0 and at_ms is not None
        }


class _Stream:
    def __init__(self, number: int) -> None:
        self.packed = Packed()
        self.older_ids: Ids = np.zeros(0, np.int64)  # of the lines from before the cut
        self.first_id = number << _STREAM_BITS  # of the line at the cut

    def ids(self, lines: Ids) -> Ids:
        rows, older = lines - 1, len(self.older_ids)
        return np.where(
            rows < older, np.append(self.older_ids, 0)[np.minimum(rows, older)], self.first_id + rows - older
        )

    def cut(self, block: Block, first_line: int, older_lines: Ids) -> None:
        self.older_ids, self.first_id = self.ids(older_lines), int(self.ids(np.array([first_line]))[0])
        self.packed = Packed()
        self.packed.add(b"".join(line + b"\n" for line in block.lines(older_lines - 1)))
        for start in range(int(block.starts[first_line - 1]), len(block.data), 8 * PIECE_BYTES):
            self.packed.add(block.data[start : start + 8 * PIECE_BYTES])


class RecentLines:
    def __init__(self, name: str, most_bytes: int) -> None:
        self._name, self._most_bytes = name, most_bytes
        self._streams: dict[str, _Stream] = {}
        self.is_cut_short = False  # it covers less time than was asked

    @property
    def size_bytes(self) -> int:
        return sum(stream.packed.size_bytes for stream in self._streams.values())

    def add(self, batch: Batch) -> None:
        for name, packed in batch.streams.items():
            self._streams.setdefault(name or self._name, _Stream(len(self._streams))).packed.extend(packed)

    def events(self) -> Events:
        return read_texts({name: stream.packed.pieces() for name, stream in self._streams.items()})

    def place(self, events: Events, examined: Sequence[ExaminedRun]) -> list[PlacedRun]:
        runs = [each.run for each in examined]
        seqs = [frame["start_seq"] for run in runs for frame in (run.calls, run.jobs)]
        found = events.locate(pl.concat(seqs))
        ids = np.full(len(found) + 1, -1)
        for source, name in enumerate(events.sources):
            own = np.flatnonzero(found["source"].to_numpy() == source)
            ids[own] = self._streams[name].ids(found["line"].to_numpy()[own].astype(np.int64))
        known = found["seq"].to_numpy()
        each = [ids[np.searchsorted(known, seq.fill_null(2**32 - 1).to_numpy())] for seq in seqs]
        return [
            PlacedRun(own, zero_ms(runs[number:]), each[2 * number], each[2 * number + 1])
            for number, own in enumerate(examined)
        ]

    def whole_since_ms(self, runs: Sequence[PlacedRun]) -> float:
        """When the first call after the cut started."""
        older = {line for stream in self._streams.values() for line in stream.older_ids.tolist()}
        starts = (
            run.zero_ms + run.starts_ms.get(line, inf)
            for run in runs
            for line in run.call_ids.tolist()
            if line not in older
        )
        return min(starts, default=inf)

    def forget(self, events: Events | None, runs: Sequence[PlacedRun], before_ms: float) -> None:
        """Drop the lines before a moment on the last run's clock, and more if there is too much text."""
        is_large = self.size_bytes > self._most_bytes
        ended_ms = sorted(run.zero_ms for run in runs if run.run.is_over)
        if is_looping := len(ended_ms) > _MOST_ENDED_RUNS:
            before_ms = max(before_ms, ended_ms[-_MOST_ENDED_RUNS // 2])
        if not (is_large or is_looping or self.whole_since_ms(runs) < before_ms - _SLACK_MS):
            return
        self.is_cut_short = is_large or is_looping
        lines = _dated_lines(events, runs) if events else None
        blocks = {name: Block(stream.packed.text()) for name, stream in self._streams.items()}
        firsts = {name: self._first_line_that_fits(name, block) for name, block in blocks.items()}
        older = dict.fromkeys(blocks, np.zeros(0, np.int64))
        if events and lines is not None:
            for source, name in enumerate(events.sources):
                own = lines.filter(pl.col("source") == source)
                firsts[name] = max(firsts[name], _last_line_before(own, before_ms))
            first = pl.Series([firsts[name] for name in events.sources]).gather(lines["source"])
            dropped = lines.filter(lines["line"] < first)
            cut_ms = max(dropped["at_ms"].drop_nulls(), default=-inf)
            own_cuts = [(each.run, cut_ms - each.zero_ms) for each in runs]
            kept = carried_lines(events, own_cuts, [firsts[name] for name in events.sources])
            for source, name in enumerate(events.sources):
                older[name] = np.unique(kept.filter(pl.col("source") == source)["line"]).astype(np.int64)
        for name, block in blocks.items():
            if firsts[name] > len(self._streams[name].older_ids) + 1:
                self._streams[name].cut(block, firsts[name], older[name])

    def _first_line_that_fits(self, name: str, block: Block) -> int:
        size_bytes = self.size_bytes
        share = 1 - 0.75 * self._most_bytes / size_bytes if size_bytes > self._most_bytes else 0
        return int(np.searchsorted(block.ends, share * len(block.data))) + 1


def _dated_lines(events: Events, runs: Sequence[PlacedRun]) -> pl.DataFrame:
    """Every event, with `at_ms` on the last run's clock for those that have a time or start a call."""
    starts = pl.concat(
        run.run.calls.select(seq="start_seq", at_ms=pl.col("start_at_ms") + run.zero_ms) for run in runs
    )
    epoch = pl.lit(runs[-1].run.setup.epoch, pl.Datetime("us"))
    tables = [
        events.table(name, *(column for column in _COLUMNS if column in kind.schema))
        for name, kind in kinds().items()
        if events.count(name)
    ]
    return (
        pl.concat([_COLUMNS.to_frame(), *tables], how="diagonal")
        .join(starts.drop_nulls().unique("seq"), on="seq", how="left")
        .with_columns(at_ms=pl.coalesce("at_ms", (pl.col("time") - epoch).dt.total_milliseconds()))
    )


def _last_line_before(lines: pl.DataFrame, before_ms: float) -> int:
    dated = lines.select("line", "at_ms").drop_nulls().sort("line")
    early = dated.filter(pl.col("at_ms").cum_max() < before_ms)
    return int(early["line"][-1]) if len(early) else 1
