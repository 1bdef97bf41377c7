"""Read all the lines of known shapes in a block at once, as arrays.

The shapes form a tree that shares their common beginnings. Each line's position moves down it one
fixed text or one variable at a time, and the lines that reach a leaf have that leaf's shape exactly.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from string import ascii_letters, digits
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapscope.logs.parse.quantities import EXACT_DIGITS
from gapscope.logs.parse.records import YEARS
from gapscope.logs.parse.shapes import NAME, WORD, NumberCapture, Shape, Variable
from gapscope.logs.read.blocks import Block, Indexes

Mask = NDArray[np.bool_]
Arrays = list[NDArray[Any]]
Scanned = tuple[NDArray[np.uint8], NDArray[Any]]
Steps = tuple[bytes | Variable, ...]

# Room to look past the last line: more than the longest fixed text that a shape can have.
_PADDING = bytes(8192)
_MAX_DIGITS_SCANNED = 18  # what 64 bits hold
_WORD_WINDOW = 48
_UUID_BYTES = 36  # longer than any number
_DATE_BYTES = len("2026-03-13")
_KEY_FACTOR = 1_000_000_007
_ZERO = np.uint8(ord("0"))
_POWERS = 10 ** np.arange(_MAX_DIGITS_SCANNED + 1)
_IS_WORD = bytes(chr(byte) in ascii_letters + digits + "_-" for byte in range(256))
_STAMP_LOW = np.frombuffer(b"0000-00-00T00:00:00.000000000", np.uint8)[:, None]
_STAMP_RANGE = np.frombuffer(b"9999-19-39T29:59:59.999999999", np.uint8)[:, None] - _STAMP_LOW


class Match(NamedTuple):
    shape: Shape
    rows: Indexes
    values: dict[str, Arrays]  # for each capture, an array for each of its variables
    writer_keys: NDArray[np.int64] | None  # equal where prefixes name the same writer


@dataclass(frozen=True)
class _Branch:
    step: bytes | Variable
    branches: list["_Branch"]
    shape: Shape | None  # on a leaf


class ShapeTree:
    def __init__(self, shapes: Iterable[Shape] = ()) -> None:
        self.shapes = list(shapes)

    @cached_property
    def _branches(self) -> list[_Branch]:
        return _branches([(tuple(filter(None, shape.steps)), shape) for shape in self.shapes])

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
    """`found` holds the lengths and the values of each variable so far, for the lines in `rows`."""

    def __init__(self, block: Block) -> None:
        self._data = block.data + _PADDING
        self._bytes = np.frombuffer(self._data, np.uint8)
        self.is_taken = np.zeros(len(block), bool)

    def down(
        self, branches: list[_Branch], rows: Indexes, at: Indexes, found: Arrays, text: bytes = b""
    ) -> Iterator[Match]:
        """`text` should stand at `at`. One byte picks a branch, and a text is compared once it is whole."""
        if len(branches) == 1:
            yield from self._along(branches[0], rows, at, found, text)
            return
        first = self._bytes[len(text) :].take(at)
        for branch in branches:
            if isinstance(branch.step, bytes):
                fits = first == branch.step[0]
            else:
                fits = np.ones(len(at), bool) if branch.step in (WORD, NAME) else first - _ZERO < 10
            if np.count_nonzero(fits):
                yield from self._along(branch, *_kept(fits, rows, at, found), text)

    def _along(
        self, branch: _Branch, rows: Indexes, at: Indexes, found: Arrays, text: bytes
    ) -> Iterator[Match]:
        if isinstance(branch.step, bytes):
            text += branch.step
        if text and (branch.shape or isinstance(branch.step, Variable)):
            rows, at, found = _kept(self._has_text(at, text), rows, at + len(text), found)
            text = b""
        if isinstance(branch.step, Variable) and len(rows):
            lengths, values = self._scan(branch.step, at)
            fits = lengths > 0 if np.count_nonzero(lengths) < len(at) else None
            rows, at, found = _kept(fits, rows, at + lengths, [*found, lengths, values])
        if not len(rows):
            return
        if branch.shape is None:
            yield from self.down(branch.branches, rows, at, found, text)
        else:
            yield self._match(branch.shape, rows, found)

    def _match(self, shape: Shape, rows: Indexes, found: Arrays) -> Match:
        is_good, values = ~self.is_taken[rows], {}
        for column, pieces in shape.captures:
            field = shape.kind.fields.get(column) if shape.kind else None
            numbers = [piece for piece in pieces if isinstance(piece, int)]
            values[column] = [found[2 * number + 1] for number in numbers]
            if field and field.max_digits:
                is_good &= found[2 * numbers[0]] <= field.max_digits
            else:
                values[column] = [
                    _as_text(array, found[2 * number]) if array.dtype.kind == "i" else array
                    for number, array in zip(numbers, values[column], strict=True)
                ]
        for capture in shape.numbers:
            is_good &= found[2 * capture.whole] <= capture.max_digits
            values[capture.column] = [_value(capture, found)]
        keys = None if shape.writer is None else np.zeros(len(rows), np.int64)
        for number in shape.writer or ():
            keys = (keys * _KEY_FACTOR + found[2 * number + 1]) * _MAX_DIGITS_SCANNED + found[2 * number]  # type: ignore[operator]
        if np.count_nonzero(is_good) < len(rows):
            rows, keys = rows[is_good], None if keys is None else keys[is_good]
            values = {name: [array[is_good] for array in arrays] for name, arrays in values.items()}
        self.is_taken[rows] = True
        return Match(shape, rows, values, keys)

    def _windows(self, at: Indexes, size: int) -> NDArray[np.bytes_]:
        """The `size` bytes at each position."""
        everywhere: NDArray[np.bytes_] = np.ndarray(
            len(self._data) - size + 1, f"S{size}", self._data, strides=(1,)
        )
        return everywhere[at]

    def _has_text(self, at: Indexes, text: bytes) -> Mask | None:
        """None if every position has it."""
        found = self._bytes.take(at).view("S1") if len(text) == 1 else self._windows(at, len(text))
        return None if found.tobytes() == text * len(at) else found == text

    def _scan(self, variable: Variable, at: Indexes) -> Scanned:
        """The variable's length at each position, 0 where there is none, and its values."""
        if variable.type == "stamp":
            return self._stamp(at, variable.size or 0, variable.zone_us)
        lengths, values = self._digits(at) if variable.type == "digits" else self._word(at)
        if variable == NAME:
            first = self._bytes.take(at)
            lengths[((first - _ZERO < 10) | (first == ord("-"))) & (lengths < _UUID_BYTES)] = 0
        if variable.size:
            lengths[lengths != variable.size] = 0
        return lengths, values

    def _digits(self, at: Indexes) -> Scanned:
        digit = self._bytes.take(at) - _ZERO
        is_digit, numbers = digit < 10, digit.astype(np.int64)
        lengths = is_digit.astype(np.uint8)
        for place in range(1, _MAX_DIGITS_SCANNED):
            digit = self._bytes[place:].take(at) - _ZERO
            is_digit &= digit < 10
            count = np.count_nonzero(is_digit)
            if not count:
                break
            lengths += is_digit.view(np.uint8)
            if count == len(at):
                numbers *= 10
            else:
                digit *= is_digit.view(np.uint8)
                numbers *= is_digit.view(np.uint8) * np.uint8(9) + np.uint8(1)
            numbers += digit
        return lengths, numbers

    def _word(self, at: Indexes) -> Scanned:
        size = self._data[at[0] : at[0] + _WORD_WINDOW].translate(_IS_WORD).find(0)
        if size > 0:  # Ids mostly have one length, which is much quicker to confirm than to find.
            words = self._windows(at, size + 1)
            if words.tobytes().translate(_IS_WORD) == (b"\1" * size + b"\0") * len(at):
                words.view(np.uint8)[size :: size + 1] = 0
                return np.full(len(at), size, np.uint8), words
        words = self._windows(at, _WORD_WINDOW)
        is_word = np.frombuffer(words.tobytes().translate(_IS_WORD), bool).reshape(-1, _WORD_WINDOW)
        lengths = is_word.argmin(axis=1).astype(np.uint8)
        words = words.astype(f"S{max(lengths.max(), 1)}")
        letters = words.view(np.uint8).reshape(len(at), -1)
        letters *= np.arange(letters.shape[1], dtype=np.uint8) < lengths[:, None]
        return lengths, words

    def _stamp(self, at: Indexes, size: int, zone_us: int) -> Scanned:
        # A row for each character: the digit's value, or 0 for the right separator.
        places = np.ascontiguousarray(self._windows(at, size).view(np.uint8).reshape(-1, size).T)
        places -= _STAMP_LOW[:size]
        # The calendar is slow, so it is consulted once a day.
        is_new = np.ones(len(at), bool)
        is_new[1:] = (places[:_DATE_BYTES, 1:] != places[:_DATE_BYTES, :-1]).any(axis=0)
        firsts = np.flatnonzero(is_new)
        year, month, day = (_number(places[start:end, firsts]) for start, end in ((0, 4), (5, 7), (8, 10)))
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        is_date = (month > 0) & (month <= 12) & (days.astype(months.dtype) == months)
        is_date &= (year >= YEARS.start) & (year < YEARS.stop)
        counts, hour = np.diff(firsts, append=len(at)), _number(places[11:13])
        is_real = is_date.repeat(counts) & (hour < 24) & (places <= _STAMP_RANGE[:size]).all(axis=0)
        seconds = (hour * 60 + _number(places[14:16])) * 60 + _number(places[17:19])
        times_us = (days.view(np.int64).repeat(counts) * 86_400 + seconds) * 1_000_000 - zone_us
        if len(fraction := places[20:26]):
            times_us += _number(fraction) * 10 ** (6 - len(fraction))
        return is_real * np.uint8(size), times_us.view("datetime64[us]")


