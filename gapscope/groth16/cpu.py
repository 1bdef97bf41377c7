"""The host standing in for a GPU: the same kernels, compiled by its own compiler, a block to a thread."""

import ctypes
import struct
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from gapscope.groth16 import machine
from gapscope.groth16.build import HOST_SOURCES, KERNEL_SOURCES, host_library
from gapscope.groth16.device import Device, Stream
from gapscope.groth16.memory import mapped


class CpuDevice(Device):
    kind = "cpu"
    name = "none"
    memory_bytes = 0

    def __init__(self) -> None:
        self.multiprocessors = machine.cores()

    def compile(self, kernels: Sequence[Path] = KERNEL_SOURCES, flags: Sequence[str] = ()) -> None:
        self.host = host_library((*HOST_SOURCES, *kernels), flags)

    def stream(self, high_priority: bool = False) -> Stream:
        return _CpuStream(self)

    def allocated(self, size: int) -> AbstractContextManager[int]:
        return mapped(size)

    def free_bytes(self) -> int:
        return machine.available_bytes()


class _CpuStream(Stream):
    """Each step is done by the time it returns, so there is never anything to wait for."""

    def __init__(self, device: CpuDevice) -> None:
        self._device = device

    def launch_blocks(self, kernel: str, blocks: int, *arguments: int) -> None:
        packed = struct.pack(f"{len(arguments)}Q", *arguments)
        self._device.host.call(kernel, blocks, self._device.multiprocessors, packed)

    def upload(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    download = upload

    def mark(self) -> object:
        return None

    def wait(self, mark: object) -> None:
        pass

    sleep_until = wait

    def sync(self) -> None:
        pass
