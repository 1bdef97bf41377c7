"""Reading a trace of any form. Our own CSV, on the log's TIMELINE clock, is read here."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from gapscope.evidence.recognise import ACTIVITY_HEADER, Form, form_of
from gapscope.evidence.traces.delimited import Delimited
from gapscope.evidence.traces.nsight_csv import read_nsight_csv
from gapscope.evidence.traces.nsight_sqlite import read_nsight_report, read_nsight_sqlite
from gapscope.evidence.traces.recording import read_recording
from gapscope.evidence.traces.records import KINDS, Activity, gather
from gapscope.util.errors import GapscopeError
from gapscope.util.opener import Opened, opened

__all__ = ["Activity", "read_activity"]

COLUMNS = ("start_us", "end_us", "gpu", "kind", "name", "bytes", "host_memory")
_EXPECTED = (
    "Expected the activity from `gapscope record`, an Nsight Systems report, its SQLite export or its "
    f"cuda_gpu_trace CSV, or CSV with the header {','.join(COLUMNS)}."
)


def read_activity(path: Path) -> Activity:
    readers = {
        Form.RECORDING: read_recording,
        Form.NSIGHT_CSV: read_nsight_csv,
        Form.NSIGHT_SQLITE: read_nsight_sqlite,
        Form.NSIGHT_REPORT: read_nsight_report,
    }
    with opened(path, _EXPECTED) as file:
        form = form_of(file.head, path) or Form.ACTIVITY
        if form is Form.PYTORCH:
            raise GapscopeError(f"{path} is {form.refusal}")
        if form.is_samples:
            raise GapscopeError(f"{path} is {form.value}, not a trace. Give it with {form.flag}.")
        return readers.get(form, _read_our_csv)(file)


def _read_our_csv(file: Opened) -> Activity:
    if not file.head.strip():
        raise GapscopeError(f"{file.path} is empty. {_EXPECTED}")
    table = Delimited(file, ACTIVITY_HEADER, COLUMNS, str.lower)
    if missing := [name for name in COLUMNS[:5] if name not in table.headings]:
        raise GapscopeError(
            f"{file.path} is not a GPU activity file: it has no column {missing[0]}. {_EXPECTED}"
        )
    return Activity(
        file.path, gather(file.path, _batches(table), "Record the run again, or leave out --activity.")
    )


def _batches(table: Delimited) -> Iterator[pl.DataFrame]:
    took_ms = pl.col("end_at_ms") - pl.col("start_at_ms")
    for cells in table.batches():
        batch = cells.with_columns(
            table.number("gpu").cast(pl.Int32, strict=False),
            table.number("bytes").cast(pl.Int64, strict=False),
            pl.col("kind", "host_memory").str.to_lowercase(),
            start_at_ms=table.number("start_us") / 1000,
            end_at_ms=table.number("end_us") / 1000,
        )
        is_numeric = took_ms.is_finite() & pl.col("gpu").is_not_null()
        table.require(batch, is_numeric, "start_us, end_us or gpu is not a number")
        table.require(batch, took_ms >= 0, "end_us is before start_us")
        table.require(batch, pl.col("kind").is_in(KINDS), f"kind is none of {', '.join(KINDS)}")
        yield batch
