"""One host, from its name to a saved log."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

import paramiko

from gapscope.evidence.hostfacts import facts_beside, save_facts
from gapscope.remote.pull import lines
from gapscope.remote.pull.config import save_config
from gapscope.remote.pull.discover import discover
from gapscope.remote.pull.facts import ask_facts
from gapscope.remote.pull.files import Files
from gapscope.remote.pull.last_line import last_line_at
from gapscope.remote.pull.local_copy import open_copy
from gapscope.remote.pull.record import SUFFIX, Location, Origin, read_record
from gapscope.remote.pull.samples import take_samples
from gapscope.remote.pull.source import Source, Transfer
from gapscope.remote.pull.status import OPENING_BYTES, ask_prover
from gapscope.remote.pull.streams import Container, Journal
from gapscope.remote.request import Fetched, Request, sample_seconds, since_epoch_s
from gapscope.remote.ssh.connection import Connector
from gapscope.remote.ssh.shell import Shell
from gapscope.remote.ssh.ssh_config import resolve
from gapscope.remote.target import Target
from gapscope.remote.user import User
from gapscope.util.errors import GapscopeError
from gapscope.util.text import shown


@dataclass
class Progress:
    """Written by the host's thread and read by the one that draws."""

    step: str = "waiting"
    share: float | None = None
    shell: Shell | None = None
    notes: list[str] = field(default_factory=list)
    transport: paramiko.Transport | None = None
    is_abandoned: bool = False

    def abandon(self) -> None:
        """Ends the host's thread as a dropped link would, so that the next fetch resumes."""
        self.is_abandoned = True
        if self.transport:
            self.transport.close()


def fetch_host(target: Target, request: Request, user: User, progress: Progress) -> Fetched:
    source, note = named_source(target, request), progress.notes.append
    progress.step = "connecting"
    config = resolve(target, request.ssh)
    with Connector(request.ssh, user, note).connect(config) as transport:
        progress.transport = transport
        if progress.is_abandoned:
            raise GapscopeError("the time ran out while connecting.")
        shell = progress.shell = Shell(transport, config)
        shell.start(request.sudo, user)
        progress.step = "looking for the log"
        host_key = transport.get_remote_server_key().fingerprint
        source = source or discover(shell, note, known_locations(target, request, host_key))
        path = request.output_file or request.output_folder / default_name(target, request)
        origin = Origin(target.host, host_key, source.label, request.since, request.keep_all, source.location)
        with open_copy(path, origin, may_rename=not request.output_file) as copy:
            samples = None
            if request.sample is not None:
                progress.step = f"sampling the GPUs for {request.sample}"
                samples = take_samples(shell, sample_seconds(request.sample), copy.path, note)
            progress.step = f"reading {source.label}"
            since_s = since_epoch_s(request.since, shell.now_s) if request.since else None
            label = source.label
            if since_s is not None and not copy.lines:
                label += f" since {datetime.fromtimestamp(since_s, UTC):%Y-%m-%d %H:%M:%S} UTC"
            losses = list[str]()
            transfer = Transfer(
                shell=shell,
                copy=copy,
                pattern=lines.EVERYTHING if request.keep_all else lines.USEFUL,
                since_s=since_s,
                note=note,
                note_loss=losses.append,
                report_share=lambda share: setattr(progress, "share", share),
            )
            try:
                unfinished = source.pull(transfer)
            finally:
                progress.notes += losses
            has_daemon_lines = copy.has_daemon_lines or lines.matches(lines.DAEMON, unfinished)
            if not (has_daemon_lines or (request.keep_all and (copy.lines or unfinished))):
                why = _why_empty(source, request, copy.opening(OPENING_BYTES) + unfinished)
                copy.discard()
                raise GapscopeError(why)
            opening = copy.opening(OPENING_BYTES)
            prover = ask_prover(shell, source, opening, copy.was_running)
            line_at = None if prover.is_cuzk else last_line_at(shell, source, copy)
            if lost_lines := prover.status.lost_lines:
                note(lost_lines)
            copy.was_running |= prover.status.is_running is True
            copy.publish(unfinished)
        progress.step = "asking about the GPUs"
        facts = saved_config = None
        try:
            if prover.is_cuzk:
                saved_config = save_config(shell, prover.processes, copy.path, note)
            earlier = None
            with suppress(GapscopeError):  # damaged, and about to be replaced
                earlier = facts_beside(copy.path) if copy.lines_at_start else None
            facts = ask_facts(shell, target.host, earlier, note, prover.processes)
            save_facts(copy.path, facts)
        except GapscopeError as problem:
            note(f"the log is saved, but not the facts about its host: {problem}")
    new_lines = copy.lines - copy.lines_at_start
    return Fetched(
        copy.path,
        label,
        new_lines,
        copy.lines,
        shell.received_bytes,
        facts,
        samples,
        replace(prover.status, prover_line_at=line_at, lost_lines=lost_lines or next(iter(losses), None)),
        saved_config,
    )


def known_locations(target: Target, request: Request, host_key: str) -> list[Location]:
    """Where earlier fetches into the same folder or file found this machine's logs."""
    stem = default_name(Target(target.host), Request()).removesuffix(".log.gz")
    paths = sorted(request.output_folder.glob(f"{stem}[.-]*{SUFFIX}"))
    if request.output_file:
        paths.append(Path(f"{request.output_file}{SUFFIX}"))
    origins = []
    for path in paths:
        with suppress(GapscopeError):  # a damaged record is reported when its own log is fetched
            origins.append(read_record(path).origin)
    return list(dict.fromkeys(o.location for o in origins if o and o.location and o.host_key == host_key))


def default_name(target: Target, request: Request) -> str:
    """From what the user typed and nothing that the host said, in characters that need no quoting."""
    port = target.port or request.ssh.port
    log = (
        PurePosixPath(target.path).name.partition(".")[0]
        if target.path
        else request.unit or request.container
    )
    since = request.since and f"since-{request.since}"
    parts = (target.host, port != 22 and port, log, since, request.keep_all and "all")
    words = (re.sub(r"[^A-Za-z0-9.]+", "-", str(part)).strip("-.")[:48] for part in parts if part)
    return f"{'-'.join(filter(None, words)) or 'host'}.log.gz"


def named_source(target: Target, request: Request) -> Source | None:
    if target.path and (request.unit or request.container):
        raise GapscopeError("a path and --unit or --container name two different logs. Give one of them.")
    if target.path:
        return Files((target.path,))
    if request.unit:
        return Journal(request.unit)
    return Container(request.container) if request.container else None


def _why_empty(source: Source, request: Request, text: bytes) -> str:
    if errors := re.findall(rb"(?m)(?:^|: )(Error: .*)", text):
        error = shown(errors[-1].decode(errors="replace"), 160)
        return f'{source.label} has no prover\'s line, only "{error}". Mend that, or name another log.'
    if request.since:
        return f"{source.label} has no prover's line since {request.since}. Give an earlier --since."
    if isinstance(source, Journal):
        return f"{source.label} has no prover's line that this user may see. Check the unit, or add --sudo."
    return f"{source.label} has no prover's line. Name another log, or add --all to take it anyway."
