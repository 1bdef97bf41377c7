"""Calls and syntheses as the clocked lines tell them: who ran what, from when to when."""

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch.sections import SWAP_LINES
from gapscope.adapters.cuzk.stitch.timeline import Timeline, nearest
from gapscope.logs.parse.grammar import kind_named
from gapscope.util.arrays import (
    Columns,
    Indices,
    first_known,
    floats,
    invert,
    known,
    neighbour_in_group,
    or_zero,
    take,
    unknown,
)

_PARTITION = ("job", "partition")
_CALL = ("job", "partition", "worker")
_SLOT = ("worker", "partition")


def anchor_calls(timeline: Timeline) -> Columns:
    """A row per GPU_START, and per GPU_END whose start the log lacks, in order of starting."""
    calls = _join_ends(timeline.marks["gpu_start"], timeline.marks["gpu_end"], _CALL, "gpu_ms")
    calls["end_at_ms"] = np.maximum(calls["end_at_ms"], calls["start_at_ms"])
    calls["open_seq"] = first_known(calls["start_seq"], timeline.clock.seq_at(calls["start_at_ms"] - 2))
    order = np.lexsort((calls["open_seq"], calls["start_at_ms"]))
    calls = {name: values[order] for name, values in calls.items()}

    keys, pickups = _begun(calls, timeline), timeline.marks["gpu_pickup"]
    pickup = nearest(keys, pickups, _CALL, "backward")
    calls |= _gather(pickups, pickup, pickup_seq="seq", pickup_at_ms="at_ms")
    calls["pickup_at_ms"] = np.fmin(calls["pickup_at_ms"], calls["start_at_ms"])
    _add_tracing_fields(calls, _keys(calls, calls["open_seq"]), timeline)
    _add_deadlines(calls, timeline)
    return calls


def _join_ends(starts: pl.DataFrame, ends: pl.DataFrame, keys: tuple[str, ...], took: str) -> Columns:
    """A row for each end, then for each start that has none. The field `took` dates a missing start."""
    start_of_end = nearest(ends, starts, keys, "backward")
    unfinished = np.flatnonzero(invert(start_of_end, len(starts)) < 0)
    start_row = np.concatenate([start_of_end, unfinished])
    end_row = np.concatenate([np.arange(len(ends)), np.full(len(unfinished), -1)])
    rows = {
        key: first_known(take(floats(ends, key), end_row), take(floats(starts, key), start_row))
        for key in keys
    }
    rows |= _gather(starts, start_row, start_seq="seq", start_at_ms="at_ms")
    rows |= _gather(ends, end_row, end_seq="seq", end_at_ms="at_ms", **{took: took})
    rows["start_at_ms"] = first_known(rows["start_at_ms"], rows["end_at_ms"] - or_zero(rows[took]))
    return rows


def _gather(table: pl.DataFrame, rows: Indices, **names: str) -> Columns:
    return {name: take(floats(table, field), rows) for name, field in names.items()}


def _gather_line(table: pl.DataFrame, rows: Indices, kind: str, **names: str) -> Columns:
    """The line's place, the columns that its grammar gives the calls, and those named."""
    return _gather(table, rows, **{f"{kind}_seq": "seq"}, **kind_named(kind).call_columns, **names)


def _keys(rows: Columns, seq: np.ndarray) -> pl.DataFrame:
    keys = {key: pl.Series(rows[key], nan_to_null=True).cast(pl.Int64) for key in _CALL if key in rows}
    return pl.DataFrame({"seq": seq, **keys})


def _begun(calls: Columns, timeline: Timeline) -> pl.DataFrame:
    """Keys at a place by which each call's synthesis and pickup are logged."""
    seq = first_known(calls["start_seq"], calls["end_seq"])
    return _keys(calls, timeline.clock.end_of_ms(seq, calls["start_at_ms"]))


def _add_tracing_fields(calls: Columns, keys: pl.DataFrame, timeline: Timeline) -> None:
    hot = timeline.keyed("hot_path").with_columns(
        tracker_wait_ms=pl.col("fail_check_ms").cast(pl.Float64) + pl.col("mark_busy_ms")
    )
    rows = nearest(keys, hot, _CALL, "nearest")
    calls |= _gather_line(hot, rows, "hot_path", batch_size="batch_size", tracker_wait_ms="tracker_wait_ms")
    spawned = timeline.keyed("prove_start")
    rows = nearest(keys, spawned, _SLOT, "forward")
    calls |= _gather_line(spawned, rows, "prove_start", spawn_to_enter_ms="spawn_to_enter_ms")
    final = timeline.keyed("finalizer")
    # It follows GPU_END, by when its worker may have begun the same partition of the next job.
    ending = keys.with_columns(seq=np.fmax(calls["open_seq"], calls["end_seq"] - SWAP_LINES))
    calls |= _gather_line(final, nearest(ending, final, _SLOT, "forward"), "finalizer")
    trims = timeline.keyed("malloc_trim")
    calls |= _gather_line(trims, nearest(keys, trims, _PARTITION, "forward"), "malloc_trim")
    calls["entry_at_ms"] = calls["start_at_ms"] + or_zero(calls["spawn_to_enter_ms"])


