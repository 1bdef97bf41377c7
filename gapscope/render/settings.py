"""The table of runs, and settings as the columns of a table."""

from collections.abc import Container, Iterable, Mapping, Sequence

import polars as pl

from gapscope.model.result import Result

_RUNS = pl.Schema({
    "run": pl.UInt32(), "name": pl.String(), "prover": pl.String(), "start_utc": pl.Datetime("us"),
    "calls": pl.Int64(), "gpus": pl.Int64(), "elapsed_ms": pl.Float64(), "seconds_per_proof": pl.Float64(),
})  # fmt: skip


def runs_table(result: Result) -> pl.DataFrame:
    """A row for each start of the prover, with a column for each setting that any of them tells."""
    analyses = [run.analysis for run in result.runs]
    rows = []
    for each in analyses:
        setup = each.setup
        timed = (
            (len(each.used_gpus), each.elapsed_ms, each.seconds_per_proof) if setup.has_clock else (None,) * 3
        )
        rows.append((each.run.number, result.name, setup.prover, setup.epoch, len(each.calls), *timed))
    settings = [each.run.settings for each in analyses]
    names = dict.fromkeys(name for own in settings for name in own)
    table = pl.DataFrame(rows, schema=_RUNS, orient="row")
    dated = table.with_columns(pl.col("start_utc").dt.replace_time_zone("UTC"))
    return dated.hstack(settings_columns(settings, names, _RUNS.names()))


def settings_columns(
    runs: Sequence[Mapping[str, str]], names: Iterable[str], taken: Container[str]
) -> list[pl.Series]:
    """A setting that is always a number is a column of numbers. It is null where a log does not tell."""
    columns = []
    for name in names:
        texts = pl.Series(
            f"setting {name}" if name in taken else name, [run.get(name) for run in runs], pl.String
        )
        numbers = (texts.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64))
        columns.append(next((each for each in numbers if each.null_count() == texts.null_count()), texts))
    return columns
