"""Join stdout and stderr that were saved apart.

Lines on stdout have a time, and some on stderr an offset from the start of the run. Each stream is cut
into runs, the runs are paired, and each pair is merged on that clock. Neither stream's own order changes.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from gapscope.logs.join.clocks import ClockFaults, without_steps
from gapscope.logs.join.segment import INVERSION_MS, Numbers, Segment, Seqs, chained, twins
from gapscope.logs.parse.grammar import kinds, start_kinds
from gapscope.logs.parse.tables import combined

_MIN_STRETCH_LINES = 4


def joined(out: Segment, err: Segment, faults: ClockFaults) -> Segment:
    out_cuts, err_cuts = _stdout_cuts(out), _stderr_cuts(err)
    ties = twins(out, err).with_columns(
        out_run=pl.lit(pl.Series(out_cuts)).search_sorted(pl.col("seq"), side="right") - 1,
        err_run=pl.lit(pl.Series(err_cuts)).search_sorted(pl.col("err_seq"), side="right") - 1,
    )
    run = pl.col("out_run").cast(pl.Int64) * len(err_cuts) + pl.col("err_run")
    if (steady := without_steps(out, ties.with_columns(run=run), faults)) is not out:
        out, (seqs, times_us) = steady, steady.readings("time")
        ties = ties.with_columns(time=pl.Series(times_us[np.searchsorted(seqs, ties["seq"].to_numpy())]))
    ties = ties.with_columns(epoch_us=pl.col("time").cast(pl.Int64) - pl.col("offset_ms") * 1000)
    outs = [out.between(start, end) for start, end in pairwise(out_cuts)]
    errs = [err.between(start, end) for start, end in pairwise(err_cuts)]
    votes = ties.group_by("out_run", "err_run").agg(pl.len(), pl.col("epoch_us").median().cast(pl.Int64))
    epochs = dict[tuple[int, int], int]()
    for out_run, err_run, _, epoch_us in votes.sort("len", "out_run", "err_run", descending=True).iter_rows():
        if all((out_run - other_out) * (err_run - other_err) > 0 for other_out, other_err in epochs):
            epochs[out_run, err_run] = epoch_us
    runs, next_out, next_err = list[Segment](), 0, 0
    for out_run, err_run in sorted(epochs):
        runs += _paired_in_order(outs[next_out:out_run], errs[next_err:err_run])
        runs.append(_merged(outs[out_run], errs[err_run], epochs[out_run, err_run]))
        next_out, next_err = out_run + 1, err_run + 1
    return chained(runs + _paired_in_order(outs[next_out:], errs[next_err:]))


def by_stream(segment: Segment) -> list[Segment]:
    """Its stdout and stderr, if it holds them in long stretches, as `fetch` and `cat` save two files.

    In a log that got both streams as they were written, the two lines about an event stand together.
    """
    pairs = [(name, kind.twin.kind) for name, kind in kinds().items() if kind.twin]
    seqs = [(segment.seqs(out), segment.seqs(err)) for err, out in pairs]
    if not _come_in_stretches([(out, err) for out, err in seqs if len(err)]):
        return [segment]
    is_out = {name: kinds()[name].grammar.stream == "stdout" for name in segment.tables}
    out, err = (
        replace(
            segment, tables={name: table for name, table in segment.tables.items() if is_out[name] == each}
        )
        for each in (True, False)
    )
    tied = np.sort(twins(out, err)["seq"].to_numpy())
    return [out, err] if _come_in_stretches([(tied, err.seqs(*err.tables))]) else [segment]


def _come_in_stretches(lines: list[tuple[Seqs, Seqs]]) -> bool:
    """Whether the first lines of each pair mostly follow each other with none of the second between."""
    places = [np.searchsorted(others, own) for own, others in lines if len(own)]
    stretches = sum(1 + int(np.count_nonzero(np.diff(each))) for each in places)
    return bool(places) and sum(map(len, places)) >= _MIN_STRETCH_LINES * stretches


def _stdout_cuts(out: Segment) -> list[int]:
    """Where each run begins, and where the last ends."""
    starts = sorted(
        (seq, stage) for stage, name in enumerate(start_kinds()) for seq in out.seqs(name).tolist()
    )
    cuts = [
        seq for (_, before), (seq, stage) in pairwise([(0, len(start_kinds())), *starts]) if stage <= before
    ]
    return _bounds(out, cuts)


def _stderr_cuts(err: Segment) -> list[int]:
    seqs, offsets = err.readings("offset_ms")
    settings, cuts = err.seqs(*start_kinds()), []
    for fall in np.flatnonzero(np.diff(offsets) < -INVERSION_MS).tolist():
        if not ((settings > seqs[fall]) & (settings < seqs[fall + 1])).any():
            cuts.append(int(seqs[fall + 1]))
    return _bounds(err, cuts + settings.tolist())


def _bounds(segment: Segment, cuts: list[int]) -> list[int]:
    """A cut with no clocked line before it is no cut: what precedes it belongs to the first run."""
    clocked = (
        table["seq"][0] for table in segment.tables.values() if "time" in table or "offset_ms" in table
    )
    first = min(clocked, default=0)
    return [0, *sorted(cut for cut in cuts if cut > first), segment.end]


def _paired_in_order(outs: list[Segment], errs: list[Segment]) -> list[Segment]:
    """Runs that no job ties together. Both streams end at the same moment, so they pair from the end."""
    count = min(len(outs), len(errs))
    spare_outs, spare_errs = len(outs) - count, len(errs) - count
    pairs = zip(outs[spare_outs:], errs[spare_errs:], strict=True)
    return [*outs[:spare_outs], *errs[:spare_errs], *(_merged(out, err, None) for out, err in pairs)]


def _merged(out: Segment, err: Segment, tied_epoch_us: int | None) -> Segment:
    start = next((table for name, table in out.tables.items() if kinds()[name].zeroes_offset), None)
    epoch_us = tied_epoch_us if start is None else start["time"].dt.epoch("us")[0]
    if epoch_us is None or not err.offsets:
        return chained([out, err])
    out_seqs, out_us = _carried(out, "time")
    err_seqs, err_ms = _carried(err, "offset_ms")
    # An offset is rounded down, and a line with a time in its millisecond may precede it.
    moments = np.concatenate((out_us - epoch_us, err_ms * 1000 + 500))
    for seq in err.seqs(*start_kinds())[:1]:  # printed before anything else of its run
        moments[len(out_seqs) :][err_seqs <= seq] = moments.min() - 1
    places = np.empty(len(moments), np.uint32)
    places[np.argsort(moments, kind="stable")] = np.arange(len(moments), dtype=np.uint32)
    frames = dict[str, list[pl.DataFrame]]()
    for segment, seqs, new_seqs in ((out, out_seqs, places), (err, err_seqs, places[len(out_seqs) :])):
        for name, table in segment.tables.items():
            moved = pl.Series("seq", new_seqs[np.searchsorted(seqs, table["seq"].to_numpy())])
            frames.setdefault(name, []).append(table.with_columns(moved))
    return Segment({name: combined(found, "seq") for name, found in frames.items()})


def _carried(segment: Segment, clock: str) -> tuple[Seqs, Numbers]:
    """Every event's `seq`, and the latest reading of the clock up to it."""
    seqs = segment.seqs(*segment.tables)
    clocked, readings = segment.readings(clock)
    latest = np.maximum.accumulate(readings)
    return seqs, latest[np.maximum(np.searchsorted(clocked, seqs, side="right") - 1, 0)]
