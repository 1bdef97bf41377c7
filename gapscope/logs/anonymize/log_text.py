"""The text of a log that can be sent: the lines that were understood, with stand-ins, and no others."""

from collections.abc import Iterator

import polars as pl

from gapscope.logs.anonymize.events import AnonymousEvents
from gapscope.logs.anonymize.lines import lost_lines
from gapscope.logs.parse.grammar import DROPPED, UNKNOWN, kinds

_BATCH_LINES = 50_000


def lines_by_stream(events: AnonymousEvents) -> list[pl.DataFrame]:
    """One frame for each file to write. Stdout and stderr that came apart stay apart, stdout first."""
    found = [
        events.table(name, "seq", "source", "line").with_columns(
            is_stdout=kind.grammar.stream == "stdout", is_dropped=name == DROPPED
        )
        for name, kind in kinds().items()
        if name != UNKNOWN
    ]
    lines = pl.concat(found).sort("seq")
    if len(events.daemons) > 1:  # their lines must alternate again, or they would pass for restarts
        lines = lines.sort(pl.min("seq").over("source"), "line", maintain_order=True)
    if not events.notes.streams_joined:
        return [lines]
    is_stdout = pl.col("is_stdout").any().over("source")
    return [part for part in (lines.filter(is_stdout), lines.filter(~is_stdout)) if len(part)]


def log_text(events: AnonymousEvents, lines: pl.DataFrame) -> Iterator[str]:
    """A line's prefix gives way to one that holds only its daemon and its program."""
    notes = events.notes
    host = f" _HOSTNAME={notes.host}" if notes.host else ""  # the journal's field, which the reader knows
    yield f"# Written by gapscope, with stand-ins for names.{host}\n"
    words = [" ".join(filter(None, [daemon.name, notes.writer])) for daemon in events.daemons]
    prefixes = [f"{each}: " if each else "" for each in words]
    first_seqs = pl.Series([daemon.first_seq for daemon in events.daemons], dtype=pl.UInt32)
    lost = dict(events.table(DROPPED, "seq", "count").iter_rows())
    for batch in lines.iter_slices(_BATCH_LINES):
        texts = events.text(batch["seq"].filter(~batch["is_dropped"]))
        daemons = first_seqs.search_sorted(batch["seq"], "right") - 1
        for seq, daemon in zip(batch["seq"], daemons, strict=True):
            if text := lost_lines(lost[seq]) if seq in lost else texts[seq]:
                yield f"{prefixes[daemon]}{text}\n"
