"""Batches: the trips through the prover, outlined from their own lines.

No line names its batch. But `synthesis time` and `prover time` point back to the lines that started them,
so the outline survives when proofs run side by side.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from math import inf

from gapscope.adapters.bellperson.lines import Line, RunLog, by_seq

_POINTS_BACK_MS = 250  # seen: 3 ms. Curio stamps a line when it reads it.
LONGEST_SILENCE_MS = 3_600_000  # after which no more lines are looked for from a batch with no end


@dataclass(eq=False, slots=True)
class Hold:
    """One stage's turn on the GPU. A moment is None where no line gives it."""

    stage: str | None  # FFT or Multiexp
    first: Line
    asked_ms: float | None = None
    granted_ms: float | None = None
    ready: Line | None = None  # set-up ends
    end_ms: float | None = None
    is_released: bool = False  # a line gives the end; otherwise it is the batch's next line
    has_failed: bool = False  # there is no kernel
    was_preempted: bool = False
    paths: list[str | None] = field(default_factory=list)  # of the locks that it has now
    turn_ms: float | None = None  # without lock lines: when the holder before it left


@dataclass(eq=False, slots=True)
class Batch:
    task: str | None
    thread: str | None
    start: Line | None = None
    start_ms: float | None = None
    timer_ms: float | None = None  # synthesis ends
    end: Line | None = None
    synthesis_ms: float | None = None
    lines: list[Line] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    priority_ms: list[float] = field(default_factory=list)  # asked for, then granted
    turn_ms: tuple[float, float] | None = None  # SupraSeal's wait for the batch before it
    proof_kind: str | None = None
    rivals: list["Batch"] = field(default_factory=list)  # before 0.17: those whose start may be its own
    gone_seq: float = inf  # its end, or the line that shows that it has died
    is_mixed: bool = False  # nothing tells its GPU stages from another batch's, so it has no holds

    @property
    def end_ms(self) -> float:
        return self.end.at_ms if self.end else inf

    @property
    def first_ms(self) -> float:
        if self.start_ms is not None:
            return self.start_ms
        return self.lines[0].at_ms if self.timer_ms is None else self.timer_ms

    @property
    def last_ms(self) -> float:
        return self.lines[-1].at_ms

    @property
    def is_post(self) -> bool:
        return bool(self.priority_ms) or self.proof_kind in ("window-post", "winning-post")


def outline_batches(log: RunLog, restart_seqs: list[int]) -> list[Batch]:
    """In order of their start."""
    slack_ms = 1000 + _POINTS_BACK_MS if log.has_whole_seconds else _POINTS_BACK_MS
    batches = [
        Batch(each.task, each.thread, each, each.at_ms, lines=[each]) for each in log.of("batch_start")
    ]
    starts, timers = _Unclaimed(log.of("batch_start")), _Unclaimed(log.of("proof_timer"))
    by_start = {batch.lines[0].seq: batch for batch in batches}
    by_timer = dict[int, Batch]()

    def new(line: Line) -> Batch:
        batches.append(Batch(line.task, line.thread))
        return batches[-1]

    for line in log.of("batch_synthesised"):
        took_ms = line.fields["took_ms"] or 0.0
        start = starts.claim(line, line.at_ms - took_ms, slack_ms)
        batch = by_start[start.seq] if start else new(line)
        batch.lines.append(line)
        batch.synthesis_ms, batch.timer_ms = took_ms, line.at_ms
        if start is None:
            batch.start_ms = max(line.at_ms - took_ms, 0)
        if timer := timers.claim(line, line.at_ms, slack_ms, after_seq=line.seq):
            by_timer[timer.seq] = batch
    _pair_by_order(starts.left(), timers.left(), by_start, by_timer, restart_seqs)
    for timer in log.of("proof_timer"):
        batch = by_timer[timer.seq] = by_timer.get(timer.seq) or new(timer)
        batch.lines.append(timer)
        batch.timer_ms = timer.at_ms
        if batch.synthesis_ms is None and batch.start_ms is not None:
            batch.synthesis_ms = timer.at_ms - batch.start_ms

    timers = _Unclaimed(log.of("proof_timer"))
    untimed = [batch for batch in batches if batch.timer_ms is None]
    for line in log.of("batch_proved"):
        timer_ms = max(line.at_ms - (line.fields["took_ms"] or 0.0), 0)
        if timer := timers.claim(line, timer_ms, slack_ms):
            batch = by_timer[timer.seq]
        elif early := [b for b in untimed if b.task == line.task and b.first_ms <= timer_ms + slack_ms]:
            batch = early[-1]  # the oldest versions print no timer line
            untimed.remove(batch)
            batch.timer_ms = max(timer_ms, batch.first_ms)
        else:
            batch = new(line)
            batch.timer_ms = timer_ms
        batch.end, batch.gone_seq = line, line.seq
        batch.lines.append(line)
        if log.has_whole_seconds:
            _sharpen(batch, timer_ms)
    for batch in batches:
        batch.lines.sort(key=by_seq)
    return sorted(batches, key=lambda batch: batch.first_ms)


