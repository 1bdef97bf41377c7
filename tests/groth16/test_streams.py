"""Every wait between streams is in place. The CPU's streams finish each step at once, and would hide a
missing one, so these run each step as late as the waits allow."""

import threading
from collections import deque
from dataclasses import replace
from functools import partial

import pytest

from gapscope.groth16 import uploads
from gapscope.groth16.budget import MemoryBudget
from gapscope.groth16.cpu import CpuDevice
from gapscope.groth16.device import Stream
from gapscope.groth16.memory import MemoryPlan
from gapscope.groth16.phases import GpuPhases
from gapscope.groth16.session import Session
from gapscope.groth16.settings import BG2, PRESETS, Lock, Scenario, Settings, Upload
from tests.groth16.conftest import prove

TUNED = PRESETS[Scenario.TUNED]
ALL, HALF = 1 << 30, 100_000  # of the SRS
PREFETCH = MemoryPlan(3, prefetch=True)
RUNS = {
    "streamed": (Settings(), MemoryPlan(3, vector_buffers=3)),
    "two vector buffers": (Settings(upload=Upload.PAGEABLE), MemoryPlan(3)),
    "partial, overlapped": (TUNED, MemoryPlan(3, vector_buffers=3, resident_limit_bytes=HALF)),
    "precomputed": (TUNED, MemoryPlan(3, vector_buffers=6, resident_limit_bytes=ALL, precompute=True)),
    "prefetched": (Settings(), replace(PREFETCH, vector_buffers=3, point_buffers=5)),
    "prefetched under the whole lock": (Settings(lock=Lock.WHOLE, b_g2=BG2.JOINED), PREFETCH),
    "least memory, packed": (TUNED, replace(PREFETCH, pack_threads=2)),
    "some of H resident": (TUNED, replace(PREFETCH, point_buffers=3, resident_limit_bytes=150_000)),
}


class LateStream(Stream):
    def __init__(self, device, at_once):
        self.device, self.at_once, self.steps, self.done = device, at_once, deque(), 0

    def issue(self, step):
        with self.device.lock:
            self.steps.append(step)

    def run_to(self, position):
        with self.device.lock:
            while self.done < position:
                self.steps[0]()
                self.steps.popleft()
                self.done += 1

    def launch_blocks(self, *arguments):
        self.issue(partial(self.at_once.launch_blocks, *arguments))

    def upload(self, *arguments):
        self.issue(partial(self.at_once.upload, *arguments))
        if self.device.early_copies:  # which overwrite a buffer that a late kernel has yet to read
            self.sync()

    download = upload

    def mark(self):
        with self.device.lock:
            return partial(self.run_to, self.done + len(self.steps))

    def wait(self, mark):
        self.issue(mark)

    def sleep_until(self, mark):
        mark()

    def sync(self):
        self.mark()()


class LateDevice(CpuDevice):
    def __init__(self, host, early_copies):
        super().__init__()
        self.host, self.early_copies, self.lock = host, early_copies, threading.RLock()

    def stream(self, high_priority=False):
        return LateStream(self, super().stream())


def prove_late(session, folder, monkeypatch, name, early_copies):
    settings, plan = RUNS[name]
    monkeypatch.setattr(MemoryBudget, "plan", lambda *_: plan)
    device = LateDevice(session.budget.device.host, early_copies)
    return prove(Session(MemoryBudget.on(device), session.key), folder, settings)


@pytest.mark.parametrize("early_copies", [False, True], ids=["late copies", "early copies"])
@pytest.mark.parametrize("name", RUNS)
def test_no_plan_or_timing_changes_a_proof(session, proofs, tmp_path, monkeypatch, name, early_copies):
    assert prove_late(session, tmp_path, monkeypatch, name, early_copies) == proofs


def test_these_streams_expose_a_buffer_that_is_reused_too_soon(session, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads.Ring, "release", lambda *_: None)
    with pytest.raises(Exception, match="does not verify"):
        prove_late(session, tmp_path, monkeypatch, "prefetched", early_copies=True)


@pytest.mark.parametrize(
    ("owner", "step"),
    [(GpuPhases, "finish_transforms"), (uploads.SplitUploads, "send_all"), (uploads.VectorUploads, "send")],
)
def test_a_failure_leaves_no_worker_waiting_for_a_buffer(session, tmp_path, monkeypatch, owner, step):
    original, calls = getattr(owner, step), iter(range(1000))

    def fail_once(*arguments):
        if next(calls) == (6 if step == "send" else 1):  # in the first call after the warm-up
            raise ZeroDivisionError
        return original(*arguments)

    monkeypatch.setattr(owner, step, fail_once)
    monkeypatch.setattr(MemoryBudget, "plan", lambda *_: PREFETCH)
    with pytest.raises(ZeroDivisionError):
        prove(session, tmp_path, TUNED, partitions=20)
