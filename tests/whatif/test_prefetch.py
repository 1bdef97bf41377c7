"""--prefetch-srs, and logs that already prefetch, against the reference prover's back-to-back runs."""

from functools import cache

import pytest

from gapscope.adapters.cuzk.simulator.prefetch import hidden_ms
from gapscope.model.change import Change
from gapscope.util.errors import GapscopeError
from tests.helpers import PROVER_RUNS, recording
from tests.whatif.runs import advise, analysed, ask, recorded

PREFETCH = Change(prefetch_srs=True)


def text(name):
    return (PROVER_RUNS / "h100-streaming" / f"{name}.log").read_text()


@cache
def run(name):
    return analysed(text(name))


def first_remedy(diagnosed):
    return next(each for each in diagnosed.findings.found if each.id == "srs-streaming").remedies[0].text


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("pinned-27", PREFETCH, "prefetched-27"),
        ("pinned-24", PREFETCH, "prefetched-24"),
        ("pageable-24", PREFETCH, "pageable-prefetched-24"),
        ("one-worker-24", PREFETCH, "one-worker-prefetched-24"),
        ("pageable-24", PREFETCH | Change(pinned=True), "prefetched-24"),
        ("one-worker-24", PREFETCH | Change(gpu_workers=2), "prefetched-24"),
        ("one-worker-prefetched-24", Change(gpu_workers=2), "prefetched-24"),
        ("prefetched-24", Change(gpu_workers=1), "one-worker-prefetched-24"),
    ],
)
def test_a_prediction_is_within_a_tenth_of_the_measured_run(before, change, after):
    predicted_ms = ask(run(before), change).prediction.window_ms
    assert predicted_ms == pytest.approx(run(after).analysis.elapsed_ms, rel=0.1)


def test_it_gains_nothing_while_the_lock_holder_waits_for_prep():
    assert ask(run("one-worker-24"), PREFETCH).prediction.gains_nothing


@pytest.mark.parametrize(("prep_end_ms", "expected_ms"), [(-5, 70), (20, 65), (40, 60), (90, 30), (200, 0)])
def test_only_the_links_idle_time_after_prep_hides_points(prep_end_ms, expected_ms):
    assert hidden_ms(10, 60, (0, 40, 140), prep_end_ms) == pytest.approx(expected_ms)


@pytest.mark.parametrize("gbps", [12, 25, 200])
def test_it_beats_neither_the_link_nor_a_resident_srs(gbps):
    whole, link = recorded("full-size-pinned"), Change(h2d_gbps=gbps)
    resident, prefetched, streamed = (
        ask(whole, change).prediction.window_ms
        for change in (link | Change(resident_srs=True), link | PREFETCH, link)
    )
    assert resident <= prefetched * 1.001 < streamed * 1.002
    assert prefetched > len(whole.analysis.calls) * 59e3 / gbps  # the vectors and the SRS are 59.7 GB


@pytest.mark.parametrize(("name", "state"), [("prefetched-27", "prefetched"), ("tuned-27", "resident")])
def test_it_is_refused_where_no_points_wait_for_their_phase(name, state):
    with pytest.raises(GapscopeError, match=f"already {state}"):
        ask(run(name), PREFETCH)


@pytest.mark.parametrize(
    ("log", "remedy", "change"),
    [
        (lambda: text("pinned-27"), "--srs resident", "resident-srs"),
        (lambda: text("pinned-27").replace("=81079", "=24564"), "--srs prefetched", "prefetch-srs"),
        (
            lambda: text("pinned-27").replace("limit_mib=0", "limit_mib=22888"),
            "--srs prefetched",
            "prefetch-srs",
        ),
        (lambda: recording("full-size-pinned"), "while the NTTs and the H MSM compute", "prefetch-srs"),
    ],
    ids=["large card", "small card", "limited card", "unknown card"],
)
def test_the_finding_offers_it_unless_the_card_holds_the_points(log, remedy, change):
    diagnosed = analysed(log())
    assert remedy in first_remedy(diagnosed)
    answering = [each.id for each in advise(diagnosed).ranking if "srs-streaming" in each.answers]
    assert answering == [change]


def test_a_run_that_prefetches_is_not_told_to():
    log = text("prefetched-27").replace("=81079", "=24564")
    assert "--pack-threads" in first_remedy(analysed(log))
