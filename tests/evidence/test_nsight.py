"""What Nsight Systems' exports hold and lack, and another profiler's file."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

import gapscope
from gapscope.evidence.samples.reading import read_samples
from gapscope.evidence.traces.activity import read_activity
from tests.helpers import by_id, shares

HEADER = "Start (ns),Duration (ns),Bytes (MB),SrcMemKd,DstMemKd,Device,Name\n"
KERNEL = "{},30000000,None,None,None,Example GPU (0),scale\n"
PAGE_STARTS_NS = range(30_396_000, 110_000_000, 400_000)  # 200 of 4 us, each after a pause of 396 us


def run_of(path):
    (run,) = gapscope.load(path).to_dict()["runs"]
    return run


def test_none_in_a_kernels_bytes_and_what_the_csv_cannot_show(tmp_path):
    (path := tmp_path / "trace.csv").write_text(HEADER + KERNEL.format(0) + KERNEL.format(70_000_000))
    run = run_of(path)
    assert shares(run)["compute"] == pytest.approx(60)
    assert {cause["basis"] for cause in run["gpus"][0]["causes"].values()} == {"derived"}
    assert any("names no process" in note and "CUDA graphs" in note for note in run["caveats"])


def export_with_pages(path, migration_cause):
    with closing(sqlite3.connect(path)) as export, export:
        export.executescript("""
            CREATE TABLE StringIds(id, value);
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL(start, end, deviceId, globalPid, shortName);
            INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (0, 30000000, 0, 0, 1);
            CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY(
                start, end, deviceId, globalPid, bytes, copyKind, srcKind, dstKind, migrationCause)""")
        export.executemany(
            "INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (?, ?, 0, 0, 65536, 12, 7, 7, ?)",
            [(at, at + 4000, migration_cause) for at in PAGE_STARTS_NS],
        )
    return path


@pytest.mark.parametrize("name", [None, "Unified Memory memcpy DtoH", "memcpy Unified Device-to-Host"])
def test_page_faults_are_not_blamed_on_launches(tmp_path, name):
    path = tmp_path / "trace"
    if name:
        pages = [f"{at},4000,0.066,,,Example GPU (0),[CUDA {name}]\n" for at in PAGE_STARTS_NS]
        path.write_text(HEADER + KERNEL.format(0) + "".join(pages))
    else:
        export_with_pages(path, migration_cause=2)
    findings = by_id(run_of(path)["findings"])
    assert findings["page-faults"]["lost_ms"] == pytest.approx(200 * 0.396)
    assert "short-pauses" not in findings


def test_a_prefetch_is_no_page_fault(tmp_path):
    findings = by_id(run_of(export_with_pages(tmp_path / "trace", migration_cause=1))["findings"])
    assert list(findings) == ["short-pauses"]


@pytest.mark.parametrize("read", [gapscope.load, read_activity, read_samples])
def test_a_pytorch_profile_is_named(tmp_path, read):
    profile = {"schemaVersion": 1, "deviceProperties": [{"id": 0}], "traceEvents": [{"cat": "kernel"}]}
    (path := tmp_path / "a.json.gz").write_bytes(gzip.compress(f"\n{json.dumps(profile, indent=2)}".encode()))
    with pytest.raises(gapscope.GapscopeError, match="is a PyTorch profiler trace, which gapscope does not"):
        read(path)
