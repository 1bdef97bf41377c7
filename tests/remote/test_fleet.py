"""The command as a whole: several hosts, what it prints, and what it saves beside a log."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gapscope.cli.fetch import fetch_for_diagnosis
from gapscope.evidence.hostfacts import GpuFacts, facts_beside
from gapscope.remote.pull import facts
from gapscope.remote.request import Request, SshOptions
from tests.remote.logs import RECORDINGS, daemon_lines, names_in, saved
from tests.remote.stand_ins import NVIDIA_SMI, refusing_fields


def test_one_hosts_failure_does_not_stop_the_others(start, client):
    start(alias="a")
    start(alias="b", is_known=False)
    start(alias="c").write("cuzk.log", daemon_lines(5, 9))
    Path("hosts").write_text("# the farm\nb:cuzk.log\n\nc:cuzk.log  # new\nme:hunter2@a\na:cuzk.log\n")
    outcome = client.fetch("a:cuzk.log", "--hosts", "hosts", "-o", "my logs")
    assert outcome.code == 1
    assert (saved("my logs/a-cuzk.log.gz"), saved("my logs/c-cuzk.log.gz")) == (
        daemon_lines(0, 100),
        daemon_lines(5, 9),
    )
    assert outcome.out.endswith("Next: gapscope diagnose 'my logs/a-cuzk.log.gz' 'my logs/c-cuzk.log.gz'\n")
    assert "gapscope: b: the host key" in outcome.err
    assert "2 of 4 hosts failed" in outcome.err
    assert "hunter2" not in outcome.err


def test_hosts_run_side_by_side_with_progress(start, client):
    """Each host's nvidia-smi answers only once the other's has started."""
    a, b = start(alias="a"), start(alias="b")
    for server, other in ((a, b), (b, a)):
        server.stand_in(
            "nvidia-smi",
            f"touch ~/here; until [ -e {other.home}/here ]; do sleep 0.01; done; sleep 0.25{NVIDIA_SMI}",
        )
    outcome = client.on_terminal("a:cuzk.log", "b:cuzk.log", dialogue=[])
    assert outcome.out.count("RTX 4090") == 2
    assert "0 of 2 hosts done" in outcome.out


def test_facts_are_saved_beside_the_log(rig, client):
    rig.stand_in("nvidia-smi", NVIDIA_SMI)
    assert "1 x NVIDIA GeForce RTX 4090 (PCIe 4 x8)" in client.fetches("rig:cuzk.log").out
    found = facts_beside(Path("rig-cuzk.log.gz"))
    assert found.host == "rig"
    assert found.gpus == (
        GpuFacts(0, "NVIDIA GeForce RTX 4090", 24564, 4, 1, 16, 8, "GPU-8f3c", "00000000:3B:00.0"),
        GpuFacts(1, "GRID A100, 40C", 40960),
    )
    assert found.cpu_count == len(os.sched_getaffinity(0))
    assert found.ram_gib == pytest.approx(
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, abs=0.1
    )


@pytest.mark.parametrize(
    ("unknown", "generation_now"),
    [(["current"], 1), (["gpucurrent"], 1), (["current", "gpucurrent"], None)],
)
def test_a_field_that_the_driver_lacks_costs_only_that_fact(rig, client, unknown, generation_now):
    rig.stand_in(
        "nvidia-smi",
        f"""{refusing_fields(*(f"pcie.link.gen.{name}" for name in unknown))}
        case $1 in *gen.current* | *gen.gpucurrent*) now='1, ' ;; esac
        echo "0, GRID A100, 40C, 40960, 4, ${{now}}16, 8, GPU-8f3c, 00000000:3B:00.0"
        """,
    )
    client.fetches("rig:cuzk.log")
    assert facts_beside(Path("rig-cuzk.log.gz")).gpus == (
        GpuFacts(0, "GRID A100, 40C", 40960, 4, generation_now, 16, 8, "GPU-8f3c", "00000000:3B:00.0"),
    )


def test_a_host_without_nvidia_smi(rig, client):
    assert "no GPU seen" in client.fetches("rig:cuzk.log").out
    assert facts_beside(Path("rig-cuzk.log.gz")).gpus == ()


@pytest.mark.parametrize(
    "script",
    [
        "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18",
        f"echo 'Unable to determine the device handle for GPU1'; {NVIDIA_SMI.splitlines()[1]}; exit 15",
    ],
    ids=["no-driver", "one-card-gone"],
)
def test_a_broken_nvidia_smi_erases_no_facts(rig, client, script):
    rig.stand_in("nvidia-smi", NVIDIA_SMI)
    client.fetches("rig:cuzk.log")
    before = facts_beside(Path("rig-cuzk.log.gz"))
    rig.stand_in("nvidia-smi", script)
    assert f"nvidia-smi failed ({script.split(chr(39))[1]})" in client.fetches("rig:cuzk.log").err
    assert facts_beside(Path("rig-cuzk.log.gz")) == before
    rig.stand_in("nvidia-smi", NVIDIA_SMI.splitlines()[1])  # a card was taken out
    client.fetches("rig:cuzk.log")
    assert facts_beside(Path("rig-cuzk.log.gz")).gpus == before.gpus[:1]


def test_a_report_never_lands_on_the_log_just_fetched(rig, client):
    rig.write("cuzk.log", (RECORDINGS / "release-pinned.log").read_bytes())
    outcome = client.run("diagnose", "rig:~/cuzk.log", "-F", client.config, "-o", "rig-cuzk.log.gz")
    assert "one of the inputs" in outcome.err
    assert b"TIMELINE" in saved("rig-cuzk.log.gz")


def test_a_hung_nvidia_smi_does_not_cost_the_log(rig, client, monkeypatch):
    monkeypatch.setattr(facts, "_PATIENCE_S", 0.5)
    rig.stand_in("nvidia-smi", "sleep 2")
    assert "the log is saved, but not the facts" in client.fetches("rig:cuzk.log").err
    assert saved("rig-cuzk.log.gz") == daemon_lines(0, 100)


def test_text_from_a_host_cannot_drive_the_terminal(rig, client):
    rig.stand_in("nvidia-smi", r"printf '0, \033[2JCard, 1, 1, 1, 1, 1, 1, 1\n'")
    assert r"\x1b[2JCard" in client.fetches("rig:cuzk.log").out


def test_fetch_for_diagnosis_keeps_stdout_clear(rig, client, capsys):
    result = fetch_for_diagnosis(["rig:cuzk.log", "rig:absent"], Request(SshOptions(config=client.config)))
    assert result.paths == (Path("rig-cuzk.log.gz"),)
    ((host, reason),) = result.failures
    assert host == "rig" and reason.startswith("there is no absent")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no host was named"),
        (["--hosts", "absent"], "cannot read absent"),
        (["--hosts", os.devnull], "lists no host"),
        (["rig", "--since", "teatime"], "is not a time"),
        (["rig", "--sample", "2h"], "from 1s to 1h"),
        (["rig", "--unit=a", "--container=b"], "two different logs"),
        (["rig:/a.log", "--unit=a"], "two different logs"),
        (["rig:a", "rig:b", "-o", os.devnull], "Give -o a folder"),
        (["--", "-oProxyCommand=touch made"], "is not a host name"),
    ],
)
def test_bad_arguments(rig, client, arguments, message):
    assert message in client.fails(*arguments)
    assert "Connection from" not in rig.log
    assert names_in(".") == []


def test_the_command_line_starts_without_paramiko():
    check = "import sys, gapscope.cli.fetch; sys.exit('paramiko' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
