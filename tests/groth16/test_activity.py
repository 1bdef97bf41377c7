import gzip
from unittest.mock import Mock

import pytest

from gapscope.groth16.activity import start_recording, write_activity
from gapscope.groth16.calibration import busy_ns, median_kernel_ns
from gapscope.groth16.settings import Recorder, Settings
from gapscope.recorder.files import Activity
from gapscope.recorder.in_process import RecordingError
from gapscope.util.errors import GapscopeError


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


def cupti_gives(monkeypatch, *results):
    """What each recording returns or raises when it stops. The first is the trial kernel's."""
    recording = Mock(stop=Mock(side_effect=results))
    monkeypatch.setattr("gapscope.groth16.activity.InProcessRecording", lambda: recording)


@pytest.mark.parametrize("problem", [None, "CUPTI dropped 3 records."])
def test_activity_with_holes_is_not_kept(session, tmp_path, monkeypatch, problem):
    cupti_gives(monkeypatch, [kernel(1, 2)], RecordingError(problem) if problem else [kernel(3, 4)])
    monkeypatch.setattr("gapscope.groth16.session.CudaDevice", type(session.budget.device))
    monkeypatch.setattr(
        "gapscope.groth16.session.start_recording", lambda _, how: start_recording(Mock(), how)
    )
    outcome = session.run(Settings(), 1, tmp_path / "run.log", tmp_path / "activity", Recorder.CUPTI)
    assert (outcome.why_no_activity, (tmp_path / "activity").exists()) == (problem, not problem)
    assert len(outcome.proofs) == 1


def test_a_cupti_that_records_nothing_gives_way_to_events_unless_it_was_asked_for(monkeypatch):
    cupti_gives(monkeypatch, [], [])
    recording, why_not_cupti = start_recording(Mock(), Recorder.AUTO)
    assert recording.method is Recorder.EVENTS and "recorded nothing" in why_not_cupti
    with pytest.raises(GapscopeError, match=r"recorded nothing.*--recorder events"):
        start_recording(Mock(), Recorder.CUPTI)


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
