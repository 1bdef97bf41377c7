"""Asking a host whether the prover that wrote a log still runs, and what time it is there."""

import posixpath
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from gapscope.logs.read.rotated import rotated_name
from gapscope.model.host_status import HostStatus
from gapscope.remote.pull import discover, lines
from gapscope.remote.pull.files import Files
from gapscope.remote.pull.listing import list_files
from gapscope.remote.pull.processes import Output, running
from gapscope.remote.pull.source import Source
from gapscope.remote.pull.streams import time_s_of
from gapscope.remote.ssh.shell import Shell

OPENING_BYTES = 1 << 18  # of a log, by which its prover is told


@dataclass(frozen=True)
class Prover:
    status: HostStatus
    is_cuzk: bool
    processes: tuple[str, ...]  # the folders in /proc of those that may write the log


@dataclass(frozen=True)
class _LogState:
    written_s: int | None
    is_active: bool | None  # whether its unit or container runs, or some process prints to its file
    writers: tuple[str, ...] = ()


def ask_prover(shell: Shell, source: Source, opening: bytes, was_running: bool) -> Prover:
    """`opening` is the start of the log's text. `was_running` says that its prover was seen here before.

    A missing process is not always a dead prover: it may have another name, be hidden from this user, or
    have run on the machine from which the log was copied.
    """
    is_cuzk = lines.matches(lines.CUZK, opening) or not lines.matches(lines.BELLPERSON, opening)
    found = running(shell, discover.PROCESS_NAMES if is_cuzk else discover.OTHER_PROCESS_NAMES)
    log = _ask_files(shell, source) if isinstance(source, Files) else _ask_stream(shell, source)
    own = [pair for pair in found if pair[0].process in log.writers or not _writes_elsewhere(pair, source)]
    now_s, *hidden = shell.ask("clock_and_view").split()
    is_running: bool | None = None
    if log.is_active is False:
        is_running = False
    elif own:
        is_running = True
    elif not found and not hidden:
        is_named_file = isinstance(source, Files) and not source.was_found
        if was_running or not (log.is_active or is_named_file):
            is_running = False
    lost_lines = None
    if isinstance(source, Files) and not source.open_as:
        for path in {each.path for pair in own for each in pair if each.is_deleted and _names(source, each)}:
            lost_lines = (
                f"the prover writes to {path}, which was deleted or compressed while it was open, so its "
                "later lines are missing; restart the prover, and rotate its log with copytruncate"
            )
    age_s = None if log.written_s is None else max(int(now_s) - log.written_s, 0)
    now = datetime.fromtimestamp(int(now_s), UTC).replace(tzinfo=None)
    status = HostStatus(is_running, now, age_s, lost_lines=lost_lines)
    return Prover(status, is_cuzk, tuple(stdout.process for stdout, _ in own) if is_running else ())


def _ask_files(shell: Shell, source: Files) -> _LogState:
    files = list_files(shell, (*source.open_as, *source.patterns)).files
    # An archive has the time at which it was packed, and an empty file that of its creation.
    plain = [file for file in files if not file.is_packed]
    written_s = max((file.modified_s for file in plain if file.size_bytes), default=None)
    writers = shell.ask("printing_to", plain[-1].path).decode().split() if plain else []
    return _LogState(written_s, True if writers else None, tuple(writers))


def _ask_stream(shell: Shell, source: Source) -> _LogState:
    function = "unit_state" if source.location.kind == "journal" else "container_state"
    answer = shell.ask(function, *source.location.names)
    state, _, last_line = answer.partition(b"\n")
    states = {b"active": True, b"true": True, b"inactive": False, b"failed": False, b"false": False}
    return _LogState(time_s_of(last_line), states.get(state))


def _writes_elsewhere(outputs: tuple[Output, Output], source: Source) -> bool:
    """Whether it is seen to be the prover of another log."""
    return all(output.is_file and not _names(source, output) for output in outputs)


def _names(source: Source, output: Output) -> bool:
    """A named path may be relative or a glob, so it need only match the end of the output's."""
    if not isinstance(source, Files):
        return False
    path = output.path
    return any(
        path == pattern or fnmatchcase(f"/{name}", f"*/{posixpath.normpath(pattern).lstrip('~/')}")
        for pattern in source.patterns
        for name in (path, rotated_name(path).live)
    )
