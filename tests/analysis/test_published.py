"""Logs built from the figures that cuzk's authors published."""

import pytest

from tests.daemon import porep_jobs, simulate
from tests.helpers import ROOT, by_id, grep, only_run, shares


def test_the_public_excerpt():
    run = only_run((ROOT / "fixtures" / "published-excerpt.log").read_text())
    assert [(row["ntt_msm_h_ms"], row["prep_msm_ms"]) for row in run["partitions"]] == [
        (8860, None),
        (3290, None),
    ]
    assert run["gpus"][0]["window_ms"] == 9458 + 3888
    # Its authors give about 1,200 ms of computing a call.
    computing = run["gpus"][0]["causes"]["compute"]
    assert computing["low_ms"] < 2 * 1200 < computing["high_ms"]
    assert computing["ms"] == pytest.approx(2 * 1200, rel=0.5)
    first = run["findings"][0]
    assert (first["id"], first["cause"]) == ("pageable-upload", "h2d_vectors")
    assert "inside ntt_msm_h" in first["evidence"][0]
    assert [instance["line"] for instance in first["instances"]] == [1, 6]
    assert "at most 1 ms" in by_id(run["ruled_out"])["barrier-wait"]["why"]
    assert "TIMELINE would add" in run["caveats"][0]
    assert "CUZK_NTT_H would" in run["caveats"][0]


@pytest.mark.parametrize("kept", [".", "CUZK_NTT_H", "CUZK_"])
def test_swinging_ntt_kernels_beside_a_steady_msm_is_the_pageable_upload(kept):
    def upload_ms(rng, call):
        return {0: 287, 1: 8918}.get(call.partition, rng.uniform(1900, 8000))

    daemon = simulate(
        dialect="ntt-detail",
        pageable_upload=upload_ms,
        last_ntts=95,
        msm=630,
        batch=400,
        tail=195,
        jitter=0.02,
    )
    run = only_run(grep(daemon.text, kept))
    assert run["findings"][0]["id"] == "pageable-upload"
    assert "(287-8918)" in run["findings"][0]["evidence"][1]
    assert shares(run)["h2d_vectors"] > 65


def test_gpu_ms_3760_against_gpu_total_1824():
    daemon = simulate(
        dialect="prestage", workers=1, jitter=0, pinned_upload=230, last_ntts=60, msm=400, batch=650, tail=83,
        prep=1909, b_g2=484, pin=800, free=1114,
    )  # fmt: skip
    run = only_run(daemon.text)
    assert run["call_time"] == pytest.approx(
        {
            "gpu_ms": 3760,
            "gpu_total_ms": 1824,
            "barrier_ms": 401,
            "before_lock_ms": 800,
            "lock_wait_ms": 0,
            "b_g2_wait_ms": 0,
            "other_ms": 1136,
        },
        abs=4,
    )
    assert [finding["id"] for finding in run["findings"][:2]] == ["handoff", "pinning-every-call"]
    assert "b-g2-critical-path" in by_id(run["ruled_out"])


def test_two_workers_have_no_handoff_gap_yet_wait_on_pcie():
    daemon = simulate(
        dialect="narrow-lock", jitter=0.01, pageable_upload=2400, last_ntts=95, msm=486, batch=640, tail=125,
        prep=1700, b_g2=380, jobs=porep_jobs(5),
    )  # fmt: skip
    run = only_run(daemon.text)
    assert run["phases"]["gpu_total_ms"]["median_ms"] == pytest.approx(3746, rel=0.01)
    assert run["seconds_per_proof"] == pytest.approx(37.4, rel=0.01)
    assert run["gpus"][0]["timeline_busy_ms"] == run["gpus"][0]["window_ms"]
    assert "handoff" in by_id(run["ruled_out"])
    assert shares(run)["h2d_vectors"] + shares(run)["h2d_points"] > 50
    assert {"pageable-upload", "srs-streaming"} <= by_id(run["findings"]).keys()
