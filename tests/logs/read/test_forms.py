import gzip
import io
import json
import lzma
import sys
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import zstandard

from gapscope.logs import read_events
from gapscope.logs.parse.reader import source_at
from tests.logs.read.forms import DATA, FORMS, STAMP
from tests.logs.texts import CLEAN, PLAIN, assert_same, content, joined, later_run, read, write


@pytest.mark.parametrize("form", FORMS)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, form):
    events = read(tmp_path, FORMS[form])
    # A few of Curio's own lines are read too, for their zone.
    assert_same(content(events).filter(pl.col("kind") != "go_line").select(CLEAN.columns), CLEAN)
    assert (events.notes.unreadable, events.notes.warnings) == (0, [])
    if form.startswith("journal-") and "verbose" not in form:
        assert events.notes.host == "prover"


@pytest.mark.parametrize(
    "form", ["utf-16", "gzip-members", "docker-partials", "cri-partials", "journal-json-pretty"]
)
def test_where_blocks_end_does_not_matter(tmp_path, form):
    blocks = source_at(write(tmp_path / "saved", FORMS[form])).blocks(block_bytes=5003)
    assert_same(content(read(tmp_path, b"".join(block.data for block in blocks))), CLEAN)


def test_two_hosts_one_after_the_other_get_a_warning(tmp_path):
    runs = {"gpu01": PLAIN, "gpu02": later_run(PLAIN, 1)}
    lines = [f"Mar 13 10:00:01 {host} cuzk[1]: {line}" for host, run in runs.items() for line in run]
    (warning,) = read(tmp_path, lines).notes.warnings
    assert "2 hosts (gpu01, gpu02)" in warning


def test_line_numbers_are_those_of_the_saved_file(tmp_path):
    assert read(tmp_path, FORMS["docker-partials"]).table("engine_start")["line"].to_list() == [4]
    assert read(tmp_path, FORMS["title-and-blanks"]).table("engine_start")["line"].to_list() == [5]


def test_partial_lines_join_within_their_own_stream(tmp_path):
    pieces = [("stderr", "CUZK_TIMING: prep_msm_ms=1"), ("stdout", PLAIN[0] + "\n"), ("stderr", "23\n")]
    docker = [json.dumps({"log": text, "stream": stream}) for stream, text in pieces]
    cri = [
        f"{STAMP} {stream} {'F' if text[-1] == chr(10) else 'P'} {text.strip()}" for stream, text in pieces
    ]
    for lines in (docker, cri):
        assert read(tmp_path, lines).table("prep_msm")["prep_msm_ms"].to_list() == [123]


def test_a_json_record_that_is_cut_short_is_counted(tmp_path):
    events = read(tmp_path, FORMS["docker-json"] + b'{"log": "CUZK_TIMING: prep_msm_ms=4')
    assert (events.table("prep_msm").height, events.notes.unreadable) == (30, 1)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", SimpleNamespace(buffer=io.BytesIO(gzip.compress(DATA)), isatty=lambda: False)
    )
    progress = []
    events = read_events([Path("-")], on_progress=lambda *state: progress.append(state))
    assert_same(events, CLEAN)
    assert events.sources == ["standard input"]
    assert progress[-1] == (len(gzip.compress(DATA)), None)


def test_a_name_is_never_a_glob(tmp_path):
    assert_same(content(read_events([write(tmp_path / "run [1]*.log", DATA)])), CLEAN)


def zstd_in_blocks(data):
    compressor = zstandard.ZstdCompressor().compressobj()
    pieces = [data[start : start + 9000] for start in range(0, len(data), 9000)]
    return b"".join(
        compressor.compress(piece) + compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for piece in pieces
    )


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, zstd_in_blocks])
def test_a_truncated_archive_gives_the_lines_before_the_cut(tmp_path, compress):
    packed = compress(DATA)
    events = read(tmp_path, packed[: len(packed) * 2 // 3])
    found = content(events)
    assert 200 < found.height < CLEAN.height
    assert_same(found, CLEAN.head(found.height))
    assert "is cut short" in events.notes.warnings[0]


def test_a_failed_checksum_is_reported(tmp_path):
    events = read(tmp_path, gzip.compress(DATA)[:-8] + bytes(8))
    assert "is damaged" in events.notes.warnings[0]
    assert content(events).height > 200


def test_plain_text_joined_to_an_archive_is_not_dropped_in_silence(tmp_path):
    events = read(tmp_path, gzip.compress(joined(PLAIN[:300])) + joined(PLAIN[300:]))
    assert "other data joined to its end" in events.notes.warnings[0]
    assert events.notes.lines_read > 250


def test_a_hole_in_mid_line_is_not_read_across(tmp_path):
    data = joined(PLAIN[:50]) + b"CUZK_TIMING: prep_msm_ms=4" + bytes(4096) + b"37\n" + joined(PLAIN[50:])
    events = read(tmp_path, data)
    assert events.table("prep_msm").height == 30
    assert events.table("dropped").select("line", "count").rows() == [(51, None)]
    assert events.notes.unreadable == 1
    assert "Lines were lost in 1 place" in events.notes.warnings[0]


def test_lines_that_journalctl_withheld_get_a_remedy(tmp_path):
    lines = [f"Mar 13 10:00:01 prover cuzk[1]: {line}" for line in (PLAIN[7], "[212B blob data]")]
    assert "with -a" in read(tmp_path, lines).notes.warnings[0]
