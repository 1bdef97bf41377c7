"""Frames with a declared schema. A missing or misspelt column is an error."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from gapscope.util.arrays import Floats, Indices, Mask, is_blank


def as_frame(
    schema: pl.Schema, columns: Mapping[str, Floats | Indices | Mask | pl.Series | None]
) -> pl.DataFrame:
    """NaN becomes null, and None stands for a column in which nothing is known."""
    if wrong := sorted(columns.keys() ^ schema.keys()):
        raise KeyError(f"columns that are missing or not declared: {', '.join(wrong)}")
    count = next(len(values) for values in columns.values() if values is not None)
    return pl.DataFrame({name: as_column(columns[name], dtype, count) for name, dtype in schema.items()})


def as_column(
    values: Floats | Indices | Mask | pl.Series | None, dtype: pl.DataType, count: int
) -> pl.Series:
    if values is None or (isinstance(values, np.ndarray) and is_blank(values)):  # type: ignore[arg-type]
        return pl.Series(dtype=dtype).clear(count)
    column = values if isinstance(values, pl.Series) else pl.Series(values, nan_to_null=True)
    return column if column.dtype == dtype else column.cast(dtype, strict=False)
