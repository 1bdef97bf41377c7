import json
import lzma
import os
import re
import time
from datetime import datetime, timedelta
from functools import cache

import pytest

from gapscope.analysis.health import judge
from gapscope.app.check import check_log
from gapscope.app.diagnosis import Request
from gapscope.app.reading import examine_log
from gapscope.model.health import Health, Limits, Problem, State
from gapscope.model.host_status import HostStatus
from gapscope.render.check import check_lines
from tests.daemon import Job, porep_jobs, simulate
from tests.helpers import ROOT, grep
from tests.whatif.command import gapscope

HUNG, OOM, HEALTHY = (ROOT / "fixtures" / "cases" / f"{name}.log.xz" for name in ("hung", "oom", "healthy"))
LOST, BURSTY = (ROOT / "fixtures" / "engine" / f"{name}.log.xz" for name in ("post-overwrite", "bursty"))
ONE_FAILURE = ROOT / "fixtures" / "engine" / "fail-gpu.log.xz"
START, AT_END = datetime(2026, 3, 13, 10), timedelta()


@cache
def diagnosed(path):
    return examine_log([path], Request(keeps_idle_runs=True))


def written(tmp_path, text):
    (tmp_path / "cuzk.log").write_text(text)
    return tmp_path / "cuzk.log"


def problems(path, now=AT_END, **limits):
    return [
        (each.state, each.id)
        for each in judge(path.name, diagnosed(path).whole_runs, now, Limits(**limits)).problems
    ]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (HEALTHY, []),
        (BURSTY, []),
        (HUNG, [(State.CRITICAL, "stalled")]),
        (OOM, [(State.CRITICAL, "failed-proofs")]),
        (LOST, [(State.CRITICAL, "lost-jobs"), (State.CRITICAL, "deadline")]),
    ],
)
def test_each_sickness_gets_its_state(log, expected):
    assert problems(log) == expected


def test_an_occasional_failure_and_an_unused_gpu_are_warnings(tmp_path):
    text = simulate(jobs=[Job("bad", fails_at=3), *porep_jobs(4)], gpus=2, idle_gpus=(1,)).text
    assert problems(written(tmp_path, text)) == [
        (State.WARNING, "failed-proofs"),
        (State.WARNING, "unused-gpu"),
    ]


def test_only_the_recent_past_counts():
    assert problems(ONE_FAILURE, timedelta(hours=2), max_seconds_per_proof=1) == [(State.WARNING, "stopped")]
    assert (State.WARNING, "failed-proofs") in problems(
        ONE_FAILURE, timedelta(hours=2), last_ms=3 * 3_600_000
    )
    assert problems(HUNG, START + timedelta(minutes=4)) == []
    assert problems(HUNG, START + timedelta(minutes=30)) == [(State.CRITICAL, "stalled")]
    assert problems(HUNG, START - timedelta(hours=1)) == [(State.UNKNOWN, "unreadable")]


def test_a_host_whose_last_jobs_all_failed_stays_critical():
    assert problems(OOM, timedelta(hours=2)) == [(State.CRITICAL, "failed-proofs")]


