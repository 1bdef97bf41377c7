"""The array path must agree with the line reader on every line."""

import random
import re

import numpy as np
import pytest

from gapscope.logs.parse import learning
from gapscope.logs.parse.bulk import ShapeTree
from gapscope.logs.parse.reader import read_file, source_at
from gapscope.logs.parse.shapes import shape_of
from gapscope.logs.read.blocks import Block
from tests.adapters.bellperson.host import FORMS, Host, Proof, winning
from tests.logs.texts import COLOURED, DAEMON_LINES, joined, seeded, write


def varied(seed, prefix, examples):
    """Lines of every kind with other digits, and some with a changed character."""
    rng = random.Random(seed)

    def number(found):
        if found[1] or rng.random() < 0.7:
            return found[0]
        return "".join(rng.choices("0123456789", k=rng.choice([len(found[0])] * 8 + [1, 7, 13, 25])))

    lines = []
    for line in rng.choices(examples, k=900):
        line = re.sub(r"(\x1b\[\d+m)|\d+", number, prefix + line + rng.choice([""] * 9 + [" added=17"]))
        if rng.random() < 0.1:
            place = rng.randrange(len(line))
            line = line[:place] + rng.choice([*'x7 ,="é-', ""]) + line[place + 1 :]
        lines.append(line)
    return lines


NEW_LINES = [
    "CUZK_TIMING: gpu_tid=0 batch_add_ms=116.25 chunks=4 drift=-0.14 size=12MiB",
    "CUZK_TIMING: gpu_tid=0 tail_msm_ms=39120us gpu_total_ms=2s",
    "CUZK_H2D: staged a took=1.2345678901234567 ms, rate=11.5GB/s big=1.5e+06",
    "TIMELINE,1980.25,UPLOAD_DONE,job-7,worker=1,partition=2,bytes=4096",
    "2026-03-13T10:00:01.123456Z  INFO cuzk_core::pool: PIN_TIMING checkout worker_id=1 waited=Some(3)",
] * 8
PREFIXES = ["", "Mar 13 10:00:01 gpu01 cuzk[812]: ", "17:"]
HOST = Host([Proof(fault="fallback"), winning(150)], per_card=True, cpu_share=0.25)


@seeded(3)
def test_bulk_and_line_by_line_agree(tmp_path, monkeypatch, seed):
    lines = varied(
        seed, PREFIXES[seed % 3], DAEMON_LINES.read_text().splitlines() + COLOURED[20:90] + NEW_LINES
    )
    assert_agree(tmp_path, monkeypatch, lines)


@pytest.mark.parametrize(("seed", "form"), list(enumerate(FORMS)))
def test_they_agree_on_sentences(tmp_path, monkeypatch, seed, form):
    text = HOST.log(form)
    others = text.replace("phase2", "phase1").replace("GPU lock", "GPU\xa0lock")
    assert_agree(tmp_path, monkeypatch, varied(seed, PREFIXES[seed % 3], (text + others).splitlines()))


@pytest.mark.parametrize("form", FORMS)
def test_sentences_of_a_later_day_have_the_same_shapes(form):
    text = HOST.log(form)
    block = Block(text.replace("2026-03-13T10", "2027-11-30T23").replace("500", "731").encode())
    shapes = {shape_of(raw) for raw in text.encode().splitlines()}
    _, left = ShapeTree(shapes).read(block, np.arange(len(block)))
    assert not len(left)


def assert_agree(tmp_path, monkeypatch, lines):
    path = write(tmp_path / "run.log", lines)

    def read_with(name, value):
        monkeypatch.setattr(learning, name, value)
        source = source_at(path)
        part = read_file(source, source.blocks())
        tables = {kind: table.select(sorted(table.columns)).to_dicts() for kind, table in part.tables.items()}
        return tables, part.unreadable, part.torn_repaired

    assert read_with("SHAPE_LINES", 2) == read_with("BULK_LINES", len(lines) + 1)


@pytest.mark.parametrize("prefix", ["", "2026-03-13T10:00:01.000000001Z ", "cuzk-1  | ", "cuzk.log:17:"])
def test_a_few_shapes_cover_all_the_lines_of_each_call(prefix):
    block = Block(joined((prefix + line for line in COLOURED[6:]), "\r\n"))
    rows = np.arange(len(block))
    shapes = {shape_of(raw) for raw in block.lines(rows[:100])}
    _, left = ShapeTree(shapes).read(block, rows)
    assert len(shapes) < 30
    assert not len(left)
