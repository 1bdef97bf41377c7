"""Recording what the GPU did: with CUPTI, or else with a pair of CUDA events around each step."""

import csv
import ctypes
import gzip
import importlib
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gapscope.groth16.cuda import CudaDevice, unobserved
from gapscope.groth16.settings import Recorder
from gapscope.util.errors import GapscopeError
from gapscope.util.files import replacing

_CUPTI_BUFFER_BYTES = 8 << 20  # about 300 partitions; handing one over takes the GIL


class Activity(NamedTuple):
    """Times are on the host's monotonic clock."""

    start_ns: int
    end_ns: int
    kind: str
    name: str
    size: int
    host_memory: str


class Recording(ABC):
    """Starts when it is made."""

    method: Recorder
    dropped_records = 0  # known once it has stopped

    @abstractmethod
    def stop(self) -> list[Activity]: ...


class _CuptiRecording(Recording):
    method = Recorder.CUPTI

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._cupti = cupti = importlib.import_module("cupti.cupti")
        self._kinds = (cupti.ActivityKind.CONCURRENT_KERNEL, cupti.ActivityKind.MEMCPY)
        self._records: list[Activity] = []
        cupti.activity_register_callbacks(lambda: (_CUPTI_BUFFER_BYTES, 0), self._collect)
        for kind in self._kinds:
            cupti.activity_enable(kind)
        readings = [(time.monotonic_ns(), cupti.get_timestamp(), time.monotonic_ns()) for _ in range(5)]
        before, stamp, after = min(readings, key=lambda reading: reading[2] - reading[0])
        self._offset_ns = (before + after) // 2 - stamp
        # Some virtual machines let CUPTI start, and then give it nothing.
        device.stream().launch("clear_words", 1, 0, 0)
        self._flush()
        if not self._records:
            self.stop()
            raise RuntimeError("it recorded nothing")
        self._records.clear()
        self.dropped_records = 0

    def _collect(self, records: Iterable[Any]) -> None:
        cupti = self._cupti
        for record in records:
            times = (record.start + self._offset_ns, record.end + self._offset_ns)
            if record.kind == cupti.ActivityKind.CONCURRENT_KERNEL:
                self._records.append(Activity(*times, "kernel", record.name, 0, ""))
            elif record.copy_kind == cupti.ActivityMemcpyKind.HTOD:
                memory = "pinned" if record.src_kind == cupti.ActivityMemoryKind.PINNED else "pageable"
                self._records.append(Activity(*times, "h2d", "", record.bytes, memory))
            else:
                self._records.append(Activity(*times, "d2h", "", record.bytes, ""))

    def _flush(self) -> None:
        self._device.sync()
        self._cupti.activity_flush_all(1)
        dropped = ctypes.c_size_t()  # since it was last asked
        self._cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped))
        self.dropped_records += dropped.value

    def stop(self) -> list[Activity]:
        try:
            self._flush()
        finally:
            for kind in self._kinds:
                self._cupti.activity_disable(kind)
        return self._records


class _EventRecording(Recording):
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


def start_recording(device: CudaDevice, method: Recorder) -> Recording:
    if method is not Recorder.EVENTS:
        try:
            if "GAPSCOPE_RECORD_FILE" in os.environ:  # taking CUPTI would end that recording
                raise RuntimeError("gapscope record is using it")
            return _CuptiRecording(device)
        except Exception as problem:  # not installed, not supported, or taken by another profiler
            if method is Recorder.CUPTI:
                remedy = "Install the cupti-python that matches the driver's CUDA, or use --recorder events."
                raise GapscopeError(f"CUPTI does not work here ({problem}). {remedy}") from problem
    return _EventRecording(device)


def write_activity(path: Path, activities: Iterable[Activity], origin_ns: int, vector_bytes: int) -> None:
    with replacing(path) as scratch, gzip.open(scratch, "wt", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(("start_us", "end_us", "gpu", "kind", "name", "bytes", "host_memory"))
        for start_ns, end_ns, kind, name, size, host_memory in sorted(activities):
            label = "vector" if kind == "h2d" and size == vector_bytes else name
            start_us, end_us = (start_ns - origin_ns) // 1000, (end_ns - origin_ns) // 1000
            rows.writerow((start_us, end_us, 0, kind, label, size, host_memory))
