"""A stitched run as a Run. The lock covers every card, so all of them are GPU 0."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import pairwise
from math import inf

import numpy as np
import polars as pl

from gapscope.adapters.bellperson.batches import LONGEST_SILENCE_MS
from gapscope.adapters.bellperson.jobs import (
    JOB_STAGES,
    Row,
    held_ms,
    job_rows,
    prover_ms,
    status_of,
)
from gapscope.adapters.bellperson.lines import RunLog
from gapscope.adapters.bellperson.stages import Call, StitchedRun
from gapscope.adapters.bellperson.timeline import awaited_time, covering
from gapscope.adapters.bellperson.vocabulary import PHASES, VOCABULARY
from gapscope.analysis.ledger import ENDED_IN_HAND, accounted
from gapscope.logs.parse.grammar import DROPPED
from gapscope.model.run import CALLS, FAILURES, JOBS, SYNTHESES, CallRecords, QueueState, Run, Setup, Span
from gapscope.util.arrays import Floats, Indices, Mask
from gapscope.util.intervals import Intervals

_PHASE_NUMBERS = {name: number for number, name in enumerate(PHASES)}
_MOST_PIECES = 24  # of one phase in one call; a prover with no GPU tries again for each operation
_MOST_LINES = 40  # quoted for a call


@dataclass(frozen=True)
class _Pieces:
    """Of all the calls, in the order of their calls and then of time."""

    call: Indices
    phase: Indices
    start_ms: Floats
    end_ms: Floats
    is_locked: Mask

    @classmethod
    def of(cls, calls: Sequence[Call]) -> "_Pieces":
        pieces = [piece for call in calls for piece in call.pieces]
        return cls(
            np.repeat(np.arange(len(calls)), [len(call.pieces) for call in calls]),
            np.array([_PHASE_NUMBERS[piece[0]] for piece in pieces], np.intp),
            np.array([piece[1] for piece in pieces], np.float64),
            np.array([piece[2] for piece in pieces], np.float64),
            np.array([piece[3] for piece in pieces], bool),
        )

    def are(self, *phases: str) -> Mask:
        return np.isin(self.phase, [_PHASE_NUMBERS[name] for name in phases])

    def during(self, *phases: str, where: Mask | bool = True) -> Intervals:
        rows = self.are(*phases) & where
        return Intervals.covering(self.start_ms[rows], self.end_ms[rows])


def run_of(stitched: StitchedRun, number: int) -> Run:
    log, pieces = stitched.log, _Pieces.of(stitched.calls)
    by_proof: list[list[Call]] = [[] for _ in stitched.proofs]
    for call in stitched.calls:
        by_proof[call.attempt].append(call)
    statuses = [status_of(proof, log) for proof in stitched.proofs]
    seqs = [[line.seq for line in call.lines] for call in stitched.calls]
    rows = [
        _call(call, by_proof[call.attempt], statuses[call.attempt], own) | {"call": row, "worker": lane}
        for row, (call, own, lane) in enumerate(
            zip(stitched.calls, seqs, _lanes(stitched.calls), strict=True)
        )
    ]
    calls, jobs = _frame(rows, CALLS), list(job_rows(stitched, by_proof, statuses))
    cards = log.values("card_named", "card")
    run = Run(
        number=number,
        setup=_setup(log),
        vocabulary=VOCABULARY,
        end_at_ms=log.end_at_ms,
        other_line_at_ms=log.other_line_at_ms,
        is_over=log.is_over,
        least_stall_ms=LONGEST_SILENCE_MS,
        holes=_holes(log),
        window_edges=("start_at_ms", "free_at_ms"),  # a call takes minutes, so one with no end counts too
        unexplained=_unexplained(stitched, pieces),
        jobs=_frame(jobs, JOBS),
        syntheses=_frame(list(_syntheses(stitched.calls)), SYNTHESES),
        calls=calls,
        failures=_frame(list(_failures(stitched)), FAILURES),
        spans=list(_spans(pieces, len(calls))),
        queue=_queue(stitched, pieces),
        settings={"prover": _title(log)} | ({"card": cards[0]} if cards else {}),
        records=_records(stitched.calls, pieces, calls, jobs, seqs),
        lines=log.events,
    )
    return accounted(run)


def _frame(rows: list[Row], schema: pl.Schema) -> pl.DataFrame:
    return pl.from_dicts(rows, schema, strict=False)


def _title(log: RunLog) -> str:
    return " ".join(
        filter(None, ["bellperson", log.version_text, "with SupraSeal" if log.is_supraseal else None])
    )


def _setup(log: RunLog) -> Setup:
    return Setup(
        prover="supraseal" if log.is_supraseal else "bellperson",
        title=f"{_title(log)} under Curio" if log.is_curio else _title(log),
        dialect=log.version_text,
        dialect_is_certain=log.version_text is not None,
        epoch=log.epoch,
        is_local_time=log.is_local_time,
        gpus=(0,),
    )


def _holes(log: RunLog) -> Intervals:
    edges_ms = [(log.end_at_ms, inf)] if log.ends_at_clock_step else []
    if log.of(DROPPED):
        edges_ms += [(a.at_ms, b.at_ms) for a, b in pairwise(log.lines) if a.kind == DROPPED]
    return covering(edges_ms)


def _lanes(calls: Sequence[Call]) -> list[int]:
    """No line names a thread, so each call takes the lowest number that is free."""
    busy, free, lanes = list[tuple[float, int]](), list[int](), []
    for call in calls:
        while busy and busy[0][0] <= call.start_ms:
            heappush(free, heappop(busy)[1])
        lanes.append(heappop(free) if free else len(busy))
        heappush(busy, (call.until_ms, lanes[-1]))
    return lanes


def _call(call: Call, siblings: list[Call], status: str, seqs: list[int]) -> Row:
    proof, batch, locked = call.proof, call.batch, call.locked
    is_whole = bool(batch and batch.start and batch.end)
    return {
        "job_id": proof.job_id,
        "attempt": call.attempt,
        "partition": siblings.index(call) if len(siblings) > 1 else None,
        "proof_kind": proof.kind,
        "gpu": 0,
        "status": "complete" if is_whole and call is not siblings[-1] else status,
        "doubt": "stage lines" if call.is_mixed else None,
        "cold": proof.parameters is not None and proof.task is None and call is siblings[0],
        "is_timed": True,
        "start_at_ms": call.start_ms,
        "pickup_at_ms": call.until_ms,  # nothing is on its way to the lock but what the queue holds
        "lock_at_ms": locked[0].start_ms if locked else None,
        "unlock_at_ms": locked[-1].end_ms if locked else None,
        "free_at_ms": call.until_ms,
        "end_at_ms": call.until_ms if call.has_ended else None,
        "gpu_ms": round(call.until_ms - call.start_ms) if status == "complete" or is_whole else None,
        "proof_share": 1 / len(siblings) if status == "complete" else 0.0,
        "start_seq": seqs[0] if seqs else None,
        "end_seq": seqs[-1] if seqs and call.has_ended else None,
    }


def _failures(stitched: StitchedRun) -> Iterable[Row]:
    for proof in stitched.proofs:
        if proof.failure and proof.failure.message != ENDED_IN_HAND:
            message, line, error = proof.failure
            yield {
                "at_ms": line.at_ms,
                "job_id": proof.job_id,
                "message": message,
                "error": error,
                "seq": line.seq,
            }


def _syntheses(calls: Sequence[Call]) -> Iterable[Row]:
    for number, call in enumerate(calls):
        for piece in call.pieces:
            if piece.phase == "synthesis" and call.batch:
                yield {
                    "job_id": call.proof.job_id,
                    "attempt": call.attempt,
                    "call": number,
                    "start_at_ms": piece.start_ms,
                    "end_at_ms": call.batch.timer_ms,
                    "stopped_at_ms": piece.end_ms,
                    "start_seq": call.batch.start.seq if call.batch.start else None,
                }
                break


def _spans(pieces: _Pieces, calls: int) -> Iterable[Span]:
    """A call with fewer pieces of a phase than another has empty ones after its last."""
    for number, phase in enumerate(PHASES):
        for is_locked in (False, True):
            rows = np.flatnonzero((pieces.phase == number) & (pieces.is_locked == is_locked))
            longest = rows[np.lexsort((pieces.start_ms[rows] - pieces.end_ms[rows], pieces.call[rows]))]
            rows = np.sort(longest[_places(pieces.call[longest]) < _MOST_PIECES])
            owners, places = pieces.call[rows], _places(pieces.call[rows])
            edges_ms = np.full((2, places.max(initial=-1) + 1, calls), np.nan)
            edges_ms[:, :, owners] = pieces.end_ms[rows]  # each call's last stays
            edges_ms[:, places, owners] = pieces.start_ms[rows], pieces.end_ms[rows]
            for start_ms, end_ms in zip(*edges_ms, strict=True):
                yield Span(phase, start_ms, end_ms, "locked_work" if is_locked else None)


def _places(groups: Indices) -> Indices:
    """Each entry's place in its group, for sorted groups."""
    return np.arange(len(groups)) - groups.searchsorted(groups)


