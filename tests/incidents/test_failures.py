import lzma
import re
from datetime import timedelta
from functools import cache

import pytest

import gapscope
from tests.daemon import EPOCH, Job, porep_jobs, simulate
from tests.helpers import ROOT, by_id, examined, grep, incidents_in, load_text, only_run

ENGINE = ROOT / "fixtures" / "engine"
STAMP = "2026-03-13T10:00:50.000000Z"


@cache
def healthy():
    return simulate(jobs=porep_jobs(1)).text


def engine_run(name):
    (run,) = gapscope.load(ENGINE / f"{name}.log.xz").to_dict()["runs"]
    return run


@pytest.mark.parametrize(
    ("line", "quoted"),
    [
        (f"{STAMP} ERROR cuzk_core::engine: failed to split batched proofs error=short", "failed to split"),
        (f"{STAMP} ERROR cuzk_server::service: prove failed error=gone", "prove failed: gone"),
        (f"{STAMP} ERROR cuzk_daemon: a message of some later release", "some later release"),
        ("thread 'main' panicked at 'no more room', cuzk-daemon/src/main.rs:4:5", "no more room"),
        ("thread '<unnamed>' (77) panicked at cuzk-core/src/pool.rs:9:1:", "src/pool.rs:9:1"),
    ],
)
def test_any_error_or_panic_is_a_failure(line, quoted):
    run = only_run(f"{healthy()}{line}\n")
    (incident,) = run["incidents"]
    assert (incident["kind"], incident["finding"]) == ("failures", "failed-proofs")
    assert quoted in incident["summary"]
    assert by_id(run["findings"])["failed-proofs"]["title"] == "The daemon logged errors"
    assert [job["status"] for job in run["jobs"]] == ["complete"]


def test_a_warning_and_another_programs_error_are_none():
    lines = f"{STAMP}  WARN cuzk_core::engine: synthesis failed twice\n{STAMP} ERROR h2::codec: broken pipe\n"
    lines += "thread 'main' panicked at src/main.rs:4:5:\nError: no such bucket\n"
    run = only_run(healthy() + lines)
    assert run["incidents"] == []
    assert "failed-proofs" in by_id(run["ruled_out"])


@pytest.mark.parametrize(("writer", "count"), [("cuzk[5]", 1), ("lotus[9]", 0)])
def test_a_panic_in_a_shared_journal_is_its_writers(writer, count):
    text = "".join(f"Mar 13 10:00:00 rig cuzk[5]: {line}\n" for line in healthy().splitlines())
    panic = f"Mar 13 10:01:00 rig {writer}: thread 'main' panicked at src/main.rs:4:5:\n"
    assert len(incidents_in(text + panic)) == count


def test_a_panic_alone_is_no_provers_log():
    with pytest.raises(gapscope.GapscopeError):
        load_text("thread 'main' panicked at src/main.rs:4:5:\n")


def test_an_error_that_names_no_job_ends_the_one_that_fell_silent():
    begun = simulate(jobs=[Job("w", None, kind="window-post")], killed_at_ms=1000).text
    (run,) = examined(f"{begun}{STAMP} ERROR cuzk_core::engine: synthesis failed error=no input\n").runs
    assert run.run.jobs["status", "error"].rows() == [("failed", "synthesis failed: no input")]
    assert [each.kind for each in run.incidents_at(1e7)] == ["failures"]


def test_failures_are_open_until_a_proof_succeeds():
    failing = [Job(f"porep-1-{n}", 2, 60_000 * n, fails_at=0) for n in range(1, 4)]
    (incident,) = incidents_in(simulate(jobs=[Job("good", 2), *failing]).text)
    assert (incident.is_open, incident.counts["failed_jobs"]) == (True, 3)
    assert "3 of 4 jobs failed" in incident.sentence
    later = [Job("good", 2, 600_000), Job("bad", 2, 7_200_000, fails_at=1)]
    assert [each.is_open for each in incidents_in(simulate(jobs=failing + later).text)] == [False, True]


def test_a_cuda_panic_of_the_real_engine():
    run = engine_run("fail-gpu")
    (incident,) = run["incidents"]
    assert "porep-1000-103 failed" in incident["summary"]
    assert "out of memory" in incident["summary"]
    assert [job["status"] for job in run["jobs"] if job["job_id"] == "porep-1000-103"] == [
        "failed",
        "complete",
    ]


def test_a_retry_that_meets_its_failed_attempt():
    run = engine_run("fail-retry-at-once")
    assert any("sent again" in each for each in by_id(run["findings"])["failed-proofs"]["evidence"])
    attempts = [job for job in run["jobs"] if job["job_id"] == "porep-1000-103"]
    assert [job["status"] for job in attempts] == ["failed", "complete"]
    assert attempts[1]["total_ms"] == pytest.approx(121_366, abs=5)  # as the engine logged it


