"""The Result as tables: what `gapscope parse` writes and `gapscope.load` returns."""

from collections.abc import Callable
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path

import polars as pl

from gapscope.analysis import Analysis
from gapscope.model.result import Result, RunResult
from gapscope.model.run import Run
from gapscope.render.settings import runs_table
from gapscope.util.errors import GapscopeError
from gapscope.util.files import replacing
from gapscope.util.versioned import read_versioned, write_versioned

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
    records = analysis.run.records
    calls = analysis.of_chosen(records.logged.hstack(records.minor_fields()))
    # Without a clock the calls were only laid end to end, on a GPU that no line names.
    unknown = () if analysis.setup.has_clock else ("gpu", *calls.select(pl.col("^.*_at_ms$")).columns)
    return calls.with_columns(pl.lit(None, calls.schema[name]).alias(name) for name in unknown)


def _incidents(run: RunResult) -> pl.DataFrame:
    texts, times = ("kind", "finding", "sentence"), ("start_at_ms", "end_at_ms")
    schema = pl.Schema(dict.fromkeys(texts, pl.String()) | dict.fromkeys(times, pl.Float64()))
    rows = [[getattr(incident, name) for name in schema] for incident in run.incidents]
    return pl.DataFrame(rows, schema=schema, orient="row").rename({"sentence": "summary"})


def _findings(run: RunResult) -> pl.DataFrame:
    texts = dict.fromkeys(("id", "title", "severity", "cause", "basis"), pl.String())
    lists = dict.fromkeys(("evidence", "remedies"), pl.List(pl.String))
    rows = [
        {name: getattr(each, name) for name in (*texts, "lost_ms")}
        | {"evidence": list(each.evidence), "remedies": [remedy.text for remedy in each.remedies]}
        for each in run.findings.found
    ]
    return pl.DataFrame(rows, schema=pl.Schema({**texts, "lost_ms": pl.Float64(), **lists}))


_OF_A_RUN: dict[str, Callable[[RunResult], pl.DataFrame]] = {
    "calls": lambda run: _calls(run.analysis),
    "breakdown": lambda run: run.analysis.breakdown,
    "spans": lambda run: run.analysis.spans(),
    "gaps": lambda run: run.analysis.gaps,
    "causes": lambda run: _causes(run.analysis),
    "jobs": lambda run: run.jobs,
    "incidents": _incidents,
    "findings": _findings,
}
_DATED = ("start", "end", "accepted", "finished")  # each NAME_at_ms of these also comes as NAME_utc
TABLE_NAMES = ("events", *_OF_A_RUN, "runs")
_TEXT, _COUNT, _NUMBER, _FLAG = pl.String(), pl.Int64(), pl.Float64(), pl.Boolean()
_OF_A_TRACE = {  # written only where there is one
    "transfers": pl.Schema({
        "phase": _TEXT, "direction": _TEXT, "is_vector": _FLAG, "pinned": _FLAG, "copies": _COUNT,
        "bytes": _COUNT, "ms": _NUMBER, "gbps": _NUMBER,
    }),
    "kernels": pl.Schema({
        "name": _TEXT, "launches": _COUNT, "ms": _NUMBER, "mean_ms": _NUMBER, "share": _NUMBER,
        "phase": _TEXT,
    }),
}  # fmt: skip


def _table_of(name: str, run: RunResult) -> pl.DataFrame:
    if name in _OF_A_RUN:
        return _OF_A_RUN[name](run)
    rows = getattr(run.analysis.device_work, name, [])
    return pl.DataFrame([vars(row) for row in rows], schema=_OF_A_TRACE[name])


def _names_to_write(result: Result) -> tuple[str, ...]:
    analysis = result.main_run.analysis
    # `parse` makes no replay, so its findings would lack the advice that `diagnose` gives.
    of_a_log = [name for name in TABLE_NAMES if name != "findings"]
    own = of_a_log if analysis.setup.has_log else ["gaps", "causes"]
    return (*own, *(_OF_A_TRACE if analysis.evidence.activity else ()))


def build_table(name: str, result: Result) -> pl.DataFrame:
    if name == "events":
        frame = result.events.frame()
        return frame.with_columns(
            source=pl.Series(result.events.sources, dtype=pl.String).gather(frame["source"])
        )
    if name == "runs":
        return runs_table(result)
    if name not in (names := [*TABLE_NAMES, *_OF_A_TRACE]):
        raise GapscopeError(f"there is no table {name!r}. The tables are {', '.join(names)}.")
    tables = [_with_run(_table_of(name, run), run.analysis.run) for run in result.runs]
    if any(table.schema != tables[0].schema for table in tables):  # provers differ in columns and in words
        tables = [table.with_columns(pl.col(pl.Enum).cast(pl.String)) for table in tables]
    return pl.concat(tables, how="diagonal_relaxed")


def _with_run(table: pl.DataFrame, run: Run) -> pl.DataFrame:
    """The run's number first, and the dates last. They are null where the log has no timestamps."""
    epoch = pl.lit(run.setup.epoch if run.setup.has_clock else None, pl.Datetime("us"))
    dates = {
        f"{name}_utc": (
            epoch
            + (pl.col(f"{name}_at_ms") * 1000).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
        ).dt.replace_time_zone("UTC")
        for name in _DATED
        if f"{name}_at_ms" in table
    }
    return table.select(pl.lit(run.number, pl.UInt32).alias("run"), pl.all(), **dates).head(len(table))


def holds_our_tables(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def write_tables(folder: Path, suffix: str, result: Result) -> dict[str, int]:
    """Every file appears, or none does. Returns each file's number of rows."""
    remedy = "Choose another folder with -o."
    ours = (
        read_versioned(folder / MANIFEST, FORMAT, VERSION, remedy).get("files", [])
        if holds_our_tables(folder)
        else []
    )
    names = {name: f"{name}.{suffix}" for name in _names_to_write(result)}
    if foreign := [file for file in names.values() if (folder / file).exists() and file not in ours]:
        raise GapscopeError(f"{folder / foreign[0]} exists, and gapscope did not write it. {remedy}")
    rows = {}
    with ExitStack() as renames:
        for name, file in names.items():
            table = build_table(name, result)
            scratch = renames.enter_context(replacing(folder / file))
            with scratch.open("wb") as output:
                if suffix == "csv":
                    _for_spreadsheets(table).write_csv(output)
                else:
                    packed = BytesIO()  # polars would report a full disk as a fault of its own
                    table.write_parquet(packed, metadata={"format": FORMAT, "version": str(VERSION)})
                    output.write(packed.getbuffer())
            rows[file] = len(table)
        write_versioned(folder / MANIFEST, FORMAT, VERSION, {"files": sorted({*ours, *rows})})
    return rows


def _for_spreadsheets(table: pl.DataFrame) -> pl.DataFrame:
    """CSV has no lists, and a spreadsheet runs a cell that starts like a formula unless a quote leads it."""
    lists = [name for name, dtype in table.schema.items() if isinstance(dtype, pl.List)]
    flat = table.with_columns(pl.col(lists).cast(pl.List(pl.String)).list.join(" "))
    return flat.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r'])", "'${1}"))
