"""What a rule can conclude. Every finding takes its title and severity from `catalogues/findings.toml`."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Literal

from gapscope.model.actions import Remedy

Severity = Literal["critical", "warning", "notice", "loss"]


@dataclass(frozen=True)
class FindingType:
    """An entry of the catalogue, which explains each field."""

    title: str
    titles: Mapping[str, str] = field(default_factory=dict)
    suspect: str = ""
    severity: Severity = "loss"
    state: str = "slow"  # a finding that only costs time makes a host sick when it explains a slowdown
    label: str | None = None


@cache
def finding_types() -> dict[str, FindingType]:
    """By id, the gravest first."""
    text = files("gapscope.model").joinpath("catalogues/findings.toml").read_text(encoding="utf-8")
    return {name: FindingType(**entry) for name, entry in tomllib.loads(text).items()}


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
    severity: Severity = "loss"  # the catalogue's, unless the rule has too little evidence for that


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


def ruled_out(name: str, why: str) -> RuledOut:
    return RuledOut(name, finding_types()[name].suspect, why)


def not_checked(name: str, needs: str) -> NotChecked:
    return NotChecked(name, finding_types()[name].suspect, needs)


@dataclass(frozen=True)
class Findings:
    found: list[Finding]  # by the time that their cause loses
    ruled_out: list[RuledOut]
    not_checked: list[NotChecked]
