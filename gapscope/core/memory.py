"""Giving freed memory back to the system."""

import ctypes
from contextlib import suppress

_MANY_CALLS = 100_000  # with fewer, there is too little to be worth the time


def release_freed_memory(calls: int) -> None:
    """glibc keeps what numpy has freed, and polars, with an allocator of its own, cannot reuse that."""
    if calls >= _MANY_CALLS:
        with suppress(AttributeError, OSError, TypeError):  # another C library
            ctypes.CDLL(None).malloc_trim(0)
