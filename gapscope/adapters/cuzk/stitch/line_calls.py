"""The call of each line that the stitching has not gathered: by its place, its ids, or both."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch.sections import ROUNDING_MS, line_offsets_ms, seq_range
from gapscope.adapters.cuzk.stitch.timeline import WHOLE_JOB, Timeline
from gapscope.adapters.cuzk.stitch.windows import LOCKED, PREP_THREAD, keyed_seq, place_lines
from gapscope.util.arrays import Columns, Floats, Indices, Mask, first_known, floats, invert, known, take

_ANCHORS = (
    "pickup",
    "hot_path",
    "start",
    *LOCKED,
    *PREP_THREAD,
    "epilogue",
    "prove_start",
    "end",
    "finalizer",
)
_ANCHOR_OF_KIND = {"gpu_pickup": "pickup", "gpu_start": "start", "gpu_end": "end"}
_MOMENTS = {
    "synth_start": "synth_start_at_ms",
    "pickup": "pickup_at_ms",
    "start": "entry_at_ms",
    "prep_msm": "prep_end_at_ms",
    "b_g2_msm": "b_g2_end_at_ms",
    "end": "end_at_ms",
}
_LINES_A_JOB = 1.5  # with fewer, a line that names only its job is about the whole job


@dataclass(frozen=True)
class Pairs:
    """Calls, and the lines that they printed. A job's line goes to each of its calls."""

    call: Indices
    line: Indices
    unsure_lines: int = 0  # those that may be another call's
    after: str | None = None  # the kinds of line that it stands between, where its place decided
    before: str | None = None
    is_locked: bool = False


