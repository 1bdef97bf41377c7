"""What a trace shows inside the window: the transfers by phase, and the kernels that take most time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from gapscope.analysis.window import Window
from gapscope.evidence.traces.records import Activity
from gapscope.util.arrays import floats
from gapscope.util.text import shown, size

TOP_KERNELS = 10
_RECORDS_AT_ONCE = 500_000
_TOOK_MS = pl.col("end_at_ms") - pl.col("start_at_ms")
_DIRECTIONS = {"h2d": "upload", "d2h": "download", "d2d": "on the device"}


@dataclass(frozen=True)
class Transfer:
    """Copies of one kind. Their time is summed, whether or not a kernel hides them."""

    phase: str | None  # None while the lock is free, and with no log
    direction: str
    is_vector: bool  # a/b/c
    pinned: bool | None
    copies: int
    bytes: int | None
    ms: float
    gbps: float | None


@dataclass(frozen=True)
class Kernel:
    name: str | None
    launches: int
    ms: float
    mean_ms: float
    share: float  # of all kernels' summed time
    phase: str | None  # in which most of it runs


@dataclass(frozen=True)
class DeviceWork:
    records: int
    transfers: list[Transfer]  # in the order of the phases, then the longest first
    kernels: list[Kernel]  # the longest
    kernel_names: int


def device_work(activity: Activity, window: Window, stretches: pl.DataFrame) -> DeviceWork:
    keys = ("kind", "name", "host_memory", "phase")
    sized_ms = _TOOK_MS.filter(pl.col("bytes") > 0).sum()
    sums = [
        piece.group_by(keys).agg(
            pl.col("bytes").cast(pl.Float64).sum(), count=pl.len(), ms=_TOOK_MS.sum(), sized_ms=sized_ms
        )
        for piece in _with_phases(activity, window, stretches)
    ]
    if not sums:
        return DeviceWork(0, [], [], 0)
    totals = pl.concat(sums).with_columns(pl.col("name", "host_memory", "kind").cast(pl.String))
    kernels = totals.filter(pl.col("kind") == "kernel")
    return DeviceWork(
        int(totals["count"].sum()), _transfers(totals), _top_kernels(kernels), kernels["name"].n_unique()
    )


def records_beside(activity: Activity, gaps: pl.DataFrame) -> pl.DataFrame:
    """A bare trace's gaps, with `before` and `after`: what ends where each begins, and what ends it."""
    for side, edge, own_edge in (
        ("before", "start_at_ms", "end_at_ms"),
        ("after", "end_at_ms", "start_at_ms"),
    ):
        touching = (
            activity.records.lazy()
            .filter(pl.col(own_edge).is_in(gaps[edge].implode()))
            .select("gpu", own_edge, "kind", "name", "bytes", "host_memory")
            .collect(engine="streaming")
        )
        names = {(gpu, at_ms): _record_name(*record) for gpu, at_ms, *record in touching.iter_rows()}
        found = [names.get(place) for place in gaps.select("gpu", edge).iter_rows()]
        gaps = gaps.with_columns(pl.Series(side, found, dtype=pl.String))
    return gaps


def _record_name(kind: str, name: str | None, count: int | None, host_memory: str | None) -> str:
    """Such as `kernel fill` or `pageable upload of 64 MB`."""
    if kind == "kernel":
        return f"kernel {shown(name, 60)}" if name else "an unnamed kernel"
    what = "copy on the device" if kind == "d2d" else _DIRECTIONS.get(kind, kind)
    return " ".join(filter(None, [host_memory, what, f"of {size(count)}" if count else None]))


def _with_phases(activity: Activity, window: Window, stretches: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The records in the window, each with the phase that holds its middle."""
    middle_ms = pl.col("start_at_ms") + _TOOK_MS / 2
    for gpu, edges_ms in window.gpus.items():
        own = stretches.lazy().filter(pl.col("gpu") == gpu).select("start_at_ms", "phase").sort("start_at_ms")
        places = own.collect()
        for piece in activity.records.iter_slices(_RECORDS_AT_ONCE) if len(places) else ():
            inside = piece.filter(pl.col("gpu") == gpu, middle_ms.is_between(*edges_ms))
            moments_ms = floats(inside.select(middle_ms), "start_at_ms")
            rows = np.searchsorted(floats(places, "start_at_ms"), moments_ms, side="right") - 1
            yield inside.with_columns(places["phase"].gather(np.maximum(rows, 0)))


def _transfers(totals: pl.DataFrame) -> list[Transfer]:
    pinned = pl.col("host_memory").replace_strict({"pinned": True, "pageable": False}, default=None)
    rows = (
        totals.filter(pl.col("kind").is_in(list(_DIRECTIONS)))
        .group_by("phase", "kind", is_vector=pl.col("name").eq_missing("vector"), pinned=pinned)
        .agg(pl.sum("count", "bytes", "ms", "sized_ms"))
        .sort("phase", "ms", descending=[False, True], nulls_last=True)
        .rows()
    )
    return [
        Transfer(
            phase, _DIRECTIONS[kind], is_vector, is_pinned, count, int(total) if total > 0 else None, ms,
            total / sized_ms / 1e6 if sized_ms else None,
        )
        for phase, kind, is_vector, is_pinned, count, total, ms, sized_ms in rows
    ]  # fmt: skip


def _top_kernels(kernels: pl.DataFrame) -> list[Kernel]:
    all_ms = float(kernels["ms"].sum()) or 1.0
    rows = (
        kernels.group_by("name", "phase")
        .agg(pl.sum("count", "ms"))
        .group_by("name")
        .agg(pl.sum("count", "ms"), pl.col("phase").sort_by("ms").last())
        .sort("ms", "name", descending=[True, False])
        .head(TOP_KERNELS)
        .rows()
    )
    return [Kernel(name, count, ms, ms / count, ms / all_ms, phase) for name, count, ms, phase in rows]
