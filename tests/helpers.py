"""Short cuts for tests: from a log's text to its diagnosis, and the command line as a user runs it."""

import io
import json
import re
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import lru_cache
from pathlib import Path
from unittest import mock

import pytest

import gapscope
from gapscope import adapters, cli, logs
from gapscope.analysis.window import Selection
from gapscope.app import reading

ROOT = Path(__file__).parent.parent
RECORDINGS = ROOT / "fixtures" / "recordings"
PROVER_RUNS = ROOT / "fixtures" / "prover"
NAMES = sorted(path.stem for path in RECORDINGS.glob("*.log"))


def recording(name):
    """A recording's text, without colour codes."""
    return re.sub(r"\x1b\[[0-9;]*m", "", (RECORDINGS / f"{name}.log").read_text())


def truth(name):
    return json.loads((RECORDINGS / f"{name}.truth.json").read_text())


def grep(text, pattern, *, invert=False):
    return "".join(
        line for line in text.splitlines(keepends=True) if bool(re.search(pattern, line)) != invert
    )


def load_text(text, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.log")
        path.write_text(text)
        return gapscope.load(path, **options)


def examined(text, since=None, until=None, job=None, gpus=(), **request):
    """The log's runs before any rule or replay, which cost more than all the rest."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.log")
        path.write_text(text)
        return reading.examine_log(
            [path], reading.Request(Selection.parse(since, until, job, gpus, False), **request)
        )


def incidents_in(text, **options):
    return [incident for run in examined(text, **options).runs for incident in run.incidents]


def only_run(text, **options):
    (run,) = load_text(text, **options).to_dict()["runs"]
    return run


def shares(run, gpu=0):
    """Each cause's percentage of a GPU's window."""
    (own,) = (each for each in run["gpus"] if each["gpu"] == gpu)
    return {cause: 100 * figure["ms"] / own["window_ms"] for cause, figure in own["causes"].items()}


def by_id(entries):
    return {entry["id"]: entry for entry in entries}


def run_cli(*arguments, cwd=None, stdin=None):
    command = [sys.executable, "-m", "gapscope", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True, check=False)


def run_main(*arguments, cwd=".", stdin=""):
    """As `run_cli`, without the seconds that a new process takes to load its libraries."""
    command, out, err = ["gapscope", *map(str, arguments)], io.StringIO(), io.StringIO()
    with (
        mock.patch.multiple(sys, argv=command, stdin=io.TextIOWrapper(io.BytesIO(stdin.encode()))),
        chdir(cwd),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        cli.main()
    return subprocess.CompletedProcess(command, ended.value.code, out.getvalue(), err.getvalue())


@lru_cache(maxsize=64)
def _read_fixture(path, keep_text):
    events = logs.read_events([path], keep_text=keep_text)
    events.adapters = {}  # by evidence
    return events


@pytest.fixture(autouse=True)
def shared_logs(monkeypatch):
    """A file in fixtures/ is parsed and stitched once. Every test still gets an analysis of its own."""

    def read_events(paths, keep_text, on_progress):
        if len(paths) == 1 and paths[0].is_relative_to(ROOT / "fixtures"):
            return _read_fixture(paths[0], keep_text)
        return logs.read_events(paths, keep_text=keep_text, on_progress=on_progress)

    def adapt(events, evidence):
        known = getattr(events, "adapters", {})
        if repr(evidence) not in known:
            known[repr(evidence)] = adapters.adapt(events, evidence)
        return known[repr(evidence)]

    monkeypatch.setattr(reading, "read_events", read_events)
    monkeypatch.setattr(reading, "adapt", adapt)
