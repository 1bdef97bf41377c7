import ctypes
import gzip
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gapscope.groth16.activity import Activity, start_recording, write_activity
from gapscope.groth16.calibration import busy_ns, median_kernel_ns
from gapscope.groth16.settings import Recorder, Settings


def kernel(start, end, name="any"):
    return Activity(start, end, "kernel", name, 0, "")


def test_rows_are_sorted_on_the_logs_clock_and_vectors_are_named(tmp_path):
    activities = [
        kernel(9_000, 12_500, "ntt_forward"),
        Activity(6_000, 8_000, "h2d", "", 640, "pageable"),
        Activity(8_000, 9_000, "h2d", "", 480, "pinned"),
    ]
    write_activity(tmp_path / "a.gz", activities, origin_ns=5_000, vector_bytes=640)
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()).decode().splitlines() == [
        "start_us,end_us,gpu,kind,name,bytes,host_memory",
        "1,3,0,h2d,vector,640,pageable",
        "3,4,0,h2d,,480,pinned",
        "4,7,0,kernel,ntt_forward,0,",
    ]


@pytest.mark.parametrize("dropped", [0, 3])
def test_activity_with_dropped_records_is_not_kept(session, tmp_path, monkeypatch, dropped):
    cupti = Mock(get_timestamp=lambda: 0)
    record = SimpleNamespace(start=1, end=2, kind=cupti.ActivityKind.CONCURRENT_KERNEL, name="ntt_forward")
    cupti.activity_flush_all = lambda _: cupti.activity_register_callbacks.call_args.args[1]([record])
    cupti.activity_get_num_dropped_records = lambda _, __, count: setattr(
        ctypes.c_size_t.from_address(count), "value", dropped
    )
    monkeypatch.setitem(sys.modules, "cupti.cupti", cupti)
    monkeypatch.setattr("gapscope.groth16.session.CudaDevice", type(session.budget.device))
    monkeypatch.setattr(
        "gapscope.groth16.session.start_recording", lambda _, how: start_recording(Mock(), how)
    )
    outcome = session.run(Settings(), 1, tmp_path / "run.log", tmp_path / "activity", Recorder.CUPTI)
    assert (outcome.dropped_records, (tmp_path / "activity").exists()) == (dropped, not dropped)


def test_overlapping_kernels_count_once():
    assert busy_ns([kernel(20, 25), kernel(0, 10), kernel(2, 4), kernel(8, 12)]) == 17


def test_the_same_kernel_is_told_apart_by_the_steps_before_it():
    steps = [
        ("ones_add_g2", 1),
        ("ntt_inverse", 3),
        ("clear_words", 0),
        ("msm_accumulate", 20),
        ("ones_add_g1", 2),
        ("msm_accumulate", 20),
        ("msm_reduce", 4),
        ("ones_add_g1", 2),
        ("msm_digits", 1),
        ("msm_reduce", 1),
    ]
    kernels = [
        kernel(start := 1000 * partition + 100 * index, start + length * slowdown, name)
        for partition, slowdown in enumerate([1, 4, 1])
        for index, (name, length) in enumerate(steps)
    ]
    assert median_kernel_ns(kernels) == {"ntt": 3, "h_msm": 44, "batch_add": 5, "tail_msm": 2}
