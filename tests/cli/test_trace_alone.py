"""A trace with no log, and traces and samples given where a log or a host belongs."""

import json
import re

import polars as pl
import pytest

import gapscope
from gapscope.analysis import program
from gapscope.cli.record import _diagnose
from gapscope.render.diagnosis import render_markdown
from gapscope.render.html import render_report
from gapscope.render.perfetto import write_trace
from tests.helpers import ROOT, by_id, run_main, shares

EVIDENCE = ROOT / "fixtures" / "evidence"
SQLITE, PLAIN = EVIDENCE / "nsys-pageable.sqlite.gz", EVIDENCE / "plain.activity.gz"
LOG = EVIDENCE / "nsys-pageable.log"
PROVERS_WORDS = r"(?i)a/b/c|\bSRS\b|\block\b|partition|\bproofs?\b|\bcalls?\b|TIMELINE shows|daemon"
# In ms: a kernel that hides half an upload, a pause of 1, a download, a gap of 50, and a copy on the card.
SMALL = """start_us,end_us,gpu,kind,name,bytes,host_memory
0,20000,0,h2d,,100000000,pageable
10000,40000,0,kernel,blur,,
41000,45000,0,d2h,,80000000,pinned
95000,100000,0,d2d,,1000,
"""


def run_of(path, **options):
    (run,) = gapscope.load(path, **options).to_dict()["runs"]
    return run


@pytest.fixture
def small(tmp_path):
    (path := tmp_path / "small.csv").write_text(SMALL)
    return path


def test_each_instant_has_one_cause(small):
    run = run_of(small)
    expected = {"compute": 30, "upload": 10, "download": 4, "device_copy": 5, "idle": 51}
    assert shares(run) == pytest.approx(expected)
    assert [(gap["start_at_ms"], gap["duration_ms"]) for gap in run["gaps"]["worst"]] == [(45, 50)]
    assert {each["id"]: each["lost_ms"] for each in run["findings"]} == {
        "long-gaps": 50, "short-pauses": 1, "pageable-upload": 10, "exposed-device-copy": 5,
        "exposed-download": 4,
    }  # fmt: skip
    assert "hides 50%" in by_id(run["findings"])["pageable-upload"]["evidence"][1]
    assert {each["direction"]: each["gbps"] for each in run["activity"]["transfers"]}["download"] == 20


def test_the_window_can_be_narrowed(small):
    assert shares(run_of(small, since="30ms", until="50ms"))["compute"] == pytest.approx(50)
    for options, message in (({"since": "1h"}, "GPU 0 from 0s to 0.1s"), ({"job": "a"}, "no jobs")):
        with pytest.raises(gapscope.GapscopeError, match=message):
            gapscope.load(small, **options)


def test_a_recorded_program_has_its_known_kernel_time():
    run = run_of(PLAIN)
    assert run["gpus"][0]["causes"]["compute"]["ms"] == pytest.approx(20 * 10 * 2, rel=0.01)
    assert sum(each["bytes"] for each in run["activity"]["transfers"]) == 20 * 4 * 2**25


def test_every_form_of_one_run_gives_the_same_shares():
    expected = shares(run_of(SQLITE))
    assert shares(run_of(EVIDENCE / "nsys-pageable.cuda_gpu_trace.csv.gz")) == pytest.approx(
        expected, abs=0.01
    )


def test_a_long_trace_is_cut_coarsely_with_the_same_totals(monkeypatch):
    exact = run_of(SQLITE)
    monkeypatch.setattr(program, "_PIECES", 50)
    coarse = run_of(SQLITE)
    assert shares(coarse) == pytest.approx(shares(exact)) and coarse["gaps"] == exact["gaps"]


def test_no_output_speaks_of_a_prover(tmp_path):
    diagnosis = gapscope.load(PLAIN)._diagnosis
    page = re.sub(r"<(script|style)\b.*?</\1>|<[^>]*>", " ", render_report(diagnosis), flags=re.DOTALL)
    printed = run_main("diagnose", PLAIN, "-v", "--no-report").stdout
    for text in (page, printed, render_markdown(diagnosis)):
        assert "Top kernels" in text and not re.findall(PROVERS_WORDS, text)
    write_trace(diagnosis, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) >= 300


def test_parse_writes_the_tables_that_a_trace_has(small, tmp_path):
    assert run_main("parse", small, "-o", tmp_path / "out").returncode == 0
    tables = {path.stem: pl.read_parquet(path) for path in (tmp_path / "out").glob("*.parquet")}
    assert {name: len(table) for name, table in tables.items()} == {
        "causes": 5, "gaps": 1, "transfers": 3, "kernels": 1,
    }  # fmt: skip
    loaded = gapscope.load(small)
    assert all(loaded.to_polars(name).is_empty() for name in ("events", "calls", "spans", "jobs"))


def test_a_recording_that_ends_long_before_its_program_says_so(tmp_path):
    (path := tmp_path / "run.activity").write_text(
        "#gapscope-recording\t1\t5\n#start\t3\t0\n0\t9000000\t3\t0\t\t0\t\tkernel\n#stop\t3\t60000000000\n"
    )
    assert "took CUPTI" in run_of(path)["caveats"][0]


def test_record_diagnoses_a_prover_and_any_other_program(tmp_path, capfd):
    _diagnose(EVIDENCE / "prover.log", EVIDENCE / "prover.activity.gz", tmp_path / "prover.html")
    assert re.search(r"\(measured\) of the time\. TIMELINE", capfd.readouterr().out)
    _diagnose(EVIDENCE / "plain.log", PLAIN, tmp_path / "plain.html")
    assert "a trace with no log" in capfd.readouterr().out and (tmp_path / "plain.html").exists()


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([EVIDENCE / "query.csv"], "query-gpu`, not a log. Give it with --samples"),
        ([EVIDENCE / "dmon-time.txt"], "dmon`, not a log. Give it with --samples"),
        ([LOG, SQLITE], "not a log. Give it with --activity"),
        ([LOG, EVIDENCE / "query.csv"], "--samples"),
    ],
)
def test_evidence_given_as_a_log_is_named(paths, message):
    with pytest.raises(gapscope.GapscopeError, match=message):
        gapscope.load(paths)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["fetch", PLAIN], "not a host"), (["whatif", SQLITE], "Nsight Systems exports")],
)
def test_other_commands_name_a_trace(arguments, message):
    done = run_main(*arguments)
    assert done.returncode == 1 and message in " ".join(done.stderr.split())


def test_a_recording_in_a_logs_folder_is_pointed_out(tmp_path):
    (tmp_path / "run.log").write_bytes(LOG.read_bytes())
    (tmp_path / "run.activity").write_text("#gapscope-recording\t1\t5\n")
    assert "run.activity is a recording" in gapscope.load(tmp_path).to_dict()["caveats"][0]
