from datetime import timedelta
from functools import cache
from math import inf

import pytest

from gapscope import GapscopeError
from tests.daemon import EPOCH, Job, porep_jobs, simulate
from tests.helpers import by_id, examined, grep, incidents_in, load_text, only_run

HOUR_MS = 3_600_000
LATE_JOB = Job("porep-1-9", 2, arrive_ms=3 * HOUR_MS)


def hangs(usual_ms, for_ms=inf):
    return lambda _, call: for_ms if (call.order, call.partition) == (1, 3) else usual_ms


@cache
def hung(late=True):
    return simulate(jobs=[*porep_jobs(3), *[LATE_JOB] * late], batch=hangs(830))


def test_a_hang_after_the_last_gpu_end_names_the_call_its_phase_and_the_jobs():
    run = only_run(hung().text)
    (stall,) = run["incidents"]
    assert (stall["kind"], stall["finding"], stall["end_at_ms"]) == ("stall", "stalled", None)
    assert stall["start_at_ms"] == pytest.approx(max(call.end for call in hung().proved), abs=2)
    assert stall["summary"].startswith(
        "Since 2026-03-13 10:01 UTC: nothing has finished for 3.0 h, with 3 jobs waiting"
    )
    assert stall["details"][0] == "porep-1000-1 partition 3, on GPU 0, went silent after the phase 'H MSM'."
    assert stall["job_ids"] == ["porep-1000-1", "porep-1000-2", "porep-1-9"]
    line = by_id(run["findings"])["stalled"]["instances"][0]["line"]
    assert "CUZK_TIMING" in hung().lines[line - 1]


def test_a_stall_that_ends_is_dated_and_no_slowdown():
    (stall,) = incidents_in(simulate(batch=hangs(830, HOUR_MS)).text)
    assert not stall.is_open
    assert stall.duration_ms == pytest.approx(HOUR_MS, abs=5000)
    assert "spent that time in the phase 'batch add'" in stall.details[0]


def test_a_silent_log_is_stalled_only_as_of_a_later_moment():
    (run,) = examined(hung(late=False).text).runs
    end_ms = run.analysis.run.end_at_ms
    assert run.incidents == run.incidents_at(end_ms + 60_000) == []
    (stall,) = run.incidents_at(600_000)
    assert (stall.is_open, stall.last_at_ms, stall.counts["waiting_jobs"]) == (True, 600_000, 2)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(lambda: simulate(jobs=porep_jobs(2, HOUR_MS)).text, id="idle"),
        pytest.param(lambda: simulate(jobs=porep_jobs(1), srs_load=480_000).text, id="slow first load"),
        pytest.param(lambda: simulate(batch=hangs(830), stops=True).text, id="stopped"),
        pytest.param(
            lambda: grep(
                simulate(jobs=porep_jobs(2, HOUR_MS)).text,
                "GPU_END,porep-1000-0|job_id=porep-1000-0 proof_len",
                invert=True,
            ),
            id="end lines lost",
        ),
        pytest.param(lambda: simulate(jobs=[Job("a", synthesis_fails_at=2)]).text, id="failed"),
        pytest.param(lambda: simulate(jobs=[Job("a", None, circuits=2, batched=("b",))]).text, id="batch"),
    ],
)
def test_a_daemon_that_holds_no_work_is_never_stalled(text):
    (run,) = examined(text()).runs
    assert [each.sentence for each in run.incidents_at(9 * HOUR_MS) if each.kind == "stall"] == []


@pytest.mark.parametrize(("was", "stepped"), [("T13:", "T12:"), ("T13:", "T15:")])
def test_a_step_of_the_hosts_clock_is_no_stall(was, stepped):
    text = simulate(jobs=porep_jobs(2, 3 * HOUR_MS)).text.replace(was, stepped)
    run = only_run(text)
    assert run["incidents"] == []
    assert [job["total_ms"] < 60_000 for job in run["jobs"]] == [True, True]


def test_one_gpu_hangs_while_the_other_works():
    daemon = simulate(gpus=2, jobs=porep_jobs(6, 120_000), batch=hangs(830))
    (stall,) = incidents_in(daemon.text)
    (gpu,) = {call.gpu for call in daemon.calls if (call.order, call.partition) == (1, 3)}
    assert (stall.gpus, stall.counts["working_gpus"], stall.is_open) == ((gpu,), 1, True)
    assert "porep-1000-1" in stall.job_ids
    assert incidents_in(daemon.text, gpus=[1 - gpu]) == []


def test_a_daemon_that_never_reaches_its_gpu_is_diagnosed():
    (stall,) = incidents_in(simulate(jobs=[*porep_jobs(1), LATE_JOB], synth=inf).text)
    assert "10 syntheses had begun and not ended" in stall.details[0]


def test_relative_times_count_from_the_logs_real_end():
    run = only_run(hung().text, since="-1h")
    assert (run["calls"], [each["kind"] for each in run["incidents"]]) == (0, ["stall"])
    assert only_run(hung().text, until="1m")["incidents"] == []
    with pytest.raises(GapscopeError, match="leaves no GPU time"):
        load_text(hung().text, until="1s")


def test_a_restart_closes_a_stall_and_the_last_hour_is_the_last_runs():
    text = hung().text + simulate(jobs=porep_jobs(1), epoch=EPOCH + timedelta(hours=15)).text
    stall, restart = incidents_in(text)
    assert restart.job_ids == ("porep-1000-1", "porep-1000-2", "porep-1-9")
    assert (stall.when, stall.end_at_ms) == (
        "2026-03-13 10:01 to 13:00 UTC",
        pytest.approx(3 * HOUR_MS, abs=1e4),
    )
    assert only_run(text, since="-1h")["run"] == 2


def test_a_later_job_finishing_does_not_excuse_a_hung_one():
    run = only_run(simulate(jobs=porep_jobs(4, 600_000), synth=hangs(9000)).text)
    assert [job["status"] for job in run["jobs"]] == ["complete", "stalled", "complete", "complete"]
    (stall,) = run["incidents"]
    assert "1 job stopped moving, while others finished; porep-1000-1 is in synthesis" in stall["summary"]


def test_a_long_queue_that_moves_is_no_stall():
    jobs = [*porep_jobs(20), *(Job(f"w{n}", None, 60_000 + 40_000 * n, "window-post") for n in range(3))]
    (run,) = examined(simulate(jobs=[*jobs], batch=5000, killed_at_ms=900_000).text).runs
    assert set(run.run.jobs["status"]) == {"complete", "cut"}


def test_a_log_of_nothing_but_arrivals_is_a_stall_even_after_dropped_lines():
    arrivals = grep(simulate(jobs=porep_jobs(4, 1_200_000)).text, "job enqueued")
    hole = "Mar 13 10:00:00 rig systemd-journald[3]: Suppressed 9 messages from cuzk.service\n"
    for text, waiting in ((arrivals, 4), (arrivals.replace("\n", f"\n{hole}", 1), 3)):
        (stall,) = incidents_in(text)
        assert (stall.is_open, stall.counts["waiting_jobs"]) == (True, waiting)


def test_open_jobs_are_timed_to_the_logs_end_in_the_stage_that_they_are_in():
    jobs = {job["job_id"]: job for job in only_run(hung().text)["jobs"]}
    for job_id, stage, part in (
        ("porep-1000-1", "on a GPU", "prover_ms"),
        ("porep-1000-2", "queued for a GPU", "gpu_queue_ms"),
    ):
        assert (jobs[job_id]["stage"], jobs[job_id]["total_ms"]) == (stage, None)
        assert jobs[job_id][part] == pytest.approx(3 * HOUR_MS, rel=0.01)
