"""Giving back what a pass used, so that a watch that runs for months stays the same size."""

import ctypes
import gc
from functools import cache


def release_memory() -> None:
    """A pass's tables refer to each other. While any is alive, polars keeps every job id that it has seen."""
    gc.collect()
    _freeze_once()
    if trim := getattr(_c_library(), "malloc_trim", None):  # glibc keeps freed memory for each thread
        trim(0)


@cache
def _c_library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libc.so.6")
    except OSError:
        return None


@cache
def _freeze_once() -> None:
    """The libraries' own objects would make every collection twenty times as slow."""
    gc.freeze()
