"""A GPU activity file: every kernel and copy, measured, on the log's TIMELINE clock."""

import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from gapscope.core.arrays import floats
from gapscope.core.errors import GapscopeError
from gapscope.core.intervals import Intervals

COLUMNS = ("start_us", "end_us", "gpu", "kind", "name", "bytes", "host_memory")
KINDS = ("kernel", "memset", "h2d", "d2h", "d2d")
_MAX_BYTES = 4 * 2**30
_EXPECTED = f"Expected CSV, plain or gzipped, with the header {','.join(COLUMNS)}."


@dataclass(frozen=True)
class Activity:
    path: Path
    records: pl.DataFrame  # start_at_ms, end_at_ms, gpu, kind, name, bytes, host_memory

    def busy(self, gpu: int) -> dict[str, Intervals]:
        """The instants of each measured cause. A copy that a kernel hides costs nothing."""
        records = self.records.filter(pl.col("gpu") == gpu)
        upload, vector = pl.col("kind") == "h2d", pl.col("name").eq_missing("vector")
        compute, vectors, points = (
            Intervals.covering(floats(chosen, "start_at_ms"), floats(chosen, "end_at_ms"))
            for wanted in (pl.col("kind").is_in(["kernel", "memset"]), upload & vector, upload & ~vector)
            for chosen in [records.filter(wanted)]
        )
        return {
            "compute": compute,
            "h2d_vectors": vectors - compute,
            "h2d_points": points - vectors - compute,
        }


def read_activity(path: Path) -> Activity:
    text = _read_bytes(path).decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    separator = max(",;\t", key=text[:200].count)
    try:
        table = pl.read_csv(text.encode(), infer_schema=False, separator=separator)
    except pl.exceptions.PolarsError as problem:
        raise GapscopeError(f"{path} is not a GPU activity file. {_EXPECTED}") from problem
    table = table.rename(lambda name: name.strip().lower())
    if missing := [name for name in COLUMNS[:5] if name not in table.columns]:
        raise GapscopeError(f"{path} has no column {missing[0]}. {_EXPECTED}")
    table = table.with_columns(
        pl.lit(None, pl.String).alias(name) for name in COLUMNS if name not in table.columns
    )
    table = table.select(pl.col(COLUMNS).str.strip_chars().replace("", None)).with_row_index("line", offset=2)
    records = table.filter(pl.any_horizontal(pl.col(COLUMNS).is_not_null())).select(
        "line",
        "kind",
        "name",
        "host_memory",
        pl.col("gpu").cast(pl.Int32, strict=False),
        pl.col("bytes").cast(pl.Int64, strict=False),
        start_at_ms=pl.col("start_us").cast(pl.Float64, strict=False) / 1000,
        end_at_ms=pl.col("end_us").cast(pl.Float64, strict=False) / 1000,
    )
    took_ms = pl.col("end_at_ms") - pl.col("start_at_ms")
    for sound, fault in (
        (took_ms.is_finite() & pl.col("gpu").is_not_null(), "start_us, end_us or gpu is not a number"),
        (took_ms >= 0, "end_us is before start_us"),
        (pl.col("kind").is_in(KINDS), f"kind is none of {', '.join(KINDS)}"),
    ):
        if len(faulty := records.filter(~sound.fill_null(False))):
            raise GapscopeError(f"{path}, line {faulty['line'][0]}: {fault}. Mend or remove that line.")
    if records.is_empty():
        raise GapscopeError(f"{path} holds no records. Record the run again, or leave out --activity.")
    return Activity(path, records.drop("line"))


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            data = (gzip.GzipFile(fileobj=file) if packed else file).read(_MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as problem:
        raise GapscopeError(f"{path} is a damaged or truncated gzip file. Copy it again.") from problem
    except OSError as problem:
        raise GapscopeError(f"cannot read {path}: {problem.strerror}. {_EXPECTED}") from problem
    if len(data) > _MAX_BYTES:
        raise GapscopeError(f"{path} holds over {_MAX_BYTES // 2**30} GiB of records. Record a shorter run.")
    return data
