"""`check user@host`, which sees the process and the host's clock."""

import gzip
from datetime import datetime, timedelta

import pytest

from gapscope.remote.pull import discover
from gapscope.util.times import utc_now
from tests.adapters.bellperson import host as lotus
from tests.daemon import porep_jobs, simulate
from tests.helpers import run_main
from tests.remote.stand_ins import add_to_journal

SHARES_A_LOGIN = True


@pytest.fixture
def check(client):
    return lambda *words: run_main("check", *words, "-F", client.config, "--timeout", "60")


@pytest.mark.parametrize("target", ["miner@rig", "rig:~/odd.log"])
def test_a_killed_daemon_is_critical(rig, check, run_daemon, target):
    rig.write("odd.log", simulate(jobs=porep_jobs(1)).text.encode())
    kill = run_daemon(">>odd.log 2>&1")
    assert check(target).stdout.startswith("OK rig: ")
    kill()
    done = check(target, "--quiet")
    assert (done.returncode, done.stderr) == (2, ""), done.stdout
    assert done.stdout.startswith("CRITICAL rig: The prover is not running.")


def test_a_daemon_that_writes_to_a_deleted_file_is_not_ok(rig, check, run_daemon):
    log = rig.write("odd.log", text := simulate(jobs=porep_jobs(1)).text.encode())
    run_daemon(">>odd.log 2>&1")
    rig.write("odd.log.1.gz", gzip.compress(text))
    log.unlink()
    rig.write("odd.log", b"")
    assert check("rig:~/odd.log").stdout.startswith("UNKNOWN rig: Lines were lost: the prover writes to")


def test_a_start_up_error_survives_the_fetch(rig, check):
    opening = simulate(jobs=porep_jobs(1)).text.splitlines(keepends=True)[0]
    rig.write("odd.log", f"{opening}Error: failed to load config\n".encode())
    assert check("rig:~/odd.log").stdout.startswith(
        "CRITICAL rig: The prover could not start: failed to load"
    )


def test_a_log_of_nothing_but_a_start_up_error_is_sick(rig, check):
    rig.write("odd.log", b"Error: failed to load config\n")
    done = check("rig:~/odd.log")
    assert done.returncode == 3 and 'only "Error: failed to load config"' in done.stdout


@pytest.mark.parametrize(
    ("zone", "where", "hours", "state"),
    [
        (8, "file", 3, "CRITICAL"),
        (-7, "file", 0.12, "OK"),
        (-7, "rotated", 3, "CRITICAL"),
        (8, "in UTC", 0.12, "OK"),
        (8, "journal", 3, "CRITICAL"),
        (8, "journal", 0.12, "OK"),
    ],
)
def test_a_hang_shows_though_lotus_writes_on_in_another_zone(
    rig, check, run_daemon, monkeypatch, zone, where, hours, state
):
    monkeypatch.setattr(lotus, "START", utc_now() - timedelta(hours=hours, seconds=400))
    host = lotus.Host([lotus.Proof(0), lotus.Proof(400, hangs_in="fft")])
    lines, in_utc = (host.log(lotus_until=400 + hours * 3600, zone=z).splitlines(True) for z in (zone, 0))
    if where == "in UTC":
        lines = [own if ".go:" in own else utc for own, utc in zip(lines, in_utc, strict=True)]
    text = "".join(lines).encode()
    if where == "journal":
        times_s = [int(datetime.fromisoformat(f"{line[:19]}Z").timestamp()) for line in in_utc]
        add_to_journal(rig, text, times_s.__getitem__)
    elif where == "rotated":
        rig.write("worker.log.1.gz", gzip.compress("".join(lines[:-5]).encode()))
        text = "".join(lines[-5:]).encode()
    rig.write("worker.log", text)
    run_daemon(">>worker.log 2>&1", discover.OTHER_PROCESS_NAMES)
    done = check("miner@rig", "--unit=cuzk") if where == "journal" else check("rig:~/worker.log")
    assert done.stdout.startswith(f"{state} rig: "), done.stdout
