"""The files in a fleet's folder that stand for a host, though they hold no line of a prover."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gapscope.logs.read.paths import name_of
from gapscope.util.errors import GapscopeError
from gapscope.util.opener import read_text
from gapscope.util.text import shown

_MOST_BYTES = 16 << 10  # a larger file is some other program's log
_LAST_WORDS = re.compile(r"(?:^|: )Error: |panicked at|error while loading|command not found|^-- No entries")
_REMEDY = "Check that the daemon runs, and where its output goes."


def dead_logs(paths: Sequence[Path], hosts: Sequence[Sequence[Path]]) -> Iterator[tuple[Path, str]]:
    """Each with a sentence. Beside one host's log, only a file that tells of a dead prover counts."""
    read = [path for files in hosts for path in files]
    for top in filter(Path.is_dir, paths):
        for path in sorted(top.rglob("*.log")):
            with suppress(GapscopeError):
                if path.is_file() and path.stat().st_size <= _MOST_BYTES and _is_a_host(path, top, read):
                    lines = read_text(path, "").strip().splitlines()
                    telling = list(filter(_LAST_WORDS.search, lines))
                    if telling or len(hosts) > 1:
                        yield path, f"{name_of(Path(path.name))} {_contents(telling or lines)}. {_REMEDY}"


def _is_a_host(path: Path, top: Path, read: Sequence[Path]) -> bool:
    """One beside its own rotations is merely new, and one in a host's folder is that host's."""
    beside = [each.name for each in read if each.parent == path.parent]
    return not any(name.startswith(path.name) for name in beside) if path.parent == top else not beside


def _contents(lines: list[str]) -> str:
    return f'has no line of a prover, only "{shown(lines[-1], 160)}"' if lines else "is empty"
