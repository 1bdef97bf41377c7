"""Nsight Systems' SQLite export, and the report from which nsys makes one."""

import shlex
import shutil
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from gapscope.evidence.cards import Card
from gapscope.evidence.recognise import Form
from gapscope.evidence.traces.records import MANAGED, Activity, gather, with_cards
from gapscope.util.errors import GapscopeError
from gapscope.util.opener import Opened
from gapscope.util.text import counted

_BATCH_ROWS = 100_000
_KERNELS, _GRAPHS = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
# The numbers are those of the export's tables ENUM_CUDA_MEMCPY_OPER and ENUM_CUDA_MEM_KIND.
_UPLOAD, _DOWNLOAD = "copyKind IN (1, 3, 11)", "copyKind IN (2, 4, 12)"
_UNASKED = "migrationCause IS NOT 1"  # 1 is the program's own cudaMemPrefetchAsync
_SELECTIONS = {  # kind, name, bytes, host_memory, and what follows FROM
    _KERNELS: ("'kernel', value, NULL, NULL", "LEFT JOIN StringIds ON StringIds.id = shortName"),
    _GRAPHS: ("'kernel', 'CUDA graph', NULL, NULL", ""),
    "CUPTI_ACTIVITY_KIND_MEMSET": ("'memset', NULL, bytes, NULL", ""),
    "CUPTI_ACTIVITY_KIND_MEMCPY": (
        f"CASE WHEN {_UPLOAD} THEN 'h2d' WHEN {_DOWNLOAD} THEN 'd2h' ELSE 'd2d' END, NULL, bytes, "
        f"CASE WHEN copyKind IN (11, 12, 13) AND {{is_unasked}} THEN '{MANAGED}' ELSE "
        f"CASE (CASE WHEN {_UPLOAD} THEN srcKind WHEN {_DOWNLOAD} THEN dstKind END) "
        "WHEN 0 THEN 'pageable' WHEN 1 THEN 'pinned' END END",
        "WHERE copyKind != 9",
    ),
}
_ROW = pl.Schema(
    {
        "start_at_ms": pl.Float64,
        "end_at_ms": pl.Float64,
        "pid": pl.Int32,
        "gpu": pl.Int32,
        "kind": pl.String,
        "name": pl.String,
        "bytes": pl.Int64,
        "host_memory": pl.String,
    }
)


