"""The files of one recording. `evidence/traces/recording.py` describes the activity file, and reads it."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

VERSION = 1


class Activity(NamedTuple):
    """A kernel, memset or copy."""

    start_ns: int
    end_ns: int
    kind: str
    name: str
    size: int
    host_memory: str


@dataclass(frozen=True)
class Files:
    log: Path
    activity: Path
    report: Path

    @classmethod
    def claim(cls, folder: Path) -> "Files":
        """Names that no earlier recording has, so that a restarted service overwrites nothing."""
        folder.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            stem = "run" if number == 1 else f"run-{number}"
            paths = [folder / f"{stem}.{suffix}" for suffix in ("log", "activity", "html")]
            if not any(map(os.path.lexists, paths)):
                try:
                    paths[0].touch(exist_ok=False)
                except FileExistsError:  # another recorder, started at the same moment
                    continue
                break
        return cls(*paths)


def begin_activity(path: Path) -> int:
    """Write the file's first line, which dates its clock's zero. Returns that on the monotonic clock."""
    origin_ns, unix_ns = time.monotonic_ns(), time.time_ns()
    path.write_text(f"#gapscope-recording\t{VERSION}\t{unix_ns}\n")
    return origin_ns


def read_activities(path: Path, origin_ns: int) -> Iterator[Activity]:
    """The records of a file that was written whole, on a clock that had `origin_ns` at the file's zero."""
    names = {"": ""}
    with path.open(encoding="utf-8") as file:
        for line in file:
            match line.rstrip("\n").split("\t"):
                case ["#name", _, key, name]:
                    names[key] = name
                case [start_ns, end_ns, _, _, key, size, host_memory, kind]:
                    times_ns = origin_ns + int(start_ns), origin_ns + int(end_ns)
                    yield Activity(*times_ns, kind, names[key], int(size), host_memory)


@dataclass
class Tally:
    """What an activity file holds."""

    records: int = 0
    dropped: int = 0
    started: int = 0  # processes
    stopped: int = 0
    problems: int = 0

    @classmethod
    def of(cls, activity: Path) -> "Tally":
        tally = cls()
        with activity.open("rb") as file:
            for line in file:
                if not line.startswith(b"#"):
                    tally.records += line.count(b"\t") == 7
                    continue
                what, *fields = line.split()
                tally.started += what == b"#start"
                tally.stopped += what == b"#stop"
                tally.problems += what == b"#problem"
                if what == b"#dropped" and len(fields) == 2:
                    tally.dropped += int(fields[1])
        return tally
