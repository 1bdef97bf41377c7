"""The estimate's parameters for the reference prover's kernels."""

import math
from dataclasses import replace

from gapscope.evidence.profile import DeviceProfile
from gapscope.provers.cuzk.model.parameters import Parameters

_RATES = ("ntt_ns_per_element", "batch_add_ns_per_point", "h_msm_ns_per_point")
# It sums its buckets on the GPU, so its phases hold hardly any host work. H comes in four chunks.
_OWN = Parameters(
    h_msm_kernel_share=0.995,
    h_msm_host_ms=0.5,
    last_ntts_share=2 / 6,
    batch_add_host_ms=1,
    tail_kernel_share=0.95,
    tail_slowdown=1,
    least_tail_to_h_msm=(1e-9, 1e-9),
    batch_add_host_to_tail=0,
    most_chunk_points=math.inf,
    digit_sort_share=0,
    streaming_host_share=0.5,
)


def parameters_for(profile: DeviceProfile | None) -> Parameters:
    if profile is None or not all(key in profile.kernel_ns for key in _RATES):
        return _OWN
    ntt, batch_add, h_msm = (profile.kernel_ns[key] for key in _RATES)
    return replace(_OWN, ntt_to_h_msm=(ntt / h_msm,) * 2, batch_add_to_h_msm=(batch_add / h_msm,) * 2)
