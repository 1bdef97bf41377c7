"""The stitcher against the make-believe daemon's own record of who printed what."""

import pytest

from tests.daemon import DIALECTS, Job, porep_jobs, simulate
from tests.helpers import by_id, grep, load_text, only_run, recording, shares
from tests.whatif.runs import adapted, analysed, cause_shares, recorded

LOCKED = ("ntt_msm_h_ms", "batch_add_ms", "tail_msm_ms", "gpu_total_ms")
UNLOCKED = ("prep_msm_ms", "b_g2_msm_ms")


def calls_in(text):
    return adapted(text).stitched.calls.to_dicts()


def wrong_calls(daemon, calls, fields):
    """Rows whose fields are not the ones that their call printed."""
    assert len(calls) == len(daemon.proved)
    rows = {(row["job_id"], row["partition"], row["start_at_ms"]): row for row in calls}
    pairs = [(call, rows[call.job.id, call.partition, int(call.start)]) for call in daemon.proved]
    assert all(row["worker"] == call.worker for call, row in pairs)
    return [row for call, row in pairs if any(row[name] != call.logged[name] for name in fields)]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("workers", [1, 2, 3, 4])
def test_one_gpu_gets_every_locked_line_right(dialect, workers):
    daemon = simulate(dialect=dialect, workers=workers, seed=workers)
    run = adapted(daemon.text).stitched
    calls = run.calls.to_dicts()
    assert (run.setup.dialect, run.setup.dialect_is_certain) == (dialect, True)
    assert wrong_calls(daemon, calls, LOCKED) == []
    assert all(row["doubt"] for row in wrong_calls(daemon, calls, UNLOCKED))


@pytest.mark.parametrize("dialect", ["ntt-detail", "lock-timed"])
@pytest.mark.parametrize(("gpus", "workers"), [(2, 1), (2, 2), (4, 3), (8, 2), (8, 4)])
def test_several_gpus_interleave(dialect, gpus, workers):
    jobs = porep_jobs(2 * gpus)
    daemon = simulate(
        dialect=dialect, gpus=gpus, workers=workers, jobs=jobs, slots=12 * gpus, budget=24 * gpus
    )
    calls = calls_in(daemon.text)
    assert len(wrong_calls(daemon, calls, LOCKED)) <= 0.05 * len(daemon.proved)
    assert [row["gpu"] for row in calls] == [row["worker"] // workers for row in calls]
    unmarked = [row for row in wrong_calls(daemon, calls, LOCKED + UNLOCKED) if not row["doubt"]]
    assert len(unmarked) <= 0.02 * len(daemon.proved)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "load",
    [
        {"workers": 1, "b_g2": 3500, "prep": 3500, "free": 150},
        {"workers": 2, "b_g2": 3500, "prep": 3500},
        {"workers": 2, "slots": 2, "prep": 3500},
        {"workers": 2, "jobs": porep_jobs(3, every_ms=90_000), "prep": 3500},
    ],
)
def test_derived_causes_follow_their_definitions(dialect, load):
    daemon = simulate(dialect=dialect, **load)
    true_ms, found = daemon.true_causes(0), cause_shares(analysed(daemon.text))
    found["locked"] = sum(found[cause] for cause in ("compute", "h2d_vectors", "h2d_points", "lock_overhead"))
    for cause, ms in true_ms.items():
        assert found[cause] == pytest.approx(100 * ms / sum(true_ms.values()), abs=1), cause


def test_kinds_batches_and_whole_jobs_share_a_log():
    jobs = [
        Job("snap-1000-1", 16, kind="snap-update"),
        Job("wdpost-1000-0-[12 0 255 7 1 2 3 4]", None, 5000, "window-post"),
        Job("porep-1000-2", None, 6000, circuits=20, batched=("porep-1000-9",)),
        Job("ps-porep-1000-3-77", 10, 7000),
    ]
    daemon = simulate(jobs=jobs)
    run = only_run(daemon.text)
    assert wrong_calls(daemon, run["partitions"], LOCKED) == []
    whole = {row["job_id"]: row for row in run["partitions"] if row["partition"] is None}
    assert whole[jobs[1].id]["proof_kind"] == "window-post"
    batch = whole["porep-1000-2"]
    assert batch["circuits"] == 20
    all_ntts_ms = batch["ntt_kernels_ms"] + batch["coset_intt_sync_ms"] + batch["msm_invoke_ms"]
    assert all_ntts_ms == pytest.approx(batch["ntt_msm_h_ms"], abs=60)
    assert run["proofs"] == pytest.approx(1 + 1 + 2 + 1)


