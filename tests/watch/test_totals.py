import random
import re
from datetime import timedelta

import pytest

from gapscope.app.watch.files import FileReader
from gapscope.app.watch.inbox import Inbox
from gapscope.app.watch.log import WatchedLog
from gapscope.model.health import Limits, State
from tests.daemon import EPOCH, Job, porep_jobs
from tests.watch.following import Clock, TimedDaemon, assert_as_diagnosed, fixture, pieces, update, watched


def amounts(totals):
    buckets = {
        (name, n): c for name, h in (totals.phases | totals.latency).items() for n, c in enumerate(h.counts)
    }
    return {**totals.gpu_seconds, **totals.calls, **totals.jobs, **buckets}


@pytest.mark.parametrize("name", ["post-overwrite", "eight-gpus"])
def test_random_pieces_and_a_rotation_give_the_totals_of_a_diagnosis(name, tmp_path):
    text, path, before = fixture(f"engine/{name}"), tmp_path / "rig.log", {}
    path.touch()
    reader = FileReader([path], Inbox("rig", Clock()))
    log = WatchedLog(reader.inbox, Limits())
    reader.poll()
    for number, piece in enumerate(pieces(text, 5, random.Random(name))):
        with path.open("ab") as file:
            file.write(piece)
        if number == 2:
            path.rename(tmp_path / "rig.log.1")
        reader.poll()
        update(log)
        after = amounts(log.snapshot.totals)
        assert all(after[key] >= amount for key, amount in before.items())
        before = after
    update(log, after_s=40)
    reader.close()
    assert_as_diagnosed(log.snapshot.totals, text, tmp_path)


def test_new_lines_and_a_renamed_field_raise_no_alarm(tmp_path):
    text = fixture("engine/one-worker").replace(b"batch_add_ms=", b"ones_ms=")
    text = re.sub(rb"ones_ms=(\d+)", rb"\g<0>.5 chunks=4\nCUZK_H2D: errors=\1", text)
    log = watched()
    states = [update(log, each).state for each in pieces(text, 4, random.Random(0))]
    assert states == [State.OK] * 4
    update(log, after_s=40)
    assert_as_diagnosed(log.snapshot.totals, text, tmp_path)


def test_dropping_old_lines_loses_no_waiting_job_no_setting_and_no_restart(tmp_path, monkeypatch):
    monkeypatch.setattr("gapscope.app.carry._LEAST_JOBS", 0)
    # Forty jobs at once: the last waits longer than the lines are kept. GPU 1 is named only at the start.
    jobs = [*porep_jobs(40), Job("porep-1000-late", arrive_ms=2_400_000, fails_at=3)]
    daemon = TimedDaemon(jobs=jobs, gpus=2, idle_gpus=(1,), dialect="ntt-detail")
    again = TimedDaemon(jobs=porep_jobs(2)).between(0, 1e9)
    again = again.replace(f"{EPOCH:%dT%H}".encode(), f"{EPOCH + timedelta(hours=1):%dT%H}".encode())
    log = watched(limits=Limits(last_ms=120_000))
    for at_s in range(0, 1400, 350):
        health = update(log, daemon.between(at_s, at_s + 350), 350)
    assert [problem.id for problem in health.problems] == ["unused-gpu"]
    assert log._recent.size_bytes < 0.8 * len(daemon.between(0, 1400))
    update(log, daemon.between(1400, 3000), 1600)
    update(log, again, 800)
    assert update(log, after_s=200).state is State.OK
    assert_as_diagnosed(log.snapshot.totals, daemon.between(0, 3000) + again, tmp_path)


def test_a_log_without_timestamps_is_counted_too(tmp_path):
    text = re.sub(rb"(?m)^2026.*\n", b"", TimedDaemon(jobs=porep_jobs(3)).between(0, 1e9))
    log = watched()
    for piece in pieces(text, 2, random.Random(1)):
        update(log, piece)
    assert update(log, after_s=40).state is State.OK
    assert_as_diagnosed(log.snapshot.totals, text, tmp_path)


def test_new_only_judges_what_the_log_held_and_counts_what_follows():
    daemon, inbox = TimedDaemon(jobs=porep_jobs(3, every_ms=100_000)), Inbox("rig", Clock())
    inbox.clock.now_s += 190
    inbox.add(daemon.between(0, 190))
    inbox.caught_up()
    log = WatchedLog(inbox, Limits(), counts_backlog=False)
    assert update(log).complete_jobs == 2
    assert not any(amounts(log.snapshot.totals).values())
    update(log, daemon.between(190, 300), 110)
    assert (log.snapshot.totals.jobs.total(), log.snapshot.totals.calls.total()) == (1, 10)


def test_two_streams_that_outgrow_the_room_for_them_are_still_counted_once(tmp_path, monkeypatch):
    monkeypatch.setattr("gapscope.app.watch.log._MOST_BYTES_AN_HOUR", 250_000)
    daemon, log = TimedDaemon(jobs=porep_jobs(30)), watched()
    for at_s in range(0, 1000, 250):
        lines = daemon.between(at_s, at_s + 250).splitlines(keepends=True)
        for stream in ("out", "err"):
            log.inbox.add(b"".join(e for e in lines if e.startswith(b"2026") == (stream == "out")), stream)
        assert update(log, after_s=250).state is State.OK
        assert log._recent.size_bytes < 250_000 < len(daemon.between(0, 500))
    assert_as_diagnosed(log.snapshot.totals, daemon.between(0, 1000), tmp_path)
