"""Logs that a program hands out by time: the systemd journal and Docker's."""

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from gapscope.core.errors import GapscopeError
from gapscope.remote.packed import unpack, whole_lines
from gapscope.remote.shell import CommandFailed
from gapscope.remote.source import Transfer

_CURSOR = b"-- cursor: "
# A container's two streams are stamped apart, so times can run backwards a little. A fetch therefore
# starts this much before the last line that it has, and knows the lines of that stretch by their CRC.
_OVERLAP_S = 2
_CHECKPOINT_BYTES = 1 << 20


@dataclass(frozen=True)
class Journal:
    unit: str

    @property
    def label(self) -> str:
        return f"the journal of {self.unit.removesuffix('.service')}"

    def pull(self, transfer: Transfer) -> bytes:
        """By cursor, which a step of the clock cannot upset. An interrupted fetch never got one."""
        place = _Place(transfer)
        start = [f"--since=@{place.from_s}"] if place.from_s else []
        if place.cursor:
            start = [f"--after-cursor={place.cursor}"]
        try:
            place.read("journal", self.unit, "--show-cursor", *start)
        except CommandFailed as failure:
            raise GapscopeError(
                f"cannot read {self.label} ({failure.complaint}). Add --sudo, or name a file as HOST:/path."
            ) from None
        return b""


@dataclass(frozen=True)
class Container:
    name: str

    @property
    def label(self) -> str:
        return f"the container {self.name}"

    def pull(self, transfer: Transfer) -> bytes:
        place = _Place(transfer)
        try:
            place.read("container", self.name, *(("--since", str(place.from_s)) if place.from_s else ()))
        except CommandFailed as failure:
            remedy = (
                "Add --sudo" if "permission" in failure.complaint.lower() else "Check the name with docker ps"
            )
            raise GapscopeError(f"cannot read {self.label} ({failure.complaint}). {remedy}.") from None
        return b""


def time_s_of(line: bytes) -> int | None:
    """From the prefix that journalctl or docker gave the line."""
    try:
        return int(datetime.fromisoformat(line[:40].partition(b" ")[0].decode()).timestamp())
    except (ValueError, OverflowError):
        return None


class _Place:
    def __init__(self, transfer: Transfer) -> None:
        self._transfer = transfer
        position = transfer.copy.position
        self.cursor: str | None = position.get("cursor")
        self.from_s: int | None = position.get("from_s", transfer.since_s)
        self._recent: list[list[int]] = position.get("recent", [])  # [time_s, CRC] of each line since from_s
        self._to_skip = Counter(crc for _, crc in self._recent if not self.cursor)
        self._skip_until_s = (self.from_s or 0) + 2 * _OVERLAP_S

    def read(self, *command: str) -> None:
        packed = self._transfer.shell.stream("send_stream", self._transfer.pattern, *command)
        pending: list[bytes] = []
        for batch in whole_lines(unpack(packed)):
            if sum(map(len, pending)) >= _CHECKPOINT_BYTES:
                self._save(pending)
                pending = []
            pending.append(batch)
        self._save(pending)

    def _save(self, batches: Iterable[bytes]) -> None:
        lines = b"".join(batches).split(b"\n")[:-1]
        cursor = (
            lines.pop().removeprefix(_CURSOR).decode() if lines and lines[-1].startswith(_CURSOR) else None
        )
        if self._to_skip:
            lines = [line for line in lines if not self._is_saved(line)]
        if lines:
            self._transfer.copy.add_text(b"\n".join(lines) + b"\n")
            self._remember(lines)
            self.cursor = None
        self.cursor = cursor or self.cursor
        self._transfer.copy.checkpoint({"cursor": self.cursor, "from_s": self.from_s, "recent": self._recent})

    def _is_saved(self, line: bytes) -> bool:
        if self._to_skip and (time_s_of(line) or 0) > self._skip_until_s:
            self._to_skip.clear()
        if self._to_skip[crc := zlib.crc32(line)] == 0:
            return False
        self._to_skip[crc] -= 1
        return True

    def _remember(self, lines: list[bytes]) -> None:
        last_s = next((time_s for time_s in map(time_s_of, reversed(lines)) if time_s), None)
        if last_s is None:
            return
        self.from_s = max(last_s - _OVERLAP_S, self.from_s or 0)
        newest = []
        for line in reversed(lines):
            if (time_s := time_s_of(line) or last_s) < self.from_s - _OVERLAP_S:
                break
            newest.append([time_s, zlib.crc32(line)])
        self._recent = [entry for entry in self._recent + newest[::-1] if entry[0] >= self.from_s]
