import json

import pytest

from gapscope.evidence.hostfacts import GpuFacts, HostFacts, save_facts
from tests.daemon import Job, simulate
from tests.helpers import RECORDINGS, grep, recording, run_main, shared_logs  # noqa: F401
from tests.whatif.command import gapscope
from tests.whatif.runs import log


def answer(name, *flags):
    return json.loads(gapscope("whatif", log(name), *flags, "--json").output)


def test_json_from_a_pipe():
    done = run_main("whatif", "-", "--pinned", "--json", stdin=recording("release-pageable"))
    data = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    assert data["baseline_ms"] == pytest.approx(17_617, rel=0.01)
    assert data["predicted_ms"] == data["prediction"]["window_ms"] < 0.75 * data["baseline_ms"]


def test_a_prediction_gives_its_range_the_next_bottleneck_and_the_match():
    words = gapscope("whatif", log("release-pageable"), "--pinned").words
    prediction = answer("release-pageable", "--pinned")["prediction"]
    middle, low, high = (f"{prediction[f'{end}seconds_per_proof']:.2f}" for end in ("", "low_", "high_"))
    assert f"5.87 before, {middle} after ({low} to {high})" in words
    assert "Next bottleneck: uploading SRS points" in words
    assert "30 calls replay to 17.6 s against the log's 17.6 s" in words


def test_where_most_jobs_fail_every_command_says_to_fix_that_first():
    oom = RECORDINGS.parent / "cases" / "oom.log.xz"
    assert gapscope("whatif", oom).words.startswith("Fix first: the failures.")
    assert "Fix first: the failures." in gapscope("diagnose", oom, "--no-report").words


def test_with_no_change_it_ranks_and_names_what_gains_nothing():
    words = gapscope("whatif", log("narrow-1worker")).words
    assert words.startswith("Fix first: run 2 workers a GPU")
    assert "[gpus] gpu_workers_per_device = 2 The daemon reads cuzk.toml only when it starts" in words
    assert 'All together: It is under "Action' in words
    assert words.count("Move to Curio") == words.count("Would not help") == 1
    assert "RAM, cores or another GPU?" in words
    assert "synthesis workers" in words.partition("Would not help")[2]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("release-pinned-1worker", "--gpu-workers 2"),
        ("release-starved", "--synthesis-workers 3"),
        ("release-pageable", "--gpus 2"),
        ("static-lock", "--narrow-lock --gpu-workers 2"),
        ("narrow-1worker", "--split-finalize"),
        ("static-lock", "--upgrade"),
        ("release-bursty", "--keep-queued"),
        ("release-starved", "--synthesis-workers 8 --memory-budget-gib 200"),
        ("release-pinned", "--resident-srs"),
        ("release-pinned", "--h2d-gbps 100"),
        ("release-pinned-1worker", "--faster prep=2 --faster h_msm=1.5"),
    ],
)
def test_each_flag_is_applied(name, flags):
    prediction = answer(name, *flags.split())["prediction"]
    assert prediction["flags"] == flags
    assert prediction["gain_share"] > 0.1


def test_a_phase_may_be_named_as_the_log_does_and_may_be_slowed():
    slower = answer("release-pinned", "--faster", "msm_invoke_ms=0.5")["prediction"]
    assert (slower["flags"], slower["gains_nothing"]) == ("--faster h_msm=0.5", True)
    assert slower["gain_share"] < -0.3


def test_cost_follows_the_time_and_the_number_of_gpus():
    pinned, doubled = (
        answer("release-pageable", *f, "--cost-per-hour", 3.6) for f in (["--pinned"], ["--gpus", 2])
    )
    assert pinned["baseline"]["cost_per_proof"] == pytest.approx(0.00587, rel=0.01)
    assert pinned["prediction"]["cost_per_proof"] == pytest.approx(
        pinned["prediction"]["seconds_per_proof"] / 1000
    )
    assert doubled["prediction"]["cost_per_proof"] == pytest.approx(
        doubled["prediction"]["seconds_per_proof"] / 500
    )
    assert "at a cost of 0.00587" in gapscope("whatif", log("release-pageable"), "--cost-per-hour", 3.6).words


