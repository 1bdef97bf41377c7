"""A run of whole lines, the unit in which a log is read."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indexes = NDArray[np.intp]


class Line(NamedTuple):
    number: int
    text: bytes
    label: str = ""


class Labels(NamedTuple):
    """What a wrapper says of each line's origin: `names[codes[row]]`."""

    names: list[str]
    codes: Indexes


@dataclass
class Block:
    """`data` is UTF-8, perhaps with bad bytes, and ends in a newline. One NUL stands for a hole of them."""

    data: bytes
    first_number: int = 1
    own_numbers: Indexes | None = None  # where a wrapper's lines and the log's are not one to one
    file_offset: int | None = None  # where the file holds these very bytes
    labels: Labels | None = None

    @cached_property
    def ends(self) -> Indexes:
        """The position of each line's newline."""
        return np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n"))

    @cached_property
    def starts(self) -> Indexes:
        return np.concatenate(([0], self.ends[:-1] + 1))[: len(self)]

    @cached_property
    def numbers(self) -> Indexes:
        """Each line's number in its file, from 1."""
        if self.own_numbers is not None:
            return self.own_numbers
        return np.arange(self.first_number, self.first_number + len(self))

    def number_of(self, row: int) -> int:
        return self.first_number + row if self.own_numbers is None else int(self.own_numbers[row])

    def __len__(self) -> int:
        return len(self.ends)

    def lines(self, rows: Indexes) -> list[bytes]:
        data = self.data
        return [
            data[start:end]
            for start, end in zip(self.starts[rows].tolist(), self.ends[rows].tolist(), strict=True)
        ]

    def numbered(self) -> list[Line]:
        names = [self.labels.names[code] for code in self.labels.codes] if self.labels else [""] * len(self)
        return list(map(Line, self.numbers.tolist(), self.data.split(b"\n"), names))


def block_of(lines: Iterable[Line]) -> Block:
    """A text may hold several lines."""
    listed, codes = list(lines), dict[str, int]()
    block = Block(b"\n".join([*(line.text for line in listed), b""]))
    counts = 1 if len(block) == len(listed) else [line.text.count(b"\n") + 1 for line in listed]
    block.own_numbers = np.array([line.number for line in listed], np.intp).repeat(counts)
    own = [codes.setdefault(line.label, len(codes)) for line in listed]
    if any(codes):
        block.labels = Labels(list(codes), np.array(own, np.intp).repeat(counts))
    return block


def read_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Read and unpack each block on another thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block
