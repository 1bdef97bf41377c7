"""A trace for Perfetto, in Chrome's JSON format. Each run's times are its own clock."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import polars as pl

from gapscope import __version__
from gapscope.analysis import Analysis
from gapscope.analysis.stretches import cause_ms
from gapscope.model.result import Result
from gapscope.model.vocabulary import DEVICE_CAUSES, Phase, Term, Vocabulary
from gapscope.render.lanes import pack_rows
from gapscope.util.files import replacing
from gapscope.util.text import call_label, clock, counted, job_label

MOST_CALLS = 40_000  # about 100 MB, which Perfetto must load in a browser's tab
_MOST_RECORDS = 500_000
_IN_US = {
    edge: (1000 * pl.col(f"{edge}_at_ms")).round().clip(0, 2**62).cast(pl.Int64) for edge in ("start", "end")
}


def write_trace(result: Result, path: Path) -> str | None:
    """Returns a notice where the log is too long to export whole. The main run has the first claim."""
    main = result.main_run
    room = MOST_CALLS
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        trace = _TraceFile(file)
        for run in [main, *(run for run in result.runs if run is not main)]:
            calls = run.analysis.calls.head(room)
            room -= len(calls)
            if not run.analysis.setup.has_log:
                _write_records(trace, run.analysis)
            elif len(calls):
                prefix = f"run {run.analysis.run.number}: " if len(result.runs) > 1 else ""
                _write_run(trace, run.analysis, calls, prefix)
        notice = _notice(result)
        trace.close({"generator": f"gapscope {__version__}", "notice": notice})
    return notice


def _notice(result: Result) -> str | None:
    analysis = result.main_run.analysis
    if not analysis.setup.has_log and analysis.device_work and analysis.device_work.records > _MOST_RECORDS:
        return (
            f"The trace holds at most the first {_MOST_RECORDS:,} kernels and copies; --since selects others."
        )
    total = sum(len(run.analysis.calls) for run in result.runs)
    if total <= MOST_CALLS:
        return None
    calls = result.main_run.analysis.calls
    next_ms = calls["start_at_ms"][MOST_CALLS] if len(calls) > MOST_CALLS else None
    run = f"--run {result.main_run.analysis.run.number} " if len(result.runs) > 1 else ""
    remedy = f"{run}--since {clock(next_ms)} gives the next" if next_ms else "select fewer for the rest"
    return f"The trace holds the first {MOST_CALLS:,} of {counted(total, 'call')}; {remedy}."


class _TraceFile:
    """Writes events as they come. Slices are frames of name, start and end in µs, and any arguments."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._last_id = 0
        self._process = 0
        file.write('{"displayTimeUnit":"ms","traceEvents":[')

    def close(self, about: dict[str, Any]) -> None:
        self._file.write(f'\n],"metadata":{json.dumps(about)}}}\n')

    def start_process(self, name: str) -> None:
        self._process = self._last_id + 1
        self._name("process", name)

    def add_tracks(self, name: str, slices: pl.DataFrame, inner: pl.DataFrame | None = None) -> None:
        """As many tracks as keep `slices` from overlapping. `inner` ones nest in that of their `call`."""
        slices = slices.filter(pl.col("end") > pl.col("start")).sort("start", maintain_order=True)
        rows = pl.Series(list(pack_rows(slices["start"], slices["end"])), dtype=pl.Int64)
        slices = slices.with_columns(tid=rows + self._last_id + 1)
        for row in range(rows.n_unique()):
            self._name("thread", f"{name} ({row + 1})" if row else name)
        self._write(slices)
        if inner is not None:
            outer = slices.select("call", "tid", first="start", last="end")
            inner = inner.join(outer, on="call").sort("call", "start", "end")
            earlier_end = pl.col("end").cum_max().shift().over("call")
            self._write(
                inner.with_columns(
                    start=pl.max_horizontal("start", "first", earlier_end),
                    end=pl.min_horizontal("end", "last"),
                )
                .filter(pl.col("end") > pl.col("start"))
                .drop("first", "last")
            )

    def _name(self, kind: str, name: str) -> None:
        comma = "," if self._last_id else ""
        self._last_id += 1
        place = {"ph": "M", "pid": self._process, "tid": self._last_id}
        named = {**place, "name": f"{kind}_name", "args": {"name": name}}
        ordered = {**place, "name": f"{kind}_sort_index", "args": {"sort_index": self._last_id}}
        self._file.write(f"{comma}\n{json.dumps(named)},\n{json.dumps(ordered)}")

    def _write(self, slices: pl.DataFrame) -> None:
        arguments = [name for name in slices.columns if name not in ("name", "start", "end", "tid", "call")]
        event = pl.struct(
            "name",
            "tid",
            *([pl.struct(arguments).alias("args")] if arguments else []),
            pid=self._process,
            ph=pl.lit("X"),
            ts="start",
            dur=pl.col("end") - pl.col("start"),
        )
        for chunk in slices.iter_slices(20_000):
            self._file.writelines(
                f",\n{line}" for line in chunk.select(event.struct.json_encode()).to_series()
            )


def _label(column: str, terms: Mapping[str, Term | Phase]) -> pl.Expr:
    labels = {name: term.label for name, term in terms.items()}
    return pl.col(column).cast(pl.String).replace_strict(labels, default=None, return_dtype=pl.String)


