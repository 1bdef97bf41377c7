"""Learn a file's shapes from its own lines, and read with them."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from gapscope.logs.parse.bulk import Match, ShapeTree
from gapscope.logs.parse.shapes import Shape, shape_of
from gapscope.logs.read.blocks import Block, Indexes
from gapscope.logs.read.colour import cleaned

# Fewer lines than this are read sooner one by one.
BULK_LINES = 40
# The same for the lines of one shape.
SHAPE_LINES = 8
_SAMPLE_LINES = 2000
_MAX_TRIES = 120
_MAX_SHAPES = 200


class BulkReader:
    def __init__(self, on_example: Callable[[str], None]) -> None:
        """`on_example` gets one line of each shape."""
        self._on_example = on_example
        self._tree = ShapeTree()
        self._random = random.Random(0)

    def read(self, block: Block) -> tuple[list[Match], Indexes]:
        """The matches, and the rows that no shape fits."""
        tree, found, rows = self._tree, list[Match](), np.flatnonzero(block.ends > block.starts)
        while len(rows) >= BULK_LINES:
            matches, rows = tree.read(block, rows)
            found += matches
            learnt = self._learn(block, rows) if len(rows) >= BULK_LINES else []
            if not learnt:
                break
            tree = ShapeTree(learnt)
            # Shapes go out of use, such as those whose prefix names the month.
            self._tree = ShapeTree([*self._tree.shapes, *learnt][-_MAX_SHAPES:])
        return found, rows

    def _learn(self, block: Block, rows: Indexes) -> list[Shape]:
        """New shapes that recur in a sample of the rows."""
        # Lines that differ only in numbers and hexadecimal ids very likely have one shape.
        alike = defaultdict(list)
        for raw in block.lines(rows[self._random.sample(range(len(rows)), min(_SAMPLE_LINES, len(rows)))]):
            alike[raw[:1024].translate(None, b"0123456789abcdef")].append(raw)
        counts = Counter[Shape]()
        for lines in sorted(alike.values(), key=len, reverse=True)[:_MAX_TRIES]:
            if shape := shape_of(lines[0]):
                counts[shape] += len(lines)
                self._on_example(cleaned(lines[0]))
        known = set(self._tree.shapes)
        return [shape for shape, count in counts.items() if count >= SHAPE_LINES and shape not in known]
