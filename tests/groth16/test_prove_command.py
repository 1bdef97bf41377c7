import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from gapscope.cli import main

GAPSCOPE = [sys.executable, "-m", "gapscope"]
SMALL = ["prove", "--log-domain=8", "--partitions=2"]
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def gapscope(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, on a machine without CuPy."""

    def run(*arguments, **environment):
        monkeypatch.setattr(sys, "argv", ["gapscope", *arguments])
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(SystemExit) as ending:
            main()
        return subprocess.CompletedProcess(arguments, ending.value.code, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)
    return run


def test_without_a_gpu_it_proves_on_the_cpu_and_reports(gapscope, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/run.log").write_text("GAPSCOPE_PROVER: an earlier run\n")
    (tmp_path / "out/run.gpu.csv.gz").write_text("from that run")
    result = gapscope(*SMALL, "-o", "out")
    assert result.returncode == 0, result.stderr
    for phrase in ("2 proofs", "all verified", "not secure", "No GPU was measured"):
        assert phrase in result.stdout
    for shown in (result.stdout, (tmp_path / "out/run.html").read_text()):
        assert not re.search(r"computed (about )?\d|\d% busy", shown)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["run.html", "run.log"]
    assert json.loads(gapscope("diagnose", "out/run.log", "--json").stdout)["runs"][0]["calls"] == 2


def test_it_runs_on_a_bare_host_with_no_report(tmp_path):
    missing = ["polars", "paramiko", "pandas", "pyarrow", "zstandard", "jinja2", "xopen", "msgspec"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({missing})); from gapscope.cli import main; main()"
    )
    bare = [sys.executable, "-c", script, *SMALL]
    refused = subprocess.run(bare, cwd=tmp_path, env=NO_GPU, capture_output=True, text=True)
    assert (refused.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "--no-report" in refused.stderr
    assert subprocess.run([*bare, "--no-report"], cwd=tmp_path, env=NO_GPU).returncode == 0
    assert [path.name for path in (tmp_path / "gapscope-run").iterdir()] == ["run.log"]


@pytest.mark.parametrize(
    ("switches", "note"),
    [
        (["--scenario=tuned", "--resident-limit-mib=0"], "what is left over is prefetched"),
        (["--pack-threads=2"], "--pack-threads has no effect"),
    ],
)
def test_it_says_when_a_switch_does_not_do_all_that_was_asked(gapscope, switches, note):
    assert note in gapscope(*SMALL, "--no-report", *switches).stderr


def test_somebody_elses_log_is_never_overwritten(gapscope, tmp_path):
    theirs = tmp_path / "gapscope-run/run.log"
    theirs.parent.mkdir()
    theirs.write_text("production")
    assert "Choose another folder" in gapscope(*SMALL, "-o", "gapscope-run").stderr
    assert gapscope(*SMALL, "--no-report").returncode == 0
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
        (
            ["prove", "--log-domain=16", "--memory-limit-mib=9"],
            {},
            "over --memory-limit-mib. Use --log-domain",
        ),
        ([*SMALL, "-o", "/dev/null/run"], {}, "Choose another"),
        (SMALL, {"PATH": "", "CXX": ""}, "Install g++"),
        (SMALL, {"CXX": "no-such-compiler"}, "not installed"),
        (SMALL, {"CXX": "false"}, "could not build"),
        (SMALL, {"XDG_CACHE_HOME": "/dev/null"}, "Set XDG_CACHE_HOME"),
    ],
)
def test_bad_input_names_the_remedy_before_any_long_work(gapscope, tmp_path, arguments, environment, remedy):
    result = gapscope(*arguments, **{"XDG_CACHE_HOME": str(tmp_path / "cache")} | environment)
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
