"""Logs that a program hands out by time: the systemd journal and Docker's."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from gapscope.logs.read.overlap import overlap
from gapscope.remote.pull import startup
from gapscope.remote.pull.lines import CUZK
from gapscope.remote.pull.packed import unpack, whole_lines
from gapscope.remote.pull.record import Location
from gapscope.remote.pull.source import Copy, Transfer
from gapscope.remote.ssh.shell import CommandFailed
from gapscope.util.errors import GapscopeError

_CURSOR = b"-- cursor: "
# A container's two streams are stamped apart, so times can run backwards a little. A fetch therefore
# starts this much before the last line that it has, and knows the lines of that stretch by their CRC.
_OVERLAP_S = 2
_CRC_LINE = b"%08x\n"
_CHECKPOINT_BYTES = 1 << 20


@dataclass(frozen=True)
class Journal:
    unit: str

    @property
    def label(self) -> str:
        return f"the journal of {self.unit.removesuffix('.service')}"

    @property
    def location(self) -> Location:
        return Location("journal", (self.unit,))

    def pull(self, transfer: Transfer) -> bytes:
        """By cursor, which a step of the clock cannot upset. An interrupted fetch never got one."""
        reading = _StreamPass(transfer, self.label)
        start = [f"--since=@{reading.at.from_s}"] if reading.at.from_s else []
        try:
            # Another prover prints no start-up lines, and the search would read its whole journal.
            if (until_s := reading.cut_s) and transfer.shell.ask("last_journal_line", CUZK, self.unit):
                patterns = startup.PATTERN, startup.FIRST_LINE
                newest_first = transfer.shell.ask("journal_startup", self.unit, until_s, *patterns)
                reading.start_with(newest_first.split(b"\n")[::-1], until_s)
            if cursor := reading.at.cursor:
                found = transfer.shell.ask("entry_at", self.unit, cursor).decode(errors="replace")
                is_kept = _reaches_back(_fields(found), _fields(cursor))
                # --after-cursor of systemd 252 skips an entry even where that is not the cursor's.
                start = [f"--after-cursor={cursor}" if is_kept else f"--cursor={cursor}"]
                if not is_kept:
                    reading.note_gap(_time_s_in(cursor), _time_s_in(found))
            reading.read("journal", self.unit, "--show-cursor", *start)
        except CommandFailed as failure:
            if not failure.complaint and not reading.has_lines:
                return b""  # with no entry to show the cursor of, journalctl fails without a word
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

    @property
    def location(self) -> Location:
        return Location("container", (self.name,))

    def pull(self, transfer: Transfer) -> bytes:
        reading = _StreamPass(transfer, self.label)
        try:
            if until_s := reading.cut_s:
                found = transfer.shell.ask("container_startup", self.name, until_s, startup.PATTERN)
                reading.start_with(found.split(b"\n"), until_s)
            reading.read(
                "container", self.name, *(("--since", reading.at.from_s) if reading.at.from_s else ())
            )
        except CommandFailed as failure:
            _, remedy = docker_fault(failure.complaint)
            raise GapscopeError(f"cannot read {self.label} ({failure.complaint}). {remedy}.") from None
        return b""


def docker_fault(complaint: str) -> tuple[str | None, str]:
    """What keeps Docker from being searched at all, if anything, and the remedy."""
    if "permission" in complaint.lower():
        return "this user may not ask Docker", "Add --sudo"
    if re.search(r"(cannot|failed to) connect|daemon (is )?running", complaint, re.IGNORECASE):
        return "Docker is not running", "Docker is not running on the host: start it, and fetch again"
    if "no such container" in complaint.lower():
        return None, "Check the name with docker ps --all"
    return None, "Check that docker logs works on the host, or name a file as HOST:/path"


def _fields(cursor: str) -> dict[str, int]:
    """b is the boot, m the time since it, and t the wall time, both in microseconds."""
    return {key: int(value, 16) for key, value in re.findall(r";([bmt])=([0-9a-f]+)", cursor)}


def _reaches_back(found: dict[str, int], saved: dict[str, int]) -> bool:
    """The rest of a cursor changes when journald copies its entry to another file."""
    return found.get("b") == saved.get("b") and found.get("m", 0) <= saved.get("m", 0)


def _time_s_in(cursor: str) -> int:
    return _fields(cursor).get("t", 0) // 10**6


def time_s_of(line: bytes) -> int | None:
    """From the prefix that journalctl or docker gave the line."""
    try:
        return int(datetime.fromisoformat(line[:40].partition(b" ")[0].decode()).timestamp())
    except (ValueError, OverflowError):
        return None


@dataclass
class _Position:
    """How a fetch of a stream is stored in the fetch record."""

    from_s: int | None
    cursor: str | None = None
    recent: list[list[int]] = field(default_factory=list)  # [time_s, CRC] of each line since from_s


def last_line_s(copy: Copy) -> int | None:
    """When the journal or Docker received the last line that was pulled."""
    position = copy.position_as(_Position)
    return position.recent[-1][0] if position and position.recent else None


class _StreamPass:
    def __init__(self, transfer: Transfer, label: str) -> None:
        self._transfer, self._label = transfer, label
        self.at = transfer.copy.position_as(_Position) or _Position(transfer.since_s)
        self._expected = [] if self.at.cursor else self.at.recent  # saved lines that will come again
        self.has_lines = False
        self._startup_lines = b""

    @property
    def cut_s(self) -> int | None:
        """The time before which start-up lines are still to be fetched."""
        return None if self._transfer.copy.lines else self.at.from_s

    def start_with(self, lines: list[bytes], until_s: int) -> None:
        """They are saved only if other lines follow."""
        self._startup_lines = startup.of_last_run(line for line in lines if (time_s_of(line) or 0) < until_s)

    def note_gap(self, last_s: int | None, next_s: int | None) -> None:
        since, until = (
            f" {word} {datetime.fromtimestamp(time_s, UTC):%Y-%m-%dT%H:%M:%SZ}" if time_s else ""
            for word, time_s in (("after", last_s), ("and before", next_s))
        )
        self._transfer.note_loss(
            f"{self._label} no longer reaches back to the last fetch, so any lines written{since}{until} are "
            "missing; fetch more often, or let the host keep more"
        )

    def read(self, *command: str | int) -> None:
        packed = self._transfer.shell.stream("send_stream", self._transfer.pattern, *command)
        pending: list[bytes] = []
        for batch in whole_lines(unpack(packed)):
            if sum(map(len, pending)) >= _CHECKPOINT_BYTES and self._covers_expected(pending):
                self._save(pending)
                pending = []
            pending.append(batch)
            self.has_lines = True
        self._save(pending)

    def _covers_expected(self, batches: list[bytes]) -> bool:
        return sum(batch.count(b"\n") for batch in batches) >= 2 * len(self._expected)

    def _save(self, batches: Iterable[bytes]) -> None:
        lines = b"".join(batches).split(b"\n")[:-1]
        cursor = (
            lines.pop().removeprefix(_CURSOR).decode() if lines and lines[-1].startswith(_CURSOR) else None
        )
        if self._expected:
            lines = self._after_expected(lines)
        if lines:
            if re.search(startup.FIRST_LINE, lines[0]):  # the earlier run has no line here
                self._startup_lines = b""
            self._transfer.copy.add_text(self._startup_lines + b"\n".join(lines) + b"\n")
            self._startup_lines = b""
            self._remember(lines)
            self.at.cursor = None
        self.at.cursor = cursor or self.at.cursor
        self._transfer.copy.checkpoint(dict(vars(self.at)))

    def _after_expected(self, lines: list[bytes]) -> list[bytes]:
        # Docker may also send a line among them that is stamped earlier, and whose CRC was not kept.
        from_s = self.at.from_s or 0
        places = [place for place, line in enumerate(lines) if (time_s_of(line) or from_s) >= from_s]
        new = [_CRC_LINE % zlib.crc32(lines[place]) for place in places]
        known = [_CRC_LINE % crc for _, crc in self._expected]
        count = overlap(known, new, opening=new[0]).size_bytes // len(new[0]) if new else 0
        rest = lines[places[count - 1] + 1 :] if count else lines
        # Old lines are dropped first, so none is lost if the last one that was saved comes again.
        if known[-1] not in new[:count]:
            self.note_gap(self._expected[-1][0], time_s_of(rest[0]) if rest else None)
        self._expected = []
        return rest

    def _remember(self, lines: list[bytes]) -> None:
        last_s = next((time_s for time_s in map(time_s_of, reversed(lines)) if time_s), None)
        if last_s is None:
            return
        self.at.from_s = max(last_s - _OVERLAP_S, self.at.from_s or 0)
        newest = []
        for line in reversed(lines):
            if (time_s := time_s_of(line) or last_s) < self.at.from_s - _OVERLAP_S:
                break
            newest.append([time_s, zlib.crc32(line)])
        self.at.recent = [entry for entry in self.at.recent + newest[::-1] if entry[0] >= self.at.from_s]
