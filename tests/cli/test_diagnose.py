import json
import subprocess
import sys

import pytest
from rich.console import Console
from rich.text import Text

from gapscope.app.diagnosis import Request, diagnose_log
from gapscope.render.diagnosis import print_verdict
from tests.daemon import Job, simulate
from tests.helpers import NAMES, RECORDINGS, ROOT, recording, run_cli, run_main

PAGEABLE = RECORDINGS / "release-pageable.log"


def test_the_verdict_comes_first_and_a_report_is_written(tmp_path):
    done = run_cli("diagnose", PAGEABLE, cwd=tmp_path)
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (0, "")
    assert lines[0].startswith("Health at the log's end: OK.")
    assert lines[1].startswith("The GPU computed about 39%")
    assert "TIMELINE shows 100% busy" in lines[1]
    assert done.stdout.index("Find out first") < done.stdout.index("Why: a/b/c are uploaded from pageable")
    assert "Ruled out" not in done.stdout and "srs-streaming" not in done.stdout
    assert lines[-1] == "Report: release-pageable.html"
    assert "pageable memory" in (tmp_path / "release-pageable.html").read_text()


def test_every_verdict_fits_one_screen():
    for log in [ROOT / "fixtures" / "published-excerpt.log", *(RECORDINGS / f"{name}.log" for name in NAMES)]:
        diagnosis = diagnose_log([log], Request())
        for width in (80, 110):
            screen = Console(width=width)
            with screen.capture() as captured:
                print_verdict(screen, diagnosis, lines_after=1)
            assert len(captured.get().splitlines()) <= 23, (log.name, width)


def test_verbose_gives_line_numbers_and_figures():
    text = run_main("diagnose", RECORDINGS / "release-bursty.log", "--no-report", "-v").stdout
    for expected in ("release-bursty.log:", "Ruled out: pageable upload.", "p95", "between jobs", "GB/s"):
        assert expected in text


def test_json_prints_the_diagnosis_alone_and_writes_nothing(tmp_path):
    full = json.loads(run_main("diagnose", PAGEABLE, "--json", cwd=tmp_path).stdout)
    brief = json.loads(
        run_main("diagnose", "-", "--json", "--no-partitions", stdin=PAGEABLE.read_text()).stdout
    )
    assert (full["schema"], len(full["runs"][0]["partitions"])) == (1, 30)
    assert "partitions" not in brief["runs"][0]
    assert brief["runs"][0]["gpus"] == full["runs"][0]["gpus"]
    assert list(tmp_path.iterdir()) == []


def test_a_default_name_never_overwrites_a_strangers_file(tmp_path):
    (mine := tmp_path / "release-pageable.html").write_text("my notes")
    for _ in range(2):
        assert run_main("diagnose", PAGEABLE, cwd=tmp_path).stdout.endswith("release-pageable-2.html\n")
    assert mine.read_text() == "my notes"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "run.log"),
        (b"", [], "empty"),
        (bytes(range(256)) * 64, [], "binary"),
        (b"hello\nworld\n", [], "cuzk"),
        (b"TIMELINE,0,SYNTH_START,porep-1-1,partition=1\n", [], "no call through the prover"),
        (PAGEABLE.read_bytes(), ["-o", "run.log"], "one of the inputs"),
        (PAGEABLE.read_bytes(), ["-o", "run.log/x.html"], "cannot write"),
        (PAGEABLE.read_bytes(), ["--json", "--markdown"], "Choose one"),
        (PAGEABLE.read_bytes(), ["--profile", "run.log"], "gapscope calibrate"),
    ],
    ids=range(9),
)
def test_bad_input_gets_one_line(tmp_path, content, options, message):
    if content is not None:
        (tmp_path / "run.log").write_bytes(content)
    done = run_main("diagnose", "run.log", *options, cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert message in done.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == ([] if content is None else [content])


def test_unreadable_lines_are_counted_and_shown():
    text = recording("release-pinned").replace("batch_add_ms=", "batch_add_ms=oops", 2)
    assert "2 timing lines could not be read" in run_main("diagnose", "-", "--no-report", stdin=text).stdout


def test_log_text_cannot_drive_the_terminal():
    job = Job("[bold red]x[/nope]\x9b31m\x07", fails_at=3)
    done = run_main("diagnose", "-", "--no-report", "-v", stdin=simulate(jobs=[job]).text)
    assert "[bold red]x[/nope]" in done.stdout
    assert not {"\x1b", "\x9b", "\x07"} & set(done.stdout)


def test_help_imports_nothing_heavy():
    probe = "import sys, gapscope.cli; print({'polars', 'numpy', 'paramiko', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "set()"


def test_a_labels_colour_stops_at_the_label():
    screen = Console(width=500, force_terminal=True, color_system="standard", no_color=False)
    diagnosis = diagnose_log([PAGEABLE], Request())
    remedy = diagnosis.main_run.findings.found[0].remedies[0]
    with screen.capture() as captured:
        print_verdict(screen, diagnosis, verbose=True)
    text = Text.from_ansi(captured.get())
    for label in ("Ruled out: ", "Jobs: ", f"{remedy.takes.capitalize()}: ", "Next: "):
        end = text.plain.index(label) + len(label)
        assert text.get_style_at_offset(screen, end - 2), label
        assert not text.get_style_at_offset(screen, end), label
