"""Batches: the trips through the prover, outlined from their own lines.

No line names its batch. But `synthesis time` and `prover time` point back to the lines that started them,
so the outline survives when proofs run side by side.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from math import inf

from gapscope.adapters.bellperson.lines import Line, RunLog

_POINTS_BACK_MS = 250  # seen: 3 ms. Curio stamps a line when it reads it.
LONGEST_SILENCE_MS = 3_600_000  # after which a proof with no end is taken to have died


@dataclass(eq=False)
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


@dataclass(eq=False)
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
    is_guessed: bool = False  # another batch could have printed some of its lines

    @property
    def end_ms(self) -> float:
        return self.end.at_ms if self.end else inf

    @property
    def first_ms(self) -> float:
        return next(at for at in (self.start_ms, self.timer_ms, self.lines[0].at_ms) if at is not None)

    @property
    def last_ms(self) -> float:
        return self.lines[-1].at_ms

    @property
    def is_post(self) -> bool:
        return bool(self.priority_ms) or self.proof_kind in ("window-post", "winning-post")


def outline_batches(log: RunLog, restarts_ms: list[float]) -> list[Batch]:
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
    _pair_by_order(starts.left(), timers.left(), by_start, by_timer, restarts_ms, log)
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
        batch.end = line
        batch.lines.append(line)
        if log.has_whole_seconds:
            _sharpen(batch, timer_ms)
    for batch in batches:
        batch.lines.sort(key=lambda line: line.seq)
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
    restarts_ms: list[float],
    log: RunLog,
) -> None:
    """Before 0.17 no duration ties a timer to its start. The oldest fits, or a new WinningPoSt's."""
    winning_ms = [
        line.at_ms for line in log.of("parameters_sought") if line.fields["circuit_id"].startswith("WINNING")
    ]
    waiting = list[Line]()
    for line in sorted(starts + timers, key=lambda line: line.seq):
        if line.kind == "batch_start":
            waiting.append(line)
            continue
        waiting = [start for start in waiting if may_be_alive(start.at_ms, line.at_ms, restarts_ms)]
        if own := [start for start in waiting if start.task == line.task]:
            is_winning = bisect_right(winning_ms, own[-1].at_ms) > bisect_left(winning_ms, line.at_ms - 5000)
            start = own[-1] if is_winning else own[0]
            waiting.remove(start)
            by_timer[line.seq] = by_start[start.seq]
            for rival in own if len(own) > 1 else ():
                by_start[rival.seq].is_guessed = True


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


def may_be_alive(last_ms: float, now_ms: float, restarts_ms: list[float]) -> bool:
    """Whether a proof that last printed at one moment may still run at another."""
    has_restarted = bisect_right(restarts_ms, now_ms) > bisect_right(restarts_ms, last_ms)
    return not has_restarted and now_ms - last_ms <= LONGEST_SILENCE_MS


def find_restarts(log: RunLog) -> list[float]:
    """A process keeps its parameters, so one that loads them again is new. Curio's children always are."""
    held, restarts_ms = set[str](), []
    loading = set[str]()
    for line in sorted(log.of("parameters_sought") + log.of("parameters_read"), key=lambda line: line.seq):
        if line.kind == "parameters_read":
            held |= loading
            loading = set()
        elif line.fields["outcome"] == "found":
            held.add(line.fields["circuit_id"])
        else:
            if line.fields["circuit_id"] in held and line.task is None:
                restarts_ms.append(line.at_ms)
                held = set()
            loading.add(line.fields["circuit_id"])
    return restarts_ms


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
        best = min(free, key=lambda line: (line.thread != by.thread, abs(line.at_ms - at_ms)), default=None)
        if best:
            self._claimed.add(best.seq)
        return best

    def left(self) -> list[Line]:
        return [line for line in self._lines if line.seq not in self._claimed]
