"""`gapscope watch` on many busy logs: in real time, and through a simulated week.

    python benchmarks/watch.py fleet    about ten minutes, and a gigabyte in the temporary folder
    python benchmarks/watch.py week     about 90 minutes, and five gigabytes

The week gives each log its turn every four simulated hours. `--logs 1 --step-s 180` gives it the turns that
it has in real time.

The log is a recording of the real engine, repeated with its clocks and job ids moved on.
"""

import argparse
import json
import lzma
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from statistics import median

ENGINE = Path(__file__).parent.parent / "fixtures" / "engine"
STALL_S = 300  # the threshold for this log
HISTORY_S = 4200  # as much as a watch keeps


class BusyLog:
    """An endless log, whose daemon started at `start`."""

    def __init__(self, name, start):
        self._lines = lzma.decompress((ENGINE / f"{name}.log.xz").read_bytes()).splitlines(keepends=True)
        stops = [row for row, line in enumerate(self._lines) if b"shutting down" in line]
        self._lines = self._lines[: min(stops, default=None)]  # this daemon never stops
        stamps = [re.search(rb"\d{4}-\d\d-\d\dT[\d:.]+", line[:40]) for line in self._lines]
        self._stamps = [stamp and (stamp[0], datetime.fromisoformat(stamp[0].decode())) for stamp in stamps]
        self._zero, self._start = self._stamps[0][1], start
        seconds = ((stamp[1] - self._zero).total_seconds() if stamp else 0 for stamp in self._stamps)
        self._times_s = list(accumulate(seconds, max))
        self._first_job = next(row for row, line in enumerate(self._lines) if b"job enqueued" in line)
        self.period_s = int(self._times_s[-1]) + 1
        self.bytes_a_second = sum(map(len, self._lines)) / self.period_s
        self._round = lru_cache(4)(self._round)

    def between(self, first_s, last_s):
        pieces = []
        for number in range(int(first_s // self.period_s), int(last_s // self.period_s) + 1):
            first, last = (
                bisect_left(self._times_s, at_s - number * self.period_s) for at_s in (first_s, last_s)
            )
            pieces += self._round(number)[max(first, self._first_job * (number > 0)) : last]
        return b"".join(pieces)

    def _round(self, number):
        shift = self._start - self._zero + timedelta(seconds=number * self.period_s)
        text = b"".join(
            line.replace(stamp[0], (stamp[1] + shift).isoformat(timespec="microseconds").encode())
            if stamp
            else line
            for line, stamp in zip(self._lines, self._stamps, strict=True)
        )
        text = re.sub(
            rb"TIMELINE,(\d+)", lambda m: b"TIMELINE,%d" % (int(m[1]) + number * self.period_s * 1000), text
        )
        return text.replace(b"-1000-", b"-%d-rig-" % (1000 + number)).splitlines(keepends=True)


def usage(pid):
    """CPU seconds, and resident and peak memory in MB."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    status = Path(f"/proc/{pid}/status").read_text()
    memory = (int(re.search(rf"{key}:\s+(\d+)", status)[1]) * 1024 / 1e6 for key in ("VmRSS", "VmHWM"))
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), *memory


def fleet(options, folder):
    start_s = time.time() - HISTORY_S
    log = BusyLog(options.log, datetime.fromtimestamp(start_s, UTC).replace(tzinfo=None))
    paths, history = [folder / f"rig-{n}.log" for n in range(options.logs)], log.between(0, HISTORY_S)
    for path in paths:
        path.write_bytes(history)
    command = [sys.executable, "-m", "gapscope", "watch", folder, "--listen", "0", "--json"]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / ".cache")}
    watch = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    )
    began_s, seen, stalled_s, hung_s = time.time(), set(), {}, {}

    def listen():
        for change in map(json.loads, watch.stdout):
            seen.add(change["name"])
            if "stalled" in change["problems"]:
                stalled_s.setdefault(Path(change["name"]), time.time())

    try:
        url = watch.stderr.readline().split()[-1]
        threading.Thread(target=listen, daemon=True).start()
        written_s, steady, scraped_s, oldest_s = HISTORY_S, None, 0, 0
        # Five daemons hang, one after the other, in the middle of their calls. Jobs go on arriving at two.
        while not steady or time.time() - steady[0] < STALL_S + 120:
            time.sleep(1)
            now_s = time.time()
            text, written_s = log.between(written_s, now_s - start_s), now_s - start_s
            jobs = b"".join(re.findall(rb".*job enqueued.*\n", text))
            for number, path in enumerate(paths):
                with path.open("ab") as file:
                    file.write(jobs * (number % 2) if path in hung_s else text)
            if not steady and len(seen) == len(paths):
                steady = now_s, usage(watch.pid)[0]
            is_due = steady and len(hung_s) < min(5, len(paths)) and now_s - steady[0] > 10 * len(hung_s)
            if is_due and (ends := re.findall(rb"TIMELINE,(\d+),GPU_END", text)) and b"GPU_START" in text:
                hung_s[paths[len(hung_s)]] = start_s + int(ends[-1]) / 1000
            if now_s - scraped_s >= 15:
                metrics, scraped_s = urllib.request.urlopen(url).read().decode(), now_s
                times = re.findall(r"(?m)^gapscope_last_analysis\S+ (\S+)", metrics)
                oldest_s = max([oldest_s, *(now_s - float(each) for each in times)])
        cpu_s, _, peak_mb = usage(watch.pid)
    finally:
        watch.terminate()
        watch.wait()
    cores = (cpu_s - steady[1]) / (time.time() - steady[0])
    delays_s = [stalled_s.get(path, float("inf")) - at_s - STALL_S for path, at_s in hung_s.items()]
    print(f"{len(paths)} logs of {log.bytes_a_second / 1000:.1f} kB/s, {HISTORY_S // 60} minutes long")
    print(f"start: {steady[0] - began_s:.0f} s, {steady[1]:.0f} CPU-seconds")
    print(f"then {cores:.2f} cores, at most {peak_mb:.0f} MB, a turn every {oldest_s:.0f} s or sooner")
    print(f"stalls showed after their threshold by: {', '.join(f'{each:.0f} s' for each in delays_s)}")
    print(f"false stalls: {len(stalled_s.keys() - hung_s.keys())}")
    is_prompt = bool(delays_s) and max(delays_s) < 60 and stalled_s.keys() == hung_s.keys()
    return cores < 0.5 and peak_mb < 500 and is_prompt


def week(options, folder):
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # both as the command does
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:100,muzzy_decay_ms:0")
    from gapscope.app.watch.files import FileReader
    from gapscope.app.watch.inbox import Inbox
    from gapscope.app.watch.watcher import Watcher
    from gapscope.model.health import Limits
    from gapscope.render.metrics import Metrics

    class LargeInbox(Inbox):
        is_full = False  # hours of lines come at once, and no other thread would make room for them

    log, now_s, proofs, states, sizes_mb = BusyLog(options.log, datetime(2026, 3, 2)), 0, 0, set(), []
    paths = [folder / f"rig-{n}.log" for n in range(options.logs)]
    readers = [FileReader([path], LargeInbox(path.name, lambda: now_s)) for path in paths]
    watched = Watcher(readers, Limits()).logs
    metrics = Metrics(watched)
    for path, reader in zip(paths, readers, strict=True):
        path.touch()
        reader.poll()

    def advance(until_s):
        """Rotate each log, write on with job ids of its own, and give it a turn. Returns the resident MB."""
        nonlocal now_s, proofs
        starts_s = range(now_s, until_s, log.period_s)
        pieces, now_s = [log.between(at_s, min(at_s + log.period_s, until_s)) for at_s in starts_s], until_s
        proofs += sum(piece.count(b"all partitions complete") for piece in pieces)
        for number, (path, reader, each) in enumerate(zip(paths, readers, watched, strict=True)):
            path.replace(path.with_suffix(".log.1"))
            with path.open("wb") as file:
                file.writelines(piece.replace(b"-rig-", b"-rig%d-" % number) for piece in pieces)
            reader.poll()
            each.update()
            if now_s > HISTORY_S:  # until it has been seen often, the repeated cold start is a slowdown
                states.add(each.health.state.name)
        metrics.text()
        return usage("self")[1]

    for day in range(1, options.days + 1):
        sizes_mb.append(median(advance(now_s + options.step_s) for _ in range(86_400 // options.step_s)))
        print(f"day {day}: {sizes_mb[-1]:.0f} MB, and at most {usage('self')[2]:.0f} MB so far", flush=True)
    # Finish the round, or the week may end between a proof's last call and the line that announces it.
    advance(now_s + -now_s % log.period_s)
    now_s += 10  # for the last proof to settle
    advance(now_s)
    totals = [each.snapshot.totals for each in watched]
    counted = {each.jobs.total() for each in totals}
    least_s = min(sum(each.gpu_seconds.values()) / len(each.calls) for each in totals)
    print(f"{len(paths)} logs counted {sorted(counted)} of {proofs} proofs each; states: {sorted(states)}")
    print(f"each counted at least {least_s:,.0f} of {now_s:,} seconds a GPU")
    is_flat = max(sizes_mb) < 1.05 * sizes_mb[0]
    return is_flat and usage("self")[2] < 500 and counted == {proofs} and states == {"OK"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["fleet", "week"])
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--step-s", type=int, default=14_400)
    parser.add_argument("--log", default="slow-trim-3workers", help="a log in fixtures/engine")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        holds = {"fleet": fleet, "week": week}[options.part](options, Path(scratch))
    sys.exit(None if holds else "A target was missed.")
