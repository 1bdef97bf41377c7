"""What every command gets: the guard on its files, and help without Python's type names."""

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


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_type_names(self.get_params(ctx), ctx)
        super().format_help(ctx, formatter)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = ["[OPTIONS]"]
        for argument in (each for each in self.params if each.param_type_name == "argument"):
            name = _argument_name(argument)
            pieces.append(name if argument.required else f"[{name}]")
        return pieces


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_type_names(self.get_params(ctx), ctx)
        super().format_help(ctx, formatter)


def _argument_name(argument: Any) -> str:
    name: str = argument.metavar or argument.name.upper()
    return name + "..." * (argument.nargs != 1 and not name.endswith("..."))


def _hide_type_names(parameters: list[Any], ctx: Any) -> None:
    """Newer releases of typer print `<bool>` beside a switch and `<list[str]>` beside an argument."""
    for parameter in parameters:
        if not hasattr(parameter, "display_type_rich"):
            continue
        if parameter.param_type_name == "argument":
            parameter.metavar, parameter.display_type_rich = _argument_name(parameter), lambda ctx: None
        elif parameter.metavar is None:
            kind = parameter.display_type_rich(ctx).strip("<>")
            parameter.metavar = "" if parameter.is_flag else kind if "|" in kind else "VALUE"