def _unexplained(stitched: StitchedRun, pieces: _Pieces) -> Intervals:
    """A wait while no proof of this log has the GPU or the priority is for another process."""
    priority_ms = np.array(
        [
            c.batch.timer_ms or 0 if c.batch and c.batch.is_post and c.batch.holds else inf
            for c in stitched.calls
        ]
    )
    priority = pieces.during("cpu_steps", "kernel_setup", where=pieces.start_ms >= priority_ms[pieces.call])
    waiting = pieces.during("lock_wait") | (pieces.during("shared") & awaited_time(stitched.log))
    return covering(stitched.silences) | pieces.during("unknown") | (waiting - priority)


def _queue(stitched: StitchedRun, pieces: _Pieces) -> QueueState:
    synthesised = covering(
        [
            (call.batch.timer_ms or call.start_ms, call.until_ms)
            for call in stitched.calls
            if call.batch and (call.batch.timer_ms is not None or call.batch.holds)
        ]
    )
    on_the_cpu = pieces.during("cpu_steps", "cpu_proving", "shared")
    return QueueState(
        queued=synthesised - (pieces.during("synthesis") - on_the_cpu),
        accepted={0: pieces.during(*PHASES)},
        starved_by=[
            ("synthesis", pieces.during("synthesis")),
            ("vanilla", pieces.during("sector_open", "vanilla")),
            ("parameters", pieces.during("parameters")),
        ],
    )


