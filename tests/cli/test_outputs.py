"""What every command shares: the guard on its files, one-line errors, and its help."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from gapscope.cli import app
from gapscope.cli.command import guarded
from gapscope.util.errors import GapscopeError
from gapscope.util.files import write_text
from gapscope.util.text import json_text
from tests.helpers import RECORDINGS, run_main

LOG = RECORDINGS / "release-pinned.log"
GAPSCOPE = [sys.executable, "-m", "gapscope"]


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    return Path(shutil.copy(LOG, "logs/cuzk.log"))


def invoke(line):
    return CliRunner().invoke(app, line.split())


def run(*words, **settings):
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | settings
    return subprocess.run(list(map(str, words)), check=False, **settings)


def assert_one_line(done, phrase, code=1):
    assert (done.returncode, done.stderr.count("\n")) == (code, 1), done.stderr
    assert phrase in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "compare logs logs -o logs/cuzk.log",
        "diagnose logs -o hard",
        "diagnose logs --no-report --trace soft",
        "diagnose soft -o logs/../logs/cuzk.log",
        "diagnose logs/cuzk.log -o logs/cuzk.log.host.json",
        "diagnose logs/cuzk.log --profile card.json -o card.json",
        "fetch --hosts hard -o soft",
    ],
)
def test_no_output_lands_on_an_input(log, line):
    Path("hard").hardlink_to(log)
    Path("soft").symlink_to(log)
    assert "is one of the inputs" in str(invoke(line).exception)
    assert log.read_bytes() == LOG.read_bytes()


def test_redirected_streams_count_as_files(log):
    with log.open() as stdin:
        assert_one_line(run(*GAPSCOPE, "diagnose", "-", "-o", log, stdin=stdin), "one of the inputs")
    with log.open("a") as stdout:
        assert_one_line(run(*GAPSCOPE, "diagnose", log, stdout=stdout), "one of the inputs")
    with Path("out").open("w") as stdout:
        assert_one_line(run(*GAPSCOPE, "diagnose", log, "-o", "out", stdout=stdout), "two outputs")
    assert log.read_bytes() == LOG.read_bytes()


@pytest.mark.parametrize("options", ["-o same --trace same", "-o same --trace soft", "--trace cuzk.html"])
def test_no_output_lands_on_another(log, options):
    Path("soft").symlink_to("same")
    assert "two outputs" in str(invoke(f"diagnose {log} {options}").exception)
    assert not Path("same").exists()


@pytest.mark.parametrize(
    "line",
    [
        "diagnose logs -o logs/r.html --trace logs/t.json",
        "parse logs -o logs",
        "parse logs -o logs --format csv",
    ],
)
def test_earlier_results_in_a_folder_of_logs_are_replaced(line):
    assert [invoke(line).exception for _ in range(2)] == [None, None]


def test_a_new_command_is_guarded_without_asking(log):
    def careless(source: Path) -> None:
        write_text(source / "cuzk.log", "lost")

    with pytest.raises(GapscopeError, match="one of the inputs"):
        guarded(careless)(source=log.parent)
    assert log.read_bytes() == LOG.read_bytes()


def test_a_full_disk_is_one_line(log):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    done = run(*GAPSCOPE, "parse", log, "-o", "tables", preexec_fn=small_files)
    assert_one_line(done, "cannot write tables/events.parquet: File too large")
    assert not list(Path("tables").iterdir())
    for words in (["--version"], ["diagnose", log, "--no-report"]):
        with Path("/dev/full").open("w") as full:
            assert_one_line(run(*GAPSCOPE, *words, stdout=full), "No space left")


def test_a_terminal_without_utf_8_gets_ascii_bars(log):
    done = run(*GAPSCOPE, "diagnose", log, "--no-report", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")
    assert "::::" in done.stdout and "?" * 2 not in done.stdout


@pytest.mark.parametrize(
    "line",
    [
        "diagnose {}",
        "diagnose logs -o {}",
        "parse logs -o {}",
        "fetch rig -F none -o {}",
        "fetch rig -F none -i {}",
    ],
)
def test_a_name_too_long_is_one_line(line):
    assert_one_line(run_main(*line.format("n" * 300).split()), "name too long")


@pytest.mark.parametrize("module", ["typer", "polars"])
def test_ctrl_c_while_a_library_loads_is_one_line(log, module):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, about: event == "import" == about[0].replace({module!r}, "import")
                 and signal.raise_signal(signal.SIGINT))
from gapscope.__main__ import main
main()"""
    assert_one_line(run(sys.executable, "-c", script, "diagnose", log), "interrupted", code=130)


def test_fetch_says_so_where_there_are_no_file_locks():
    script = "import sys; sys.modules['fcntl'] = None; from gapscope.__main__ import main; main()"
    assert_one_line(run(sys.executable, "-c", script, "fetch", "-F", "none", "-p", 1, "localhost"), "WSL")


def test_json_has_null_for_what_is_not_finite():
    assert json_text({"a": [float("inf"), float("nan"), 1.5]}) == '{"a": [null, null, 1.5]}'


@pytest.mark.parametrize("command", ["", *typer.main.get_command(app).commands])
def test_help_shows_no_python_types(command):
    result = invoke(f"{command} --help")
    assert result.exit_code == 0
    assert not [
        mark
        for mark in ("<bool", "<str>", "<list", "<int", "<float", "<path", "......")
        if mark in result.stdout
    ]
