"""The command line. A module per command; each imports heavy libraries only when it runs."""

import codecs
import errno
import io
import os
import sys
from typing import Annotated, NoReturn

import typer

from gapscope import __version__
from gapscope.cli import calibrate, check, compare, diagnose, fetch, parse, plot, prove, record, watch, whatif
from gapscope.cli.anonymize import with_anonymize_flag
from gapscope.cli.command import Command, Group, guarded
from gapscope.cli.hosts import with_ssh_flags
from gapscope.util.errors import GapscopeError
from gapscope.util.text import printable

_IN_ASCII = {"█": "#", "▒": ":", "…": "...", "±": "+/-"}
_SHAREABLE = (diagnose.diagnose, parse.parse, plot.plot, whatif.whatif, compare.compare)

_FIND, _CHANGE, _MONITOR, _MEASURE = "Find the lost time", "Change something", "Monitor", "Measure on a GPU"

app = typer.Typer(cls=Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for job, command in (
    (_FIND, fetch.fetch),
    (_FIND, with_anonymize_flag(diagnose.diagnose)),
    (_FIND, with_anonymize_flag(plot.plot)),
    (_FIND, with_anonymize_flag(parse.parse)),
    (_CHANGE, with_anonymize_flag(whatif.whatif)),
    (_CHANGE, with_anonymize_flag(compare.compare)),
    (_MONITOR, check.check),
    (_MONITOR, watch.watch),
    (_MEASURE, prove.prove),
    (_MEASURE, calibrate.calibrate),
):
    kind = check.CheckCommand if command is check.check else Command
    app.command(cls=kind, rich_help_panel=job)(guarded(with_ssh_flags(command)))
# Unguarded: its arguments are another program's, and it writes only files that do not exist yet.
app.command(cls=Command, rich_help_panel=_MEASURE, context_settings=record.SETTINGS)(record.record)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gapscope {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", metavar="", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Find out where a GPU prover's time went, from the log of cuzk, bellperson or SupraSeal."""


def main() -> None:
    """The one place where an error becomes a message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("gapscope", _in_ascii)
        sys.stdout.reconfigure(errors="gapscope")
    try:
        try:
            app(prog_name="gapscope")
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except GapscopeError as problem:
        _fail(str(problem))
    except BrokenPipeError:
        _drop_output()
        sys.exit(141)
    except OSError as problem:
        if problem.filename is not None:
            _fail(f"cannot use {problem.filename}: {problem.strerror}. Check the path, or choose another.")
        if problem.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _drop_output()
            _fail(f"cannot write the output: {problem.strerror}. Make room, or send it elsewhere.")
        raise


def _fail(message: str) -> NoReturn:
    print(f"gapscope: {printable(message)}", file=sys.stderr)
    sys.exit(1)


def _drop_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit complains


def _in_ascii(problem: UnicodeError) -> tuple[str, int]:
    """Stands in for what the terminal's encoding lacks."""
    assert isinstance(problem, UnicodeEncodeError)
    lacking = problem.object[problem.start : problem.end]
    return "".join(_IN_ASCII.get(each, "?") for each in lacking), problem.end
