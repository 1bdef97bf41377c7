"""Which proofs have failed. The prover logs no error of its own, so later lines must show it.

A proof with no end, of which nothing here holds, is still open: the ledger decides whether it has stalled.
"""

import re
from bisect import bisect_right
from collections import defaultdict

from gapscope.adapters.bellperson.batches import LONGEST_SILENCE_MS
from gapscope.adapters.bellperson.lines import Line, RunLog, by_seq
from gapscope.adapters.bellperson.proofs import Failure, Proof
from gapscope.adapters.bellperson.restarts import Restart, next_time_ms
from gapscope.analysis.ledger import ENDED_IN_HAND
from gapscope.logs.parse.grammar import DROPPED
from gapscope.model.run import DEADLINES_MS

PANICKED = "the prover panicked"
FAILED_CHECK = "the proof did not pass the prover's own check"
FAULTY_SECTOR = "the PoSt met a faulty sector"
RETURNED_ERROR = "the proof returned an error, which the calling program logs"
BEGUN_AGAIN = "the proof never finished, and was begun again"
PASSED = "the PoSt never finished, though a later one did"

# Lotus also runs the chain's virtual machine and the building of trees in Rust, in the same process.
_PROVERS_CODE = re.compile(
    r"bellperson|groth16|supra_?seal|sppark|ec[-_]gpu|rust[-_]gpu[-_]tools|rustacuda|blst"
    r"|filecoin[-_]proofs|storage[-_]proofs[-_](?:core|post|update)"
)
_CHECK_MS = 60_000  # a proof's own check takes milliseconds, and seconds if it must read its key


def mark_failures(log: RunLog, proofs: list[Proof], restarts: list[Restart]) -> None:
    """`proofs` are in order of their start."""
    for proof in proofs:
        if proof.has_returned_an_error:
            proof.failure = _own_failure(proof) or Failure(RETURNED_ERROR, proof.last_line)
        if proof.closed and proof.batches and not proof.batches[-1].end:
            proof.batches[-1].gone_seq = proof.last_seq
    # Without the lines that open proofs, those that close them may be missing too.
    unended = [p for p in proofs if not p.has_ended and (p.opened or not _has_left_the_prover(p))]
    if not unended:
        return
    _mark_panics(log, unended, restarts)
    alike = defaultdict(list)
    for proof in proofs:
        if proof.opened:
            alike[proof.kind, proof.sector, proof.task].append(proof)
    for proof in unended:
        if proof.failure is None:
            _mark_by_later_lines(log, proof, restarts, alike[proof.kind, proof.sector, proof.task])


def _has_left_the_prover(proof: Proof) -> bool:
    return bool(proof.batches) and proof.batches[-1].end is not None


def _own_failure(proof: Proof) -> Failure | None:
    if proof.check:
        return Failure(FAILED_CHECK, proof.last_line)
    if proof.fault and not proof.batches:
        return Failure(FAULTY_SECTOR, proof.fault, f"sector {proof.fault.fields['sector']}")
    return None


def _fail(proof: Proof, failure: Failure, gone_seq: int, gone_ms: float) -> None:
    proof.failure, proof.gone_ms = failure, gone_ms
    if proof.batches and not proof.batches[-1].end:
        proof.batches[-1].gone_seq = gone_seq


def _mark_panics(log: RunLog, unended: list[Proof], restarts: list[Restart]) -> None:
    """A panic is the prover's if it lies in the prover's code, and a proof prints nothing after it."""
    coming, silent, last_ms = sorted(unended, key=lambda proof: -proof.last_seq), list[Proof](), None
    for panic in log.of("panic"):
        after = bisect_right(log.lines, panic.seq, key=by_seq)
        reasons = [
            line.fields["error"] for line in log.lines[after : after + 1] if line.kind == "panic_reason"
        ]
        if not _PROVERS_CODE.search(" ".join([panic.fields["error"] or "", *reasons])):
            continue
        while coming and coming[-1].last_seq < panic.seq:
            silent.append(coming.pop())
        process = bisect_right(restarts, panic.seq, key=by_seq)
        silent = [
            proof
            for proof in silent
            if not (proof.failure or _own_failure(proof))
            and panic.at_ms - proof.last_ms <= LONGEST_SILENCE_MS
            and bisect_right(restarts, proof.last_seq, key=by_seq) == process
        ]
        # The first to enter the prover has the GPU. Several threads of one proof may panic together.
        proving = [proof for proof in silent if proof.batches and proof.batches[-1].timer_ms is not None]
        if victims := proving or (silent[-1:] if panic.at_ms != last_ms else []):
            failure = Failure(PANICKED, panic, next(iter(reasons), panic.fields["error"]))
            _fail(victims[0], failure, panic.seq, next_time_ms(log, panic))
        last_ms = panic.at_ms


def _mark_by_later_lines(log: RunLog, proof: Proof, restarts: list[Restart], alike: list[Proof]) -> None:
    last, end_ms = proof.last_line, max(log.end_at_ms, log.other_line_at_ms)
    after = bisect_right(alike, last.seq, key=lambda other: other.lines[0].seq)
    later = alike[after : after + 8]
    signs = list[tuple[int, float, Failure]]()  # where and when each shows that the proof is gone
    if (own := _own_failure(proof)) and (proof.fault or end_ms - last.at_ms > _CHECK_MS or later):
        signs.append((last.seq + 1, last.at_ms, own))
    if (row := bisect_right(restarts, last.seq, key=by_seq)) < len(restarts):
        seq, at_ms, how = restarts[row]
        signs.append((seq, at_ms, Failure(ENDED_IN_HAND, last, how)))
    if later and proof.sector is not None:
        signs.append((later[0].lines[0].seq, later[0].first_ms, Failure(BEGUN_AGAIN, last)))
    if successor := _successor(proof, later, end_ms):
        signs.append((successor.seq, successor.at_ms, Failure(PASSED, last)))
    if signs:
        seq, at_ms, failure = min(signs, key=lambda sign: sign[0])
        # Its end may be among lines that were dropped, even just after its last.
        if not log.between(DROPPED, last.seq, seq + 1):
            _fail(proof, failure, seq, at_ms)


def _successor(post: Proof, later: list[Proof], end_ms: float) -> Line | None:
    """The start of a later PoSt that finished, if this one can no longer count. Partitions run together."""
    limit_ms = DEADLINES_MS.get(post.kind or "")
    if limit_ms is None or (post.batches and end_ms - post.first_ms < limit_ms):
        return None
    return later[0].lines[0] if any(other.has_ended for other in later) else None
