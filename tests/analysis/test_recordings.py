"""Accuracy against hardware truth. A point is one percent of a GPU's window."""

import re
from functools import cache

import pytest

import gapscope
from tests.analysis.accuracy import ESTIMATED
from tests.helpers import NAMES, RECORDINGS, only_run, recording, truth


@cache
def diagnosed(name, **options):
    (run,) = gapscope.load(RECORDINGS / f"{name}.log", **options).to_dict()["runs"]
    return run


def figures(run, name):
    """(cause, gapscope's figure, the true ms, one point in ms) for every GPU and cause."""
    for gpu, true in zip(run["gpus"], truth(name)["gpus"], strict=True):
        total_ms = sum(figure["ms"] for figure in gpu["causes"].values())
        assert total_ms == pytest.approx(true["window_ms"], rel=0.001)
        for cause, true_ms in true["causes"].items():
            yield cause, gpu["causes"][cause], true_ms, true["window_ms"] / 100


@pytest.mark.parametrize("name", NAMES)
def test_from_the_log_alone(name):
    run, true = diagnosed(name), truth(name)
    assert run["dialect"] == true["dialect"]
    error_points, range_points = (2, 20) if "CUZK_NTT_H" in recording(name) else (3, 40)
    idle_points = {}
    for cause, figure, true_ms, point in figures(run, name):
        assert abs(figure["ms"] - true_ms) <= point * (error_points if cause in ESTIMATED else 1), cause
        assert figure["low_ms"] <= figure["ms"] <= figure["high_ms"]
        assert figure["low_ms"] - point / 2 <= true_ms <= figure["high_ms"] + point / 2, cause
        assert figure["high_ms"] - figure["low_ms"] <= range_points * point
        assert (figure["basis"] == "estimated") == (cause in ESTIMATED)
        idle_points[cause] = max(idle_points.get(cause, 0), true_ms / point * (cause != "compute"))
    blamed = [finding["cause"] for finding in run["findings"] if finding["cause"]]
    assert idle_points[blamed[0]] >= max(idle_points.values()) - 5
    assert min(idle_points[cause] for cause in blamed) >= 1

    rows = {(row["job_id"], row["partition"]): row for row in run["partitions"]}
    for fields, least in (
        (("ntt_msm_h_ms", "batch_add_ms", "tail_msm_ms", "gpu_total_ms", "gpu", "worker"), 1),
        (("prep_msm_ms", "b_g2_msm_ms"), 0.85),
    ):
        right = [rows[p["job_id"], p["partition"]][f] == p[f] for p in true["partitions"] for f in fields]
        assert sum(right) >= least * len(right)
    for row in run["partitions"]:
        parts_ms = [ms for phase, ms in row["breakdown"].items() if phase.endswith("_ms")]
        assert min(parts_ms) >= 0
        assert sum(parts_ms) == row["gpu_ms"]


@pytest.mark.parametrize("name", NAMES)
def test_with_gpu_activity(name):
    run = diagnosed(name, activity=RECORDINGS / f"{name}.gpu.csv.gz")
    for cause, figure, true_ms, point in figures(run, name):
        assert abs(figure["ms"] - true_ms) <= point, cause
        assert figure["basis"] == "measured" if cause in ESTIMATED[:3] else figure["basis"] != "estimated"


@pytest.mark.parametrize("name", ["release-pageable", "full-size-pinned", "release-mixed"])
def test_estimated_upload_rates_are_near_the_measured_ones(name):
    measured = diagnosed(name, activity=RECORDINGS / f"{name}.gpu.csv.gz")["uploads"]
    for guess, fact in zip(diagnosed(name)["uploads"], measured, strict=True):
        assert (guess["basis"], fact["basis"]) == ("estimated", "measured")
        assert guess["bytes_per_call"] == 96 * truth(name)["setup"]["constraints"]
        assert guess["gbps"] == pytest.approx(fact["gbps"], rel=0.2)


@pytest.mark.parametrize(
    "names", [("release-bursty", "release-pageable"), ("release-starved", "release-starved-less")]
)
def test_two_recordings_merged_by_time(names):
    """As two-gpus was made, but with idle stretches, and calls that start on the same millisecond."""
    timed = []
    for gpu, name in enumerate(names):
        for us, line in zip(truth(name)["line_times_us"], recording(name).splitlines(), strict=True):
            line = re.sub(r"(worker(?:_id)?=)(\d)", lambda m, gpu=gpu: f"{m[1]}{int(m[2]) + 2 * gpu}", line)
            line = line.replace("gpu=0", f"gpu={gpu}").replace("porep-1000", f"porep-100{gpu}")
            if not (gpu and "starting" in line):
                timed.append((us, line.replace("gpus=[0]", "gpus=[0, 1]")))
    run = only_run("\n".join(line for _, line in sorted(timed, key=lambda pair: pair[0])))
    for gpu, name in zip(run["gpus"], names, strict=True):
        for cause, figure, true_ms, point in figures({"gpus": [gpu]}, name):
            assert abs(figure["ms"] - true_ms) <= point * (3 if cause in ESTIMATED else 1), cause