def _write_run(trace: _TraceFile, analysis: Analysis, calls: pl.DataFrame, prefix: str) -> None:
    labels = [call_label(call) for call in calls.select("call", "job_id", "partition").iter_rows(named=True)]
    calls = calls.with_columns(name=pl.Series(labels))
    stretches, words = analysis.stretches, analysis.vocabulary
    if len(calls) < len(analysis.calls):
        stretches = stretches.filter(pl.col("start_at_ms") < calls["unlock_at_ms"].max())
    has_clock = analysis.setup.has_clock
    if has_clock and len(stretches):
        trace.start_process(f"{prefix}synthesis")
        for name, slices in _supply(analysis, stretches):
            trace.add_tracks(name, slices)
    spans = analysis.spans(calls["call"].to_numpy().astype(np.int64)).with_columns(
        name=_label("phase", words.phases), **_IN_US
    )
    for gpu in analysis.gpus:
        on_gpu = pl.col("gpu") == gpu.gpu
        trace.start_process(prefix + (f"GPU {gpu.gpu}" if has_clock else "calls laid end to end (no clock)"))
        basis = gpu.causes["compute"].basis
        trace.add_tracks("lock and gaps", *_lock(stretches.filter(on_gpu), calls, basis, words))
        if has_clock:
            _write_workers(trace, calls.filter(on_gpu), spans.filter(on_gpu), words)


def _write_records(trace: _TraceFile, analysis: Analysis) -> None:
    """With no log, the kernels and copies themselves."""
    activity, room = analysis.evidence.activity, _MOST_RECORDS // len(analysis.gpus)
    assert activity is not None
    for gpu in analysis.gpus:
        trace.start_process(f"GPU {gpu.gpu}")
        inside = pl.col("gpu") == gpu.gpu, pl.col("start_at_ms").is_between(gpu.start_at_ms, gpu.end_at_ms)
        first = activity.records.lazy().filter(inside).bottom_k(room, by="start_at_ms").collect()
        for (kind,), own in first.sort("kind").group_by("kind", maintain_order=True):
            name = pl.col("name").cast(pl.String).fill_null(str(kind))
            trace.add_tracks(str(kind), own.select(name, "bytes", "host_memory", **_IN_US))


def _supply(analysis: Analysis, stretches: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    first_ms, last_ms = stretches.select(pl.min("start_at_ms"), pl.max("end_at_ms")).row(0)
    syntheses = analysis.run.syntheses.filter(
        pl.coalesce("pickup_at_ms", "end_at_ms", "failed_at_ms") >= first_ms,
        pl.coalesce("start_at_ms", "end_at_ms") <= last_ms,
    ).head(2 * MOST_CALLS)
    names = [
        job_label(job or "", partition) for job, partition in syntheses.select("job_id", "partition").rows()
    ]
    for track, start_ms, end_ms in (
        ("synthesis", pl.col("start_at_ms"), pl.coalesce("end_at_ms", "failed_at_ms")),
        ("queued", pl.col("end_at_ms"), pl.col("pickup_at_ms")),
    ):
        timed = syntheses.select(start_at_ms=start_ms, end_at_ms=end_ms)
        yield track, timed.select(name=pl.Series(names, dtype=pl.String), **_IN_US)


def _lock(
    stretches: pl.DataFrame, calls: pl.DataFrame, basis: str, words: Vocabulary
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each holder with its phases inside, and between the holders why the lock was free."""
    stretches = stretches.with_columns(**_IN_US)
    held = stretches.filter(pl.col("call").is_not_null())
    holders = held.group_by("call").agg(pl.min("start"), pl.max("end"))
    cause = _label("cause", words.causes)
    free = stretches.filter(pl.col("call").is_null()).select(
        "call", "start", "end", name=pl.concat_str(cause, "reason", separator=": ", ignore_nulls=True)
    )
    names = calls.select("call", "name")
    holders = holders.join(names, on="call", how="left").with_columns(pl.col("name").fill_null("held"))
    phases = held.select(
        "call",
        "start",
        "end",
        *(cause_ms(cause).round(1) for cause in DEVICE_CAUSES),
        name=_label("phase", words.phases),
        basis=pl.lit(basis),
    )
    return pl.concat([holders, free]), phases


def _write_workers(trace: _TraceFile, calls: pl.DataFrame, spans: pl.DataFrame, words: Vocabulary) -> None:
    """A worker's slice ends when it moves on. What its call does after that is on a track of its own."""
    calls = calls.with_columns(
        finished_at_ms="end_at_ms", end_at_ms=pl.coalesce("free_at_ms", "end_at_ms", "unlock_at_ms")
    ).with_columns(**_IN_US)
    phases = spans.filter(pl.col("phase").is_in(list(words.placed("call")))).select(
        "call", "name", "start", "end"
    )
    arguments = ("job_id", "partition", "gpu_ms", "pinned", "status", "doubt")
    for (worker,), own in calls.sort("worker").group_by("worker", maintain_order=True):
        name = f"worker {'?' if worker is None else worker}"
        trace.add_tracks(name, own.select("call", "name", "start", "end", *arguments), phases)
    finishing = calls.select("name", start_at_ms="end_at_ms", end_at_ms="finished_at_ms")
    trace.add_tracks("finalizer", finishing.select("name", **_IN_US))
    beside = spans.filter(pl.col("phase").is_in(list(words.placed("beside"))))
    beside = beside.join(calls.select("call", of="name"), on="call", maintain_order="left")
    trace.add_tracks("CPU", beside.select("name", "start", "end", "of"))
