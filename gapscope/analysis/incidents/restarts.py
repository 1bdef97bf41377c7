"""Crash loops: the prover dies soon after it starts, again and again."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from typing import NamedTuple

from gapscope.analysis.rules import RuleContext
from gapscope.model.actions import remedy
from gapscope.model.incident import Incident
from gapscope.util.text import counted, duration

_LEAST_DEATHS = 3
_SHORT_LIFE = timedelta(minutes=30)
_PROMPT_MS = 120_000  # a service manager starts a dead prover again within this


class Start(NamedTuple):
    """One start of the prover, up to the next. Starts that did no work belong to the run that follows."""

    time: datetime
    seq: int
    is_stopped: bool  # it logged an orderly stop
    calls: int  # that it finished
    is_busy: bool  # its lines end with work in hand


class CrashLoop(NamedTuple):
    starts: Sequence[Start]  # those that died, and the one after them
    is_last: bool  # no start follows these


def crash_loops(starts: Sequence[Start]) -> Iterator[CrashLoop]:
    """A kill may log nothing, so a start that finished a call and was idle at its end counts as stopped."""

    def died(row: int) -> bool:
        start = starts[row]
        is_short = timedelta(0) <= starts[row + 1].time - start.time < _SHORT_LIFE
        return is_short and not start.is_stopped and (start.is_busy or not start.calls)

    for is_dead, group in groupby(range(len(starts) - 1), died):
        if is_dead and len(rows := list(group)) >= _LEAST_DEATHS:
            yield CrashLoop(starts[rows[0] : rows[-1] + 2], rows[-1] + 2 == len(starts))


def crash_loop_incident(context: RuleContext, loop: CrashLoop, now_ms: float) -> Incident:
    """On the clock of the run in which the loop ends, so it may begin before 0."""
    run, (*dead, last) = context.run, loop.starts
    epoch = run.setup.epoch or last.time
    at_ms = [(start.time - epoch).total_seconds() * 1000 for start in loop.starts]
    lives_ms = sorted(after - before for before, after in pairwise(at_ms))
    usual_life_ms, calls = lives_ms[len(lives_ms) // 2], sum(start.calls for start in dead)
    has_outlived = now_ms - at_ms[-1] > max(2 * lives_ms[-1], _PROMPT_MS)
    has_recovered = last.is_stopped or has_outlived or (last.calls and not calls)
    # Restarts with no work in hand, minutes apart, may be an operator's.
    is_crashing = usual_life_ms < _PROMPT_MS or any(start.is_busy for start in dead)
    return Incident(
        kind="failures",
        finding="crash-loop",
        run=run.number,
        epoch=run.setup.epoch,
        start_at_ms=at_ms[0],
        last_at_ms=at_ms[-1],
        is_open=loop.is_last and is_crashing and not has_recovered,
        what=f"the prover started again {len(dead):,} times without an orderly stop, about every "
        f"{duration(usual_life_ms)}",
        details=(f"Between those starts it finished {counted(calls, 'call') if calls else 'no call'}.",),
        remedies=(remedy("find-what-kills"),),
        instances=context.instances([("a start after a crash", None, None, s.seq) for s in loop.starts[1:6]]),
        counts={"restarts": len(dead)},
        restarts_at_ms=tuple(at_ms[1:]),
    )
