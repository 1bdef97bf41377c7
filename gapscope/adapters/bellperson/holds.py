"""Giving each line of the native prover's GPU stages to a batch.

    to 0.19, 0.21, from 0.25    available   asked  granted   set-up   ready    work   released
    0.20, 0.22 to 0.24          available   set-up   ready   asked  granted    work   released

At INFO only `available` and `ready` are printed, and a stage ends at its batch's next line. Where several
batches fit a line, the one that is known to finish first gets it. That may swap two proofs' stages, but the
GPU's own timeline stays the same.
"""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable
from itertools import islice
from math import inf

from gapscope.adapters.bellperson.batches import Batch, Hold, may_be_alive
from gapscope.adapters.bellperson.lines import Line, RunLog

_ASSEMBLY_MS = 500  # from a batch's last release to its end; seen: 70 ms at most
_NEXT_LINES = 20
_Pair = tuple[Batch, Hold]


def add_holds(log: RunLog, batches: list[Batch], restarts_ms: list[float]) -> None:
    """Appends a batch for lines that fit none, as at the start of a log."""
    _Stitcher(log, batches, restarts_ms).read()
    if log.has_one_lock:
        _take_turns(log, batches)


class _Stitcher:
    def __init__(self, log: RunLog, batches: list[Batch], restarts_ms: list[float]) -> None:
        self._log, self._batches, self._restarts_ms = log, batches, restarts_ms
        # A batch with no timer line may be in the prover from its start.
        coming = [b for b in batches if b.timer_ms is not None or not log.of("proof_timer")]
        self._coming = deque(sorted(coming, key=_entry_ms))
        self._live = list[Batch]()
        self._releases = [line for line in log.of("lock_edge") if line.fields["edge"] == "released"]
        self._release_seqs = [line.seq for line in self._releases]
        self._multiexps = 2 if log.version and log.version >= (0, 23) else 1

    def read(self) -> None:
        readers: dict[str, Callable[[Line], Batch | None]] = {
            "priority_lock": self._priority,
            "stage_start": self._available,
            "lock_asked": self._asked,
            "lock_edge": self._lock_edge,
            "kernel_framework": self._framework,
            "kernel_ready": self._ready,
            "kernel_failed": self._failed,
            "cpu_fallback": self._fallback,
            "preempted": self._preempted,
        }
        for line in self._log.lines:
            if reader := readers.get(line.kind):
                self._advance(line)
                if batch := reader(line):
                    batch.lines.append(line)
        for batch in self._batches:
            batch.lines.sort(key=lambda line: line.seq)
            for hold in batch.holds:
                if hold.end_ms is None and batch.end:
                    hold.end_ms = batch.end_ms

    def _advance(self, line: Line) -> None:
        while self._coming and _entry_ms(self._coming[0]) <= line.at_ms:
            self._live.append(self._coming.popleft())
        self._live = [
            batch
            for batch in self._live
            if (batch.end.seq > line.seq if batch.end else self._may_go_on(batch, line))
        ]

    def _may_go_on(self, batch: Batch, line: Line) -> bool:
        return may_be_alive(batch.lines[-1].at_ms, line.at_ms, self._restarts_ms)

    def _own(self, line: Line) -> list[Batch]:
        own = [batch for batch in self._live if batch.task == line.task]
        same_thread = [batch for batch in own if line.thread and batch.thread == line.thread]
        return same_thread or own

    def _open(self, line: Line, fits: Callable[[Hold], object]) -> list[_Pair]:
        stage = line.fields.get("stage")
        pairs = [
            (batch, hold)
            for batch in self._own(line)
            for hold in batch.holds
            if hold.end_ms is None and (None in (stage, hold.stage) or stage == hold.stage) and fits(hold)
        ]
        return sorted(pairs, key=lambda pair: pair[1].first.seq)

    def _any_batch(self, line: Line) -> Batch:
        if own := self._own(line):
            return own[-1]
        self._batches.append(batch := Batch(line.task, line.thread))
        self._live.append(batch)
        return batch

    def _hold(self, line: Line, pairs: list[_Pair]) -> _Pair:
        """Of the batch that ends first. Where none fits, the log lacks the stage's start."""
        if not pairs:
            batch = self._any_batch(line)
            batch.holds.append(Hold(line.fields.get("stage"), line))
            return batch, batch.holds[-1]
        _mark_rivals([batch for batch, _ in pairs])
        return min(pairs, key=lambda pair: pair[0].end_ms)

    def _priority(self, line: Line) -> Batch | None:
        count = 0 if line.fields["edge"] == "Acquiring" else 1
        fitting = [batch for batch in self._own(line) if len(batch.priority_ms) == count and not batch.holds]
        if not fitting:
            return None
        # It is asked for directly after synthesis.
        batch = (
            min(fitting, key=lambda b: b.end_ms)
            if count
            else max(fitting, key=lambda b: (b.is_post, _entry_ms(b)))
        )
        batch.priority_ms.append(line.at_ms)
        return batch

    def _available(self, line: Line) -> Batch:
        stage, own = line.fields["stage"], self._own(line)
        post = next((batch for batch in own if _has_priority(batch)), None)
        fitting = [batch for batch in own if post in (None, batch) and self._is_due(batch, stage)]
        fitting = fitting or [batch for batch in own if self._is_due(batch, stage)]
        if len(fitting) > 1 and not all(batch.holds and batch.holds[-1].is_released for batch in fitting):
            _mark_rivals(fitting)
        # A fork runs one stage in several threads.
        fitting = fitting or [batch for batch in own if batch.holds and batch.holds[-1].stage == stage][-1:]
        batch = min(fitting, key=self._turn) if fitting else self._any_batch(line)
        for hold in batch.holds:
            if hold.end_ms is None and not hold.paths and (hold.ready or not self._releases):
                hold.end_ms = line.at_ms
                # From 0.25 a kernel that fails to load for the FFT says nothing.
                hold.has_failed |= hold.ready is None and (self._log.version or (0,)) >= (0, 25)
        batch.holds.append(Hold(stage, line))
        return batch

    def _is_due(self, batch: Batch, stage: str) -> bool:
        """Whether this stage is the batch's next, and nothing shows that it is still at the one before."""
        if not batch.holds:
            is_cut = batch.lines[0].kind == "batch_proved"  # its earlier stages precede the log
            return (stage == "FFT" or is_cut) and len(batch.priority_ms) != 1
        last = batch.holds[-1]
        if last.was_preempted or last.has_failed:
            return stage == last.stage or (last.has_failed and stage == "Multiexp")
        is_done = last.end_ms is not None or bool(
            last.ready and not last.paths and (last.asked_ms is None or not self._log.has_one_lock)
        )
        return is_done and stage == "Multiexp" and not self._is_on_last_hold(batch)

    def _is_on_last_hold(self, batch: Batch) -> bool:
        whole = (h for h in batch.holds if h.stage == "Multiexp" and not (h.was_preempted or h.has_failed))
        return sum(1 for _ in whole) >= self._multiexps

    def _turn(self, batch: Batch) -> tuple[bool, bool, float, float]:
        """Lowest for the batch that is likeliest to go on now: a PoSt, or else the first to be ready."""
        last = batch.holds[-1] if batch.holds else None
        since_ms = (last.end_ms or (last.ready or last.first).at_ms) if last else inf
        return not batch.end, not (batch.is_post and last), since_ms, batch.end_ms

    def _asked(self, line: Line) -> Batch | None:
        pairs = self._open(line, lambda hold: hold.asked_ms is None)
        if not pairs and not self._log.has_one_lock:
            return None  # the same stage tries another card
        if self._log.locks_after_setup:
            pairs = [pair for pair in pairs if pair[1].ready] or pairs
        batch, hold = self._hold(line, pairs[:1])
        hold.asked_ms = line.at_ms
        return batch

    def _lock_edge(self, line: Line) -> Batch | None:
        return self._granted(line) if line.fields["edge"] == "acquired" else self._released(line)

    def _granted(self, line: Line) -> Batch:
        pairs = self._open(line, lambda hold: hold.asked_ms is not None and not hold.paths)
        if not self._log.has_one_lock:  # locks are tried, not waited for
            pairs = self._open(line, lambda hold: hold.asked_ms is not None and not hold.ready)[-1:]
        elif len(pairs) > 1:
            _mark_rivals([batch for batch, _ in pairs])
            pairs = self._likely_winners(line, pairs)
        batch, hold = self._hold(line, pairs)
        hold.paths.append(line.fields["path"])
        if hold.granted_ms is None:
            hold.granted_ms = line.at_ms
            hold.asked_ms = line.at_ms if hold.asked_ms is None else hold.asked_ms
        return batch

    def _likely_winners(self, grant: Line, pairs: list[_Pair]) -> list[_Pair]:
        """By what happens up to the release, and just after it."""
        after = bisect_right(self._release_seqs, grant.seq)
        if after == len(self._releases):
            return pairs
        release, lines = self._releases[after], self._log.lines
        first, last = (bisect_left(lines, each.seq, key=lambda line: line.seq) for each in (grant, release))
        telling = ("preempted", "cpu_fallback", *["kernel_ready"] * (not self._log.locks_after_setup))
        for line in (line for line in lines[first:last] if line.kind in telling):
            pairs = [pair for pair in pairs if pair[1].stage == line.fields["stage"]] or pairs
            if line.kind == "preempted":
                return [pair for pair in pairs if not pair[0].is_post] or pairs
        lasts = [pair for pair in pairs if self._is_on_last_hold(pair[0])]
        ending = [pair for pair in lasts if 0 <= pair[0].end_ms - release.at_ms <= _ASSEMBLY_MS]
        if ending:
            return ending
        pairs = [pair for pair in pairs if pair not in lasts] or pairs
        # While a PoSt has priority, only it can go on to another stage.
        if any(batch.is_post for batch, _ in pairs):
            following = (line for line in lines[last + 1 : last + _NEXT_LINES] if _is_a_move(line))
            goes_on = next((line.kind == "stage_start" for line in following), True)
            pairs = [pair for pair in pairs if pair[0].is_post == goes_on] or pairs
        return pairs

    def _released(self, line: Line) -> Batch | None:
        path = line.fields["path"]
        pairs = self._open(line, lambda hold: path in hold.paths)
        pairs = pairs or self._open(line, lambda hold: hold.first.kind != "stage_start")
        if not pairs and self._log.lines[0].seq < line.seq and any(b.holds for b in self._own(line)):
            return None
        batch, hold = self._hold(line, pairs[:1])
        if path in hold.paths:
            hold.paths.remove(path)
        if not hold.paths:
            hold.end_ms, hold.is_released = line.at_ms, True
        return batch

    def _setting_up(self, line: Line) -> list[_Pair]:
        pairs = self._open(line, lambda hold: hold.ready is None)
        return [pair for pair in pairs if pair[1].paths] or pairs

    def _framework(self, line: Line) -> Batch | None:
        """In these versions it follows the grant, and so dates it at INFO."""
        if self._log.version not in ((0, 17), (0, 18), (0, 21)) or self._releases:
            return None
        pairs = self._setting_up(line)
        if any(hold.granted_ms is not None for _, hold in pairs):
            return None  # one line for each card
        batch, hold = self._hold(line, pairs)
        hold.granted_ms = line.at_ms
        return batch

    def _ready(self, line: Line) -> Batch:
        pairs = self._setting_up(line)
        if not pairs:  # a fork's threads
            pairs = self._open(line, lambda hold: hold.ready and line.at_ms - hold.ready.at_ms < 1000)
        elif len(pairs) > 1 and not self._releases and not self._log.locks_after_setup:
            _mark_rivals([batch for batch, _ in pairs])
            pairs = self._likely_workers(line, pairs)
        batch, hold = self._hold(line, pairs[:1] if self._log.locks_after_setup else pairs)
        if not self._releases and hold.granted_ms is None:
            for _, other in self._open(
                line._replace(fields={}), lambda h: h.granted_ms is not None and not h.ready
            ):
                hold.granted_ms, other.granted_ms = other.granted_ms, None
        hold.stage, hold.ready = line.fields["stage"], hold.ready or line
        return batch

    def _likely_workers(self, ready: Line, pairs: list[_Pair]) -> list[_Pair]:
        """Without lock lines, the holder shows by its next line: it ends, gives way or goes on."""
        lines = self._log.lines
        for line in islice(lines, bisect_right(lines, ready.seq, key=lambda line: line.seq), None):
            if ending := [pair for pair in pairs if pair[0].end is line and self._is_on_last_hold(pair[0])]:
                return ending
            if line.kind == "preempted":
                return [pair for pair in pairs if not pair[0].is_post] or pairs
            if line.kind == "stage_start" and line.fields["stage"] == "Multiexp":
                break
        return [pair for pair in pairs if not self._is_on_last_hold(pair[0])] or pairs

    def _failed(self, line: Line) -> Batch:
        """It follows the release."""
        pairs = [
            (batch, hold)
            for batch in self._own(line)
            for hold in batch.holds[-16:]
            if hold.stage == line.fields["stage"] and not hold.ready and not hold.has_failed
        ]
        batch, hold = self._hold(line, [pair for pair in pairs if pair[1].is_released][-1:] or pairs[:1])
        hold.has_failed = True
        hold.end_ms = line.at_ms if hold.end_ms is None else hold.end_ms
        return batch

    def _working(self, line: Line) -> _Pair:
        pairs = self._open(line, lambda hold: hold.ready or hold.first.kind != "stage_start")
        pairs = [pair for pair in pairs if pair[1].paths] or pairs
        return self._hold(line, sorted(pairs, key=lambda pair: (pair[1].ready or pair[1].first).seq)[:1])

    def _fallback(self, line: Line) -> Batch:
        return self._working(line)[0]

    def _preempted(self, line: Line) -> Batch:
        batch, hold = self._working(line)
        hold.was_preempted = True
        if not hold.paths:
            hold.end_ms = line.at_ms
        return batch


