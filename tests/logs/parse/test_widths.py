"""Wrapped lines are joined, and cut ones are named and never misread."""

import textwrap

from tests.logs.texts import CLEAN, COLOURED, PLAIN, assert_same, content, drawn, is_stdout, read, seeded

PREFIX = "Mar 13 10:00:01 rig cuzk[41]: "


def in_rows(line, width):
    return [line[at : at + width] for at in range(0, len(line), width)]


WRAPPERS = [
    in_rows,
    lambda line, width: [row.rstrip() for row in in_rows(line, width)],  # tmux capture-pane
    lambda line, width: [row.ljust(width) + "\r" for row in in_rows(line, width)],
    lambda line, width: textwrap.wrap(line, width, break_on_hyphens=False, break_long_words=False),
]


def as_shown(rng, lines):
    prefix, streams = rng.choice(["", PREFIX]), rng.choice([(True, False), (True, False), (False,)])
    return [prefix + line for line in lines[:300] if is_stdout(line) in streams]


@seeded(8)
def test_wrapped_lines_are_joined(tmp_path, seed):
    rng, lines = drawn(2 * seed)
    lines, width = as_shown(rng, lines), rng.randint(72, 112)
    events = read(tmp_path, [row for line in lines for row in WRAPPERS[seed % 4](line, width)])
    assert_same(events, read(tmp_path, lines))
    (warning,) = events.notes.warnings
    assert f"wrapped at {width} columns" in warning or (seed % 4 and "wrapped at about" in warning)


def test_fold_counts_colour_codes(tmp_path):
    assert_same(read(tmp_path, [row for line in COLOURED for row in in_rows(line, 80)]), CLEAN)


def test_another_programs_line_after_a_full_row_is_not_joined(tmp_path):
    width = next(len(line) for line in PLAIN if "GPU_END" in line)
    rows = [row for line in PLAIN for row in [*in_rows(line, width), "root@rig:~# date"]]
    assert_same(read(tmp_path, rows), CLEAN)


@seeded(4)
def test_cut_lines_are_named_and_give_no_wrong_value(tmp_path, seed):
    rng, lines = drawn(2 * seed)
    lines, width, mark = as_shown(rng, lines), rng.randint(70, 112), rng.choice(["", ">", "\u2026"])
    cut = [line[: width - len(mark)] + mark if len(line) > width else line for line in lines]
    events, clean = read(tmp_path, cut), read(tmp_path, lines)
    (warning,) = events.notes.warnings
    assert f"cut at {width} columns" in warning
    found = events.frame()
    whole = clean.frame().filter(clean.frame()["line"].is_in(found["line"].implode()))
    for column in found.drop("seq", "message", "extra"):
        assert (column == whole[column.name]).all(), column.name
    assert content(events).height >= sum(len(line) < width for line in lines)
