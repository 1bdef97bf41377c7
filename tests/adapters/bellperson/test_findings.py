"""Each finding, with the fault and without it."""

import re
from functools import cache

import pytest

from gapscope.render import verdict
from tests.adapters.bellperson.host import Host, Proof, window, winning
from tests.helpers import by_id, load_text, only_run

# id: the log with the fault, the log without, and words of its evidence or remedies
CASES = {
    "cpu-fallback": (Host([Proof(fault="fallback")]), Host([Proof()]), "5 FFTs failed"),
    "no-gpu": (Host([Proof(fault="no-card", error="no device here")]), Host([Proof()]), "no device here"),
    "no-gpu switched off": (
        Host([Proof(fault="switched-off")], "0.22.0"),
        Host([Proof()], supraseal=True),
        "even 0",
    ),
    "cpu-share": (Host([Proof()], cpu_share=0.5), Host([Proof()]), "50% of each multiexp"),
    "cpu-share old": (Host([Proof()], "0.14.2", cpu_share=0.25), Host([Proof()], "0.14.2"), "25%"),
    "preempted": (Host([Proof(), winning(200)]), Host([Proof(), winning(200)], "0.22.0"), "1 time"),
    "slow-kernel-setup": (Host([winning(0, setup=9)]), Host([Proof(), Proof(5)]), "9.0 s"),
    "slow-fft": (Host([Proof(fft=2000)]), Host([Proof(fft=300)]), "33.3 min"),
    "slow-fft in a crowd": (
        Host([Proof(0, fft=2000), Proof(5), Proof(9)]),
        Host([Proof(0, fft=800), Proof(5, fft=800), Proof(9, fft=800)]),
        "33.3 min",
    ),
    "cpu-fallback in a crowd": (
        Host([Proof(0, fault="fallback"), Proof(5), Proof(9)]),
        Host([Proof(0), Proof(5), Proof(9)]),
        "5 FFTs failed",
    ),
    "slow-storage opening": (Host([window(0, sector_open=400)]), Host([window(0)]), "files took 6.7 min"),
    "slow-cpu-steps": (Host([Proof(synthesis=3500)]), Host([Proof()]), "70.0 s"),
    "post-waited": (Host([Proof(), winning(200)], "0.22.0"), Host([Proof(), winning(500)]), "0.25 or later"),
    "post-waited window": (
        Host([window(0), winning(90)]),
        Host([window(0), winning(30)]),
        "while window-post-1",
    ),
    "late-winning-post": (Host([winning(0, vanilla=26)]), Host([winning(0)]), "vanilla proofs 26.0 s"),
    "late-window-post": (Host([window(0, synthesis=1000)]), Host([window(0)]), "synthesis 16.7 min"),
    "slow-storage": (Host([window(0, vanilla=400)]), Host([window(0)]), "6.7 min"),
    "parameters-reloaded": (
        Host([Proof(), Proof(400)], supraseal=True, children=True, load=40),
        Host([Proof(), Proof(400)], supraseal=True, load=40),
        "40.0 s each",
    ),
    "idle-in-synthesis": (Host([Proof(), Proof(320)]), Host([window(0), window(300)]), "two C2s at once"),
    "no-work": (Host([Proof(), Proof(900)]), Host([winning(0), winning(900)]), "no proof of this log"),
    "unused-gpu": (Host([Proof()], "0.14.2", cards=4), Host([Proof()], cards=4), "1 of 4 cards"),
}


@cache
def found_in(text):
    (run,) = load_text(text)._diagnosis.runs
    return {finding.id: finding for finding in run.findings.found}


