"""What every kind of log on a host offers, and what it is given to work with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from gapscope.remote.local_copy import LocalCopy
from gapscope.remote.shell import Shell


@dataclass(frozen=True)
class Transfer:
    shell: Shell
    copy: LocalCopy
    pattern: bytes
    since_s: int | None
    note: Callable[[str], None]
    report_share: Callable[[float], None]


class Source(Protocol):
    @property
    def label(self) -> str:
        """Names the log to the user and in the fetch record, so it must stay the same between releases."""

    def pull(self, transfer: Transfer) -> bytes:
        """Add what is new to the copy. Returns the lines that the host is still in the middle of writing."""
