"""The part of a log that is kept: its recent lines, and the few older ones that still matter.

start-up lines    a job that still waits    | every line since the cut
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gapscope.app import bookmark
from gapscope.app.carry import Cut, carried_lines
from gapscope.app.examined import ExaminedRun
from gapscope.app.watch.inbox import PIECE_BYTES, Batch, Packed
from gapscope.app.watch.saved import Place, SavedStream
from gapscope.logs import Events, read_texts
from gapscope.logs.parse.grammar import PLACE_SCHEMA, kinds
from gapscope.logs.read.blocks import Block
from gapscope.model.run import Run, zero_ms

Ids = NDArray[np.int64]

_SLACK_MS = 300_000  # so that not every pass cuts
_MOST_ENDED_RUNS = 12  # each costs a tenth of a second in every pass, and a crash loop has hundreds
_STREAM_BITS = 48
_KEPT_SHARE = 0.75  # of the room, once it was full
_OTHERS_LINES = "go_line"  # Lotus's, of which the last are enough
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
        for start in range(
            len(block.data) - _bytes_from(block, first_line), len(block.data), 8 * PIECE_BYTES
        ):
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

    def restore(self, name: str, saved: SavedStream) -> None:
        stream = self._streams[name] = _Stream(len(self._streams))
        stream.older_ids = stream.first_id + np.arange(saved.carried_lines)
        stream.first_id += saved.carried_lines
        stream.packed.add(bookmark.unpack(saved.packed))

    def saved(self, places: Mapping[str, Place | None]) -> dict[str, SavedStream] | None:
        """None if the reader is in the middle of some lines."""
        saved = {}
        for name, stream in self._streams.items():
            if not (place := places.get(name)):
                return None
            saved[name] = SavedStream(bookmark.pack(stream.packed.text()), len(stream.older_ids), place)
        return saved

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

    @property
    def is_whole(self) -> bool:
        """Whether no line has been dropped."""
        return not any(stream.first_id % (1 << _STREAM_BITS) for stream in self._streams.values())

    def forget(
        self,
        events: Events | None,
        runs: Sequence[PlacedRun],
        before_ms: float,
        plan: Callable[[], Cut | None],
    ) -> None:
        """Cut as `plan` says, once there are calls before a moment on the last run's clock.

        A long crash loop or too much text is cut further than that.
        """
        is_large = self.size_bytes > self._most_bytes
        ended_ms = sorted(run.zero_ms for run in runs if run.run.is_over)
        is_looping = len(ended_ms) > _MOST_ENDED_RUNS
        if not (is_large or is_looping or self.whole_since_ms(runs) < before_ms - _SLACK_MS):
            return
        blocks = {name: Block(stream.packed.text()) for name, stream in self._streams.items()}
        firsts = dict.fromkeys(blocks, 1)
        older = dict.fromkeys(blocks, np.zeros(0, np.int64))
        if events and (cut := plan()):
            firsts |= zip(events.sources, cut.first_lines, strict=True)
            older |= _by_source(events, cut.carried)
        lines = _dated_lines(events, runs) if events and (is_large or is_looping) else None
        planned = dict(firsts)
        if events and lines is not None and is_looping:
            for source, name in enumerate(events.sources):
                own = lines.filter(pl.col("source") == source)
                firsts[name] = max(firsts[name], _last_line_before(own, ended_ms[-_MOST_ENDED_RUNS // 2]))
        size_bytes = sum(_bytes_from(blocks[name], first) for name, first in firsts.items())
        if is_large := size_bytes > _KEPT_SHARE * self._most_bytes and is_large:
            share = _KEPT_SHARE * self._most_bytes / size_bytes
            for name, block in blocks.items():
                dropped_bytes = len(block.data) - share * _bytes_from(block, firsts[name])
                firsts[name] = max(firsts[name], int(np.searchsorted(block.ends, dropped_bytes)) + 1)
        self.is_cut_short = is_large or is_looping
        if events and lines is not None and self.is_cut_short:
            own_lines = _provers_lines(events, lines, planned, firsts)
            own_bytes = sum(
                np.diff(blocks[name].ends, prepend=-1)[each - 1].sum() for name, each in own_lines.items()
            )
            if not is_looping and own_bytes < (1 - _KEPT_SHARE) * self._most_bytes / 2:
                # The text is mostly another program's, so all of the prover's own lines can stay.
                older |= {name: np.union1d(older[name], each) for name, each in own_lines.items()}
                self.is_cut_short = False
            else:
                older |= _by_source(events, _carried(events, runs, lines, firsts))
        for name, block in blocks.items():
            if firsts[name] > len(self._streams[name].older_ids) + 1:
                self._streams[name].cut(block, firsts[name], older[name])


def _bytes_from(block: Block, line: int) -> int:
    return len(block.data) - (int(block.ends[line - 2]) + 1 if line > 1 else 0)


def _by_source(events: Events, lines: pl.DataFrame) -> dict[str, Ids]:
    return {
        name: np.unique(lines.filter(pl.col("source") == source)["line"]).astype(np.int64)
        for source, name in enumerate(events.sources)
    }


def _provers_lines(
    events: Events, lines: pl.DataFrame, firsts: Mapping[str, int], ends: Mapping[str, int]
) -> dict[str, Ids]:
    """Between two cuts, with the line after each, which may finish it or give its zone."""
    others = events.table(_OTHERS_LINES, "seq")["seq"].implode()
    found = {}
    for name, own in _by_source(events, lines.filter(~pl.col("seq").is_in(others))).items():
        own = np.union1d(own, own + 1)
        found[name] = own[(own >= firsts[name]) & (own < ends[name])]
    return found


def _carried(
    events: Events, runs: Sequence[PlacedRun], lines: pl.DataFrame, firsts: Mapping[str, int]
) -> pl.DataFrame:
    first_lines = [firsts[name] for name in events.sources]
    dropped = lines.filter(lines["line"] < pl.Series(first_lines).gather(lines["source"]))
    cut_ms = max(dropped["at_ms"].drop_nulls(), default=-inf)
    return carried_lines(events, [(each.run, cut_ms - each.zero_ms) for each in runs], first_lines)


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
