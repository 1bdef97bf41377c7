"""Finding the daemon's log on a host when the user names none."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gapscope.core.errors import GapscopeError
from gapscope.remote import lines
from gapscope.remote.files import Files
from gapscope.remote.listing import list_files, live_name
from gapscope.remote.shell import CommandFailed, Shell
from gapscope.remote.source import Source
from gapscope.remote.streams import Container, Journal, time_s_of

USUAL_FILES = (
    "/tmp/cuzk-daemon.log",
    "/tmp/cuzk-e2e-daemon.log",
    "/data/cuzk-timing.log",
    "/var/log/entrypoint.log",
)
USUAL_UNIT = "cuzk"
PROCESS_NAMES = "cuzk|cuzk-daemon"


@dataclass(frozen=True)
class _Candidate:
    source: Source
    written_s: int
    is_live: bool = False  # a running daemon writes there


@dataclass(frozen=True)
class _Output:
    """Where a running daemon's stdout or stderr goes."""

    is_file: bool
    link: str
    target: str
    cgroup: str

    @property
    def is_deleted(self) -> bool:
        return self.target.endswith(" (deleted)")

    @property
    def path(self) -> str:
        """Under the name that it was opened by, if rotation has renamed it since."""
        path = self.target.removesuffix(" (deleted)")
        return live_name(path) if re.search(r"\.[a-z]+$", live_name(path)) else path


def discover(shell: Shell, note: Callable[[str], None]) -> Source:
    """Where a running daemon writes, or else the log with daemon lines that was written last."""
    search = _Search(shell)
    found = [
        *search.running_daemons(),
        *search.usual_files(),
        *search.journal(USUAL_UNIT),
        *search.containers(),
    ]
    if not found:
        obstacles = "".join(f" {obstacle[0].upper()}{obstacle[1:]}." for obstacle in search.obstacles)
        raise GapscopeError(
            f"found no cuzk log in {', '.join(USUAL_FILES)}, the journal of {USUAL_UNIT}, a running "
            f"daemon or a container.{obstacles} Name it with HOST:/path, --unit or --container, "
            "or add --sudo."
        )
    best = max(found, key=lambda candidate: (candidate.is_live, candidate.written_s)).source
    taken = best.patterns if isinstance(best, Files) else ()
    others = dict.fromkeys(c.source.label for c in found if c.source.label not in (best.label, *taken))
    if others:
        note(f"also found {', '.join(others)}; name one with HOST:/path, --unit or --container")
    if len(taken) > 1:
        note("the daemon's stdout and stderr go to two files, so their order is lost; start it with 2>&1")
    return best


class _Search:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self.obstacles: list[str] = []

    def running_daemons(self) -> Iterator[_Candidate]:
        fields = os.fsdecode(self._shell.ask("outputs", PROCESS_NAMES)).split("\0")[:-1]
        outputs = [_Output(fields[i] == "file", *fields[i + 1 : i + 4]) for i in range(0, len(fields), 4)]
        for stdout, stderr in zip(outputs[::2], outputs[1::2], strict=True):
            in_files = {output.path: output for output in (stdout, stderr) if output.is_file}
            unit = re.search(r"/system\.slice/(?:.*/)?([^/\n]+)\.service$", stderr.cgroup, re.MULTILINE)
            if in_files:
                deleted = tuple(output.link for output in in_files.values() if output.is_deleted)
                yield from self._files(Files(tuple(in_files), deleted), is_live=True)
            elif unit and not stderr.target.startswith(("pipe:", "/dev/")):
                yield from self.journal(unit[1], is_live=True)
            elif stderr.target.startswith("/dev/"):
                self.obstacles.append(f"a running daemon writes to {stderr.target}, which keeps nothing")
            elif not stderr.target:
                self.obstacles.append("a daemon runs as another user")

    def usual_files(self) -> Iterator[_Candidate]:
        for path in USUAL_FILES:
            yield from self._files(Files((path,)))

    def journal(self, unit: str, is_live: bool = False) -> Iterator[_Candidate]:
        if written_s := time_s_of(self._shell.ask("last_journal_line", lines.DAEMON, unit)):
            yield _Candidate(Journal(unit), written_s, is_live)

    def containers(self) -> Iterator[_Candidate]:
        try:
            listed = self._shell.ask("containers", lines.DAEMON)
        except CommandFailed as failure:
            if "permission" in failure.complaint.lower():
                self.obstacles.append("this user may not ask Docker")
            return
        for entry in listed.split(b"\n"):
            name, _, line = entry.partition(b" ")
            if written_s := time_s_of(line):
                yield _Candidate(Container(os.fsdecode(name)), written_s)

    def _files(self, source: Files, is_live: bool = False) -> Iterator[_Candidate]:
        listing = list_files(self._shell, (*source.open_as, *source.patterns))
        self.obstacles += [f"this user may not read {path}" for path in listing.forbidden]
        for file in reversed(listing.files):
            if self._shell.ask("holds", file.path, lines.DAEMON):
                yield _Candidate(source, file.modified_s, is_live)
                return
