import numpy as np
import pytest

from gapscope.app.compare import compare, judge_gate, measure_side, sweep_of
from gapscope.app.compare.reading import split_run
from gapscope.app.compare.statistics import block_edges, difference, estimate_rate
from tests.daemon import Job, porep_jobs
from tests.helpers import grep, recording
from tests.whatif import runs
from tests.whatif.runs import PAIRS

STEADY = (
    "release-pinned",
    "release-pageable",
    "release-mixed",
    "release-starved",
    "ntth-pageable",
    "static-lock",
)


def analysed(text):
    return runs.analysed(text).analysis


def recorded(name):
    return runs.recorded(name).analysis


def simulated(**settings):
    return runs.simulated(**settings).analysis


def compared(before, after):
    return compare(measure_side("before.log", before), measure_side("after.log", after))


def gate_of(comparison, limit_percent, strict=False):
    return judge_gate(sweep_of([comparison.before, comparison.after]), limit_percent, strict)


def rows(entries):
    return {row.name: row for row in entries}


@pytest.mark.parametrize("name", STEADY)
def test_two_halves_of_a_steady_recording_are_within_noise(name):
    lines = recording(name).splitlines(keepends=True)
    files = [analysed("".join(half)) for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :])]
    for halves in (files, split_run(recorded(name), None)):
        comparison = compared(*halves)
        assert (comparison.verdict, comparison.different_work, comparison.settings) == (
            "within noise",
            [],
            [],
        )


@pytest.mark.parametrize(("before", "flags", "after"), PAIRS)
def test_each_measured_change_is_better_and_its_undoing_worse(before, flags, after):
    forward = compared(recorded(before), recorded(after))
    assert (forward.verdict, forward.warnings) == ("better", [])
    assert compared(recorded(after), recorded(before)).verdict == "worse"


def test_pinning_shows_in_the_upload_and_not_in_the_kernels():
    comparison = compared(recorded("release-pageable"), recorded("release-pinned"))
    causes, phases = rows(comparison.causes), rows(comparison.phases)
    assert causes["h2d_vectors"].is_clear and causes["h2d_vectors"].is_estimated
    assert phases["upload_ntt"].difference.change == pytest.approx(-213, abs=3)
    assert not causes["compute"].is_clear and not phases["h_msm"].is_clear
    assert (comparison.settings, comparison.side_effects) == ([], [("pinned uploads", "0%", "100%")])


@pytest.mark.parametrize("name", ["release-bursty", "two-gpus", "static-lock"])
def test_the_causes_sum_to_the_seconds_per_proof(name):
    comparison = compared(recorded(name), recorded(name))
    assert sum(row.difference.before for row in comparison.causes) == pytest.approx(comparison.total.before)
    assert comparison.total.before == pytest.approx(recorded(name).seconds_per_proof, rel=0.04)


def test_the_interval_holds_the_truth_as_often_as_it_says_though_neighbours_are_alike():
    rng, edges = np.random.default_rng(1), block_edges(600)

    def side(mean):
        values = mean + np.convolve(rng.normal(0, 1, 604), np.ones(5), "valid")
        return estimate_rate(np.add.reduceat(values, edges[:-1]), np.diff(edges) * 1.0, elapsed_ms=1e9)

    changes = [difference(side(10), side(11)) for _ in range(500)]
    assert 0.92 < np.mean([each.low < 1 < each.high for each in changes]) < 0.98


def test_long_runs_resolve_a_change_that_short_ones_cannot():
    def verdict(jobs):
        return compared(
            simulated(jobs=porep_jobs(jobs)), simulated(jobs=porep_jobs(jobs), msm=1250, seed=2)
        ).verdict

    assert (verdict(2), verdict(60)) == ("within noise", "worse")


@pytest.mark.parametrize(
    ("after", "warning"),
    [
        (
            lambda: recorded("release-pinned"),
            "differ in size: 130,278,869 constraints before, 16,273,856 after",
        ),
        (
            lambda: simulated(jobs=[Job("snap-1-1", 16, kind="snap-update")]),
            "porep-c2 before, snap-update after",
        ),
        (lambda: simulated(jobs=[Job("porep-1-1", 4)]), "too few partitions to judge: 4"),
    ],
)
def test_runs_that_are_not_comparable(after, warning):
    comparison = compared(simulated(), after())
    assert not comparison.is_comparable
    assert warning in " ".join(comparison.warnings)


def test_idle_time_and_failures_are_warned_of():
    failing = simulated(jobs=[Job("porep-1-9", fails_at=4), *porep_jobs(3)])
    warnings = " ".join(compared(simulated(jobs=porep_jobs(3, 90_000)), failing).warnings)
    assert "The before run had no work for" in warnings and "The after run had 1 call fail" in warnings


def test_one_partition_gives_no_interval_and_no_verdict():
    comparison = compared(simulated(), simulated(jobs=[Job("porep-1-1", 1)], msm=9000))
    assert (comparison.verdict, comparison.share_bounds, comparison.total.low) == ("within noise", None, None)
    assert not gate_of(comparison, 5).passed


def test_logs_with_no_clock_are_compared_by_their_time_under_the_lock():
    before = analysed(grep(recording("release-pageable"), "CUZK_TIMING"))
    comparison = compared(before, recorded("release-pinned"))
    assert (comparison.measure, comparison.verdict, comparison.causes) == (
        "lock_seconds_per_call",
        "better",
        [],
    )
    assert comparison.total.before == pytest.approx(0.587, abs=0.01)
    assert "only the time under the lock" in comparison.warnings[-1]


@pytest.mark.parametrize(
    ("before", "after", "limit_percent", "passes", "reason"),
    [
        ("release-pageable", "release-pinned", 0, True, "not more than 0%"),
        ("release-pinned", "release-pageable", 5, False, "against a limit of 5%"),
        ("release-pinned", "release-pageable", 90, True, "not more than 90%"),
        ("release-pageable", "ntth-pageable", 1, True, "too noisy to clear"),
        ("full-size-pinned", "release-pinned", 5, False, "different work"),
    ],
)
def test_the_gate(before, after, limit_percent, passes, reason):
    gate = gate_of(compared(recorded(before), recorded(after)), limit_percent)
    assert gate.passed is passes and reason in gate.reason


def test_a_noisy_result_is_inconclusive_and_only_a_strict_gate_fails_it():
    noisy = compared(recorded("release-pageable"), recorded("ntth-pageable"))
    plain, strict = (gate_of(noisy, 1, strict) for strict in (False, True))
    assert (plain.outcome, plain.passed, strict.outcome, strict.passed) == (
        "inconclusive",
        True,
        "inconclusive",
        False,
    )
    assert gate_of(noisy, 50, strict=True).outcome == "passed"
