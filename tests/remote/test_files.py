"""Fetching files again and again while they grow, rotate and shrink."""

import bz2
import gzip
import lzma
import os
import shutil
import threading
from pathlib import Path

import pytest

from gapscope.remote.pull import chunks
from tests.remote.logs import NOISE, daemon_lines, incompressible_lines, names_in, saved
from tests.remote.sshd import need

SHARES_A_LOGIN = True
pytestmark = pytest.mark.usefixtures("without_facts")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_FIRST_CHUNK_BYTES", 10_000)
    monkeypatch.setattr(chunks, "_WORTH_A_SECOND_SHELL_BYTES", 0)


def pull(client, *options, path="cuzk.log"):
    client.fetches(f"rig:{path}", "-o", "out.log.gz", *options)
    return saved("out.log.gz")


def test_other_lines_stay_on_the_host_unless_all_is_given(rig, client):
    content = NOISE + daemon_lines(0, 5) + NOISE + b"\xff\xfe binary\n" + daemon_lines(5, 9)
    rig.write("cuzk.log", content)
    assert pull(client) == daemon_lines(0, 9)
    client.fetches("rig:cuzk.log", "--all", "-o", "all.log")
    assert Path("all.log").read_bytes() == content


def test_a_second_fetch_moves_only_what_is_new(rig, client, relay):
    old = incompressible_lines(4_000_000)
    rig.write("cuzk.log", old)
    pull(client)
    first_bytes, relay.downloaded_bytes = relay.downloaded_bytes, 0
    rig.append("cuzk.log", daemon_lines(0, 20))
    assert pull(client) == old + daemon_lines(0, 20)
    assert relay.downloaded_bytes < first_bytes / 100


def test_a_fetch_with_nothing_new_leaves_the_copy_alone(rig, client):
    pull(client)
    before = Path("out.log.gz").stat()
    assert "nothing new, 100 lines in all" in client.fetches("rig:cuzk.log", "-o", "out.log.gz").out
    assert Path("out.log.gz").stat().st_mtime_ns == before.st_mtime_ns
    assert names_in(".") == ["out.log.gz", "out.log.gz.fetch.json", "out.log.gz.host.json"]


@pytest.mark.parametrize("cut", [3, 30])
def test_a_line_being_written_is_saved_once_and_whole(rig, client, cut):
    line = daemon_lines(100, 101)
    rig.append("cuzk.log", line[:cut])
    assert pull(client) == daemon_lines(0, 100) + line[:cut] * (cut > len("TIMELINE"))
    rig.append("cuzk.log", line[cut:] + daemon_lines(101, 105))
    assert pull(client) == daemon_lines(0, 105)


def test_a_log_of_one_unfinished_line(rig, client):
    rig.write("cuzk.log", daemon_lines(0, 1)[:30])
    pull(client)
    rig.write("cuzk.log", daemon_lines(0, 3))
    assert pull(client) == daemon_lines(0, 3)


def test_the_last_words_of_a_killed_daemon_outlast_truncation(rig, client):
    rig.append("cuzk.log", daemon_lines(100, 101).rstrip())
    pull(client)
    rig.write("cuzk.log", daemon_lines(101, 105))
    assert pull(client) == daemon_lines(0, 105)


def rename(name):
    return lambda log: log.rename(log.with_name(name))


def copy_and_truncate(log):
    shutil.copy(log, f"{log}.1")
    log.write_bytes(b"")


def compress(packer, suffix):
    def rotate(log):
        Path(f"{log}.1{suffix}").write_bytes(packer.compress(log.read_bytes()))
        log.unlink()

    return rotate


@pytest.mark.parametrize("first_lines", [5, 100], ids=["short", "long"])
@pytest.mark.parametrize(
    "rotate",
    [
        rename("cuzk.log.1"),
        rename("cuzk.log-20260313"),
        rename("by-hand"),
        copy_and_truncate,
        compress(gzip, ".gz"),
    ],
    ids=["numbered", "dated", "any-name", "copytruncate", "gzip"],
)
def test_rotation_loses_and_repeats_nothing(rig, client, rotate, first_lines):
    rig.write("cuzk.log", daemon_lines(0, first_lines))
    pull(client)
    rotate(rig.append("cuzk.log", daemon_lines(first_lines, 150)))
    rig.append("cuzk.log", daemon_lines(150, 400))
    assert pull(client) == daemon_lines(0, 400)
    rig.append("cuzk.log", daemon_lines(400, 410))
    assert pull(client) == daemon_lines(0, 410)


