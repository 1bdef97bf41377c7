import gzip
import io
import os
import random
import tarfile
import zipfile

import pytest
import zstandard

from gapscope import GapscopeError
from gapscope.logs import read_events
from gapscope.logs.read import limits
from gapscope.util import unpacking
from tests.logs.texts import PLAIN, SAMPLE, joined, read, write


def tar_of_a_log():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(SAMPLE, "cuzk.log")
    return packed.getvalue()


def zip_of_a_log():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.write(SAMPLE, "cuzk.log")
    return packed.getvalue()


REFUSED = {
    "is empty": b"",
    "is empty.": gzip.compress(b"\n\n"),
    "is a binary file": random.Random(0).randbytes(50_000),
    "is a binary file.": bytes(50_000),
    "is not a cuzk or bellperson log": b"Dear diary,\nthe GPU was idle again.\n",
    "is not a cuzk or bellperson log:": b"systemd-journald[1]: Suppressed 5 messages from nginx.service\n",
    "no line of a proof": b"2022-03-01T10:00:00.000 INFO storage_proofs_porep::stacked > layer 1\n",
    "Lotus": b"2022-03-01T10:00:00.000+0100\tINFO\tsectors\tstorage-sealing/fsm.go:77\tsealed\n",
    "Curio": b"2026-03-01T10:00:00.000Z\tINFO\tharmonytask\tharmonytask/task.go:77\tBeginning work\n",
    "none that can be read": b"CUZK_TIMING: prep_msm_ms=\n",
    "is cut short": gzip.compress(joined(PLAIN))[:20],
    "tar archive": tar_of_a_log(),
    "zip archive": zip_of_a_log(),
    "journalctl --file": b"LPKSHHRH" + bytes(100),
    "a report": b"<!DOCTYPE html>\n<pre>\n" + joined(PLAIN),
    "--activity": SAMPLE.with_suffix(".gpu.csv.gz").read_bytes(),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_one_line_names_the_file_and_the_cause(tmp_path, cause):
    with pytest.raises(GapscopeError) as refusal:
        read(tmp_path, REFUSED[cause])
    assert cause in str(refusal.value)
    assert "run.log" in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_a_missing_file_with_an_odd_name(tmp_path):
    with pytest.raises(GapscopeError, match=r"a\\nb\\x1b does not exist"):
        read_events([tmp_path / "a\nb\x1b"])


def test_a_folder_without_a_log(tmp_path):
    write(tmp_path / "a.txt", b"a\n")
    write(tmp_path / "b.txt", b"b\n")
    with pytest.raises(GapscopeError, match="holds no cuzk or bellperson log"):
        read_events([tmp_path])


def test_a_named_file_that_is_no_log_is_left_out_with_a_warning(tmp_path):
    events = read_events([SAMPLE, write(tmp_path / "notes", b"hello\n"), write(tmp_path / "cuzk.log", b"")])
    (warning,) = events.notes.warnings
    assert "notes is not a cuzk or bellperson log" in warning


def test_the_limit_on_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 5 * limits.MIB)  # more than a block
    assert read(tmp_path, joined([*PLAIN, "x" * limits.MAX_LINE_BYTES])).notes.lines_read == len(PLAIN) + 1
    with pytest.raises(GapscopeError, match="line 698 is longer than 5 MiB"):
        read(tmp_path, joined([*PLAIN, "x" * (limits.MAX_LINE_BYTES + 1)]))


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
@pytest.mark.parametrize("filler", [b"\0", b"spam\n"])
def test_an_archive_that_expands_absurdly(tmp_path, monkeypatch, compress, filler):
    monkeypatch.setattr(unpacking, "FREE_TEXT_BYTES", limits.MIB)
    monkeypatch.setattr(unpacking, "FREE_HOLE_BYTES", 2 * limits.MIB)
    with pytest.raises(GapscopeError, match="expands more than 250-fold"):
        read(tmp_path, compress(filler * (4 * limits.MIB // len(filler))))


def test_a_plain_file_past_the_limit_is_refused_unread(tmp_path):
    path, progress = write(tmp_path / "run.log", PLAIN), []
    os.truncate(path, unpacking.MAX_FILE_BYTES + 1)  # a hole, which takes no room
    with pytest.raises(GapscopeError, match="over 16 GiB"):
        read_events([path], on_progress=lambda *state: progress.append(state))
    assert progress == []


def test_the_limit_on_size(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_FILE_BYTES", 50_000)
    with pytest.raises(GapscopeError, match="the limit for one file"):
        read(tmp_path, gzip.compress(SAMPLE.read_bytes()))
