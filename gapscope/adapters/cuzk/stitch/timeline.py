"""The lines that have a clock, and the brackets that they put around the lines that have none."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import reduce
from typing import Literal

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch.runs import TIMELINE_KINDS, RunLog
from gapscope.logs.parse.grammar import kinds
from gapscope.util.arrays import Floats, Indices, floats, invert, take

_KINDS_WITH_JOBS = (
    *TIMELINE_KINDS,
    *("hot_path", "prove_returned", "synthesis_complete", "job_enqueued", "job_dispatched", "failure"),
)
# Tracing lines that are printed together with a TIMELINE line.
_TWINS = (("hot_path", "gpu_start"), ("synthesis_complete", "synth_end"), ("partition_done", "gpu_end"))
_UNUSED = ("source", "line", "extra")
WHOLE_JOB = -1  # stands in for the partition, since null keys do not join


@dataclass(frozen=True)
class Clock:
    """Lines of known time, in log order. Any other line was printed between its neighbours."""

    seq: Floats
    not_before_ms: Floats
    not_after_ms: Floats

    @classmethod
    def of(cls, seq: Floats, not_before_ms: Floats, not_after_ms: Floats) -> "Clock":
        order = np.argsort(seq, kind="stable")[: np.count_nonzero(~np.isnan(seq))]
        not_before_ms, not_after_ms = not_before_ms[order], not_after_ms[order]
        np.fmax.accumulate(not_before_ms, out=not_before_ms)
        np.fmin.accumulate(not_after_ms[::-1], out=not_after_ms[::-1])
        return cls(seq[order], not_before_ms, not_after_ms)

    def bracket(self, seq: Floats) -> tuple[Floats, Floats]:
        after = np.searchsorted(self.seq, seq)
        absent = np.isnan(seq)
        return (
            take(self.not_before_ms, np.where(absent, -1, after - 1)),
            take(self.not_after_ms, np.where(absent, -1, after)),
        )

    def end_of_ms(self, seq: Floats, at_ms: Floats) -> Floats:
        """The place of the last line in the same millisecond, since a log store may swap such lines."""
        last = np.searchsorted(self.not_before_ms, at_ms, side="right") - 1
        return np.fmax(seq, take(self.seq, np.where(np.isnan(at_ms), -1, last)))

    def seq_at(self, at_ms: Floats) -> Floats:
        """Roughly where in the log a line printed at that time would stand."""
        if not len(self.seq):
            return np.full(len(at_ms), np.nan)
        return np.asarray(np.interp(at_ms, self.not_before_ms, self.seq, left=-1))


class Timeline:
    """A run's clocked events with common keys: seq, at_ms, job (a number per id), partition, worker.

    Where TIMELINE is absent (stdout alone), the tracing lines printed beside it stand in.
    """

    def __init__(self, log: RunLog) -> None:
        self.log = log
        # In the log's order, so that no tie is settled by how an id is spelt.
        ids = [log.column(kind, "job_id").unique(maintain_order=True) for kind in _KINDS_WITH_JOBS]
        self.job_ids = pl.concat(ids).cast(pl.String).drop_nulls().unique(maintain_order=True)
        known_id = pl.col("job_id").cast(pl.String).cast(pl.Enum(self.job_ids), strict=False)
        self.job_number = known_id.to_physical().cast(pl.Int64)
        self.from_tracing = not log.has(*TIMELINE_KINDS)
        self.epoch = self._find_epoch()
        self.marks = self._traced() if self.from_tracing else {k: self.keyed(k) for k in TIMELINE_KINDS}
        _mend_stray_workers(self.marks)
        seq, at_ms = (
            np.concatenate([floats(frame, name) for frame in self.marks.values()])
            for name in ("seq", "at_ms")
        )
        at_ms = np.where(_is_spike(seq, at_ms), np.nan, at_ms)
        self.clock = Clock.of(seq, at_ms, at_ms + 1)  # offsets are rounded down
        self.end_ms = float(np.nanmax(at_ms, initial=0))

    def keyed(self, kind: str) -> pl.DataFrame:
        table = self.log.table(kind, *(name for name in kinds()[kind].schema if name not in _UNUSED))
        if "offset_ms" in table.columns:
            at_ms = pl.col("offset_ms")
        else:
            at_ms = (pl.col("time") - pl.lit(self.epoch, pl.Datetime("us"))).dt.total_microseconds() / 1000
        keys = {"seq": pl.col("seq").cast(pl.Float64), "at_ms": at_ms.cast(pl.Float64)}
        if "job_id" in table.columns:
            keys["job"] = self.job_number
        if "partition" in table.columns:
            keys["partition"] = pl.col("partition").cast(pl.Int64).fill_null(WHOLE_JOB)
        for name in {"worker", "worker_id"}.intersection(table.columns):
            keys["worker"] = pl.col(name).cast(pl.Int64)
        return table.with_columns(**keys).drop("offset_ms", "job_id", "event", strict=False)

    def _find_epoch(self) -> datetime | None:
        """The wall-clock time of offset 0."""
        log = self.log
        if started := log.last("engine_start", "time"):
            return started  # type: ignore[no-any-return]
        if self.from_tracing:
            kinds: tuple[str, ...] = (
                "hot_path",
                "prove_start",
                "prove_returned",
                "synthesis_complete",
                "failure",
            )
            kinds += ("job_enqueued", "job_dispatched", "daemon_start", "daemon_stop")
            firsts = [log.column(kind, "time").drop_nulls().head(1).to_list() for kind in kinds]
            return min((time for first in firsts for time in first), default=None)
        for traced, marked in _TWINS:
            twins = [
                log.table(kind, "job_id", "partition", clock).head(200)
                for kind, clock in ((traced, "time"), (marked, "offset_ms"))
            ]
            pairs = twins[0].join(twins[1], on=["job_id", "partition"], nulls_equal=True).drop_nulls("time")
            if len(pairs):
                epochs_us = pairs["time"].dt.epoch("us") - pairs["offset_ms"].cast(pl.Int64) * 1000
                middle_us = epochs_us.sort()[len(pairs) // 2]
                return datetime(1970, 1, 1) + timedelta(microseconds=middle_us) if middle_us > 0 else None
        return log.epoch_by_arrivals()

    def _traced(self) -> dict[str, pl.DataFrame]:
        started, returned, synthesised, finalized = (
            self.keyed(kind).drop_nulls("at_ms")
            for kind in ("hot_path", "prove_returned", "synthesis_complete", "finalizer")
        )
        final = nearest(returned, finalized, ("worker", "partition"), "forward")
        finish_ms, final_seq = (
            pl.Series(take(floats(finalized, name), final), nan_to_null=True) for name in ("finish_ms", "seq")
        )
        ended = returned.with_columns(
            seq=pl.coalesce(final_seq, "seq"),
            at_ms=pl.col("at_ms") + finish_ms.fill_null(0),
            gpu_ms=pl.col("spawn_blocking_wall_ms") + finish_ms.fill_null(0),
        )
        return {
            "synth_start": self.keyed("synth_start"),
            "synth_end": synthesised,
            "gpu_queue": synthesised,
            "gpu_pickup": started.with_columns(
                seq=pl.col("seq") - 0.25, at_ms=pl.col("at_ms") - pl.col("total_overhead_ms").fill_null(0)
            ),
            "gpu_start": started,
            "gpu_end": ended.sort("seq"),
        }


def _mend_stray_workers(marks: dict[str, pl.DataFrame]) -> None:
    """A worker that only one line names is damage, if the call's other lines name another."""
    kinds = ("gpu_pickup", "gpu_start", "gpu_end")
    counts = pl.concat([marks[kind]["worker"] for kind in kinds]).value_counts()
    strays = counts["worker"].filter(counts["count"] == 1)
    if strays.is_empty():
        return
    is_stray = pl.col("worker").is_in(strays.implode())
    for kind in kinds:
        others = pl.concat(
            [marks[other].select("seq", "job", "partition", "worker") for other in kinds if other != kind]
        )
        others = others.filter(~is_stray).sort("seq")
        said = take(floats(others, "worker"), nearest(marks[kind], others, ("job", "partition"), "nearest"))
        mended = (
            pl.lit(pl.Series(said, nan_to_null=True))
            .cast(marks[kind].schema["worker"])
            .fill_null(pl.col("worker"))
        )
        marks[kind] = marks[kind].with_columns(worker=pl.when(is_stray).then(mended).otherwise("worker"))


