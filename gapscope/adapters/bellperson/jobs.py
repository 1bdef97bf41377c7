"""The ledger's row for each attempt at a proof."""

from collections.abc import Iterable, Iterator
from typing import Any

from gapscope.adapters.bellperson.batches import LONGEST_SILENCE_MS
from gapscope.adapters.bellperson.lines import RunLog
from gapscope.adapters.bellperson.proofs import Failure, Proof
from gapscope.adapters.bellperson.stages import Call, StitchedRun
from gapscope.analysis.ledger import ENDED_IN_HAND

Row = dict[str, Any]  # of a frame, which has null for what the row lacks

_GPU_STAGES = ("kernel_setup", "wait_or_setup", "fft", "multiexp")
JOB_STAGES = ("vanilla", "parameters", *_GPU_STAGES, "cpu_proving", "sector_open", "shared")
_STAGE_WORDS = {
    "parameters": "loading its parameters",
    "sector_open": "opening its sectors",
    "vanilla": "reading its sectors",
    "synthesis": "in synthesis",
    "cpu_steps": "in a step on the CPU",
    "lock_wait": "waiting for the GPU's lock",
    "wait_or_setup": "waiting for the GPU's lock or setting up a kernel",
    "kernel_setup": "setting up a kernel",
    "fft": "in its FFTs",
    "multiexp": "in its multiexps",
    "proving": "in the prover",
    "shared": "in the prover beside other proofs",
    "cpu_proving": "proving on the CPU",
    "unknown": "at a stage that the log does not show",
}
_LEAST_STALL_MS = 1_800_000  # a sound stage can be silent for 13 minutes, and wait as long for another's
_WINNING_STALL_MS = 300_000
_PATIENCE = 3  # times the longest complete proof of the kind


def status_of(proof: Proof, log: RunLog) -> str:
    if proof.failure:
        return "failed"
    if log.of("proof_edge"):
        return "complete" if proof.has_both_ends else "cut"
    return "complete" if proof.batches and all(b.start and b.end for b in proof.batches) else "cut"


def job_rows(stitched: StitchedRun, by_proof: list[list[Call]], statuses: list[str]) -> Iterator[Row]:
    longest_ms = dict[str | None, float]()
    for proof, status in zip(stitched.proofs, statuses, strict=True):
        if status == "complete":
            longest_ms[proof.kind] = max(longest_ms.get(proof.kind, 0), proof.last_ms - proof.first_ms)
    for attempt, (proof, calls, status) in enumerate(zip(stitched.proofs, by_proof, statuses, strict=True)):
        row = _job(proof, calls, status)
        row["attempt"] = attempt
        if in_hand := stitched.in_hand.get(proof):
            row |= {"last_at_ms": in_hand.last_ms, "finished_at_ms": None}
            if _would_show_its_end(proof, stitched.log):
                row["stage"] = "checking its proof" if proof.check else _STAGE_WORDS[in_hand.phase]
                row["is_queued"] = in_hand.phase == "lock_wait"
                row["stall_after_ms"] = _stall_after_ms(proof.kind, longest_ms.get(proof.kind))
        yield row


def _would_show_its_end(proof: Proof, log: RunLog) -> bool:
    """A paste or a filter may have left out the closing lines."""
    if proof.opened:
        return True
    return bool(log.of("batch_proved") and proof.batches and not proof.batches[-1].end)


def _stall_after_ms(kind: str | None, longest_ms: float | None) -> float:
    if kind == "winning-post":
        return _WINNING_STALL_MS
    if kind == "window-post":
        return _LEAST_STALL_MS  # its deadline
    return LONGEST_SILENCE_MS if longest_ms is None else max(_LEAST_STALL_MS, _PATIENCE * longest_ms)


def held_ms(call: Call) -> float | None:
    if call.is_mixed:
        return None
    if locked_ms := [end_ms - start_ms for _, start_ms, end_ms, is_locked in call.pieces if is_locked]:
        return sum(locked_ms)
    return 0.0 if "cpu_proving" in call.phases_ms else None


def prover_ms(call: Call) -> float | None:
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
    last_ms, failure, stages_ms = proof.last_ms, proof.failure, dict[str, float]()
    for call in calls:
        for phase, ms in call.phases_ms.items():
            stages_ms[phase] = stages_ms.get(phase, 0.0) + ms
    first = min(proof.lines[:1] + [batch.lines[0] for batch in proof.batches[:1]])
    row = {f"{phase}_ms": ms for phase, ms in stages_ms.items()} | {
        "job_id": proof.job_id,
        "proof_kind": proof.kind,
        "status": status,
        "failed": failure is not None,
        "error": _error(failure) if failure else None,
        "accepted_at_ms": proof.first_ms,
        "synthesised_at_ms": proof.batches[-1].timer_ms if proof.batches else None,
        "last_at_ms": last_ms,
        "finished_at_ms": failure.line.at_ms if failure else last_ms,
        "total_ms": proof.total_ms,
        "synthesis_ms": _synthesis_ms(proof, stages_ms),
        "prover_ms": _total(map(prover_ms, calls), of_all=True),
        "start_seq": first.seq,
    }
    if proof.is_confused:
        row |= dict.fromkeys(["vanilla_ms", "sector_open_ms"])
    if any(call.is_mixed for call in calls):
        return row | dict.fromkeys(f"{name}_ms" for name in ("lock_wait", *_GPU_STAGES))
    return row | {"lock_wait_ms": _total(map(_wait_ms, calls)), "lock_held_ms": _total(map(held_ms, calls))}


def _synthesis_ms(proof: Proof, stages_ms: dict[str, float]) -> float | None:
    """A finish with a sector or of another kind shows which of two overlapping syntheses was its own."""
    rivals = [rival for batch in proof.batches for rival in batch.rivals if rival.timer_ms is not None]
    if proof.sector is None and any(rival.proof_kind == proof.kind for rival in rivals):
        return None
    if proof.batches and proof.batches[-1].timer_ms is None and not proof.failure:
        return stages_ms.get("synthesis")
    return _total((batch.synthesis_ms for batch in proof.batches), of_all=True)


def _error(failure: Failure) -> str:
    """The ledger knows a killed job by its error."""
    if failure.error is None or failure.message == ENDED_IN_HAND:
        return failure.message
    return f"{failure.message}: {failure.error}"
