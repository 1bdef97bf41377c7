"""Column arithmetic shared by stitching and analysis. Numbers are float64, and NaN means unknown."""

from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]  # -1 means no row
Mask: TypeAlias = NDArray[np.bool_]
Columns: TypeAlias = dict[str, Floats]


def floats(frame: pl.DataFrame, name: str) -> Floats:
    column = frame[name]
    if column.null_count() == len(column):
        return np.broadcast_to(np.nan, len(column))
    return column.cast(pl.Float64).to_numpy()


def unknown(count: int) -> Floats:
    return np.full(count, np.nan)


def is_blank(values: Floats) -> bool:
    """A column in which nothing is known, and which takes no memory. Most dialects lack most columns."""
    return values.strides == (0,) and bool(np.isnan(values[:1]).all())


def known(values: Floats) -> Mask:
    return ~np.isnan(values)


def first_known(values: Floats, *fallbacks: Floats | float) -> Floats:
    for fallback in fallbacks:
        values = np.where(np.isnan(values), fallback, values)
    return values


def or_zero(values: Floats) -> Floats:
    return np.where(np.isnan(values), 0.0, values)


def take(values: Floats, rows: Indices) -> Floats:
    """values[rows], unknown where there is no row."""
    if not len(values) or is_blank(values):
        return np.broadcast_to(np.nan, len(rows))
    taken = values.take(rows, mode="clip")
    taken[(rows < 0) | (rows >= len(values))] = np.nan
    return taken


def invert(rows: Indices, count: int) -> Indices:
    """Turn a one-to-one mapping around: for each of `count` targets, the row that points at it."""
    inverse = np.full(count + 1, -1)
    inverse[rows] = np.arange(len(rows))
    return inverse[:-1]


def outside(values: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """How far each value lies outside its bounds. What is unknown is never outside."""
    return np.fmax(np.fmax(low - values, values - high), 0.0)


def quantile(values: Floats, share: float) -> float:
    """Of the known values; NaN if there are none."""
    present = values[known(values)]
    return float(np.quantile(present, share)) if len(present) else np.nan


def neighbour_in_group(groups: Floats, order: Floats, step: int) -> Indices:
    """For each row, the next (step 1) or previous (step -1) row of its group, by `order`."""
    rows = np.lexsort((order, groups))[::step]
    rows = rows[known(order[rows])]
    linked = groups[rows[:-1]] == groups[rows[1:]]
    neighbour = np.full(len(groups), -1)
    neighbour[rows[:-1][linked]] = rows[1:][linked]
    return neighbour
