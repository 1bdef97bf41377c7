"""The fastest that a circuit's phases ran, and the size and the link's rate that follow from it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gapscope.adapters.cuzk.estimate.hardware import Hardware
from gapscope.adapters.cuzk.estimate.parameters import Parameters, Ranges
from gapscope.adapters.cuzk.stitch.circuits import (
    BATCH_ADD_BYTES_PER_CONSTRAINT,
    G1_BYTES,
    PROOF_KINDS,
    VECTOR_BYTES_PER_CONSTRAINT,
)
from gapscope.util.arrays import Columns, Floats, first_known, known, or_zero, quantile

_ROUNDING_MS = 0.5  # each logged time is rounded down


@dataclass(frozen=True)
class Floors:
    """The fastest that one circuit's phases ran, in ms; NaN where the log has no such line."""

    constraints: float
    link_gbps: float
    msm_invoke: float
    last_ntts: float  # coset_intt_sync after a pageable upload, when only kernels are left
    pinned_ntt_msm_h: float
    pageable_ntt_msm_h: float
    pageable_swing: float  # by how much the median of that phase exceeds its floor
    ntt: float  # ntt_kernels and coset_intt_sync together
    pinned_ntt: float
    batch_add: float
    tail_msm: float
    tail_disturbed_share: float  # of the least disturbed tails, the share that ran beside a b_g2
    usual_lone_tail_msm: float  # the median, as it would be with no b_g2 beside it
    jitter: float  # by how much the H MSM's phase usually differs from the one before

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

    def floor(values_ms: Floats) -> float:
        return quantile(values_ms / calls["circuits"], model.floor_quantile)

    def kernel_floor(values_ms: Floats) -> float:
        each_ms = (values_ms / calls["circuits"])[known(values_ms)]
        if not len(each_ms):
            return math.nan
        return float(np.quantile(each_ms, model.kernel_floor_quantile, method="lower"))

    batch_add_ms = floor(calls["batch_add_ms"])
    constraints, link_gbps = _size_and_link(
        quantile(calls["constraints"], 0.5), batch_add_ms, floor(calls["msm_invoke_ms"]), hardware
    )
    pinned, pageable = (np.where(calls["pinned"] == state, 0, np.nan) for state in (1, 0))
    overlap = or_zero(calls["b_g2_overlap"])
    h_msm_ms = first_known(calls["msm_invoke_ms"], calls["ntt_msm_h_ms"] + pinned) / calls["circuits"]
    jitter_ms = float(np.nan_to_num(quantile(abs(np.diff(h_msm_ms[known(h_msm_ms)])), 0.5)))
    slowdown = model.tail_slowdown
    if known(calls["msm_invoke_ms"]).any():
        # A host short of cores delays all bucket sums, and the H MSM's steady kernels show by how much.
        slowdown = max(slowdown, 1 + jitter_ms / model.h_msm_host_ms)
    lone_tail_ms = calls["tail_msm_ms"] / calls["circuits"] / (1 + (slowdown - 1) * overlap)
    pageable_ms = calls["ntt_msm_h_ms"] + pageable
    return Floors(
        constraints=constraints,
        link_gbps=link_gbps,
        msm_invoke=kernel_floor(calls["msm_invoke_ms"]),
        last_ntts=floor(calls["coset_intt_sync_ms"] + pageable) + _ROUNDING_MS,
        pinned_ntt_msm_h=kernel_floor(calls["ntt_msm_h_ms"] + pinned),
        pageable_ntt_msm_h=floor(pageable_ms),
        pageable_swing=quantile(pageable_ms / calls["circuits"], 0.5) - floor(pageable_ms),
        ntt=floor(calls["ntt_kernels_ms"] + calls["coset_intt_sync_ms"]),
        pinned_ntt=floor(calls["ntt_kernels_ms"] + calls["coset_intt_sync_ms"] + pinned) + _ROUNDING_MS,
        batch_add=batch_add_ms,
        tail_msm=kernel_floor(calls["tail_msm_ms"]),
        tail_disturbed_share=quantile(overlap, model.floor_quantile),
        usual_lone_tail_msm=quantile(lone_tail_ms, 0.5),
        jitter=jitter_ms,
    )


def _size_and_link(
    constraints: float, batch_add_ms: float, msm_invoke_ms: float, hardware: Hardware
) -> tuple[float, float]:
    """The batch additions wait for their points on any card, so with the size they give the link's rate."""
    model = hardware.parameters
    link_gbps = hardware.link_gbps or model.link_gbps
    streams = hardware.streamed_share == 1 and not hardware.prefetches and batch_add_ms > 0
    # In the fastest calls, about half of the usual host work has no copy beside it.
    stream_ms = max(batch_add_ms - model.batch_add_host_ms / 2, batch_add_ms / 2) if streams else math.nan
    if constraints >= 2 and streams:
        link_gbps = constraints * BATCH_ADD_BYTES_PER_CONSTRAINT / stream_ms / 1e6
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


def checked_card(floors: Floors, hardware: Hardware) -> Hardware:
    """A prover that gets only part of a card, or a throttled one, does not run at the rates of its name."""
    model = hardware.parameters
    by_card_ms = floors.h_msm_by_card_rate_ms(model)
    phase_ms = (
        floors.msm_invoke if floors.msm_invoke >= 0 else floors.pinned_ntt_msm_h - floors.pinned_vectors_ms
    )
    factor = Ranges.card_rate[1] ** hardware.card_doubt
    if phase_ms < by_card_ms / factor or phase_ms > by_card_ms * factor + floors.h_points_ms:
        return replace(hardware, belies_name=True)
    return hardware


def assume_pinning(calls: Columns, hardware: Hardware) -> Floats:
    """Where no line says, a phase too short to hold a pageable upload and its kernels must be pinned."""
    floors, model = find_floors(calls, hardware), hardware.parameters
    kernels_ms = model.fastest_card_share * floors.h_msm_by_card_rate_ms(model)
    least_ms = pageable_upload_ms(floors, hardware, model) + kernels_ms
    return first_known(
        calls["pinned"], np.where(calls["ntt_msm_h_ms"] / calls["circuits"] < least_ms, 1.0, 0.0)
    )
