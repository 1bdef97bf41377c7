"""Giving each line of the native prover's GPU stages to a batch, where only one can have printed it.

    to 0.19, 0.21, from 0.25    available   asked  granted   set-up   ready    work   released
    0.20, 0.22 to 0.24          available   set-up   ready   asked  granted    work   released

At INFO only `available` and `ready` are printed, and a stage ends at its batch's next line. Once a line fits
several batches, they are mixed, as is any that joins them. For those only the GPU's timeline is known.
"""

from collections import defaultdict
from collections.abc import Callable
from math import inf

from gapscope.adapters.bellperson.batches import LONGEST_SILENCE_MS, Batch, Hold
from gapscope.adapters.bellperson.lines import Line, RunLog, by_seq

_MOST_THREADS = 16  # a fork runs one stage of a batch in ten
_Pair = tuple[Batch, Hold]
_Reader = Callable[[Line, list[Batch]], Batch | None]


def add_holds(log: RunLog, batches: list[Batch]) -> list[Batch]:
    """Returns a new batch for lines that fit none, as at the start of a log."""
    stitcher = _Stitcher(log, batches)
    stitcher.read()
    batches = batches + stitcher.strays
    for batch in batches:
        batch.lines.sort(key=by_seq)
        for hold in batch.holds:
            if hold.end_ms is None and batch.end:
                hold.end_ms = batch.end_ms
    if log.has_one_lock and log.is_supraseal:
        _queue_for_supraseal(batches)
    elif log.has_one_lock:
        _take_turns(log, batches)
    for batch in batches:
        if batch.is_mixed:
            batch.holds.clear()
    return stitcher.strays


