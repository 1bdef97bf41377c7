"""Reasons and stitching on logs of cuzk's real scheduler, against what the engine itself recorded."""

import json
import lzma

import pytest

from tests.helpers import ROOT
from tests.whatif.runs import engine, recorded, unranked

ENGINE = ROOT / "fixtures" / "engine"


def truth(name):
    return json.loads(lzma.decompress((ENGINE / f"{name}.truth.json.xz").read_bytes()))


def starvation(run):
    return sorted((f for f in unranked(run).found if f.cause == "starved"), key=lambda f: -f.lost_ms)


@pytest.mark.parametrize(
    ("name", "finding", "reason"),
    [
        ("budget-tight", "starved-memory-budget", "memory_budget"),
        ("budget-tight-debug", "starved-memory-budget", "memory_budget"),
        ("pacer-on-budget-tight", "starved-memory-budget", "memory_budget"),
        ("pacer-starved", "starved-pacer", "pacer"),
        ("synth-4", "starved-synthesis", "slots"),
        ("eight-gpus", "starved-synthesis", "slots"),
        ("bursty", "starved-synthesis", "late_jobs"),
    ],
)
def test_starvation_gets_its_true_reason(name, finding, reason):
    first, *others = starvation(engine(name))
    assert (first.id, first.reason) == (finding, reason)
    assert all(other.reason == "last_jobs" for other in others)


def test_info_tells_as_much_of_the_budget_as_debug():
    info, debug = (starvation(engine(name))[0].lost_ms for name in ("budget-tight", "budget-tight-debug"))
    assert info == pytest.approx(debug, rel=0.01)
    assert info == pytest.approx(
        truth("budget-tight")["gpus"][0]["starved_by_engine_state_ms"]["memory_budget"], rel=0.1
    )


def test_workers_that_outnumber_the_cores_are_not_too_few():
    (finding,) = starvation(engine("synth-4", cpu_count=3))
    assert finding.reason == "cores" and "on 3 cores" in finding.evidence[0]


def test_workers_that_wait_together_cost_the_gpu_once():
    (finding,) = (each for each in unranked(engine("slow-trim-3workers")).found if each.id == "tracker-lock")
    handoff_ms = truth("slow-trim-3workers")["gpus"][0]["causes"]["handoff"]
    assert finding.lost_ms == pytest.approx(handoff_ms, rel=0.02)
    assert sum(each.ms for each in finding.instances) <= handoff_ms


def test_a_batch_has_its_circuits_and_counts_its_sectors_as_proofs():
    analysis, true = engine("batch").analysis, truth("batch")
    assert sorted(analysis.calls["circuits"]) == sorted(p["circuits"] for p in true["partitions"])
    assert analysis.proofs == pytest.approx(true["proofs"])


def test_eight_gpus_stitch_without_missing_lines():
    analysis = engine("eight-gpus").analysis
    rows = {(p["job_id"], p["partition"]): p for p in analysis.logged.to_dicts()}
    for fields, least in ((("gpu_total_ms", "ntt_msm_h_ms"), 0.98), (("prep_msm_ms", "b_g2_msm_ms"), 0.85)):
        right = [
            rows[p["job_id"], p["partition"]][f] == p[f]
            for p in truth("eight-gpus")["partitions"]
            for f in fields
        ]
        assert sum(right) >= least * len(right)
    assert not any(gpu.causes["unattributed"].ms for gpu in analysis.gpus)


def test_an_overwritten_job_is_no_longer_queued():
    (gpu,), (true,) = engine("post-overwrite").analysis.gpus, truth("post-overwrite")["gpus"]
    for cause in ("handoff", "starved", "no_work"):
        assert gpu.causes[cause].ms == pytest.approx(true["causes"][cause], abs=true["window_ms"] / 500)


def test_the_last_calls_tail_is_no_lack_of_jobs():
    outcomes = recorded("prestage-2workers").findings
    (tail,) = (finding for finding in outcomes.found if finding.cause == "no_work")
    assert (tail.id, tail.remedies) == ("last-call-tail", ())
    assert "no-work" in [check.id for check in outcomes.ruled_out]
