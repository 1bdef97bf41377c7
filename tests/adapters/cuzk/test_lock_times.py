"""Where no line dates the locks, their times and their doubt are checked against the hardware's own."""

import re

import numpy as np
import pytest

from gapscope.adapters.cuzk.stitch.placement import _running_clip
from tests.helpers import load_text, recording, truth


@pytest.mark.parametrize("name", ["narrow-2workers", "ntth-pageable", "release-pageable", "static-lock"])
def test_the_true_start_of_each_call_lies_within_its_doubt(name):
    timed = zip(recording(name).splitlines(keepends=True), truth(name)["line_times_us"], strict=True)
    kept = [(line, at_us) for line, at_us in timed if not re.search("mutex_|barrier_wait", line)]
    true_ms = [
        at_us / 1000 - int(total[1])
        for line, at_us in kept
        if (total := re.search(r"gpu_total_ms=(\d+)", line))
    ]
    run = load_text("".join(line for line, _ in kept))._diagnosis.main_run.analysis.run
    calls = run.calls.sort("lock_at_ms")
    errors_ms = np.abs(true_ms - calls["lock_at_ms"].to_numpy())
    assert (errors_ms <= calls["lock_doubt_ms"].to_numpy()).all()
    assert errors_ms.max() < 12 and calls["lock_doubt_ms"].max() < 100


def test_the_running_clip_equals_clipping_one_by_one():
    random = np.random.default_rng(0)
    low = random.normal(size=300).cumsum() - random.exponential(20, 300)
    high = low + random.exponential(60, 300)
    wanted = [low[0]]
    for bounds in zip(low[1:], high[1:], strict=True):
        wanted.append(np.clip(wanted[-1], *bounds))
    assert _running_clip(low, high).tolist() == wanted
