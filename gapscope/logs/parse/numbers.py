"""The number of each line in its file."""

import numpy as np
from numpy.typing import NDArray

from gapscope.logs.read.blocks import Block


class LineNumbers:
    """Holds only where numbers jump, which they do where a wrapper's lines and the log's differ."""

    def __init__(self) -> None:
        self._firsts = [np.zeros(1, np.int32)]  # indexes of lines
        self._shifts = [np.ones(1, np.int32)]  # from there on, number - index

    def add(self, block: Block, first_index: int) -> None:
        numbers = np.array([block.first_number]) if block.own_numbers is None else block.own_numbers
        shifts = numbers - np.arange(first_index, first_index + len(numbers))
        jumps = np.flatnonzero(np.diff(shifts, prepend=self._shifts[-1][-1]))
        if len(jumps):
            self._firsts.append((jumps + first_index).astype(np.int32))
            self._shifts.append(shifts[jumps].astype(np.int32))

    def of(self, slots: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Slots are as in `ParsedFile`."""
        if len(self._firsts) > 1:
            self._firsts, self._shifts = [np.concatenate(self._firsts)], [np.concatenate(self._shifts)]
        indexes = (slots // 2).astype(np.int32)
        shifts = self._shifts[0][np.searchsorted(self._firsts[0], indexes, side="right") - 1]
        return (indexes + shifts).astype(np.uint32)