def _value(capture: NumberCapture, found: Arrays) -> NDArray[Any]:
    """Exactly as `Number.value`: one division of a whole number rounds as reading its digits does."""
    value, factor = found[2 * capture.whole + 1], capture.factor
    if capture.fraction is not None:
        places = found[2 * capture.fraction].astype(np.intp)
        kept = np.clip(EXACT_DIGITS - found[2 * capture.whole].astype(np.intp), 0, places)
        value = (value * _POWERS[kept] + found[2 * capture.fraction + 1] // _POWERS[places - kept]) / _POWERS[
            kept
        ]
    if factor.denominator > 1:
        return value.astype(np.float64) * factor.numerator / factor.denominator
    return value if factor == 1 else value * factor.numerator


def _number(digits: NDArray[np.uint8]) -> NDArray[np.int32]:
    total: NDArray[np.int32] = digits[0].astype(np.int32)
    for digit in digits[1:]:
        total *= 10
        total += digit
    return total


def _as_text(numbers: NDArray[np.int64], lengths: NDArray[np.uint8]) -> NDArray[np.bytes_]:
    """The digits as they stood in the line."""
    size = int(lengths.max())
    letters = np.zeros((len(numbers), size), np.uint8)
    rest = numbers * _POWERS[size - lengths]
    for place in range(size):
        digit, rest = np.divmod(rest, _POWERS[size - 1 - place])
        letters[:, place] = (digit + ord("0")) * (lengths > place)
    return letters.view(f"S{size}").ravel()


def _kept(fits: Mask | None, rows: Indexes, at: Indexes, found: Arrays) -> tuple[Indexes, Indexes, Arrays]:
    if fits is None or len(keep := fits.nonzero()[0]) == len(rows):
        return rows, at, found
    return rows.take(keep), at.take(keep), [array.take(keep) for array in found]