def _entry_ms(batch: Batch) -> float:
    return batch.first_ms if batch.timer_ms is None else batch.timer_ms


def _has_priority(batch: Batch) -> bool:
    return batch.is_post and batch.end is not None and (len(batch.priority_ms) == 2 or bool(batch.holds))


def _is_a_move(line: Line) -> bool:
    return line.kind in ("stage_start", "batch_proved") or line.fields.get("edge") == "released"


def _mark_rivals(batches: list[Batch]) -> None:
    if len(set(batches)) > 1:
        for batch in batches:
            batch.is_guessed = True


def _take_turns(log: RunLog, batches: list[Batch]) -> None:
    """Where no line dates a wait, it is taken to last until the batch before has left the GPU."""
    if log.is_supraseal:
        left_ms = -inf
        for batch in sorted((batch for batch in batches if batch.end), key=lambda batch: batch.end_ms):
            if batch.timer_ms is not None and batch.timer_ms < left_ms:
                batch.turn_ms = (batch.timer_ms, left_ms)
            left_ms = batch.end_ms
        return
    turns = [
        (h.ready.seq, b, h, h.ready.at_ms)
        for b in batches
        for h in b.holds
        if h.ready and h.granted_ms is None
    ]
    holder, left_ms = None, -inf
    for _, batch, hold, ready_ms in sorted(turns, key=lambda turn: turn[0]):
        if holder is not batch and hold.first.at_ms < left_ms < (inf if hold.end_ms is None else hold.end_ms):
            hold.turn_ms = left_ms if log.locks_after_setup else min(left_ms, ready_ms)
            _mark_rivals([batch, holder] if holder and log.locks_after_setup else [])
        if hold.end_ms is not None:
            holder, left_ms = batch, hold.end_ms
