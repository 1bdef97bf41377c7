import json
import lzma
import os
import re
import time
from datetime import datetime, timedelta
from functools import cache

import pytest

from gapscope.analysis.health import judge
from gapscope.app.diagnosis import Request
from gapscope.app.reading import examine_log
from gapscope.model.health import Limits, State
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
    data = lines[2].split(" | ")[1].split()
    assert all(re.fullmatch(r"[\w.-]+=[\d.]+[s%]?;[\d.:]*;;0", each) for each in data)
    assert any(re.fullmatch(r"healthy\S+computing=\d+\.?\d*%;30:;;0", each) for each in data)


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
