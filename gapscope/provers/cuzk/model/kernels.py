"""The estimate: how a measured phase splits into kernels, uploads and host work.

A circuit's kernel time is the same on every call, so it is read off the run's fastest calls. Whatever a
phase takes beyond it is upload or host work.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapscope.core.arrays import Columns, Floats, first_known, known, or_zero, quantile
from gapscope.provers.cuzk.model.hardware import Hardware
from gapscope.provers.cuzk.model.parameters import Parameters
from gapscope.provers.cuzk.stitch.circuits import (
    BATCH_ADD_BYTES_PER_CONSTRAINT,
    G1_BYTES,
    PROOF_KINDS,
    VECTOR_BYTES_PER_CONSTRAINT,
)

_VECTORS = 3  # a, b and c


class Split(NamedTuple):
    """Per call. The rest of the phase is host work."""

    compute: Floats
    h2d_vectors: Floats
    h2d_points: Floats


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
    batch_add: float
    tail_msm: float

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
    def srs_bytes(self) -> float:
        return self.domain * G1_BYTES + self.constraints * BATCH_ADD_BYTES_PER_CONSTRAINT


@dataclass(frozen=True)
class Kernels:
    """Kernel time for one circuit, in ms."""

    ntt: float
    h_msm: float
    batch_add: float
    tail_msm: float
    first_chunk: float  # not kernels: the wait for the H MSM's first points, where that is known
    h_msm_is_link_bound: bool
    wait_for_vectors: bool
    wait_for_points: bool
    fill_their_phases: bool  # on the CPU, a phase is nothing but its computation


def find_floors(calls: Columns, hardware: Hardware, model: Parameters) -> Floors:
    """`calls` are of one circuit on one GPU, and have `b_g2_overlap`: the share of the tail beside a b_g2."""

    def floor(values_ms: Floats) -> float:
        return quantile(values_ms / calls["circuits"], model.floor_quantile)

    constraints, link_gbps = _size_and_link(
        quantile(calls["constraints"], 0.5),
        floor(calls["batch_add_ms"]),
        floor(calls["msm_invoke_ms"]),
        hardware,
        model,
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
        msm_invoke=floor(calls["msm_invoke_ms"]),
        last_ntts=floor(calls["coset_intt_sync_ms"] + pageable) + model.rounding_ms,
        pinned_ntt_msm_h=floor(calls["ntt_msm_h_ms"] + pinned),
        pageable_ntt_msm_h=floor(calls["ntt_msm_h_ms"] + pageable),
        ntt=floor(calls["ntt_kernels_ms"] + calls["coset_intt_sync_ms"]),
        batch_add=floor(calls["batch_add_ms"]),
        tail_msm=tail_ms,
    )


def _size_and_link(
    constraints: float, batch_add_ms: float, msm_invoke_ms: float, hardware: Hardware, model: Parameters
) -> tuple[float, float]:
    """The batch additions wait for their points on any card, so with the size they give the link's rate."""
    link_gbps = hardware.link_gbps or model.link_gbps
    streams = hardware.streamed_share == 1 and batch_add_ms > 0
    stream_ms = (
        max(
            batch_add_ms - model.streaming_host_share * model.batch_add_host_ms,
            model.least_device_share * batch_add_ms,
        )
        if streams
        else math.nan
    )
    if constraints >= 2:
        return (
            constraints,
            constraints * BATCH_ADD_BYTES_PER_CONSTRAINT / stream_ms / 1e6 if streams else link_gbps,
        )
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


def assume_pinning(calls: Columns, floors: Floors, hardware: Hardware, model: Parameters) -> Floats:
    """Where no line says, a phase too short to hold a pageable upload and its kernels must be pinned."""
    least_ms = pageable_upload_ms(floors, hardware, model) + model.fastest_card_share * _by_card_rate_ms(
        floors, model
    )
    return first_known(
        calls["pinned"], np.where(calls["ntt_msm_h_ms"] / calls["circuits"] < least_ms, 1.0, 0.0)
    )


