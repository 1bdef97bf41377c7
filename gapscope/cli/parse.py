from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gapscope.cli import options
from gapscope.cli.outputs import output_for, stem_of
from gapscope.logs.anonymize.stand_ins import current_stand_ins
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted


class TableFormat(StrEnum):
    PARQUET = "parquet"
    CSV = "csv"


def parse(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG", hidden=True)],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="DIR", help="Folder for the tables. Default: LOG-tables."),
    ] = None,
    table_format: Annotated[TableFormat, typer.Option("--format", help="File format.")] = TableFormat.PARQUET,
    write_log: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --anonymize: also write the log itself, to send to others."),
    ] = None,
    activity: options.Activity = None,
    samples: options.Samples = None,
    profile: options.Profile = None,
    alias: options.Aliases = None,
    grammar: options.Grammars = None,
) -> None:
    """Write a log's events, calls, spans, gaps and causes as tables.

    LOG: One host's log: files, a folder, or - for stdin.
    """
    from gapscope.app import anonymous
    from gapscope.app.anonymous_log import write_anonymous_log
    from gapscope.app.inputs import diagnose_input
    from gapscope.app.reading import Request
    from gapscope.render.console import console, plain, reading_progress
    from gapscope.render.tables import holds_our_tables, write_tables

    if write_log and not current_stand_ins():
        raise GapscopeError("--write-log writes an anonymised copy of the log. Add --anonymize.")
    with reading_progress(logs[0].name) as on_progress:
        request = Request(
            activity=activity,
            profile=profile,
            samples=samples or (),
            replays=False,
            keep_text=write_log is not None,
            aliases=alias or (),
            grammars=grammar or (),
        )
        diagnosis = diagnose_input(logs, request, on_progress)
    name = Path(anonymous.file_name(logs[0])).name
    folder = output or output_for(Path(f"{stem_of(name)}-tables"), holds_our_tables)
    for file, rows in write_tables(folder, table_format.value, diagnosis).items():
        console().print(plain(f"{folder / file}: {counted(rows, 'row')}"), soft_wrap=True)
    analyses = [run.analysis for run in diagnosis.runs]
    of_runs = (note for each in analyses for note in (*each.evidence.samples.notes, *each.run.records.notes))
    for caveat in (*diagnosis.caveats, *dict.fromkeys(of_runs)):
        console(stderr=True).print(plain(f"Note: {caveat}", "yellow"))
    if write_log:
        written = write_anonymous_log(write_log, diagnosis, request)
        for path, lines in written.lines.items():
            console().print(plain(f"{path.name}: {counted(lines, 'line')}"), soft_wrap=True)
        for note in written.notes:
            console(stderr=True).print(plain(f"Note: {note}", "yellow"))
