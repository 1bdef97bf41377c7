"""A log's events with stand-ins. The real ones have been joined already, so no figure can change."""

import re
from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from gapscope.logs.anonymize.lines import anonymous_field, anonymous_line, marker_only, numbered_kind
from gapscope.logs.anonymize.stand_ins import StandIns
from gapscope.logs.parse.events import Events, Example, Notes
from gapscope.logs.parse.grammar import LAYOUT, NUMBER_COLUMNS, UNKNOWN
from gapscope.logs.parse.tables import Tables
from gapscope.logs.parse.user_grammar import reading_with

_MOST_WRITERS = 200
_PROGRAM = re.compile(r"([\w.-]+?)(?:\[\d+\]|\.service)")


class AnonymousEvents(Events):
    def __init__(self, real: Events, names: StandIns) -> None:
        self._names = names
        names.watch_for_hosts(real.notes.hosts)
        names.watch_for_words(
            word for writer in real.notes.writers[:_MOST_WRITERS] for word in _unnamed_words(writer)
        )
        origins = [origin._replace(name=names.file(origin.name)) for origin in real._origins]
        daemons = [
            each._replace(name=each.name and names.named("daemon", each.name)) for each in real.daemons
        ]
        _number_in_order(real._tables, names)
        tables = {kind: _table(names, kind, table) for kind, table in real._tables.items()}
        with reading_with(real.user_grammar):
            super().__init__(tables, origins, _notes(names, real), daemons)

    def text(self, seqs: Iterable[int | None], *, is_whole: bool = False) -> dict[int, str]:
        """Never with the prefix, even if the whole line is asked for."""
        with reading_with(self.user_grammar):
            lines = super().text(seqs, is_whole=True)
            return {seq: anonymous_line(self._names, lines[seq]) for seq in sorted(lines)}


def _unnamed_words(writer: str) -> list[str]:
    """The values of a prefix's labels, without its program."""
    return [word.rpartition("=")[2] for word in writer.split() if not _PROGRAM.match(word)]


def _number_in_order(tables: Tables, names: StandIns) -> None:
    """So that the stand-ins of jobs rise through the log, whichever lines name them."""
    for column in ("job_id", "sector"):
        firsts = [
            table.select("seq", pl.col(column).cast(pl.String)).drop_nulls().unique(column, keep="first")
            for table in tables.values()
            if column in table
        ]
        for value in pl.concat(firsts).sort("seq")[column].unique(maintain_order=True) if firsts else ():
            anonymous_field(names, column, value)


def _table(names: StandIns, kind: str, table: pl.DataFrame) -> pl.DataFrame:
    columns = []
    for column in table.iter_columns():
        is_text = column.dtype == pl.String or isinstance(column.dtype, pl.Categorical)
        if column.name != LAYOUT and (is_text or numbered_kind(column.name)):
            real = column.drop_nulls().unique(maintain_order=True).cast(pl.String).to_list()
            own = [
                marker_only(v) if kind == UNKNOWN else anonymous_field(names, column.name, v) for v in real
            ]
            if own != real:
                replaced = column.cast(pl.String).replace(real, own)
                columns.append(replaced.cast(column.dtype if is_text else pl.Int64))
    return _with_new_fields(names, table.with_columns(columns))


def _with_new_fields(names: StandIns, table: pl.DataFrame) -> pl.DataFrame:
    """A timing line's new `sector=7` is stored by its place in the line."""
    for layout in table[LAYOUT].drop_nulls().unique(maintain_order=True) if LAYOUT in table else ():
        for field, column in zip(layout.split(), NUMBER_COLUMNS, strict=False):
            if kind := numbered_kind(field.partition("=")[0]):
                is_own = table[LAYOUT].cast(pl.String).eq_missing(layout)
                real = table[column].filter(is_own).drop_nulls().unique(maintain_order=True).to_list()
                wide = table[column] if table[column].dtype.is_float() else table[column].cast(pl.Int64)
                own = wide.replace(real, [names.number(kind, int(each)) for each in real])
                table = table.with_columns(own.zip_with(is_own, wide))
    return table


def _notes(names: StandIns, real: Events) -> Notes:
    notes, program = real.notes, _PROGRAM.search(real.notes.writer)
    return replace(
        notes,
        examples=[Example(names.file(file), line, marker_only(text)) for file, line, text in notes.examples],
        host=notes.host and names.host(notes.host),
        hosts=[names.host(host) for host in notes.hosts],
        writer=f"{names.program(program[1])}[1]" if program else "",
        writers=[],
        warnings=[names.message(_without_daemons(warning, real)) for warning in notes.warnings],
    )


def _without_daemons(warning: str, real: Events) -> str:
    """Their names are whatever told their lines apart."""
    return re.sub(r"(?<= daemons) \(.*\)(?=\.)", "", warning) if len(real.daemons) > 1 else warning
