"""The command line, run inside the test's process."""

from typing import NamedTuple

from typer.testing import CliRunner

from gapscope.cli import app
from gapscope.util.errors import GapscopeError


class Done(NamedTuple):
    status: int
    output: str
    error: str | None

    @property
    def words(self):
        """The output, with its line breaks and padding taken out."""
        return " ".join(self.output.split())


def gapscope(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    if result.exception and not isinstance(result.exception, GapscopeError | SystemExit):
        raise result.exception
    error = str(result.exception) if isinstance(result.exception, GapscopeError) else None
    return Done(result.exit_code, result.stdout, error)
