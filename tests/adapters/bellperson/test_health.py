"""Every proof is accounted for: no sick host is OK, no healthy one alarms, and the commands agree."""

import json
import os
import random
from datetime import UTC

import pytest

from tests.adapters.bellperson.host import HANGS, START, Host, Proof, window, winning
from tests.helpers import by_id, incidents_in, only_run, run_main
from tests.watch.following import verdict, watch_briefly

FAILURES = ("error", "self-check", "panic", "faulty-sector")
FAULTS = ("none", "none", "none", "kill", "kills", *FAILURES, *HANGS)
HOUR = 3600


def simulated(fault, draw):
    """A host that seals and proves PoSts, and the moment up to which Lotus's own lines go on."""
    version = draw.choice(["0.14.2", "0.18.1", "0.22.0", "0.26.0"])
    supraseal = version == "0.26.0" and draw.random() < 0.5
    apart = draw.choice([240, 500])  # C2s overlap, or leave room
    proofs = [
        Proof(n * apart + draw.uniform(0, 60), synthesis=draw.uniform(80, 160), fft=draw.uniform(30, 60))
        for n in range(8)
    ]
    # PoSts come while the card is free, since one that waits is late, and that is rightly a warning.
    end = 8 * apart + 600
    proofs += [window(end), winning(end + 300), window(end + 400), Proof(end + 700), Proof(end + 1200)]
    victim, kills, until = draw.choice(proofs[4:8]), (), end + 1700
    if fault in ("faulty-sector", "sector_open", "vanilla"):
        victim = proofs[10]
    if fault in FAILURES:
        victim.fault = fault
        if victim.kind == "porep-c2":  # Lotus sends the sector again
            victim.sector = proofs[-2].sector = 99
    elif fault in HANGS:
        victim = proofs[0] if fault == "parameters" else victim
        victim.hangs_in, until = fault, until + 3 * HOUR
    elif fault == "kill":
        kills = (victim.at + draw.uniform(10, 250),)
    elif fault == "kills":
        proofs[-2:] = [Proof(end + 700 + 200 * n) for n in range(5)]
        kills = tuple(proof.at + draw.uniform(10, 190) for proof in proofs[-5:])
    return Host(proofs, version, supraseal, kills=kills), until


@pytest.mark.parametrize("unit", [None, "lotus-worker"])
@pytest.mark.parametrize(("seed", "fault"), list(enumerate(FAULTS)))
def test_health_follows_the_injected_fault(seed, fault, unit, tmp_path, own_cache):
    draw = random.Random(f"{seed} {unit}")
    host, until = simulated(fault, draw)
    text = host.log(debug=draw.random() < 0.5, unit=unit, lotus_until=until, zone=draw.choice([-7, 0, 8]))
    (log := tmp_path / "lotus.log").write_text(text)
    (checked,) = json.loads(run_main("check", log, "--now", "end", "--last", "2h", "--json").stdout)["hosts"]
    if fault == "none":
        assert checked["state"] == "ok", checked["sentence"]
    else:
        assert checked["state"] in (["critical"] if fault in (*HANGS, "kills") else ["warning", "critical"])
    (by_default,) = json.loads(run_main("check", log, "--now", "end", "--json").stdout)["hosts"]
    diagnosed = json.loads(run_main("diagnose", log, "--json").stdout)
    assert diagnosed["health"]["state"] == by_default["state"]
    os.utime(log, (end_s := START.replace(tzinfo=UTC).timestamp() + until, end_s))
    for _ in ("from the log", "from its bookmark"):
        state, problems, _ = verdict(watch_briefly([log], end_s).health)
        assert (state.name.lower(), problems) == (
            by_default["state"],
            [e["id"] for e in by_default["problems"]],
        )
    (run,) = diagnosed["runs"]
    finished = [bool(proof.truth["total"]) and not proof.fault for proof in host.proofs]
    assert [job["status"] == "complete" for job in run["jobs"]] == finished
    assert ("crash-loop" in by_id(run["findings"])) == (fault == "kills")


@pytest.mark.parametrize("debug", [True, False])
@pytest.mark.parametrize(
    ("proof", "words"),
    [
        (Proof(400, fault="self-check"), "own check"),
        (Proof(400, fault="panic"), "out of memory"),
        (window(400, fault="faulty-sector"), "sector 9"),
        (Proof(400, fault="killed"), "in hand"),
    ],
)
def test_a_failure_names_its_cause(proof, words, debug):
    run = only_run(Host([Proof(0), proof, Proof(800)]).log(debug=debug))
    assert [job["status"] for job in run["jobs"]] == ["complete", "failed", "complete"]
    assert words in by_id(run["findings"])["failed-proofs"]["evidence"][0]


@pytest.mark.parametrize(
    ("stranger", "unit"),
    [
        ("thread '<unnamed>' panicked at /cargo/fvm-4.0.0/src/call_manager.rs:7:1:", None),
        (
            "Mar 13 10:08:00 rig bench[9]: thread 'x' panicked at bellperson/src/lib.rs:7:",
            "lotus-worker",
        ),
        (
            "Mar 13 10:08:00 rig systemd[1]: lotus.service: Main process exited, code=exited, status=1",
            "lotus-worker",
        ),
    ],
)
def test_another_programs_end_is_not_the_provers(stranger, unit):
    text = Host([Proof(0), Proof(400, hangs_in="fft")]).log(unit=unit)
    run = only_run(text + stranger + "\n")
    assert [job["status"] for job in run["jobs"]] == ["complete", "cut"]
    assert run["incidents"] == []


def test_a_panic_that_every_proof_outlives_fails_none():
    text = Host([Proof(0)]).log()
    at = text.index("\n", text.index("proof timer")) + 1
    run = only_run(text[:at] + "thread 'x' panicked at bellperson/src/lib.rs:7:1:\n" + text[at:])
    assert ([job["status"] for job in run["jobs"]], run["incidents"]) == (["complete"], [])


def test_a_proof_whose_end_was_dropped_has_not_failed():
    text = Host([Proof(0, hangs_in="closing", sector=7), Proof(400, sector=7)]).log(debug=False)
    at = text.index("2026-03-13T10:06:40")
    dropped = text[:at] + "systemd-journald[1]: Suppressed 3 messages from lotus\n" + text[at:]
    assert [only_run(each)["jobs"][0]["status"] for each in (text, dropped)] == ["failed", "cut"]


def test_restarts_with_nothing_in_hand_fail_nothing():
    run = only_run(
        Host([Proof(400 * n) for n in range(5)], kills=(350, 750, 1150, 1550)).log(unit="lotus-worker")
    )
    assert ({job["status"] for job in run["jobs"]}, run["incidents"]) == ({"complete"}, [])


def test_a_stall_names_the_proof_that_holds_the_lock_and_its_stage():
    host = Host([Proof(0), Proof(31, hangs_in="fft")])
    (stall,) = incidents_in(host.log(lotus_until=3 * HOUR))
    assert "sector-501 is stuck" in stall.what
    assert "in its FFTs" in stall.details[0]
