from types import SimpleNamespace

from gapscope.app.watch.watcher import Watcher
from gapscope.model.health import Limits, State
from gapscope.render.watch_table import Changes, live_table
from tests.daemon import porep_jobs
from tests.watch.following import TimedDaemon, update, watched


def test_a_stall_shows_at_its_threshold_however_short_of_cpu_time_the_watch_is():
    daemon, inbox = TimedDaemon(jobs=porep_jobs(6)), watched().inbox
    watcher = Watcher([SimpleNamespace(inbox=inbox)], Limits())
    inbox.clock.now_s += 100
    inbox.add(daemon.between(0, 100))
    changes, said = Changes(watcher.logs, as_json=False), {}
    for at_s in range(100, 500):
        watcher.spend(elapsed_s=1, cpu_s=10)
        watcher.step()
        said |= dict.fromkeys(changes.lines(), at_s)
        inbox.clock.now_s += 1
    (well, _), (stalled, stalled_s) = said.items()
    assert " OK rig: " in well and " CRITICAL rig: " in stalled and "nothing has finished" in stalled
    last_end_s = max(call.end for call in daemon.proved if call.end < 100_000) / 1000
    assert 300 <= stalled_s - last_end_s < 305


def test_a_hang_outlasts_the_lines_that_are_kept_and_an_idle_daemon_stays_well():
    # One GPU of two hangs in its first minute, and the other works on.
    hangs = lambda rng, call: 1e8 if (call.order, call.partition) == (1, 0) else 1125  # noqa: E731
    daemon = TimedDaemon(jobs=porep_jobs(25, every_ms=100_000), gpus=2, msm=hangs)
    log = watched(limits=Limits(last_ms=120_000))
    for at_s in range(0, 2400, 800):
        assert update(log, daemon.between(at_s, at_s + 800), 800).state is State.CRITICAL
    (stall,) = log.snapshot.open_incidents
    assert stall.start_at_ms < 120_000 and len(stall.gpus) == 1
    assert log._recent.size_bytes < len(daemon.between(0, 2400)) / 2

    idle = watched()
    update(idle, TimedDaemon(jobs=porep_jobs(1)).between(0, 1e9))
    assert update(idle, after_s=18_000).state is State.OK
    assert update(idle, after_s=68_400).state is State.UNKNOWN
    assert idle.last_line_age_s() == 86_400


def test_the_table_leads_with_the_worst_and_prints_a_log_s_text_as_text():
    well, other, gone = watched("well"), watched("other"), watched("gone")
    update(well, TimedDaemon(jobs=porep_jobs(1)).between(0, 1e9))
    assert "is not a" in update(other, b"some other program\n").sentence
    gone.inbox.problem = "Cannot read [red]\x1b[2J."
    text = [line.plain for line in live_table([well, other, gone], 110, 24, "").renderables]
    assert "3 logs: 2 unknown, 1 ok" in text[0]
    assert [line.split()[0] for line in text[2:-1] if line[0] != " "] == ["other", "gone", "well"]
    assert "  Cannot read [red]\\x1b[2J." in text
    assert "% computing" in text[-2]
    short = [line.plain for line in live_table([well, other, gone], 40, 8, "").renderables]
    assert len(short) < 8 and max(map(len, short)) <= 40 and "and 2 more" in short[-2]
