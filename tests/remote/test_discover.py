import os
import shutil
import subprocess
import time
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

import pytest

from gapscope.evidence.hostfacts import facts_beside
from gapscope.logs import read_events
from gapscope.remote.pull import discover
from tests.adapters.bellperson.host import Host, Proof
from tests.logs.texts import PLAIN, content, is_stdout, joined
from tests.remote.logs import NOISE, daemon_lines, saved
from tests.remote.sshd import AS_ACCOUNT, GID, UID, need
from tests.remote.stand_ins import START_S, add_to_container, add_to_journal

SHARES_A_LOGIN = True


def test_a_usual_file_that_holds_daemon_lines(rig, client):
    rig.write("usual/cuzk-daemon.log.1", daemon_lines(0, 9))
    rig.write("usual/cuzk-daemon.log", b"")
    rig.write("usual/entrypoint.log", NOISE)
    outcome = client.fetches("rig")
    assert "rig: took usual/cuzk-daemon.log" in outcome.out
    assert outcome.out.endswith("Next: gapscope diagnose rig.log.gz\n")
    assert saved("rig.log.gz") == daemon_lines(0, 9)


def test_the_log_written_last_wins_and_the_others_are_named(rig, client):
    os.utime(rig.write("usual/cuzk-daemon.log", daemon_lines(0, 9)), (START_S - 60, START_S - 60))
    in_journal = add_to_journal(rig, daemon_lines(10, 19))
    outcome = client.fetches("rig")
    assert "took the journal of cuzk" in outcome.out
    assert "also found usual/cuzk-daemon.log" in outcome.err
    in_container = add_to_container(rig, daemon_lines(20, 29), START_S + 60)
    add_to_container(rig, NOISE, START_S + 120, name="database")
    assert "took the container prover" in client.fetches("rig").out
    assert (saved("rig.log.gz"), saved("rig-2.log.gz")) == (in_journal, in_container)


def test_a_running_lotus_is_taken_unless_cuzk_runs_too(rig, client, run_daemon):
    proof = Host([Proof()]).log().encode()
    rig.write("worker.log", NOISE + proof)
    rig.write("cuzk.log", daemon_lines(0, 9))
    rig.write("usual/cuzk-daemon.log", daemon_lines(0, 9))
    run_daemon(">>worker.log 2>&1", discover.OTHER_PROCESS_NAMES)
    assert f"took {rig.home}/worker.log\n" in client.fetches("rig").out
    assert saved("rig.log.gz") == proof
    run_daemon(">>cuzk.log 2>&1")
    os.utime(rig.home / "cuzk.log", (START_S, START_S))
    assert f"took {rig.home}/cuzk.log\n" in client.fetches("rig").out


def test_the_journal_of_another_provers_unit(rig, client):
    in_journal = add_to_journal(rig, Host([Proof()], supraseal=True).log("curio").encode(), unit="curio")
    assert "took the journal of curio" in client.fetches("rig").out
    assert saved("rig.log.gz") == in_journal


@pytest.mark.parametrize("redirections", [">>cuzk.log 2>&1", "2>&1 | tee -a cuzk.log"])
def test_a_running_daemons_output_wins(rig, client, run_daemon, redirections):
    run_daemon(redirections)
    rig.write("usual/cuzk-daemon.log", daemon_lines(500, 509))
    assert f"took {rig.home}/cuzk.log\n" in client.fetches("rig").out
    assert saved("rig.log.gz") == daemon_lines(0, 100)


@pytest.mark.parametrize("is_deleted", [False, True], ids=["rotated", "deleted"])
def test_a_daemon_is_followed_when_its_file_loses_its_name(rig, client, run_daemon, is_deleted):
    run_daemon(">>cuzk.log 2>&1")
    client.fetches("rig")
    log = rig.append("cuzk.log", daemon_lines(100, 110))
    log.unlink() if is_deleted else log.rename(f"{log}.1")
    client.fetches("rig")
    assert saved("rig.log.gz") == daemon_lines(0, 110)


def test_stdout_and_stderr_in_two_files_are_read_as_one_log(rig, client, run_daemon):
    for name in ("out.log", "err.log"):
        rig.write(name, b"")
    run_daemon(">>out.log 2>>err.log")
    for part in (PLAIN[:300], PLAIN[300:]):
        rig.append("out.log", joined(filter(is_stdout, part)))
        rig.append("err.log", joined(filterfalse(is_stdout, part)))
        assert client.fetches("rig").err == ""
    apart = read_events([rig.home / "out.log", rig.home / "err.log"])
    assert content(read_events([Path("rig.log.gz")])).equals(content(apart))


def test_curios_proofs_are_found_behind_much_else_in_its_journal(rig, client):
    proof = add_to_journal(rig, Host([Proof()]).log().encode(), unit="curio")
    add_to_journal(rig, NOISE * 2500, unit="curio")
    assert "took the journal of curio" in client.fetches("rig").out
    assert saved("rig.log.gz") == proof


