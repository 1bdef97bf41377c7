"""Giving freed memory back to the system. With a C library other than glibc, this does nothing."""

import ctypes
from contextlib import suppress


def trim_heap() -> None:
    """For a process that runs for weeks: glibc keeps what numpy has freed, and polars cannot reuse that."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
