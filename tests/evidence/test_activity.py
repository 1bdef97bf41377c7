"""Traces in each form, read into one Activity."""

import gzip
import os
import re
import sqlite3
import threading
import tracemalloc
from contextlib import closing
from datetime import datetime

import polars as pl
import pytest

from gapscope import GapscopeError
from gapscope.evidence.cards import Card
from gapscope.evidence.recognise import Form, recognise
from gapscope.evidence.traces.activity import read_activity
from gapscope.evidence.traces.records import RECORDS, bare_name
from tests.helpers import RECORDINGS, ROOT

EVIDENCE = ROOT / "fixtures" / "evidence"
HEADER = "start_us,end_us,gpu,kind,name,bytes,host_memory\n"
NSIGHT = "Start (ns),Duration (ns),Bytes (MB),SrcMemKd,DstMemKd,Device,Name\n"
RECORDING = "#gapscope-recording\t1\t1000\n"
KERNEL = pl.col("kind") == "kernel"


def unpacked(name):
    return gzip.decompress((EVIDENCE / name).read_bytes())


def read(tmp_path, content):
    (path := tmp_path / "trace").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_activity(path)


def log_zero_ms(activity, log):
    """Where the activity's zero lies on the log's clock, by wall clock."""
    stamp = re.search(r"(\d{4}-\S+Z).*starting cuzk engine", (EVIDENCE / log).read_text())[1]
    return activity.origin_unix_ns / 1e6 - datetime.fromisoformat(stamp).timestamp() * 1000


def changed_export(tmp_path, script):
    (path := tmp_path / "trace [1]?.sqlite").write_bytes(unpacked("nsys-pageable.sqlite.gz"))
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


@pytest.mark.parametrize("suffix", ["sqlite", "cuda_gpu_trace.csv"])
@pytest.mark.parametrize("is_packed", [False, True])
def test_nsights_exports_hold_what_our_csv_of_that_run_does(tmp_path, suffix, is_packed):
    name = f"nsys-pageable.{suffix}.gz"
    activity = read_activity(EVIDENCE / name) if is_packed else read(tmp_path, unpacked(name))
    ours = read_activity(EVIDENCE / "nsys-pageable.gpu.csv.gz")
    assert (activity.clock, ours.clock, activity.records.schema) == ("own", "log", RECORDS)
    assert activity.gpus[0].name == "NVIDIA H100 80GB HBM3"
    zero_ms = ours.records["start_at_ms"].min() - activity.records["start_at_ms"].min()
    if suffix == "sqlite":
        assert log_zero_ms(activity, "nsys-pageable.log") == pytest.approx(zero_ms, abs=0.01)
        assert activity.gpus[0].bus == "0000:00:06.0"
    else:
        assert activity.origin_unix_ns is None
    with pytest.raises(GapscopeError, match="not aligned"):
        activity.busy(0)
    aligned = activity.on_log_clock(zero_ms)
    assert (aligned.busy(0)["compute"] & ours.busy(0)["compute"]).total == pytest.approx(4612, abs=3)

    def summary(records):
        name = pl.col("name").cast(pl.String).str.strip_prefix("_")  # as our CSV of it has them
        groups = records.group_by("kind", "host_memory", pl.when(KERNEL).then(name))
        return {
            row[:3]: (row[3], round(row[4] / 1e7)) for row in groups.agg(pl.len(), pl.sum("bytes")).rows()
        }

    assert summary(activity.records) == summary(ours.records)


def test_a_real_recording_agrees_with_the_provers_own_recorder():
    activity, own = (
        read_activity(EVIDENCE / name) for name in ("prover.activity.gz", "prover-own.gpu.csv.gz")
    )
    assert activity.gpus == {
        0: Card("NVIDIA H200", "GPU-f37c2656-b6ba-0851-a4ac-e237ac71130c", "0000:00:06.0")
    }
    aligned = activity.on_log_clock(log_zero_ms(activity, "prover.log"))
    timed = KERNEL & (pl.col("start_at_ms") > 0)
    assert sorted(aligned.records.filter(timed)["name"]) == sorted(own.records.filter(KERNEL)["name"])
    assert aligned.during(0, timed).total == pytest.approx(own.during(0, KERNEL).total, rel=0.005)
    assert log_zero_ms(aligned, "prover.log") == pytest.approx(0, abs=0.01)


