"""Which of a log's runs lie in the recent past. Only those are built, so older restarts cost nothing."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gapscope.analysis import Analysis
from gapscope.evidence.sources import Evidence
from gapscope.model.actions import Remedy
from gapscope.model.findings import Finding
from gapscope.model.incident import Incident
from gapscope.model.run import Run, zero_ms

_MOST_LOOPING_RUNS = 4  # of a crash loop, whose other runs would cost much and say the same


class JudgedRun(Protocol):
    """A whole run, with no selection."""

    @property
    def run(self) -> Run: ...

    @property
    def evidence(self) -> Evidence: ...

    def is_superseded(self) -> bool:
        """Whether its process started again later. Asking does not build the Run."""

    def incidents_at(self, now_ms: float) -> list[Incident]: ...

    def alarms(self, analysis: Analysis) -> list[Finding]: ...

    def why_late(self, job_id: str) -> tuple[str, Remedy] | None: ...

    def loop_starts(self) -> int:
        """The starts in the crash loop that ends with this run, if one does."""


class RecentRuns(NamedTuple):
    runs: list[tuple[JudgedRun, float]]  # in the log's order, each with the present on its own clock
    is_whole: bool  # none of a crash loop's was left out


def recent_runs(judged: Sequence[JudgedRun], now_ms: float, last_ms: float) -> RecentRuns:
    """Those with a line in the recent past, and those under way. `now_ms` is on the last one's clock."""
    found, is_whole = list[tuple[JudgedRun, float]](), True
    later: Run | None = None
    is_done, looping = False, 0  # with this process; and its runs since the end of a long crash loop
    for each in reversed(judged):
        if not each.is_superseded():
            is_done, looping = False, 0
        if is_done:
            continue
        run = each.run
        now_ms -= zero_ms([run, later]) if later else 0
        later = run
        if now_ms < 0:
            continue
        if found and run.is_over and run.last_line_at_ms < now_ms - last_ms:
            is_done = True
        elif looping >= _MOST_LOOPING_RUNS:
            is_done, is_whole = True, False
        else:
            found.append((each, now_ms))
            if looping or each.loop_starts() > 2 * _MOST_LOOPING_RUNS:
                looping += 1
    return RecentRuns(found[::-1], is_whole)


def log_end_ms(judged: Sequence[JudgedRun]) -> float:
    """On the last run's clock. Where provers run side by side, any of them may have the last line."""
    last = judged[-1].run
    dated = [each.run for each in judged if not each.is_superseded() and each.run.setup.epoch]
    ends_ms = [zero_ms([run, last]) + run.last_line_at_ms for run in dated if last.setup.epoch]
    return max([last.last_line_at_ms, *ends_ms])
