"""Faults of a log's two clocks: single readings that are damaged, and steps of the wall clock."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.logs.join.segment import INVERSION_MS, Numbers, Segment, Seqs, numbers, twins, with_column
from gapscope.logs.parse.grammar import kinds, start_kinds
from gapscope.logs.read.blocks import Indexes

# A stalled thread can print a reading that is this old.
_STALE_MS = 60_000
_NEIGHBOURS = 5
# More lines than there are threads to stall.
_MANY_NEIGHBOURS = 32
_YEAR_MS = 365 * 86_400_000
# More falls than this are not damage to single lines.
_MAX_FALLS = 2000
# Offsets that return so often to where they were before a fall are those of several daemons.
_MIXED_RETURNS = 10
_MAX_STEPS = 20
_STEP_WITNESSES = 3
_SAMPLED_LINES = 2000


class Place(NamedTuple):
    source: int
    slot: int


@dataclass
class ClockFaults:
    wild: list[Place] = field(default_factory=list)
    steps: list[tuple[Place, float]] = field(default_factory=list)  # with their size in seconds
    is_mixed: bool = False


class _Readings(NamedTuple):
    seqs: Seqs
    ms: Numbers


def without_wild_readings(segment: Segment, faults: ClockFaults) -> Segment:
    """A timing line with a wild reading is dropped. Any other keeps its news, at its neighbour's time."""
    offsets, times = _Readings(*segment.readings("offset_ms")), _times(segment)
    starts = segment.seqs(*start_kinds())
    wild_times = _wild(times.ms, np.zeros(0, np.intp), None)
    good_times = _Readings(np.delete(times.seqs, wild_times), np.delete(times.ms, wild_times))
    cuts = np.searchsorted(offsets.seqs, starts)
    wild_offsets = np.union1d(
        _wild(offsets.ms, cuts, _MANY_NEIGHBOURS), _wild_edges(offsets, cuts, good_times)
    )
    if _returns(offsets.ms, cuts) >= min(max(_MIXED_RETURNS, len(offsets.ms) / 50), _MAX_FALLS / 2):
        faults.is_mixed = True
        return segment
    wild = np.sort(np.concatenate((offsets.seqs[wild_offsets], times.seqs[wild_times])))
    if not len(wild) or len(wild) == segment.count:
        return segment
    faults.wild += _places(segment, wild)
    tables = {}
    for name, table in segment.tables.items():
        seqs = table["seq"].to_numpy()
        is_wild = np.isin(seqs, wild)
        if kinds()[name].is_timing or "time" not in table or not len(good_times.ms):
            table = table.filter(~is_wild)
        elif is_wild.any():
            near_ms = good_times.ms[(np.searchsorted(good_times.seqs, seqs) - 1).clip(0)]
            table = _with_times(table, np.where(is_wild, near_ms * 1000, numbers(table["time"])))
        if table.height:
            tables[name] = table
    return replace(segment, tables=tables)


def _times(segment: Segment) -> _Readings:
    seqs, times_us = segment.readings("time")
    return _Readings(seqs, np.floor_divide(times_us, 1000, out=times_us))


def _falls(ms: Numbers, cuts: Indexes) -> Indexes:
    """The rows after which the clock falls back, within one run."""
    rows = np.flatnonzero(np.diff(ms) < -INVERSION_MS)
    return rows[~np.isin(rows + 1, cuts)]


def _returns(ms: Numbers, cuts: Indexes) -> int:
    rows = _falls(ms, cuts)[:_MAX_FALLS]
    later = _neighbours(ms, rows, cuts, 1, _MANY_NEIGHBOURS)
    steps = np.diff(later, axis=1)
    falls = (ms[rows] - ms[rows + 1])[:, None]
    return int(((later[:, 1:] >= ms[rows, None]) & (steps >= falls)).any(axis=1).sum())


