"""Seconds per proof where kinds are mixed, which run leads, and the table by day."""

from dataclasses import replace
from datetime import date, datetime, timedelta

import pytest

from gapscope.app.compare import compare, measure_side
from gapscope.app.fleet import rank_fleet, summarise_host
from tests.daemon import EPOCH, Job, porep_jobs, simulate
from tests.helpers import examined, load_text

POSTS = [Job(f"wpost-1000-{n}", None, 25_000 * n, "winning-post", scale=0.02) for n in range(1, 5)]


def test_small_proofs_among_large_ones_hardly_change_the_pace():
    plain, mixed = (
        examined(simulate(jobs=jobs).text).main_run.analysis
        for jobs in (porep_jobs(4), porep_jobs(4) + POSTS)
    )
    assert mixed.proofs > plain.proofs + 2
    assert mixed.work.main_kind == "porep-c2"
    assert mixed.seconds_per_proof == pytest.approx(plain.seconds_per_proof, rel=0.05)
    assert compare(measure_side("a", plain), measure_side("b", mixed)).verdict == "within noise"


@pytest.mark.parametrize(("later_jobs", "leads"), [(2, 2), (1, 1)])
def test_the_latest_run_with_enough_calls_leads(later_jobs, leads):
    later = simulate(jobs=porep_jobs(later_jobs), epoch=EPOCH + timedelta(hours=1))
    text = simulate(jobs=porep_jobs(6)).text + later.text
    assert examined(text).main_run.run.number == leads


def test_a_run_across_midnight_is_divided_between_its_days():
    midnight = datetime.combine(EPOCH.date(), datetime.min.time()) + timedelta(days=1)
    text = simulate(jobs=porep_jobs(6), epoch=midnight - timedelta(minutes=2)).text
    result = load_text(text, cost_per_hour=3.6)._diagnosis
    analysis, days = result.main_run.analysis, result.days
    assert [day.date for day in days] == [date(2026, 3, 13), date(2026, 3, 14)]
    assert sum(day.proofs["porep-c2"] for day in days) == pytest.approx(6)
    assert sum(day.hours for day in days) * 3_600_000 == pytest.approx(analysis.elapsed_ms)
    assert days[1].seconds_per_proof == pytest.approx(days[1].hours * 3600 / days[1].proofs["porep-c2"])
    assert days[1].cost_per_proof == pytest.approx(days[1].seconds_per_proof / 1000)


def test_hosts_that_prove_different_things_are_not_ranked_by_pace():
    host = summarise_host(load_text(simulate(jobs=porep_jobs(2)).text)._diagnosis, None)
    fleet = rank_fleet(
        [
            replace(host, name="porep"),
            replace(host, name="porep too"),
            replace(host, name="post", proof_kind="window-post", gpu_seconds_per_proof=500.0),
            replace(host, name="slow porep", gpu_seconds_per_proof=2 * host.gpu_seconds_per_proof),
        ],
        [],
    )
    assert fleet.ranked[0].name == "slow porep" and not fleet.proves_one_thing
    assert [each.name for each in fleet.ranked if each.differs] == ["slow porep"]


def test_a_restart_that_changed_a_setting_is_told_with_what_was_predicted(replays):
    before = simulate(jobs=porep_jobs(3), slots=2, synth=20_000)
    after = simulate(jobs=porep_jobs(3), slots=6, synth=20_000, epoch=EPOCH + timedelta(hours=1))
    restart = load_text(before.text + after.text).to_dict()["restart"]
    assert restart["settings"] == [{"name": "synthesis workers", "before": "2", "after": "6"}]
    assert restart["after_seconds_per_proof"] < restart["before_seconds_per_proof"] / 2
    assert restart["predicted_seconds_per_proof"] == pytest.approx(
        restart["after_seconds_per_proof"], rel=0.2
    )
    again = simulate(jobs=porep_jobs(3), slots=2, synth=20_000, epoch=EPOCH + timedelta(hours=1))
    assert load_text(before.text + again.text).to_dict()["restart"] is None