def read_nsight_report(file: Opened) -> Activity:
    path = file.path
    export = ["nsys", "export", "--type", "sqlite", "--output"]
    command = shlex.join([*export, str(path.with_suffix(".sqlite")), str(path)])
    if not shutil.which("nsys"):
        raise GapscopeError(
            f"{path} is an Nsight Systems report, which only nsys reads, and nsys is not on the PATH. "
            f"Where it is, run `{command}`, and give the .sqlite file."
        )
    with TemporaryDirectory(prefix="gapscope-") as folder:
        database = Path(folder, "trace.sqlite")
        done = subprocess.run(
            [*export, database, path.absolute()], stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        if done.returncode or not database.is_file():
            said = (done.stderr.strip() or done.stdout.strip()).decode(errors="replace").splitlines()
            reason = said[-1][:200].rstrip(".") if said else f"exit status {done.returncode}"
            raise GapscopeError(
                f"nsys could not export {path}: {reason}. Run `{command}` with the nsys that made the report."
            )
        return _read(path, database, Form.NSIGHT_REPORT)


def read_nsight_sqlite(file: Opened) -> Activity:
    if file.is_verbatim and file.path.is_file():
        return _read(file.path, file.path, Form.NSIGHT_SQLITE)
    with TemporaryDirectory(prefix="gapscope-") as folder:
        database = Path(folder, "trace.sqlite")
        with database.open("wb", buffering=0) as unpacked:
            for chunk in file.chunks():
                try:
                    unpacked.write(chunk)
                except OSError as problem:
                    remedy = "Unpack it yourself, or set TMPDIR to a folder with room."
                    raise GapscopeError(
                        f"cannot unpack {file.path}: {problem.strerror}. {remedy}"
                    ) from problem
        return _read(file.path, database, Form.NSIGHT_SQLITE)


def _read(path: Path, database: Path, form: Form) -> Activity:
    try:
        with closing(sqlite3.connect(f"{database.resolve().as_uri()}?immutable=1", uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            return _Export(path, connection).activity(form)
    except (sqlite3.Error, pl.exceptions.PolarsError, TypeError, ValueError) as problem:
        reason = problem if isinstance(problem, sqlite3.Error) else "a value is of the wrong type"
        raise GapscopeError(
            f"{path} is a damaged Nsight export ({reason}). Copy or export it again."
        ) from problem


class _Export:
    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self._path, self._connection = path, connection
        self._tables = {
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type='table'")
        }
        self._dropped = 0

    def activity(self, form: Form) -> Activity:
        if not self._tables & {"StringIds", *_SELECTIONS}:
            remedy = "Make one with `nsys export --type sqlite REPORT.nsys-rep`."
            raise GapscopeError(f"{self._path} is an SQLite file, but no Nsight Systems export. {remedy}")
        records = gather(self._path, self._batches(), "Profile with `nsys profile --trace=cuda`.")
        origin_ns = self._first("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")
        took_ns = self._first("ANALYSIS_DETAILS", "duration")
        if origin_ns and self._is_in_unix_time():
            origin_ns, took_ns = 0, None
        notes = []
        if self._dropped:
            notes.append(f"The trace has {counted(self._dropped, 'record')} without valid times, left out.")
        if self._first(_GRAPHS, "start") is not None:
            notes.append(
                "Each CUDA graph counts as computing from its start to its end. "
                "Profile with --cuda-graph-trace=node to see the kernels and copies in it."
            )
        covered_ms = (0.0, took_ns / 1e6) if took_ns else None
        activity = Activity(
            self._path, records, form, "own", origin_ns,
            covered_ms=covered_ms, dropped=self._dropped, notes=tuple(notes),
        )  # fmt: skip
        return with_cards(activity, self._cards(records))

    def _batches(self) -> Iterator[pl.DataFrame]:
        took_ms = pl.col("end_at_ms") - pl.col("start_at_ms")
        for table, (columns, rest) in _SELECTIONS.items():
            if table not in self._tables:
                continue
            common = 'start / 1e6, "end" / 1e6, coalesce((globalPid >> 24) & 0xFFFFFF, 0), deviceId'
            has_cause = any("migrationCause" in row for row in self._rows(table, 1))
            own = columns.format(is_unasked=_UNASKED if has_cause else "TRUE")
            cursor = self._connection.execute(f"SELECT {common}, {own} FROM {table} {rest}")
            while rows := cursor.fetchmany(_BATCH_ROWS):
                batch = pl.DataFrame(rows, schema=_ROW, orient="row")
                batch = batch.filter(took_ms.is_finite(), took_ms >= 0, pl.col("gpu") >= 0)
                self._dropped += len(rows) - len(batch)
                yield batch

    def _rows(self, table: str, limit: int = 100_000) -> list[dict[str, Any]]:
        """Tables and columns come and go between versions of nsys."""
        if table not in self._tables:
            return []
        cursor = self._connection.execute(f"SELECT * FROM {table} LIMIT {limit}")
        return [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor]

    def _first(self, table: str, column: str) -> int | None:
        value = next((row.get(column) for row in self._rows(table, 1)), None)
        return value if isinstance(value, int) else None

    def _is_in_unix_time(self) -> bool:
        """As `nsys export --ts-normalize true` leaves the times."""
        settings = {row.get("name"): row.get("value") for row in self._rows("META_DATA_EXPORT")}
        return settings.get("EXPORT_PARAM_TIME_NORMALIZE") == "true"

    def _cards(self, records: pl.DataFrame) -> dict[tuple[int, int], Card]:
        cards = {
            row.get("id"): Card.spelt(row.get("name"), row.get("uuid"), row.get("busLocation"))
            for row in self._rows("TARGET_INFO_GPU")
        }
        if seen := self._rows("TARGET_INFO_CUDA_DEVICE"):
            return {
                (row.get("pid", 0), row.get("cudaId", 0)): cards.get(row.get("gpuId"), Card()) for row in seen
            }
        # Nothing says how CUDA_VISIBLE_DEVICES numbered the cards, which leaves no doubt only with one.
        only = next(iter(cards.values())) if len(cards) == 1 else Card()
        return {(pid, 0): only for pid in records["pid"].unique()}
