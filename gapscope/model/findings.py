"""What a rule can conclude."""

from dataclasses import dataclass
from typing import Literal

# The least demanding first.
Takes = Literal["no change", "setting", "upgrade", "code change", "hardware", "investigation"]


@dataclass(frozen=True)
class Remedy:
    takes: Takes
    text: str
    action: str | None = None  # the id of the change in the ranking that it stands for


@dataclass(frozen=True)
class Instance:
    """One of a finding's worst cases, and the log line that shows it."""

    label: str
    ms: float | None
    call: int | None  # row of the run's calls
    seq: int | None  # of the event
    source: str | None
    line: int | None


@dataclass(frozen=True)
class Finding:
    id: str
    title: str
    cause: str | None
    lost_ms: float | None  # this finding's own part of the cause; findings on one cause may overlap
    evidence: tuple[str, ...]  # sentences with figures, the most telling first
    remedies: tuple[Remedy, ...]  # the most practical first
    instances: tuple[Instance, ...] = ()
    basis: str = "derived"  # of lost_ms
    reason: str | None = None  # where one id covers several: which of them it mainly is


@dataclass(frozen=True)
class RuledOut:
    id: str
    title: str  # the suspect, in a few words
    why: str


@dataclass(frozen=True)
class NotChecked:
    id: str
    title: str
    needs: str  # the lines that would allow the check


Outcome = Finding | RuledOut | NotChecked


@dataclass(frozen=True)
class Findings:
    found: list[Finding]  # by the time that their cause loses
    ruled_out: list[RuledOut]
    not_checked: list[NotChecked]
