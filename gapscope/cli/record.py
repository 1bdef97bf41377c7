"""`gapscope record`: run a CUDA program with its kernels and copies recorded, and diagnose it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gapscope.util.errors import GapscopeError
from gapscope.util.times import length_ms

# Everything from the command's first word on is the command's, with or without `--` before it.
SETTINGS = {"allow_interspersed_args": False}
_LONGEST_S = 1e9  # 30 years; the recorder counts nanoseconds in 64 bits


def record(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", hidden=True)],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="Folder for the log, activity and report.")
    ] = Path("gapscope-recording"),
    after: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Start recording this long after the program: 90s, 10m."),
    ] = None,
    length: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Record this long. The program runs on.")
    ] = None,
    no_report: Annotated[
        bool, typer.Option("--no-report", metavar="", help="Write only the log and the activity.")
    ] = False,
) -> None:
    """Run a CUDA program, unmodified, record its kernels and copies, and diagnose the run.

    COMMAND: The program to run.
    """
    if not sys.platform.startswith("linux"):
        raise GapscopeError("record runs on Linux only. Record there, and diagnose the files anywhere.")
    from gapscope.recorder import session

    after_s, for_s = _seconds("--after", after) if after else 0, _seconds("--for", length) if length else None
    if for_s == 0:
        raise GapscopeError("--for 0 would record nothing. Give a time such as 60s.")
    raise typer.Exit(session.record(command, output, after_s, for_s, None if no_report else _diagnose))


def _seconds(flag: str, text: str) -> float:
    ms = length_ms(text, bare_unit="s")
    if ms is None:
        raise GapscopeError(f"{flag} {text} is not a length of time. Write it as 90s, 10m, 1h30m or 1d.")
    return min(ms / 1000, _LONGEST_S)


def _diagnose(log: Path, activity: Path | None, report: Path) -> None:
    """As `diagnose LOG --activity FILE`, or as `diagnose FILE` where the output is no prover's log."""
    try:
        from gapscope.adapters import adapt
        from gapscope.cli.presenting import report_on
        from gapscope.evidence.sources import Evidence
        from gapscope.logs import read_events
        from gapscope.logs.read.source import NotALogError
    except ImportError as problem:
        raise GapscopeError(f"it needs {problem.name}. Install that, or diagnose elsewhere.") from problem
    from gapscope.recorder.session import say

    try:
        runs = adapt(read_events([log]), Evidence())
    except NotALogError:
        runs = []
    if not any(len(run.run.calls) or len(run.run.failures) for run in runs):
        if activity:
            report_on(activity, None, report)
        return
    if activity:
        try:
            report_on(log, activity, report)
            return
        except GapscopeError as problem:
            say(f"{problem} This verdict is from the log alone.")
    report_on(log, None, report)