def test_a_part_that_is_already_so_is_set_aside():
    data = answer("release-pageable", "--pinned", "--gpu-workers", 2)
    assert data["prediction"]["flags"] == "--pinned"
    assert data["notes"] == ["--gpu-workers 2 changes nothing: each GPU already has 2 workers."]


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("release-pinned", "--pinned", "already uploads a/b/c from pinned memory"),
        ("release-pinned", "--narrow-lock", "already covers only the GPU phases"),
        ("release-pinned", "--split-finalize", "a finalizer already waits"),
        ("release-pinned", "--synthesis-workers 6", "already has 6 workers"),
        ("release-pinned", "--gpus 1", "1 GPU already"),
        ("narrow-1worker", "--gpus 2", "every partition on device 0"),
        ("narrow-1worker", "--gpu-queue-depth 4", "has no pacer"),
        ("release-pinned", "--upgrade", "no newer build"),
        ("release-pinned", "--gpu-queue-depth 0", "already off"),
        ("release-pinned", "--gpu-queue-depth -1", "0 to turn the pacer off"),
        ("release-pinned", "--cores 32", "`gapscope fetch` saves them"),
        ("release-pinned", "--cores 0", "Give 1 to"),
        ("release-pinned", "--memory-budget-gib nan", "no budget"),
        ("static-lock", "--memory-budget-gib 400", "no line gives the present budget"),
        ("release-pinned", "--gpu-workers 0", "Give 1 to"),
        ("release-pinned", "--gpus -1", "Give 1 to"),
        ("release-pinned", "--h2d-gbps 0", "no link's rate"),
        ("release-pinned", "--h2d-gbps nan", "no link's rate"),
        ("release-pinned", "--faster nope=2", "Name one of synthesis"),
        ("release-pinned", "--faster barrier=2", "--faster prep=2"),
        ("release-pinned", "--faster prep", "give a factor"),
        ("release-pinned", "--faster prep=0", "give a factor"),
        ("release-pinned", "--faster prep=1", "changes nothing"),
        ("release-pinned", "--faster prep=2 --faster prep_msm=3", "twice"),
        ("release-pinned", "--cost-per-hour -1", "must be above 0"),
        ("release-pinned", "--until 2.7s", "too thin to replay"),
    ],
)
def test_a_senseless_request_gets_a_message_and_no_number(name, flags, message):
    done = gapscope("whatif", log(name), *flags.split())
    assert (done.status, done.output) == (1, "")
    assert message in done.error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: grep(recording("release-pinned"), "CUZK_TIMING"), "without TIMELINE"),
        (lambda: grep(recording("release-pinned"), "TIMELINE"), "0% of its calls have their CUZK_TIMING"),
        (lambda: simulate(jobs=[Job("porep-1-1", 3)]).text, "3 calls ran from start to end"),
    ],
)
def test_a_thin_log_gets_a_message_and_no_number(tmp_path, text, message):
    (tmp_path / "run.log").write_text(text())
    assert message in gapscope("whatif", tmp_path / "run.log").error


def test_a_resident_srs_that_cannot_fit_is_refused(tmp_path):
    path = tmp_path / "run.log"
    path.write_text(recording("full-size-pinned"))
    save_facts(path, HostFacts("host", (GpuFacts(0, "RTX 5070 Ti", 16_303),)))
    error = gapscope("whatif", path, "--resident-srs").error
    assert "needs 47 GB" in error and "the card has 17 GB" in error


def test_of_several_runs_the_latest_is_replayed_unless_another_is_named(tmp_path):
    path = tmp_path / "run.log"
    path.write_text(recording("release-pageable") + recording("release-pinned"))
    latest, first = (json.loads(gapscope("whatif", path, "--json", *f).output) for f in ([], ["--run", 1]))
    assert (latest["run"], first["run"]) == (2, 1)
    assert "--run" in latest["notes"][0]
    assert latest["baseline_ms"] == pytest.approx(12_276, rel=0.01)
