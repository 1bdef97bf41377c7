"""A stitched run as a Run. The lock covers every card, so all of them are GPU 0."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from gapscope.adapters.bellperson.batches import LONGEST_SILENCE_MS
from gapscope.adapters.bellperson.lines import RunLog
from gapscope.adapters.bellperson.proofs import Proof
from gapscope.adapters.bellperson.stages import Call, Piece, StitchedRun
from gapscope.adapters.bellperson.vocabulary import PHASES, VOCABULARY
from gapscope.logs.parse.grammar import DROPPED
from gapscope.model.run import CALLS, FAILURES, JOBS, SYNTHESES, CallRecords, QueueState, Run, Setup, Span
from gapscope.util.intervals import Intervals

Row = dict[str, Any]  # of a frame, which has null for what the row lacks

_JOB_STAGES = ("vanilla", "parameters", "kernel_setup", "wait_or_setup", "fft", "multiexp", "cpu_proving")
_MOST_PIECES = 24  # of one phase in one call; a prover with no GPU tries again for each operation
_MOST_LINES = 40  # quoted for a call
_FAILURE = "the proof returned an error, which the calling program logs"


def run_of(stitched: StitchedRun, number: int) -> Run:
    log, workers = stitched.log, _workers(stitched.calls)
    by_proof = defaultdict(list)
    for call in stitched.calls:
        by_proof[call.attempt].append(call)
    statuses = [_status(proof, log) for proof in stitched.proofs]
    rows = (
        _call(call, by_proof[call.attempt], statuses[call.attempt]) | {"call": n, "worker": workers[n]}
        for n, call in enumerate(stitched.calls)
    )
    calls = pl.from_dicts(rows, CALLS)
    jobs = [_job(proof, by_proof[n], statuses[n]) | {"attempt": n} for n, proof in enumerate(stitched.proofs)]
    silences = _covering(Piece("unknown", *edges_ms) for edges_ms in stitched.silences)
    cards = log.values("card_named", "card")
    return Run(
        number=number,
        setup=_setup(log),
        vocabulary=VOCABULARY,
        end_at_ms=log.end_at_ms,
        is_over=log.is_over,
        least_stall_ms=LONGEST_SILENCE_MS,
        holes=_covering(
            Piece("unknown", a.at_ms, b.at_ms) for a, b in pairwise(log.lines) if a.kind == DROPPED
        ),
        has_long_calls=True,
        window_edges=("start_at_ms", "free_at_ms"),  # a call takes minutes, so one with no end counts too
        unexplained=silences
        | _during(stitched, "unknown")
        | (_during(stitched, "lock_wait") - _with_priority(stitched)),
        jobs=pl.from_dicts(jobs, JOBS),
        syntheses=pl.from_dicts(_syntheses(stitched.calls), SYNTHESES),
        calls=calls,
        failures=pl.from_dicts((_failure(proof) for proof in stitched.proofs if proof.has_failed), FAILURES),
        spans=_spans(stitched.calls),
        queue=_queue(stitched),
        settings={"prover": _title(log)} | ({"card": cards[0]} if cards else {}),
        records=_records(stitched.calls, calls, jobs),
        lines=log.events,
    )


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


def _status(proof: Proof, log: RunLog) -> str:
    if proof.has_failed:
        return "failed"
    if log.of("proof_edge"):
        return "cut" if proof.total_ms is None else "complete"
    return "complete" if proof.batches and all(b.start and b.end for b in proof.batches) else "cut"


def _workers(calls: Sequence[Call]) -> list[int]:
    """No line names a thread, so each call takes the lowest number that is free."""
    busy, free, workers = list[tuple[float, int]](), list[int](), []
    for call in calls:
        while busy and busy[0][0] <= call.start_ms:
            heappush(free, heappop(busy)[1])
        workers.append(heappop(free) if free else len(busy))
        heappush(busy, (call.until_ms, workers[-1]))
    return workers


def _call(call: Call, siblings: list[Call], status: str) -> Row:
    batch, is_whole = call.batch, bool(call.batch and call.batch.start and call.batch.end)
    return {
        "job_id": call.proof.job_id,
        "attempt": call.attempt,
        "partition": siblings.index(call) if len(siblings) > 1 else None,
        "proof_kind": call.proof.kind,
        "gpu": 0,
        "status": "complete" if is_whole and call is not siblings[-1] else status,
        "doubt": "stage lines" if batch and batch.is_guessed else None,
        "cold": call.proof.parameters is not None and call.proof.task is None and call is siblings[0],
        "is_timed": True,
        "start_at_ms": call.start_ms,
        "pickup_at_ms": call.until_ms,  # nothing is on its way to the lock but what the queue holds
        "lock_at_ms": call.locked[0].start_ms if call.locked else None,
        "unlock_at_ms": call.locked[-1].end_ms if call.locked else None,
        "free_at_ms": call.until_ms,
        "end_at_ms": call.until_ms if call.has_ended else None,
        "gpu_ms": round(call.until_ms - call.start_ms) if status != "cut" or is_whole else None,
        "proof_share": 1 / len(siblings) if status == "complete" else 0.0,
        "start_seq": call.lines[0].seq if call.lines else None,
        "end_seq": call.lines[-1].seq if call.lines and call.has_ended else None,
    }


def _held_ms(call: Call) -> float | None:
    if call.locked:
        return sum(piece.end_ms - piece.start_ms for piece in call.locked)
    return 0.0 if "cpu_proving" in call.phases_ms else None


def _prover_ms(call: Call) -> float | None:
    return call.batch.end.fields["took_ms"] if call.batch and call.batch.end else None


def _wait_ms(call: Call) -> float | None:
    """Unknown unless a line dates a grant, or another proof of this log was in the way."""
    is_dated = call.batch and any(hold.granted_ms is not None for hold in call.batch.holds)
    return call.phases_ms.get("lock_wait", 0.0 if is_dated else None)


def _total(parts_ms: Iterable[float | None], *, of_all: bool = False) -> float | None:
    parts_ms = list(parts_ms)
    known_ms = [ms for ms in parts_ms if ms is not None]
    return sum(known_ms) if known_ms and not (of_all and None in parts_ms) else None


def _job(proof: Proof, calls: list[Call], status: str) -> Row:
    return {
        "job_id": proof.job_id,
        "proof_kind": proof.kind,
        "status": status,
        "failed": proof.has_failed,
        "error": _FAILURE if proof.has_failed else None,
        "accepted_at_ms": proof.first_ms,
        "synthesised_at_ms": proof.batches[-1].timer_ms if proof.batches else None,
        "last_at_ms": proof.last_ms,
        "finished_at_ms": proof.last_ms if proof.has_ended or proof.has_died else None,
        "total_ms": proof.total_ms,
        "synthesis_ms": _total((batch.synthesis_ms for batch in proof.batches), of_all=True),
        "prover_ms": _total(map(_prover_ms, calls), of_all=True),
        "lock_wait_ms": _total(map(_wait_ms, calls)),
        "lock_held_ms": _total(map(_held_ms, calls)),
        "start_seq": calls[0].lines[0].seq if calls[0].lines else None,
        **{f"{name}_ms": _total(call.phases_ms.get(name) for call in calls) for name in _JOB_STAGES},
    }


def _failure(proof: Proof) -> Row:
    return {"at_ms": proof.last_ms, "job_id": proof.job_id, "message": _FAILURE, "seq": proof.lines[-1].seq}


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


def _spans(calls: Sequence[Call]) -> list[Span]:
    """A call with fewer pieces of a phase than another has empty ones after its last."""
    found = defaultdict[tuple[str, bool], dict[int, list[Piece]]](lambda: defaultdict(list))
    for number, call in enumerate(calls):
        for piece in call.pieces:
            found[piece.phase, piece.is_locked][number].append(piece)
    spans = []
    for phase in PHASES:
        for is_locked in (False, True):
            own = found.get((phase, is_locked), {})
            count = min(max(map(len, own.values()), default=0), _MOST_PIECES)
            start_ms, end_ms = np.full((2, count, len(calls)), np.nan)
            for number, pieces in own.items():
                start_ms[:, number] = end_ms[:, number] = pieces[-1].end_ms
                for row, piece in enumerate(
                    sorted(pieces, key=lambda each: each.start_ms - each.end_ms)[:count]
                ):
                    start_ms[row, number], end_ms[row, number] = piece.start_ms, piece.end_ms
            start_ms.sort(axis=0)
            end_ms.sort(axis=0)
            cause = "locked_work" if is_locked else None
            spans += [Span(phase, *edges_ms, cause) for edges_ms in zip(start_ms, end_ms, strict=True)]
    return spans


def _covering(pieces: Iterable[Piece]) -> Intervals:
    edges_ms = np.array([(piece.start_ms, piece.end_ms) for piece in pieces], dtype=np.float64).reshape(-1, 2)
    return Intervals.covering(edges_ms[:, 0], edges_ms[:, 1])


def _during(stitched: StitchedRun, *phases: str) -> Intervals:
    return _covering(piece for call in stitched.calls for piece in call.pieces if piece.phase in phases)


def _with_priority(stitched: StitchedRun) -> Intervals:
    """While a PoSt of this log makes the others wait, though it does not hold the GPU."""
    return _covering(
        piece
        for call in stitched.calls
        if call.batch and call.batch.is_post and call.batch.holds
        for piece in call.pieces
        if piece.phase in ("cpu_steps", "kernel_setup") and piece.start_ms >= (call.batch.timer_ms or 0)
    )


def _queue(stitched: StitchedRun) -> QueueState:
    synthesised = _covering(
        Piece("proving", call.batch.timer_ms or call.start_ms, call.until_ms)
        for call in stitched.calls
        if call.batch and (call.batch.timer_ms is not None or call.batch.holds)
    )
    return QueueState(
        queued=synthesised - (_during(stitched, "synthesis") - _during(stitched, "cpu_steps", "cpu_proving")),
        accepted={0: _during(stitched, *PHASES)},
        starved_by=[(reason, _during(stitched, reason)) for reason in VOCABULARY.reasons],
    )


def _records(calls: Sequence[Call], keys: pl.DataFrame, jobs: list[Row]) -> CallRecords:
    def times(names: Iterable[str]) -> pl.Schema:
        return pl.Schema({f"{name}_ms": pl.Float64() for name in names})

    rows = (
        {"prover_ms": _prover_ms(call), "lock_held_ms": _held_ms(call)}
        | {f"{phase}_ms": round(ms, 3) for phase, ms in call.phases_ms.items()}
        for call in calls
    )
    timings = pl.from_dicts(rows, times(["prover", "lock_held", *PHASES]))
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
    phases = timings.select(pl.col(list(times(PHASES))).fill_null(0).round().cast(pl.Int32, strict=False))
    return CallRecords(
        logged=keys[[*named, *moments]].hstack(timings),
        breakdown=keys[["call"]].hstack(phases),
        lines=_lines(calls, keys),
        job_stages=pl.from_dicts(jobs, times(_JOB_STAGES)),
    )


def _lines(calls: Sequence[Call], keys: pl.DataFrame) -> dict[str, pl.DataFrame]:
    seqs = pl.Series([[line.seq for line in call.lines] for call in calls], dtype=pl.List(pl.UInt32))
    count, half = min(max(len(call.lines) for call in calls), _MOST_LINES), _MOST_LINES // 2
    places = [*range(min(count, half)), *range(min(half - count, 0), 0)]  # the first and the last
    columns = pl.DataFrame({f"line_{n}_seq": seqs.list.get(n, null_on_oob=True) for n in places})
    return {"all": columns.hstack(keys["start_seq", "end_seq"])}