def test_several_rotations_between_fetches(rig, client):
    need("xz", "xz-utils")
    need("bzip2")
    pull(client)
    rig.write("cuzk.log", daemon_lines(500, 600))
    rig.write("cuzk.log.1", daemon_lines(400, 500))
    rig.write("cuzk.log.2.gz", gzip.compress(daemon_lines(300, 400)))
    rig.write("cuzk.log.9.bz2", bz2.compress(daemon_lines(200, 300)))
    rig.write("cuzk.log.10.xz", lzma.compress(daemon_lines(0, 200)))
    assert pull(client) == daemon_lines(0, 600)
    assert pull(client) == daemon_lines(0, 600)


def test_copies_and_links_of_a_log_count_once(rig, client):
    rig.write("cuzk.log", daemon_lines(0, 300))
    rig.write("cuzk.log.1", daemon_lines(0, 100))
    rig.write("cuzk.log.1.gz", gzip.compress(daemon_lines(0, 100)))
    (rig.home / "cuzk-current.log").symlink_to("cuzk.log")
    for _ in range(2):
        assert pull(client, path="cuzk*") == daemon_lines(0, 300)


def test_a_broken_archive_is_named_and_left_out(rig, client):
    rig.write("cuzk.log.1.gz", gzip.compress(daemon_lines(1000, 2000))[:-100])
    assert "left out ./cuzk.log.1.gz" in client.fetches("rig:cuzk.log", "-o", "out.log").err
    assert saved("out.log") == daemon_lines(0, 100)


@pytest.mark.parametrize("last", [110, 200, 900], ids=["shorter", "as-long", "longer"])
def test_truncation_is_seen_whatever_the_new_size(rig, client, last):
    pull(client)
    rig.write("cuzk.log", daemon_lines(100, last))
    assert "truncated" in client.fetches("rig:cuzk.log", "-o", "out.log.gz").err
    assert saved("out.log.gz") == daemon_lines(0, last)


@pytest.mark.parametrize("left", [(0, 300), (700, 1000)], ids=["head", "tail"])
def test_lines_that_survive_a_trim_are_not_repeated(rig, client, left):
    rig.write("cuzk.log", daemon_lines(0, 1000))
    pull(client)
    rig.write("cuzk.log", daemon_lines(*left) + daemon_lines(1000, 1100))
    assert pull(client) == daemon_lines(0, 1100)


def test_a_restart_with_the_same_long_banner_is_a_new_file(rig, client):
    rig.write("cuzk.log", NOISE * 200 + daemon_lines(0, 100))
    pull(client)
    rig.write("cuzk.log", NOISE * 200 + daemon_lines(100, 300))
    assert pull(client) == daemon_lines(0, 300)


def test_a_daemon_that_writes_on_past_a_truncation_leaves_no_nuls(rig, client):
    old = incompressible_lines(1_500_000)  # the hole fills one chunk and starts the next
    log = rig.home / "cuzk.log"
    with log.open("wb", buffering=0) as daemon:
        daemon.write(old)
        pull(client)
        copy_and_truncate(log)
        daemon.write(daemon_lines(0, 50))
    assert pull(client) == old + daemon_lines(0, 50)


@pytest.mark.parametrize("rotate", [rename("cuzk.log.1"), copy_and_truncate], ids=["rename", "copytruncate"])
@pytest.mark.parametrize("at_chunk", [0, 1, 2])
def test_rotation_in_the_middle_of_a_fetch(rig, client, monkeypatch, small_chunks, rotate, at_chunk):
    log = rig.write("cuzk.log", daemon_lines(0, 900))  # three chunks
    request_chunk, requests = chunks.request_chunk, []

    def rotate_first(*arguments):
        if len(requests) == at_chunk:
            rotate(log)
            rig.append("cuzk.log", daemon_lines(900, 1850))
        requests.append(arguments)
        return request_chunk(*arguments)

    monkeypatch.setattr(chunks, "request_chunk", rotate_first)
    assert pull(client) == daemon_lines(0, 1850)


