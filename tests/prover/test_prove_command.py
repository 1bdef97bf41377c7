import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from gapscope.core.errors import GapscopeError
from gapscope.prover.circuit import Circuit
from gapscope.prover.cpu import CpuDevice
from gapscope.prover.rig import Room
from gapscope.prover.session import default_log_domain
from gapscope.prover.settings import PRESETS, Scenario, Settings

GAPSCOPE = [sys.executable, "-m", "gapscope"]
SMALL = ["prove", "--log-domain=8", "--partitions=2"]
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
GIB = 2**30


def gapscope(folder, *arguments, command=GAPSCOPE, **environment):
    return subprocess.run(
        [*command, *arguments], cwd=folder, env=NO_GPU | environment, capture_output=True, text=True
    )


def test_without_a_gpu_it_proves_on_the_cpu_and_reports(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/run.log").write_text("GAPSCOPE_PROVER: an earlier run\n")
    (tmp_path / "out/run.gpu.csv.gz").write_text("from that run")
    result = gapscope(tmp_path, *SMALL, "-o", "out")
    assert result.returncode == 0, result.stderr
    for phrase in ("2 proofs", "all verified", "not secure", "No GPU was measured"):
        assert phrase in result.stdout
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["run.html", "run.log"]
    assert json.loads(gapscope(tmp_path, "diagnose", "out/run.log", "--json").stdout)["runs"][0]["calls"] == 2


def test_it_runs_on_a_bare_host_with_no_report(tmp_path):
    missing = ["polars", "paramiko", "pandas", "pyarrow", "zstandard", "jinja2"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({missing})); from gapscope.cli import main; main()"
    )
    bare = [sys.executable, "-c", script]
    refused = gapscope(tmp_path, *SMALL, command=bare)
    assert (refused.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "--no-report" in refused.stderr
    assert gapscope(tmp_path, *SMALL, "--no-report", command=bare).returncode == 0
    assert [path.name for path in (tmp_path / "gapscope-run").iterdir()] == ["run.log"]


def test_somebody_elses_log_is_never_overwritten(tmp_path):
    theirs = tmp_path / "gapscope-run/run.log"
    theirs.parent.mkdir()
    theirs.write_text("production")
    assert "Choose another folder" in gapscope(tmp_path, *SMALL, "-o", "gapscope-run").stderr
    assert gapscope(tmp_path, *SMALL, "--no-report").returncode == 0
    assert (tmp_path / "gapscope-run-2/run.log").is_file()
    assert theirs.read_text() == "production"


@pytest.mark.parametrize(
    ("arguments", "environment", "remedy"),
    [
        ([*SMALL, "--device=cuda"], {}, "CuPy"),
        (["calibrate"], {}, "CuPy"),
        ([*SMALL, "--recorder=cupti"], {}, "Leave it out"),
        ([*SMALL, "--scenario=tuned", "--lock=whole"], {}, "Use --lock narrow"),
        ([*SMALL, "--resident-limit-mib=5"], {}, "Add --srs resident"),
        ([*SMALL, "-o", "/dev/null/run"], {}, "Choose another"),
        (SMALL, {"PATH": "", "CXX": ""}, "Install g++"),
        (SMALL, {"CXX": "no-such-compiler"}, "not installed"),
        (SMALL, {"CXX": "false"}, "could not build"),
        (SMALL, {"XDG_CACHE_HOME": "/dev/null"}, "Set XDG_CACHE_HOME"),
    ],
)
def test_bad_input_names_the_remedy_before_any_long_work(tmp_path, arguments, environment, remedy):
    result = gapscope(tmp_path, *arguments, **{"XDG_CACHE_HOME": str(tmp_path / "cache")} | environment)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("gapscope: ")
    assert remedy in result.stderr.splitlines()[-1]
    assert "test key" not in result.stderr


def test_ctrl_c_leaves_a_log_in_which_every_call_ends(tmp_path):
    log = tmp_path / "run.log"
    command = [*GAPSCOPE, "prove", "--log-domain=9", "--partitions=100000", "-o", tmp_path]
    with subprocess.Popen(command, env=NO_GPU, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            while process.poll() is None and not (log.exists() and "GPU_END" in log.read_text()):
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"Traceback" not in errors
    text = log.read_text()
    assert text.count("GPU_START") == text.count("GPU_END") > 0
    assert "received SIGINT" in text


def room(card_gib, host_gib):
    card = CpuDevice()
    card.kind, card.memory_bytes, card.multiprocessors = "cuda", card_gib * GIB, 132
    return Room(card, card_gib * GIB, host_gib * GIB)


@pytest.mark.parametrize(
    ("short", "message"),
    [
        (room(8, 500), "on the card.*--log-domain 24 or less"),
        (room(80, 32), "on the host.*--log-domain 25 or less"),
    ],
)
def test_a_size_that_does_not_fit_is_refused_with_one_that_does(short, message):
    with pytest.raises(GapscopeError, match=message):
        short.sizing(Circuit(26), Settings(), partitions=20)


@pytest.mark.parametrize(
    ("card_gib", "limit_mib", "log_domain", "precompute"),
    [(80, None, 24, True), (80, None, 26, False), (24, None, 24, False), (80, 8000, 24, False)],
)
def test_multiples_are_precomputed_only_where_they_fit(card_gib, limit_mib, log_domain, precompute):
    tuned = PRESETS[Scenario.TUNED].changed(resident_limit_mib=limit_mib)
    assert room(card_gib, 256).sizing(Circuit(log_domain), tuned, 20).precompute is precompute


def test_a_run_shrinks_to_the_memory_at_hand():
    tuned = replace(PRESETS[Scenario.TUNED], synthesis_workers=5, gpu_workers=3)
    roomy, tight = (sizes.sizing(Circuit(24), tuned, 20) for sizes in (room(80, 128), room(12, 16)))
    assert (roomy.slots, tight.slots) == (10, 5)
    assert 0 < tight.resident_limit_bytes < 5 * GIB < roomy.resident_limit_bytes
    assert [default_log_domain(room(80, host_gib), tuned) for host_gib in (128, 16)] == [24, 23]
