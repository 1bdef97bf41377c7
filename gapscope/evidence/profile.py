"""A device profile: what `gapscope calibrate` measured on one machine, for the analyser to lean on."""

import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from gapscope.core.errors import GapscopeError
from gapscope.core.versioned import read_versioned, write_versioned

FORMAT = "gapscope-profile"
VERSION = 1
_REMEDY = "Run `gapscope calibrate` on the GPU host to make one."


@dataclass(frozen=True)
class DeviceProfile:
    """Upload rates are in GB/s (1e9 bytes). Kernel rates are kernel time alone, per domain element.

    The kernels are the reference prover's, which need not run at the speed of cuzk's.
    """

    gpu_name: str
    gpu_memory_mib: int
    pinned_gbps: float
    pinned_contended_gbps: float  # while other threads saturate host memory
    pageable_gbps: float
    pageable_contended_gbps: float
    log_domain: int  # the size at which the kernel rates were taken
    ntt_ns_per_element: float  # all NTT and pointwise kernels of one partition
    h_msm_ns_per_point: float
    batch_add_ns_per_point: float
    tail_msm_ns_per_point: float


def write_profile(path: Path, profile: DeviceProfile) -> None:
    write_versioned(path, FORMAT, VERSION, asdict(profile))


def read_profile(path: Path) -> DeviceProfile:
    stored = read_versioned(path, FORMAT, VERSION, _REMEDY)
    for field in fields(DeviceProfile):
        if wanted := _shortfall(stored.get(field.name), field.type):
            raise GapscopeError(f"{path} is damaged: {field.name} is not {wanted}. {_REMEDY}")
    return DeviceProfile(**{field.name: stored[field.name] for field in fields(DeviceProfile)})


def _shortfall(value: object, kind: object) -> str | None:
    """What `value` should have been, or None where it will do."""
    if kind is str:
        return None if isinstance(value, str) else "text"
    if kind is int:
        return None if type(value) is int and value > 0 else "a whole number above 0"
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf:
        return None
    return "a number above 0"
