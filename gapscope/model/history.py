"""How a host fared over time: day by day, and across a restart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import NamedTuple


@dataclass(frozen=True, kw_only=True)
class Day:
    """One UTC day. Its time is that of the GPUs' windows, which leave out when the prover was down."""

    date: date
    hours: float
    proofs: dict[str, float]  # by kind, the most GPU time first
    proof_kind: str | None  # of which the next is
    seconds_per_proof: float | None
    lost_share: float
    incidents: int  # that began on it
    cost_per_proof: float | None = None
    cost_of_lost_time: float | None = None


class ChangedSetting(NamedTuple):
    name: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.name} {self.before} to {self.after}"


@dataclass(frozen=True, kw_only=True)
class Restart:
    """One at which settings changed, and what came of it."""

    before_run: int
    after_run: int
    at: datetime | None  # UTC
    settings: tuple[ChangedSetting, ...]
    before_seconds_per_proof: float
    after_seconds_per_proof: float | None  # None until the later run has enough calls
    predicted_seconds_per_proof: float | None  # by a replay of the earlier run with those settings


def varied_settings(runs: Sequence[Mapping[str, str]]) -> list[str]:
    """A log that does not tell a setting does not make it differ."""
    names = dict.fromkeys(name for settings in runs for name in settings)
    return [name for name in names if len({settings[name] for settings in runs if name in settings}) > 1]
