"""What every kind of log on a host offers, and what it is given to work with."""

import io
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from gapscope.remote.pull.local_copy import Position
from gapscope.remote.pull.record import Location
from gapscope.remote.ssh.shell import Shell


class Copy(Protocol):
    """Where the lines go: a LocalCopy, which says what each of these does, or a watch."""

    path: Path
    lines: int

    def position_as(self, kind: type[Position]) -> Position | None: ...

    def add_text(self, text: bytes) -> None: ...

    def add_packed(self, packed: Iterable[bytes]) -> None: ...

    def checkpoint(self, position: dict[str, Any]) -> None: ...

    def rewind(self) -> None: ...

    def text(self) -> AbstractContextManager[io.BufferedIOBase]: ...


@dataclass(frozen=True)
class Transfer:
    shell: Shell
    copy: Copy
    pattern: bytes
    since_s: int | None
    note: Callable[[str], None]
    note_loss: Callable[[str], None]  # for a note that lines are missing
    report_share: Callable[[float], None]


class Source(Protocol):
    @property
    def label(self) -> str:
        """Names the log to the user and in the fetch record, so it must stay the same between releases."""

    @property
    def location(self) -> Location: ...

    def pull(self, transfer: Transfer) -> bytes:
        """Add what is new to the copy. Returns the lines that the host is still in the middle of writing."""
