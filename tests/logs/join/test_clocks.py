"""A damaged clock makes no window, and a step of the wall clock makes no second host."""

import re

import pytest

from gapscope.logs import group_by_host, read_events
from tests.logs.texts import PLAIN, assert_same, drawn, is_stdout, moved, read, seeded, write


def at_offset(line, ms):
    return re.sub(r"\d+", str(ms), line, count=1)


def a_day_later(lines):
    """As from the middle of a long run."""
    return [
        re.sub(r"(?<=^TIMELINE,)\d+", lambda ms: str(int(ms[0]) + 86_400_000), line) for line in lines[9:]
    ]


@seeded(4)
def test_lines_with_a_wild_offset_are_left_out(tmp_path, seed):
    rng, lines = drawn(seed)
    lines, wild_ms = (lines, [99_999, 10**12 - 1]) if seed % 2 else (a_day_later(lines), [7, 864_000_000])
    rows = [at for at, line in enumerate(lines) if line.startswith("TIMELINE")]
    first = rng.randrange(5, len(rows) - 9)
    wild = rng.choice([rows[first : first + 1], rows[first : first + 2], rows[first : first + 3 : 2]])
    ms = rng.choice(wild_ms)
    events = read(tmp_path, [at_offset(line, ms) if at in wild else line for at, line in enumerate(lines)])
    assert_same(events, read(tmp_path, [line for at, line in enumerate(lines) if at not in wild]))
    (warning,) = events.notes.warnings
    assert f"run.log:{wild[0] + 1}." in warning


@pytest.mark.parametrize(
    ("lines", "row", "ms"),
    [
        (PLAIN, 0, 900_000),
        (PLAIN, -1, 900_000),
        (PLAIN, -2, 900_000),
        (PLAIN, 40, 30_000),
        (a_day_later(PLAIN), 0, 10**12 - 1),
        ([line for line in PLAIN if not is_stdout(line)], -1, 10**12 - 1),
    ],
)
def test_a_wild_offset_at_an_end_of_the_log_or_not_far_past_it(tmp_path, lines, row, ms):
    at = [at for at, line in enumerate(lines) if line.startswith("TIMELINE")][row]
    events = read(tmp_path, [*lines[:at], at_offset(lines[at], ms), *lines[at + 1 :]])
    assert_same(events, read(tmp_path, lines[:at] + lines[at + 1 :]))


def test_a_long_pause_and_a_stalled_thread_are_no_damage(tmp_path):
    at = next(at for at in range(400, 500) if PLAIN[at].startswith("TIMELINE"))
    stalled = [*PLAIN[:at], at_offset(PLAIN[at], 5), *PLAIN[at + 1 :]]
    lines = [*stalled, "TIMELINE,99000000,SYNTH_START,next,partition=0"]
    assert read(tmp_path, lines).notes.warnings == []


@pytest.mark.parametrize("year", ["1999", "2056", "9999"])
def test_a_wild_date_is_not_used(tmp_path, year):
    wild = {1, next(at for at, line in enumerate(PLAIN) if "hot_path" in line)}
    events = read(tmp_path, [year + line[4:] if at in wild else line for at, line in enumerate(PLAIN)])
    assert events.frame()["time"].drop_nulls().dt.year().unique().to_list() == [2026]
    assert events.count("hot_path") == 29
    assert events.notes.warnings or events.notes.unreadable


@seeded(4)
def test_one_host_stays_one_across_a_step_of_the_wall_clock(tmp_path, seed):
    rng, lines = drawn(seed)
    at, seconds = rng.randrange(150, len(lines) - 150), rng.choice([-3600, -10, 30, 86_400])
    stepped = lines[:at] + moved(lines[at:], seconds)
    files = [
        {"cuzk.log": stepped},
        {"cuzk.log": stepped[at:], "cuzk.log.1": stepped[:at]},
        {"a": stepped[at:], "b": stepped[:at]},
        {str(out): [line for line in stepped if is_stdout(line) == out] for out in (True, False)},
    ][seed % 4]
    (paths,) = group_by_host([write(tmp_path / "host" / name, data) for name, data in files.items()])
    events, clean = read_events(paths), read(tmp_path, moved(lines, seconds))
    found, wanted = (each.frame()["time"].drop_nulls() for each in (events, clean))
    assert (found - wanted).abs().max().total_seconds() < 0.01
    (warning,) = events.notes.warnings
    assert f"{'forward' if seconds > 0 else 'back'} by {abs(seconds):,}.0 s" in warning
