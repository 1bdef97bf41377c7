"""`fetch --sample`, against a stand-in for nvidia-smi that prints what a real one did."""

import json
import re
from pathlib import Path

import pytest

from gapscope.evidence.samples.reading import samples_beside
from gapscope.remote.pull import samples
from tests.remote.logs import RECORDINGS, daemon_lines, names_in, saved
from tests.remote.stand_ins import refusing_fields

SHARES_A_LOGIN = True
QUERY = b"""\
timestamp, index, utilization.gpu [%], power.draw [W], clocks_event_reasons.active, uuid, pci.bus_id
2026/12/25 11:39:10.488, 0, 0 %, 70.29 W, 0x0000000000000001, GPU-8f3c, 00000000:3B:00.0
2026/12/25 11:39:10.601, 0, 0 %, 70.31 W, 0x0000000000000001, GPU-8f3c, 00000000:3B:00.0
"""
DMON = b"""\
#Date        Time         gpu    pwr  gtemp  mtemp     sm    mem  rxpci  txpci
#YYYYMMDD    HH:MM:SS     Idx      W      C      C      %      %   MB/s   MB/s
 20261225    11:39:10       0     70     32     33      0      0      0      0\x20
"""
FETCH = ("rig:cuzk.log", "-o", "out.log", "--sample", "1s")


def install(rig, refused="none", then="exit", unknown=()):
    """It refuses `unknown` fields and commands that match `refused`, and runs `then` in place of looping."""
    rig.write("query", QUERY)
    rig.write("dmon", DMON)
    (rig.bin / "asked").mkdir()
    (rig.bin / "asked").chmod(0o777)
    rig.stand_in(
        "nvidia-smi",
        f"""{refusing_fields(*unknown)}
        case "$*" in
        {refused}) echo 'Invalid option'; exit 2 ;;
        *-lms*) echo "$TZ $*" >>{rig.bin}/asked/list; cat query; {then} ;;
        *"-c 1") cat dmon ;;
        dmon*) echo "$TZ $*" >>{rig.bin}/asked/list; cat dmon; {then} ;;
        *timestamp*) cat query ;;
        esac""",
    )


def taken():
    return {path.name: path.read_bytes() for path in Path("out.log.samples").iterdir()}


def test_samples_are_saved_as_printed_and_then_the_log_is_fetched(rig, client):
    install(rig, then="echo 'TIMELINE,meanwhile' >>cuzk.log; printf half; exec sleep 60")
    (rig.home / "cuzk.log").chmod(0o666)
    on_host = names_in(rig.home)
    outcome = client.fetches(*FETCH)
    start = re.search(r"out.log.samples/(\d{8}T\d{6}Z).smi.csv and \1.dmon.txt: 2 GPU samples", outcome.out)[
        1
    ]
    assert taken() == {f"{start}.smi.csv": QUERY, f"{start}.dmon.txt": DMON}
    assert saved("out.log") == daemon_lines(0, 100) + b"TIMELINE,meanwhile\n" * 2
    assert names_in(rig.home) == on_host
    query, dmon = sorted((rig.bin / "asked/list").read_text().splitlines())
    assert re.fullmatch(
        r"UTC --query-gpu=timestamp,\S*instant\S*,uuid,pci.bus_id --format=csv -lms 200", query
    )
    assert dmon == "UTC dmon -s put --gpm-metrics 2,20,21 -o DT"


def test_earlier_samples_are_never_overwritten(rig, client):
    install(rig)
    rig.stand_in("date", 'echo "$1" | sed "s/+//; s/%s/1798203600/"')
    for _ in range(2):
        client.fetches(*FETCH)
    stems = ("20261225T130000Z", "20261225T130001Z")
    assert sorted(taken()) == [stem + suffix for stem in stems for suffix in (".dmon.txt", ".smi.csv")]


@pytest.mark.parametrize(
    ("unknown", "replaced"),
    [
        (["pcie.link.gen.current"], {}),
        (["pcie.link.gen.current", "pcie.link.gen.gpucurrent"], {"pcie.link.gen.gpucurrent,": ""}),
        (
            ["pcie.link.gen.gpucurrent", "power.draw.instant", "clocks_event_reasons.active"],
            {"gpucurrent": "current", "power.draw.instant,": "", "clocks_event": "clocks_throttle"},
        ),
    ],
)
def test_a_field_that_the_driver_lacks_costs_only_that_field(rig, client, unknown, replaced):
    install(rig, unknown=unknown)
    assert "2 GPU samples" in client.fetches(*FETCH).out
    expected = ",".join(samples._FIELDS)
    for best, known in replaced.items():
        expected = expected.replace(best, known)
    assert f"--query-gpu={expected} " in (rig.bin / "asked/list").read_text()


@pytest.mark.parametrize(("refused", "kept"), [("*gpm*", [DMON, QUERY]), ("dmon*", [QUERY])])
def test_an_older_driver_gives_what_it_can(rig, client, refused, kept):
    install(rig, refused)
    assert ("no PCIe rates" in client.fetches(*FETCH).err) == (DMON not in kept)
    assert sorted(taken().values()) == kept


def test_the_log_is_fetched_where_nvidia_smi_is_missing_or_hangs(rig, client, monkeypatch):
    assert "took no GPU samples: nvidia-smi does not work" in client.fetches(*FETCH).err
    assert not Path("out.log.samples").exists()
    monkeypatch.setattr(samples, "_OVERRUN_S", 1)
    install(rig, then="trap '' TERM; while [ -e query ]; do sleep 0.1; done")
    rig.append("cuzk.log", daemon_lines(100, 110))
    assert "sampling stopped early" in client.fetches(*FETCH).err
    assert saved("out.log") == daemon_lines(0, 110)
    assert QUERY in taken().values()


def test_a_folder_with_samples_diagnoses_as_one_host(start, client):
    rig = start("MaxSessions 1")
    install(rig)
    rig.write("cuzk.log", (RECORDINGS / "release-pinned.log").read_bytes())
    client.fetches("rig:cuzk.log", "-o", "farm/", "--sample", "1")
    assert len(samples_beside(Path("farm/rig-cuzk.log.gz"))) == 2
    answer = json.loads(client.run("diagnose", "farm", "--json").out)
    assert ([run["calls"] for run in answer["runs"]], answer["host"]["host"]) == ([30], "rig")
