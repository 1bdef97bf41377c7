"""Diagnosed runs of the recordings and of the simulated daemon, for the what-if and comparison tests."""

import tempfile
from functools import cache, cached_property
from pathlib import Path

from gapscope.adapters import adapt
from gapscope.analysis.window import Selection
from gapscope.app.diagnosis import Request, conclude_run, diagnose_log
from gapscope.app.examined import ExaminedRun
from gapscope.app.reading import examine_log
from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.sources import Evidence
from gapscope.logs import read_events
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


class Diagnosed(ExaminedRun):
    """Its conclusions are drawn only if a test asks for them."""

    @cached_property
    def result(self):
        return conclude_run(self)

    findings = property(lambda self: self.result.findings)
    caveats = property(lambda self: self.result.caveats)
    advice = property(lambda self: self.result.advice)


def diagnosed(adapter, selection=None):
    return Diagnosed(adapter, adapter.evidence, selection or Selection())


def adapted(text, evidence=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.log")
        path.write_text(text)
        (adapter,) = adapt(read_events([path]), evidence or Evidence())
    return adapter


def analysed(text, evidence=None, selection=None):
    return diagnosed(adapted(text, evidence), selection)


_analysed_once = cache(analysed)


@cache
def recorded(name):
    return analysed(recording(name))


@cache
def engine(name, **facts):
    if not facts:
        (adapter,) = adapt(read_events([ROOT / "fixtures" / "engine" / f"{name}.log.xz"]), Evidence())
    else:
        (adapter,) = adapt(engine(name).adapter.log.events, Evidence(facts=HostFacts("host", **facts)))
    return diagnosed(adapter)


@cache
def case(name):
    return diagnose_log([ROOT / "fixtures" / "cases" / f"{name}.log.xz"], Request())


def case_run(name):
    (run,) = examine_log([ROOT / "fixtures" / "cases" / f"{name}.log.xz"], Request()).runs
    return diagnosed(run.adapter)


def simulated(evidence=None, **settings):
    text = simulate(**{"jobs": porep_jobs(6)} | settings).text
    return analysed(text, evidence) if evidence else _analysed_once(text)


def cause_shares(run):
    """Each cause's percentage of the first GPU's window."""
    gpu = run.analysis.gpus[0]
    return {cause: 100 * gpu.share(cause) for cause in gpu.causes}


def unranked(run):
    """Its findings with the rules' own remedies, which spares the replays."""
    return conclude_run(run, is_replayed=False).findings


def advise(run):
    return run.advice


def ask(run, change):
    return run.adapter.predict(run.analysis, change)


def log(name):
    return RECORDINGS / f"{name}.log"
