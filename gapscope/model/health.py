"""Whether a host is well, as every command and output reads it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from gapscope.model.findings import finding_types
from gapscope.util.text import counted


class State(IntEnum):
    """The exit codes of a monitoring plugin."""

    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3

    @property
    def urgency(self) -> int:
        return (State.OK, State.WARNING, State.UNKNOWN, State.CRITICAL).index(self)


@dataclass(frozen=True)
class Limits:
    last_ms: float = 3_600_000  # how far back to look
    max_seconds_per_proof: float | None = None
    min_computing_share: float | None = None
    deadlines_ms: Mapping[str, float] = field(default_factory=dict)  # by proof kind, over the chain's own
    max_silence_ms: float = 6 * 3_600_000  # where the process cannot be seen


class Problem(NamedTuple):
    state: State
    id: str
    sentence: str

    @property
    def gravity(self) -> tuple[int, int]:
        """Greater for the problem to look at first."""
        return self.state.urgency, -list(finding_types()).index(self.id)

    @property
    def word(self) -> str:
        """For a host that has it, such as `stalled`."""
        return finding_types()[self.id].state


@dataclass(frozen=True)
class Health:
    """The figures are of the recent past; None where they are unknown. Time with no work is left out."""

    name: str
    problems: tuple[Problem, ...] = ()  # the most urgent first
    since: datetime | None = None  # UTC
    until: datetime | None = None
    zone: str = "UTC"  # of those two: "local time" where only a log with no zone dates them
    complete_jobs: int | None = None
    failed_jobs: int | None = None
    lost_jobs: int | None = None
    stalled_jobs: int | None = None
    seconds_per_proof: float | None = None
    computing_share: float | None = None
    last_line_age_s: float | None = None
    notes: tuple[str, ...] = ()  # sentences on what is odd, but makes no host sick

    @classmethod
    def unknown(cls, name: str, why: str) -> "Health":
        return cls(name, (Problem(State.UNKNOWN, "unreadable", why),))

    @property
    def state(self) -> State:
        return self.problems[0].state if self.problems else State.OK

    @property
    def worst(self) -> Problem | None:
        return max(self.problems, key=lambda problem: problem.gravity, default=None)

    @property
    def sentence(self) -> str:
        if self.problems:
            sentences = [problem.sentence for problem in self.problems]
        elif self.complete_jobs and self.seconds_per_proof:
            sentences = [
                f"{counted(self.complete_jobs, 'job')} done, at {self.seconds_per_proof:.1f} s a proof."
            ]
        else:
            sentences = [f"{counted(self.complete_jobs or 0, 'job')} done, and nothing is overdue."]
        return " ".join([*sentences, *self.notes])
