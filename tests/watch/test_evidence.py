"""A watch is OK only on evidence, and an alarm outlives the file, and the watch, in which it began."""

import gzip
import os
import threading
from datetime import UTC, timedelta
from math import inf
from types import SimpleNamespace

import pytest

from gapscope.app.check import check_log
from gapscope.app.watch import inbox, watcher
from gapscope.app.watch import log as watch_log
from gapscope.cli.watching import Session
from gapscope.model.health import Limits, State
from gapscope.model.host_status import HostStatus
from gapscope.render.metrics import Metrics, owning
from gapscope.render.watch_table import Changes, live_table
from tests.adapters.bellperson.host import START, Host, Proof
from tests.daemon import EPOCH, porep_jobs
from tests.helpers import run_main
from tests.watch.following import START_S, TimedDaemon, update, verdict, wait_for, watch_briefly, watched

HOUR = 3600
STALLED = State.CRITICAL, ["stalled", "unused-gpu"], 1


def write(path, text, at_s, pack=bytes):
    path.write_bytes(pack(text))
    os.utime(path, (START_S + at_s,) * 2)
    return path


def test_a_first_watch_finds_a_hang_in_a_rotation_far_behind_the_logs_end(hung, tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "BACKLOG_BYTES", 100_000)
    write(tmp_path / "rig.log.1.gz", hung.between(0, 3 * HOUR), 3 * HOUR, gzip.compress)
    live = write(tmp_path / "rig.log", hung.between(3 * HOUR, inf), 6 * HOUR)
    log = watch_briefly([live], START_S + 6 * HOUR)
    assert verdict(log.health) == STALLED
    assert log._recent.size_bytes < len(hung.between(0, inf)) / 3
    assert sum(log.snapshot.totals.gpu_seconds.values()) < 4 * 4 * HOUR  # none between the carried lines
    assert f'gapscope_open_jobs{{host="{live}",status="stalled"}} 1.0' in Metrics([log]).text()
    assert "porep-1-5 partition 1 is stuck" in check_log([live], None, Limits()).sentence


@pytest.mark.parametrize("copy", ["rig.log.1.gz", None])
def test_an_alarm_outlives_the_watch_and_the_file_that_showed_it(hung, tmp_path, copy):
    text, live = hung.between(0, 3 * HOUR), tmp_path / "rig.log"
    assert verdict(watch_briefly([write(live, text[:-9], 3 * HOUR)], START_S + 3 * HOUR).health) == STALLED
    if copy:
        write(tmp_path / copy, hung.between(0, 4 * HOUR), 4 * HOUR, gzip.compress)
    write(live, hung.between(4 * HOUR, 5 * HOUR), 5 * HOUR)
    health = watch_briefly([live], START_S + 5 * HOUR).health
    assert verdict(health) == (
        STALLED if copy else (State.CRITICAL, ["stalled", "lost-lines", "unused-gpu"], 1)
    )
    (tmp_path / "rig.log.1.gz").unlink(missing_ok=True)
    write(live, hung.between(4 * HOUR, inf), 6 * HOUR)
    health = watch_briefly([live], START_S + 6 * HOUR).health
    assert (verdict(health), health.complete_jobs) == (STALLED, 6)


@pytest.mark.parametrize("order", [("out", "err"), ("err", "out")])
def test_two_long_streams_that_are_read_one_after_the_other_show_the_hang_alone(
    hung, tmp_path, monkeypatch, order
):
    monkeypatch.setattr(inbox, "BACKLOG_BYTES", 100_000)
    lines = hung.between(0, inf).splitlines(keepends=True)
    texts = {name: b"".join(e for e in lines if e.startswith(b"20") == (name == "out")) for name in order}
    paths = [write(tmp_path / f"rig-{name}.log", text, 6 * HOUR) for name, text in texts.items()]
    assert verdict(watch_briefly(paths, START_S + 6 * HOUR).health) == STALLED


def test_a_damaged_bookmark_or_another_log_under_the_name_is_read_anew(hung, tmp_path, own_cache):
    live = write(tmp_path / "rig.log", hung.between(0, 2 * HOUR), 2 * HOUR)
    watch_briefly([live], START_S + 2 * HOUR)
    (bookmark,) = own_cache.glob("gapscope/watch/*")
    bookmark.write_text(bookmark.read_text().replace('"packed": "', '"packed": "AAAA'))
    assert verdict(watch_briefly([live], START_S + 2 * HOUR).health) == STALLED
    write(live, TimedDaemon(jobs=porep_jobs(1)).between(0, inf), 100)
    assert watch_briefly([live], START_S + 200).health.state is State.OK


