"""Predictions against runs that really made the change: measured ones, and the simulated daemon's."""

import json
import lzma
import re
from dataclasses import replace
from functools import cache

import polars as pl
import pytest

from gapscope.adapters.cuzk.adapter import CuzkAdapter
from gapscope.analysis.window import Selection
from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.sources import Evidence
from gapscope.model.change import Change
from tests.daemon import Job, porep_jobs, simulate
from tests.helpers import PROVER_RUNS, ROOT, grep, recording, truth
from tests.whatif.runs import (
    ENGINE_PAIRS,
    PAIRS,
    VARIED,
    advise,
    analysed,
    ask,
    diagnosed,
    engine,
    recorded,
    simulated,
)


def baseline(run, most_calls=2000):
    return run.adapter.predictor(run.analysis, most_calls).predict([])[0]


def simulated_window_ms(**settings):
    """From its TIMELINE lines alone, which is far cheaper than an analysis."""
    text = simulate(**{"jobs": porep_jobs(6)} | settings).text
    offsets_ms = [int(offset) for offset in re.findall(r"TIMELINE,(\d+),GPU_(?:START|END)", text)]
    return max(offsets_ms) - min(offsets_ms)


@cache
def proved(card, name):
    return analysed((PROVER_RUNS / card / f"{name}.log").read_text())


def change_of(flags):
    name, *value = flags.split()
    return Change(**{name.removeprefix("--").replace("-", "_"): json.loads(value[0]) if value else True})


@pytest.mark.parametrize("name", VARIED)
def test_the_unchanged_replay_has_the_logs_time_and_causes(name):
    analysis, replayed = recorded(name).analysis, baseline(recorded(name))
    assert replayed.replayed_ms == pytest.approx(truth(name)["gpus"][0]["window_ms"], rel=0.01)
    logged = {cause: analysis.share(figure.ms) for cause, figure in analysis.causes.items()}
    assert replayed.causes == pytest.approx(logged, abs=0.01)


def test_a_replay_that_runs_free_of_the_logged_order_at_the_lock_still_comes_near():
    assert all(abs(baseline(recorded(name)).free_error_share) < 0.07 for name in VARIED)
    assert abs(baseline(recorded("release-pinned-1worker")).free_error_share) < 0.01


def test_the_baseline_is_worked_out_and_not_echoed():
    """A quarter of the work is taken out of the log, whose first and last moments stay."""
    whole = recorded("release-pinned")
    run, adapter = whole.adapter.stitched, CuzkAdapter(whole.adapter.log, 1, whole.adapter.evidence)
    calls = run.calls.filter(pl.col("call") % 4 != 2).with_columns(
        call=pl.int_range(pl.len(), dtype=pl.UInt32)
    )
    adapter.stitched = replace(
        run, calls=calls, syntheses=run.syntheses.with_columns(call=pl.lit(None, pl.UInt32))
    )
    thinned = diagnosed(adapter)
    assert thinned.analysis.elapsed_ms == whole.analysis.elapsed_ms
    assert baseline(thinned).error_share < -0.05
    assert "misses the log" in " ".join(advise(thinned).notes)


@pytest.mark.parametrize(("before", "flags", "after"), PAIRS)
def test_measured_pairs(before, flags, after):
    prediction = ask(recorded(before), change_of(flags)).prediction
    assert prediction.window_ms == pytest.approx(truth(after)["gpus"][0]["window_ms"], rel=0.1)
    assert prediction.low_seconds_per_proof < prediction.seconds_per_proof < prediction.high_seconds_per_proof


@pytest.mark.parametrize(("before", "flags", "before_s", "after_s"), ENGINE_PAIRS)
def test_cuzks_real_engine_run_again_with_the_change(before, flags, before_s, after_s):
    run = engine(before)
    replay = run.adapter.predictor(run.analysis, 2000).replay
    assert replay.models_the_dispatcher
    assert replay.outcome(Change()).ratio == pytest.approx(1, abs=0.03)
    assert replay.ratio(change_of(flags)) == pytest.approx(float(after_s) / float(before_s), rel=0.1)


