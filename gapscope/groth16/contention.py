"""Threads that compete for the host's memory bandwidth, as a crowd of synthesis workers does."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gapscope.groth16.build import HostLibrary

BYTES_EACH = 256 << 20  # well past any cache


@contextmanager
def contending(host: HostLibrary, memory: int, threads: int) -> Iterator[None]:
    """`memory` must hold BYTES_EACH for each thread."""
    stop = ctypes.c_uint32(0)
    arguments = ("copy_until_stopped", memory, BYTES_EACH, threads, ctypes.addressof(stop))
    copier = threading.Thread(target=host.call, args=arguments)
    copier.start()
    try:
        yield
    finally:
        stop.value = 1
        copier.join()