def _is_spike(seq: Floats, at_ms: Floats) -> np.ndarray:
    """Times far off both neighbours' in the same direction: one such line must not skew every bracket."""
    order = np.argsort(seq, kind="stable")
    step_ms = np.diff(at_ms[order])
    spike = np.zeros(len(seq), dtype=bool)
    spike[order[1:-1]] = (np.minimum(abs(step_ms[:-1]), abs(step_ms[1:])) > 50) & (
        step_ms[:-1] * step_ms[1:] < 0
    )
    return spike


def nearest(
    left: pl.DataFrame,
    right: pl.DataFrame,
    keys: tuple[str, ...],
    direction: Literal["backward", "forward", "nearest"],
) -> Indices:
    """For each left row, the right row with the same keys that is next to it in the log, one to one.

    Going by place in the log keeps apart the attempts of a retried job, which share an id.
    """
    if left.is_empty() or right.is_empty():
        return np.full(len(left), -1)
    # One number joins faster than several. A partition or a worker has at most six digits.
    group = reduce(lambda packed, key: packed * 2**20 + key, (pl.col(key).cast(pl.Int64) for key in keys))
    joined = (
        left.select("seq", group=group)
        .with_row_index("left")
        .sort("seq")
        .join_asof(
            right.select("seq", group=group).with_row_index("right"),
            on="seq",
            by="group",
            strategy=direction,
            coalesce=False,
            check_sortedness=False,
        )
        .drop_nulls("right")
    )
    left_rows, right_rows = (joined[name].to_numpy().astype(np.int64) for name in ("left", "right"))
    closest_last = np.argsort(-abs(floats(joined, "seq") - floats(joined, "seq_right")), kind="stable")
    owner = np.full(len(right), -1)
    owner[right_rows[closest_last]] = left_rows[closest_last]
    return invert(owner, len(left))