def test_a_hung_proof_outlasts_more_of_lotuss_lines_than_are_kept(monkeypatch):
    monkeypatch.setattr(watch_log, "_MOST_BYTES_AN_HOUR", 100_000)
    lines = Host([Proof(0), Proof(400, hangs_in="fft")]).log(lotus_until=4 * HOUR).splitlines(keepends=True)
    text = "".join(line * 200 if ".go:" in line else line for line in lines).encode()
    log = watched()
    log.inbox.clock.now_s = START.replace(tzinfo=UTC).timestamp()
    for start in range(0, len(text), step := len(text) // 4 + 1):
        health = update(log, text[start : start + step], HOUR)
    assert verdict(health) == (State.CRITICAL, ["stalled"], 1)
    assert log._recent.size_bytes < 100_000 < len(text)


def test_lost_lines_are_not_ok_and_show_everywhere_but_make_no_false_stall():
    daemon, log = TimedDaemon(jobs=porep_jobs(8, every_ms=100_000)), watched(limits=Limits(last_ms=600_000))
    assert update(log, daemon.between(0, 115), 115).state is State.OK
    log.inbox.note_loss("rig.log was truncated")
    assert log.has_news
    health = update(log, daemon.between(200, 600), 485)
    assert verdict(health) == (State.UNKNOWN, ["lost-lines"], 0)
    assert '"lost-lines"' in next(Changes([log], as_json=True).lines())
    assert any("was truncated" in line.plain for line in live_table([log], 110, 24, "").renderables)
    assert 'gapscope_line_losses_total{host="rig"} 1.0' in Metrics([log]).text()
    assert update(log, daemon.between(600, inf), 200).state is State.OK


def test_a_prover_that_dies_is_critical_at_once_and_one_that_runs_may_be_silent():
    source = watched().inbox
    watch = watcher.Watcher([SimpleNamespace(inbox=source)], Limits())
    source.add(TimedDaemon(jobs=porep_jobs(1)).between(0, inf))
    watch.step()
    source.clock.now_s += 24 * HOUR
    for is_running, state in ((True, State.OK), (False, State.CRITICAL), (None, State.UNKNOWN)):
        source.tell_status(HostStatus(is_running, EPOCH + timedelta(days=1), 24 * HOUR))
        watch.spend(elapsed_s=1, cpu_s=10)
        assert watch.step() and watch.logs[0].health.state is state
        assert (f'running{{host="rig"}} {float(bool(is_running))}' in Metrics(watch.logs).text()) == (
            is_running is not None
        )


def test_lines_dated_after_now_go_by_their_file(tmp_path):
    live = write(tmp_path / "rig.log", TimedDaemon(jobs=porep_jobs(6)).between(0, 100), 100 - 9 * HOUR)
    health = watch_briefly([live], START_S - 8 * HOUR).health
    assert health.state is State.CRITICAL and "9.0 h ahead" in health.sentence


def test_a_paste_with_no_closing_line_is_not_ok(tmp_path):
    lines = Host([Proof(0)]).log().splitlines(keepends=True)
    paste = tmp_path / "paste.log"
    paste.write_text("".join(line for line in lines if " bellperson::" in line and "prover time" not in line))
    health = check_log([paste], timedelta(), Limits())
    assert health.state is State.UNKNOWN and "what became of any job" in health.sentence


def test_the_command_follows_a_new_file_in_its_folder_and_takes_max_silence(tmp_path, monkeypatch):
    text, seen = TimedDaemon(jobs=porep_jobs(1)).between(0, inf), []
    write(tmp_path / "a.log", text, 100)
    monkeypatch.setattr(watcher, "_LOOK_S", 0)
    loop = Session._loop

    def add_a_log(session, logs):
        try:
            wait_for(lambda: logs[0].health)
            write(tmp_path / "b.log", text, 100)
            seen.append(wait_for(lambda: logs[1:] and logs[1].health))
        finally:
            session._stop()

    def loop_beside_a_writer(session, watch, *rest):
        threading.Thread(target=add_a_log, args=(session, watch.logs)).start()
        loop(session, watch, *rest)

    monkeypatch.setattr(Session, "_loop", loop_beside_a_writer)
    done = run_main("watch", ".", "--max-silence", "9000d", "--textfile", "x.prom", cwd=tmp_path)
    assert [line.split()[1:3] for line in done.stdout.splitlines()] == [["OK", "a.log:"], ["OK", "b.log:"]]
    assert not done.stderr and 'gapscope_source_up{host="b.log"} 1.0' in (tmp_path / "x.prom").read_text()


def test_two_watches_cannot_share_a_textfile(tmp_path):
    (tmp_path / "a.log").touch()
    (textfile := tmp_path / "x.prom").write_text("the first's")
    (tmp_path / "link.prom").symlink_to(textfile)
    with owning(textfile):
        done = run_main("watch", "a.log", "--textfile", "link.prom", cwd=tmp_path)
    assert done.returncode and "another watch writes link.prom" in done.stderr
    assert textfile.read_text() == "the first's"
