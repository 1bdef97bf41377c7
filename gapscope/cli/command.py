"""What every command gets: the guard on its files, and a plain `--help`."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperGroup
from typer.models import ArgumentInfo

from gapscope.util.guard import guarding

# Parameters by name. Any other path or positional argument counts as an input, so a slip loses nothing.
OUTPUTS = ("output", "textfile", "trace", "write_config", "write_log")
_NOT_FILES = ("targets", "command")  # hosts, and the words of a program to run


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    positional = {
        name
        for name, parameter in inspect.signature(command).parameters.items()
        if any(isinstance(note, ArgumentInfo) for note in getattr(parameter.annotation, "__metadata__", ()))
    }

    @functools.wraps(command)
    def run(**given: Any) -> None:
        inputs: list[Path] = []
        outputs: list[Path] = []
        for name, value in given.items():
            for each in value if isinstance(value, list | tuple) else [value]:
                if name in OUTPUTS and each:
                    outputs.append(Path(each))
                elif name not in _NOT_FILES and isinstance(each, Path | str if name in positional else Path):
                    inputs.append(Path(each))
        with guarding(inputs, outputs):
            command(**given)

    return run


# Typer prints a Python type beside any parameter that has no metavar, and beside every argument. So each
# switch has an empty metavar, and each argument is hidden and described in its command's docstring.
class _PlainHelp:
    def get_help_option(self, ctx: Any) -> Any:
        if option := super().get_help_option(ctx):  # type: ignore[misc]
            option.metavar = ""
        return option


class Command(_PlainHelp, TyperCommand):
    pass


class Group(_PlainHelp, TyperGroup):
    pass
