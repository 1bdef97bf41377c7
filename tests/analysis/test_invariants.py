"""What must hold for any log, however it interleaves and whatever it lacks."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapscope import GapscopeError
from gapscope.util.intervals import Intervals
from tests.daemon import DIALECTS, Job, porep_jobs, simulate
from tests.helpers import by_id, grep, load_text, only_run, recording, shares

seeded = settings(derandomize=True, deadline=None, max_examples=30)


def check_accounts(diagnosis):
    data = diagnosis.to_dict()
    json.dumps(data, allow_nan=False)
    for run in data["runs"]:
        for gpu in run["gpus"]:
            figures = gpu["causes"].values()
            assert sum(figure["ms"] for figure in figures) == pytest.approx(gpu["window_ms"], abs=0.02)
            assert all(0 <= figure["low_ms"] <= figure["ms"] <= figure["high_ms"] for figure in figures)


daemons = st.builds(
    simulate,
    dialect=st.sampled_from(DIALECTS),
    gpus=st.sampled_from([1, 1, 2, 3, 8]),
    workers=st.integers(1, 4),
    jobs=st.lists(
        st.builds(
            Job,
            id=st.sampled_from(["porep-1-1", "porep-1-2", "snap-1-3"]),
            partitions=st.sampled_from([None, 3, 10]),
            arrive_ms=st.integers(0, 80_000),
            fails_at=st.sampled_from([None, None, 1]),
        ),
        min_size=1,
        max_size=4,
    ),
    slots=st.integers(1, 30),
    prep=st.integers(1, 6000),
    b_g2=st.integers(1, 6000),
    free=st.sampled_from([0, 400]),
    jitter=st.sampled_from([0, 0.2, 0.9]),
    seed=st.integers(0, 1000),
)


@pytest.mark.usefixtures("replays")
@settings(seeded, max_examples=12)
@given(daemons, st.sampled_from([0, 0, 0.05, 0.4]), st.randoms(use_true_random=True))
def test_causes_sum_to_the_window_for_any_interleaving(daemon, lost_share, rng):
    rng.seed(daemon.c.seed)
    last_start = max(n for n, line in enumerate(daemon.lines) if "GPU_START" in line)
    kept = [line for n, line in enumerate(daemon.lines) if rng.random() >= lost_share or n == last_start]
    check_accounts(load_text("\n".join(kept)))


@pytest.mark.parametrize("dialect", ["whole-lock", "prestage", "lock-timed"])
def test_cutting_a_log_at_any_line_never_crashes(dialect):
    """Every third line, from either side by turns. The two calls put each kind of line at several places."""
    lines = simulate(dialect=dialect, jobs=[Job("porep-1-1", 2)]).lines
    diagnosed = 0
    cuts = range(DIALECTS.index(dialect) % 3, len(lines), 3)
    for cut in cuts:
        part = lines[:cut] if cut % 2 else lines[cut:]
        try:
            check_accounts(load_text("\n".join(part)))
            diagnosed += 1
        except GapscopeError:
            assert not any("GPU_END" in line for line in part)
    assert diagnosed > len(cuts) / 2


@settings(seeded, max_examples=8)
@given(
    st.sampled_from(["two-gpus", "prestage-2workers", "ntth-pageable"]), st.floats(0, 0.9), st.floats(0.1, 1)
)
def test_any_slice_of_a_recording_adds_up(name, start, length):
    lines = recording(name).splitlines()
    check_accounts(load_text("\n".join(lines[int(start * len(lines)) :][: int(length * len(lines))])))


@pytest.mark.parametrize("name", ["release-starved", "prestage-2workers"])
def test_one_lost_line_moves_no_cause_by_more_than_its_call(name):
    """Every timing line of a call's worth of log, from the middle."""
    lines = recording(name).splitlines()
    clean = load_text("\n".join(lines))
    shortest_call_ms = clean.to_polars("calls")["gpu_ms"].min()
    timing = [n for n, line in enumerate(lines) if re.search("CUZK_|_TIMING|,GPU_", line)]
    for lost in timing[len(timing) // 2 :][:12]:
        causes = load_text("\n".join(lines[:lost] + lines[lost + 1 :])).to_polars("causes")
        assert (causes["ms"] - clean.to_polars("causes")["ms"]).abs().max() <= shortest_call_ms, lines[lost]


@pytest.mark.parametrize("family", ["TIMELINE", "CUZK_NTT_H", "GPU_TIMING", "FIN_TIMING", "^2026"])
def test_a_family_of_lines_grepped_out(family):
    text = recording("release-starved")
    found, clean = shares(only_run(grep(text, family, invert=True))), shares(only_run(text))
    assert found == pytest.approx(clean, abs=2)


@pytest.mark.parametrize("family", ["CUZK_TIMING", "CUZK_NTT_H"])
def test_one_family_of_cpp_lines_alone(family):
    run = only_run(grep(recording("release-pageable"), family))
    assert (run["calls"], run["has_clock"], run["seconds_per_proof"]) == (30, False, None)
    assert run["findings"][0]["id"] == "pageable-upload"
    assert "starved" in by_id(run["not_checked"])


@pytest.mark.parametrize("family", ["GPU_TIMING", "TIMELINE"])
def test_clocked_lines_alone_leave_the_calls_unattributed(family):
    run = only_run(grep(recording("release-pageable"), family))
    assert run["calls"] == 30
    assert shares(run)["unattributed"] > 99
    assert [finding["id"] for finding in run["findings"]] == ["missing-lines"]


def test_lines_dropped_by_journald_are_unattributed_not_idle():
    lines = simulate(jobs=porep_jobs(6)).lines
    lines[500:900] = ["systemd-journald[311]: Suppressed 400 messages from cuzk.service"]
    found = shares(only_run("\n".join(lines)))
    assert found["unattributed"] > 20
    assert found["handoff"] + found["starved"] + found["no_work"] < 1


spans = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=6)


@seeded
@given(spans, spans)
def test_intervals_behave_as_sets(first, second):
    def both(pairs):
        starts, ends = (np.array([pair[n] for pair in pairs], dtype=float) for n in (0, 1))
        return Intervals.covering(starts, ends), {t for start, end in pairs for t in range(start, end)}

    (a, a_set), (b, b_set) = both(first), both(second)
    ticks = np.arange(31.0)
    for intervals, expected in ((a | b, a_set | b_set), (a & b, a_set & b_set), (a - b, a_set - b_set)):
        assert set(np.flatnonzero(intervals.overlap(ticks, ticks + 1) > 0.5)) == expected
