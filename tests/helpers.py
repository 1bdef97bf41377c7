"""Short cuts for tests: from a log's text to its diagnosis, and the command line as a user runs it."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import gapscope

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


def incidents_in(text, **options):
    return load_text(text, **options)._diagnosis.incidents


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
