"""Memory that lives as long as a `with` block, and a dry run that only counts it.

Constructors that take a `Memory` do nothing but allocate, so building the same objects on a
`MemoryCounter` tells exactly what a run will need before any of it is taken.
"""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from gapscope.groth16 import machine
from gapscope.groth16.device import Device
from gapscope.util.errors import GapscopeError


class Memory(Protocol):
    def on_device(self, size: int) -> int: ...

    def on_host(self, size: int, pinned: bool) -> int: ...


@dataclass(frozen=True)
class MemoryPlan:
    """What a run allocates. The defaults are the least that it can do with."""

    slots: int  # partitions in flight at once, on the host
    vector_buffers: int = 2
    point_buffers: int = 2  # for the chunks of H that are on their way
    resident_limit_bytes: int = 0
    precompute: bool = False  # multiples of the H points
    prefetch: bool = False  # the batch additions run beside the NTTs and the H MSM, with buffers of their own
    pack_threads: int = 0


@dataclass
class MemoryCounter:
    device_bytes: int = 0
    host_bytes: int = 0

    def on_device(self, size: int) -> int:
        self.device_bytes += size
        return 0

    def on_host(self, size: int, pinned: bool) -> int:
        self.host_bytes += size
        return 0


@contextmanager
def mapped(size: int) -> Iterator[int]:
    """Whole pages of host memory, huge ones where the kernel grants them."""
    try:
        pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
    except OSError as problem:
        remedy = "Lower --log-domain or --synthesis-workers."
        raise GapscopeError(f"the host refused {size >> 20} MiB: {problem.strerror}. {remedy}") from problem
    with pages:
        with suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        yield ctypes.addressof(ctypes.c_char.from_buffer(pages))


class Arena(ExitStack):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device = device

    def on_device(self, size: int) -> int:
        return self.enter_context(self._device.allocated(max(size, 1)))

    def on_host(self, size: int, pinned: bool) -> int:
        address = self.enter_context(mapped(size))
        self._device.host.call("touch_pages", address, size, machine.cores())
        if pinned:
            self.enter_context(self._device.pinned(address, size))
        return address
