"""Giving freed memory back to the system. With a C library other than glibc, this does nothing."""

import ctypes
from contextlib import suppress
from functools import cache

_MANY_CALLS = 100_000  # with fewer, there is too little to be worth the time
_MOST_CALLS = 500_000  # from here the peak matters more than the page faults that lowering it costs
_M_MMAP_THRESHOLD, _LARGE_ARRAY_BYTES = -3, 2_000_000

_c_library = cache(lambda: ctypes.CDLL(None))


def trim_heap() -> None:
    """glibc keeps what numpy has freed, and polars, with an allocator of its own, cannot reuse that."""
    with suppress(AttributeError, OSError, TypeError):
        _c_library().malloc_trim(0)


def release_freed_memory(calls: int) -> None:
    """Between the stages of a long run. After a very long one, the process frees large arrays at once."""
    if calls >= _MANY_CALLS:
        trim_heap()
    if calls >= _MOST_CALLS:
        with suppress(AttributeError, OSError, TypeError):
            _c_library().mallopt(_M_MMAP_THRESHOLD, _LARGE_ARRAY_BYTES)
