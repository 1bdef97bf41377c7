"""What release 0.1.0 stored in fixtures/released/fetch still opens, and its fetches go on."""

import shutil
from pathlib import Path

import pytest

from gapscope.evidence.hostfacts import GpuFacts, facts_beside
from gapscope.remote.pull.record import Location, read_record
from tests.helpers import ROOT
from tests.remote.logs import daemon_lines, saved
from tests.remote.stand_ins import START_S, add_to_container, add_to_journal

RELEASED = ROOT / "fixtures" / "released" / "fetch"
HOST_KEY_SEED = bytes(32)  # a copy is added to only from the same host key


@pytest.fixture
def rig(new_server, client):
    client.add(rig := new_server(HOST_KEY_SEED).start())
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    return rig


def test_host_facts_open():
    facts = facts_beside(RELEASED / "file.log.gz")
    assert facts.gpus == (GpuFacts(0, "NVIDIA GeForce RTX 4090", 24564, 4, 1, 16, 8),)
    assert (facts.host, facts.has_daemon_environment) == ("rig", False)


@pytest.mark.parametrize(
    ("name", "location"),
    [
        ("file.log.gz", Location("files", ("cuzk.log",))),
        ("journal.log", Location("journal", ("cuzk",))),
        ("container.log", Location("container", ("prover",))),
    ],
)
def test_a_record_of_version_1_says_where_its_log_lies(name, location):
    assert read_record(RELEASED / f"{name}.fetch.json").origin.location == location


def test_a_truncation_since_the_release_is_noticed(rig, client):
    rig.write("cuzk.log", daemon_lines(150, 200))
    assert "truncated" in client.fetches("rig:cuzk.log", "-o", "file.log.gz").err


def test_a_fetch_of_a_file_goes_on_from_an_unfinished_line(rig, client):
    assert saved("file.log.gz") == daemon_lines(0, 101)[:-30] + b"\n"
    rig.write("cuzk.log.1", daemon_lines(0, 150))
    rig.write("cuzk.log", daemon_lines(150, 200))
    assert "100 new lines" in client.fetches("rig:cuzk.log", "-o", "file.log.gz").out
    assert saved("file.log.gz") == daemon_lines(0, 200)


@pytest.mark.parametrize(
    ("add", "option", "name"),
    [
        (add_to_journal, "--unit=cuzk", "journal.log"),
        (add_to_container, "--container=prover", "container.log"),
    ],
)
def test_a_fetch_of_a_stream_goes_on(rig, client, add, option, name):
    add(rig, daemon_lines(0, 5), lambda number: START_S + number)
    expected = Path(name).read_bytes() + add(rig, daemon_lines(5, 9), START_S + 60)
    assert client.fetches("rig", option, "-o", name).err == ""
    assert saved(name) == expected
