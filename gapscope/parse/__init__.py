"""Lines to events: one typed table for each kind of line in a cuzk log."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from gapscope.errors import GapscopeError
from gapscope.ingest.colour import without_colour
from gapscope.parse.events import Events, Example, Notes
from gapscope.parse.grammar import kinds
from gapscope.parse.lines import read_line

__all__ = ["Events", "Example", "Notes", "group_by_host", "read_events"]


def read_events(
    paths: Sequence[Path],
    *,
    keep_text: bool = False,
    on_progress: Callable[[int, int | None], None] | None = None,
) -> Events:
    rows, seq = defaultdict(list), 0
    for source, path in enumerate(paths):
        for number, line in enumerate(path.read_text(errors="replace").split("\n"), 1):
            seq += 1
            if (record := read_line(without_colour(line))) and record.kind:
                rows[record.kind.name].append({"seq": seq, "source": source, "line": number} | record.row)
    if not rows:
        raise GapscopeError("No cuzk lines were found.")
    tables = {name: pl.DataFrame(found, schema=kinds()[name].schema) for name, found in rows.items()}
    return Events(tables, [str(path) for path in paths], Notes(lines_read=seq))


def group_by_host(paths: Sequence[Path]) -> list[list[Path]]:
    return [[path] for path in paths]
