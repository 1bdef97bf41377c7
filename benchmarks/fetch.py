"""Time `gapscope fetch` against `ssh host 'grep ... | gzip -1'` on a large log, over loopback.

    python benchmarks/fetch.py [--megabytes 1000] [--rounds 3] [--other-share 0.0]

It needs what the tests in tests/remote need, and exits 1 if a target is missed.
"""

import argparse
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.remote.logs import RECORDINGS
from tests.remote.relay import Relay
from tests.remote.sshd import Server

MOST_TIME_RATIO = 1.25
MOST_MEMORY_MB = 200
MOST_REPEAT_SHARE = 0.01
BY_HAND = "LC_ALL=C grep -a -E 'CUZK_|TIMELINE|cuzk_' cuzk.log | gzip -1"


@dataclass
class Cost:
    seconds: float
    peak_mb: float


def write_log(path: Path, size_bytes: int, other_share: float) -> None:
    """The recordings over and over, further apart than gzip can see, among another program's lines."""
    draw = random.Random(0)
    lines = []
    for line in b"".join(log.read_bytes() for log in sorted(RECORDINGS.glob("*.log"))).splitlines(True):
        lines.append(line)
        while draw.random() < other_share:
            task = (draw.randrange(10**6), draw.randbytes(16).hex().encode())
            lines.append(
                b'2026-03-13T10:00:00.000Z INFO harmonytask: polled {"id": %d, "cid": "%s"}\n' % task
            )
    block = b"".join(lines)
    with path.open("wb") as log:
        while log.tell() < size_bytes:
            log.write(block)


def run(words: list[str], output: Path) -> Cost:
    started = time.perf_counter()
    with output.open("wb") as out, subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=out) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{words[0]} failed")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)


def measure(server: Server, relay: Relay, rounds: int) -> bool:
    config, known_hosts, saved = (server.root / name for name in ("config", "known_hosts", "saved"))
    known_hosts.write_text(f"rig {server.host_public}\n")
    config.write_text(server.ssh_config("rig", known_hosts) + " HostKeyAlias rig\n IdentityAgent none\n")
    fetch = [sys.executable, "-m", "gapscope", "fetch", "-F", str(config), "rig:cuzk.log", "-o", f"{saved}/"]
    report, packed = server.root / "report", server.root / "by-hand.gz"
    by_hand, fetched = [], []
    for _ in range(rounds):
        shutil.rmtree(saved, ignore_errors=True)
        by_hand.append(run(["ssh", "-F", str(config), "rig", BY_HAND], packed))
        fetched.append(run(fetch, report))
    count = subprocess.check_output(f"gzip -dc {packed} | wc -l", shell=True, text=True).strip()
    if re.findall(r"([\d,]+) lines", report.read_text()) != [f"{int(count):,}"]:
        sys.exit(f"grep kept {count} lines, but fetch said: {report.read_text()}")
    first_bytes = (saved / "rig-cuzk.log.gz").stat().st_size

    server.append("cuzk.log", (RECORDINGS / "release-pinned.log").read_bytes())
    config.write_text(f"Port {relay.port}\n{config.read_text()}")
    repeat = run(fetch, report)

    for name, costs in (("ssh, grep and gzip", by_hand), ("gapscope fetch", fetched)):
        print(f"{name:20}", *(f"{cost.seconds:.2f} s" for cost in costs), sep="  ")
    ratio = statistics.median(a.seconds / b.seconds for a, b in zip(fetched, by_hand, strict=True))
    peak_mb = max(cost.peak_mb for cost in (*fetched, repeat))
    share = relay.downloaded_bytes / first_bytes
    print(f"median time ratio     {ratio:.2f} (at most {MOST_TIME_RATIO})")
    print(f"peak memory           {peak_mb:.0f} MB (under {MOST_MEMORY_MB})")
    print(
        f"repeat, 30 calls on   {repeat.seconds:.2f} s, {relay.downloaded_bytes:,} bytes on the wire: "
        f"{share:.3%} of the first {first_bytes:,} (under {MOST_REPEAT_SHARE:.0%})"
    )
    return ratio <= MOST_TIME_RATIO and peak_mb < MOST_MEMORY_MB and share < MOST_REPEAT_SHARE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--other-share", type=float, default=0.0, help="share of lines from other programs")
    options = parser.parse_args()
    os.umask(0o022)
    with closing(Server()) as server, closing(Relay(server.start().port)) as relay:
        write_log(server.home / "cuzk.log", options.megabytes * 10**6, options.other_share)
        sys.exit(0 if measure(server, relay, options.rounds) else 1)


if __name__ == "__main__":
    main()
