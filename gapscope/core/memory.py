"""Giving freed memory back to the system."""

import ctypes
from contextlib import suppress

_MANY_CALLS = 100_000  # with fewer, there is too little to be worth the time
_MOST_CALLS = 500_000  # from here the peak matters more than the page faults that lowering it costs
_M_MMAP_THRESHOLD, _LARGE_ARRAY_BYTES = -3, 2_000_000


def release_freed_memory(calls: int) -> None:
    """glibc keeps what numpy has freed, and polars, with an allocator of its own, cannot reuse that."""
    if calls >= _MANY_CALLS:
        with suppress(AttributeError, OSError, TypeError):  # another C library
            libc = ctypes.CDLL(None)
            libc.malloc_trim(0)
            if calls >= _MOST_CALLS:  # each large array then goes back as soon as it is freed
                libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_ARRAY_BYTES)
