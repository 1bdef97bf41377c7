"""A run's proofs as calls, each divided into phases that follow one another."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import inf
from operator import itemgetter
from typing import NamedTuple

from gapscope.adapters.bellperson import timeline
from gapscope.adapters.bellperson.batches import LONGEST_SILENCE_MS, Batch, Hold, outline_batches
from gapscope.adapters.bellperson.fates import mark_failures
from gapscope.adapters.bellperson.holds import add_holds
from gapscope.adapters.bellperson.lines import Line, RunLog, by_seq, by_time
from gapscope.adapters.bellperson.proofs import Proof, gather_proofs, name_proofs
from gapscope.adapters.bellperson.restarts import Restart, find_restarts

_WORK = {"FFT": "fft", "Multiexp": "multiexp", None: "proving"}
_MOVES = ("stage_start", "kernel_ready", "lock_edge", "cpu_fallback")


class Piece(NamedTuple):
    phase: str
    start_ms: float
    end_ms: float
    is_locked: bool = False  # the GPU's lock is held, or may be


@dataclass(eq=False, slots=True)
class Call:
    """A batch, with what its proof does before and after it. A proof that never reached one is a call too."""

    proof: Proof
    attempt: int
    batch: Batch | None
    start_ms: float
    until_ms: float
    has_ended: bool
    pieces: list[Piece]
    phases_ms: dict[str, float]

    @property
    def is_mixed(self) -> bool:
        return self.batch is not None and self.batch.is_mixed

    @property
    def locked(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.is_locked]

    @property
    def lines(self) -> list[Line]:
        own = [line for line in self.proof.lines if self.start_ms <= line.at_ms <= self.until_ms]
        return sorted(own + self.batch.lines, key=by_seq) if self.batch else own

    def is_timed(self, piece: Piece) -> bool:
        """Whether a line of its own ends the piece, which otherwise may go on, or follow a death."""
        return piece.end_ms <= self.proof.last_ms


class InHand(NamedTuple):
    """A proof that is open at the log's end."""

    phase: str
    last_ms: float  # of the last line that may be its own


@dataclass(frozen=True)
class StitchedRun:
    log: RunLog
    restarts: list[Restart]
    proofs: list[Proof]  # in order of starting
    calls: list[Call]  # likewise
    in_hand: dict[Proof, InHand]
    silences: list[tuple[float, float]]  # after a proof's last line, while it may still have held the GPU

    @cached_property
    def mixed_turns(self) -> list[timeline.Turn]:
        """The GPU's stages while it worked for batches that cannot be told apart."""
        if not any(call.is_mixed for call in self.calls):
            return []
        owned = {h.ready.seq for call in self.calls if call.batch for h in call.batch.holds if h.ready}
        return [turn for turn in timeline.turns(self.log) if turn.ready.seq not in owned]

    def seen(self, call: Call, kind: str) -> list[Line]:
        """Its batch's lines of a kind. For a mixed batch, all that may be its own."""
        if call.batch is None or not self.log.of(kind):
            return []
        if call.batch.is_mixed:
            return _lines_beside(self.log, call.batch, kind)
        return [line for line in call.batch.lines if line.kind == kind]


def stitch_run(log: RunLog) -> StitchedRun:
    restarts = find_restarts(log)
    restart_seqs = [restart.seq for restart in restarts]
    batches = outline_batches(log, restart_seqs)
    proofs = gather_proofs(log, batches, restart_seqs)
    mark_failures(log, proofs, restarts)
    strays = add_holds(log, batches)
    proofs += [Proof(None, batch.task, batch.thread, batches=[batch]) for batch in strays]
    proofs.sort(key=lambda proof: proof.first_ms)
    name_proofs(proofs)
    divider = _Divider(log, batches + strays)
    calls, in_hand, silences = list[Call](), {}, []
    for attempt, proof in enumerate(proofs):
        until_ms = proof.last_ms
        if not proof.has_ended:
            until_ms = _last_sign_ms(log, proof)
            if proof.failure is None:
                in_hand[proof] = InHand(divider.last_phase(proof), until_ms)
            if proof.failure is None and log.end_at_ms - until_ms <= LONGEST_SILENCE_MS:
                until_ms = log.end_at_ms
            elif proof.batches and not proof.batches[-1].end:
                gone_ms = inf if proof.gone_ms is None else proof.gone_ms
                silences.append((until_ms, min(until_ms + LONGEST_SILENCE_MS, gone_ms)))
        calls += divider.calls(proof, attempt, until_ms)
    calls.sort(key=lambda call: call.start_ms)
    return StitchedRun(log, restarts, proofs, calls, in_hand, silences)


