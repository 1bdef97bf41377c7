import bz2
import gzip
import lzma
import os
import threading

import pytest
import zstandard
from polars.testing import assert_frame_equal

from gapscope import GapscopeError
from gapscope.evidence.profile import read_profile
from gapscope.evidence.samples.reading import read_samples
from gapscope.evidence.traces.activity import read_activity
from gapscope.util import unpacking
from gapscope.util.opener import opened, read_text
from tests.helpers import ROOT

EVIDENCE = ROOT / "fixtures" / "evidence"
COMPRESSIONS = {"gzip": gzip.compress, "xz": lzma.compress, "bzip2": bz2.compress, "zstd": zstandard.compress}
each_compression = pytest.mark.parametrize("compress", COMPRESSIONS.values(), ids=COMPRESSIONS)
TEXT = "".join(f"line {number} took 5 µs on 卡\r\n" for number in range(3000))


def saved(tmp_path, data, name="saved"):
    (tmp_path / name).write_bytes(data)
    return tmp_path / name


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "marked"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_any_utf_gives_the_same_text(tmp_path, encoding, mark):
    assert read_text(saved(tmp_path, (mark + TEXT).encode(encoding)), "") == TEXT


@each_compression
def test_joined_members_open_whatever_the_suffix_says(tmp_path, compress):
    data = TEXT.encode()
    assert read_text(saved(tmp_path, compress(data[:999]) + compress(data[999:]), "a.bz2"), "") == TEXT
    assert read_text(saved(tmp_path, data, "plain.gz"), "") == TEXT


@each_compression
def test_nothing_is_lost_without_a_word(tmp_path, compress):
    packed = compress(TEXT.encode())
    with pytest.raises(GapscopeError, match="saved is cut short"):
        read_text(saved(tmp_path, packed[:-20]), "")
    for joined in (b"one more line, as after cat\n", TEXT.encode()):
        with pytest.raises(GapscopeError, match="other data joined to its end"):
            read_text(saved(tmp_path, packed + joined), "")


def test_a_pipe_that_gives_its_first_byte_alone(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def write():
        with pipe.open("wb", buffering=0) as end:
            packed = lzma.compress(TEXT.encode("utf-16"))
            end.write(packed[:1])
            end.write(packed[1:])

    (writer := threading.Thread(target=write)).start()
    assert read_text(pipe, "") == TEXT
    writer.join()


def test_the_zeros_of_a_binary_file_come_back_whole(tmp_path):
    data = b"SQLite format 3" + bytes(1 << 20) + b"end"
    with opened(saved(tmp_path, gzip.compress(data)), "") as file:
        assert b"".join(file.chunks()) == data


@each_compression
def test_activity_samples_and_a_profile_open_in_any_compression(tmp_path, compress):
    activity, samples = EVIDENCE / "plain.activity.gz", EVIDENCE / "query.csv"
    profile = ROOT / "fixtures" / "released" / "profile.json"
    packed = saved(tmp_path, compress(gzip.decompress(activity.read_bytes())))
    assert_frame_equal(read_activity(packed).records, read_activity(activity).records)
    packed = saved(tmp_path, compress(samples.read_bytes()))
    assert_frame_equal(read_samples(packed).table, read_samples(samples).table)
    assert read_profile(saved(tmp_path, compress(profile.read_bytes()))) == read_profile(profile)


@pytest.mark.parametrize(
    ("read", "header", "row"),
    [
        (read_samples, b"index, utilization.gpu [%]\n", b"0, 50 %\n"),
        (read_activity, b"start_us,end_us,gpu,kind,name\n", b"1,2,0,kernel,a\n"),
    ],
)
def test_samples_and_traces_have_the_limit_on_expansion(tmp_path, monkeypatch, read, header, row):
    monkeypatch.setattr(unpacking, "FREE_TEXT_BYTES", 1 << 20)
    with pytest.raises(GapscopeError, match="expands more than 250-fold"):
        read(saved(tmp_path, gzip.compress(header + row * 500_000)))


def test_activity_that_is_empty_or_in_capitals(tmp_path):
    with pytest.raises(GapscopeError, match="saved is empty"):
        read_activity(saved(tmp_path, b""))
    activity = read_activity(saved(tmp_path, b"start_us,end_us,gpu,kind,name\n1,2,0,H2D,\n"))
    assert activity.records["kind"].to_list() == ["h2d"]
