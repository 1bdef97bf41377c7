"""A JSON wrapper reads the same on one line or many, however its records split a line."""

import json

import pytest

from gapscope.logs import read_events
from gapscope.logs.parse.reader import read_file, source_at
from gapscope.logs.read import limits, source
from tests.logs.texts import (
    CLEAN,
    COLOURED,
    PLAIN,
    assert_same,
    drawn,
    is_stdout,
    joined,
    read,
    seeded,
    write,
)

LAYOUTS = [
    lambda records: "\n".join(map(json.dumps, records)) + "\n",
    lambda records: json.dumps(records, separators=(",", ":")),
    lambda records: json.dumps({"status": "ok", "events": records}, indent=2),
    lambda records: "".join(json.dumps(record, indent="\t") + "\n" for record in records),
]


def pieces(rng, lines, longest):
    """As a reader of two pipes gets them: any number of bytes at a time, from one or the other."""
    for line in lines:
        text = line + "\n"
        while text:
            size = rng.randint(1, longest)
            yield "out" if is_stdout(line) else "err", text[:size]
            text = text[size:]


@seeded(4)
def test_records_that_hold_pieces_of_lines(tmp_path, seed):
    rng, lines = drawn(seed)
    lines, key = lines[:200], rng.choice(["log", "message", "data"])
    texts = []
    for stream, text in pieces(rng, lines, rng.choice([12, 60, 400])):
        if texts and texts[-1][0] == stream and rng.random() < 0.5:
            text = texts.pop()[1] + text
        texts.append((stream, text))
    records = [
        {"at": f"10:00:{at % 60:02}", key: text, "type": stream} for at, (stream, text) in enumerate(texts)
    ]
    events = read(tmp_path, LAYOUTS[seed % 4](records).encode())
    assert_same(events, read(tmp_path, lines))
    assert (events.notes.unreadable, events.notes.warnings) == (0, [])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_piece_waits_for_the_next_of_its_own_stream_and_process(tmp_path, layout):
    texts = [(1, "err", "CUZK_TIMING: prep_msm_ms=1"), (1, "out", PLAIN[0] + "\n"), (2, "err", "hello\n")]
    records = [
        {"message": text, "id": who, "type": stream} for who, stream, text in [*texts, (1, "err", "23\n")]
    ]
    assert read(tmp_path, layout(records).encode()).column("prep_msm", "prep_msm_ms").to_list() == [123]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_records_of_several_whole_lines_without_a_last_newline(tmp_path, layout):
    records = [{"text": "\n".join(PLAIN[at : at + 5])} for at in range(0, len(PLAIN), 5)]
    assert_same(read(tmp_path, layout(records).encode()), CLEAN)


def test_a_rotation_between_the_pieces_of_a_line(tmp_path):
    text = joined(PLAIN).decode()
    cut = text.index("ntt_msm_h_ms=", 20_000) + 14
    files = {"cuzk.log.1": text[:cut], "cuzk.log": text[cut:]}
    paths = [write(tmp_path / name, [json.dumps({"message": piece})]) for name, piece in files.items()]
    assert_same(read_events(paths), CLEAN)


def test_one_line_of_records_may_pass_the_limit_on_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 30_000)
    monkeypatch.setattr(source, "BLOCK_BYTES", 10_000)
    file = source_at(write(tmp_path / "a", json.dumps([{"text": line} for line in COLOURED]).encode()))
    part = read_file(file, file.blocks(5000))
    assert sum(table.height for table in part.tables.values()) == len(COLOURED)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("direction", [-1, 1], ids=["backward", "forward"])
def test_lokis_reply(tmp_path, indent, direction):
    # Two lines of one stream share each timestamp.
    entries, at = {"stdout": [], "stderr": []}, 0
    for number, line in enumerate(COLOURED):
        at += number % 2 or is_stdout(line) != is_stdout(COLOURED[number - 1])
        entries["stdout" if is_stdout(line) else "stderr"].append([str(1_773_396_000 * 10**9 + at), line])
    result = [
        {"stream": {"app": "cuzk", "stream": name}, "values": values[::direction]}
        for name, values in entries.items()
    ]
    reply = {"status": "success", "data": {"resultType": "streams", "result": result}}
    events = read(tmp_path, json.dumps(reply, indent=indent).encode())
    assert_same(events, CLEAN)
    assert events.notes.warnings == []
