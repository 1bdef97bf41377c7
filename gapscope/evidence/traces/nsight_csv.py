"""The CSV of `nsys stats --report cuda_gpu_trace --format csv`. It has no wall clock."""

import re
from collections.abc import Iterator, Mapping
from functools import cache

import polars as pl

from gapscope.evidence.cards import Card
from gapscope.evidence.recognise import NSIGHT_HEADER, Form
from gapscope.evidence.traces.delimited import Delimited
from gapscope.evidence.traces.records import MANAGED, Activity, bare_name, gather
from gapscope.util.errors import GapscopeError
from gapscope.util.opener import Opened

_NEEDED = ("start", "duration", "device", "name")
_OPTIONAL = ("bytes", "srcmemkd", "dstmemkd")
_REMEDY = "Make it with `nsys stats --report cuda_gpu_trace --format csv --output . REPORT.nsys-rep`."
_BLIND_SPOTS = (
    "Nsight's CSV names no process, so if several ran on different cards, those cards may show as one. "
    "It can also leave out CUDA graphs that were traced whole, whose time then reads as idle. "
    "The SQLite export shows both: `nsys export --type sqlite REPORT.nsys-rep`.",
)
_MS = {
    **dict.fromkeys(("ns", "nsec", "nanoseconds"), 1e-6),
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs", "usec", "microseconds"), 1e-3),
    **dict.fromkeys(("ms", "msec", "milliseconds"), 1.0),
    **dict.fromkeys(("s", "sec", "seconds"), 1e3),
}
_BYTES = {"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_DEVICE = r"^(?:(.*?)\s*\()?(\d+)\)?$"  # NVIDIA H100 80GB HBM3 (0)
# Older versions write HtoD where newer ones write Host-to-Device.
_COPY = re.compile(r"\[CUDA .*?memcpy .*?([HDAP])(?:[a-z]*-to-|to)([HDAP])[a-z]*\]")


def read_nsight_csv(file: Opened) -> Activity:
    table = Delimited(file, NSIGHT_HEADER, _NEEDED + _OPTIONAL, _column)
    if missing := [name for name in _NEEDED if name not in table.headings]:
        raise GapscopeError(
            f"{file.path} has no column {missing[0].title()}, so it is no GPU trace. {_REMEDY}"
        )

    def scaled(column: str, units: Mapping[str, float]) -> pl.Expr:
        heading = table.headings.get(column, column)
        if (unit := heading.partition("(")[2].strip(" )").lower()) not in units:
            raise GapscopeError(f"{file.path}: the unit of {heading} is unknown. {_REMEDY}")
        return table.number(column) * units[unit]

    figures = {"start_at_ms": scaled("start", _MS), "took_ms": scaled("duration", _MS)}
    figures["bytes"] = scaled("bytes", _BYTES).round().cast(pl.Int64, strict=False)
    gpus: dict[int, Card] = {}
    records = gather(file.path, _batches(table, figures, gpus), "Profile with `nsys profile --trace=cuda`.")
    return Activity(file.path, records, Form.NSIGHT_CSV, "own", gpus=gpus, notes=_BLIND_SPOTS)


def _column(heading: str) -> str:
    return heading.partition("(")[0].strip().lower()


def _batches(table: Delimited, figures: dict[str, pl.Expr], gpus: dict[int, Card]) -> Iterator[pl.DataFrame]:
    kind, name, shortened = pl.col("kind"), pl.col("name"), cache(bare_name)
    memory = pl.when(kind == "h2d").then("srcmemkd").when(kind == "d2h").then("dstmemkd").str.to_lowercase()
    for cells in table.batches():
        devices = {text: re.match(_DEVICE, text) for text in cells["device"].drop_nulls().unique()}
        numbers = {text: int(found[2]) for text, found in devices.items() if found and len(found[2]) < 9}
        gpus |= {int(found[2]): Card(found[1]) for found in devices.values() if found}
        names = cells["name"].drop_nulls().unique().to_list()
        batch = cells.with_columns(
            **figures,
            has_bytes=(pl.col("bytes") != "None").fill_null(False),  # 2023.1 writes None for a kernel
            gpu=pl.col("device").replace_strict(numbers, default=None, return_dtype=pl.Int32),
            kind=name.replace_strict(names, list(map(_kind, names)), default=None, return_dtype=pl.String),
        )
        batch = batch.with_columns(end_at_ms=pl.col("start_at_ms") + pl.col("took_ms"))
        is_timed = pl.col("end_at_ms").is_finite() & (pl.col("took_ms") >= 0)
        table.require(batch, is_timed, "Start or Duration is not a time")
        table.require(batch, pl.col("gpu").is_not_null(), "Device has no number")
        table.require(batch, kind.is_not_null(), "Name is missing, cut short or an unknown copy")
        is_sized = pl.col("bytes").is_not_null()
        table.require(batch, is_sized == pl.col("has_bytes"), "Bytes is not a number")
        is_misnamed = (kind == "kernel") & (pl.col("bytes") > 0).fill_null(False)
        table.require(batch, ~is_misnamed, "it moves bytes, but Name is no copy or memset")
        yield batch.filter(kind != "h2h").with_columns(
            name=pl.when(kind == "kernel").then(name.replace(names, list(map(shortened, names)))),
            host_memory=pl.when((kind != "kernel") & name.str.contains("Unified", literal=True))
            .then(pl.lit(MANAGED))
            .when(memory.is_in(["pinned", "pageable"]))
            .then(memory),
        )


def _kind(name: str) -> str | None:
    if not name.startswith("["):
        return "kernel"
    if found := _COPY.fullmatch(name):
        return "2".join("h" if end == "H" else "d" for end in found.groups())
    if not name.endswith("]"):
        return None
    return "memset" if "memset" in name else None if "memcpy" in name else "kernel"