def test_nothing_found_says_where_it_looked_and_what_was_in_the_way(rig, client, run_daemon):
    run_daemon(">/dev/null 2>&1")
    rig.write("usual/entrypoint.log", daemon_lines(0, 9)).chmod(0)
    rig.stand_in("docker", "echo 'permission denied while trying to connect' >&2; exit 1")
    error = client.fails("rig")
    for words in (
        "usual/cuzk-daemon.log",
        "writes to /dev/null",
        "may not read",
        "may not ask Docker",
        "--sudo",
    ):
        assert words in error


def test_the_daemons_choice_of_gpus_is_saved_and_outlasts_it(rig, client, run_daemon, monkeypatch):
    def settings():
        client.fetches("rig:cuzk.log")
        facts = facts_beside(Path("rig-cuzk.log.gz"))
        return facts.has_daemon_environment, facts.cuda_visible_devices, facts.cuda_device_order

    assert settings() == (False, None, None)
    run_daemon(">>cuzk.log 2>&1", CUDA_VISIBLE_DEVICES="2,GPU-8f3c", TOKEN="hunter2")
    assert settings() == (True, "2,GPU-8f3c", None)
    assert "hunter2" not in Path("rig-cuzk.log.gz.host.json").read_text()
    monkeypatch.setattr(discover, "PROCESS_NAMES", "no-such-daemon")
    assert settings() == (True, "2,GPU-8f3c", None)


TRACING = b"2026-03-13T10:00:00.000001Z  INFO cuzk_daemon: cuzk-daemon starting\n"


def has_last_line(logs):
    with suppress(FileNotFoundError):  # it is being rotated
        return any(b"TIMELINE,99," in log.read_bytes() for log in logs)


@pytest.mark.parametrize(
    ("settings", "taken"),
    [
        ("redirect_stderr=true\nstdout_logfile=prover.log\nstdout_logfile_maxbytes=3000", ["prover.log"]),
        ("stdout_logfile=a.log\nstderr_logfile=b.log", ["a.log", "b.log"]),
        ("", ["cuzk_gpu-stdout---supervisor-", "cuzk_gpu-stderr---supervisor-"]),
    ],
    ids=["one-rotated-file", "two-files", "automatic-names"],
)
def test_a_daemon_under_supervisord(rig, client, cleanup, settings, taken):
    shutil.copy("/bin/sh", daemon := rig.bin / discover.PROCESS_NAMES)
    rig.write("says", TRACING)
    rig.write("wrapper", f"{daemon} -c 'cat says; cat cuzk.log >&2; read never'; true".encode())
    rig.write(
        "supervisord.conf",
        f"[supervisord]\nnodaemon=true\nsilent=true\nchildlogdir={rig.home}\n"
        "[program:curio]\ncommand=sh -c 'echo asking cuzk_gpu; read never'\n"
        f"[program:cuzk_gpu]\ncommand=sh wrapper\nkillasgroup=true\nstopasgroup=true\n{settings}\n".encode(),
    )
    words = [need("supervisord", "supervisor"), "-c", "supervisord.conf"]
    process = subprocess.Popen(words, cwd=rig.home, env={"PATH": os.defpath}, **AS_ACCOUNT)
    cleanup.enter_context(process)
    cleanup.callback(process.terminate)
    while not has_last_line(rig.home.glob(f"{taken[-1]}*")):
        assert process.poll() is None
        time.sleep(0.05)
    outcome = client.fetches("rig")
    assert all(f"{rig.home}/{name}" in outcome.out for name in taken)
    assert "also found" not in outcome.err
    assert sorted(saved("rig.log.gz").splitlines()) == sorted((TRACING + daemon_lines(0, 100)).splitlines())


PM2 = """
import socket, subprocess, sys
logs = [open(name, "a") for name in ("pm2.log", "cuzk-out.log", "cuzk-error.log", "other-out.log")]
(out, their_out), (error, their_error) = socket.socketpair(), socket.socketpair()
daemon = subprocess.Popen([sys.argv[1], "-c", "echo; read never"], stdout=their_out, stderr=their_error)
out.recv(1)
print(flush=True)
daemon.wait()
"""


def test_a_daemon_under_pm2_which_reads_sockets_not_pipes(rig, client, cleanup):
    shutil.copy("/bin/sh", daemon := rig.bin / discover.PROCESS_NAMES)
    for name, text in (("cuzk-out.log", b""), ("cuzk-error.log", daemon_lines(0, 9))):
        os.chown(rig.write(name, text), UID, GID)
    words, pipes = [need("python3"), "-c", PM2, daemon], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    cleanup.enter_context(subprocess.Popen(words, cwd=rig.home, **pipes, **AS_ACCOUNT)).stdout.readline()
    assert f"took {rig.home}/cuzk-out.log and {rig.home}/cuzk-error.log\n" in client.fetches("rig").out
    assert saved("rig.log.gz") == daemon_lines(0, 9)
