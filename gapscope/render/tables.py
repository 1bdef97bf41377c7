"""The diagnosis as tables: what `gapscope parse` writes and `gapscope.load` returns."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from gapscope.analysis import Analysis
from gapscope.core.errors import GapscopeError
from gapscope.core.files import replacing
from gapscope.core.versioned import read_versioned, write_versioned
from gapscope.diagnosis import LogDiagnosis

FORMAT, VERSION = "gapscope-tables", 1
MANIFEST = "gapscope-tables.json"


def _causes(analysis: Analysis) -> pl.DataFrame:
    rows = [
        (gpu.gpu, cause, gpu.window_ms, *figure)
        for gpu in analysis.gpus
        for cause, figure in gpu.causes.items()
    ]
    times = dict.fromkeys(("window_ms", "ms", "low_ms", "high_ms"), pl.Float64())
    schema = pl.Schema(
        {"gpu": pl.Int32(), "cause": analysis.vocabulary.types["cause"], **times, "basis": pl.String()}
    )
    return pl.DataFrame(rows, schema=schema, orient="row")


def _calls(analysis: Analysis) -> pl.DataFrame:
    calls = analysis.logged
    # Without a clock the calls were only laid end to end, on a GPU that no line names.
    unknown = () if analysis.setup.has_clock else ("gpu", *calls.select(pl.col("^.*_at_ms$")).columns)
    return calls.with_columns(pl.lit(None, calls.schema[name]).alias(name) for name in unknown)


_OF_A_RUN: dict[str, Callable[[Analysis], pl.DataFrame]] = {
    "calls": _calls,
    "breakdown": lambda analysis: analysis.breakdown,
    "spans": Analysis.spans,
    "gaps": lambda analysis: analysis.gaps,
    "causes": _causes,
}
TABLE_NAMES = ("events", *_OF_A_RUN)


def build_table(name: str, diagnosis: LogDiagnosis) -> pl.DataFrame:
    if name == "events":
        frame = diagnosis.events.frame()
        return frame.with_columns(
            source=pl.Series(diagnosis.events.sources, dtype=pl.String).gather(frame["source"])
        )
    if name not in _OF_A_RUN:
        raise GapscopeError(f"there is no table {name!r}. The tables are {', '.join(TABLE_NAMES)}.")
    return pl.concat(
        _OF_A_RUN[name](analysis).select(pl.lit(analysis.trace.run, pl.UInt32).alias("run"), pl.all())
        for analysis in (run.analysis for run in diagnosis.runs)
    )


def holds_our_tables(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def write_tables(folder: Path, suffix: str, diagnosis: LogDiagnosis) -> dict[str, int]:
    """Every file appears, or none does. Returns each file's number of rows."""
    remedy = "Choose another folder with -o."
    ours = (
        read_versioned(folder / MANIFEST, FORMAT, VERSION, remedy).get("files", [])
        if holds_our_tables(folder)
        else []
    )
    names = {name: f"{name}.{suffix}" for name in TABLE_NAMES}
    if foreign := [file for file in names.values() if (folder / file).exists() and file not in ours]:
        raise GapscopeError(f"{folder / foreign[0]} exists, and gapscope did not write it. {remedy}")
    rows = {}
    with ExitStack() as renames:
        for name, file in names.items():
            table, scratch = (
                build_table(name, diagnosis),
                renames.enter_context(replacing(folder / file)),
            )
            with scratch.open("wb") as output:
                if suffix == "csv":
                    _for_spreadsheets(table).write_csv(output)
                else:
                    table.write_parquet(output, metadata={"format": FORMAT, "version": str(VERSION)})
            rows[file] = len(table)
        write_versioned(folder / MANIFEST, FORMAT, VERSION, {"files": sorted({*ours, *rows})})
    return rows


def _for_spreadsheets(table: pl.DataFrame) -> pl.DataFrame:
    """CSV has no lists, and a spreadsheet runs a cell that starts like a formula unless a quote leads it."""
    lists = [name for name, dtype in table.schema.items() if isinstance(dtype, pl.List)]
    flat = table.with_columns(pl.col(lists).cast(pl.List(pl.String)).list.join(" "))
    return flat.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r'])", "'${1}"))