def test_a_real_recording_of_known_work():
    activity = read_activity(EVIDENCE / "plain.activity.gz")
    assert activity.during(0, pl.col("name") == "spin").total == pytest.approx(400, abs=1)
    assert activity.records.filter(pl.col("kind") == "h2d")["bytes"].to_list() == [32 << 20] * 40


def test_a_line_cut_by_a_kill_is_counted_and_the_rest_read(tmp_path):
    whole = "1000000\t3000000\t7\t0\tab\t0\t\tkernel\n"
    activity = read(tmp_path, f"{RECORDING}#name\t7\tab\tf(int)\n{whole[:-4]}\n{whole}#gpu\t7\n{whole[:9]}")
    assert activity.records.rows() == [(1, 3, 0, "kernel", "f", None, None)]
    assert activity.dropped == 2 and "lost 2 records" in activity.notes[0]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Start (\u03bcs),Duration (us),Bytes (KiB)", "1500000,250,2048"),
        ("Bytes (MiB),Duration (ms),Start (ms)", "2,0.25,1500"),
        ("Start(sec),Duration(nsec),Bytes", "1.5,250000,2097152"),
    ],
)
def test_nsights_units_and_older_names(tmp_path, header, cells):
    text = f"Processing [a.sqlite]...\n{header},SrcMemKd,DstMemKd,Device,Name\n"
    activity = read(tmp_path, f"{text}{cells},Device,Pinned,RTX (Ada) (3),[CUDA memcpy DtoH]\n")
    assert activity.records.rows() == [(1500, 1500.25, 3, "d2h", None, 2 << 20, "pinned")]
    assert activity.gpus == {3: Card("RTX (Ada)")}


def test_host_memory_may_be_spelt_as_nsight_does(tmp_path):
    activity = read(tmp_path, f"{HEADER}1,2,0,h2d,,8,Pinned\n2,3,0,h2d,,8,PAGEABLE\n3,4,0,h2d,,8,\n")
    assert activity.records["host_memory"].to_list() == ["pinned", "pageable", None]


def test_an_exports_cards_are_those_that_the_program_saw(tmp_path):
    script = """INSERT INTO TARGET_INFO_GPU (vmId, id, name, busLocation)
        VALUES (0, 1, 'Other', '0000:C1:00.0');
        UPDATE TARGET_INFO_CUDA_DEVICE SET gpuId = 1; DROP TABLE CUPTI_ACTIVITY_KIND_MEMSET;"""
    assert read_activity(changed_export(tmp_path, script)).gpus == {0: Card("Other", None, "0000:c1:00.0")}


def test_a_cuda_graph_counts_as_computing_and_says_so(tmp_path):
    script = """CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, "end", deviceId, globalPid);
        INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (0, 5000000, 0, 677 << 24);"""
    activity = read_activity(changed_export(tmp_path, script))
    assert activity.during(0, pl.col("name") == "CUDA graph").total == 5
    assert "--cuda-graph-trace=node" in activity.notes[0]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("UPDATE CUPTI_ACTIVITY_KIND_MEMCPY SET bytes = 'many'", "damaged Nsight export"),
        ("ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL RENAME deviceId TO x", "no such column: deviceId"),
        (
            "".join(f"DROP TABLE CUPTI_ACTIVITY_KIND_{x};" for x in ("KERNEL", "MEMCPY", "MEMSET")),
            "--trace=cuda",
        ),
    ],
)
def test_a_bad_export_says_why(tmp_path, script, message):
    with pytest.raises(GapscopeError, match=message):
        read_activity(changed_export(tmp_path, script))


