"""Mutated, cut and spliced logs give tables or a one-line refusal: no traceback and no hang."""

import faulthandler
import json
import random
import re

import polars as pl
import pytest

import gapscope
from gapscope.logs import group_by_host, read_events
from gapscope.logs.parse.grammar import kinds
from tests.logs.read.forms import FORMS
from tests.logs.texts import DAEMON_LINES, RECORDINGS, is_stdout, seeded, write

LOGS = [path.read_bytes() for path in [*sorted(RECORDINGS.glob("*.log")), DAEMON_LINES, DAEMON_LINES]]
TOKENS = [
    b"\n",
    b"\0" * 40,
    b",",
    b"=",
    b" ",
    b'"',
    b"\\",
    b"{",
    b"\xff",
    b"\x1b[",
    b"TIMELINE,",
    b"CUZK_TIMING: ",
]
NUMBERS = [b"0", b"1", b"7", b"999", b"999999", b"999999999999", b"9" * 30, b"-1", b"", b"1.5"]
HANG_SECONDS = 120


def cut(rng, data):
    start, end = sorted(rng.randrange(len(data) + 1) for _ in range(2))
    return rng.choice([data[:end], data[start:], data[start:end], data[:start] + data[end:]])


def splice(rng, data):
    place = rng.randrange(len(data) + 1)
    return data[:place] + cut(rng, rng.choice([*LOGS, data])) + data[place:]


def scatter(rng, data):
    changed = bytearray(data)
    for _ in range(rng.choice([1, 10, 300])):
        place = rng.randrange(len(changed) + 1)
        changed[place : place + rng.randrange(3)] = rng.choice([*TOKENS, rng.randbytes(1)])
    return bytes(changed)


def change_numbers(rng, data):
    share = rng.choice([0.002, 0.02, 0.3])
    return re.sub(rb"(?<!\[)\b\d+", lambda old: rng.choice(NUMBERS) if rng.random() < share else old[0], data)


def disorder_lines(rng, data):
    lines, spread = data.split(b"\n"), rng.choice([2, 20, 2000])
    copies = [
        (at + rng.uniform(0, spread), line)
        for at, line in enumerate(lines)
        for _ in range(rng.choice([0, 1, 1, 1, 2]))
    ]
    return b"\n".join(line for _, line in sorted(copies))


def grep(rng, data):
    word, wanted = (
        rng.choice([b"TIMELINE", b"CUZK_", b"_TIMING", b"GPU_", b"INFO", b"gpu_tid"]),
        rng.random() < 0.5,
    )
    return b"\n".join(line for line in data.split(b"\n") if (word in line) == wanted)


def damaged(rng, data):
    for mutate in rng.choices(
        [cut, splice, scatter, change_numbers, disorder_lines, grep], k=rng.randint(1, 3)
    ):
        data = mutate(rng, data)
    return data


@pytest.fixture(autouse=True)
def no_hang():
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def check_tables(paths):
    events = read_events(paths, keep_text=True)
    for name in filter(events.count, events.kinds):
        for column, dtype in kinds()[name].schema.items():  # a whole number may have been given a fraction
            assert events.table(name).schema[column] in (
                (pl.Int64, pl.Float64) if dtype == pl.Int64 else (dtype,)
            )
        assert events.table(name)["seq"].is_sorted()
    seqs = events.frame()["seq"]
    assert seqs.is_unique().all()
    assert len(events.text(seqs)) == len(seqs)


def check(action, argument):
    try:
        action(argument)
    except gapscope.GapscopeError as refusal:
        assert str(refusal).isprintable()


@seeded(8)
def test_any_form(tmp_path, seed):
    rng = random.Random(seed)
    check(check_tables, [write(tmp_path / "run.log", damaged(rng, FORMS[rng.choice(list(FORMS))]))])


@seeded(4)
def test_several_files(tmp_path, seed):
    rng = random.Random(seed)
    log = rng.choice(LOGS) * rng.randint(1, 2)
    for name in rng.sample(["cuzk.log", "cuzk.log.1", "out", "err", "sub/a", "sub/b"], rng.randint(2, 4)):
        streams = rng.choice([(True,), (False,), (True, False)])
        lines = [line for line in log.decode().splitlines() if is_stdout(line) in streams]
        write(tmp_path / name, rng.choice([cut, damaged])(rng, "\n".join(lines).encode()))
    check(group_by_host, [tmp_path])
    check(check_tables, [tmp_path])


@seeded(3)
def test_the_whole_diagnosis(tmp_path, seed):
    def diagnose(path):
        diagnosis = gapscope.load(path)
        json.dumps(diagnosis.to_dict(), allow_nan=False)
        for table in ("calls", "spans", "gaps", "causes"):
            diagnosis.to_polars(table)

    rng = random.Random(seed)
    check(diagnose, write(tmp_path / "run.log", damaged(rng, rng.choice(LOGS))))
