"""An incident: a stretch of a run in which something went wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from gapscope.model.actions import Remedy
from gapscope.model.findings import FindingType, Instance, finding_types
from gapscope.util.text import clock, duration

Kind = Literal["slowdown", "stall", "failures"]
_LABELS = {"stall": "Stall", "failures": "Failure", "slowdown": "Slowdown"}  # the gravest first
_SHORT_MS = 10 * 60_000  # a shorter incident is dated to the second


@dataclass(frozen=True, kw_only=True)
class Incident:
    """`counts` has, by finding:

    stalled                    waiting_jobs, stuck_calls, working_gpus (that went on finishing calls)
    failed-proofs, lost-jobs   errors, failed_jobs, lost_jobs, complete_jobs (that finished meanwhile)
    killed, not-running        the same
    crash-loop                 restarts
    any slowdown               calls
    """

    kind: Kind
    finding: str | None  # the id that explains it; None if no rule does
    run: int
    epoch: datetime | None  # UTC at 0 ms
    zone: str = "UTC"  # or "local time", where the log gives no zone
    start_at_ms: float
    last_at_ms: float  # its end, or if it is open the last moment at which it is known to have held
    is_open: bool  # it lasts to the log's end
    what: str  # a clause, without the time
    details: tuple[str, ...] = ()  # sentences, the most telling first
    remedies: tuple[Remedy, ...] = ()
    instances: tuple[Instance, ...] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    job_ids: tuple[str, ...] = ()  # those that failed, were lost or waited
    restarts_at_ms: tuple[float, ...] = ()  # of a crash loop
    stuck_calls: tuple[int, ...] = ()  # rows of the run's calls; one that holds the lock comes first
    gpus: tuple[int, ...] = ()  # empty if it is about none in particular
    slower_by: float | None = None  # a slowdown's time as a multiple of the normal

    @property
    def end_at_ms(self) -> float | None:
        return None if self.is_open else self.last_at_ms

    @property
    def duration_ms(self) -> float:
        return self.last_at_ms - self.start_at_ms

    @property
    def type(self) -> FindingType:
        return finding_types()[self.finding or self.kind]

    @property
    def label(self) -> str:
        return self.type.label or _LABELS[self.kind]

    @property
    def gravity(self) -> tuple[object, ...]:
        """Greater for the incident to tell first."""
        return self.is_open, self.finding == "crash-loop", -list(_LABELS).index(self.kind), self.duration_ms

    def utc(self, at_ms: float | None) -> datetime | None:
        return None if self.epoch is None or at_ms is None else self.epoch + timedelta(milliseconds=at_ms)

    @property
    def when(self) -> str:
        """Such as `2026-03-13 18:00 to 19:30 UTC`, or `Since 1h02m03s` where the log has no timestamps."""
        first, last = self.utc(self.start_at_ms), self.utc(self.last_at_ms)
        if first and last:
            time = "%H:%M:%S" if self.duration_ms < _SHORT_MS else "%H:%M"
            is_one_day = first.date() == last.date()
            start = first.strftime(f"%Y-%m-%d {time}")
            end, zone = last.strftime(time if is_one_day else f"%Y-%m-%d {time}"), f" {self.zone}"
        elif self.start_at_ms < 0:  # a crash loop begins before the run that it ends with
            return f"{'Since' if self.is_open else 'From'} {duration(-self.start_at_ms)} before the run"
        else:
            start, end, zone = clock(self.start_at_ms), clock(self.last_at_ms), " into the run"
        if self.is_open:
            return f"Since {start}{zone}"
        return f"At {start}{zone}" if start.endswith(f" {end}") or start == end else f"{start} to {end}{zone}"

    @property
    def sentence(self) -> str:
        return f"{self.when}: {self.what}."
