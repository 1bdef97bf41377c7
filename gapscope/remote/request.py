"""What the user asked for, and what came of it."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gapscope.model.host_status import HostStatus
from gapscope.util.errors import GapscopeError
from gapscope.util.times import length_ms, past_moment

if TYPE_CHECKING:
    from gapscope.evidence.hostfacts import HostFacts

_LONGEST_SAMPLE_S = 3600


@dataclass(frozen=True)
class SshOptions:
    port: int | None = None
    identities: tuple[Path, ...] = ()
    jump: str | None = None
    config: Path | None = None
    accept_new: bool = False

    def __post_init__(self) -> None:
        for identity in self.identities:
            if not identity.is_file():
                raise GapscopeError(f"there is no key file {identity}. Check -i.")
        if self.config and str(self.config) != "none" and not self.config.exists():
            raise GapscopeError(f"there is no ssh config file {self.config}. Check -F.")


@dataclass(frozen=True)
class Request:
    ssh: SshOptions = field(default_factory=SshOptions)
    sudo: bool = False
    unit: str | None = None
    container: str | None = None
    since: str | None = None
    keep_all: bool = False
    output_file: Path | None = None
    output_folder: Path = Path()
    sample: str | None = None  # for how long to sample the GPUs
    timeout_s: float | None = None  # for each host, from the moment that its turn comes

    def __post_init__(self) -> None:
        if self.unit is not None and self.container is not None:
            raise GapscopeError("--unit and --container name two different logs. Give one of them.")
        if "" in (self.unit, self.container):
            raise GapscopeError("--unit or --container is empty. Give a name, or leave the option out.")
        if self.since is not None:
            since_epoch_s(self.since, now_s=int(time.time()))
        if self.sample is not None:
            sample_seconds(self.sample)


@dataclass(frozen=True)
class Samples:
    paths: tuple[Path, ...]
    rows: int  # of the query: one for each GPU at each moment


@dataclass(frozen=True)
class Fetched:
    path: Path
    source: str
    new_lines: int
    total_lines: int
    moved_bytes: int
    facts: "HostFacts | None"
    samples: Samples | None
    status: HostStatus
    config: Path | None  # the daemon's cuzk.toml, if this fetch saved it


class HostFailure(NamedTuple):
    host: str
    reason: str


@dataclass(frozen=True)
class FetchResult:
    """Both in the order of the targets."""

    statuses: dict[Path, HostStatus]  # by saved log
    failures: tuple[HostFailure, ...]

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(self.statuses)


def sample_seconds(text: str) -> int:
    seconds = (length_ms(text, bare_unit="s") or 0) / 1000
    if not 1 <= seconds <= _LONGEST_SAMPLE_S:
        raise GapscopeError(f"--sample {text!r} is not a time from 1s to 1h. Try --sample 60s.")
    return round(seconds)


def since_epoch_s(text: str, now_s: int) -> int:
    """An age such as `90m` or `2 hours ago`, a time of day, or a date and time: see util.times."""
    moment = past_moment(text, datetime.fromtimestamp(now_s, UTC).replace(tzinfo=None))
    if moment is None:
        raise GapscopeError(
            f"--since {text!r} is not a time. Give an age (30m, 2h, 3d) or a UTC time (18:00, yesterday, "
            "2026-03-13T10:00)."
        )
    return max(0, int(moment.replace(tzinfo=UTC).timestamp()))