def _lines_beside(log: RunLog, batch: Batch, kind: str) -> list[Line]:
    lines, entry_ms = log.of(kind), batch.timer_ms or batch.first_ms
    end_ms = batch.end_ms if batch.end else batch.last_ms + LONGEST_SILENCE_MS
    first, end = bisect_left(lines, entry_ms, key=by_time), bisect_right(lines, end_ms, key=by_time)
    return [line for line in lines[first:end] if line.task == batch.task and line.seq < batch.gone_seq]


def _last_sign_ms(log: RunLog, proof: Proof) -> float:
    if not proof.batches or not (batch := proof.batches[-1]).is_mixed:
        return proof.last_ms
    return max([proof.last_ms, *(line.at_ms for kind in _MOVES for line in _lines_beside(log, batch, kind))])


class _Divider:
    def __init__(self, log: RunLog, batches: list[Batch]) -> None:
        self._log = log
        self._stage_starts_ms = [line.at_ms for line in log.of("stage_start")]
        posts = [b for b in batches if b.is_post and b.end and b.holds and not log.is_curio]
        self._posts = sorted(posts, key=lambda batch: batch.end_ms)
        self._post_ends_ms = [batch.end_ms for batch in self._posts]

    @cached_property
    def _held_ms(self) -> tuple[list[float], list[float]]:
        held = timeline.locked_time(self._log)
        return held.start.tolist(), held.end.tolist()

    def calls(self, proof: Proof, attempt: int, until_ms: float) -> Iterator[Call]:
        batches: list[Batch | None] = [*proof.batches] or [None]
        edges_ms = [proof.first_ms, *(min(batch.end_ms, until_ms) for batch in proof.batches[:-1]), until_ms]
        for batch, (start_ms, end_ms) in zip(batches, pairwise(edges_ms), strict=True):
            pieces, phases_ms = self._pieces(proof, batch, start_ms, end_ms), dict[str, float]()
            for phase, from_ms, to_ms, _ in pieces:
                phases_ms[phase] = phases_ms.get(phase, 0.0) + to_ms - from_ms
            has_ended = batch is not batches[-1] or proof.has_ended
            yield Call(proof, attempt, batch, start_ms, end_ms, has_ended, pieces, phases_ms)

    def last_phase(self, proof: Proof) -> str:
        """The one that an open proof is in after the log's last line."""
        batch = proof.batches[-1] if proof.batches else None
        return self._pieces(proof, batch, proof.first_ms, self._log.end_at_ms + 1)[-1].phase

    def _pieces(self, proof: Proof, batch: Batch | None, start_ms: float, end_ms: float) -> list[Piece]:
        pieces, next_ms = [], proof.batches[0].first_ms if batch else end_ms
        if (stage := proof.parameters) is not None:
            until_ms = stage.end_ms or (proof.vanilla.start.at_ms if proof.vanilla else next_ms)
            pieces.append(Piece("parameters", stage.start.at_ms, until_ms))
        if (stage := proof.vanilla) is not None:
            pieces.append(Piece("vanilla", stage.start.at_ms, stage.end_ms or next_ms))
        if proof.ready_ms is not None and proof.reads_sectors:
            if proof.vanilla:
                pieces.append(Piece("sector_open", proof.ready_ms, proof.vanilla.start.at_ms))
            elif not batch and not proof.has_ended:
                pieces.append(Piece("sector_open", proof.ready_ms, end_ms))
            else:
                pieces.append(Piece("unknown", proof.ready_ms, next_ms))
        if batch:
            pieces += self._of_batch(batch, end_ms)
        return _flattened(pieces, "cpu_steps" if batch else "unknown", start_ms, end_ms)

    def _of_batch(self, batch: Batch, until_ms: float) -> Iterator[Piece]:
        log, end_ms = self._log, min(batch.end_ms, until_ms)
        timer_ms = batch.timer_ms
        if timer_ms is None:
            firsts_ms = [*batch.priority_ms[:1], *(hold.first.at_ms for hold in batch.holds[:1])]
            timer_ms = batch.first_ms if batch.is_mixed else min(firsts_ms, default=end_ms)
        if batch.start_ms is not None:
            yield Piece("synthesis", batch.start_ms, timer_ms)
        if log.is_supraseal:
            if batch.turn_ms:
                yield Piece("lock_wait", *batch.turn_ms)
            yield Piece("proving", timer_ms, end_ms, is_locked=True)
            return
        if batch.priority_ms:
            yield Piece("lock_wait", batch.priority_ms[0], (*batch.priority_ms, end_ms)[1])
        if batch.lines[0].kind not in ("batch_start", "batch_synthesised", "proof_timer"):
            first_ms = log.lines[0].at_ms if batch.is_mixed else batch.lines[0].at_ms
            yield Piece("unknown", timer_ms, first_ms)  # it precedes the log
        elif not batch.holds and not batch.is_mixed and batch.end:
            starts = self._stage_starts_ms
            is_alone = batch.task or bisect_left(starts, timer_ms) == bisect_right(starts, end_ms)
            yield Piece("cpu_proving" if is_alone else "unknown", timer_ms, end_ms)
        if batch.is_mixed:
            yield from self._beside_others(batch, (*batch.priority_ms[1:], timer_ms)[0], end_ms)
            return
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
            elif self._posts:
                yield from self._behind_a_post(batch, hold.end_ms, next_ms)

    def _beside_others(self, batch: Batch, start_ms: float, end_ms: float) -> Iterator[Piece]:
        """Locked wherever the GPU is, whoever has it. At INFO that may be from the first stage on."""
        log = self._log
        if log.of("lock_edge"):
            starts_ms, ends_ms = self._held_ms
            rows = slice(bisect_right(ends_ms, start_ms), bisect_left(starts_ms, end_ms))
            held_ms = list(zip(starts_ms[rows], ends_ms[rows], strict=True))
        elif log.of("kernel_failed") and not _lines_beside(log, batch, "kernel_ready"):
            yield Piece("cpu_proving", start_ms, end_ms)
            return
        else:
            held_ms = [(line.at_ms, end_ms) for line in _lines_beside(log, batch, "stage_start")[:1]]
        for from_ms, to_ms in held_ms:
            if from_ms > start_ms:
                yield Piece("shared", start_ms, from_ms)
            yield Piece("shared", max(from_ms, start_ms), start_ms := min(to_ms, end_ms), True)
        yield Piece("shared", start_ms, end_ms)

    def _behind_a_post(self, batch: Batch, start_ms: float, end_ms: float) -> Iterator[Piece]:
        """No line marks a wait for the priority lock, but it ends when the PoSt that has it does."""
        ends_ms = self._post_ends_ms
        for post in self._posts[bisect_right(ends_ms, start_ms) : bisect_right(ends_ms, end_ms + 5)]:
            if post is not batch:
                yield Piece("lock_wait", max(start_ms, post.timer_ms or 0), min(post.end_ms, end_ms))

    def _of_hold(self, hold: Hold, until_ms: float) -> Iterator[Piece]:
        first_ms, end_ms = hold.first.at_ms, until_ms if hold.end_ms is None else hold.end_ms
        is_cut = hold.first.kind in ("cpu_fallback", "preempted")
        ready_ms = hold.ready.at_ms if hold.ready else first_ms if is_cut else end_ms
        work, asked_ms, granted_ms = _WORK[hold.stage], hold.asked_ms, hold.granted_ms
        if self._log.locks_after_setup or (hold.ready and asked_ms is not None and asked_ms > ready_ms):
            ready_ms = ready_ms if asked_ms is None else min(ready_ms, asked_ms)
            yield Piece("kernel_setup", first_ms, ready_ms)
            start_ms = granted_ms if granted_ms is not None else hold.turn_ms or ready_ms
            start_ms = end_ms if asked_ms is not None and granted_ms is None else max(start_ms, ready_ms)
            yield Piece("lock_wait", ready_ms, start_ms)
            yield Piece(work, start_ms, end_ms, True)
            return
        if granted_ms is not None:
            yield Piece("lock_wait", first_ms if asked_ms is None else asked_ms, granted_ms)
            yield Piece("kernel_setup", granted_ms, ready_ms, True)
        elif not self._log.has_one_lock:  # nothing to wait for
            yield Piece("kernel_setup", first_ms, ready_ms, True)
        elif asked_ms is not None and not hold.ready:
            yield Piece("lock_wait", asked_ms, end_ms)
        else:
            yield Piece("lock_wait", first_ms, hold.turn_ms or first_ms)
            yield Piece("wait_or_setup", hold.turn_ms or first_ms, ready_ms, True)
        yield Piece(work, ready_ms, end_ms, True)


def _flattened(pieces: list[Piece], filler: str, at_ms: float, end_ms: float) -> list[Piece]:
    """From start to end with no gap. Where two overlap, as a fork's threads do, the earlier counts."""
    flat = list[Piece]()
    for piece in sorted(pieces, key=itemgetter(1)):
        phase, from_ms, to_ms, is_locked = piece
        if to_ms <= at_ms or to_ms <= from_ms or from_ms >= end_ms or at_ms >= end_ms:
            continue
        if from_ms > at_ms:
            flat.append(Piece(filler, at_ms, from_ms))
        elif flat and flat[-1].phase == phase and flat[-1].is_locked == is_locked:
            piece = Piece(phase, flat.pop().start_ms, to_ms, is_locked)
        elif from_ms < at_ms:
            piece = Piece(phase, at_ms, to_ms, is_locked)
        flat.append(piece if to_ms <= end_ms else piece._replace(end_ms=end_ms))
        at_ms = to_ms
    if at_ms < end_ms:
        flat.append(Piece(filler, at_ms, end_ms))
    return flat