def _add_deadlines(calls: Columns, timeline: Timeline) -> None:
    """A call has left the lock by its own end, its failure, and its worker's next pickup."""
    following = neighbour_in_group(calls["worker"], calls["open_seq"], 1)
    failures = timeline.keyed("failure")
    keys = _keys(calls, calls["open_seq"])
    failure = nearest(keys, failures, _PARTITION, "forward")
    failure[known(calls["end_seq"])] = -1
    calls |= _gather(failures, failure, failure_seq="seq", failed_at_ms="at_ms")
    next_seq = take(first_known(calls["pickup_seq"], calls["start_seq"], calls["end_seq"]), following)
    calls["close_seq"] = first_known(np.fmin(calls["end_seq"], next_seq), calls["failure_seq"], np.inf)
    calls["free_at_ms"] = np.fmin(
        first_known(calls["end_at_ms"], calls["failed_at_ms"]), take(calls["pickup_at_ms"], following)
    )


def anchor_syntheses(timeline: Timeline, calls: Columns) -> Columns:
    """A row per synthesis, finished or not, with its trip through the queue."""
    starts, ends, queued, pickups = (
        timeline.marks[kind] for kind in ("synth_start", "synth_end", "gpu_queue", "gpu_pickup")
    )
    # A lost SYNTH_END must not lose the partition: its GPU_QUEUE follows within a millisecond.
    unended = queued.filter(pl.Series(nearest(queued, ends, _PARTITION, "nearest") < 0))
    shared = ("seq", "at_ms", *_PARTITION)
    ends = pl.concat([ends.select(*shared, "synth_ms"), unended.select(shared)], how="diagonal").sort("seq")
    rows = _join_ends(starts, ends, _PARTITION, "synth_ms")
    order = np.argsort(rows["start_at_ms"], kind="stable")
    rows = {name: values[order] for name, values in rows.items()}

    keys = _keys(rows, first_known(rows["end_seq"], rows["start_seq"]))
    traced = timeline.keyed("synthesis_complete")
    rows |= _gather(traced, nearest(keys, traced, _PARTITION, "nearest"), pinned="is_pinned")
    failures = timeline.keyed("failure")
    rows |= _gather(failures, nearest(keys, failures, _PARTITION, "forward"), failed_at_ms="at_ms")
    called = _begun(calls, timeline)
    call = invert(nearest(called, keys.with_row_index().sort("seq"), _PARTITION, "backward"), len(keys))
    call = call[invert(np.argsort(keys["seq"].to_numpy(), kind="stable"), len(keys))]
    _give_first_attempts_their_calls(call, rows, calls)
    rows["call"] = np.where(call < 0, np.nan, call)
    rows["pickup_at_ms"] = take(calls["pickup_at_ms"], call).copy()
    if (uncalled := np.flatnonzero(call < 0)).size:  # a failed job's partitions are picked up and dropped
        pickup = nearest(keys[uncalled], pickups, _PARTITION, "forward")
        rows["pickup_at_ms"][uncalled] = take(floats(pickups, "at_ms"), pickup)
    return rows


def _give_first_attempts_their_calls(call: Indices, syntheses: Columns, calls: Columns) -> None:
    """Where a partition and its retry were both queued, the older went first, not the nearer."""
    synthesis = invert(call, len(calls["job"]))
    if (synthesis >= 0).all() or (call >= 0).all():
        return
    earlier_call, earlier_synthesis = (
        np.append(neighbour_in_group(rows["job"] * 4096 + rows["partition"], rows[moment], -1), -1)
        for rows, moment in ((calls, "start_at_ms"), (syntheses, "end_at_ms"))
    )
    second = np.flatnonzero(synthesis < 0)
    retry = np.append(synthesis, -1)[earlier_call[second]]
    first = earlier_synthesis[retry]
    mixed = (first >= 0) & (call[first] < 0)
    call[first[mixed]], call[retry[mixed]] = earlier_call[second[mixed]], second[mixed]


def number_attempts(syntheses: Columns, calls: Columns) -> None:
    """Give each attempt at a job a number: a retried id starts a new one when a partition comes again."""
    synthesis = invert(first_known(syntheses["call"], -1).astype(np.int64), len(calls["job"]))
    alone = np.flatnonzero(synthesis < 0)
    job, partition, at_ms = (
        np.concatenate([syntheses[name], calls[name][alone]]) for name in (*_PARTITION, "start_at_ms")
    )
    order = np.lexsort((at_ms, job))
    position = invert(order, len(order)).astype(np.float64)
    repeats = take(position, neighbour_in_group(job * 4096 + partition, position, -1))[order]
    begins = np.append(True, job[order][1:] != job[order][:-1])[: len(order)]
    latest_begin = -1
    for row in np.flatnonzero(known(repeats)).tolist():
        if repeats[row] >= latest_begin:
            begins[row], latest_begin = True, row
    attempt = unknown(len(order))
    by_time = invert(np.argsort(at_ms[order][begins], kind="stable"), int(begins.sum()))
    attempt[order] = by_time[np.cumsum(begins) - 1]
    syntheses["attempt"] = attempt[: len(syntheses["job"])]
    calls["attempt"] = take(syntheses["attempt"], synthesis).copy()
    calls["attempt"][alone] = attempt[len(syntheses["job"]) :]
    for name, field in (
        ("synth_start_at_ms", "start_at_ms"),
        ("queued_at_ms", "end_at_ms"),
        ("synth_ms", "synth_ms"),
        ("pinned", "pinned"),
    ):
        calls[name] = take(syntheses[field], synthesis)
