"""The estimate's parameters for the reference prover's kernels."""

import math
from dataclasses import replace

from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.adapters.cuzk.stitch.circuits import G1_BYTES
from gapscope.evidence.profile import DeviceProfile

_RATES = ("ntt_ns_per_element", "batch_add_ns_per_point", "h_msm_ns_per_point")
# It sums its buckets on the GPU, so its phases hold hardly any host work. H comes in four chunks.
_OWN = Parameters(
    h_msm_host_ms=0.5,
    last_ntts_share=2 / 6,
    batch_add_host_ms=1,
    tail_kernel_share=0.95,
    tail_slowdown=1,
    batch_add_host_to_tail=0,
    most_chunk_points=math.inf,
    sm_activity_error=0.15,  # never measured for these kernels
    digit_sort_ns_per_point=0,
)
# A log that has chunk_bytes is of kernels that sort H's digits beside its additions, at any size.
_CHUNKED = replace(
    _OWN, ntt_to_h_msm=(0.27, 0.35), batch_add_to_h_msm=(0.12, 0.12), h_msm_ns_per_point=(5.4, 5.0)
)
_UNBROKEN_CHUNKS = 1000  # prefetched H points are there before their kernels, as if chunks were tiny


def parameters_for(profile: DeviceProfile | None, chunk_bytes: float | None) -> Parameters:
    own = replace(_CHUNKED, most_chunk_points=chunk_bytes / G1_BYTES) if chunk_bytes else _OWN
    if profile is None or not all(key in profile.kernel_ns for key in _RATES):
        return own
    ntt, batch_add, h_msm = (profile.kernel_ns[key] for key in _RATES)
    return replace(own, ntt_to_h_msm=(ntt / h_msm,) * 2, batch_add_to_h_msm=(batch_add / h_msm,) * 2)


def when_prefetching(own: Parameters, exposed_share: float, a_is_ahead: bool) -> Parameters:
    """The batch additions' kernels count as the H MSM's, but for the share that ran in their own phase."""
    small, large = (max(ratio * exposed_share, 1e-9) for ratio in own.batch_add_to_h_msm)
    return replace(
        own,
        batch_add_to_h_msm=(small, large),
        least_h_chunks=_UNBROKEN_CHUNKS,
        kernel_floor_quantile=0.5,  # the fastest calls are those whose prep ended too late to prefetch
        link_tolerance=math.inf if a_is_ahead else own.link_tolerance,  # the NTTs may then fill their phase
    )
