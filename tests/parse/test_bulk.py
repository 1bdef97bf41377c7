"""The array path must agree with the line reader on every line."""

import random
import re

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from gapscope.ingest.blocks import Block
from gapscope.parse import learning
from gapscope.parse.bulk import ShapeTree
from gapscope.parse.shapes import shape_of
from tests.parse.logs import COLOURED, DAEMON_LINES, joined, read


def varied(seed, prefix):
    """Lines of every kind with other digits, and some with a changed character."""
    rng = random.Random(seed)

    def number(found):
        if found[1] or rng.random() < 0.7:
            return found[0]
        return "".join(rng.choices("0123456789", k=rng.choice([len(found[0])] * 8 + [1, 7, 13, 25])))

    lines = []
    for line in rng.choices(DAEMON_LINES.read_text().splitlines() + COLOURED[20:90], k=2500):
        line = re.sub(r"(\x1b\[\d+m)|\d+", number, prefix + line + rng.choice([""] * 9 + [" added=17"]))
        if rng.random() < 0.1:
            place = rng.randrange(len(line))
            line = line[:place] + rng.choice([*'x7 ,="é-', ""]) + line[place + 1 :]
        lines.append(line)
    return lines


@pytest.mark.parametrize("prefix", ["", "Mar 13 10:00:01 gpu01 cuzk[812]: ", "17:"])
@pytest.mark.parametrize("seed", range(3))
def test_bulk_and_line_by_line_agree(tmp_path, monkeypatch, seed, prefix):
    lines = varied(seed, prefix)
    monkeypatch.setattr(learning, "SHAPE_LINES", 2)
    in_bulk = read(tmp_path, lines)
    monkeypatch.setattr(learning, "BULK_LINES", len(lines) + 1)
    one_by_one = read(tmp_path, lines)
    assert_frame_equal(in_bulk.frame(), one_by_one.frame(), check_exact=True)
    assert (in_bulk.notes.unreadable, in_bulk.notes.torn_repaired) == (
        one_by_one.notes.unreadable,
        one_by_one.notes.torn_repaired,
    )


@pytest.mark.parametrize("prefix", ["", "2026-03-13T10:00:01.000000001Z ", "cuzk-1  | ", "cuzk.log:17:"])
def test_a_few_shapes_cover_all_the_lines_of_each_call(prefix):
    block = Block(joined((prefix + line for line in COLOURED[6:]), "\r\n"))
    rows = np.arange(len(block))
    shapes = {shape_of(raw) for raw in block.lines(rows[:100])}
    _, left = ShapeTree(shapes).read(block, rows)
    assert len(shapes) < 30
    assert not len(left)