SOME_PINNED = {"pinned": lambda call: call.partition == 9}
STARVED = {"slots": 2, "budget": 6, "synth": 20_000}
POSTS = [Job(f"wdpost-1-{n}", None, n * 3000, "window-post") for n in range(12)]


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        (SOME_PINNED, Change(pinned=True), {"pinned": True}),
        (SOME_PINNED | {"gpus": 2}, Change(pinned=True), {"pinned": True}),
        (SOME_PINNED | {"jobs": porep_jobs(6, 70_000)}, Change(pinned=True), {"pinned": True}),
        (SOME_PINNED | {"dispatch_gap": 3500}, Change(pinned=True), {"pinned": True, "dispatch_gap": 2000}),
        ({"workers": 1, "prep": 2500}, Change(gpu_workers=2), {"workers": 2}),
        ({"workers": 4, "prep": 5500}, Change(gpu_workers=2), {"workers": 2}),
        ({"workers": 1, "tracker": 1500}, Change(gpu_workers=2), {"workers": 2}),
        ({"workers": 1, "dialect": "split", "free": 300}, Change(gpu_workers=2), {"workers": 2}),
        ({"workers": 1, "prep": 4000, "jobs": POSTS}, Change(gpu_workers=2), {"workers": 2}),
        (STARVED, Change(synthesis_workers=6), {"slots": 6}),
        (STARVED | {"dialect": "ntt-detail"}, Change(synthesis_workers=6), {"slots": 6, "budget": 10}),
        (
            STARVED | {"slots": 6},
            Change(synthesis_workers=10, memory_budget_gib=140),
            {"slots": 10, "budget": 10},
        ),
        (STARVED | {"slots": 4}, Change(synthesis_workers=2), {"slots": 2}),
        ({}, Change(gpus=2), {"gpus": 2}),
        ({"gpus": 4}, Change(gpus=2), {"gpus": 2}),
        (
            {"dialect": "whole-lock", "b_g2": 4000},
            Change(narrow_lock=True, gpu_workers=3),
            {"dialect": "narrow-lock", "workers": 3},
        ),
        (
            {"dialect": "prestage", "workers": 1, "b_g2": 2500},
            Change(split_finalize=True),
            {"dialect": "split"},
        ),
        ({}, Change(faster=(("h_msm", 2),)), {"msm": 562}),
        ({"workers": 1, "prep": 4000}, Change(faster=(("prep", 4),)), {"prep": 1000}),
        (
            {"jitter": 0.02},
            Change(h2d_gbps=21),
            {"pinned_upload": 595, "pageable_upload": 2200, "batch": 1630},
        ),
    ],
)
def test_the_simulated_daemon_run_again_with_the_change(before, change, after):
    was = simulated(**before)
    ratio = was.adapter.predictor(was.analysis, 2000).replay.ratio(change)
    assert ratio * was.analysis.elapsed_ms == pytest.approx(simulated_window_ms(**before | after), rel=0.07)


@pytest.mark.parametrize(
    ("card", "before", "change", "after"),
    [
        ("h100", "pageable", Change(pinned=True), "pinned"),
        ("h100", "pinned", Change(resident_srs=True), "resident"),
        ("h200", "pageable", Change(pinned=True), "pinned"),
        ("h200", "pinned", Change(resident_srs=True), "resident"),
        # The H100's pair is left out, since its host sped up between the two runs.
        ("h200", "cpu-msm", Change(narrow_lock=True, split_finalize=True), "cpu-msm-fixed"),
    ],
)
def test_the_reference_provers_measured_pairs_fall_within_the_range(card, before, change, after):
    was, became = proved(card, before), proved(card, after)
    prediction = ask(was, change).prediction
    assert (
        prediction.low_seconds_per_proof
        < became.analysis.seconds_per_proof
        < prediction.high_seconds_per_proof
    )
    assert prediction.window_ms == pytest.approx(became.analysis.elapsed_ms, rel=0.2)


@pytest.mark.parametrize(("before", "after"), [(4, 16), (16, 4)])
def test_the_same_work_measured_on_more_and_fewer_cores(before, after):
    def confined_to(cores):
        text = lzma.decompress((ROOT / f"fixtures/cores/cores{cores}.log.xz").read_bytes()).decode()
        return analysed(text, Evidence(facts=HostFacts("rig", cpu_count=cores)))

    prediction = ask(confined_to(before), Change(cores=after)).prediction
    measured_s = confined_to(after).analysis.seconds_per_proof
    assert prediction.low_seconds_per_proof < measured_s < prediction.high_seconds_per_proof
    assert prediction.seconds_per_proof == pytest.approx(measured_s, rel=0.25)