class LineCalls:
    def __init__(self, calls: Columns, syntheses: Columns | None, timeline: Timeline) -> None:
        self._calls, self._syntheses, self._timeline = calls, syntheses, timeline
        self.count = len(calls["job"])

    @cached_property
    def _anchors(self) -> Columns:
        """The seq of each call's line, for the kinds that this run has."""
        calls = self._calls
        anchors = {kind: calls[f"{kind}_seq"] for kind in _ANCHORS if f"{kind}_seq" in calls}
        has_clock = known(calls["open_seq"]).any()
        if has_clock and self._syntheses is not None:
            synthesis = invert(first_known(self._syntheses["call"], -1).astype(np.int64), self.count)
            anchors["synth_start"] = take(self._syntheses["start_seq"], synthesis)
            anchors["synth_end"] = take(self._syntheses["end_seq"], synthesis)
        if has_clock:
            anchors["end"] = first_known(calls["end_seq"], calls["failure_seq"])
        else:  # With no clock, a call reaches from the section before its own to the one after.
            first_seq, last_seq = seq_range(calls)
            anchors["start"], anchors["end"] = np.append(0, last_seq[:-1]), np.append(first_seq[1:], np.inf)
        return {kind: seq for kind, seq in anchors.items() if kind in ("start", "end") or known(seq).any()}

    def pairs(self, kind: str, lines: pl.DataFrame, values: list[Floats], times_ms: list[Floats]) -> Pairs:
        """`values` are the lines' new fields, and `times_ms` those of them that are durations."""
        seq, anchor = floats(lines, "seq"), _ANCHOR_OF_KIND.get(kind, kind)
        if not self.count or not len(seq):
            return Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64))
        if anchor in self._anchors:
            return self._of_known_line(anchor, seq)
        ids = self._ids(lines)
        if "job" in ids and "partition" in ids:
            return self._of_partition(seq, *self._keys({name: ids[name] for name in ("job", "partition")}))
        if "job" in ids and len(seq) <= _LINES_A_JOB * len(np.unique(ids["job"])):
            return self._of_job(seq, *self._keys({"job": ids["job"]}))
        likeness = pl.DataFrame([floats(lines, "offset_ms")] if "offset_ms" in lines else values).hash_rows()
        placing = place_lines(
            self._anchors,
            seq,
            self._keys(ids) if ids else (np.zeros(self.count), np.zeros(len(seq))),
            is_locked="gpu_tid" in lines and lines["gpu_tid"].count() > 0,
            likeness=likeness.to_numpy().astype(np.float64),
            is_on_time=lambda after, call, line: self._on_time(after, call, line, seq, times_ms),
        )
        if (window := placing.window) is None:
            return Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64), len(seq))
        # A line with ids stays inside its own call, whichever call has the lines around it.
        is_unsure = np.zeros(self.count, bool)
        if not ids.keys() & {"job", "worker"}:
            is_unsure = self._is_doubtful(window.after) | self._is_doubtful(window.before) | window.is_cut
        is_unsure[placing.unsure_calls] = True
        line = np.flatnonzero((placing.call >= 0) & ~is_unsure[placing.call])
        return Pairs(
            placing.call[line], line, len(seq) - len(line), window.after, window.before, window.is_locked
        )

    def _of_known_line(self, anchor: str, seq: Floats) -> Pairs:
        own_seq = self._anchors[anchor]
        rows = np.minimum(np.searchsorted(seq, own_seq), len(seq) - 1)
        owner = invert(np.where(seq[rows] == own_seq, rows, -1), len(seq))
        if anchor == "ntt_h":  # A batch prints one for each circuit, and the call has the last.
            last = np.flatnonzero(owner >= 0)
            following = np.append(last, len(seq))[np.searchsorted(last, np.arange(len(seq)))]
            call = np.append(owner, -1)[following]
            owner = np.where(following - np.arange(len(seq)) < take(self._calls["circuits"], call), call, -1)
        line = np.flatnonzero((owner >= 0) & ~self._is_doubtful(anchor)[owner])
        return Pairs(owner[line], line, len(seq) - len(line), anchor, anchor, anchor in LOCKED)

    def _is_doubtful(self, anchor: str) -> Mask:
        """Lines whose known values are alike may be swapped, which matters once they have a new field."""
        marks = [f"{anchor}_seq_tied"]
        if anchor in LOCKED:
            marks += ["doubtful", "section_tied"]
        elif anchor in PREP_THREAD:
            marks.append("cpu_doubtful")
        is_doubtful = np.zeros(self.count, bool)
        for mark in marks:
            is_doubtful |= self._calls.get(mark, 0.0) > 0
        if anchor in PREP_THREAD:  # Of the calls that outlast the log, nothing shows which got that far.
            is_doubtful |= np.isnan(self._anchors["end"])
        return is_doubtful

    def _ids(self, lines: pl.DataFrame) -> Columns:
        """Those that both the lines and the calls have."""
        columns = {"job": "job_id", "partition": "partition", "worker": "worker", "gpu": "gpu"}
        if "worker_id" in lines:
            columns["worker"] = "worker_id"
        ids = {}
        for name, column in columns.items():
            if column in lines and lines[column].count() and known(self._calls[name]).any():
                own = lines.select(self._timeline.job_number) if name == "job" else lines
                ids[name] = first_known(floats(own, column), WHOLE_JOB)
        if "job" in ids and (ids["job"] == WHOLE_JOB).all():  # a placeholder stands for the job
            del ids["job"]
        if "worker" in ids or not known(self._calls["open_seq"]).any():
            ids.pop("gpu", None)
        return ids

    def _keys(self, ids: Columns) -> tuple[Floats, Floats]:
        """A small number for each call, and for each line that of the calls with its ids, or NaN."""
        call_key, line_key = np.zeros(self.count), np.zeros(len(next(iter(ids.values()))))
        for name, values in ids.items():
            own = call_key * 2**24 + first_known(self._calls[name], WHOLE_JOB)
            distinct, ranks = np.unique(own, return_inverse=True)
            wanted = line_key * 2**24 + values
            rows = np.minimum(np.searchsorted(distinct, wanted), len(distinct) - 1)
            call_key, line_key = ranks.astype(np.float64), np.where(distinct[rows] == wanted, rows, np.nan)
        return call_key, line_key

    @cached_property
    def _first_seq(self) -> Floats:
        firsts = (self._anchors[kind] for kind in ("synth_start",) if kind in self._anchors)
        return first_known(*firsts, self._calls["open_seq"])

    def _of_partition(self, seq: Floats, call_key: Floats, line_key: Floats) -> Pairs:
        """A retried job has the same ids, so a line goes to the attempt that began last before it."""
        order = np.argsort(first_seq := keyed_seq(self._first_seq, call_key), kind="stable")
        place = np.searchsorted(first_seq[order], keyed_seq(seq, line_key))
        before, after = (np.append(order, -1)[rows] for rows in (place - 1, place))
        before, after = (np.where(take(call_key, call) == line_key, call, -1) for call in (before, after))
        has_synthesis = known(take(self._anchors.get("synth_start", np.empty(0)), after))
        if np.count_nonzero((before < 0) & has_synthesis) > np.count_nonzero(before >= 0):
            owner = after  # the line precedes the synthesis
        else:
            owner = np.where((before < 0) & ~has_synthesis, after, before)
        line = np.flatnonzero(owner >= 0)
        return Pairs(owner[line], line)

    def _of_job(self, seq: Floats, call_key: Floats, line_key: Floats) -> Pairs:
        order = np.argsort(line_seq := keyed_seq(seq, line_key), kind="stable")
        call_seq = keyed_seq(self._first_seq, call_key)
        place = np.searchsorted(line_seq[order], call_seq)
        lines = np.append(order, -1)[[place - 1, place]]
        distances = np.array(
            [
                np.where(take(line_key, row) == call_key, abs(line_seq[row] - call_seq), np.inf)
                for row in lines
            ]
        )
        call = np.flatnonzero(np.isfinite(distances.min(axis=0)))
        return Pairs(call, lines[distances.argmin(axis=0)[call], call])

    def _on_time(
        self, after: str, call: Indices, line: Indices, seq: Floats, times_ms: list[Floats]
    ) -> Iterator[Mask]:
        """For each duration: whether it, begun at the window's opening, ends inside the line's bracket."""
        calls = self._calls
        if not times_ms or not known(calls["open_seq"]).any() or after not in (*LOCKED, *_MOMENTS):
            return
        if after in LOCKED:
            opened_ms = calls["phases_start_at_ms"] + line_offsets_ms(calls)[after]
        else:
            opened_ms = calls[_MOMENTS[after]]
        slack_ms = ROUNDING_MS + first_known(calls["lock_doubt_ms"], 0)[call]
        low_ms, high_ms = self._timeline.clock.bracket(seq)
        for each_ms in times_ms:
            printed_ms = opened_ms[call] + each_ms[line]
            yield ~((printed_ms < low_ms[line] - slack_ms) | (printed_ms > high_ms[line] + slack_ms))
