"""Logs for the readers' tests, and ways to compare what was read."""

import os
import random
import re
import tempfile
from datetime import datetime, timedelta
from functools import cache
from itertools import zip_longest
from pathlib import Path

import polars as pl
import pytest

from gapscope.logs import read_events

FIXTURES = Path(__file__).parents[2] / "fixtures"
RECORDINGS = FIXTURES / "recordings"
SAMPLE = RECORDINGS / "release-pinned.log"
DAEMON_LINES = FIXTURES / "forms" / "daemon-lines.log"

COLOURED = SAMPLE.read_text().splitlines()
PLAIN = [re.sub(r"\x1b\[\d+m", "", line) for line in COLOURED]


# GAPSCOPE_FUZZ_SEEDS=500 runs a longer search.
_SEEDS = int(os.environ.get("GAPSCOPE_FUZZ_SEEDS", "0"))
_LOGS = ("release-pinned", "static-lock", "release-starved", "prestage-2workers", "two-gpus", "release-mixed")


def seeded(count):
    return pytest.mark.parametrize("seed", range(_SEEDS or count))


def drawn(seed):
    """A random generator, and the plain lines of a recording."""
    return random.Random(seed), list(plain(_LOGS[seed % len(_LOGS)]))


@cache
def plain(name):
    return tuple(re.sub(r"\x1b\[\d+m", "", (RECORDINGS / f"{name}.log").read_text()).splitlines())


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


def clean_content(lines):
    """Of lines that nothing has disturbed. Many tests compare with the same ones."""
    return _content_of(joined(lines))


@cache
def _content_of(data):
    with tempfile.TemporaryDirectory() as folder:
        return content(read(Path(folder), data))


def assert_same(events, clean):
    found, wanted = (each if isinstance(each, pl.DataFrame) else content(each) for each in (events, clean))
    if not found.equals(wanted):
        rows = (
            [{k: v for k, v in row.items() if v is not None} for row in each.to_dicts()]
            for each in (found, wanted)
        )
        at, got, clean = next((at, a, b) for at, (a, b) in enumerate(zip_longest(*rows)) if a != b)
        pytest.fail(f"row {at} of {found.height} is {got}, not {clean} of {wanted.height}")


def moved(lines, seconds):
    """Plain lines on a wall clock that is set so much later."""

    def later(stamp):
        return (datetime.fromisoformat(stamp[0]) + timedelta(seconds=seconds)).isoformat()

    return [re.sub(r"^[\d-]{10}T[\d:]{8}", later, line) for line in lines]


def later_run(lines, hours):
    """Plain lines as another start of the daemon would print them, with other sectors."""
    return [line.replace("porep-1000-", f"porep-1000-{hours}0") for line in moved(lines, 3600 * hours)]


CLEAN = content(read_events([SAMPLE]))
