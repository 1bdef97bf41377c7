"""One file's events, before they take their place in the host's log."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from gapscope.logs.parse.events import Example
from gapscope.logs.parse.numbers import LineNumbers
from gapscope.logs.parse.tables import Tables
from gapscope.logs.parse.tears import Tear
from gapscope.logs.parse.texts import TextStore
from gapscope.logs.parse.widths import Width
from gapscope.logs.parse.writers import Writers


@dataclass
class ParsedFile:
    """Each table is sorted by `slot`, has rows, and may lack columns that would be all null.

    The line at index i has two slots: 2i + 1 for the record that ends it, and 2i for what comes before
    that record, which is a torn line or a hole.
    """

    path: Path
    name: str
    tables: Tables = field(default_factory=dict)
    lines_read: int = 0
    torn_repaired: int = 0
    unreadable: int = 0
    examples: list[Example] = field(default_factory=list)
    blobs: int = 0  # lines that journalctl withheld
    hosts: set[str] = field(default_factory=set)
    damage: str | None = None
    width: Width | None = None
    texts: TextStore | None = None
    numbers: LineNumbers = field(default_factory=LineNumbers)
    writers: Writers = field(default_factory=Writers)
    opening: list[str] = field(default_factory=list)  # may hold the end of the file before's last line
    loose_end: Tear | None = None

    def forget(self, first_slot: int, last_slot: int) -> None:
        is_other = ~pl.col("slot").is_between(first_slot, last_slot)
        near = [name for name, table in self.tables.items() if table["slot"][-1] >= first_slot]
        for name in near:
            self.tables[name] = self.tables[name].filter(is_other)
            if self.tables[name].is_empty():
                del self.tables[name]

    def uncount(self, line_number: int) -> None:
        """A line that was counted as unreadable has been mended after all."""
        self.unreadable = max(self.unreadable - 1, 0)
        self.examples = [example for example in self.examples if example.line != line_number]
