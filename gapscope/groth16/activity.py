"""Recording what the GPU did: with the recorder's library, or else with CUDA events around each step."""

import csv
import gzip
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from gapscope.groth16.cuda import CudaDevice, unobserved
from gapscope.groth16.settings import Recorder
from gapscope.recorder.files import Activity
from gapscope.recorder.in_process import InProcessRecording, RecordingError
from gapscope.util.errors import GapscopeError
from gapscope.util.files import replacing


class Recording(Protocol):
    """Starts when it is made."""

    method: Recorder

    def stop(self) -> list[Activity]:
        """Times are on the host's monotonic clock. Raises RecordingError if any record is missing."""


class _CuptiRecording:
    method = Recorder.CUPTI

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        # Some virtual machines let CUPTI start, and then give it nothing, so one kernel is tried first.
        self._recording = InProcessRecording()
        try:
            device.stream().launch("clear_words", 1, 0, 0)
        finally:
            tried = self.stop()
        if not tried:
            raise RecordingError("CUPTI started, but recorded nothing.")
        self._recording = InProcessRecording()

    def stop(self) -> list[Activity]:
        try:
            self._device.sync()
        finally:
            activities = self._recording.stop()
        return activities


class _EventRecording:
    """Coarser than CUPTI: a step's time also holds its launch, and any wait for room on the card."""

    method = Recorder.EVENTS

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._cuda = device.cupy.cuda
        self._steps: list[tuple[Any, Any, tuple[str, str, int, str]]] = []
        device.sync()
        self._origin = self._cuda.Event()
        self._origin.record()
        self._origin.synchronize()
        self._origin_ns = time.monotonic_ns()
        device.observer = self._bracket

    @contextmanager
    def _bracket(self, stream: Any, kind: str, name: str, size: int, host_memory: str) -> Iterator[None]:
        start, end = self._cuda.Event(), self._cuda.Event()
        start.record(stream)
        yield
        end.record(stream)
        self._steps.append((start, end, (kind, name, size, host_memory)))

    def stop(self) -> list[Activity]:
        self._device.observer = unobserved
        self._device.sync()
        return [Activity(self._time_ns(start), self._time_ns(end), *what) for start, end, what in self._steps]

    def _time_ns(self, event: Any) -> int:
        return self._origin_ns + int(self._cuda.get_elapsed_time(self._origin, event) * 1e6)


def start_recording(device: CudaDevice, method: Recorder) -> tuple[Recording, str | None]:
    """The recording, and why it uses CUDA events where nobody asked for that."""
    if method is Recorder.EVENTS:
        return _EventRecording(device), None
    try:
        return _CuptiRecording(device), None
    except RecordingError as problem:
        if method is Recorder.CUPTI:
            raise GapscopeError(f"cannot record with CUPTI. {problem} Or use --recorder events.") from problem
        return _EventRecording(device), str(problem)


def write_activity(path: Path, activities: Iterable[Activity], origin_ns: int, vector_bytes: int) -> None:
    with replacing(path) as scratch, gzip.open(scratch, "wt", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(("start_us", "end_us", "gpu", "kind", "name", "bytes", "host_memory"))
        for start_ns, end_ns, kind, name, size, host_memory in sorted(activities):
            label = "vector" if kind == "h2d" and size == vector_bytes else name
            start_us, end_us = (start_ns - origin_ns) // 1000, (end_ns - origin_ns) // 1000
            rows.writerow((start_us, end_us, 0, kind, label, size, host_memory))
