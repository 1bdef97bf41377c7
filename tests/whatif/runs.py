"""Analyses of the recordings and of the simulated daemon, for the what-if and comparison tests."""

import tempfile
from functools import cache
from pathlib import Path

from gapscope.analysis import analyse
from gapscope.parse import read_events
from gapscope.stitch import stitch
from tests.daemon import porep_jobs, simulate
from tests.helpers import RECORDINGS, recording

PAIRS = [line.split("\t") for line in (RECORDINGS / "pairs.tsv").read_text().splitlines()[1:]]


def analysed(text, evidence=None, selection=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.log")
        path.write_text(text)
        (run,) = stitch(read_events([path]))
    return analyse(run, evidence, selection)


@cache
def recorded(name):
    return analysed(recording(name))


def simulated(**settings):
    return analysed(simulate(**{"jobs": porep_jobs(6)} | settings).text)


def log(name):
    return RECORDINGS / f"{name}.log"
