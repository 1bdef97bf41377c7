import polars as pl
import pytest

from gapscope import GapscopeError
from tests.daemon import porep_jobs, simulate
from tests.helpers import by_id, grep, load_text, only_run, recording, shares


def causes_ms(run):
    return {cause: figure["ms"] for cause, figure in run["gpus"][0]["causes"].items()}


def test_two_halves_add_up_to_the_whole():
    text = recording("release-bursty")
    whole, first, second = only_run(text), only_run(text, until="10s"), only_run(text, since="10s")
    assert first["calls"] + second["calls"] == whole["calls"]
    summed = {cause: ms + causes_ms(second)[cause] for cause, ms in causes_ms(first).items()}
    assert summed == pytest.approx(causes_ms(whole), abs=0.01)


@pytest.mark.parametrize(
    "since", ["10s", "10000ms", "0m10s", "2026-12-25T05:30:10", "2026-12-25 07:30:10+02:00"]
)
def test_forms_of_time(since):
    assert only_run(recording("release-bursty"), since=since)["gpus"][0]["start_at_ms"] == 10_000


def test_a_negative_time_counts_from_the_end():
    assert only_run(recording("release-pinned"), since="-5s")["gpus"][0]["window_ms"] == pytest.approx(
        5000, abs=5
    )


def test_one_job_and_one_gpu():
    run = only_run(recording("release-bursty"), job="porep-1000-8")
    assert {row["job_id"] for row in run["partitions"]} == {"porep-1000-8"}
    assert shares(run)["no_work"] < 1
    run = only_run(recording("two-gpus"), gpus=[1])
    assert ([gpu["gpu"] for gpu in run["gpus"]], run["calls"]) == ([1], 30)
    assert shares(run, 1)["h2d_vectors"] < 6


def test_skipping_the_warmup_leaves_only_pinned_calls():
    text = simulate(jobs=porep_jobs(4)).text
    assert "cold-start" in by_id(only_run(text)["findings"])
    warm = only_run(text, skip_warmup=True)
    assert all(row["pinned"] for row in warm["partitions"])
    assert "cold-start" in by_id(warm["ruled_out"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": "soon"}, "cannot read the time 'soon'"),
        ({"since": "90"}, "cannot read the time '90'"),
        ({"since": "1h"}, "leaves no GPU time. The calls run from 1.31s"),
        ({"since": "9s", "until": "5s"}, "leaves no GPU time"),
        ({"job": "nope"}, "jobs include porep-1000-7"),
        ({"gpus": [3]}, "calls on GPU 0"),
        ({"run": 2}, "there is no run 2"),
    ],
)
def test_an_empty_selection_says_why(options, message):
    with pytest.raises(GapscopeError, match=message):
        load_text(recording("release-pinned"), **options)


def test_selecting_needs_a_clock():
    text = recording("release-pinned")
    with pytest.raises(GapscopeError, match="no TIMELINE lines"):
        load_text(grep(text, "CUZK_TIMING"), since="1s")
    with pytest.raises(GapscopeError, match="no timestamps"):
        load_text(grep(text, "^2026", invert=True), since="2026-12-25T05:30:10")


def test_gaps_name_their_neighbours_and_the_ends_of_jobs():
    diagnosis = load_text(recording("release-bursty"))
    gaps, calls = diagnosis.to_polars("gaps"), diagnosis.to_polars("calls")
    between = gaps.filter(pl.col("job_ends") & (pl.col("duration_ms") > 1000))
    assert between["cause"].to_list() == ["no_work", "no_work"]
    assert calls["job_id"].gather(between["call_before"]).to_list() == ["porep-1000-7", "porep-1000-8"]
    assert calls["job_id"].gather(between["call_after"]).to_list() == ["porep-1000-8", "porep-1000-9"]
    (run,) = diagnosis.to_dict()["runs"]
    idle_ms = sum(causes_ms(run)[cause] for cause in ("barrier_wait", "handoff", "starved", "no_work"))
    assert sum(each["total_ms"] for each in run["gaps"]["histogram"]) == pytest.approx(idle_ms, rel=0.005)
    assert len(run["gaps"]["worst"]) == 10
