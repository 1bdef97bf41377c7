"""Commands that take a host in place of a log: their SSH flags, and fetching before reading."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import typer

from gapscope.cli.fetch import fetch_for_diagnosis
from gapscope.cli.ssh_options import SshFlags
from gapscope.remote.target import is_remote
from gapscope.util.errors import GapscopeError


class HostTargets(SshFlags):
    """Turns the logs and hosts that a command names into local files."""

    def logs_by_host(
        self, logs: Sequence[str], goes_on: bool = False
    ) -> tuple[list[list[Path]], list[tuple[str, str]]]:
        """Each host's files; and each host that could not be fetched, with the reason.

        With `goes_on`, a path that cannot be read is listed there too, and stops nothing.
        """
        from gapscope.app.inputs import refuse_evidence_among
        from gapscope.logs import group_by_host

        local, remote = self._divide(logs)
        unread = []
        for path in list(local) if goes_on else ():
            try:
                group_by_host([path])
            except GapscopeError as problem:
                local.remove(path)
                unread.append((str(path), str(problem)))
        refuse_evidence_among(local)
        hosts = group_by_host(local) if local else []
        unread += _empty_logs(local, hosts) if len(hosts) > 1 else []
        fetched, failures = self._fetch(remote)
        return [*hosts, *([path] for path in fetched)], unread + failures

    def paths(self, logs: Sequence[str]) -> list[Path]:
        """Exits if a host could not be fetched, which fetching has already reported."""
        local, remote = self._divide(logs)
        fetched, failures = self._fetch(remote)
        if failures:
            raise typer.Exit(1)
        return [*local, *fetched]

    def _divide(self, logs: Sequence[str]) -> tuple[list[Path], list[str]]:
        remote = [*filter(is_remote, logs), *self.listed_hosts()]
        if not logs and not remote:
            raise GapscopeError("no log was named. Give a file, a folder, user@host or --hosts FILE.")
        return [Path(log) for log in logs if not is_remote(log)], remote

    def _fetch(self, remote: list[str]) -> tuple[Sequence[Path], list[tuple[str, str]]]:
        if not remote:
            return (), []
        fetched = fetch_for_diagnosis(remote, **vars(self))
        return fetched.paths, [
            (host, why) for host, _, why in (each.partition(": ") for each in fetched.failures)
        ]


def _empty_logs(paths: list[Path], hosts: list[list[Path]]) -> list[tuple[str, str]]:
    """Those in a fleet's folder that stand for a host. One beside its own rotations is merely new."""
    read = [path for files in hosts for path in files]

    def is_a_hosts(empty: Path, top: Path) -> bool:
        beside = [path.name for path in read if path.parent == empty.parent]
        return not any(name.startswith(empty.name) for name in beside) if empty.parent == top else not beside

    return [
        (str(path), f"{path} is empty. Check that the daemon runs, and where its output goes.")
        for top in paths
        for path in sorted(top.rglob("*.log") if top.is_dir() else ())
        if path.is_file() and not path.stat().st_size and is_a_hosts(path, top)
    ]


def with_ssh_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads flags from a signature, so `reach` is replaced there by its fields."""
    own = dict(inspect.signature(command).parameters)
    if own.pop("reach", None) is None:
        return command
    flags = inspect.signature(HostTargets).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(HostTargets(**{name: given.pop(name) for name in flags}), **given)

    run.__signature__ = inspect.Signature([*own.values(), *flags.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {name: each.annotation for name, each in (own | flags).items()}
    return run
