"""Gather events into tables that take little memory.

A stored table has narrower types than its kind declares: each whole number the fewest bytes that hold the
column's values, and each label or id a category. `widened` gives the declared type.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gapscope.logs.parse.bulk import Match
from gapscope.logs.parse.grammar import LAYOUT, NUMBER_COLUMNS, Kind
from gapscope.logs.parse.records import MS_IN
from gapscope.logs.parse.shapes import Shape

Tables = dict[str, pl.DataFrame]
Slots = NDArray[np.uint32]
Row = dict[str, object]

CATEGORY = pl.Categorical(pl.Categories("lines", "gapscope"))
_PLACES: dict[str, pl.DataType] = {"slot": pl.UInt32()}
_WIDTHS: dict[int, pl.DataType] = {2**7: pl.Int8(), 2**15: pl.Int16(), 2**31: pl.Int32(), 2**63: pl.Int64()}
# So many events are held at full width before they are narrowed.
_PENDING_EVENTS = 300_000


class TableBuilder:
    def __init__(self) -> None:
        self._frames: dict[Kind, list[pl.DataFrame]] = defaultdict(list)
        self._rows: dict[Kind, list[Row]] = defaultdict(list)
        self._matches: dict[Shape, list[tuple[Slots, Match]]] = defaultdict(list)
        self._pending = 0
        self.kinds = set[str]()

    def add_row(self, kind: Kind, row: Row) -> None:
        self._rows[kind].append(row)
        self._count(kind, 10)  # a dict takes that much more room

    def add_match(self, kind: Kind, match: Match, slots: Slots) -> None:
        self._matches[match.shape].append((slots, match))
        self._count(kind, len(slots))

    def tables(self) -> Tables:
        self._narrow()
        # One kind at a time, so that few events are held twice.
        return {kind.name: combined(self._frames.pop(kind), "slot").rechunk() for kind in list(self._frames)}

    def _count(self, kind: Kind, events: int) -> None:
        self.kinds.add(kind.name)
        self._pending += events
        if self._pending > _PENDING_EVENTS:
            self._narrow()

    def _narrow(self) -> None:
        frames = defaultdict(list)
        for kind, rows in self._rows.items():
            frames[kind].append(frame_of(kind, rows))
        for shape, matches in self._matches.items():
            if shape.kind:
                frames[shape.kind].append(_frame_of_matches(shape, shape.kind, matches))
        for kind, found in frames.items():
            self._frames[kind].append(combined(found, "slot"))
        self._rows.clear()
        self._matches.clear()
        self._pending = 0


def frame_of(kind: Kind, rows: list[Row]) -> pl.DataFrame:
    present = set[str]().union(*rows)
    names = [name for name in (*_PLACES, *kind.columns, LAYOUT, *NUMBER_COLUMNS) if name in present]
    return pl.DataFrame([_column(kind, name, [row.get(name) for row in rows]) for name in names])


def combined(frames: list[pl.DataFrame], order: str) -> pl.DataFrame:
    frame = stacked(frames)
    return frame if frame[order].is_sorted() else frame.sort(order)


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal_relaxed", rechunk=False)


def widened(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """A field of whole numbers stays decimal if the log has given it a fraction."""
    return column if column.dtype in (dtype, pl.Float64) else column.cast(dtype)


def _column(kind: Kind, name: str, values: list[object]) -> pl.Series:
    dtype = CATEGORY if name == LAYOUT else _PLACES.get(name) or kind.columns.get(name, pl.Int64())
    if dtype.is_signed_integer():
        if any(isinstance(value, float) for value in values):
            return pl.Series(name, values, pl.Float64, strict=False)
        dtype = _narrowest(max((abs(value) for value in values if isinstance(value, int)), default=0))
    elif name in kind.fields and kind.fields[name].type in ("label", "text"):
        dtype = CATEGORY
    return pl.Series(name, values, dtype)


def _narrowest(largest: int) -> pl.DataType:
    return next(dtype for limit, dtype in _WIDTHS.items() if largest < limit)


def _frame_of_matches(shape: Shape, kind: Kind, matches: list[tuple[Slots, Match]]) -> pl.DataFrame:
    height = sum(len(match.rows) for _, match in matches)
    columns = [_column(kind, name, [value]).new_from_index(0, height) for name, value in shape.constants]
    columns.append(pl.Series("slot", np.concatenate([slots for slots, _ in matches])))
    for name, pieces in (*shape.captures, *((number.column, ()) for number in shape.numbers)):
        arrays = [
            np.concatenate(each) for each in zip(*(match.values[name] for _, match in matches), strict=True)
        ]
        if arrays and arrays[0].dtype.kind == "i":
            largest = int(max(arrays[0].max(), -arrays[0].min()))
            columns.append(pl.Series(name, arrays[0]).cast(_narrowest(largest)))
        elif arrays and arrays[0].dtype.kind == "f":
            columns.append(pl.Series(name, arrays[0]))
        elif arrays and arrays[0].dtype.kind == "M":
            columns.append(pl.Series(name, arrays[0].view(np.int64)).cast(kind.columns[name]))
        elif name in kind.fields and kind.fields[name].type == "duration":
            *number, unit = pieces
            columns.append(_texts(number, arrays, height, pl.Float64()).alias(name) * MS_IN[str(unit)[0]])
        else:
            columns.append(_texts(pieces, arrays, height, _column(kind, name, []).dtype).alias(name))
    return pl.DataFrame(columns)


def _texts(
    pieces: Sequence[str | int], arrays: list[NDArray[np.bytes_]], height: int, dtype: pl.DataType
) -> pl.Series:
    """Neighbours mostly share a job id, so only the texts that differ from the row before are made."""
    is_new = np.zeros(height, bool)
    is_new[0] = True
    for array in arrays:
        is_new[1:] |= array[1:] != array[:-1]
    texts, variables = np.zeros(np.count_nonzero(is_new), "S1"), iter(arrays)
    for piece in pieces:
        texts = np.strings.add(texts, piece.encode() if isinstance(piece, str) else next(variables)[is_new])
    made = pl.Series(texts.tolist(), dtype=pl.Binary).cast(pl.String).cast(dtype)
    return made.new_from_index(0, height) if len(made) == 1 else made[is_new.cumsum(dtype=np.uint32) - 1]