def _wild(ms: Numbers, cuts: Indexes, many: int | None) -> Indexes:
    """Readings far outside those before and after them, which agree with each other as a restart's do not."""
    falls = _falls(ms, cuts)
    ends = np.concatenate((cuts, [0, len(ms)]))
    near_falls = falls[:, None] + np.arange(-1, 3) if len(falls) <= _MAX_FALLS else falls[:0]
    rows = np.unique(np.concatenate((near_falls.ravel(), ends - 1, ends)))
    rows = rows[(rows >= 0) & (rows < len(ms))]
    before, after = (_neighbours(ms, rows, cuts, way, _NEIGHBOURS) for way in (-1, 1))
    low, high, own = _middle(before), -_middle(-after), ms[rows]
    low[np.isnan(low) & np.isin(rows, cuts)] = 0
    is_wild = (own > high + _STALE_MS) | ((own < low - _STALE_MS) & ~np.isnan(after[:, 2]))
    if many:
        later = _neighbours(ms, rows, cuts, 1, many)
        count = np.isfinite(later).sum(axis=1)
        is_wild |= (count > _NEIGHBOURS) & ((later < own[:, None] - INVERSION_MS).sum(axis=1) >= 0.9 * count)
    is_wild &= high >= low - INVERSION_MS
    is_wild |= np.isnan(low) & (abs(own - high) > _YEAR_MS) & ~np.isnan(after[:, 2])
    is_wild |= np.isnan(high) & (abs(own - low) > _YEAR_MS) & ~np.isnan(before[:, 2])
    return rows[is_wild]  # type: ignore[no-any-return]


def _neighbours(ms: Numbers, rows: Indexes, cuts: Indexes, way: int, count: int) -> np.ndarray:
    """The next readings on one side of each row; NaN beyond its run."""
    near = rows[:, None] + way * np.arange(1, count + 1)
    is_there = np.searchsorted(cuts, near, "right") == np.searchsorted(cuts, rows, "right")[:, None]
    is_there &= (near >= 0) & (near < len(ms))
    return np.where(is_there, ms[near * is_there], np.nan)


