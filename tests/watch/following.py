"""A watch whose clock the test sets, and logs to feed it."""

import lzma
import threading
import time
from collections import Counter
from datetime import UTC

from gapscope.app.diagnosis import Request, diagnose_log
from gapscope.app.watch.inbox import Inbox
from gapscope.app.watch.log import WatchedLog
from gapscope.app.watch.sources import readers_of
from gapscope.model.health import Limits
from gapscope.remote.request import Request as HostRequest
from gapscope.remote.user import User
from tests.daemon import EPOCH, Config, Daemon
from tests.helpers import ROOT

START_S = EPOCH.replace(tzinfo=UTC).timestamp()


def fixture(name):
    return lzma.decompress((ROOT / "fixtures" / f"{name}.log.xz").read_bytes())


def pieces(text, count, rng):
    """Cut at any byte, so most end inside a line."""
    cuts = [0, *sorted(rng.sample(range(len(text)), count - 1)), len(text)]
    return [text[cuts[n] : cuts[n + 1]] for n in range(count)]


class Clock:
    now_s = START_S

    def __call__(self):
        return self.now_s


def watched(name="rig", **settings):
    """A log that was empty when the watch began."""
    inbox = Inbox(name, Clock())
    inbox.caught_up()
    return WatchedLog(inbox, settings.pop("limits", Limits()), **settings)


def update(log, text=b"", after_s=1):
    log.inbox.clock.now_s += after_s
    log.inbox.add(text)
    log.update()
    return log.health


def catch_up(log, read):
    """Takes in what `read` finds at the start. Returns in how many parts it was cut down."""
    (reading := threading.Thread(target=read, daemon=True)).start()
    parts = 0
    while reading.is_alive():
        if log.inbox.is_full and not log.inbox.has_started:
            log.catch_up()
            parts += 1
        reading.join(0.01)
    return parts


def watch_briefly(paths, at_s=None, limits=None):
    """One watch of a daemon's files, from its start to its end."""
    (reader,) = readers_of(list(map(str, paths)), [], HostRequest(), User())
    if at_s is not None:
        reader.inbox.clock = lambda: at_s
    log = WatchedLog(reader.inbox, limits or Limits())
    catch_up(log, reader.poll)
    log.update()
    log.close()
    reader.close()
    return log


def verdict(health):
    return health.state, [problem.id for problem in health.problems], health.stalled_jobs


def taken(inbox):
    batch = inbox.take()
    return b"".join(packed.text() for packed in batch.streams.values()) if batch else b""


class TimedDaemon(Daemon):
    """Knows when it wrote each line."""

    def __init__(self, **settings):
        self.times_s = []
        super().__init__(Config(**settings))

    def start(self):
        daemon = self

        class Lines(list):
            def append(self, line):
                daemon.times_s.append(daemon.now / 1000)
                super().append(line)

            def __iadd__(self, lines):
                for line in lines:
                    self.append(line)
                return self

        self.lines = Lines()
        super().start()

    def between(self, first_s, last_s):
        timed = zip(self.times_s, self.lines, strict=True)
        return "".join(f"{line}\n" for at_s, line in timed if first_s <= at_s < last_s).encode()


def assert_as_diagnosed(totals, text, folder):
    """Counts exactly, and each cause within a point of its GPU's time."""
    (path := folder / "whole.log").write_bytes(text)
    seconds, jobs, calls, latency_s = Counter(), Counter(), Counter(), 0
    for run in diagnose_log([path], Request()).runs:
        for gpu in run.analysis.used_gpus:
            seconds.update({(gpu.gpu, cause): each.ms / 1000 for cause, each in gpu.causes.items()})
        jobs.update(row for row in run.jobs["proof_kind", "status"].rows() if row[1] != "cut")
        calls.update(run.analysis.calls.drop_nulls("end_at_ms")["gpu"])
        latency_s += run.jobs.filter(status="complete")["total_ms"].sum() / 1000
    assert jobs and calls
    assert (+totals.jobs, +totals.calls) == (jobs, calls)
    assert abs(sum(each.sum_s for each in totals.latency.values()) - latency_s) < 0.1
    assert {key for key, each in totals.gpu_seconds.items() if each} <= seconds.keys()
    for (gpu, cause), wanted_s in seconds.items():
        window_s = sum(each for key, each in seconds.items() if key[0] == gpu)
        assert abs(totals.gpu_seconds[gpu, cause] - wanted_s) < window_s / 100, (gpu, cause)


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found
