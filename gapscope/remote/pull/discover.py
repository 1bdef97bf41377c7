"""Finding the daemon's log on a host when the user names none."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from gapscope.remote.pull import lines
from gapscope.remote.pull.files import Files
from gapscope.remote.pull.listing import list_files
from gapscope.remote.pull.processes import Output, ask_outputs, running
from gapscope.remote.pull.record import Location
from gapscope.remote.pull.source import Source
from gapscope.remote.pull.streams import Container, Journal, docker_fault, time_s_of
from gapscope.remote.ssh.shell import CommandFailed, Shell
from gapscope.util.errors import GapscopeError

USUAL_FILES = (
    "/tmp/cuzk-daemon.log",
    "/tmp/cuzk-e2e-daemon.log",
    "/data/cuzk-timing.log",
    "/var/log/entrypoint.log",
)
USUAL_UNIT = "cuzk"
PROCESS_NAMES = "cuzk|cuzk-daemon"
# Programs that prove with bellperson, unless they hand their proofs to cuzk. Linux cuts a name at 15 bytes.
OTHER_UNITS = ("lotus-worker", "lotus-miner", "curio", "damocles-worker", "damocles-manager")
OTHER_PROCESS_NAMES = "|".join(name[:15] for name in OTHER_UNITS)
# What tells a program's two files apart: cuzk-out.log, cuzk.err, cuzk-stderr---supervisor-k2x_9f.log
_STREAM_IN_A_NAME = re.compile(r"[._-](std)?(out|error|err)(---supervisor-\w+)?(?![a-z])|\.log$")
_MAY_NOT_LOOK_STATUS = 77


@dataclass(frozen=True)
class _Candidate:
    source: Source
    written_s: int
    is_live: bool = False  # a running daemon writes there
    is_cuzk: bool = True


def discover(shell: Shell, note: Callable[[str], None], known: Sequence[Location] = ()) -> Source:
    """Where a running daemon writes, or else the log with daemon lines that was written last.

    `known` are the logs of earlier fetches, to which no process leads once the daemon is dead.
    """
    search = _Search(shell)
    found = [
        *search.running_daemons(PROCESS_NAMES, lines.CUZK),
        *(each for path in USUAL_FILES for each in search.files(Files((path,), was_found=True))),
        *search.journal(USUAL_UNIT),
        *search.containers(),
    ]
    cuzk_runs = search.processes > 0
    others_found = [*search.running_daemons(OTHER_PROCESS_NAMES, lines.BELLPERSON)]
    others_found = others_found or [each for unit in OTHER_UNITS for each in search.journal(unit)]
    found += [replace(candidate, is_cuzk=False) for candidate in others_found]
    located = {candidate.source.location for candidate in found}
    found += [each for location in known if location not in located for each in search.again(location)]
    # A Curio that runs on beside a dead cuzk must not take its place.
    wants_cuzk = cuzk_runs or any(c.is_cuzk and c.source.location in known for c in found)
    if not found:
        search.obstacles += [f"the log of an earlier fetch, {each.names[0]}, has none" for each in known]
        obstacles = "".join(f" {obstacle[0].upper()}{obstacle[1:]}." for obstacle in search.obstacles)
        raise GapscopeError(
            f"found no prover's log in {', '.join(USUAL_FILES)}, the journals of "
            f"{', '.join((USUAL_UNIT, *OTHER_UNITS))}, a running daemon or a container.{obstacles} Name it "
            "with HOST:/path, --unit or --container, or add --sudo. Lotus logs its proofs only with "
            "RUST_LOG=info."
        )
    best = max(found, key=lambda c: (wants_cuzk and c.is_cuzk, c.is_live, c.written_s)).source
    taken = best.patterns if isinstance(best, Files) else ()
    others = dict.fromkeys(c.source.label for c in found if c.source.label not in (best.label, *taken))
    if others:
        note(f"also found {', '.join(others)}; name one with HOST:/path, --unit or --container")
    return best


def _files_of(outputs: list[Output]) -> Files:
    by_path = {output.path: output for output in outputs}
    return Files(
        tuple(by_path), tuple(output.link for output in by_path.values() if output.is_deleted), was_found=True
    )


class _Search:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self.obstacles: list[str] = []
        self.processes = 0

    def running_daemons(self, names: str, sign: bytes) -> Iterator[_Candidate]:
        """`sign` tells their lines from a supervisor's."""
        processes = running(self._shell, names)
        self.processes += len(processes)
        for stdout, stderr in processes:
            in_files = [output for output in (stdout, stderr) if output.is_file]
            unit = re.search(r"/system\.slice/(?:.*/)?([^/\n]+)\.service$", stderr.cgroup, re.MULTILINE)
            if in_files:
                yield from self.files(_files_of(in_files), is_live=True)
                if unit and not stderr.is_file:  # a unit may send only stdout to a file
                    yield from self.journal(unit[1], is_live=True)
            elif supervised := self._behind_supervisor(stdout, stderr, sign, is_alone=len(processes) == 1):
                yield from supervised
            elif unit and not stderr.target.startswith(("pipe:", "/dev/")):
                yield from self.journal(unit[1], is_live=True)
            elif stderr.target.startswith("/dev/"):
                self.obstacles.append(f"a running daemon writes to {stderr.target}, which keeps nothing")
            elif not stderr.target:
                self.obstacles.append("a daemon runs as another user")
            else:
                self.obstacles.append("a running daemon writes to a pipe, and no file was found behind it")

    def journal(self, unit: str, is_live: bool = False, sign: bytes = lines.DAEMON) -> Iterator[_Candidate]:
        if written_s := time_s_of(self._shell.ask("last_journal_line", sign, unit)):
            yield _Candidate(Journal(unit), written_s, is_live)

    def containers(self) -> Iterator[_Candidate]:
        try:
            listed = self._shell.ask("containers", lines.DAEMON)
        except CommandFailed as failure:
            if obstacle := docker_fault(failure.complaint)[0]:
                self.obstacles.append(obstacle)
            return
        for entry in listed.split(b"\n"):
            name, _, line = entry.partition(b" ")
            if written_s := time_s_of(line):
                is_others = lines.matches(lines.BELLPERSON, line)
                yield _Candidate(Container(os.fsdecode(name)), written_s, is_cuzk=not is_others)

    def again(self, location: Location) -> Iterator[_Candidate]:
        """Containers are all searched anyway."""
        for sign in (lines.CUZK, lines.DAEMON):
            found: list[_Candidate] = []
            if location.kind == "files":
                found += self.files(Files(location.names, was_found=True), sign=sign)
            elif location.kind == "journal":
                found += self.journal(location.names[0], sign=sign)
            if found:
                yield replace(found[0], is_cuzk=sign == lines.CUZK)
                return

    def _behind_supervisor(
        self, stdout: Output, stderr: Output, sign: bytes, is_alone: bool
    ) -> list[_Candidate]:
        """supervisord and pm2 read the daemon's pipes, and write each to a file that they keep open."""
        if not stderr.target.startswith(("pipe:", "socket:")):
            return []
        try:
            written = ask_outputs(self._shell, "supervisor_outputs", stderr.link)
        except CommandFailed as failure:
            if failure.status == _MAY_NOT_LOOK_STATUS and stderr.target.startswith("pipe:"):
                self.obstacles.append("this user may not see where the daemon's supervisor writes")
            return []
        has_two_pipes = stdout.target != stderr.target
        programs = defaultdict(list)
        for output in sorted(
            written, key=lambda output: ("err" in output.path.rpartition("/")[2], output.path)
        ):
            programs[_STREAM_IN_A_NAME.sub("", output.path) if has_two_pipes else output.path].append(output)
        found = {
            candidate: outputs
            for outputs in programs.values()
            for candidate in self.files(_files_of(outputs), True, sign)
        }
        if is_alone and has_two_pipes and [len(outputs) for outputs in found.values()] == [1, 1]:
            both = _files_of([outputs[0] for outputs in found.values()])
            return list(self.files(both, is_live=True))
        return list(found)

    def files(self, source: Files, is_live: bool = False, sign: bytes = lines.DAEMON) -> Iterator[_Candidate]:
        listing = list_files(self._shell, (*source.open_as, *source.patterns))
        self.obstacles += [f"this user may not read {path}" for path in listing.forbidden]
        for file in reversed(listing.files):
            if self._shell.ask("holds", file.path, sign):
                yield _Candidate(source, file.modified_s, is_live)
                return
