"""Interruptions, and files that are already there."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from gapscope.remote.pull import local_copy, record
from gapscope.remote.pull.local_copy import open_copy
from gapscope.remote.pull.record import Origin
from gapscope.util.errors import GapscopeError
from tests.remote.logs import daemon_lines, incompressible_lines, names_in, saved

SHARES_A_LOGIN = True
pytestmark = pytest.mark.usefixtures("without_facts")
FETCH = ("rig:cuzk.log", "-o", "out.log.gz")
NEW = incompressible_lines(2_000_000)  # two chunks, each about 0.6 MB packed


@pytest.fixture
def earlier_copy(rig, client, relay):
    """The bytes of a first fetch. Since then the log has grown, and the link has become faulty."""
    client.fetches(*FETCH)
    rig.append("cuzk.log", NEW)
    relay.downloaded_bytes, relay.limit_bytes = 0, 900_000
    return Path("out.log.gz").read_bytes()


def assert_resumes(client, relay, earlier_copy):
    assert Path("out.log.gz").read_bytes() == earlier_copy
    relay.downloaded_bytes, relay.limit_bytes = 0, None
    assert "2,000 new lines" in client.fetches(*FETCH).out
    assert saved("out.log.gz") == daemon_lines(0, 100) + NEW
    assert relay.downloaded_bytes < 800_000
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("fault", ["dropped", "stalled"])
def test_a_broken_link_leaves_the_copy_whole_and_resumes(client, relay, earlier_copy, fault):
    client.set("ServerAliveInterval 1", "ServerAliveCountMax 1")
    relay.stalls = fault == "stalled"
    assert fault in client.fails(*FETCH)
    assert_resumes(client, relay, earlier_copy)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_fetch_leaves_the_copy_whole_and_resumes(client, relay, earlier_copy, stop):
    relay.stalls = True
    with client.spawn(*FETCH, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            assert relay.limit_reached.wait(60)
            relay.limit_bytes = None
            assert "another fetch is writing" in client.fails(*FETCH)
        finally:
            process.send_signal(stop)
        assert b"Traceback" not in process.communicate(timeout=20)[1]
    assert process.returncode != 0
    assert_resumes(client, relay, earlier_copy)


def test_the_working_copy_of_an_interrupted_fetch_may_be_deleted(client, relay, earlier_copy):
    client.fails(*FETCH)
    Path(".out.log.gz.part").unlink()
    relay.limit_bytes = None
    client.fetches(*FETCH)
    assert saved("out.log.gz") == daemon_lines(0, 100) + NEW


@pytest.mark.parametrize("fatal_write", range(1, 5))
def test_a_crash_at_any_write_of_the_record_repeats_and_loses_nothing(tmp_path, monkeypatch, fatal_write):
    def fetch(last):
        with open_copy(
            tmp_path / "out.log", Origin("rig", "key", "log", None, False), may_rename=False
        ) as copy:
            copy.add_text(daemon_lines((copy.position_as(dict) or {"line": 0})["line"], last))
            copy.checkpoint({"line": last})
            copy.publish(b"TIMELINE,unfinished\n")

    def write(*arguments, **options):
        writes.append(arguments)
        if len(writes) >= fatal_write:
            raise GapscopeError("no space")
        real_write(*arguments, **options)

    fetch(10)
    real_write, writes = local_copy.write_record, []
    with monkeypatch.context() as patch, pytest.raises(GapscopeError):
        patch.setattr(local_copy, "write_record", write)
        fetch(20)
    fetch(30)
    assert saved(tmp_path / "out.log") == daemon_lines(0, 30) + b"TIMELINE,unfinished\n"


def test_a_deleted_log_is_fetched_afresh(rig, client):
    client.fetches(*FETCH)
    Path("out.log.gz").unlink()
    client.fetches(*FETCH)
    assert saved("out.log.gz") == daemon_lines(0, 100)


def test_a_strangers_file_is_never_touched(rig, client):
    Path("rig-cuzk.log.gz").write_text("mine")
    assert "Choose another -o" in client.fails("rig:cuzk.log", "-o", "rig-cuzk.log.gz")
    assert names_in(".") == ["rig-cuzk.log.gz"]
    assert "saved rig-cuzk-2.log.gz: 100 lines" in client.fetches("rig:cuzk.log").out
    assert "saved rig-cuzk-2.log.gz: nothing new" in client.fetches("rig:cuzk.log").out
    assert Path("rig-cuzk.log.gz").read_text() == "mine"


def test_a_copy_is_not_mixed_with_other_lines(rig, client):
    client.fetches(*FETCH)
    assert "holds cuzk.log on rig" in client.fails(*FETCH, "--all")
    with Path("out.log.gz").open("ab") as log:
        log.write(b"a note of mine")
    assert "was changed after it was fetched" in client.fails(*FETCH)


def test_another_machine_under_the_same_name_gets_its_own_copy(start, client):
    for last in (5, 9):
        client.config.write_text("")
        start().write("cuzk.log", daemon_lines(0, last))
        client.fetches("rig:cuzk.log")
    assert (saved("rig-cuzk.log.gz"), saved("rig-cuzk-2.log.gz")) == (daemon_lines(0, 5), daemon_lines(0, 9))
    assert "another host key" in client.fails("rig:cuzk.log", "-o", "rig-cuzk.log.gz")


def test_a_damaged_record_is_not_believed(rig, client):
    client.fetches(*FETCH)
    path = Path("out.log.gz.fetch.json")
    path.write_text(path.read_text().replace('"offset": ', '"offset": 1'))
    assert "is damaged" in client.fails(*FETCH)


def test_an_output_that_cannot_be_written(rig, client):
    Path("file").touch()
    os.mkfifo("fifo")
    assert "cannot write file/out.log" in client.fails("rig:cuzk.log", "-o", "file/out.log")
    assert "not a plain file" in client.fails("rig:cuzk.log", "-o", "fifo")


def test_a_record_of_the_wrong_shape_is_named(tmp_path):
    body = {"origin": {"host": 3}, "saved": None, "partial": None}
    stored = {"format": "gapscope-fetch", "version": 1, "crc": record._crc_of(body), **body}
    (tmp_path / "out.log.fetch.json").write_text(json.dumps(stored))
    with pytest.raises(GapscopeError, match=r"origin\.host is not text\. Delete it"):
        local_copy.LocalCopy(tmp_path / "out.log", Origin("rig", "key", "log", None, False))