def test_a_retried_id_is_a_new_attempt_and_the_pause_is_no_starvation():
    daemon = simulate(jobs=[Job("porep-1-1", fails_at=3), Job("porep-1-1", arrive_ms=300_000)])
    diagnosis = load_text(daemon.text)
    calls, (run,) = diagnosis.to_polars("calls"), diagnosis.to_dict()["runs"]
    assert calls.filter(attempt=1)["partition"].sort().to_list() == list(range(10))
    assert calls.filter(status="failed").select("attempt", "partition").rows() == [(0, 3)]
    assert shares(run)["no_work"] > 70
    assert shares(run)["starved"] < 5
    assert "out of memory" in by_id(run["findings"])["failed-proofs"]["evidence"][0]


@pytest.mark.parametrize("only_stderr", [False, True])
def test_each_restart_is_a_run(only_stderr):
    text = recording("narrow-2workers") + recording("release-pinned") + recording("static-lock")
    runs = load_text(grep(text, "^2026", invert=True) if only_stderr else text)._diagnosis.runs
    assert [(run.analysis.setup.dialect, len(run.analysis.calls)) for run in runs] == [
        ("narrow-lock", 20),
        ("lock-timed", 30),
        ("whole-lock", 20),
    ]


def test_a_crash_loop_makes_no_empty_runs():
    text = recording("release-pinned")
    startup = "".join(text.splitlines(keepends=True)[:6])
    runs = load_text(startup * 50 + text + startup)._diagnosis.runs
    assert [len(run.analysis.calls) for run in runs] == [30]


def test_a_log_that_begins_and_ends_mid_call():
    lines = recording("release-pageable").splitlines(keepends=True)
    logged = recorded("release-pageable").analysis.logged
    whole = {(p["job_id"], p["partition"]): p for p in logged.to_dicts()}
    run = only_run("".join(lines[200:-150]))
    assert run["partitions"][0]["status"] == run["partitions"][-1]["status"] == "cut"
    complete = [row for row in run["partitions"] if row["status"] == "complete"]
    assert len(complete) > 10
    assert all(
        row[name] == whole[row["job_id"], row["partition"]][name] for row in complete for name in LOCKED
    )


def test_gpus_are_inferred_from_stderr_alone():
    run = analysed(grep(recording("two-gpus"), "^2026", invert=True))
    assert run.analysis.calls["gpu"].to_list() == recorded("two-gpus").analysis.calls["gpu"].to_list()
    assert any("GPU numbers are assumed" in caveat for caveat in run.caveats)


def test_old_dialects_run_everything_on_device_0():
    run = only_run(simulate(dialect="whole-lock", gpus=2).text)
    assert {row["gpu"] for row in run["partitions"]} == {0}
    assert by_id(run["findings"])["unused-gpu"]["remedies"][0]["takes"] == "upgrade"


def test_calls_that_start_together_have_doubtful_prep_lines():
    def synthesis_ms(rng, call):
        return 9000

    calls = calls_in(simulate(synth=synthesis_ms, jobs=[Job("porep-1-1", 2)], prep=800, jitter=0.05).text)
    assert [row["doubt"] for row in calls] == ["prep or b_g2"] * 2


def test_phases_that_do_not_add_up_are_marked():
    calls = calls_in(recording("release-pageable").replace("batch_add_ms=107", "batch_add_ms=307", 1))
    assert [row["batch_add_ms"] for row in calls if row["doubt"] == "locked lines"] == [307]


def test_the_prover_line_overrides_the_dialect():
    text = recording("release-pinned-1worker")
    run = only_run(
        "GAPSCOPE_PROVER: version=1 lock=whole b_g2=joined srs=resident upload=overlapped\n" + text
    )
    assert "whole-call-lock" in by_id(run["findings"])
    assert shares(run)["h2d_points"] == 0
    # An overlapped upload can cost only time in which the lock is free.
    as_cuzk = cause_shares(recorded("release-pinned-1worker"))
    assert shares(run)["h2d_vectors"] <= as_cuzk["handoff"] < as_cuzk["h2d_vectors"]
