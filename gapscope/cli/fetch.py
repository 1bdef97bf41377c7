"""`gapscope fetch`, and the same step for commands that take a host in place of a log."""

import shlex
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, TextIO

import typer

from gapscope.cli.ssh_options import SshFlags
from gapscope.evidence.recognise import recognise
from gapscope.remote.request import FetchResult, Request
from gapscope.util.errors import GapscopeError
from gapscope.util.guard import protect
from gapscope.util.text import counted, printable


def fetch(
    reach: SshFlags,
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="HOST", hidden=True),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="OUTPUT",
            help="File to save (gzipped if it ends in .gz), or a folder. Default: HOST.log.gz here.",
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            "--since",
            metavar="TIME",
            help="Start at an age (2h or -2h), or in UTC: 18:00, yesterday, 2026-03-13T10:00.",
        ),
    ] = None,
    keep_all: Annotated[
        bool, typer.Option("--all", metavar="", help="Keep every line, not only the daemon's.")
    ] = False,
    sample: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="First sample the GPUs with nvidia-smi for this long, such as 60s."
        ),
    ] = None,
) -> None:
    """Pull the daemon's log from hosts over SSH. Run it again to add only what is new.

    HOST: user@host, an ssh_config alias or ssh://user@host:port. Add :/path to name a file or glob.
    """
    hosts = list(dict.fromkeys([*(targets or []), *reach.listed_hosts()]))
    if not hosts:
        raise GapscopeError("no host was named. Run gapscope fetch user@host, or give --hosts FILE.")
    for target in hosts:
        if form := recognise(Path(target)):
            raise GapscopeError(
                f"{target} is {form.value}, not a host. Give it to diagnose with {form.flag}."
            )
    place = Path(output or "")
    is_folder = place.is_dir() or reach.hosts is not None or len(hosts) > 1 or (output or "").endswith("/")
    if is_folder and place.exists() and not place.is_dir():
        raise GapscopeError(f"{place} is a file, but each host gets a file of its own. Give -o a folder.")
    request = reach.request(
        since=since,
        keep_all=keep_all,
        sample=sample,
        output_file=None if is_folder else place,
        output_folder=place if is_folder else Path(),
    )
    result = _run(hosts, request, sys.stdout)
    if result.paths:
        names = (f"./{path}" if str(path).startswith("-") else str(path) for path in result.paths)
        print(printable(f"Next: gapscope diagnose {shlex.join(names)}"))
    if result.failures and len(hosts) > 1:
        raise GapscopeError(f"{len(result.failures)} of {counted(len(hosts), 'host')} failed; see above.")
    if result.failures:
        raise typer.Exit(1)


def fetch_for_diagnosis(targets: Sequence[str], request: Request) -> FetchResult:
    """Fetch into this folder. Progress and each failure go to stderr; the exit code is the caller's."""
    result = _run(list(dict.fromkeys(targets)), request, sys.stderr)
    protect(result.paths)
    return result


def _run(targets: Sequence[str], request: Request, report_to: TextIO) -> FetchResult:
    if not find_spec("fcntl"):
        raise GapscopeError(
            "fetch needs Unix file locks, which this system lacks. Use WSL, or copy the log with scp."
        )
    from gapscope.remote.fleet import fetch_all

    return fetch_all(targets, request, report_to)