def find_kernels(floors: Floors, hardware: Hardware, model: Parameters) -> Kernels:
    ntt_ratio = floors.at_size(model.ntt_to_h_msm)
    msm_ms, hidden = _h_msm_on_device_ms(floors, hardware, model)
    stream_ms = floors.pinned_upload_ms(floors.domain * G1_BYTES * hardware.streamed_share)
    link_bound = stream_ms > model.link_bound_share * msm_ms and not hidden
    first_chunk_ms = min(model.first_chunk_share * stream_ms, model.most_first_chunk_share * msm_ms)
    h_msm_ms = model.h_msm_kernel_share * (msm_ms - first_chunk_ms)
    if link_bound:
        h_msm_ms = min(
            h_msm_ms,
            min(model.most_hidden_kernel_share * h_msm_ms, _by_card_rate_ms(floors, model))
            * model.hidden_h_msm_scale,
        )
    else:
        h_msm_ms *= model.hidden_h_msm_scale if hidden else model.h_msm_scale

    ntt_ms = ntt_ratio * h_msm_ms * model.small_kernels_scale
    timed_ntt_ms = floors.last_ntts / model.last_ntts_share
    if (
        1 / model.timed_ntt_tolerance
        < timed_ntt_ms / max(ntt_ratio * h_msm_ms, 1e-9)
        < model.timed_ntt_tolerance
    ):
        ntt_ms = timed_ntt_ms * model.small_kernels_scale**model.timed_ntt_doubt
    batch_add_ms = floors.at_size(model.batch_add_to_h_msm) * h_msm_ms * model.small_kernels_scale
    # A phase that waits for no upload shows its kernels directly.
    if not hardware.uploads_under_lock and floors.ntt >= 0:
        ntt_ms = model.h_msm_kernel_share * floors.ntt * model.h_msm_scale
    if not hardware.streamed_share and floors.batch_add >= 0:
        batch_add_ms = model.h_msm_kernel_share * floors.batch_add * model.h_msm_scale
    return Kernels(
        ntt=ntt_ms,
        h_msm=h_msm_ms,
        batch_add=batch_add_ms,
        tail_msm=model.tail_kernel_share * floors.tail_msm * model.small_kernels_scale,
        first_chunk=first_chunk_ms,
        h_msm_is_link_bound=link_bound,
        fill_their_phases=hardware.is_cpu,
        wait_for_vectors=hardware.uploads_under_lock,
        wait_for_points=hardware.streamed_share > 0,
    )


def _by_card_rate_ms(floors: Floors, model: Parameters) -> float:
    return floors.at_size(model.h_msm_ns_per_point) * floors.domain / 1e6


def _h_msm_on_device_ms(floors: Floors, hardware: Hardware, model: Parameters) -> tuple[float, bool]:
    """msm_invoke without the host's part, and whether a pageable upload of unknown rate hides it."""
    if not math.isnan(floors.msm_invoke):
        return max(
            floors.msm_invoke - model.h_msm_host_ms, model.least_device_share * floors.msm_invoke
        ), False
    # ntt_msm_h_ms = upload + the NTTs that follow it + H MSM + host work
    with_last_ntts = 1 + model.last_ntts_share * floors.at_size(model.ntt_to_h_msm)
    if not math.isnan(floors.pinned_ntt_msm_h):
        rest_ms = floors.pinned_ntt_msm_h - floors.pinned_vectors_ms - model.h_msm_host_ms
        return max(rest_ms, model.least_pinned_share * floors.pinned_ntt_msm_h) / with_last_ntts, False
    by_card_ms = _by_card_rate_ms(floors, model)
    if math.isnan(floors.pageable_ntt_msm_h):
        return by_card_ms, True
    rest_ms = floors.pageable_ntt_msm_h - pageable_upload_ms(floors, hardware, model)
    by_rest_ms = (rest_ms - model.h_msm_host_ms - model.allocation_ms) / with_last_ntts
    by_rest_ms = float(np.clip(by_rest_ms / by_card_ms, *model.card_rate_bounds)) * by_card_ms
    blended_ms = by_rest_ms ** (1 - model.card_rate_weight) * by_card_ms**model.card_rate_weight
    return min(blended_ms, model.most_hidden_kernel_share * floors.pageable_ntt_msm_h / with_last_ntts), True


