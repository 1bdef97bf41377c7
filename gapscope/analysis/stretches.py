"""Stretches: disjoint pieces of a GPU's window. The device causes take their ms, and `cause` the rest."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from gapscope.model.vocabulary import COPY_CAUSES, DEVICE_CAUSES, Vocabulary
from gapscope.util.arrays import Columns, Floats, floats

_DEVICE_MS = pl.col(f"^({'|'.join(DEVICE_CAUSES + COPY_CAUSES)})_ms$")  # those that the vocabulary has
_REST_MS = pl.col("end_at_ms") - pl.col("start_at_ms") - pl.sum_horizontal(_DEVICE_MS)
ROWS_AT_ONCE = 200_000  # bounds the memory for a long log


def stretch_schema(vocabulary: Vocabulary) -> pl.Schema:
    return pl.Schema(
        {
            "gpu": pl.Int32(),
            "start_at_ms": pl.Float64(),
            "end_at_ms": pl.Float64(),
            "call": pl.UInt32(),  # the lock holder; null while the lock is free
            **vocabulary.types,  # cause, phase, and the reason why it was starved
            **{f"{cause}_ms": pl.Float64() for cause in vocabulary.device_causes},
        }
    )


def cause_ms(cause: str) -> pl.Expr:
    """A stretch's time for one cause."""
    if cause in DEVICE_CAUSES + COPY_CAUSES:
        return pl.col(f"{cause}_ms")
    return (
        pl.when(pl.col("cause") == cause).then(_REST_MS.clip(lower_bound=0)).otherwise(0).alias(f"{cause}_ms")
    )


def causes_between(
    stretches: pl.DataFrame, causes: Iterable[str], edges_ms: Floats, gpu: int | None
) -> Columns:
    """A stretch that crosses an edge is shared out evenly. What lies outside the edges is left out."""
    totals = {cause: np.zeros(len(edges_ms) - 1) for cause in causes}
    for chunk in stretches.iter_slices(ROWS_AT_ONCE):
        own = chunk if gpu is None else chunk.filter(pl.col("gpu") == gpu)
        start, end = floats(own, "start_at_ms"), floats(own, "end_at_ms")
        place = np.searchsorted(edges_ms, start, side="right")  # 0 lies before the first edge
        crossing = np.flatnonzero(end > np.append(edges_ms, np.inf)[place])  # at most one an edge and GPU
        passed = (edges_ms - start[crossing, None]) / (end - start)[crossing, None]
        shares = np.diff(np.clip(passed, 0, 1), axis=1)
        for total, column in zip(totals.values(), own.select(map(cause_ms, totals)), strict=True):
            ms = column.to_numpy(writable=True)
            total += ms[crossing] @ shares
            ms[crossing] = 0
            total += np.bincount(place, ms, len(edges_ms) + 1)[1:-1]
    return totals