def test_silence_is_well_only_with_no_work_in_hand(tmp_path):
    lines = lzma.decompress(HEALTHY.read_bytes()).decode().splitlines(keepends=True)
    assert problems(HEALTHY, timedelta(hours=5)) == []
    assert problems(HEALTHY, timedelta(hours=7)) == [(State.UNKNOWN, "silent")]
    assert problems(written(tmp_path, "".join(lines[:2])), timedelta(hours=5)) == []
    (tmp_path / "cut.log").write_text("".join(lines[: len(lines) // 2]))
    assert problems(tmp_path / "cut.log") == []
    assert problems(tmp_path / "cut.log", timedelta(minutes=20)) == [(State.CRITICAL, "stalled")]


def test_without_timestamps_the_files_age_tells_the_silence(tmp_path):
    lines = grep(lzma.decompress(HEALTHY.read_bytes()).decode(), "^(TIMELINE|CUZK_)").splitlines(
        keepends=True
    )
    log = written(tmp_path, "".join(lines[: len(lines) // 2]))
    assert gapscope("check", log).status == 0
    os.utime(log, (time.time() - 1800,) * 2)
    assert gapscope("check", log).status == 2


def test_a_stopped_daemon_is_a_warning_once_it_is_no_restart():
    assert problems(BURSTY, timedelta(minutes=1)) == []
    assert problems(BURSTY, timedelta(minutes=10)) == [(State.WARNING, "stopped")]


@pytest.mark.parametrize(
    ("strict", "lax", "problem"),
    [
        ({"max_seconds_per_proof": 20}, {"max_seconds_per_proof": 35}, (State.WARNING, "slow-proofs")),
        ({"min_computing_share": 0.8}, {"min_computing_share": 0.3}, (State.WARNING, "little-computing")),
        (
            {"deadlines_ms": {"porep-c2": 20_000}},
            {"deadlines_ms": {"window-post": 20_000}},
            (State.CRITICAL, "deadline"),
        ),
    ],
)
def test_thresholds(strict, lax, problem):
    assert (problems(HEALTHY, **strict), problems(HEALTHY, **lax)) == ([problem], [])


def test_a_line_for_each_host_with_the_worst_first():
    done = gapscope("check", HEALTHY, "missing.log", HUNG, "--now", "end", "--min-computing", "30")
    lines = done.output.splitlines()
    assert (done.status, [line.split()[0] for line in lines]) == (2, ["CRITICAL", "UNKNOWN", "OK"])
    assert [line.count("|") for line in lines] == [1, 0, 0]
    data = lines[0].split(" | ")[1].split()
    assert all(re.fullmatch(r"[\w.-]+=[\d.]+[s%]?;[\d.:]*;;0", each) for each in data)
    assert any(re.fullmatch(r"healthy\S+computing=\d+\.?\d*%;30:;;0", each) for each in data)


def test_hosts_of_one_name_get_labels_of_their_own():
    hosts = [
        Health(name, complete_jobs=1) for name in ("b/cuzk.log", "a/cuzk.log", "rig", "rig", "r g", "r_g")
    ]
    labels = re.findall(r"(\S+)_complete_jobs=", check_lines(hosts, Limits())[0])
    assert labels == ["b_cuzk.log", "a_cuzk.log", "rig", "rig-2", "r_g", "r_g-2"]


def test_quiet_prints_only_the_hosts_that_are_not_well():
    well, mixed = (gapscope("check", *logs, "--now", "end", "-q") for logs in ([HEALTHY], [HEALTHY, OOM]))
    assert (well.status, well.output) == (0, "")
    assert (mixed.status, [line.split()[0] for line in mixed.output.splitlines()]) == (2, ["CRITICAL"])


def test_a_log_that_is_not_read_in_time_is_unknown_and_the_others_keep_their_states(monkeypatch):
    def slowly(paths, *_):
        time.sleep(30 if paths == [HEALTHY] else 0)
        return Health("rig", (Problem(State.CRITICAL, "stalled", "It hangs."),))

    monkeypatch.setattr("gapscope.app.check.check_log", slowly)
    done = gapscope("check", HUNG, HEALTHY, "--timeout", "2")
    assert (done.status, [line.split()[0] for line in done.output.splitlines()]) == (
        2,
        ["CRITICAL", "UNKNOWN"],
    )
    assert "Raise --timeout" in done.output


@pytest.mark.parametrize(
    ("is_running", "silent_s", "expected"),
    [
        (True, 9e5, []),
        (None, 60, []),
        (None, 9e5, [(State.UNKNOWN, "silent")]),
        (False, 60, [(State.CRITICAL, "not-running")]),
    ],
)
def test_the_host_says_whether_it_is_alive_and_what_time_it_is(is_running, silent_s, expected):
    status = HostStatus(is_running, START + timedelta(seconds=300 + silent_s), silent_s)
    assert [each[:2] for each in check_log([HEALTHY], None, Limits(), status).problems] == expected


def test_a_dead_prover_is_critical_though_its_log_is_empty(tmp_path):
    health = check_log([written(tmp_path, "")], None, Limits(), HostStatus(False, START, None))
    assert [each.id for each in health.problems] == ["not-running", "unreadable"]


def test_lines_from_the_future_are_dated_by_their_file():
    health = check_log([HEALTHY], None, Limits(), HostStatus(None, START - timedelta(hours=3), 90))
    assert (health.state, health.complete_jobs, health.last_line_age_s) == (State.OK, 10, 90)
    assert "clock is 3.1 h ahead" in health.sentence


def test_a_start_that_dies_is_critical_and_one_that_follows_a_stop_is_not(tmp_path):
    stopped = simulate(jobs=porep_jobs(1), stops=True).text
    idle = simulate(jobs=[], epoch=START + timedelta(hours=1), stops=True).text
    again = simulate(jobs=[], epoch=START + timedelta(hours=2)).text

    def health(text):
        return check_log([written(tmp_path, text)], timedelta(hours=2), Limits())

    assert health(stopped + idle + again).problems == ()
    first_line = again.splitlines(keepends=True)[0]
    assert [each.id for each in health(stopped + first_line).problems] == ["stopped"]
    died = health(f"{stopped}{first_line}Error: failed to parse config\n")
    assert (died.state, died.sentence) == (
        State.CRITICAL,
        "The prover could not start: failed to parse config.",
    )


@pytest.mark.parametrize(("seconds", "at_first"), [(10, State.CRITICAL), (300, State.WARNING)])
def test_restarts_with_no_work_in_hand_pass(tmp_path, seconds, at_first):
    text = "".join(simulate(jobs=[], epoch=START + timedelta(seconds=seconds * n)).text for n in range(4))
    log = written(tmp_path, text)
    assert (problems(log), problems(log, timedelta(hours=2))) == ([(at_first, "crash-loop")], [])


def test_a_late_winning_post_names_the_setting_that_made_it_wait():
    late = judge("rig", diagnosed(LOST).whole_runs, AT_END, Limits()).problems[-1]
    assert "3 winning-post jobs passed" in late.sentence and "pipeline.synthesis_concurrency" in late.sentence
    assert problems(LOST, deadlines_ms={"winning-post": 120_000}) == [(State.CRITICAL, "lost-jobs")]


def test_json():
    done = gapscope("check", OOM, "--now", "end", "--json")
    (host,) = json.loads(done.output)["hosts"]
    assert (done.status, host["state"], host["failed_jobs"], host["complete_jobs"]) == (2, "critical", 7, 3)
    assert host["problems"][0]["id"] == "failed-proofs" and host["until"].startswith("2026-03-13T10:04")


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--bogus"],
        ["--last", "soon"],
        ["--now", "then"],
        ["--deadline", "wdpost=1m"],
        ["--min-computing", "x"],
    ],
)
def test_a_wrong_command_line_is_unknown_and_never_a_hosts_state(arguments):
    done = gapscope("check", *([HEALTHY] if arguments else []), *arguments)
    assert done.status == 3 and done.output.startswith("UNKNOWN gapscope check: ")
