"""The fastest that a circuit's phases ran, and the size and the link's rate that follow from it."""

import math
from dataclasses import dataclass

import numpy as np

from gapscope.adapters.cuzk.estimate.hardware import Hardware
from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.adapters.cuzk.stitch.circuits import (
    BATCH_ADD_BYTES_PER_CONSTRAINT,
    G1_BYTES,
    PROOF_KINDS,
    VECTOR_BYTES_PER_CONSTRAINT,
)
from gapscope.util.arrays import Columns, Floats, first_known, or_zero, quantile


@dataclass(frozen=True)
class Floors:
    """The fastest that one circuit's phases ran, in ms; NaN where the log has no such line."""

    constraints: float
    link_gbps: float
    msm_invoke: float
    last_ntts: float  # coset_intt_sync after a pageable upload, when only kernels are left
    pinned_ntt_msm_h: float
    pageable_ntt_msm_h: float
    ntt: float  # ntt_kernels and coset_intt_sync together
    pinned_ntt: float
    batch_add: float
    tail_msm: float  # as it would be with the CPU to itself
    logged_tail_msm: float

    @property
    def domain(self) -> float:
        return float(2 ** math.ceil(math.log2(self.constraints)))

    def at_size(self, pair: tuple[float, float]) -> float:
        """A power law through the values at 2^24 and 2^27."""
        return float(pair[0] * (pair[1] / pair[0]) ** ((math.log2(self.domain) - 24) / 3))

    def pinned_upload_ms(self, size_bytes: float) -> float:
        return size_bytes / self.link_gbps / 1e6

    @property
    def pinned_vectors_ms(self) -> float:
        return self.pinned_upload_ms(self.constraints * VECTOR_BYTES_PER_CONSTRAINT)

    @property
    def h_points_ms(self) -> float:
        return self.pinned_upload_ms(self.domain * G1_BYTES)

    def h_msm_by_card_rate_ms(self, model: Parameters) -> float:
        return self.at_size(model.h_msm_ns_per_point) * self.domain / 1e6

    @property
    def srs_bytes(self) -> float:
        return self.domain * G1_BYTES + self.constraints * BATCH_ADD_BYTES_PER_CONSTRAINT


def find_floors(calls: Columns, hardware: Hardware) -> Floors:
    """`calls` are of one circuit on one GPU, and have `b_g2_overlap`: the share of the tail beside a b_g2."""
    model = hardware.parameters

    def floor(values_ms: Floats, share: float = model.floor_quantile) -> float:
        return quantile(values_ms / calls["circuits"], share)

    batch_add_ms = floor(calls["batch_add_ms"])
    constraints, link_gbps = _size_and_link(
        quantile(calls["constraints"], 0.5), batch_add_ms, floor(calls["msm_invoke_ms"]), hardware
    )
    pinned, pageable = (np.where(calls["pinned"] == state, 0, np.nan) for state in (1, 0))
    overlap = or_zero(calls["b_g2_overlap"])
    # With enough tails that had the CPU to themselves, the plain floor is theirs.
    undisturbed = min(float(np.mean(overlap < model.undisturbed_overlap)) / (2 * model.floor_quantile), 1)
    corrected_ms = floor(calls["tail_msm_ms"] / (1 + (model.tail_slowdown - 1) * overlap))
    tail_ms = undisturbed * floor(calls["tail_msm_ms"]) + (1 - undisturbed) * corrected_ms
    return Floors(
        constraints=constraints,
        link_gbps=link_gbps,
        msm_invoke=floor(calls["msm_invoke_ms"], model.h_msm_floor_quantile),
        last_ntts=floor(calls["coset_intt_sync_ms"] + pageable) + model.rounding_ms,
        pinned_ntt_msm_h=floor(calls["ntt_msm_h_ms"] + pinned, model.h_msm_floor_quantile),
        pageable_ntt_msm_h=floor(calls["ntt_msm_h_ms"] + pageable),
        ntt=floor(calls["ntt_kernels_ms"] + calls["coset_intt_sync_ms"]),
        pinned_ntt=floor(calls["ntt_kernels_ms"] + calls["coset_intt_sync_ms"] + pinned),
        batch_add=batch_add_ms,
        tail_msm=tail_ms,
        logged_tail_msm=floor(calls["tail_msm_ms"]),
    )


def _size_and_link(
    constraints: float, batch_add_ms: float, msm_invoke_ms: float, hardware: Hardware
) -> tuple[float, float]:
    """The batch additions wait for their points on any card, so with the size they give the link's rate."""
    model = hardware.parameters
    link_gbps = hardware.link_gbps or model.link_gbps
    streams = hardware.streamed_share == 1 and not hardware.prefetches and batch_add_ms > 0
    stream_ms = (
        max(
            batch_add_ms - model.streaming_host_share * model.batch_add_host_ms,
            model.least_device_share * batch_add_ms,
        )
        if streams
        else math.nan
    )
    if constraints >= 2 and streams:
        link_gbps = constraints * BATCH_ADD_BYTES_PER_CONSTRAINT / stream_ms / 1e6
    sampled_gbps = hardware.sampled_link_gbps or 0
    if 1 / model.link_tolerance < sampled_gbps / link_gbps < model.link_tolerance:
        link_gbps = math.sqrt(link_gbps * sampled_gbps)
    if constraints >= 2:
        return constraints, link_gbps
    by_link = stream_ms * link_gbps * 1e6 / BATCH_ADD_BYTES_PER_CONSTRAINT
    by_card = msm_invoke_ms * 1e6 / model.h_msm_ns_per_point[0] / 2**0.5  # the domain then rounds to nearest
    usual = PROOF_KINDS["porep-c2"].constraints
    return next(size for size in (by_link, by_card, usual) if size >= 2), link_gbps


def pageable_upload_ms(floors: Floors, hardware: Hardware, model: Parameters) -> float:
    """The fastest that a/b/c can come from pageable memory: staged by the driver, then sent."""
    size_bytes = floors.constraints * VECTOR_BYTES_PER_CONSTRAINT
    if hardware.profile:
        return size_bytes / hardware.profile.pageable_gbps / 1e6
    return size_bytes / model.staging_gbps / 1e6 + floors.pinned_vectors_ms


def assume_pinning(calls: Columns, hardware: Hardware) -> Floats:
    """Where no line says, a phase too short to hold a pageable upload and its kernels must be pinned."""
    floors, model = find_floors(calls, hardware), hardware.parameters
    kernels_ms = model.fastest_card_share * floors.h_msm_by_card_rate_ms(model)
    least_ms = pageable_upload_ms(floors, hardware, model) + kernels_ms
    return first_known(
        calls["pinned"], np.where(calls["ntt_msm_h_ms"] / calls["circuits"] < least_ms, 1.0, 0.0)
    )