def pinned_phase_ms(vectors_ms: float, kernels: Kernels, model: Parameters) -> float:
    """Each vector's NTTs run while the next one crosses, so either the link or the kernels set the pace."""
    return max(vectors_ms + model.last_ntts_share * kernels.ntt, vectors_ms / _VECTORS + kernels.ntt)


def h_msm_phase_ms(calls: Columns, floors: Floors, kernels: Kernels, model: Parameters) -> Floats:
    """Without CUZK_NTT_H: how much of ntt_msm_h_ms is the H MSM. Its excess is upload only if pageable."""
    stream_ms = floors.pinned_upload_ms(floors.domain * G1_BYTES)
    host_ms = model.h_msm_host_ms + model.allocation_ms
    pageable_ms = (
        max(kernels.h_msm / model.h_msm_kernel_share, stream_ms * kernels.h_msm_is_link_bound) + host_ms
    )
    upload_ntt_ms = pinned_phase_ms(floors.pinned_vectors_ms, kernels, model)
    whole_ms, circuits = calls["ntt_msm_h_ms"], calls["circuits"]
    msm_ms = np.where(calls["pinned"] == 1, whole_ms - upload_ntt_ms * circuits, pageable_ms * circuits)
    return np.clip(np.round(msm_ms), 0, whole_ms)


def split_phases(calls: Columns, phases: Columns, kernels: Kernels, model: Parameters) -> dict[str, Split]:
    """`phases` holds the durations of upload_ntt, h_msm, batch_add and tail_msm."""
    circuits, nothing = calls["circuits"], np.zeros(len(calls["circuits"]))
    if kernels.fill_their_phases:
        return {phase: Split(duration_ms, nothing, nothing) for phase, duration_ms in phases.items()}
    ntt_phase_ms, msm_phase_ms = phases["upload_ntt"], phases["h_msm"]

    msm_ms = np.minimum(kernels.h_msm * circuits, msm_phase_ms)
    # Without CUZK_NTT_H the border between the two phases is itself an estimate, and moves with the kernels.
    undivided = ~known(calls["msm_invoke_ms"])
    overflow_ms = np.where(undivided, kernels.h_msm * circuits - msm_ms, 0)
    ntt_ms = np.minimum(kernels.ntt * circuits + overflow_ms, ntt_phase_ms)
    between_copies = np.where(calls["pinned"] == 1, 0, model.pageable_host_share * model.host_scale)
    vectors_ms = (ntt_phase_ms - ntt_ms) * (1 - between_copies)

    spare_ms = msm_phase_ms - msm_ms
    host_ms = np.minimum(
        (model.h_msm_host_ms + model.allocation_ms * undivided) * model.host_scale * circuits, spare_ms
    )
    first_points_ms = kernels.first_chunk * circuits + model.first_points_share * msm_ms / model.host_scale
    first_points_ms = np.minimum(first_points_ms, spare_ms)
    points_ms = spare_ms - host_ms if kernels.h_msm_is_link_bound else first_points_ms
    hidden_upload_ms = np.where(
        undivided & (calls["pinned"] != 1), np.maximum(spare_ms - points_ms - host_ms, 0), 0
    )

    batch_ms = np.minimum(kernels.batch_add * circuits, phases["batch_add"])
    waiting_ms = phases["batch_add"] - batch_ms
    batch_host_ms = (
        np.minimum(model.batch_add_host_ms * circuits, model.most_batch_add_host_share * waiting_ms)
        * model.host_scale
    )

    tail_ms = np.minimum(kernels.tail_msm * circuits, phases["tail_msm"])
    tail_upload_ms = (phases["tail_msm"] - tail_ms) * model.tail_upload_share / model.host_scale
    uploads, streams = kernels.wait_for_vectors, kernels.wait_for_points
    return {
        "upload_ntt": Split(ntt_ms, vectors_ms * uploads, nothing),
        "h_msm": Split(msm_ms, hidden_upload_ms * uploads, points_ms * streams),
        "batch_add": Split(batch_ms, nothing, np.maximum(waiting_ms - batch_host_ms, 0) * streams),
        "tail_msm": Split(or_zero(tail_ms), nothing, or_zero(tail_upload_ms) * streams),
    }
