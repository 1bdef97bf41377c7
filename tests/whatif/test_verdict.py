"""What the advice leads with: a step with a value, and no hardware where the host is unwell or cold."""

import lzma
import re

import pytest

from gapscope.app.whatif import change_from
from gapscope.model.actions import Setting
from gapscope.model.change import Change
from gapscope.util.errors import GapscopeError
from tests.helpers import ROOT, grep, recording
from tests.whatif.runs import analysed, ask, case_run, engine, recorded, unranked


def engine_text(name):
    text = lzma.decompress((ROOT / f"fixtures/engine/{name}.log.xz").read_bytes()).decode()
    return re.sub(r"\x1b\[\d+m", "", text)


def finding(run, name):
    return next(each for each in unranked(run).found if each.id == name)


@pytest.mark.parametrize(
    ("name", "trouble"), [("hung", "stall"), ("throttle", "slowdown"), ("oom", "failures")]
)
def test_trouble_that_lasts_comes_first_and_no_hardware_is_offered(name, trouble):
    run = case_run(name)
    advice = run.adapter.advise(run.analysis, run.incidents)
    assert advice.verdict.startswith(f"Fix first: the {trouble}.")
    assert not advice.purchases


def test_a_cold_start_is_no_reason_to_add_a_gpu():
    verdict = engine("cold-default").advice.verdict
    assert "cold start" in verdict and "GPU" not in verdict


def test_a_setting_that_a_finding_names_is_the_verdict_where_the_replay_has_none():
    advice = engine("batch").advice
    assert advice.verdict.startswith("Try first: set scheduler.max_batch_size = 1")
    assert advice.settings == (Setting("scheduler", "max_batch_size", 1),)


@pytest.mark.parametrize(
    ("run", "check"),
    [
        (lambda: recorded("release-pageable"), "cuzk is unmodified"),
        (lambda: engine("pool-fallback"), "once the pool held 116 GiB"),
        (lambda: analysed(grep(recording("release-pageable"), "INFO", invert=True)), "Keep both streams"),
    ],
)
def test_where_the_log_does_not_say_why_uploads_are_pageable_no_setting_gets_the_credit(run, check):
    advice = run().advice
    assert advice.verdict.startswith("Find out first") and "does not say why" in advice.verdict
    assert check in advice.verdict and not advice.settings
    assert not any("--pinned" in each.flags for each in advice.ranking if each.is_purchase)


def test_a_range_that_includes_a_loss_is_called_a_trial():
    predictions = [*engine("four-gpus").advice.ranking, *engine("slow-trim").advice.ranking]
    gaining = [each for each in predictions if not each.gains_nothing and not each.builds_on_fixes]
    assert {"trial" in each.gain for each in gaining} == {True, False}
    assert all(("trial" in each.gain) == ("(-" in each.gain) for each in gaining)


def test_the_logged_threads_may_be_a_setting_unless_the_hosts_cores_say_otherwise():
    run = analysed(engine_text("two-gpus-default").replace("rayon_threads=96", "rayon_threads=16"))
    assert Setting("synthesis", "threads", 32) in run.advice.settings and "32 cores" in run.advice.verdict
    assert "too few cores" not in finding(run, "starved-synthesis").title
    assert "synthesis.threads" not in case_run("cpu-starved").advice.verdict


def test_eviction_is_advised_against_only_where_an_srs_was_loaded_again():
    first_loads = finding(engine("srs-reload"), "starved-srs-load")
    assert not any(each.settings for each in first_loads.remedies)
    reloaded = analysed(engine_text("srs-reload").replace("circuit_id=snap-32g", "circuit_id=porep-32g"))
    assert finding(reloaded, "starved-srs-load").remedies[0].settings == (
        Setting("memory", "eviction_min_idle", "3m"),
    )


def test_a_fractional_budget_is_never_advised():
    prediction = ask(engine("budget-tight"), Change(memory_budget_gib=312.5)).prediction
    assert prediction.settings == (Setting("memory", "total_budget", "312GiB"),)


def test_the_setting_that_made_a_winning_post_wait_is_named():
    run = engine("post-overwrite")
    sentence, remedy = run.adapter.why_late("winpost-1000-9f3a61c07be2d402")
    assert "behind wdpost-1000-0" in sentence and "synthesis_concurrency" in sentence
    assert remedy.settings == (Setting("pipeline", "synthesis_concurrency", 2),)
    assert finding(run, "post-waited").remedies == (remedy,)
    assert run.adapter.why_late("winpost-1000-9f3a61c07be2d401") is None


def test_a_later_runs_settings_are_predicted_only_where_a_replay_models_them_all():
    before, after = engine("one-worker"), engine("cold-default")
    prediction = before.adapter.predict_settings(before.analysis, after.run.settings)
    assert prediction.flags == "--gpu-workers 2"
    assert prediction.seconds_per_proof == pytest.approx(after.analysis.seconds_per_proof, rel=0.1)
    batched = {**after.run.settings, "scheduler.max_batch_size": "2"}
    assert before.adapter.predict_settings(before.analysis, batched) is None
    assert before.adapter.predict_settings(before.analysis, before.run.settings) is None


def test_changes_can_be_named_by_keyword():
    assert change_from(gpus=2, faster={"prep_msm_ms": 2}) == Change(gpus=2, faster=(("prep", 2),))
    with pytest.raises(GapscopeError, match=r"no change called workers.*gpu_workers"):
        change_from(workers=2)
