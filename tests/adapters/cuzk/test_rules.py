"""Each rule fires on its fault, and stays quiet without it."""

from functools import cache

import pytest

from gapscope.analysis.window import Selection
from tests.daemon import DIALECTS, Job, porep_jobs, simulate
from tests.helpers import NAMES, PROVER_RUNS, by_id, only_run
from tests.whatif.runs import analysed, recorded, simulated, unranked

WARM = Selection(skip_warmup=True)
LONG = {"jobs": porep_jobs(6)}


@cache
def found_in(text, selection=None):
    return {finding.id: finding for finding in unranked(analysed(text, selection=selection)).found}


def some_unpinned(call):
    return call.partition % 3 > 0


@pytest.mark.parametrize(
    ("rule", "cause", "fault", "fix"),
    [
        ("pageable-upload", "h2d_vectors", {"dialect": "ntt-detail"}, {"dialect": "lock-timed"}),
        ("pool-fallback", "h2d_vectors", {"pinned": some_unpinned}, {"pinned": True}),
        ("pinning-every-call", "handoff", {"dialect": "split", "workers": 1, "prep": 3000}, {"workers": 2}),
        ("barrier-wait", "barrier_wait", {"workers": 1, "prep": 2500}, {"prep": 800}),
        (
            "b-g2-critical-path",
            "cpu_msm",
            {"dialect": "narrow-lock", "workers": 1, "b_g2": 5000},
            {"workers": 3},
        ),
        ("whole-call-lock", "cpu_msm", {"dialect": "whole-lock", "b_g2": 5000}, {"dialect": "narrow-lock"}),
        ("tracker-lock", "handoff", {"workers": 1, "tracker": 400}, {"tracker": 0}),
        ("handoff", "handoff", {"workers": 1, "free": 600}, {"workers": 2}),
        ("host-work-under-lock", "lock_overhead", {"tail": lambda rng, _: rng.choice([80, 900])}, None),
        ("srs-streaming", "h2d_points", {}, None),
        ("starved-synthesis", "starved", {"slots": 2}, {"slots": 8}),
        ("starved-pacer", "starved", {"dispatch_gap": 5000}, {"dispatch_gap": 500}),
        ("starved-memory-budget", "starved", {"budget": 2}, {"budget": 12}),
        (
            "starved-srs-load",
            "starved",
            {"srs_load": 40_000, "jobs": porep_jobs(3, 120_000)},
            {"srs_load": 0},
        ),
        ("no-work", "no_work", {"jobs": porep_jobs(4, 100_000)}, {"jobs": porep_jobs(4)}),
        ("unused-gpu", None, {"gpus": 2, "idle_gpus": (1,)}, {"idle_gpus": ()}),
        (
            "failed-proofs",
            None,
            {"jobs": [*porep_jobs(3), Job("porep-1-9", fails_at=2)]},
            {"jobs": porep_jobs(4)},
        ),
    ],
)
def test_a_fault_is_found_and_its_fix_clears_it(rule, cause, fault, fix):
    daemon = simulate(**LONG | fault)
    finding = found_in(daemon.text, WARM)[rule]
    assert finding.cause == cause
    assert finding.evidence
    assert finding.remedies
    assert finding.instances or rule == "unused-gpu"
    for instance in finding.instances:
        assert any(
            mark in daemon.lines[instance.line - 1]
            for mark in ("CUZK_", "TIMING", "TIMELINE", "ERROR", "panicked")
        )
    if fix:
        assert rule not in found_in(simulate(**LONG | fault | fix).text, WARM)


def test_starvation_has_one_reason_at_a_time():
    for reason, fault in (
        ("synthesis", {"slots": 2}),
        ("pacer", {"dispatch_gap": 5000}),
        ("memory-budget", {"budget": 2}),
    ):
        found = [f.id for f in found_in(simulate(**fault).text).values() if f.cause == "starved"]
        assert found[0] == f"starved-{reason}"


def test_the_first_unpinned_syntheses_are_a_cold_start_and_no_fallback():
    run = only_run(simulate().text)
    assert "16 partitions" in by_id(run["findings"])["cold-start"]["evidence"][0]
    assert "pool-fallback" in by_id(run["ruled_out"])
    assert "pageable-upload" not in by_id(run["findings"])


@pytest.mark.parametrize("contended", [True, False])
def test_an_upload_that_swings_with_synthesis(contended):
    def upload_ms(rng, call):
        return 1900 + (500 * call.daemon.synthesising if contended else rng.uniform(0, 3000))

    jobs = porep_jobs(8, every_ms=45_000)
    run = simulated(dialect="ntt-detail", pageable_upload=upload_ms, synth=20_000, jitter=0.6, jobs=jobs)
    findings = unranked(run)
    assert "memory-contention" in [each.id for each in (findings.found if contended else findings.ruled_out)]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_remedies_name_only_settings_that_the_dialect_has(dialect):
    run = simulated(dialect=dialect, workers=1, slots=1, prep=4000, b_g2=4000, jobs=porep_jobs(3))
    unranked_and_ranked = [*run.adapter.findings(run.analysis).found, *run.findings.found]
    remedies = [remedy for finding in unranked_and_ranked for remedy in finding.remedies]
    settings = " ".join(each.text for each in remedies if each.takes == "setting")
    assert ("gpu_workers_per_device" in settings) == (dialect != "whole-lock")
    assert ("max_parallel_synthesis" in settings) == (dialect == "lock-timed")
    assert ("partition_workers" in settings) == (dialect != "lock-timed")


@pytest.mark.parametrize("name", NAMES)
def test_findings_go_by_the_time_that_their_cause_loses(name):
    run = recorded(name)
    findings = run.findings
    lost_ms = [run.analysis.causes[finding.cause].ms if finding.cause else 0 for finding in findings.found]
    assert lost_ms == sorted(lost_ms, reverse=True)
    assert not {finding.id for finding in findings.found} & {check.id for check in findings.ruled_out}


def test_the_reference_prover_is_told_its_own_switches():
    run = only_run((PROVER_RUNS / "h100" / "pageable.log").read_text())
    assert "--upload pinned" in run["findings"][0]["remedies"][0]["text"]
    assert run["proofs"] == run["calls"]
