"""Writing output files whole or not at all, and never over a stranger's file by default."""

import os
import re
import secrets
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from gapscope.util.errors import GapscopeError
from gapscope.util.guard import cannot_write, claim


@contextmanager
def replacing(path: Path, again: bool = False) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds.

    A command's inputs are refused, and so is a file that it has written already, unless `again` is set.
    """
    try:
        if path.is_dir():
            raise GapscopeError(f"cannot write {path}: it is a folder. Name a file instead.")
        if path.exists() and not path.is_file():
            yield path  # a pipe or a device, such as /dev/stdout, must not be renamed over
            return
        claim(path, again)
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = target.with_name(f".gapscope-{os.getpid()}-{secrets.token_hex(4)}.part")
        try:
            yield scratch
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as problem:
        raise cannot_write(path, problem.strerror or problem) from problem
    except Exception as problem:  # polars reports a full disk as a ComputeError, in Rust's words
        if isinstance(problem, GapscopeError) or not (code := re.search(r"\(os error (\d+)\)", str(problem))):
            raise
        raise cannot_write(path, os.strerror(int(code[1]))) from problem


def write_text(path: Path, text: str, again: bool = False) -> None:
    with replacing(path, again) as scratch:
        scratch.write_text(text, encoding="utf-8")


def default_output(wanted: Path, is_ours: Callable[[Path], bool], taken: Container[object] = ()) -> Path:
    """`wanted`, or the first numbered name beside it that is free or that gapscope wrote itself."""
    numbered = (wanted.with_name(f"{wanted.stem}-{n}{wanted.suffix}") if n > 1 else wanted for n in count(1))
    free = (path for path in numbered if path.name not in taken)
    return next(path for path in free if not os.path.lexists(path) or is_ours(path))
