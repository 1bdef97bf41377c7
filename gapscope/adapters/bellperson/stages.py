"""A run's proofs as calls, each divided into phases that follow one another."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from gapscope.adapters.bellperson.batches import (
    LONGEST_SILENCE_MS,
    Batch,
    Hold,
    find_restarts,
    outline_batches,
)
from gapscope.adapters.bellperson.holds import add_holds
from gapscope.adapters.bellperson.lines import Line, RunLog
from gapscope.adapters.bellperson.proofs import Proof, gather_proofs, name_proofs

# Where two phases of a call overlap, as in a fork with several threads, the later one here counts.
_ORDER = (
    *("cpu_steps", "unknown", "parameters", "vanilla", "synthesis", "cpu_proving"),
    *("proving", "lock_wait", "wait_or_setup", "kernel_setup", "fft", "multiexp"),
)
_WORK = {"FFT": "fft", "Multiexp": "multiexp", None: "proving"}


class Piece(NamedTuple):
    phase: str
    start_ms: float
    end_ms: float
    is_locked: bool = False  # the GPU's lock is held, or may be


@dataclass(eq=False)
class Call:
    """A batch, with what its proof does before and after it. A proof that never reached one is a call too."""

    proof: Proof
    attempt: int
    batch: Batch | None
    start_ms: float
    until_ms: float
    has_ended: bool
    pieces: list[Piece]

    @cached_property
    def phases_ms(self) -> dict[str, float]:
        totals = dict[str, float]()
        for piece in self.pieces:
            totals[piece.phase] = totals.get(piece.phase, 0.0) + piece.end_ms - piece.start_ms
        return totals

    @cached_property
    def locked(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.is_locked]

    @cached_property
    def lines(self) -> list[Line]:
        own = [line for line in self.proof.lines if self.start_ms <= line.at_ms <= self.until_ms]
        return sorted(own + (self.batch.lines if self.batch else []), key=lambda line: line.seq)

    def count(self, kind: str) -> Counter[str]:
        """Its lines of a kind, by stage."""
        return Counter(line.fields["stage"] for line in self.lines if line.kind == kind)


@dataclass(frozen=True)
class StitchedRun:
    log: RunLog
    proofs: list[Proof]
    calls: list[Call]  # in order of starting
    silences: list[tuple[float, float]]  # after a proof's last line, while it may still have held the GPU


def stitch_run(log: RunLog) -> StitchedRun:
    restarts_ms = find_restarts(log)
    batches = outline_batches(log, restarts_ms)
    gather_proofs(log, batches, restarts_ms)  # the holds need to know which batches are PoSts
    add_holds(log, batches, restarts_ms)
    proofs = sorted(gather_proofs(log, batches, restarts_ms), key=lambda proof: proof.first_ms)
    name_proofs(proofs)
    divider = _Divider(log, batches)
    calls, silences = list[Call](), []
    latest_start_ms = {proof.kind: proof.first_ms for proof in proofs if proof.has_ended}
    for attempt, proof in enumerate(proofs):
        until_ms = proof.last_ms
        if not proof.has_ended:
            is_passed = until_ms < latest_start_ms.get(proof.kind, -1)
            next_ms = restarts_ms[bisect_right(restarts_ms, until_ms) :][:1]
            proof.has_died = is_passed or bool(next_ms)
            if not proof.has_died and log.end_at_ms - until_ms <= LONGEST_SILENCE_MS:
                until_ms = log.end_at_ms
            elif proof.batches and not proof.batches[-1].end:
                silences.append((until_ms, min([until_ms + LONGEST_SILENCE_MS, *next_ms])))
        calls += divider.calls(proof, attempt, until_ms)
    return StitchedRun(log, proofs, sorted(calls, key=lambda call: call.start_ms), silences)


class _Divider:
    def __init__(self, log: RunLog, batches: list[Batch]) -> None:
        self._log = log
        self._stage_starts_ms = [line.at_ms for line in log.of("stage_start")]
        self._posts = sorted((b for b in batches if b.is_post and b.end and b.holds), key=lambda b: b.end_ms)
        self._post_ends_ms = [batch.end_ms for batch in self._posts]

    def calls(self, proof: Proof, attempt: int, until_ms: float) -> Iterator[Call]:
        batches: list[Batch | None] = [*proof.batches] or [None]
        edges_ms = [proof.first_ms, *(min(batch.end_ms, until_ms) for batch in proof.batches[:-1]), until_ms]
        for batch, (start_ms, end_ms) in zip(batches, pairwise(edges_ms), strict=True):
            pieces = [Piece("cpu_steps" if batch else "unknown", start_ms, end_ms)]
            for phase, stage in (("parameters", proof.parameters), ("vanilla", proof.vanilla)):
                if stage:
                    next_ms = batch.first_ms if batch else end_ms
                    pieces.append(Piece(phase, stage.start.at_ms, stage.end_ms or next_ms))
            pieces += self._of_batch(batch, end_ms) if batch else ()
            has_ended = proof.has_ended or batch is not batches[-1]
            yield Call(
                proof, attempt, batch, start_ms, end_ms, has_ended, _flattened(pieces, start_ms, end_ms)
            )

    def _of_batch(self, batch: Batch, until_ms: float) -> Iterator[Piece]:
        log, end_ms = self._log, min(batch.end_ms, until_ms)
        timer_ms = batch.timer_ms
        if timer_ms is None:
            firsts_ms = [*batch.priority_ms[:1], *(hold.first.at_ms for hold in batch.holds[:1])]
            timer_ms = min(firsts_ms, default=end_ms)
        if batch.start_ms is not None:
            yield Piece("synthesis", batch.start_ms, timer_ms)
        if log.is_supraseal:
            yield Piece("proving", timer_ms, end_ms, is_locked=True)
            if batch.turn_ms:
                yield Piece("lock_wait", *batch.turn_ms)
            return
        if batch.lines[0].kind not in ("batch_start", "batch_synthesised", "proof_timer"):
            yield Piece("unknown", timer_ms, batch.lines[0].at_ms)  # it precedes the log
        elif not batch.holds and batch.end:
            starts = self._stage_starts_ms
            is_alone = batch.task or bisect_left(starts, timer_ms) == bisect_right(starts, end_ms)
            yield Piece("cpu_proving" if is_alone else "unknown", timer_ms, end_ms)
        if batch.priority_ms:
            yield Piece("lock_wait", batch.priority_ms[0], (*batch.priority_ms, end_ms)[1])
        nexts_ms = [hold.first.at_ms for hold in batch.holds] + [end_ms]
        if batch.holds and not batch.priority_ms:
            yield from self._behind_a_post(batch, timer_ms, nexts_ms[0])
        for hold, next_ms in zip(batch.holds, nexts_ms[1:], strict=False):
            yield from self._of_hold(hold, end_ms)
            if hold.end_ms is None:
                continue
            if hold.has_failed:
                yield Piece("cpu_proving", hold.end_ms, next_ms)
            elif hold.was_preempted:
                yield Piece("lock_wait", hold.end_ms, next_ms)
            else:
                yield from self._behind_a_post(batch, hold.end_ms, next_ms)

    def _behind_a_post(self, batch: Batch, start_ms: float, end_ms: float) -> Iterator[Piece]:
        """No line marks a wait for the priority lock, but it ends when the PoSt that has it does."""
        ends_ms = self._post_ends_ms
        for post in self._posts[bisect_right(ends_ms, start_ms) : bisect_right(ends_ms, end_ms + 5)]:
            if post is not batch and post.task == batch.task:
                yield Piece("lock_wait", max(start_ms, post.timer_ms or 0), min(post.end_ms, end_ms))

    def _of_hold(self, hold: Hold, until_ms: float) -> Iterator[Piece]:
        first_ms, end_ms = hold.first.at_ms, until_ms if hold.end_ms is None else hold.end_ms
        is_cut = hold.first.kind in ("cpu_fallback", "preempted")
        ready_ms = hold.ready.at_ms if hold.ready else first_ms if is_cut else end_ms
        work, asked_ms, granted_ms = _WORK[hold.stage], hold.asked_ms, hold.granted_ms
        if self._log.locks_after_setup or (hold.ready and asked_ms is not None and asked_ms > ready_ms):
            yield Piece("kernel_setup", first_ms, ready_ms)
            start_ms = granted_ms if granted_ms is not None else hold.turn_ms or ready_ms
            start_ms = end_ms if asked_ms is not None and granted_ms is None else max(start_ms, ready_ms)
            yield Piece("lock_wait", ready_ms, start_ms)
            yield Piece(work, start_ms, end_ms, is_locked=True)
            return
        if granted_ms is not None:
            yield Piece("lock_wait", first_ms if asked_ms is None else asked_ms, granted_ms)
            yield Piece("kernel_setup", granted_ms, ready_ms, is_locked=True)
        elif not self._log.has_one_lock:  # nothing to wait for
            yield Piece("kernel_setup", first_ms, ready_ms, is_locked=True)
        elif asked_ms is not None and not hold.ready:
            yield Piece("lock_wait", asked_ms, end_ms)
        else:
            yield Piece("lock_wait", first_ms, hold.turn_ms or first_ms)
            yield Piece("wait_or_setup", hold.turn_ms or first_ms, ready_ms, is_locked=True)
        yield Piece(work, ready_ms, end_ms, is_locked=True)


def _flattened(pieces: list[Piece], start_ms: float, end_ms: float) -> list[Piece]:
    """From start to end with no overlap."""
    pieces = [piece for piece in pieces if min(piece.end_ms, end_ms) > max(piece.start_ms, start_ms)]
    edges_ms = sorted({min(max(at_ms, start_ms), end_ms) for piece in pieces for at_ms in piece[1:3]})
    owners = pieces[:1] * (len(edges_ms) - 1)
    for piece in sorted(pieces, key=lambda piece: _ORDER.index(piece.phase)):
        first, end = bisect_left(edges_ms, piece.start_ms), bisect_left(edges_ms, min(piece.end_ms, end_ms))
        owners[first:end] = [piece] * (end - first)
    flat = list[Piece]()
    for (from_ms, to_ms), (phase, _, _, is_locked) in zip(pairwise(edges_ms), owners, strict=True):
        if flat and (flat[-1].phase, flat[-1].is_locked) == (phase, is_locked):
            from_ms = flat.pop().start_ms
        flat.append(Piece(phase, from_ms, to_ms, is_locked))
    return flat
