"""What a repeated `check` costs on a large saved log, plain or compressed, against a small one.

python -m benchmarks.check [MEGABYTES]

One of the host's four GPUs hangs early on. Exits 1 if a check misses that, or takes over three times as long.
"""

import gzip
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from datetime import timedelta
from math import inf
from pathlib import Path

from tests.daemon import EPOCH, Job, porep_jobs, simulate

MOST_TIMES = 3
_JOBS_A_RUN, _EVERY_MS = 2000, 15_000


def checked(log: Path) -> tuple[float, str]:
    """CPU seconds, and what it printed."""
    command = [sys.executable, "-m", "gapscope", "check", str(log), "--now", "end"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        check=False,
        env=os.environ | {"XDG_CACHE_HOME": str(log.parent)},
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout.partition(" | ")[
        0
    ]


def write_log(log: Path, megabytes: int) -> None:
    """A busy run a day, the last with the hang."""
    jobs = [Job(f"porep-1-{n}", arrive_ms=n * _EVERY_MS) for n in range(_JOBS_A_RUN)]
    settings = {"gpus": 4, "slots": 32, "budget": 64, "jobs": jobs}
    day = simulate(**settings, stops=True).text
    days = max(round(megabytes * 1e6 / len(day)), 1)
    with log.open("w") as file:
        for back in range(days - 1, 0, -1):
            file.write(day.replace(f"{EPOCH:%Y-%m-%d}", f"{EPOCH - timedelta(days=back):%Y-%m-%d}"))
        file.write(
            simulate(**settings, batch=lambda _, c: inf if (c.order, c.partition) == (700, 1) else 830).text
        )


def main(megabytes: int = 1000) -> int:
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.log"), Path(folder, "large.log")
        small.write_text(simulate(jobs=porep_jobs(3)).text)
        write_log(large, megabytes)
        fetched = large.with_name("fetched.log.gz")
        with large.open("rb") as plain, gzip.open(fetched, "wb", 1) as packed:
            shutil.copyfileobj(plain, packed)
        small_s, misses = min(checked(small) for _ in range(3))[0], 0
        print(
            f"A small log takes {small_s:.2f} s of CPU. The large has {large.stat().st_size / 1e6:,.0f} MB."
        )
        for log in (large, fetched):
            (first_s, first), (again_s, again) = checked(log), min(checked(log) for _ in range(3))
            print(
                f"{first_s:.2f} s at first, then {again_s:.2f} s, or {again_s / small_s:.1f} times: {again}"
            )
            misses += again_s > MOST_TIMES * small_s or again != first or not again.startswith("CRITICAL")
    return min(misses, 1)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