def test_a_post_that_comes_amid_a_backlog_holds_nothing_to_the_clock():
    late_ms = max(call.end for call in simulate(jobs=porep_jobs(6)).proved) - 15_000
    with_post = simulated(jobs=[*porep_jobs(6), Job("winpost-1-a", None, late_ms, "winning-post")])
    answer, alone = ask(with_post, Change(gpus=2)), ask(simulated(), Change(gpus=2))
    assert "waited for a job" not in " ".join(answer.notes)
    assert answer.prediction.gain_share == pytest.approx(alone.prediction.gain_share, abs=0.05)


def test_pinning_gains_nothing_where_prep_is_right_behind_the_upload():
    prediction = ask(recorded("narrow-1worker"), Change(pinned=True)).prediction
    assert prediction.gains_nothing
    assert prediction.causes["h2d_vectors"] < 0.03 < 0.2 < prediction.causes["barrier_wait"]


def test_a_resident_srs_removes_the_point_uploads_and_no_kernel():
    answer = ask(recorded("full-size-pinned"), Change(resident_srs=True))
    was, now = (
        {c: share * each.seconds_per_proof for c, share in each.causes.items()}
        for each in (answer.baseline, answer.prediction)
    )
    assert now["h2d_points"] < 0.1 * was["h2d_points"]
    assert now["compute"] == pytest.approx(was["compute"], rel=0.01)
    assert "47 GB" in answer.prediction.notes[0]


def test_a_faster_link_leaves_a_pageable_uploads_host_copy():
    pageable, pinned = (
        ask(recorded(f"full-size-{name}"), Change(h2d_gbps=1000)).prediction
        for name in ("pageable", "pinned")
    )
    assert pageable.next_bottleneck == "h2d_vectors"
    assert pinned.causes["h2d_vectors"] < 0.01


def test_jobs_sent_as_others_end_follow_the_pipelines_pace():
    """A client that keeps one job in flight: each arrives just after the one before is done."""
    jobs = porep_jobs(1)
    for n in range(1, 4):
        done_ms = max(call.end for call in simulate(jobs=jobs, jitter=0).proved)
        jobs.append(Job(f"porep-1000-{n}", arrive_ms=done_ms + 300))
    faster = Change(faster=(("h_msm", 2), ("batch_add", 2), ("synthesis", 2)))
    assert ask(simulated(jobs=jobs, jitter=0), faster).prediction.gain_share > 0.25
    on_the_clock = ask(simulated(jobs=porep_jobs(4, 90_000), jitter=0), faster)
    assert on_the_clock.prediction.gain_share < 0.06
    assert "waited for a job" in on_the_clock.notes[0]


@pytest.mark.parametrize("pattern", ["mutex", "INFO", "GPU_PICKUP", "CUZK_NTT_H", "b_g2"])
def test_a_log_without_some_kind_of_line_still_replays(pattern):
    analysis = analysed(grep(recording("release-mixed"), pattern, invert=True))
    assert abs(baseline(analysis).error_share) < 0.03


def test_a_log_that_begins_in_mid_flight_or_a_selection_still_replays():
    lines = recording("release-pageable").splitlines(keepends=True)
    selected = diagnosed(recorded("release-pageable").adapter, Selection(since=6000.0, until=16_000.0))
    for run in (analysed("".join(lines[len(lines) // 3 :])), selected):
        answer = ask(run, Change(pinned=True))
        assert abs(answer.baseline.error_share) < 0.03
        assert answer.prediction.gain_share == pytest.approx(0.3, abs=0.07)


def test_a_sample_weighs_a_bad_stretch_by_the_time_that_it_cost():
    run = simulated(jobs=porep_jobs(60), pinned=lambda call: not 20 <= call.order < 38)
    whole, sample = (
        run.adapter.predictor(run.analysis, calls).answer(Change(pinned=True)) for calls in (600, 400)
    )
    assert not whole.baseline.is_sample
    assert sample.baseline.replayed_calls <= 400 and "sample" in sample.notes[0]
    assert whole.prediction.gain_share > 0.12
    assert sample.prediction.gain_share == pytest.approx(whole.prediction.gain_share, abs=0.04)
    assert advise(run).baseline.is_sample
