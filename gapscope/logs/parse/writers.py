"""Who wrote each line of a file, as far as its prefix or its wrapper's labels say."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.uint16]

# More names than this come from a counter or an id in the prefix, not from processes.
_MAX_NAMES = 20_000


class Writers:
    """Code 0 stands for no name."""

    def __init__(self) -> None:
        self._codes = {"": 0}
        self._blocks: list[Codes | int] = []  # a count for a block with no names
        self._lines = Counter[int]()

    @property
    def names(self) -> list[str]:
        return list(self._codes)

    @property
    def is_overrun(self) -> bool:
        return len(self._codes) > _MAX_NAMES

    @property
    def commonest(self) -> int:
        return max(self._lines, key=self._lines.__getitem__, default=0)

    def code(self, name: str) -> int:
        return 0 if self.is_overrun else self._codes.setdefault(name, len(self._codes))

    def count(self, code: int, lines: int = 1) -> None:
        self._lines[code] += lines

    def recurs(self, code: int) -> bool:
        return self._lines[code] > 2 and not self.is_overrun

    def add_block(self, codes: Codes) -> None:
        self._blocks.append(codes if codes.any() else len(codes))

    def of_lines(self) -> Codes | None:
        """None unless there are names to tell apart."""
        if self.is_overrun or len(self._lines) < 2:
            return None
        return np.concatenate(
            [np.zeros(each, np.uint16) if isinstance(each, int) else each for each in self._blocks]
        )