@pytest.mark.parametrize("sessions", [1, 2])
def test_a_large_file_takes_a_second_session_where_there_is_one(start, client, small_chunks, sessions):
    rig = start(f"MaxSessions {sessions}")
    rig.write("cuzk.log", daemon_lines(0, 2000))
    assert pull(client) == daemon_lines(0, 2000)
    assert rig.log.count("Starting session") == sessions


def test_a_log_written_in_pieces_throughout(rig, client):
    content, done = daemon_lines(100, 3000), threading.Event()

    def write():
        for start in range(0, len(content), 173):
            rig.append("cuzk.log", content[start : start + 173])
            done.wait(0.0005)
        done.set()

    threading.Thread(target=write).start()
    while not done.is_set():
        pull(client)
    assert pull(client) == daemon_lines(0, 3000)


def test_a_glob_is_read_oldest_first(rig, client):
    for name, first, modified_s in (("b", 0, 1000), ("c d", 100, 2000), ("a", 200, 3000)):
        os.utime(rig.write(f"logs/{name}.log", daemon_lines(first, first + 100)), (modified_s, modified_s))
    rig.write("logs/b.log.txt", daemon_lines(900, 910))
    assert pull(client, path=f"{rig.home}/logs/*.log") == daemon_lines(0, 300)


def timed(hour, first):
    stamp = b"\x1b[2m2026-03-13T%02d:00:00.000001Z\x1b[0m  INFO cuzk_core::engine: pacer: status\n" % hour
    return stamp + daemon_lines(first, first + 100)


def test_since_starts_at_the_first_line_of_that_time(rig, client):
    os.utime(rig.write("cuzk.log.2", daemon_lines(900, 910)), (1000, 1000))
    rig.write("cuzk.log.1.gz", gzip.compress(timed(8, 0)))
    rig.write("cuzk.log", timed(9, 100) + timed(10, 200) + timed(11, 300))
    assert pull(client, "--since", "2026-03-13T11:30+02:00") == timed(10, 200) + timed(11, 300)
    rig.append("cuzk.log", timed(12, 400))
    assert pull(client, "--since", "2026-03-13T11:30+02:00") == timed(10, 200) + timed(11, 300) + timed(
        12, 400
    )


def test_since_says_when_it_has_nothing_to_go_by_or_leaves_nothing(rig, client):
    assert "no timestamps" in client.fetches("rig:cuzk.log", "--since", "1h").err
    rig.write("cuzk.log", timed(9, 0))
    assert "Give an earlier --since" in client.fails("rig:cuzk.log", "--since", "2026-03-14")


@pytest.mark.parametrize(
    "name",
    [
        "a b.log",
        'it\'s "x".log',
        "$(touch made).log",
        "`touch made`;touch made",
        "-n",
        "[1]*.log",
        "é\n\\.log",
    ],
)
def test_odd_paths_stay_text(rig, client, name):
    rig.write(name, daemon_lines(5, 9))
    on_host = names_in(rig.home)
    client.fetches(f"rig:{name}")
    (log,) = Path().glob("*.log.gz")
    assert saved(log) == daemon_lines(5, 9)
    assert "there is no" in client.fails(f"rig:{name}*-absent")
    assert names_in(rig.home) == on_host


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/no/such.log", "there is no /no/such.log"),
        ("2222", "write -p 2222"),
        ("~/folder", "not a plain file"),
        ("fifo", "not a plain file"),
        ("secret.log", "--sudo"),
        ("shut/cuzk.log", "--sudo"),
        ("folder/other.log", "has no prover's line"),
    ],
)
def test_a_bad_path_is_explained_and_leaves_no_file(rig, client, path, message):
    rig.write("folder/other.log", NOISE + b"\n")
    rig.write("secret.log", daemon_lines(0, 1)).chmod(0)
    rig.write("shut/cuzk.log", daemon_lines(0, 1)).parent.chmod(0)
    os.mkfifo(rig.home / "fifo")
    assert message in client.fails(f"rig:{path}")
    assert names_in(".") == []
