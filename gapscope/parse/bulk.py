"""Read all the lines of known shapes in a block at once, as arrays.

The shapes form a tree that shares their common beginnings. Each line's position moves down it one
fixed text or one variable at a time, and the lines that reach a leaf have that leaf's shape exactly.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os.path import commonprefix
from string import ascii_letters, digits
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gapscope.ingest.blocks import Block, Indexes
from gapscope.parse.lines import MAX_DIGITS, YEARS
from gapscope.parse.shapes import STAMP_BYTES, Shape, Variable

Mask = NDArray[np.bool_]
Steps = tuple[bytes | Variable, ...]

# Room to look past the last line: more than the longest fixed text that a shape can have.
_PADDING = bytes(8192)
_MAX_DIGITS_SCANNED = 20
_WORD_WINDOW = 48
_IS_WORD = bytes(chr(byte) in ascii_letters + digits + "_-" for byte in range(256))
_STAMP_LOW = np.frombuffer(b"0000-00-00T00:00:00.000000Z", np.uint8)[:, None]
_STAMP_RANGE = np.frombuffer(b"9999-19-39T29:59:59.999999Z", np.uint8)[:, None] - _STAMP_LOW


class Match(NamedTuple):
    shape: Shape
    rows: Indexes
    columns: dict[str, pl.Series]


@dataclass(frozen=True)
class _Branch:
    step: bytes | Variable
    branches: list["_Branch"]
    shape: Shape | None  # on a leaf


class ShapeTree:
    def __init__(self, shapes: Iterable[Shape] = ()) -> None:
        self.shapes = list(shapes)
        self._branches = _branches([(tuple(filter(None, shape.steps)), shape) for shape in self.shapes])

    def read(self, block: Block, rows: Indexes) -> tuple[list[Match], Indexes]:
        """The matches among those rows of the block, and the rows that are left."""
        if not self.shapes:
            return [], rows
        walk = _Walk(block)
        matches = list(walk.down(self._branches, rows, block.starts[rows], []))
        return matches, rows[~walk.is_taken[rows]]


def _branches(remaining: list[tuple[Steps, Shape]]) -> list[_Branch]:
    groups = defaultdict(list)
    for steps, shape in remaining:
        groups[steps[0] if isinstance(steps[0], Variable) else steps[0][0]].append((steps, shape))
    branches = []
    for first, group in groups.items():
        step: bytes | Variable
        if isinstance(first, Variable):
            step, after = first, [(steps[1:], shape) for steps, shape in group]
        else:
            texts = [steps[0] for steps, _ in group if isinstance(steps[0], bytes)]
            step = common = commonprefix(texts) or b""  # noqa: RUF071 (these are not paths)
            after = [
                (tuple(filter(None, (text[len(common) :], *steps[1:]))), shape)
                for text, (steps, shape) in zip(texts, group, strict=True)
            ]
        # Every shape ends in the only newline that it has, so no shape continues past another's end.
        branches.append(
            _Branch(step, _branches(after), None) if after[0][0] else _Branch(step, [], after[0][1])
        )
    return branches


class _Walk:
    """`bounds` holds the start and the end of each variable so far, for the lines in `rows`."""

    def __init__(self, block: Block) -> None:
        self._data = block.data + _PADDING
        self._bytes = np.frombuffer(self._data, np.uint8)
        self.is_taken = np.zeros(len(block), bool)

    def down(
        self, branches: list[_Branch], rows: Indexes, at: Indexes, bounds: list[Indexes]
    ) -> Iterator[Match]:
        if len(branches) == 1:
            yield from self._along(branches[0], rows, at, bounds)
            return
        first = self._bytes.take(at)
        for branch in branches:
            if isinstance(branch.step, bytes):
                fits = first == branch.step[0]
            else:
                fits = (
                    np.ones(len(at), bool)
                    if branch.step is Variable.WORD
                    else first - np.uint8(ord("0")) < 10
                )
            if fits.any():
                yield from self._along(branch, *_kept(fits, rows, at, bounds))

    def _along(self, branch: _Branch, rows: Indexes, at: Indexes, bounds: list[Indexes]) -> Iterator[Match]:
        if isinstance(branch.step, bytes):
            found = self._windows(at, len(branch.step))
            if found.tobytes() != branch.step * len(at):
                rows, at, bounds = _kept(found == branch.step, rows, at, bounds)
            at = at + len(branch.step)
        else:
            end = self._variable_end(branch.step, at)
            rows, at, bounds = _kept(end > at, rows, end, [*bounds, at, end])
        if not len(rows):
            return
        if branch.shape is None:
            yield from self.down(branch.branches, rows, at, bounds)
        else:
            yield self._match(branch.shape, rows, bounds)

    def _windows(self, at: Indexes, size: int) -> NDArray[np.bytes_]:
        """The `size` bytes at each position."""
        everywhere: NDArray[np.bytes_] = np.ndarray(
            len(self._data) - size + 1, f"S{size}", self._data, strides=(1,)
        )
        return everywhere[at]

    def _variable_end(self, variable: Variable, at: Indexes) -> Indexes:
        """Equal to `at` where there is no such variable."""
        if variable is Variable.WORD:
            is_word = np.frombuffer(self._windows(at, _WORD_WINDOW).tobytes().translate(_IS_WORD), bool)
            return at + is_word.reshape(-1, _WORD_WINDOW).argmin(axis=1)  # type: ignore[no-any-return]
        if variable is Variable.STAMP:
            return at + STAMP_BYTES * (self._stamp_digits(at) <= _STAMP_RANGE).all(axis=0)
        lengths, is_digit = np.zeros(len(at), np.uint8), np.ones(len(at), bool)
        for place in range(_MAX_DIGITS_SCANNED):
            is_digit &= self._bytes[place:].take(at) - np.uint8(ord("0")) < 10
            if not is_digit.any():
                break
            lengths += is_digit
        return at + lengths

    def _match(self, shape: Shape, rows: Indexes, bounds: list[Indexes]) -> Match:
        is_good, columns = ~self.is_taken[rows], {}
        for column, pieces in shape.captures:
            field = shape.kind.fields.get(column) if shape.kind else None
            variables = [
                (bounds[2 * piece], bounds[2 * piece + 1]) for piece in pieces if isinstance(piece, int)
            ]
            if field and field.type in MAX_DIGITS:
                start, end = variables[0]
                is_good &= end - start <= MAX_DIGITS[field.type]
                numbers = self._numbers(start, end)
                columns[column] = pl.Series(numbers.astype(np.int32) if field.type == "index" else numbers)
            elif field and field.type == "time":
                times, is_real = self._times(variables[0][0])
                is_good &= is_real
                columns[column] = pl.Series(times)
            else:
                texts = (self._texts(*variable) for variable in variables)
                joined = [pl.Series([piece]) if isinstance(piece, str) else next(texts) for piece in pieces]
                text = sum(joined[1:], joined[0])
                if len(text) != len(rows):
                    text = text.new_from_index(0, len(rows))
                columns[column] = text.cast(pl.Float64) if field and field.type == "decimal" else text
        if not is_good.all():
            rows, columns = rows[is_good], {name: values.filter(is_good) for name, values in columns.items()}
        self.is_taken[rows] = True
        return Match(shape, rows, columns)

    def _numbers(self, start: Indexes, end: Indexes) -> NDArray[np.int64]:
        lengths = end - start
        numbers = np.zeros(len(start), np.int64)
        for place in range(int(lengths.max()), 0, -1):
            numbers *= 10
            numbers += (self._bytes.take(end - place) - np.uint8(ord("0"))) * (lengths >= place)
        return numbers

    def _texts(self, start: Indexes, end: Indexes) -> pl.Series:
        lengths = (end - start).astype(np.uint8)
        size = int(lengths.max())
        letters = self._windows(start, size).view(np.uint8).reshape(-1, size)
        letters *= np.arange(size, dtype=np.uint8) < lengths[:, None]
        texts = letters.view(f"S{size}").ravel()
        # Neighbours mostly share a job id, so few strings need making, and the column shares them.
        is_new = np.concatenate(([True], texts[1:] != texts[:-1]))
        return pl.Series(texts[is_new].tolist(), dtype=pl.Binary).cast(pl.String).gather(is_new.cumsum() - 1)

    def _stamp_digits(self, at: Indexes) -> NDArray[np.uint8]:
        """A row for each character of a timestamp: the digit's value, or 0 for the right separator."""
        return (
            np.ascontiguousarray(self._windows(at, STAMP_BYTES).view(np.uint8).reshape(-1, STAMP_BYTES).T)
            - _STAMP_LOW
        )

    def _times(self, at: Indexes) -> tuple[NDArray[np.datetime64], Mask]:
        places = self._stamp_digits(at)

        def number(start: int, end: int) -> NDArray[np.int64]:
            total: NDArray[np.int64] = places[start].astype(np.int64)
            for place in places[start + 1 : end]:
                total = total * 10 + place
            return total

        year, month, day, hour = number(0, 4), number(5, 7), number(8, 10), number(11, 13)
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        is_real = (month > 0) & (month <= 12) & (hour < 24) & (days.astype(months.dtype) == months)
        is_real &= (year >= YEARS.start) & (year < YEARS.stop)
        seconds = (hour * 60 + number(14, 16)) * 60 + number(17, 19)
        return days.astype("datetime64[us]") + (seconds * 1_000_000 + number(20, 26)), is_real


def _kept(
    fits: Mask, rows: Indexes, at: Indexes, bounds: list[Indexes]
) -> tuple[Indexes, Indexes, list[Indexes]]:
    if fits.all():
        return rows, at, bounds
    keep = np.flatnonzero(fits)
    return rows.take(keep), at.take(keep), [bound.take(keep) for bound in bounds]
