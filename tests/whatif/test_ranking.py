import json
import random

import pytest

from gapscope.evidence.hostfacts import GpuFacts, HostFacts
from gapscope.evidence.sources import Evidence
from tests.daemon import Job
from tests.helpers import grep, recording
from tests.whatif.runs import VARIED, advise, analysed, recorded, simulated


def on_card(name, **card):
    return advise(analysed(recording(name), Evidence(facts=HostFacts("host", (GpuFacts(0, **card),)))))


def by_id(entries):
    return {each.id: each for each in entries}


@pytest.mark.parametrize(
    ("name", "fix", "finding"),
    [
        ("ntth-pageable", "upgrade to Curio v1.28.1 or later", "pageable-upload"),
        ("release-pinned-1worker", "run 2 workers a GPU", "barrier-wait"),
        ("release-starved", "run 6 synthesis workers", "starved-synthesis"),
        ("narrow-1worker", "run 2 workers a GPU", "b-g2-critical-path"),
        ("static-lock", "upgrade to Curio v1.28.1 or later", "whole-call-lock"),
    ],
)
def test_the_first_fix_is_the_one_that_was_measured_to_help(name, fix, finding):
    advice = advise(recorded(name))
    assert advice.first_fix.startswith(f"Fix first: {fix}")
    assert advice.gain_for(finding).label.lower() == fix.lower()
    assert advice.gain_for("failed-proofs") is None
    gains = [each.gain_share for each in advice.ranking]
    assert gains == sorted(gains, reverse=True)


def test_a_tuned_run_has_nothing_to_fix_though_another_card_would_help():
    advice = advise(recorded("release-pinned"))
    ranked = by_id(advice.ranking)
    assert (advice.first_fix, advice.best) == (None, None)
    assert "no setting or upgrade gains much" in advice.verdict
    assert ranked["gpus"].takes == "hardware" and not ranked["gpus"].gains_nothing
    assert by_id(advice.unranked)["pinned"].is_already_so


def test_the_best_combination_gains_more_than_any_of_its_parts():
    advice = advise(recorded("narrow-1worker"))
    assert advice.best.id == "upgrade+gpu-workers"
    assert advice.best.gain_share > advice.fixes[0].gain_share + 0.05


def test_more_synthesis_workers_is_marked_as_an_extrapolation():
    more = by_id(advise(recorded("release-starved")).ranking)["synthesis-workers"]
    assert more.extrapolates and "60 s with 30" in more.extrapolations[0]


def test_fewer_synthesis_workers_are_offered_where_they_crowd_each_other_out():
    def run(slots):
        quiet = [Job(f"porep-1-{n}", 2, arrive_ms=n * 26_000) for n in range(5)]
        rush = [Job(f"porep-2-{n}", arrive_ms=130_000) for n in range(12)]
        return simulated(synth=synthesis_ms, slots=slots, budget=60, jobs=quiet + rush)

    def synthesis_ms(rng, call):
        return 16_000 * 1.07 ** (call.daemon.c.slots if call.order >= 5 else 2)

    crowded = run(30)
    count = int(by_id(advise(crowded).fixes)["synthesis-workers"].flags.split()[-1])
    assert count <= 20
    assert run(count).analysis.elapsed_ms < 0.9 * crowded.analysis.elapsed_ms


def test_a_resident_srs_is_ranked_only_where_the_card_is_known_to_hold_it():
    assert "resident-srs" in by_id(on_card("full-size-pinned", memory_mib=81_559).ranking)
    assert (
        "the card has 17 GB"
        in by_id(on_card("full-size-pinned", memory_mib=16_303).unranked)["resident-srs"].reason
    )
    assert "47 GB" in by_id(advise(recorded("full-size-pinned")).unranked)["resident-srs"].reason


def test_a_link_that_runs_narrow_and_an_unused_gpu_are_fixes_and_no_purchases():
    slow = {"pinned_upload": 1100, "batch": 3200, "msm": 1300}
    facts = HostFacts("host", (GpuFacts(0, pcie_generation=5, pcie_width=16, pcie_width_now=4),))
    assert advise(simulated(**slow)).first_fix is None
    assert advise(simulated(Evidence(facts=facts), **slow)).first_fix.startswith(
        "Fix first: get the card's link"
    )
    assert advise(simulated(gpus=2, idle_gpus=(1,))).gain_for("unused-gpu").takes == "investigation"


def test_a_cold_start_is_no_reason_to_pin():
    assert by_id(advise(simulated()).unranked)["pinned"].is_already_so


@pytest.mark.parametrize("pattern", ["CUZK_TIMING", "TIMELINE", "GPU_START|GPU_END|CUZK_"])
def test_there_is_no_advice_from_a_filtered_log(pattern):
    assert advise(analysed(grep(recording("release-pinned"), pattern))) is None


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", VARIED)
def test_damage_gives_sound_figures_or_none(name):
    rng, lines = random.Random(name), recording(name).splitlines(keepends=True)
    kept = [line for line in lines[rng.randrange(len(lines) // 2) :] if rng.random() > 0.03]
    if advice := advise(analysed("".join(kept))):
        json.dumps(advice.to_json(), allow_nan=False)
        assert abs(advice.baseline.error_share) <= 0.2
        assert all(each.seconds_per_proof > 0 for each in advice.ranking)
