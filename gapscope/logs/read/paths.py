"""Which files a command line names, and what their names hint at."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gapscope.logs.read.limits import MAX_FILES
from gapscope.logs.read.markers import provers
from gapscope.logs.read.rotated import rotated_name
from gapscope.util.errors import GapscopeError
from gapscope.util.text import printable

STDIN = Path("-")


class Found(NamedTuple):
    path: Path
    folder: Path | None  # the folder that was named, if the file itself was not


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else printable(os.fsencode(path).decode(errors="replace"))


def expand(paths: Sequence[Path]) -> list[Found]:
    """Each file once, in the order given, with folders replaced by the files below them."""
    found: dict[object, Found] = {}
    for given in paths:
        try:
            is_folder = given != STDIN and given.is_dir()
            for path in _files_below(given) if is_folder else [given]:
                found.setdefault(_identity(path), Found(path, given if is_folder else None))
                if len(found) > MAX_FILES:
                    raise GapscopeError(
                        f"{name_of(given)} holds over {MAX_FILES:,} files. Name the logs themselves."
                    )
        except OSError as problem:
            raise cannot_read(given, problem) from problem
    return list(found.values())


def cannot_read(path: Path, problem: OSError) -> GapscopeError:
    if isinstance(problem, FileNotFoundError):
        return GapscopeError(
            f"{name_of(path)} does not exist. Give a {provers()} log, a folder of logs, or - for a pipe."
        )
    return GapscopeError(
        f"Cannot read {name_of(path)}: {problem.strerror or problem}. Check the path and its permissions."
    )


def rotation_family(path: Path) -> Path:
    """What the file was probably called before it was rotated."""
    return path.parent / rotated_name(path.name).live


def rotation_rank(path: Path) -> tuple[int, str]:
    """Sorts rotated names oldest first: the last resort for files that hold no clock at all."""
    return rotated_name(path.name).rank


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in files if path.is_file())


def _identity(path: Path) -> object:
    if path == STDIN:
        return path
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
