"""`--anonymize`, for every command that reads a log and shows what is in it."""

import functools
import inspect
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO, cast

import typer

from gapscope.cli.command import OUTPUTS
from gapscope.remote.target import is_remote, parse_target, read_hosts_file
from gapscope.util.errors import GapscopeError

if TYPE_CHECKING:
    from gapscope.logs.anonymize.stand_ins import StandIns

_HELP = "Replace hosts, addresses, paths, cards' UUIDs, and miner and sector numbers with stand-ins."
_Flag = Annotated[bool, typer.Option("--anonymize", metavar="", help=_HELP)]
_FlagBesideMarkdown = Annotated[
    bool | None,
    typer.Option(
        "--anonymize/--no-anonymize",
        metavar="",
        help=f"{_HELP} Default: only with --markdown.",
        show_default=False,
    ),
]
_MARKDOWN_NOTE = "Note: the names in {} are stand-ins. --no-anonymize keeps the real ones."
_TERMINAL_CODE = re.compile(r"(\x1b\[[0-9;?]*[A-Za-z])")


def with_anonymize_flag(command: Callable[..., None]) -> Callable[..., None]:
    own = inspect.signature(command).parameters
    annotation, default = (_FlagBesideMarkdown, None) if "markdown" in own else (_Flag, False)
    flag = inspect.Parameter(
        "anonymize", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation
    )

    @functools.wraps(command)
    def run(*, anonymize: bool | None, **given: Any) -> None:
        if not anonymize and not (anonymize is None and given["markdown"]):
            command(**given)
            return
        if given.get("write_config"):
            raise GapscopeError(
                "--write-config writes and shows the daemon's real settings. Leave out --anonymize."
            )
        with ExitStack() as stack:
            _begin(stack, given, is_asked_for=bool(anonymize))
            command(**given)
        if not anonymize:
            has_files = any(map(given.get, OUTPUTS))
            where = "the Markdown and in the files written" if has_files else "the Markdown"
            print(_MARKDOWN_NOTE.format(where), file=sys.stderr)

    run.__signature__ = inspect.Signature([*own.values(), flag])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own.values(), flag)}
    return run


def _begin(stack: ExitStack, given: dict[str, Any], is_asked_for: bool) -> None:
    """Markdown alone leaves standard error as it is, since errors and progress are not what gets pasted."""
    from gapscope.app.anonymous import anonymizing

    logs = list(map(str, given["logs"] or ()))
    values = (each for value in given.values() for each in (value if isinstance(value, list) else [value]))
    outputs = [Path(given[name]) for name in OUTPUTS if given.get(name)]
    files = [Path(log) for log in logs if not is_remote(log)]
    files += [each for each in values if isinstance(each, Path) and each not in outputs]
    names = stack.enter_context(anonymizing(dict.fromkeys(files), errors_too=is_asked_for))
    names.watch_for_hosts(given[name] for name in ("jump", "container") if given.get(name))
    listed = read_hosts_file(given["hosts"]) if given.get("hosts") else []
    for target in map(parse_target, (*filter(is_remote, logs), *listed)):
        address = replace(target, port=target.port or given.get("port")).address
        names.watch_for_hosts([address])
        names.host(address)  # so that hosts count in the order given
        names.watch_for_hosts([target.user] if target.user and target.user != "root" else [])
    if is_asked_for:
        stack.enter_context(redirect_stderr(_filtered(sys.stderr, functools.partial(_message, names))))
        stack.enter_context(redirect_stdout(_filtered(sys.stdout, functools.partial(_no_folders, outputs))))


def _message(names: "StandIns", text: str) -> str:
    pieces = _TERMINAL_CODE.split(text)
    return "".join(piece if place % 2 else names.message(piece) for place, piece in enumerate(pieces))


def _no_folders(outputs: list[Path], text: str) -> str:
    """A command says where it wrote. The name is the user's own choice, but its folder may be private."""
    for path in outputs:
        text = text.replace(str(path), path.name) if path.name else text
    return text


class _Filtered:
    def __init__(self, stream: TextIO, rewrite: Callable[[str], str]) -> None:
        self._stream, self._rewrite = stream, rewrite

    def write(self, text: str) -> int:
        self._stream.write(self._rewrite(text))
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


def _filtered(stream: TextIO, rewrite: Callable[[str], str]) -> TextIO:
    return cast(TextIO, _Filtered(stream, rewrite))