def _sharpen(batch: Batch, timer_ms: float) -> None:
    """Where stamps are whole seconds, the durations are finer."""
    batch.timer_ms = timer_ms
    if batch.start_ms is not None:
        batch.start_ms = max(timer_ms - (batch.synthesis_ms or 0), 0)


def _pair_by_order(
    starts: list[Line],
    timers: list[Line],
    by_start: dict[int, Batch],
    by_timer: dict[int, Batch],
    restart_seqs: list[int],
) -> None:
    """Before 0.17 no duration ties a timer to its start. The latest counts, so a dead one shifts none."""
    waiting = list[Line]()
    for line in sorted(starts + timers, key=by_seq):
        if line.kind == "batch_start":
            waiting.append(line)
            continue
        process = bisect_right(restart_seqs, line.seq)
        waiting = [
            start
            for start in waiting
            if line.at_ms - start.at_ms <= LONGEST_SILENCE_MS
            and bisect_right(restart_seqs, start.seq) == process
        ]
        own = [start for start in waiting if start.task == line.task]
        if own := [start for start in own if line.thread and start.thread == line.thread] or own:
            waiting.remove(own[-1])
            batch = by_timer[line.seq] = by_start[own[-1].seq]
            for start in own[:-1]:
                batch.rivals.append(by_start[start.seq])
                by_start[start.seq].rivals.append(batch)


def swap_starts(a: Batch, b: Batch) -> bool:
    """Mends a wrong pairing by order, unless a duration ties either start to its timer."""
    if not (a.start and b.start and a.timer_ms and b.timer_ms):
        return False
    is_tied = any(line.kind == "batch_synthesised" for line in a.lines + b.lines)
    if is_tied or a.start.at_ms > b.timer_ms or b.start.at_ms > a.timer_ms:
        return False
    for batch, start, timer_ms in ((a, b.start, a.timer_ms), (b, a.start, b.timer_ms)):
        batch.start = batch.lines[0] = start
        batch.start_ms, batch.synthesis_ms = start.at_ms, timer_ms - start.at_ms
    return True


class _Unclaimed:
    def __init__(self, lines: list[Line]) -> None:
        self._lines, self._at_ms = lines, [line.at_ms for line in lines]
        self._claimed = set[int]()

    def claim(self, by: Line, at_ms: float, slack_ms: float, after_seq: int | None = None) -> Line | None:
        """The nearest in time that lies before `by`, or else after `after_seq`."""
        near = self._lines[
            bisect_left(self._at_ms, at_ms - slack_ms) : bisect_right(self._at_ms, at_ms + slack_ms)
        ]
        free = [
            line
            for line in near
            if line.seq not in self._claimed
            and line.task == by.task
            and (line.seq < by.seq if after_seq is None else line.seq > after_seq)
        ]
        if not free:
            return None
        if len(free) > 1:
            free.sort(key=lambda line: (line.thread != by.thread, abs(line.at_ms - at_ms)))
        self._claimed.add(free[0].seq)
        return free[0]

    def left(self) -> list[Line]:
        return [line for line in self._lines if line.seq not in self._claimed]
