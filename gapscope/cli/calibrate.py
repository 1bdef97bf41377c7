"""`gapscope calibrate`: measure this machine into a device profile."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gapscope.cli.prove import LogDomain
from gapscope.util.errors import GapscopeError
from gapscope.util.files import default_output, replacing
from gapscope.util.text import printable

if TYPE_CHECKING:
    from gapscope.evidence.profile import DeviceProfile


def calibrate(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where to write the profile.")
    ] = None,
    log_domain: LogDomain = None,
) -> None:
    """Measure this machine's upload and kernel rates, for `diagnose --profile`."""
    from gapscope.evidence.profile import DeviceProfile, write_profile
    from gapscope.groth16 import calibration
    from gapscope.groth16.budget import MemoryBudget
    from gapscope.groth16.circuit import Circuit
    from gapscope.groth16.cuda import CudaDevice
    from gapscope.groth16.session import default_log_domain, driver_errors, open_session

    device = CudaDevice()
    with driver_errors(device):
        budget = MemoryBudget.on(device)
        log_domain = log_domain or default_log_domain(budget, calibration.SETTINGS)
        budget.plan(Circuit(log_domain), calibration.SETTINGS, calibration.PARTITIONS)
    path = output or default_output(Path("gapscope-profile.json"), _is_profile)
    with replacing(path) as scratch:
        scratch.touch()  # a path that cannot be written fails now, before the measuring
        with open_session(budget, log_domain) as session:
            profile = DeviceProfile(**calibration.calibrate(session))
        write_profile(scratch, profile)
    print(summary(profile))
    print(printable(f"Wrote {path}. Use it with: gapscope diagnose LOG --profile {path}"))


def summary(profile: "DeviceProfile") -> str:
    ms = 2**profile.log_domain / 1e6
    return f"""\
{printable(profile.gpu_name)}, {profile.gpu_memory_mib:,} MiB

Upload, GB/s    alone  contended
  pinned      {profile.pinned_gbps:7.1f}    {profile.pinned_contended_gbps:7.1f}
  pageable    {profile.pageable_gbps:7.1f}    {profile.pageable_contended_gbps:7.1f}

Kernels, ms a partition at domain 2^{profile.log_domain}
  NTTs        {profile.kernel_ns["ntt_ns_per_element"] * ms:7.1f}
  H MSM       {profile.kernel_ns["h_msm_ns_per_point"] * ms:7.1f}
  batch add   {profile.kernel_ns["batch_add_ns_per_point"] * ms:7.1f}
  tail MSMs   {profile.kernel_ns["tail_msm_ns_per_point"] * ms:7.1f}
"""


def _is_profile(path: Path) -> bool:
    from gapscope.evidence.profile import read_profile

    try:
        read_profile(path)
    except GapscopeError:
        return False
    return True
