"""One host, from its name to a saved log."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import PurePosixPath

from gapscope.evidence.hostfacts import facts_beside, save_facts
from gapscope.remote.pull import lines
from gapscope.remote.pull.discover import discover
from gapscope.remote.pull.facts import ask_facts
from gapscope.remote.pull.files import Files
from gapscope.remote.pull.local_copy import Origin, open_copy
from gapscope.remote.pull.samples import take_samples
from gapscope.remote.pull.source import Source, Transfer
from gapscope.remote.pull.streams import Container, Journal
from gapscope.remote.request import Fetched, Request, sample_seconds, since_epoch_s
from gapscope.remote.ssh.connection import Connector
from gapscope.remote.ssh.shell import Shell
from gapscope.remote.ssh.ssh_config import resolve
from gapscope.remote.target import Target
from gapscope.remote.user import User
from gapscope.util.errors import GapscopeError


@dataclass
class Status:
    """Written by the host's thread and read by the one that draws."""

    step: str = "waiting"
    share: float | None = None
    shell: Shell | None = None
    notes: list[str] = field(default_factory=list)


def fetch_host(target: Target, request: Request, user: User, status: Status) -> Fetched:
    source = named_source(target, request)
    status.step = "connecting"
    config = resolve(target, request.ssh)
    with Connector(request.ssh, user, status.notes.append).connect(config) as transport:
        shell = status.shell = Shell(transport, config)
        shell.start(request.sudo, user)
        status.step = "looking for the log"
        source = source or discover(shell, status.notes.append)
        path = request.output_file or request.output_folder / default_name(target, request)
        origin = Origin(
            target.host,
            transport.get_remote_server_key().fingerprint,
            source.label,
            request.since,
            request.keep_all,
        )
        with open_copy(path, origin, may_rename=not request.output_file) as copy:
            samples = None
            if request.sample is not None:
                status.step = f"sampling the GPUs for {request.sample}"
                samples = take_samples(shell, sample_seconds(request.sample), copy.path, status.notes.append)
            status.step = f"reading {source.label}"
            since_s = since_epoch_s(request.since, shell.now_s) if request.since else None
            is_cut = since_s is not None and not copy.lines
            since = f" since {datetime.fromtimestamp(since_s or 0, UTC):%Y-%m-%d %H:%M:%S} UTC" * is_cut
            transfer = Transfer(
                shell=shell,
                copy=copy,
                pattern=lines.EVERYTHING if request.keep_all else lines.USEFUL,
                since_s=since_s,
                note=status.notes.append,
                report_share=lambda share: setattr(status, "share", share),
            )
            unfinished = source.pull(transfer)
            has_daemon_lines = copy.has_daemon_lines or lines.matches(lines.DAEMON, unfinished)
            if not (has_daemon_lines or (request.keep_all and (copy.lines or unfinished))):
                copy.discard()
                raise GapscopeError(_why_empty(source, request))
            copy.publish(unfinished)
        status.step = "asking about the GPUs"
        try:
            earlier = None
            with suppress(GapscopeError):  # damaged, and about to be replaced
                earlier = facts_beside(copy.path) if copy.lines_at_start else None
            facts = ask_facts(shell, target.host, earlier, status.notes.append)
            save_facts(copy.path, facts)
        except GapscopeError as problem:
            facts = None
            status.notes.append(f"the log is saved, but not the facts about its host: {problem}")
    new_lines = copy.lines - copy.lines_at_start
    return Fetched(
        copy.path, source.label + since, new_lines, copy.lines, shell.received_bytes, facts, samples
    )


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


def _why_empty(source: Source, request: Request) -> str:
    if request.since:
        return f"{source.label} has no prover's line since {request.since}. Give an earlier --since."
    if isinstance(source, Journal):
        return f"{source.label} has no prover's line that this user may see. Check the unit, or add --sudo."
    return f"{source.label} has no prover's line. Name another log, or add --all to take it anyway."