def test_a_report_is_exported_where_nsys_is_installed(tmp_path, monkeypatch):
    (report := tmp_path / "my run.nsys-rep").write_bytes(b"\0")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GapscopeError, match=r"run `nsys export --type sqlite --output '\S+/my run.sqlite' '"):
        read_activity(report)
    (nsys := tmp_path / "nsys").write_text("#!/bin/sh\necho 'Version is too new.' >&2; exit 1")
    nsys.chmod(0o755)
    with pytest.raises(GapscopeError, match=r"could not export .*: Version is too new\. Run"):
        read_activity(report)
    nsys.write_text(f"#!/bin/sh\n/bin/cp '{changed_export(tmp_path, '')}' \"$5\"")
    activity = read_activity(report)
    assert (activity.path, activity.form, len(activity.records)) == (report, Form.NSIGHT_REPORT, 5516)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("start_us,end_us,gpu,kind,name, GPU\n1,2,0,kernel,k,0\n", "column GPU twice"),
        ("start_us,end_us,gpu,kind,name,name\n1,2,0,kernel,k,k\n", "column name twice"),
        (f"{HEADER}1,2,0,kernel,k,0,\n1,2,0,kernel,k<a,b>,0,,\n", "line 3: it has more cells"),
        (HEADER + "1,2,0,kernel,k,0,\n" * 9000 + "\n1,2,0,ker", "line 9003: kind is none"),
        (HEADER + "x" * (9 << 20), "over 4 MB long"),
        (bytes(range(256)), "not a GPU activity file"),
        (f'{NSIGHT}1,2,,,,A (0),"void f<a, ', "line 2: a quote is not closed"),
        (f"{NSIGHT}1,2,,,,A (0),[CUDA memc", "line 2: Name is missing, cut"),
        (f"{NSIGHT}1,2,3,,,A (0),[CUDA memcpy Unknown]\n", "an unknown copy"),
        (f"{NSIGHT}1,2,3 MB,,,A (0),[CUDA memset]\n", "Bytes is not a number"),
        (f"{NSIGHT}1,2,3,,,A (0),CUDA memcpy\n", "it moves bytes"),
        (f"{RECORDING}1,2,7,0,,0,,kernel\n", "no whole record"),
        (f"{NSIGHT}1,-2,,,,A (0),f\n", "line 2: Start or Duration"),
        (NSIGHT.replace("(ns)", "(ticks)"), r"unit of Start \(ticks\)"),
        (NSIGHT.replace("Device", "Pid"), "no column Device"),
        (NSIGHT, "holds no records"),
        (unpacked("nsys-pageable.sqlite.gz")[:100_000], "damaged Nsight export"),
        (RECORDING.replace("\t1\t", "\t2\t"), "from a later gapscope"),
        (RECORDING[:20], "first line has no version"),
        (f"{RECORDING}#problem\t7\tCUPTI is already in use.\n", "already in use"),
        ((EVIDENCE / "query.csv").read_bytes(), "Give it with --samples"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_a_bad_trace_gets_one_line(tmp_path, content, message):
    with pytest.raises(GapscopeError, match=message) as raised:
        read(tmp_path, content)
    assert "\n" not in str(raised.value)


def test_a_small_file_asks_for_little_memory():
    tracemalloc.start()
    read_activity(RECORDINGS / "release-pinned.gpu.csv.gz")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6


def test_a_trace_can_come_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert recognise(pipe) is None
    threading.Thread(target=pipe.write_bytes, args=[unpacked("nsys-pageable.sqlite.gz")], daemon=True).start()
    assert len(read_activity(pipe).records) == 5516


def test_each_form_is_recognised_and_no_log_is():
    forms = {
        "plain.activity.gz": Form.RECORDING,
        "prover-own.gpu.csv.gz": Form.ACTIVITY,
        "nsys-pageable.sqlite.gz": Form.NSIGHT_SQLITE,
        "nsys-pageable.cuda_gpu_trace.csv.gz": Form.NSIGHT_CSV,
        "query.csv": Form.QUERY,
        "dmon-undated.txt": Form.DMON,
        "dmon.csv": Form.DMON,
        "root@host": None,
        ".": None,
    }
    assert {name: recognise(EVIDENCE / name) for name in forms} == forms
    assert {recognise(log) for log in (ROOT / "fixtures").rglob("*.log")} == {None}


@pytest.mark.parametrize(
    "signature",
    [
        "add",
        "void a::add<b::c<1>, (d)2>(T1 *, int)",
        "(anonymous namespace)::add(int)",
        "void <unnamed>::add()",
    ],
)
def test_bare_names(signature):
    assert bare_name(signature) == "add"
