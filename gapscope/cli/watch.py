import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gapscope.cli import check
from gapscope.cli.hosts import HostTargets


def watch(
    reach: HostTargets,
    logs: Annotated[
        list[str] | None,
        typer.Argument(metavar="LOG", hidden=True),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT", help="Serve Prometheus metrics, on loopback unless HOST is given."
        ),
    ] = None,
    textfile: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Keep the metrics in this file, for node_exporter.")
    ] = None,
    new_only: Annotated[
        bool,
        typer.Option(
            "--new-only", metavar="", help="Start the counters at 0, not with what the logs already hold."
        ),
    ] = False,
    last: check.Last = "1h",
    max_seconds_per_proof: check.MaxSecondsPerProof = None,
    min_computing: check.MinComputing = None,
    deadline: check.Deadline = None,
    max_silence: check.MaxSilence = "6h",
    as_json: Annotated[
        bool, typer.Option("--json", metavar="", help="Print each change as a line of JSON.")
    ] = False,
) -> None:
    """Follow logs as they grow: a live table, a line when a host's state changes, and Prometheus metrics.

    LOG: Files, folders, - for stdin, or user@host[:path].
    """
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # on tables this small, more threads only cost CPU time
    from gapscope.app.watch.sources import Folders, readers_of
    from gapscope.app.watch.watcher import Watcher
    from gapscope.cli.watching import Outputs, Session
    from gapscope.remote.user import User

    limits = check.limits_of(last, max_seconds_per_proof, min_computing, deadline, max_silence)
    session = Session(Outputs(listen, textfile, as_json))
    user = User(session.ask if sys.stdin and sys.stdin.isatty() else None)
    readers = readers_of(logs or [], reach.listed_hosts(), reach.request(), user)
    session.run(Watcher(readers, limits, counts_backlog=not new_only, folders=Folders(logs or [], readers)))
