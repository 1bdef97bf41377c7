"""The analyser against the reference prover's recorded GPU runs."""

from functools import cache

import pytest

import gapscope
from tests.helpers import PROVER_RUNS, by_id, shares

cards = pytest.mark.parametrize("card", ["h100", "h200"])
runs = pytest.mark.parametrize("name", sorted(log.stem for log in (PROVER_RUNS / "h100").glob("*.log")))


@cache
def diagnosed(card, name, *, measured=False, profiled=False):
    folder = PROVER_RUNS / card
    activity = folder / f"{name}.gpu.csv.gz" if measured else None
    profile = folder / "profile.json" if profiled else None
    diagnosis = gapscope.load(folder / f"{name}.log", activity=activity, profile=profile)
    (run,) = diagnosis.to_dict(partitions=False)["runs"]
    return run


@cards
@pytest.mark.parametrize(
    ("fault", "fixed", "cause", "finding", "switch"),
    [
        ("pageable", "pinned", "h2d_vectors", "pageable-upload", "--upload pinned"),
        ("barrier", "barrier-fixed", "barrier_wait", "barrier-wait", "--prep-threads"),
        ("cpu-msm", "cpu-msm-fixed", "cpu_msm", "b-g2-critical-path", "--b-g2 split"),
        ("starved", "starved-fixed", "starved", "starved-synthesis", "--synthesis-workers"),
        ("pinned", "resident", "h2d_points", "srs-streaming", "--srs resident"),
    ],
)
def test_each_fault_shows_and_its_fix_removes_it(card, fault, fixed, cause, finding, switch):
    before, after = (diagnosed(card, name, measured=True) for name in (fault, fixed))
    assert shares(before)[cause] > 20
    assert shares(after)[cause] < shares(before)[cause] / 5
    assert after["gpus"][0]["window_ms"] < 0.8 * before["gpus"][0]["window_ms"]
    assert any(switch in each["text"] for each in by_id(before["findings"])[finding]["remedies"])
    assert finding not in by_id(after["findings"])


@cards
def test_an_overlapped_upload_leaves_only_the_first_calls_waiting(card):
    before, after = (diagnosed(card, name, measured=True) for name in ("resident-fast-prep", "overlapped"))
    assert shares(after)["h2d_vectors"] < shares(before)["h2d_vectors"] / 2
    assert before["findings"][0]["id"] == "exposed-upload"
    assert after["findings"][0]["id"] == "unhidden-upload"
    assert "exposed-upload" not in by_id(after["findings"])


@cards
def test_a_log_alone_does_not_take_an_overlapped_upload_for_hand_off(card):
    run = diagnosed(card, "tuned")
    assert "unhidden-upload" in by_id(run["findings"])
    assert "handoff" not in by_id(run["findings"])


@cards
@pytest.mark.parametrize("name", ["pinned", "pageable", "resident", "overlapped", "tuned"])
def test_the_provers_threads_hand_over_in_under_one_percent_of_the_window(card, name):
    assert shares(diagnosed(card, name, measured=True))["handoff"] < 1


@runs
@pytest.mark.parametrize(("card", "profiled"), [("h100", False), ("h200", True)])
def test_a_log_alone_comes_close_to_the_measurement(card, name, profiled):
    check_estimate(card, name, profiled)


@pytest.mark.parametrize(
    "name",
    sorted(path.name.partition(".")[0] for path in (PROVER_RUNS / "h100-streaming").glob("*.gpu.csv.gz")),
)
def test_so_does_one_that_is_prefetched_or_of_poreps_size(name):
    check_estimate("h100-streaming", name, profiled=False)


def check_estimate(card, name, profiled):
    truth, guess = diagnosed(card, name, measured=True), diagnosed(card, name, profiled=profiled)
    assert shares(guess) == pytest.approx(shares(truth), abs=4)
    computing, estimate = (run["gpus"][0]["causes"]["compute"] for run in (truth, guess))
    assert (computing["basis"], estimate["basis"]) == ("measured", "estimated")
    assert estimate["low_ms"] <= computing["ms"] <= estimate["high_ms"]


@pytest.mark.parametrize(
    ("name", "finding", "remedy"),
    [
        ("tuned-27", "unhidden-upload", "more --partitions"),
        ("tuned-24gb-27", "unhidden-upload", "faster link"),
        ("tuned-24gb-unpacked-27", "unhidden-upload", "--pack-threads"),
        ("tuned-16gb-27", "unhidden-upload", "b's buffer"),
        ("tuned-16gb-27", "handoff", "--prep-threads"),
    ],
)
def test_what_is_left_in_a_tuned_run_gets_the_remedy_for_its_limit(name, finding, remedy):
    findings = by_id(diagnosed("h100-streaming", name, measured=True)["findings"])
    assert any(remedy in each["text"] for each in findings[finding]["remedies"])