def test_jobs_that_the_real_engine_overwrote_are_named_and_explained():
    run, lost = (
        engine_run("post-overwrite"),
        ["wdpost-1000-0-[12 0 255 7 1 2 3 4]", "winpost-1000-9f3a61c07be2d403"],
    )
    (incident,) = run["incidents"]
    assert (incident["finding"], incident["job_ids"]) == ("lost-jobs", lost)
    assert [job["job_id"] for job in run["jobs"] if job["status"] == "lost"] == lost
    evidence = " ".join(by_id(run["findings"])["lost-jobs"]["evidence"])
    assert all(word in evidence for word in (*lost, "same key"))
    assert "failed-proofs" not in by_id(run["ruled_out"])


def test_a_lost_batch_loses_all_its_sectors():
    jobs = [
        Job("porep-1-1", 3),
        Job("porep-1-2", None, 1, batched=("porep-1-3",)),
        Job("w", None, 2, "winning-post"),
    ]
    daemon = simulate(
        jobs=jobs, workers=1, batch=30_000, jitter=0, synth=lambda _, call: 1000 + 500 * call.order
    )
    assert [call.job.id for call in daemon.calls if call.lost] == ["porep-1-2"]
    assert incidents_in(daemon.text)[0].job_ids == ("porep-1-2", "porep-1-3")


def test_a_whole_job_whose_lines_are_missing_is_not_called_lost():
    jobs = [*porep_jobs(2), Job("w1", None, 0, "window-post"), Job("w2", None, 60_000, "window-post")]
    assert incidents_in(grep(simulate(jobs=jobs).text, "GPU_(PICKUP|START|END),w1", invert=True)) == []


def restarts(count, minutes, **settings):
    epochs = (EPOCH + timedelta(minutes=minutes * n) for n in range(count))
    return "".join(simulate(jobs=[Job("porep-1-1", 2)], epoch=epoch, **settings).text for epoch in epochs)


@pytest.mark.parametrize("killed_at_ms", [0, 12_000], ids=["before any work", "in a call"])
def test_a_crash_loop_is_one_incident_across_its_runs(killed_at_ms):
    diagnosis = load_text(restarts(5, 1, killed_at_ms=killed_at_ms))
    (loop,) = (each for each in diagnosis._diagnosis.incidents if each.finding != "killed")
    assert (loop.finding, loop.counts, loop.is_open) == ("crash-loop", {"restarts": 4}, True)
    assert loop.sentence.startswith("Since 2026-03-13 10:00:00 UTC: the prover started again 4 times")
    last = diagnosis.to_dict()["runs"][-1]
    assert "crash-loop" in by_id(last["findings"])
    assert "failed-proofs" not in by_id(last["ruled_out"])


@pytest.mark.parametrize(
    ("minutes", "settings", "killed"),
    [(1, {}, 0), (1, {"killed_at_ms": 12_000, "stops": True}, 4), (600, {"killed_at_ms": 12_000}, 3)],
    ids=["when idle", "in order", "far apart"],
)
def test_an_operators_restarts_are_no_crash_loop(minutes, settings, killed):
    assert [each.finding for each in incidents_in(restarts(4, minutes, **settings))] == ["killed"] * killed


def test_stderr_alone_shows_a_crash_loop_and_the_jobs_that_it_ended():
    found = incidents_in(grep(restarts(4, 1, killed_at_ms=12_000), "cuzk_", invert=True))
    assert [each.finding for each in found] == ["killed", "killed", "killed", "crash-loop"]
    assert re.match(r"Since \d\d\.\d s before the run: the prover started again 3 times", found[-1].sentence)


def test_a_job_that_only_arrived_before_a_restart_has_failed():
    first = grep(simulate(jobs=[Job("a", 2, 60_000)]).text, "starting|enqueued")
    second = simulate(jobs=[Job("b", 2)], epoch=EPOCH + timedelta(minutes=5)).text
    assert [run.run.jobs["job_id", "status"].rows() for run in examined(first + second).runs] == [
        [("a", "failed")],
        [("b", "complete")],
    ]


@pytest.mark.parametrize("name", ["fail-gpu", "fail-retry-at-once"])
def test_stderr_alone_shows_which_job_of_the_real_engine_failed(name):
    text = lzma.decompress((ENGINE / f"{name}.log.xz").read_bytes()).decode()
    (incident,) = incidents_in(grep(text, r"^\S*\d{4}-\d\d-", invert=True))
    assert incident.job_ids == ("porep-1000-103",)
