"""Diagnosed runs of the recordings and of the simulated daemon, for the what-if and comparison tests."""

import tempfile
from functools import cache
from pathlib import Path

from gapscope.analysis import analyse
from gapscope.analysis.window import Selection, select
from gapscope.diagnosis import Request, RunDiagnosis, diagnose_log
from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.sources import Evidence
from gapscope.parse import read_events
from gapscope.provers import adapt
from tests.daemon import porep_jobs, simulate
from tests.helpers import RECORDINGS, ROOT, recording

PAIRS = [line.split("\t") for line in (RECORDINGS / "pairs.tsv").read_text().splitlines()[1:]]
ENGINE_PAIRS = [
    line.split("\t") for line in (ROOT / "fixtures/engine/pairs.tsv").read_text().splitlines()[1:]
]
# One recording of each build and of each kind of run.
VARIED = (
    *("release-mixed", "release-pinned-1worker", "release-starved", "release-bursty", "two-gpus"),
    *("ntth-pageable", "prestage-2workers", "narrow-1worker", "static-lock"),
)


def diagnosed(adapter, selection=None):
    return RunDiagnosis(
        adapter, analyse(adapter.trace, adapter.evidence, select(adapter.trace, selection or Selection()))
    )


def analysed(text, evidence=None, selection=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.log")
        path.write_text(text)
        (adapter,) = adapt(read_events([path]), evidence or Evidence())
    return diagnosed(adapter, selection)


@cache
def recorded(name):
    return analysed(recording(name))


@cache
def engine(name, **facts):
    evidence = Evidence(facts=HostFacts("host", **facts) if facts else None)
    (adapter,) = adapt(read_events([ROOT / "fixtures" / "engine" / f"{name}.log.xz"]), evidence)
    return diagnosed(adapter)


@cache
def case(name):
    return diagnose_log([ROOT / "fixtures" / "cases" / f"{name}.log.xz"], Request())


def simulated(evidence=None, **settings):
    return analysed(simulate(**{"jobs": porep_jobs(6)} | settings).text, evidence)


def advise(run):
    return run.advice


def ask(run, change):
    return run.adapter.predict(run.analysis, change)


def log(name):
    return RECORDINGS / f"{name}.log"
