import gzip
import os
import random
import socket
import threading
import time
from contextlib import closing

import pytest

from gapscope.app.watch import hosts
from gapscope.app.watch.log import WatchedLog
from gapscope.app.watch.sources import readers_of
from gapscope.model.health import Limits, State
from gapscope.remote.request import Request, SshOptions
from gapscope.remote.user import User
from tests.remote import sshd, stand_ins
from tests.remote.conftest import cleanup, client, has_sshd, new_server, relay, rig, run_daemon, start  # noqa: F401
from tests.remote.logs import daemon_lines
from tests.watch.following import assert_as_diagnosed, catch_up, fixture, pieces, taken

# ruff: noqa: F811 (fixtures)


class Stepped:
    """A reader's thread, which asks its host once for each `step`. It stands in for the reader's `stop`."""

    def __init__(self, reader):
        self.inbox, self.waits_s, self._is_stopped = reader.inbox, [], False
        self._go, self._done = threading.Semaphore(0), threading.Semaphore(0)
        self._thread = threading.Thread(target=reader.run, args=(self,), daemon=True)
        self._thread.start()
        self._done.acquire()

    def wait(self, seconds):
        self.waits_s.append(seconds)
        if not self._is_stopped:
            self._done.release()
            self._go.acquire()
        return self._is_stopped

    def step(self):
        self._go.release()
        assert self._done.acquire(timeout=90)
        return self.inbox

    def close(self):
        self._is_stopped = True
        self._go.release()
        self._thread.join()


@pytest.fixture
def follow(client, cleanup):
    def follow(*targets, limits=None, **request):
        (reader,) = readers_of([], targets, Request(SshOptions(config=client.config), **request), User())
        log = limits and WatchedLog(reader.inbox, limits)
        stepped = cleanup.enter_context(closing(Stepped(reader)))
        stepped.log = log
        return stepped

    return follow


def test_random_pieces_with_a_rotation_and_a_dropped_link_give_the_totals_of_a_diagnosis(
    rig, relay, follow, tmp_path
):
    text, path = fixture("engine/slow-trim-3workers"), rig.write("cuzk.log", b"")
    reader = follow("rig:cuzk.log")
    log = WatchedLog(reader.inbox, Limits())
    for number, piece in enumerate(pieces(text, 6, random.Random(3))):
        rig.append("cuzk.log", piece)
        if number == 3:  # the link drops in the middle of these lines, and the log is rotated meanwhile
            relay.limit_bytes = relay.downloaded_bytes + 5000
            assert "dropped" in reader.step().problem and "Fetch" not in reader.inbox.problem
            assert log.health.state is State.UNKNOWN and not log.is_up
            relay.limit_bytes = None
            path.rename(path.with_name("cuzk.log.1"))
            rig.write("cuzk.log", b"")
        assert reader.step().problem is None
        log.update()
    reader.inbox.has_ended = True
    log.update()
    assert rig.log.count("Accepted publickey") == 2
    assert log._recent.size_bytes <= len(text) and not reader.inbox.notes
    assert_as_diagnosed(log.snapshot.totals, text, tmp_path)


def test_a_log_is_found_and_read_however_old(rig, follow):
    path = rig.write("usual/cuzk-daemon.log", daemon_lines(0, 50))
    os.utime(path, (stand_ins.START_S, stand_ins.START_S))
    assert taken(follow("rig").step()) == daemon_lines(0, 50)


def test_the_inbox_tells_of_a_log_packed_while_open_and_of_a_killed_prover(
    rig, follow, run_daemon, monkeypatch
):
    monkeypatch.setattr(hosts, "STATUS_S", 0)
    kill, reader = run_daemon(">>cuzk.log 2>&1"), follow("rig")
    assert reader.step().status.is_running is True and reader.inbox.loss is None
    rig.write("cuzk.log.1.gz", gzip.compress(daemon_lines(0, 100)))
    (rig.home / "cuzk.log").unlink()
    rig.write("cuzk.log", b"")
    assert reader.step().loss and "compressed while it was open" in reader.inbox.notes[0]
    kill()
    assert reader.step().status.is_running is False


def test_a_second_watch_of_a_host_knows_its_alarm_and_its_dead_provers_log(rig, follow, run_daemon):
    def watch_once():
        reader = follow("rig", limits=Limits())
        reader.step()
        reader.log.update()
        reader.log.close()
        return [problem.id for problem in reader.log.health.problems]

    text = fixture("cases/hung")
    rig.write("odd.log", text[: (last := text.rindex(b"\n", 0, -1) + 1)])
    kill = run_daemon(">>odd.log 2>&1")
    assert watch_once() == ["stalled"]
    kill()
    rig.write("odd.log", text[last:])
    assert watch_once() == ["not-running", "stalled", "lost-lines"]


def test_a_hang_far_behind_the_end_of_a_hosts_log_is_found(rig, follow, hung, monkeypatch):
    monkeypatch.setattr("gapscope.app.watch.inbox.BACKLOG_BYTES", 100_000)
    rig.write("cuzk.log.1.gz", gzip.compress(hung.between(0, 10_000)))
    rig.write("cuzk.log", hung.between(10_000, 1e9))
    reader = follow("rig:cuzk.log", limits=Limits())
    assert catch_up(reader.log, reader.step) > 1
    reader.log.update()
    assert "porep-1-5 partition 1 is stuck" in reader.log.health.sentence


def test_a_dead_host_is_tried_ever_less_often(follow, cleanup):
    unheard = cleanup.enter_context(socket.socket())
    unheard.bind(("127.0.0.1", 0))
    reader = follow(f"ssh://miner@127.0.0.1:{unheard.getsockname()[1]}/cuzk.log")
    for _ in range(8):
        assert "Cannot connect" in reader.step().problem
    assert reader.waits_s[1] <= hosts.FIRST_RETRY_S
    assert reader.waits_s[:7] == sorted(reader.waits_s[:7]) and 45 <= reader.waits_s[-1] <= 60


@pytest.mark.parametrize("is_here", [False, True], ids=["over SSH", "on this machine"])
@pytest.mark.parametrize(
    ("add", "flag"),
    [(stand_ins.add_to_journal, {"unit": "cuzk"}), (stand_ins.add_to_container, {"container": "prover"})],
    ids=["journal", "container"],
)
def test_a_stream_gives_each_line_once(request, follow, cleanup, monkeypatch, add, flag, is_here):
    if is_here:
        server = cleanup.enter_context(closing(sshd.Server()))
        monkeypatch.setenv("PATH", f"{server.bin}:{os.defpath}")
        monkeypatch.setenv("HOME", str(server.home))
    else:
        server = request.getfixturevalue("rig")
    now_s, reader = int(time.time()), follow(*["rig"] * (not is_here), **flag)
    for first in (0, 20):
        lines = add(server, daemon_lines(first, first + 20), now_s)
        assert taken(reader.step()) == lines
    assert taken(reader.step()) == b"" and reader.inbox.problem is None
