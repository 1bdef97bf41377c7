"""Commands that take a host in place of a log: their SSH flags, and fetching before reading."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from gapscope.cli.fetch import fetch_for_diagnosis
from gapscope.cli.ssh_options import SshFlags
from gapscope.model.host_status import HostStatus
from gapscope.remote.request import FetchResult, HostFailure
from gapscope.remote.target import is_remote
from gapscope.util.errors import GapscopeError


@dataclass(frozen=True)
class HostLogs:
    files: list[list[Path]]  # of each host
    failures: list[HostFailure]
    statuses: dict[Path, HostStatus]  # of each log that was fetched just now


class HostTargets(SshFlags):
    """Turns the logs and hosts that a command names into local files."""

    def host_logs(
        self, logs: Sequence[str], goes_on: bool = False, timeout_s: float | None = None
    ) -> HostLogs:
        """With `goes_on`, a path that cannot be read is listed as a failure, and stops nothing."""
        from gapscope.app.inputs import refuse_evidence_among
        from gapscope.logs import group_by_host
        from gapscope.logs.join.dead import dead_logs

        local, remote = self._divide(logs)
        unread = []
        for path in list(local) if goes_on else ():
            try:
                group_by_host([path])
            except GapscopeError as problem:
                local.remove(path)
                unread.append(HostFailure(str(path), str(problem)))
        refuse_evidence_among(local)
        hosts = group_by_host(local) if local else []
        unread += [HostFailure(str(path), why) for path, why in dead_logs(local, hosts)]
        fetched = self._fetch(remote, timeout_s)
        files = [*hosts, *([path] for path in fetched.paths)]
        return HostLogs(files, [*unread, *fetched.failures], fetched.statuses)

    def paths(self, logs: Sequence[str]) -> list[Path]:
        """Exits if a host could not be fetched, which fetching has already reported."""
        local, remote = self._divide(logs)
        fetched = self._fetch(remote)
        if fetched.failures:
            raise typer.Exit(1)
        return [*local, *fetched.paths]

    def _divide(self, logs: Sequence[str]) -> tuple[list[Path], list[str]]:
        remote = [*filter(is_remote, logs), *self.listed_hosts()]
        if not logs and not remote:
            raise GapscopeError("no log was named. Give a file, a folder, user@host or --hosts FILE.")
        return [Path(log) for log in logs if not is_remote(log)], remote

    def _fetch(self, remote: list[str], timeout_s: float | None = None) -> FetchResult:
        if not remote:
            return FetchResult({}, ())
        return fetch_for_diagnosis(remote, self.request(timeout_s=timeout_s))


def with_ssh_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads flags from a signature, so `reach` is replaced there by its fields."""
    own = dict(inspect.signature(command).parameters)
    if own.pop("reach", None) is None:
        return command
    flags = inspect.signature(HostTargets).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(reach=HostTargets(**{name: given.pop(name) for name in flags}), **given)

    run.__signature__ = inspect.Signature([*own.values(), *flags.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {name: each.annotation for name, each in (own | flags).items()}
    return run
