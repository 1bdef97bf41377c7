"""Several files read as one host's log."""

import gzip
import random
from itertools import pairwise

import polars as pl
import pytest

from gapscope.logs import read_events
from gapscope.logs.parse import texts
from tests.logs.texts import (
    CLEAN,
    PLAIN,
    SAMPLE,
    assert_same,
    clean_content,
    content,
    is_stdout,
    joined,
    later_run,
    read,
    seeded,
    write,
)

STDOUT = [line for line in PLAIN if is_stdout(line)]
STDERR = [line for line in PLAIN if not is_stdout(line)]


def shuffled_files(folder, pieces, seed=0):
    """Neither the names nor the order given say which piece comes first."""
    pieces = list(pieces)
    random.Random(seed).shuffle(pieces)
    return [
        write(folder / "pieces" / f"{chr(ord('a') + index)}.txt", piece) for index, piece in enumerate(pieces)
    ]


def cut(lines, *places):
    return [lines[start:end] for start, end in pairwise([0, *places, len(lines)])]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("lines", [PLAIN, STDERR, STDOUT], ids=["both", "stderr", "stdout"])
def test_rotated_files_are_ordered_by_content(tmp_path, lines, seed):
    pieces = cut(lines, len(lines) // 4, len(lines) // 2, len(lines) * 3 // 4)
    events = read_events(shuffled_files(tmp_path, pieces, seed))
    assert_same(events, clean_content(lines))
    assert not events.notes.streams_joined


def test_a_piece_without_a_timestamp_finds_its_place(tmp_path):
    at = next(
        i for i in range(300, 600) if not any(map(is_stdout, PLAIN[i : i + 5])) and "TIMELINE" in PLAIN[i]
    )
    assert_same(content(read_events(shuffled_files(tmp_path, cut(PLAIN, at, at + 5)))), CLEAN)


def test_files_without_any_clock_go_by_their_rotation_numbers(tmp_path):
    for name, ms in (("cuzk.log", 3), ("cuzk.log.10", 1), ("cuzk.log.2", 2)):
        write(tmp_path / name, [f"CUZK_TIMING: prep_msm_ms={ms}"])
    assert read_events([tmp_path]).table("prep_msm")["prep_msm_ms"].to_list() == [1, 2, 3]


def test_offsets_of_another_run_do_not_overrule_rotation_numbers(tmp_path):
    old, new = STDERR[300:], later_run(STDERR[:200], 1)
    events = read_events([write(tmp_path / "cuzk.log", new), write(tmp_path / "cuzk.log.1", old)])
    assert_same(events, clean_content(old + new))


@seeded(4)
def test_files_cut_in_mid_line(tmp_path, seed):
    data = joined(PLAIN)
    events = read_events(
        shuffled_files(tmp_path, cut(data, random.Random(seed).randrange(5000, 50_000)), seed)
    )
    assert_same(events, CLEAN)
    assert events.notes.unreadable == 0


@pytest.mark.parametrize("lines", [PLAIN, STDERR], ids=["both", "stderr"])
@pytest.mark.parametrize(
    "spans",
    [
        [(0, 300), (200, None)],
        [(0, 300), (0, None)],
        [(0, None), (100, 200)],
        [(0, 200), (190, 400), (300, None)],
    ],
)
def test_lines_that_files_share_are_kept_once(tmp_path, lines, spans):
    events = read_events(shuffled_files(tmp_path, [lines[start:end] for start, end in spans]))
    assert_same(events, clean_content(lines))
    repeats = sum(len(lines[start:end]) for start, end in spans) - len(lines)
    assert [warning.split(",")[0] for warning in events.notes.warnings] == [
        f"Left out {repeats} repeated lines"
    ]


def test_the_same_log_given_twice(tmp_path):
    copy = write(tmp_path / "copy.gz", gzip.compress(SAMPLE.read_bytes()))
    assert_same(content(read_events([SAMPLE, SAMPLE, copy])), CLEAN)


def test_the_same_run_twice_in_one_file_is_kept(tmp_path):
    assert_same(content(read(tmp_path, PLAIN * 2)), pl.concat([CLEAN, CLEAN]))


def test_two_daemons_given_as_one_get_a_warning():
    (warning,) = read_events([SAMPLE, SAMPLE.with_stem("release-mixed")]).notes.warnings
    assert "overlap in time" in warning


def test_events_point_at_their_own_file_and_line(tmp_path):
    paths = shuffled_files(tmp_path, [*cut(STDERR, 200), *cut(STDOUT, 50)])
    events = read_events(paths, keep_text=True)
    seqs = events.frame()["seq"]
    quoted, files = events.text(seqs), {str(path): path.read_text().splitlines() for path in paths}
    assert seqs.is_unique().all()
    assert events.locate([*seqs, None, 10**12]).height == len(PLAIN)
    for seq, source, line in events.locate(seqs).iter_rows():
        assert quoted[seq] == files[events.sources[source]][line - 1]


def test_a_large_file_is_quoted_from_the_disk_for_as_long_as_it_is_unchanged(tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "COPIED_BYTES", 0)
    lines = PLAIN + later_run(PLAIN, 1)
    path = write(tmp_path / "cuzk.log", lines)
    events = read_events([path], keep_text=True)
    seqs = events.frame()["seq"]
    path = path.rename(tmp_path / "cuzk.log.1")
    assert list(events.text(seqs).values()) == lines
    write(path, lines[::-1])
    assert list(events.text([seqs[0]]).values()) == ["(the file has changed since it was read)"]


def test_progress_counts_bytes_over_all_the_files(tmp_path):
    progress = []
    read_events(shuffled_files(tmp_path, cut(PLAIN, 300)), on_progress=lambda *state: progress.append(state))
    assert progress == sorted(progress)
    assert progress[-1] == (len(joined(PLAIN)),) * 2


def join_streams(tmp_path, lines):
    out, err = [line for line in lines if is_stdout(line)], [line for line in lines if not is_stdout(line)]
    events = read_events([write(tmp_path / "err", err), write(tmp_path / "out", out)])
    assert events.notes.streams_joined
    frame = content(events)
    for stream, is_its in ((out, pl.col("time").is_not_null()), (err, pl.col("time").is_null())):
        assert_same(frame.filter(is_its), clean_content(stream))
    return frame


@pytest.mark.parametrize("first", [0, 200], ids=["from the start", "from mid-run"])
def test_streams_saved_apart_are_merged_on_the_clock(tmp_path, first):
    frame = join_streams(tmp_path, PLAIN[first:])
    epoch = CLEAN.filter(kind="engine_start")["time"][0]
    moments = frame.select(
        pl.coalesce("offset_ms", (pl.col("time") - epoch).dt.total_milliseconds())
    ).to_series()
    assert moments.drop_nulls().diff().min() >= -2


@pytest.mark.parametrize("second", [PLAIN, later_run(PLAIN, 1)], ids=["same jobs", "other jobs"])
def test_each_restart_keeps_its_lines_together(tmp_path, second):
    frame = join_streams(tmp_path, PLAIN + PLAIN[:6] + second)
    starts = frame.with_row_index().filter(kind="daemon_start")["index"]
    assert starts.to_list() == [0, len(PLAIN), len(PLAIN) + 6]


def test_the_provers_settings_stay_at_the_start_of_their_run(tmp_path):
    err = write(tmp_path / "err", ["GAPSCOPE_PROVER: upload=pinned", *STDERR] * 2)
    frame = content(read_events([err, write(tmp_path / "out", STDOUT * 2)]))
    assert frame.with_row_index().filter(kind="prover_settings")["index"].to_list() == [0, len(PLAIN) + 1]


def test_a_run_that_only_stderr_has_stays_apart(tmp_path):
    frame = join_streams(tmp_path, STDERR + later_run(PLAIN, 1))
    assert frame["kind"][len(STDERR)] == "daemon_start"


@pytest.mark.parametrize("size", [150, 100_000])
def test_streams_saved_one_after_the_other_in_one_file_are_joined(tmp_path, size):
    lines = PLAIN + later_run(PLAIN, 1)
    parts = (lines[at : at + size] for at in range(0, len(lines), size))
    events = read(tmp_path, [line for part in parts for line in sorted(part, key=is_stdout)])
    out, err = ([line for line in lines if is_stdout(line) == each] for each in (True, False))
    assert_same(events, content(read_events([write(tmp_path / "out", out), write(tmp_path / "err", err)])))
    assert events.notes.streams_joined and not read(tmp_path, lines).notes.streams_joined
