"""What a log with `srs=prefetched` tells of the link, which batch_add_ms no longer times by itself."""

from typing import NamedTuple

import numpy as np

from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.adapters.cuzk.stitch.circuits import G1_BYTES, VECTOR_BYTES_PER_CONSTRAINT
from gapscope.util.arrays import floats, quantile

_ROUNDING_MS = 2.0
_PACKED_SHARE = 0.5  # of the batch additions' points, those of the witness's ones


class Prefetching(NamedTuple):
    link_gbps: float
    exposed_share: float  # of the batch additions, those that ran in their own phase


def read_prefetching(
    stitched: StitchedRun, streamed_bytes: float, packs: bool, assumed_gbps: float
) -> Prefetching:
    """Bytes over time is the link's rate where points were left over, and otherwise only a lower bound."""
    constraints, before_ms, barrier_ms, batch_ms = (
        floats(stitched.calls, name)
        for name in ("constraints", "ntt_msm_h_ms", "barrier_wait_ms", "batch_add_ms")
    )
    h_bytes = np.minimum(2 ** np.ceil(np.log2(np.maximum(constraints, 1))) * G1_BYTES, streamed_bytes)
    batch_bytes = (streamed_bytes - h_bytes) * (_PACKED_SHARE if packs else 1)
    vector_bytes = (
        constraints * VECTOR_BYTES_PER_CONSTRAINT * (2 / 3 if stitched.setup.overlaps_upload else 1)
    )
    bytes_per_ms = np.where(
        barrier_ms > _ROUNDING_MS,  # prep ended too late for any to be prefetched
        batch_bytes / np.maximum(batch_ms, 1),
        (vector_bytes + h_bytes + batch_bytes) / np.maximum(before_ms + batch_ms, 1),
    )
    least_gbps, left_ms = quantile(bytes_per_ms, 0.9) / 1e6, quantile(batch_ms, 0.5)
    stream_bytes = quantile(batch_bytes, 0.5)
    if not (least_gbps > 0 and stream_bytes > 0):
        return Prefetching(assumed_gbps, 0)
    link_gbps = least_gbps if left_ms > _ROUNDING_MS else max(least_gbps, assumed_gbps)
    return Prefetching(link_gbps, min(left_ms * link_gbps * 1e6 / stream_bytes, 1))
