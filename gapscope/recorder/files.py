"""The files of one recording. `evidence/traces/recording.py` describes the activity file, and reads it."""

import os
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

VERSION = 1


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

    def begin_activity(self) -> int:
        """Write the file's first line, which dates its clock's zero. Returns that on the monotonic clock."""
        origin_ns, unix_ns = time.monotonic_ns(), time.time_ns()
        self.activity.write_text(f"#gapscope-recording\t{VERSION}\t{unix_ns}\n")
        return origin_ns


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
