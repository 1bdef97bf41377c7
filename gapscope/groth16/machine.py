"""How much of the host this process may use, inside a container too."""

import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    match _words(_CGROUP / "cpu.max"):
        case [quota, period] if quota.isdigit():
            return min(count, math.ceil(int(quota) / int(period)))
    return count


def available_bytes() -> int:
    info = _words(Path("/proc/meminfo"))
    if "MemAvailable:" not in info:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [int(info[info.index("MemAvailable:") + 1]) * 1024]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        limits += [int(word) for word in _words(_CGROUP / name) if word.isdigit()]
    return min(limits)
