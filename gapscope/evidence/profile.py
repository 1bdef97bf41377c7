"""A device profile: what `gapscope calibrate` measured on one machine, for the analyser to lean on."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta, defstruct

from gapscope.util.versioned import read_versioned, validated, write_versioned

FORMAT = "gapscope-profile"
VERSION = 1
_REMEDY = "Run `gapscope calibrate` on the GPU host to make one."
# Far beyond any device, yet near enough that no sum or ratio of these overflows.
Rate = Annotated[float, Meta(ge=1e-9, le=1e9)]
Count = Annotated[int, Meta(ge=1, le=10**9)]


@dataclass(frozen=True)
class DeviceProfile:
    """Upload rates are in GB/s (1e9 bytes). Kernel rates are kernel time alone, per domain element.

    The kernels are the reference prover's, which need not run at the speed of cuzk's.
    """

    gpu_name: str
    gpu_memory_mib: Count
    pinned_gbps: Rate
    pinned_contended_gbps: Rate  # while other threads saturate host memory
    pageable_gbps: Rate
    pageable_contended_gbps: Rate
    log_domain: Annotated[int, Meta(ge=1, le=64)]  # the size at which the kernel rates were taken
    kernel_ns: dict[str, float]  # by the prover's own names, such as h_msm_ns_per_point


def write_profile(path: Path, profile: DeviceProfile) -> None:
    stored = asdict(profile)
    kernel_ns = stored.pop("kernel_ns")
    write_versioned(path, FORMAT, VERSION, stored | kernel_ns)


def read_profile(path: Path) -> DeviceProfile:
    stored = read_versioned(path, FORMAT, VERSION, _REMEDY)
    kernel_ns = {key: rate for key, rate in stored.items() if "_ns_per_" in key and key.isidentifier()}
    validated(kernel_ns, defstruct("KernelRates", [(key, Rate) for key in kernel_ns]), path, _REMEDY)
    return validated(stored | {"kernel_ns": kernel_ns}, DeviceProfile, path, _REMEDY)