class _Stitcher:
    def __init__(self, log: RunLog, batches: list[Batch]) -> None:
        self._log, self.strays = log, list[Batch]()
        # A batch with no timer line may be in the prover from its start.
        coming = [b for b in batches if b.timer_ms is not None or not log.of("proof_timer")]
        self._coming = sorted(coming, key=_entry_ms)[::-1]
        self._live = list[Batch]()  # in order of entering, so any that are mixed come first
        self._by_task = defaultdict[str | None, list[Batch]](list)
        # The live batches stay the same up to this moment and this line.
        self._same_until_ms = self._same_until_seq = -inf
        self._has_lock_lines = bool(log.of("lock_edge"))
        self._multiexps = 2 if log.version and log.version >= (0, 23) else 1

    def read(self) -> None:
        readers: dict[str, _Reader] = {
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
            if (reader := readers.get(line.kind)) is None:
                continue
            if line.at_ms >= self._same_until_ms or line.seq >= self._same_until_seq:
                self._advance(line)
            own = self._by_task[line.task]
            if line.thread:
                own = [batch for batch in own if batch.thread == line.thread] or own
            if own and own[0].is_mixed and line.kind != "priority_lock":
                _mix(own)
            elif batch := reader(line, own):
                batch.lines.append(line)

    def _advance(self, line: Line) -> None:
        while self._coming and _entry_ms(self._coming[-1]) <= line.at_ms:
            self._live.append(self._coming.pop())
        self._live = [b for b in self._live if b.gone_seq > line.seq and line.at_ms <= _silent_at_ms(b)]
        self._by_task.clear()
        for batch in self._live:
            self._by_task[batch.task].append(batch)
        entry_ms = _entry_ms(self._coming[-1]) if self._coming else inf
        self._same_until_ms = min([entry_ms, *map(_silent_at_ms, self._live)])
        self._same_until_seq = min([inf, *(batch.gone_seq for batch in self._live)])

    def _only(self, line: Line, own: list[Batch], fitting: list[Batch]) -> Batch | None:
        """The one batch that fits, or else the one that there is."""
        fitting = fitting or own
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            _mix(own)
            return None
        self.strays.append(batch := Batch(line.task, line.thread))
        self._live.append(batch)
        self._same_until_ms = line.at_ms
        return batch

    def _hold(self, line: Line, own: list[Batch], pairs: list[_Pair]) -> _Pair | None:
        """Where none fits, the log lacks the stage's start. A fork has several holds in one batch."""
        if len(pairs) == 1:
            return pairs[0]
        if (batch := self._only(line, own, list(dict.fromkeys(batch for batch, _ in pairs)))) is None:
            return None
        if pairs:
            return pairs[0]
        batch.holds.append(Hold(line.fields.get("stage"), line))
        return batch, batch.holds[-1]

    def _priority(self, line: Line, own: list[Batch]) -> Batch | None:
        count = 0 if line.fields["edge"] == "Acquiring" else 1
        fitting = [batch for batch in own if len(batch.priority_ms) == count and not batch.holds]
        fitting = [batch for batch in fitting if batch.is_post] or [b for b in fitting if not b.proof_kind]
        if not fitting:
            return None
        # It is asked for directly after synthesis, and whoever gets it keeps it to the end.
        batch = min(fitting, key=lambda b: b.end_ms) if count else max(fitting, key=_entry_ms)
        batch.priority_ms.append(line.at_ms)
        return batch

    def _available(self, line: Line, own: list[Batch]) -> Batch | None:
        stage, fitting = line.fields["stage"], own
        if len(own) > 1:
            fitting = [batch for batch in own if self._is_due(batch, stage)]
            if not self._log.is_curio:
                fitting = [batch for batch in fitting if _has_priority(batch)] or fitting
        if (batch := self._only(line, own, fitting)) is None:
            return None
        for hold in batch.holds[-_MOST_THREADS:]:
            if hold.end_ms is None and not hold.paths and (hold.ready or not self._has_lock_lines):
                hold.end_ms = line.at_ms
                # From 0.25 a kernel that fails to load for the FFT says nothing.
                hold.has_failed |= hold.ready is None and (self._log.version or (0,)) >= (0, 25)
        batch.holds.append(Hold(stage, line))
        return batch

    def _is_due(self, batch: Batch, stage: str) -> bool:
        """Whether this stage can be the batch's next, and nothing shows it still at the one before."""
        if not batch.holds:
            is_cut = batch.lines[0].kind == "batch_proved"  # its earlier stages precede the log
            return (stage == "FFT" or is_cut) and len(batch.priority_ms) != 1
        last = batch.holds[-1]
        if last.was_preempted or last.has_failed:
            return stage == last.stage or (last.has_failed and stage == "Multiexp")
        is_done = last.end_ms is not None or bool(
            last.ready and not last.paths and (last.asked_ms is None or not self._log.has_one_lock)
        )
        whole = [h for h in batch.holds if h.stage == "Multiexp" and not (h.was_preempted or h.has_failed)]
        return is_done and stage == "Multiexp" and len(whole) < self._multiexps

    def _asked(self, line: Line, own: list[Batch]) -> Batch | None:
        pairs = [pair for pair in _open(own) if pair[1].asked_ms is None]
        if not pairs and not self._log.has_one_lock:
            return None  # the same stage tries another card
        if self._log.locks_after_setup:
            pairs = [pair for pair in pairs if pair[1].ready] or pairs
        if (pair := self._hold(line, own, pairs)) is None:
            return None
        pair[1].asked_ms = line.at_ms
        return pair[0]

    def _lock_edge(self, line: Line, own: list[Batch]) -> Batch | None:
        return self._granted(line, own) if line.fields["edge"] == "acquired" else self._released(line, own)

    def _granted(self, line: Line, own: list[Batch]) -> Batch | None:
        has_one_lock = self._log.has_one_lock  # if not, a stage may lock several cards before its set-up ends
        pairs = [
            (batch, hold)
            for batch, hold in _open(own)
            if hold.asked_ms is not None and not (hold.paths if has_one_lock else hold.ready)
        ]
        if (pair := self._hold(line, own, pairs)) is None:
            return None
        batch, hold = pair
        hold.paths.append(line.fields["path"])
        if hold.granted_ms is None:
            hold.granted_ms = line.at_ms
            hold.asked_ms = line.at_ms if hold.asked_ms is None else hold.asked_ms
        return batch

    def _released(self, line: Line, own: list[Batch]) -> Batch | None:
        path, holds = line.fields["path"], _open(own)
        pairs = [pair for pair in holds if path in pair[1].paths]
        if len(pairs) > 1:  # the next holder can print its grant first
            pairs = [min(pairs, key=lambda pair: pair[1].granted_ms or 0)]
        pairs = pairs or [pair for pair in holds if pair[1].first.kind != "stage_start"]
        if not pairs and any(batch.holds for batch in own):
            return None
        if (pair := self._hold(line, own, pairs)) is None:
            return None
        batch, hold = pair
        if path in hold.paths:
            hold.paths.remove(path)
        if not hold.paths:
            hold.end_ms, hold.is_released = line.at_ms, True
        return batch

    def _framework(self, line: Line, own: list[Batch]) -> Batch | None:
        """In these versions it follows the grant, and so dates it at INFO."""
        if self._log.version not in ((0, 17), (0, 18), (0, 21)) or self._has_lock_lines:
            return None
        pairs = _setting_up(own, None)
        if any(hold.granted_ms is not None for _, hold in pairs):
            return None  # one line for each card
        if (pair := self._hold(line, own, pairs)) is None:
            return None
        pair[1].granted_ms = line.at_ms
        return pair[0]

    def _ready(self, line: Line, own: list[Batch]) -> Batch | None:
        stage = line.fields["stage"]
        pairs = _setting_up(own, stage) or [  # a fork's threads
            pair for pair in _open(own, stage) if pair[1].ready and line.at_ms - pair[1].ready.at_ms < 1000
        ]
        if (pair := self._hold(line, own, pairs)) is None:
            return None
        batch, hold = pair
        hold.stage, hold.ready = stage, hold.ready or line
        return batch

    def _failed(self, line: Line, own: list[Batch]) -> Batch | None:
        """It follows the release."""
        pairs = [
            (batch, hold)
            for batch in own
            for hold in batch.holds[-_MOST_THREADS:]
            if hold.stage == line.fields["stage"] and not hold.ready and not hold.has_failed
        ]
        if (pair := self._hold(line, own, [p for p in pairs if p[1].is_released][-1:] or pairs)) is None:
            return None
        batch, hold = pair
        hold.has_failed = True
        hold.end_ms = line.at_ms if hold.end_ms is None else hold.end_ms
        return batch

    def _fallback(self, line: Line, own: list[Batch]) -> Batch | None:
        pair = self._hold(line, own, _working(own, line.fields["stage"]))
        return pair[0] if pair else None

    def _preempted(self, line: Line, own: list[Batch]) -> Batch | None:
        pairs = [pair for pair in _working(own, line.fields["stage"]) if not pair[0].is_post]
        if (pair := self._hold(line, own, pairs)) is None:
            return None
        batch, hold = pair
        hold.was_preempted = True
        if not hold.paths:
            hold.end_ms = line.at_ms
        return batch


def _open(batches: list[Batch], stage: str | None = None) -> list[_Pair]:
    return [
        (batch, hold)
        for batch in batches
        for hold in batch.holds[-_MOST_THREADS:]
        if hold.end_ms is None and (stage is None or hold.stage in (None, stage))
    ]


def _setting_up(batches: list[Batch], stage: str | None) -> list[_Pair]:
    return _with_the_lock([pair for pair in _open(batches, stage) if pair[1].ready is None])


def _working(batches: list[Batch], stage: str) -> list[_Pair]:
    return _with_the_lock(
        [pair for pair in _open(batches, stage) if pair[1].ready or pair[1].first.kind != "stage_start"]
    )


def _with_the_lock(pairs: list[_Pair]) -> list[_Pair]:
    return [pair for pair in pairs if pair[1].paths] or pairs


def _mix(batches: list[Batch]) -> None:
    for batch in batches:
        batch.is_mixed = True


def _entry_ms(batch: Batch) -> float:
    return batch.first_ms if batch.timer_ms is None else batch.timer_ms


def _silent_at_ms(batch: Batch) -> float:
    return inf if batch.end or not batch.lines else batch.lines[-1].at_ms + LONGEST_SILENCE_MS


def _has_priority(batch: Batch) -> bool:
    return batch.is_post and (len(batch.priority_ms) == 2 or bool(batch.holds))


def _queue_for_supraseal(batches: list[Batch]) -> None:
    """A process proves one batch at a time, so each waits until the one before has left."""
    left_ms = -inf
    for batch in sorted((batch for batch in batches if batch.end), key=lambda batch: batch.end_ms):
        if batch.timer_ms is not None and batch.timer_ms < left_ms:
            batch.turn_ms = (batch.timer_ms, left_ms)
        left_ms = batch.end_ms


def _take_turns(log: RunLog, batches: list[Batch]) -> None:
    """Where no line dates a wait, it lasts until the batch before has left the GPU."""
    turns = [
        (hold.ready, batch, hold)
        for batch in batches
        if not batch.is_mixed
        for hold in batch.holds
        if hold.ready and hold.granted_ms is None
    ]
    holder, left_ms = None, -inf
    for ready, batch, hold in sorted(turns, key=lambda turn: turn[0].seq):
        if holder and holder is not batch and hold.first.at_ms < left_ms:
            if not log.locks_after_setup:
                hold.turn_ms = min(left_ms, ready.at_ms)
            elif hold.end_ms is None or left_ms < hold.end_ms:
                hold.turn_ms = left_ms
            else:  # the lock changed hands with no line
                _mix([batch, holder])
        if hold.end_ms is not None:
            holder, left_ms = batch, hold.end_ms
