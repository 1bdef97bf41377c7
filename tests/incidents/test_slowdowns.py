import lzma

import numpy as np
import pytest

import gapscope
from gapscope.analysis.incidents.shifts import find_shifts
from tests.daemon import Daemon, Job, porep_jobs, simulate
from tests.daemon.days import steady_day
from tests.helpers import ROOT, by_id, incidents_in, only_run

JOBS, SLOW = porep_jobs(24), range(10, 17)


def slower(usual_ms, factor, jobs=SLOW, gpu=None):
    def draw(rng, call):
        is_slow = call.order in jobs and gpu in (None, getattr(call, "gpu", None))
        return usual_ms * rng.uniform(0.95, 1.05) * (factor if is_slow else 1)

    return draw


def test_a_real_neighbour_on_the_card():
    (run,) = gapscope.load(ROOT / "fixtures" / "incidents" / "neighbour.log.xz").to_dict()["runs"]
    (incident,) = run["incidents"]
    assert (incident["kind"], incident["finding"]) == ("slowdown", "slow-kernels")
    assert [incident["start_at_ms"], incident["end_at_ms"]] == pytest.approx([12_878, 24_878], abs=600)
    assert "slow-kernels" in by_id(run["findings"])


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ({"msm": slower(1125, 1.6)}, "slow-kernels"),
        ({"msm": slower(1125, 1.5), "batch": slower(830, 1.5), "tail": slower(85, 1.5)}, "slow-kernels"),
        (
            {"msm": slower(1125, 1.3), "batch": slower(830, 4), "pinned_upload": slower(295, 4)},
            "srs-streaming",
        ),
        ({"pinned": lambda call: call.order not in SLOW}, "pool-fallback"),
        ({"prep": slower(1000, 6), "workers": 1}, "barrier-wait"),
        ({"tracker": slower(10, 200), "workers": 1}, "tracker-lock"),
        ({"tail": slower(85, 12)}, "host-work-under-lock"),
    ],
    ids=["kernels", "every phase", "link", "pool", "prep", "tracker", "tail"],
)
def test_a_slowdown_is_dated_and_explained_on_its_own_stretch(fault, finding):
    daemon = simulate(jobs=JOBS, **fault)
    (incident,) = incidents_in(daemon.text)
    slow = [call for call in daemon.proved if call.order in SLOW]
    assert (incident.finding, incident.is_open) == (finding, False)
    assert [incident.start_at_ms, incident.end_at_ms] == pytest.approx(
        [slow[0].lock, slow[-1].end], abs=12_000
    )
    pace_ms = 10 * (slow[-1].end - slow[0].end) / (len(slow) - 1)
    assert float(incident.what.split()[0]) == pytest.approx(pace_ms / 1000, rel=0.05)
    assert " s a proof instead of " in incident.what


def test_slower_synthesis_starves_the_gpu():
    (incident,) = incidents_in(simulate(jobs=JOBS, slots=6, synth=slower(12_000, 3)).text)
    assert incident.finding == "starved-synthesis"
    assert "'synthesis' took" in incident.details[0]


def test_a_slowdown_that_fills_most_of_the_log_is_open():
    text = simulate(jobs=JOBS, msm=slower(1125, 1.6, range(6, 99))).text
    (incident,) = only_run(text)["incidents"]
    assert (incident["end_at_ms"], incident["summary"][:22]) == (None, "Since 2026-03-13 10:03")
    assert only_run(text, until="2m")["incidents"] == []


def test_one_slow_card_of_two_is_named_though_no_work_waits():
    jobs = porep_jobs(40, 40_000)
    (incident,) = incidents_in(simulate(gpus=2, jobs=jobs, msm=slower(1125, 1.8, range(15, 30), gpu=1)).text)
    assert incident.gpus == (1,)
    assert incident.what.startswith("a call held GPU 1 for 3.4 s instead of 2.5 s")


@pytest.mark.parametrize("named", [True, False])
def test_a_change_of_proof_kind_is_none(named):
    jobs = [Job(f"a{n}", 16, kind="snap-update", scale=0.6) for n in range(6)] + [
        Job(f"b{n}") for n in range(9)
    ]
    daemon = simulate(jobs=jobs)
    assert incidents_in("\n".join(line for line in daemon.lines if named or "cuzk_" not in line)) == []


@pytest.mark.parametrize("seed", range(4))
def test_steady_hours_raise_nothing(seed):
    """benchmarks/incidents.py does this for whole days."""
    assert [each.sentence for each in incidents_in(Daemon(steady_day(seed, hours=2)).text)] == []


@pytest.mark.parametrize("clump", [1, 10])
@pytest.mark.parametrize("slow_share", [0.02, 0.1, 0.35])
def test_a_month_of_calls_that_are_slow_by_chance_has_no_shift(slow_share, clump):
    rng = np.random.default_rng(1)
    is_slow = np.repeat(rng.random(1_000_000 // clump) < slow_share, clump)
    assert list(find_shifts(np.where(is_slow, 2200.0, 440.0), 1.3, 200)) == []


def test_a_shift_is_placed_to_the_value():
    values_ms = np.random.default_rng(2).normal(1000, 30, 500)
    values_ms[203:311] *= 1.3
    (shift,) = find_shifts(values_ms, 1.15)
    assert shift == pytest.approx((203, 310, 1000, 1300), rel=0.01, abs=0)


@pytest.mark.parametrize(("slow", "found"), [(range(2, 3), ["slow-kernels"]), (range(0), [])])
def test_ten_clearly_slower_calls_of_forty_are_raised(slow, found):
    incidents = incidents_in(simulate(jobs=porep_jobs(4), msm=slower(1125, 1.72, slow)).text)
    assert [(each.finding, each.counts["calls"]) for each in incidents] == [(name, 10) for name in found]


@pytest.mark.parametrize(("jobs", "is_checked"), [(2, False), (6, True)])
def test_a_run_that_is_too_short_to_judge_is_listed_as_not_checked(jobs, is_checked):
    run = only_run(simulate(jobs=porep_jobs(jobs)).text)
    assert ("slowdown" not in by_id(run["not_checked"])) == is_checked


def test_the_real_neighbour_shows_in_a_log_that_ends_ten_calls_into_it():
    text = lzma.decompress((ROOT / "fixtures" / "incidents" / "neighbour.log.xz").read_bytes()).decode()
    (incident,) = incidents_in(",GPU_END,".join(text.split(",GPU_END,")[:38]).rpartition("\n")[0])
    assert (incident.finding, incident.counts, incident.is_open) == ("slow-kernels", {"calls": 10}, True)
