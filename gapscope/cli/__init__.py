"""The command line. A module per command; each imports heavy libraries only when it runs."""

import os
import sys
from typing import Annotated

import typer

from gapscope import __version__
from gapscope.cli import calibrate, compare, diagnose, fetch, parse, prove, whatif
from gapscope.core.errors import GapscopeError
from gapscope.core.text import printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (
    diagnose.diagnose,
    fetch.fetch,
    parse.parse,
    whatif.whatif,
    compare.compare,
    prove.prove,
    calibrate.calibrate,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gapscope {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find out where a GPU prover's time went, from the cuzk daemon's log."""


def main() -> None:
    """The one place where an error becomes a message and an exit code."""
    try:
        app(prog_name="gapscope")
    except GapscopeError as problem:
        print(f"gapscope: {printable(str(problem))}", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit complains
        sys.exit(141)
