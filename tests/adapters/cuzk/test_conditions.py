"""The conditions around each call, against a count made directly from the log's lines."""

import re

import numpy as np
import pytest

import gapscope
from tests.helpers import grep, recording


def calls_of(text, tmp_path):
    (tmp_path / "cuzk.log").write_text(text)
    return gapscope.load(tmp_path / "cuzk.log").to_polars("calls")


def test_syntheses_and_queue_depth_are_counted_from_the_timeline(tmp_path):
    text = recording("release-pageable")
    calls = calls_of(text, tmp_path)

    def count(event, by_ms):
        at_ms = np.array(re.findall(rf"TIMELINE,(\d+),{event},", text), int)
        return (at_ms[:, None] <= by_ms).sum(axis=0)

    for call in calls.iter_rows(named=True):
        held_ms = np.linspace(call["lock_at_ms"], call["unlock_at_ms"], 500)
        running = count("SYNTH_START", held_ms) - count("SYNTH_END", held_ms)
        assert call["syntheses_running"] == pytest.approx(running.mean(), abs=0.02)
        start_ms = call["start_at_ms"]
        assert [call["queue_depth"]] == count("SYNTH_END", start_ms) - count("GPU_PICKUP", start_ms)
    assert calls["queue_depth"].max() > 0 and calls["syntheses_running"].max() > 0


def test_they_are_unknown_without_the_timeline(tmp_path):
    calls = calls_of(grep(recording("release-pageable"), "CUZK_TIMING"), tmp_path)
    assert calls["syntheses_running", "queue_depth"].null_count().row(0) == (len(calls),) * 2
