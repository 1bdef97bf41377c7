"""Logs for the readers' tests, and ways to compare what was read."""

import re
from datetime import datetime, timedelta
from pathlib import Path

from gapscope.parse import read_events

FIXTURES = Path(__file__).parents[2] / "fixtures"
RECORDINGS = FIXTURES / "recordings"
SAMPLE = RECORDINGS / "release-pinned.log"
DAEMON_LINES = FIXTURES / "forms" / "daemon-lines.log"

COLOURED = SAMPLE.read_text().splitlines()
PLAIN = [re.sub(r"\x1b\[\d+m", "", line) for line in COLOURED]


def is_stdout(line):
    return not line.startswith(("TIMELINE", "CUZK_"))


def joined(lines, end="\n"):
    return "".join(line + end for line in lines).encode()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else joined(data))
    return path


def read(folder, data, **options):
    return read_events([write(folder / "run.log", data)], **options)


def content(events):
    """What the lines say and their order, but not where they were."""
    return events.frame().drop("seq", "source", "line")


def later_run(lines, hours):
    """Plain lines as another start of the daemon would print them, with other sectors."""

    def moved(stamp):
        return (datetime.fromisoformat(stamp[0]) + timedelta(hours=hours)).isoformat()

    lines = [re.sub(r"^[\d-]{10}T[\d:]{8}", moved, line) for line in lines]
    return [line.replace("porep-1000-", f"porep-1000-{hours}0") for line in lines]


CLEAN = content(read_events([SAMPLE]))
