"""`--since` keeps the lines that the daemon printed as it started."""

import gzip
import os

import pytest

from tests.remote.logs import daemon_lines, saved
from tests.remote.stand_ins import START_S, add_to_container, add_to_journal

SHARES_A_LOGIN = True
pytestmark = pytest.mark.usefixtures("without_facts")


def logged(hour, *messages):
    return b"".join(
        b"2026-03-13T%02d:00:00.000001Z  INFO cuzk_core::engine: %s\n" % (hour, text) for text in messages
    )


def start(hour):
    return logged(
        hour, b"cuzk-daemon starting", b"starting cuzk engine", b"initializing GPU workers num_gpus=1"
    )


BEFORE = start(1) + daemon_lines(0, 5) + start(2) + daemon_lines(5, 9)
LATER = logged(11, b"pacer: status") + daemon_lines(20, 30)


def pull(client, *target):
    client.fetches(*target, "--since", "2026-03-13T10:00", "-o", "out.log")
    return saved("out.log")


@pytest.mark.parametrize("is_rotated", [False, True])
def test_of_a_file(rig, client, is_rotated):
    rest = logged(9, b"pacer: status") + daemon_lines(10, 20) + LATER
    if is_rotated:
        os.utime(rig.write("cuzk.log.2.gz", gzip.compress(BEFORE)), (1000, 1000))
    rig.write("cuzk.log", rest if is_rotated else BEFORE + rest)
    assert pull(client, "rig:cuzk.log") == start(2) + LATER
    rig.append("cuzk.log", daemon_lines(30, 40))
    assert pull(client, "rig:cuzk.log") == start(2) + LATER + daemon_lines(30, 40)


@pytest.mark.parametrize(
    ("add", "option"), [(add_to_journal, "--unit=cuzk"), (add_to_container, "--container=prover")]
)
def test_of_a_stream(rig, client, add, option):
    add(rig, start(1) + daemon_lines(0, 5), START_S - 90)
    expected = add(rig, start(2), START_S - 60)
    add(rig, daemon_lines(5, 9), START_S - 30)
    assert "Give an earlier --since" in client.fails("rig", option, "--since", "2026-03-13T10:00")
    expected += add(rig, LATER, START_S + 3600)
    assert pull(client, "rig", option) == expected
    assert pull(client, "rig", option) == expected
