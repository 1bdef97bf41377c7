"""No output of a command may land on one of its inputs or on another output, by any name or link.

`cli.command` opens a guard around every command, and `util.files.replacing` asks it before each write.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gapscope.util.errors import GapscopeError

_STDIN = Path("-")
_SAVED_BESIDE_A_LOG = (".host.json", ".fetch.json", ".cuzk.toml", ".samples")
# The start of a report, a Perfetto trace, tables, their list and metrics. A folder is read without these.
_OUR_RESULTS = re.compile(
    rb'<!(?i:doctype).*<meta name="generator" content="gapscope|\{"displayTimeUnit"|PAR1'
    rb'|(kind,)?seq,source,line|run,\w+,|\{\s*"format": "gapscope-tables"|# HELP gapscope_',
    re.DOTALL,
)

Identity = tuple[int, int] | str


@dataclass
class _Guard:
    inputs: set[Identity] = field(default_factory=set)
    input_folders: list[Path] = field(default_factory=list)
    written: set[str] = field(default_factory=set)


_active: list[_Guard] = []  # not a context variable, because a command's threads share it


@contextmanager
def guarding(inputs: Iterable[Path], outputs: Iterable[Path]) -> Iterator[None]:
    """The `outputs` known so far are checked at once, so that a clash is refused before any work."""
    _active.append(guard := _Guard())
    try:
        protect(inputs)
        printed = _stream_identity(1)
        if printed & guard.inputs:
            raise GapscopeError("standard output goes to one of the inputs. Redirect it to another file.")
        taken: set[Identity] = set()
        for path in outputs:
            if not _may_be_a_file(path):
                continue
            refuse_input(path)
            is_stream = path.is_relative_to("/dev")  # /dev/stdout asks for just that
            if _identities(path) & (taken if is_stream else taken | printed):
                raise _written_twice(path)
            taken |= _identities(path)
        yield
    finally:
        _active.pop()


def protect(inputs: Iterable[Path]) -> None:
    """Add inputs that the command line does not name, such as a log that was just fetched."""
    for guard in _active:
        for given in inputs:
            if given == _STDIN:
                guard.inputs |= _stream_identity(0)
                continue
            for path in (given, *(Path(f"{given}{suffix}") for suffix in _SAVED_BESIDE_A_LOG)):
                if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
                    guard.input_folders.append(path)
                else:
                    guard.inputs |= _identities(path)


def refuse_input(path: Path) -> None:
    names = _identities(path)
    for guard in _active:
        walked = (entry for folder in guard.input_folders for entry in os.walk(folder))
        files = (Path(parent, name) for parent, _, found in walked for name in found)
        if names & guard.inputs or (_holds_data(path) and any(names & _identities(file) for file in files)):
            raise GapscopeError(f"{path} is one of the inputs, and would be lost. Choose another path.")


def claim(path: Path, again: bool = False) -> None:
    """Called before `path` is written. With `again`, the command may have written it before."""
    refuse_input(path)
    for guard in _active:
        if (real := os.path.realpath(path)) in guard.written and not again:
            raise _written_twice(path)
        guard.written.add(real)


def cannot_write(path: Path, reason: object) -> GapscopeError:
    return GapscopeError(f"cannot write {path}: {reason}. Choose another output path.")


def _may_be_a_file(output: Path) -> bool:
    try:
        return stat.S_ISREG(output.stat().st_mode)
    except FileNotFoundError:
        return True
    except OSError as problem:
        raise cannot_write(output, problem.strerror) from problem


def _written_twice(path: Path) -> GapscopeError:
    return GapscopeError(f"two outputs would go to {path}, and one would be lost. Give each its own path.")


def _holds_data(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(1024)
    except OSError:
        return os.path.lexists(path)
    return bool(head) and not _OUR_RESULTS.match(head)


def _identities(path: Path) -> set[Identity]:
    try:
        return {os.path.realpath(path), *_file_identity(path.stat())}
    except OSError:
        return {os.path.realpath(path)}


def _stream_identity(descriptor: int) -> set[Identity]:
    try:
        return _file_identity(os.fstat(descriptor))
    except OSError:
        return set()


def _file_identity(status: os.stat_result) -> set[Identity]:
    return {(status.st_dev, status.st_ino)} if stat.S_ISREG(status.st_mode) and status.st_ino else set()
