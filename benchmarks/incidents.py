"""False incidents on simulated steady days, and whether a slowdown put into each is found.

python -m benchmarks.incidents [DAYS [FIRST_SEED]]

Exits 1 at one false incident a week or more.
"""

import sys
from dataclasses import replace

from tests.daemon import DIALECTS, Daemon
from tests.daemon.days import steady_day
from tests.helpers import incidents_in

SLOWER = 1.3
SHORT_DAY_HOURS = 3


def finds_slower_kernels(seed: int) -> bool | None:
    """With kernels slower for the middle third of a short day's jobs.

    None if those are under 100 calls, or if the daemon is too old to log its kernels apart from its uploads.
    """
    day = steady_day(seed, SHORT_DAY_HOURS)
    slow = range(len(day.jobs) // 3, 2 * len(day.jobs) // 3)
    if sum(day.jobs[order].partitions or 1 for order in slow) < 100 or day.dialect in DIALECTS[:4]:
        return None

    def msm(rng, call):
        return day.msm(rng, call) * (SLOWER if call.order in slow else 1)

    return any(each.finding == "slow-kernels" for each in incidents_in(Daemon(replace(day, msm=msm)).text))


def main(days: int = 28, first_seed: int = 100) -> int:
    false, calls, found = 0, 0, []
    for seed in range(first_seed, first_seed + days):
        daemon = Daemon(day := steady_day(seed))
        incidents = incidents_in(daemon.text)
        false, calls = false + len(incidents), calls + len(daemon.calls)
        found.append(finds_slower_kernels(seed))
        print(
            f"seed {seed}: {day.dialect}, {day.gpus} GPUs, {len(daemon.calls):,} calls, "
            f"{len(incidents)} false; slower kernels found: {found[-1]}",
            *(f"\n  {each.sentence} {' '.join(each.details)}" for each in incidents),
            flush=True,
        )
    print(f"{false} false incidents in {days} days of {calls:,} calls: {7 * false / days:.2f} a week.")
    print(f"Kernels {SLOWER} times slower were found in {found.count(True)} of {days - found.count(None)}.")
    return int(7 * false >= days)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