@pytest.mark.parametrize("debug", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_a_finding_needs_its_fault(case, debug):
    (name, *_), (sick, sound, words) = case.split(), CASES[case]
    finding = found_in(sick.log(debug=debug))[name]
    assert words in " ".join([*finding.evidence, *(remedy.text for remedy in finding.remedies)])
    assert finding.remedies and finding.instances[0].line
    assert name not in found_in(sound.log(debug=debug))


def test_under_curio_the_remedies_are_curios():
    host = Host([Proof(), Proof(400)], supraseal=True, children=True, load=40)
    found = by_id(only_run(host.log("curio", debug=False))["findings"])
    assert "HARMONY_GPU_OVERPROVISION_FACTOR" in found["idle-in-synthesis"]["remedies"][0]["text"]
    assert "cuzk" in found["parameters-reloaded"]["remedies"][-1]["text"]


def test_the_opening_of_a_proof_rules_out_no_fallback():
    text = Host([Proof()]).log()
    assert "cpu-fallback" in by_id(only_run(text)["ruled_out"])
    assert "cpu-fallback" not in by_id(only_run(text[: text.index("GPU lock released")])["ruled_out"])


def advice_in(text):
    return " ".join(remedy.text for finding in found_in(text).values() for remedy in finding.remedies)


@pytest.mark.parametrize("fault", ["fallback", "no-card"])
@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("Cuda Error: OutOfMemory", "more memory"),
        ("GPUError: Device unknown!", "BELLMAN_CUSTOM_GPU"),
        ("Cuda Error: NoBinaryForGpu", "nvcc that knows this card"),
    ],
)
def test_a_fallbacks_remedy_follows_its_error(fault, error, words):
    advice = advice_in(Host([Proof(fault=fault, error=error)]).log())
    assert words in advice
    assert ("MAX_GPU_COLUMN" in advice) == ("Memory" in error)


def test_an_illegal_memory_access_is_no_lack_of_memory():
    advice = advice_in(
        Host([Proof(fault="fallback", error="an illegal memory access was encountered")]).log()
    )
    assert "Xid" in advice and "MAX_GPU_COLUMN" not in advice


@pytest.mark.parametrize("fault", ["panic", "killed", "fallback"])
def test_beside_a_lack_of_memory_no_more_proofs_are_advised(fault):
    sound = [Proof(400 * n) for n in range(1, 4)]
    assert "GPU_UTILIZATION=0.5" in advice_in(Host(sound).log())
    assert "GPU_UTILIZATION" not in advice_in(Host([Proof(0, fault=fault), *sound]).log())


def test_storage_is_ruled_out_only_where_its_time_is_logged():
    text = Host([window(0)]).log()
    assert "slow-storage" in by_id(only_run(text)["ruled_out"])
    for partial in (
        text[text.index("2026", text.index("read parameters")) :],
        Host([window(0, vanilla=0)]).log(),
    ):
        assert "slow-storage" not in by_id(only_run(partial)["ruled_out"])


@pytest.mark.parametrize(
    ("proof", "first", "last", "stage", "finding"),
    [
        (Proof(fft=2800), "seal_commit", "seal_commit_phase2: end", "FFT", "slow-fft"),
        (Proof(fft=2800), "FFT kernel inst", "available for Multiexp", "FFT", "slow-fft"),
        (Proof(fft=2800), "is being used", "lock released", "FFT", "slow-fft"),
        (Proof(setup=200), "proof timer", "FFT kernel inst", "kernel set-up", "slow-kernel-setup"),
        (Proof(synthesis=4000), "proof timer", "available for FFT", "CPU steps", "slow-cpu-steps"),
    ],
)
def test_the_verdict_of_a_paste_leads_with_the_slow_stage(proof, first, last, stage, finding):
    text = Host([proof]).log()
    text = text[text.rfind("\n", 0, text.index(first)) + 1 : text.index("\n", text.index(last)) + 1]
    (run,) = load_text(text)._diagnosis.runs
    assert re.search(rf"(stage is|stage of \S+) {stage}[:,]", verdict.headline(run))
    assert run.findings.found[0].id == finding
    assert "preparing a proof" not in " ".join(verdict.lead(run))
