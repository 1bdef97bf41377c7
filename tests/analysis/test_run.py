"""The analysis on a Run alone: any slice of time, no calls at all, and the schemas."""

from dataclasses import replace

import numpy as np
import pytest

from gapscope.analysis import analyse
from gapscope.analysis.window import Window
from gapscope.evidence.sources import Evidence
from gapscope.evidence.traces.activity import read_activity
from gapscope.model.run import JOBS, Run, Setup
from gapscope.util.tables import as_frame
from tests.helpers import RECORDINGS, truth
from tests.whatif.runs import recorded


def causes_ms(run, start_ms, end_ms, evidence=None):
    analysis = analyse(run, evidence or Evidence(), Window.between(run, start_ms, end_ms))
    return {cause: time.ms for cause, time in analysis.causes.items()}


@pytest.mark.parametrize("name", ["static-lock", "release-starved", "release-bursty"])
def test_slices_cut_anywhere_sum_to_the_whole(name):
    whole = recorded(name).analysis
    (gpu,) = whole.gpus
    edges_ms = np.linspace(gpu.start_at_ms, gpu.end_at_ms, 8)
    slices = [causes_ms(whole.run, *edges_ms[n : n + 2]) for n in range(7)]
    for cause, between_ms in whole.causes_between(edges_ms).items():
        assert [each[cause] for each in slices] == pytest.approx(between_ms, abs=1e-6)
        assert between_ms.sum() == pytest.approx(whole.causes[cause].ms, abs=1e-6)


def test_time_after_the_logs_end_is_unknown():
    run = recorded("release-pinned").analysis.run
    assert causes_ms(run, run.end_at_ms, run.end_at_ms + 5000)["unattributed"] == 5000


def test_an_empty_trace_takes_its_kernel_time_from_activity():
    evidence = Evidence(activity=read_activity(RECORDINGS / "release-pinned.gpu.csv.gz"))
    found_ms = causes_ms(Run(setup=Setup(gpus=(0,))), 0, 60_000, evidence)
    assert found_ms["compute"] == pytest.approx(
        truth("release-pinned")["gpus"][0]["causes"]["compute"], rel=0.01
    )
    assert sum(found_ms.values()) == pytest.approx(60_000)


def test_a_missing_or_misspelt_column_is_an_error():
    columns = dict.fromkeys(JOBS) | {"attempt": np.arange(2)}
    assert as_frame(JOBS, columns)["failed"].to_list() == [None, None]
    columns["fialed"] = columns.pop("failed")
    with pytest.raises(KeyError, match="failed, fialed"):
        as_frame(JOBS, columns)
    run = recorded("release-pinned").analysis.run
    with pytest.raises(TypeError, match="lock_at_ms"):
        replace(run, calls=run.calls.drop("lock_at_ms"))
