"""Whether the prover runs, and what else a fetch learns from its process."""

import os
import socket
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from gapscope.cli.fetch import fetch_for_diagnosis
from gapscope.evidence.hostfacts import facts_beside
from gapscope.remote.pull import discover
from gapscope.remote.request import Request, SshOptions
from tests.adapters.bellperson.host import Host, Proof
from tests.remote.logs import daemon_lines, saved
from tests.remote.stand_ins import add_to_container, add_to_journal

SHARES_A_LOGIN = True
LOG, CONFIG = Path("rig.log.gz"), Path("rig.log.gz.cuzk.toml")


@pytest.fixture
def status(rig, client):
    def status(target="rig", **request):
        result = fetch_for_diagnosis([target], Request(SshOptions(config=client.config), **request))
        assert not result.failures
        return result.statuses[result.paths[0]]

    return status


@pytest.mark.parametrize("target", ["rig", "rig:cuzk.log"])
def test_a_killed_daemons_log_is_still_found(rig, status, run_daemon, target):
    kill = run_daemon(">>cuzk.log 2>&1")
    assert status(target).is_running is True
    os.utime(rig.append("cuzk.log", daemon_lines(100, 110)), (0, time.time() - 600))
    kill()
    after = status(target)
    assert after.is_running is False and 599 <= after.log_age_s < 660
    assert abs((after.now.replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()) < 60
    assert [saved(log) for log in Path().glob("*.log.gz")] == [daemon_lines(0, 110)]


def test_another_prover_does_not_stand_in_for_a_killed_cuzk(rig, status, run_daemon):
    rig.write("worker.log", Host([Proof()]).log().encode())
    run_daemon(">>worker.log 2>&1", discover.OTHER_PROCESS_NAMES)
    kill = run_daemon(">>cuzk.log 2>&1")
    status()
    kill()
    assert status().is_running is False
    assert status("rig:worker.log").is_running is True


def test_a_missing_process_is_no_proof_of_death(rig, status, run_daemon):
    assert status("rig:cuzk.log").is_running is None  # the log may be a copy from another machine
    run_daemon(">>cuzk.log 2>&1", "renamed-prover")
    (rig.home / "usual").mkdir()
    (rig.home / "usual/cuzk-daemon.log").symlink_to("../cuzk.log")
    assert status().is_running is None
    rig.write("other.log", b"")
    run_daemon(">>other.log 2>&1")
    assert status("rig:cuzk.log").is_running is None


def test_a_unit_and_a_container_say_whether_they_run(rig, status):
    add_to_journal(rig, daemon_lines(0, 5), int(time.time()) - 600)
    add_to_container(rig, daemon_lines(0, 5))
    for state, expected in (("active", None), ("failed", False)):
        rig.stand_in("systemctl", f"echo {state}")
        assert (found := status(unit="cuzk")).is_running is expected and 599 <= found.log_age_s < 660
    for state, expected in ((b"true\n", None), (b"false\n", False)):
        rig.write("container-runs", state)
        assert status(container="prover").is_running is expected


@pytest.mark.parametrize("arguments", ["--config $PWD/my.toml", "--config=my.toml", ""])
def test_the_daemons_config_is_saved_for_the_user_alone(rig, client, run_daemon, arguments):
    rig.write("my.toml" if arguments else "default/cuzk.toml", text := b"# mine\r\n[gpus]\r\n")
    kill = run_daemon(">>cuzk.log 2>&1", arguments=arguments)
    assert client.fetches("rig").err == ""
    kill()
    assert "the prover is not running" in client.fetches("rig").out
    assert (CONFIG.read_bytes(), CONFIG.stat().st_mode & 0o777) == (text, 0o600)


def test_a_config_that_is_newer_unreadable_or_gone_is_named(rig, client, run_daemon):
    run_daemon(">>cuzk.log 2>&1", arguments="--config my.toml")
    os.utime(config := rig.write("my.toml", b"[gpus]\n"), (0, time.time() + 60))
    assert "changed after the daemon started" in client.fetches("rig").err
    config.chmod(0)
    assert "add --sudo" in client.fetches("rig").err
    config.unlink()
    assert "does not exist" in client.fetches("rig").err and not CONFIG.exists()


@pytest.mark.parametrize(
    "limits",
    [
        {"cpu.max": "50000 100000", "memory.max": 1 << 29},
        {
            "cpu/cpu.cfs_quota_us": 50000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 1 << 29,
        },
    ],
    ids=["cgroup-2", "cgroup-1"],
)
def test_a_containers_limits_are_its_cpus_and_ram(rig, client, run_daemon, limits):
    run_daemon(">>cuzk.log 2>&1")
    client.fetches("rig")
    assert facts_beside(LOG).cpu_count == len(os.sched_getaffinity(0)) and facts_beside(LOG).ram_gib > 0.5
    for name, limit in limits.items():
        rig.write(f"cgroup/{name}", f"{limit}\n".encode())
    client.fetches("rig")
    assert (facts_beside(LOG).cpu_count, facts_beside(LOG).ram_gib) == (1, 0.5)


def test_a_silent_host_is_given_up_at_the_time_limit(client):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        request = Request(SshOptions(silent.getsockname()[1], config=client.config), timeout_s=0.5)
        ((host, reason),) = fetch_for_diagnosis(["miner@127.0.0.1"], request).failures
    assert host == "miner@127.0.0.1" and reason.startswith("timed out after 0.5 s while connecting")


def test_a_fetch_that_timed_out_leaves_the_copy_free(rig, client, status):
    status("rig:cuzk.log")
    rig.stand_in("md5sum", "sleep 8")
    request = Request(SshOptions(config=client.config), timeout_s=2)
    assert "timed out" in fetch_for_diagnosis(["rig:cuzk.log"], request).failures[0].reason
    (rig.bin / "md5sum").unlink()
    status("rig:cuzk.log")
