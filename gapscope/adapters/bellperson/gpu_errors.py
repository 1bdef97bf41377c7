"""What a GPU error's text says of its cause."""

import re
from typing import Literal

Fault = Literal["memory", "unlisted card", "no code", "switched off", "no card"]

# An illegal memory access is no lack of memory.
_PATTERNS: dict[Fault, re.Pattern[str]] = {
    "memory": re.compile(
        r"out.?of.?(?:host.)?memory|ALLOCATION_FAILURE|OUT_OF_RESOURCES|MemoryAllocation", re.I
    ),
    "unlisted card": re.compile(r"device unknown|unknown device|core.count", re.I),
    "no code": re.compile(r"no kernel image|no.?binary.?for.?gpu|invalid.?ptx|unsupported.?ptx", re.I),
    "switched off": re.compile(r"accelerator is disabled", re.I),
    "no card": re.compile(r"no working GPU|no.?device|device.?not.?found|no CUDA-capable", re.I),
}


def fault_in(errors: list[str]) -> tuple[Fault | None, str | None]:
    """The most telling fault, and the error that shows it. "No working GPUs" follows from the others."""
    found = (
        (fault, error) for fault, pattern in _PATTERNS.items() for error in errors if pattern.search(error)
    )
    return next(found, (None, errors[0] if errors else None))