def _middle(values: np.ndarray) -> np.ndarray:
    """Each row's median, the upper one of two."""
    return np.sort(values, axis=1)[np.arange(len(values)), np.isfinite(values).sum(axis=1) // 2]  # type: ignore[no-any-return]


def _wild_edges(offsets: _Readings, cuts: Indexes, times: _Readings) -> Indexes:
    """A run's first and last offsets have one neighbour, so the wall clock around the two must vouch."""
    ends = np.unique(np.concatenate((cuts, [0, len(offsets.ms)])))
    is_long = np.diff(ends) > 2
    firsts, lasts = ends[:-1][is_long], ends[1:][is_long] - 1
    rows, earlier = np.concatenate((firsts, lasts)), np.concatenate((firsts, lasts - 1))
    before = np.searchsorted(times.seqs, offsets.seqs[earlier]) - 1
    after = np.searchsorted(times.seqs, offsets.seqs[earlier + 1])
    is_timed = (before >= 0) & (after < len(times.ms))
    rows, earlier, before, after = (each[is_timed] for each in (rows, earlier, before, after))
    beyond = np.where(rows == earlier, earlier + 2, earlier - 1)
    room_ms = abs(times.ms[after] - times.ms[before]) + _STALE_MS
    inner = np.where(rows == earlier, rows + 1, rows - 1)
    is_sound = abs(offsets.ms[inner] - offsets.ms[beyond]) < abs(offsets.ms[rows] - offsets.ms[beyond])
    return rows[is_sound & (offsets.ms[earlier + 1] - offsets.ms[earlier] > room_ms)]  # type: ignore[no-any-return]


def on_one_wall_clock(segment: Segment, faults: ClockFaults) -> Segment:
    """For a segment with both clocks. Offsets are monotonic, so they show where the wall clock was set."""
    if not segment.times or not segment.offsets:
        return segment
    offsets, times = _Readings(*segment.readings("offset_ms")), _times(segment)
    falls = np.flatnonzero(np.diff(offsets.ms) < -INVERSION_MS)
    cuts = np.union1d(segment.seqs(*start_kinds()), offsets.seqs[falls + 1])
    # A quick look first: each timed line bounds the time of offset 0, and a run's bounds must agree.
    seqs, ms = (column[:: len(times.ms) // _SAMPLED_LINES + 1] for column in times)
    after = np.searchsorted(offsets.seqs, seqs).clip(1, len(offsets.ms) - 1)
    runs = np.searchsorted(cuts, seqs, "right")
    is_inside = (offsets.seqs[after - 1] < seqs) & (seqs < offsets.seqs[after])
    for row in (after - 1, after):
        is_inside &= np.searchsorted(cuts, offsets.seqs[row], "right") == runs
    firsts = np.flatnonzero(np.diff(runs[is_inside], prepend=-1))
    earliest = np.maximum.reduceat((ms - offsets.ms[after])[is_inside], firsts)
    latest = np.minimum.reduceat((ms - offsets.ms[after - 1])[is_inside], firsts)
    if not (earliest > latest + INVERSION_MS).any():
        return segment
    ties = twins(segment, segment)
    out_run, err_run = (np.searchsorted(cuts, ties[name].to_numpy(), "right") for name in ("seq", "err_seq"))
    return without_steps(segment, ties.with_columns(run=out_run).filter(out_run == err_run), faults)


def without_steps(segment: Segment, ties: pl.DataFrame, faults: ClockFaults) -> Segment:
    """Move a run's earlier times onto the clock as it was set later. `ties` are `twins`, with a `run`."""
    ties = ties.sort("seq")
    seqs, runs = ties["seq"].to_numpy(), ties["run"].to_numpy()
    epochs_ms = numbers(ties["time"]) // 1000 - numbers(ties["offset_ms"])
    steps = []
    for after in (np.flatnonzero(abs(np.diff(epochs_ms)) > INVERSION_MS) + 1)[:_MAX_FALLS].tolist():
        first, end = after - _STEP_WITNESSES, after + _STEP_WITNESSES
        if first >= 0 and end <= len(runs) and (runs[first:end] == runs[after]).all():
            was, now = epochs_ms[first:after], epochs_ms[after:end]
            if max(np.ptp(was), np.ptp(now)) < INVERSION_MS / 4:
                steps.append((after, int(np.median(now) - np.median(was))))
    if not 0 < len(steps) <= _MAX_STEPS:
        return segment
    times, starts, tables = _times(segment), segment.seqs(*start_kinds()), dict(segment.tables)
    for after, step_ms in steps:
        first, last = np.searchsorted(times.seqs, seqs[after - 1 : after + 1])
        end_seq = times.seqs[first + 1 + np.argmax(np.diff(times.ms[first : last + 1]) * np.sign(step_ms))]
        own = seqs[runs == runs[after]][0]
        earlier = seqs[seqs < own].max(initial=0)
        first_seq = starts[(starts > earlier) & (starts < own)].min(initial=own) if earlier else 0
        faults.steps.append((_places(segment, np.array([end_seq]))[0], step_ms / 1000))
        for name, table in tables.items():
            if "time" in table:
                is_moved = table["seq"].is_between(first_seq, end_seq, "left").to_numpy()
                tables[name] = _with_times(table, numbers(table["time"]) + is_moved * step_ms * 1000)
    return replace(segment, tables=tables)


def _with_times(table: pl.DataFrame, times_us: Numbers) -> pl.DataFrame:
    return with_column(table, pl.Series("time", times_us).cast(table["time"].dtype))


def _places(segment: Segment, seqs: Seqs) -> list[Place]:
    found = [
        table.filter(np.isin(table["seq"].to_numpy(), seqs))[["seq", "source", "slot"]]
        for table in segment.tables.values()
    ]
    return [Place(source, slot) for _, source, slot in pl.concat(found).sort("seq").iter_rows()]
