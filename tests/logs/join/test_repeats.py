"""Repeated lines count once, while lines that are honestly alike and true restarts are kept."""

import pytest

from tests.logs.texts import (
    PLAIN,
    assert_same,
    clean_content,
    drawn,
    is_stdout,
    later_run,
    moved,
    plain,
    read,
    seeded,
)


def has_clock(line):
    return not line.startswith("CUZK_")


def some_streams(rng, lines):
    streams = rng.choice([(True, False), (True, False), (False,)])
    return [line for line in lines if is_stdout(line) in streams]


def check(folder, repeated, lines):
    events = read(folder, repeated)
    assert_same(events, clean_content(lines))
    (warning,) = events.notes.warnings
    assert warning.startswith(f"Left out {len(repeated) - len(lines):,} repeated line")


@seeded(4)
def test_replayed_stretches(tmp_path, seed):
    rng, lines = drawn(seed)
    lines = rng.choice([lines + later_run(lines, 1), some_streams(rng, lines)])
    repeated, done = [], 0
    for end in sorted(rng.sample(range(30, len(lines) - 5, 20), 3)):
        again = lines[max(end - rng.choice([12, 30, 200]), 1) : end]
        repeated += lines[done:end] + again * rng.choice([1, 1, 2]) * any(
            "TIMELINE" in line for line in again
        )
        done = end
    check(tmp_path, repeated + lines[done:], lines)


@seeded(4)
def test_every_line_or_batch_several_times(tmp_path, seed):
    rng, lines = drawn(seed)
    lines, times, size = some_streams(rng, lines), rng.choice([2, 2, 3]), rng.choice([1, 1, 4, 25])
    check(
        tmp_path, [line for at in range(0, len(lines), size) for line in lines[at : at + size] * times], lines
    )


@seeded(2)
def test_copies_that_lag_behind_their_originals(tmp_path, seed):
    rng, lines = drawn(seed)
    lag = rng.choice([1.5, 3.5])
    both = sorted([(at + late, line) for at, line in enumerate(lines) for late in (0, lag)])
    events, clean = read(tmp_path, [line for _, line in both]), read(tmp_path, lines)
    for kind in filter(clean.count, clean.kinds):
        assert events.table(kind).drop("seq", "line").equals(clean.table(kind).drop("seq", "line"))


def test_every_line_twice_in_a_log_without_a_clock(tmp_path):
    lines = [line for line in PLAIN if not has_clock(line)]
    check(tmp_path, [line for line in lines for _ in range(2)], lines)


@pytest.mark.parametrize("copies", [(450, None), (None, 450), (100, 450, None)])
def test_earlier_copies_joined_with_cat(tmp_path, copies):
    check(tmp_path, [line for end in copies for line in PLAIN[:end]], PLAIN)


@seeded(4)
def test_restarts_that_print_the_same_lines_are_kept(tmp_path, seed):
    """A retried job has its old id, and its first lines their old offsets."""
    rng, lines = drawn(seed)
    other = list(plain("release-pageable"))
    runs = [lines, rng.choice([lines, other]), moved(lines[:200], 60), moved(rng.choice([lines, other]), 120)]
    if rng.random() < 0.5:
        runs = [[line for line in run if not is_stdout(line)] for run in (lines, other, lines[:20], other)]
    events = read(tmp_path, [line for run in runs for line in run])
    assert events.frame().height == sum(map(len, runs))
    assert events.notes.warnings == []


def test_like_lines_without_a_clock_are_kept_beside_a_repeat(tmp_path):
    lines = [*PLAIN[:100], *["CUZK_TIMING: async_dealloc_ms=0"] * 4, *PLAIN[100:]]
    for start, end in ((80, 100), (80, 102), (102, 130), (104, 130)):
        check(tmp_path, lines[:end] + lines[start:], lines)