def _records(
    calls: Sequence[Call], pieces: _Pieces, keys: pl.DataFrame, jobs: list[Row], seqs: list[list[int]]
) -> CallRecords:
    totals_ms = np.zeros((len(PHASES), len(calls)))
    np.add.at(totals_ms, (pieces.phase, pieces.call), pieces.end_ms - pieces.start_ms)
    names = [f"{phase}_ms" for phase in PHASES]
    timings = [
        pl.Series("prover_ms", list(map(prover_ms, calls)), pl.Float64),
        pl.Series("lock_held_ms", list(map(held_ms, calls)), pl.Float64),
        *(
            pl.Series(name, np.where(ms > 0, ms.round(3), np.nan), nan_to_null=True)
            for name, ms in zip(names, totals_ms, strict=True)
        ),
    ]
    phases = pl.DataFrame(dict(zip(names, totals_ms.round(), strict=True))).cast(pl.Int32, strict=False)
    named = (
        "call",
        "job_id",
        "attempt",
        "partition",
        "proof_kind",
        "gpu",
        "worker",
        "status",
        "doubt",
        "cold",
    )
    moments = ("start_at_ms", "lock_at_ms", "unlock_at_ms", "end_at_ms", "gpu_ms", "start_seq", "end_seq")
    return CallRecords(
        logged=keys[[*named, *moments]].hstack(timings),
        breakdown=keys[["call"]].hstack(phases),
        lines={"all": _quoted_lines(seqs).hstack(keys["start_seq", "end_seq"])},
        job_stages=_frame(jobs, pl.Schema({f"{name}_ms": pl.Float64() for name in JOB_STAGES})),
    )


def _quoted_lines(seqs: list[list[int]]) -> pl.DataFrame:
    """Each call's first lines and its last."""
    half, table = (
        _MOST_LINES // 2,
        np.full((len(seqs), max(min(max(map(len, seqs)), _MOST_LINES), 1)), np.nan),
    )
    for row, own in zip(table, seqs, strict=True):
        row[: len(own)] = own if len(own) <= _MOST_LINES else own[:half] + own[-half:]
    columns = {f"line_{place}_seq": column for place, column in enumerate(table.T)}
    return pl.DataFrame(columns, nan_to_null=True).cast(pl.UInt32)
