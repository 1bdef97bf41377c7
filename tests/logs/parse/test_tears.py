import itertools
import json

import pytest

from gapscope.logs import read_events
from gapscope.logs.parse.reader import read_file, source_at
from tests.logs.texts import CLEAN, COLOURED, PLAIN, assert_same, clean_content, joined, read, write

INTRUDERS = [
    "CUZK_TIMING: prep_msm_ms=2",
    next(line for line in PLAIN if "CUZK_NTT_H" in line),
    next(line for line in PLAIN if "FIN_TIMING" in line),
    next(line for line in COLOURED if "hot_path" in line),
]
VICTIMS = [
    ["TIMELINE,", "511", ",", "GPU_END", ",", "porep-1000-7", ",", "worker=1,partition=3,gpu_ms=38"],
    ["TIMELINE,", "2026", ",", "CHAN_SEND", ",", "wdpost-1-3-[12 0 255]", ",", ""],
    ["TIMELINE,", "7", ",", "CHAN_SEND", ",", "porep-1000-7", ",", "partition=3"],
]
CARRIERS = {
    "plain": lambda number, line: line,
    "crlf": lambda number, line: line + "\r",
    "double-spaced": lambda number, line: line + "\n",
    "journal": lambda number, line: f"Mar 13 10:00:{number % 60:02} prover cuzk[812]: {line}",
    "grep -n": lambda number, line: f"{number}:{line}",
    "docker": lambda number, line: json.dumps({"log": line + "\n", "stream": "stderr"}),
}


def torn(writes, intruder_at):
    text = "".join(
        piece + "".join(f"{line}\n" for line in intruder_at.get(seam, ()))
        for seam, piece in enumerate(writes)
    )
    return text.split("\n")


@pytest.mark.parametrize("carrier", CARRIERS)
def test_every_seam_and_every_pair_of_seams(tmp_path, carrier):
    whole, damaged, count = [], [], 0
    for writes in VICTIMS:
        cases = [{seam: [line]} for seam in range(8) for line in INTRUDERS]
        cases += [{a: INTRUDERS[:3], b: INTRUDERS[2:]} for a, b in itertools.combinations(range(8), 2)]
        for case in cases:
            whole += ["".join(writes), *itertools.chain(*case.values())]
            damaged += torn(writes, case)
        count += len(cases)
    events = read(tmp_path, [CARRIERS[carrier](*numbered) for numbered in enumerate(damaged, 1)])
    assert (events.notes.torn_repaired, events.notes.unreadable) == (count, 0)
    assert_same(events, clean_content(whole))


def test_journald_drops_the_empty_line_after_the_last_seam(tmp_path):
    events = read(tmp_path, ["".join(VICTIMS[0]) + INTRUDERS[0], INTRUDERS[1]])
    assert events.table("gpu_end")["gpu_ms"].to_list() == [38]


def test_another_programs_line_between_the_pieces(tmp_path):
    events = read(tmp_path, ["TIMELINE,5,GPU_START," + INTRUDERS[0], "curio says hello", "job,worker=1"])
    assert events.table("gpu_start")["job_id"].to_list() == ["job"]


def test_a_tear_whose_end_was_grepped_away_is_counted(tmp_path):
    events = read(tmp_path, ["TIMELINE,511" + INTRUDERS[0], "TIMELINE,512,GPU_START,job,worker=1"])
    assert events.frame()["kind"].to_list() == ["prep_msm", "gpu_start"]
    assert (events.notes.torn_repaired, events.notes.unreadable) == (0, 1)
    assert events.notes.examples[0][1:] == (1, "TIMELINE,511")


def test_two_damaged_lines_do_not_make_a_whole_one(tmp_path):
    events = read(tmp_path, [INTRUDERS[0], "TIMELINE,5,GPU_START,porep-10", "LINE,9,GPU_START,job,worker=1"])
    assert (events.table("gpu_start").height, events.notes.unreadable) == (0, 1)


def test_a_tear_across_blocks(tmp_path):
    source = source_at(write(tmp_path / "run.log", torn(VICTIMS[0], {1: INTRUDERS, 4: INTRUDERS}) * 20))
    part = read_file(source, source.blocks(block_bytes=64))
    assert part.tables["gpu_end"]["offset_ms"].to_list() == [511] * 20


def test_a_tear_across_rotated_files(tmp_path):
    at = next(i for i in range(300, 400) if "GPU_START" in PLAIN[i] and PLAIN[i + 1].startswith("CUZK_"))
    old = write(tmp_path / "old", [*PLAIN[:at], PLAIN[at][:13] + PLAIN[at + 1]])
    new = write(tmp_path / "new", [PLAIN[at][13:], *PLAIN[at + 2 :]])
    events = read_events([new, old])
    assert_same(events, CLEAN)
    assert events.notes.unreadable == 0


def test_a_repaired_line_is_quoted_whole(tmp_path):
    events = read(tmp_path, joined(torn(VICTIMS[0], {1: INTRUDERS[:1]})), keep_text=True)
    texts = events.text(events.frame()["seq"])
    assert [texts[seq] for seq in sorted(texts)] == ["".join(VICTIMS[0]), INTRUDERS[0]]
