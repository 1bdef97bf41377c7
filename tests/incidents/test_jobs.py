import lzma
import re
from datetime import UTC, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest

import gapscope
from gapscope.analysis.jobs import PARTS
from tests.daemon import DIALECTS, EPOCH, Job, porep_jobs, simulate
from tests.helpers import PROVER_RUNS, ROOT, examined, grep, load_text, only_run

ENGINE = ROOT / "fixtures" / "engine"
KEYS = {
    "job_id",
    "proof_kind",
    "status",
    "total_ms",
    "synthesis_ms",
    "lock_wait_ms",
    "lock_held_ms",
    "prover_ms",
}


@cache
def mixed(dialect="lock-timed"):
    posts = [Job(f"wdpost-1-{n}", None, at_ms, "window-post") for n, at_ms in enumerate((20_000, 200_000))]
    return simulate(dialect=dialect, jobs=[*porep_jobs(4, 1000), *posts])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_jobs_latency_is_the_true_one_and_its_parts_sum_to_it(dialect):
    daemon = mixed(dialect)
    jobs = load_text(daemon.text).to_polars("jobs")
    true_ms = [daemon.finished_ms[order] - job.arrive_ms for order, job in enumerate(daemon.c.jobs)]
    assert jobs["job_id"].to_list() == [job.id for job in daemon.c.jobs]
    assert jobs["total_ms"].to_list() == pytest.approx(true_ms, abs=2)
    assert jobs.select(pl.sum_horizontal(*PARTS)).to_series().to_list() == pytest.approx(true_ms, abs=2)
    held_ms = [sum(c.unlock - c.lock for c in daemon.proved if c.order == n) for n in range(len(jobs))]
    assert jobs["lock_held_ms"].to_list() == pytest.approx(held_ms, rel=0.05)


@pytest.mark.parametrize("name", ["batch", "post-overwrite", "synth-4"])
def test_latency_is_what_the_real_engine_logged(name):
    path = ENGINE / f"{name}.log.xz"
    text = re.sub(r"\x1b\[\d+m", "", lzma.decompress(path.read_bytes()).decode())
    logged_ms = sorted(map(int, re.findall(r"proof_len=\d+ total_ms=(\d+)", text)))
    jobs = gapscope.load(path).to_polars("jobs").filter(status="complete")
    assert jobs["total_ms"].sort().to_list() == pytest.approx(logged_ms, abs=5)


def test_json_has_the_jobs_and_each_kinds_percentiles():
    diagnosis = load_text(mixed().text)
    (run,) = diagnosis.to_dict()["runs"]
    assert set(run["jobs"][0]) >= KEYS
    porep = next(kind for kind in run["latency"] if kind["proof_kind"] == "porep-c2")
    totals_ms = [job["total_ms"] for job in run["jobs"][:4]]
    assert [porep["p50_ms"], porep["p95_ms"]] == pytest.approx(np.quantile(totals_ms, [0.5, 0.95]))
    assert "jobs" not in diagnosis.to_dict(partitions=False)["runs"][0]


def test_a_job_cut_by_the_log_has_no_total():
    lines = mixed().lines
    first_end = next(n for n, line in enumerate(lines) if "GPU_END" in line)
    jobs = only_run("\n".join(lines[first_end + 40 : -12]))["jobs"]
    assert [(job["status"], job["total_ms"]) for job in (jobs[0], jobs[-1])] == [
        ("complete", None),
        ("cut", None),
    ]


def test_stderr_alone_counts_from_the_first_synthesis():
    jobs = load_text(grep(mixed().text, "cuzk_", invert=True)).to_polars("jobs")
    assert set(jobs["status"]) == {"complete"}
    assert (jobs["total_ms"].null_count(), jobs["start_wait_ms"].count(), jobs["accepted_utc"].count()) == (
        0,
        0,
        0,
    )


def test_why_a_proof_was_late():
    jobs = [
        *(Job(f"early-{n}", 2, 60_000 * n) for n in range(3)),
        Job("big", 12, 300_000),
        Job("late", 2, 300_001),
    ]
    (story,) = only_run(simulate(jobs=jobs, slots=2, jitter=0).text, job="late")["job_stories"]
    assert story["outcome"].startswith("late (porep-c2) arrived at 2026-03-13 10:05:00 UTC and took")
    assert story["reasons"] == [
        "It lost most in the part 'waiting to start': 54.0 s, against 0 ms.",
        "For 54.0 s of that, busy synthesis workers held work back.",
        "Meanwhile the CPU synthesised 1 other job: big.",
    ]


def test_a_job_that_never_reached_a_gpu_has_a_story_too():
    diagnosis = gapscope.load(ENGINE / "post-overwrite.log.xz", job="winpost-1000-9f3a61c07be2d403")
    (run,) = diagnosis.to_dict()["runs"]
    assert "was dropped from the prover's queue" in run["job_stories"][0]["outcome"]


def test_tables_have_their_moments_in_utc():
    diagnosis = load_text(mixed().text)
    for table, moment in (("calls", "end"), ("spans", "start"), ("gaps", "start"), ("jobs", "accepted")):
        at_ms, utc = diagnosis.to_polars(table)[f"{moment}_at_ms", f"{moment}_utc"].row(-1)
        assert abs(utc - EPOCH.replace(tzinfo=UTC) - timedelta(milliseconds=at_ms)) <= timedelta(
            microseconds=1
        )


def test_python_loads_a_fleet(tmp_path):
    for name, count in (("rig-a", 1), ("rig-b", 2)):
        (tmp_path / f"{name}.log").write_text(
            simulate(jobs=[Job(f"{name}-{n}", 2) for n in range(count)]).text
        )
    (tmp_path / "rig-c.log").write_text(simulate(jobs=[]).text)
    with pytest.warns(UserWarning, match="rig-c.log"):
        fleet = gapscope.load_fleet(tmp_path)
    assert {name[-9:]: len(host.to_polars("jobs")) for name, host in fleet.items()} == {
        "rig-a.log": 1,
        "rig-b.log": 2,
    }
    with pytest.raises(gapscope.GapscopeError, match="no call"):
        gapscope.load_fleet(tmp_path / "rig-c.log")


def test_an_srs_load_is_not_synthesis():
    text = simulate(jobs=[Job("w", None, kind="window-post")], srs_load=20_000, jitter=0).text
    (job,) = only_run(text)["jobs"]
    assert [job["synthesis_ms"], job["start_wait_ms"]] == pytest.approx([9000, 20_000], abs=3)


def test_a_job_is_complete_only_with_its_closing_line_where_the_prover_has_one():
    text = simulate(jobs=porep_jobs(2, 60_000)).text
    (run,) = examined(grep(text, "job_id=porep-1000-1 proof_len", invert=True)).runs
    assert run.run.jobs["status", "stage"].rows() == [
        ("complete", None),
        ("cut", "being assembled and checked"),
    ]
    (run,) = examined((PROVER_RUNS / "h100" / "pinned.log").read_text()).runs
    assert run.run.jobs["status"].to_list() == ["complete"]


def test_a_closing_line_with_no_id_ends_its_job_where_no_call_names_it():
    daemon = mixed("split")
    (run,) = examined(grep(daemon.text, "cuzk_"), keeps_idle_runs=True).runs
    posts = run.run.jobs.filter(proof_kind="window-post")
    assert posts["finished_at_ms"].to_list() == pytest.approx(
        [daemon.finished_ms[4], daemon.finished_ms[5]], abs=1
    )
