"""Rotations that cut a line, use other names or move the log to another folder."""

import gzip
import os
import subprocess

import pytest

from gapscope.remote.pull.logrotate import old_folders
from tests.remote.logs import NOISE, daemon_lines, saved
from tests.remote.sshd import AS_ACCOUNT, GID, UID, need

SHARES_A_LOGIN = True
pytestmark = pytest.mark.usefixtures("without_facts")
TEXT = daemon_lines(0, 300)


def pull(client, *options, said=""):
    """Any note fails the test, unless it is the one expected."""
    error = client.fetches("rig:cuzk.log", "-o", "out.log", *options).err
    assert said in error if said else not error
    return saved("out.log")


@pytest.fixture
def logrotate(rig):
    def logrotate(*settings, config="logrotate.conf"):
        for path in (rig.home / "cuzk.log", *rig.home.glob("*/")):
            os.chown(path, UID, GID)
        rig.write(config, "\n".join([f"{rig.home}/*.log {{", "rotate 5", *settings, "}\n"]).encode())
        words = [need("logrotate"), "--force", "--state", "state", config]
        subprocess.run(words, cwd=rig.home, check=True, **AS_ACCOUNT)

    return logrotate


@pytest.mark.parametrize(
    "cuts",
    [(len(daemon_lines(0, 100)) - 3, 14000), (len(daemon_lines(0, 100)) + 4, len(daemon_lines(0, 100)) + 30)],
    ids=["in-a-number", "three-files-in-a-line"],
)
@pytest.mark.parametrize("is_watched", [False, True], ids=["fetched-at-the-end", "fetched-throughout"])
def test_a_line_cut_by_a_rotation_is_saved_whole(rig, client, logrotate, cuts, is_watched):
    for start, end in zip((0, *cuts), cuts, strict=False):
        rig.write("cuzk.log", TEXT[start:end])
        if is_watched:
            assert TEXT.startswith(pull(client))
        logrotate("create", "compress", "delaycompress")
    rig.write("cuzk.log", TEXT[cuts[-1] :])
    assert pull(client) == TEXT
    assert pull(client) == TEXT


@pytest.mark.parametrize("copied_bytes", [30, 3000, 5000, 9000])
def test_a_fetch_while_copytruncate_is_copying(rig, client, copied_bytes):
    pull(client)
    log = rig.write("cuzk.log", daemon_lines(0, 200))
    rig.write("cuzk.log.1", TEXT[:copied_bytes])
    assert pull(client) == daemon_lines(0, 200)
    rig.write("cuzk.log.1", daemon_lines(0, 210))
    log.write_bytes(daemon_lines(210, 300))
    assert pull(client) == TEXT


def test_a_line_whose_end_was_lost_is_left_out_and_quoted_once(rig, client, logrotate):
    rig.append("cuzk.log", b"CUZK_TIMING: gpu_tid=0 ntt_msm_h_ms=2")
    pull(client)
    logrotate("copytruncate")
    rig.append("cuzk.log", daemon_lines(100, 300))
    assert pull(client, said="left out the piece: CUZK_TIMING: gpu_tid=0 ntt_msm_h_ms=2\n") == TEXT
    assert pull(client) == TEXT


@pytest.mark.parametrize(
    ("settings", "config"),
    [
        (["extension .log", "compress"], "logrotate.conf"),
        (["olddir kept", "createolddir", "compress"], "logrotate.conf"),
        (["olddir kept", "createolddir", "compress", "copytruncate"], "a-config-that-is-not-found"),
    ],
    ids=["extension", "olddir", "unknown-olddir"],
)
def test_two_turns_of_logrotate_between_fetches(rig, client, logrotate, settings, config):
    pull(client)
    for first in (100, 150):
        rig.append("cuzk.log", daemon_lines(first, first + 50))
        logrotate(*settings, config=config)
    rig.append("cuzk.log", daemon_lines(200, 300))
    assert pull(client) == TEXT
    assert pull(client) == TEXT


def test_a_first_fetch_takes_the_olddir_but_no_other_log(rig, client, logrotate):
    logrotate("olddir kept", "createolddir", "dateext", config="logrotate.d/cuzk")
    rig.write("cuzk.log", daemon_lines(100, 300))
    for name in ("cuzk-1.log", "gpu1/cuzk.log.1", "old/cuzk.log", "old/cuzk.log.1"):
        rig.write(name, daemon_lines(900, 910))
    assert pull(client) == TEXT


@pytest.mark.parametrize("name", ["cuzk-old.log.gz", "cuzk_before_upgrade.gz"])
def test_a_log_packed_away_by_hand(rig, client, name):
    pull(client)
    rig.write(name, gzip.compress(daemon_lines(0, 200)))
    rig.write("cuzk.log", daemon_lines(200, 300))
    assert pull(client) == TEXT
    assert pull(client) == TEXT


def test_a_rotation_that_turns_up_late_or_is_unreadable_is_named(rig, client):
    rig.write("cuzk.log", daemon_lines(100, 300))
    late = rig.write("cuzk.1.log", daemon_lines(0, 100))
    late.chmod(0)
    pull(client, said="left out ./cuzk.1.log, which this user may not read")
    late.chmod(0o644)
    assert pull(client, said="was added after them") == daemon_lines(100, 300) + daemon_lines(0, 100)


def test_since_does_not_cut_the_start_of_a_later_file(rig, client):
    stamp = b"2026-03-13T10:00:00.000001Z  INFO cuzk_daemon: cuzk-daemon starting\n"
    rig.write("cuzk.log.1", NOISE + stamp)
    rig.append("cuzk.log", stamp)
    assert pull(client, "--since", "2026-03-13") == stamp + daemon_lines(0, 100) + stamp


def test_only_the_logs_own_olddir_counts():
    config = (
        'olddir /all\n/var/a.log\n"/var/my logs/*.log" {\n  olddir "../x"\n}\n/var/b.log {\n # olddir no\n}\n'
    )
    firsts = [old_folders(log, config)[0] for log in ("/var/my logs/c.log", "/var/b.log")]
    assert firsts == ["/var/my logs/../x", "/all"]
