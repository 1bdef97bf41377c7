"""A repeated check reads only the recent lines of a large log, and judges as if it had read them all."""

import gzip
from datetime import timedelta
from functools import cache
from itertools import pairwise
from math import inf

import pytest

from gapscope.app import bookmark, check
from gapscope.model.health import Limits
from tests.adapters.bellperson.host import Host, Proof
from tests.daemon import Job, simulate

LIMITS = Limits(last_ms=600_000)


@cache
def six_hours(hangs):
    """One of four GPUs may hang in the first hour."""
    jobs = [Job(f"porep-1-{n}", 8, 600_000 * n) for n in range(36)]
    daemon = simulate(
        gpus=4,
        workers=1,
        jobs=jobs,
        batch=lambda _, call: inf if hangs and (call.order, call.partition) == (5, 1) else 830,
    )
    return daemon.text.splitlines(keepends=True)


@pytest.fixture
def checked(tmp_path, monkeypatch):
    """Gives the health at the log's end, and the number of lines that were read for it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(bookmark, "LEAST_BYTES", 0)
    counts, examine = [], check.examine_events
    monkeypatch.setattr(
        check,
        "examine_events",
        lambda events, known: counts.append(events.notes.lines_read) or examine(events, known),
    )
    return lambda *paths: (check.check_log(paths, timedelta(), LIMITS), counts[-1])


def judgement(health):
    return health.problems, health.complete_jobs, health.stalled_jobs, health.until


@pytest.mark.parametrize(("hangs", "pack"), [(False, bytes), (True, bytes), (True, gzip.compress)])
def test_an_alarm_from_before_the_recent_past_is_carried_as_the_log_grows(tmp_path, checked, hangs, pack):
    """A fetch appends a gzip member each time."""
    lines, log, copy = six_hours(hangs), tmp_path / "cuzk.log", tmp_path / "copy.log"
    for first, end in pairwise(int(share * len(lines)) for share in (0, 0.5, 0.52, 0.7, 1)):
        with log.open("ab") as file:
            file.write(pack("".join(lines[first:end]).encode()))
        health, _ = checked(log)
    copy.write_text("".join(lines))
    (whole, all_lines), (again, few_lines) = checked(copy), checked(log)
    assert judgement(health) == judgement(again) == judgement(whole)
    assert ("has finished nothing for 5.0 h" in again.sentence) == hangs
    assert (all_lines, few_lines < all_lines / 3) == (len(lines), True)


def test_old_rotations_and_two_streams_are_skipped_too(tmp_path, checked):
    lines = six_hours(True)
    old, new = lines[: len(lines) // 2], lines[len(lines) // 2 :]
    paths = [tmp_path / name for name in ("cuzk.log.1.gz", "cuzk.out", "cuzk.err")]
    paths[0].write_bytes(gzip.compress("".join(old).encode()))
    for path, is_stdout in zip(paths[1:], (True, False), strict=True):
        path.write_text("".join(line for line in new if line.startswith("20") == is_stdout))
    (whole, all_lines), (again, few_lines) = checked(*paths), checked(*paths)
    assert (judgement(again), few_lines < all_lines / 3) == (judgement(whole), True)
    assert again.stalled_jobs == 1


def test_a_bookmark_of_other_contents_or_a_damaged_one_is_set_aside(tmp_path, checked):
    log = tmp_path / "cuzk.log"
    log.write_text("".join(six_hours(True)))
    assert checked(log)[0].problems
    log.write_text("".join(six_hours(False)))
    assert checked(log)[0].problems == ()
    (saved,) = (tmp_path / "cache").rglob("*.json")
    saved.write_text(saved.read_text()[:99])
    health, count = checked(log)
    assert (health.problems, count) == ((), len(six_hours(False)))


@pytest.mark.parametrize("hangs_in", [None, "fft"])
def test_a_prover_whose_lines_name_no_job_is_cut_before_its_open_proofs(tmp_path, checked, hangs_in):
    proofs = [Proof(600 * n, hangs_in=hangs_in if n == 30 else None) for n in range(50)]
    log = tmp_path / "worker.log"
    log.write_text(Host(proofs).log())
    (whole, all_lines), (again, fewer_lines) = checked(log), checked(log)
    assert (judgement(again), fewer_lines < 0.7 * all_lines) == (judgement(whole), True)
    assert bool(again.problems) == bool(hangs_in)
