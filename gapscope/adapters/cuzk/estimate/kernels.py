"""The estimate: how a measured phase splits into kernels, uploads and host work.

A circuit's kernel time is read off the run's fastest calls, and scaled where the card slowed down. Whatever a
phase takes beyond it is upload or host work.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapscope.adapters.cuzk.estimate.floors import Floors
from gapscope.adapters.cuzk.estimate.h_msm import VECTORS, Stream, h_msm_kernels_ms, pinned_upload_ntt_ms
from gapscope.adapters.cuzk.estimate.hardware import Hardware
from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.util.arrays import Columns, Floats, known, or_zero

_MOST_RATIO_FACTOR = 2.0  # assumed: NTTs further than this from their ratio to the H MSM were not timed alone


class Split(NamedTuple):
    """Per call. The rest of the phase is host work."""

    compute: Floats
    h2d_vectors: Floats
    h2d_points: Floats


@dataclass(frozen=True)
class Kernels:
    """Kernel time for one circuit on the run's fastest calls, in ms."""

    ntt: float
    h_msm: float
    batch_add: float
    tail_msm: float
    stream: Stream
    h_msm_is_link_bound: bool
    hardware: Hardware


def find_kernels(floors: Floors, hardware: Hardware, model: Parameters) -> Kernels:
    stream = Stream.of(floors, hardware, model)
    h_msm_ms = h_msm_kernels_ms(floors, stream, hardware, model)
    batch_add_ms = floors.at_size(model.batch_add_to_h_msm) * h_msm_ms * model.small_kernels_scale
    if not hardware.streamed_share and floors.batch_add >= 0:  # with no upload, a phase shows its kernels
        batch_add_ms = floors.batch_add * model.timed_kernels_scale
    return Kernels(
        ntt=_ntt_kernels_ms(floors, h_msm_ms, hardware, model),
        h_msm=h_msm_ms,
        batch_add=batch_add_ms,
        tail_msm=_tail_kernels_ms(floors, model) * model.tail_scale,
        stream=stream,
        h_msm_is_link_bound=stream.sets_pace(h_msm_ms),
        hardware=hardware,
    )


def _tail_kernels_ms(floors: Floors, model: Parameters) -> float:
    """A tail that waited for cores says little of its kernels, so their usual time counts too."""
    most_ms = model.tail_kernel_share * floors.tail_msm
    if model.tail_slowdown == 1:
        return most_ms
    by_phase_ms = model.tail_kernel_share * floors.usual_lone_tail_msm
    disturbed_ms = min(math.sqrt(by_phase_ms * floors.at_size(model.usual_tail_kernels_ms)), most_ms)
    return float(disturbed_ms**floors.tail_disturbed_share * most_ms ** (1 - floors.tail_disturbed_share))


def _ntt_kernels_ms(floors: Floors, h_msm_ms: float, hardware: Hardware, model: Parameters) -> float:
    if not hardware.uploads_under_lock and floors.ntt >= 0:
        return floors.ntt * model.timed_kernels_scale
    by_ratio_ms = floors.at_size(model.ntt_to_h_msm) * h_msm_ms
    timed_ms = floors.last_ntts / model.last_ntts_share
    if by_ratio_ms / _MOST_RATIO_FACTOR < timed_ms < by_ratio_ms * _MOST_RATIO_FACTOR:
        return timed_ms * model.timed_kernels_scale
    ntt_ms = by_ratio_ms * model.small_kernels_scale
    if math.isnan(floors.pinned_ntt):
        return ntt_ms
    # The NTTs must fit in a pinned phase after its first vector, and fill what its last one leaves.
    vectors_ms, phase_ms = floors.pinned_vectors_ms, floors.pinned_ntt
    most_ms = phase_ms - min(vectors_ms / model.link_tolerance, phase_ms) / VECTORS
    least_ms = (phase_ms - vectors_ms * model.link_tolerance) / model.last_ntts_share
    least_ms = min(least_ms, phase_ms - vectors_ms * model.link_tolerance / VECTORS) if least_ms > 0 else 0
    return min(max(ntt_ms, min(least_ms, _MOST_RATIO_FACTOR * ntt_ms)), most_ms)


def pinned_phase_ms(vectors_ms: float, kernels: Kernels, model: Parameters) -> float:
    return float(pinned_upload_ntt_ms(vectors_ms, kernels.ntt, model))


def h_msm_phase_ms(calls: Columns, floors: Floors, kernels: Kernels, model: Parameters) -> Floats:
    """Without CUZK_NTT_H: how much of ntt_msm_h_ms is the H MSM. Its excess is upload only if pageable."""
    host_ms = model.h_msm_host_ms + model.allocation_ms
    pageable_ms = kernels.h_msm + kernels.stream.wait_ms(kernels.h_msm) + host_ms
    upload_ntt_ms = pinned_phase_ms(floors.pinned_vectors_ms, kernels, model)
    whole_ms, circuits = calls["ntt_msm_h_ms"], calls["circuits"]
    msm_ms = np.where(calls["pinned"] == 1, whole_ms - upload_ntt_ms * circuits, pageable_ms * circuits)
    return np.clip(np.round(msm_ms), 0, whole_ms)


def split_phases(calls: Columns, phases: Columns, kernels: Kernels, model: Parameters) -> dict[str, Split]:
    """`phases` holds the durations of upload_ntt, h_msm, batch_add and tail_msm."""
    circuits, nothing = calls["circuits"], np.zeros(len(calls["circuits"]))
    if kernels.hardware.is_cpu:  # there a phase is nothing but its computation
        return {phase: Split(duration_ms, nothing, nothing) for phase, duration_ms in phases.items()}
    ntt_phase_ms, msm_phase_ms = phases["upload_ntt"], phases["h_msm"]
    slowdown, pinned = 1 + (calls["slowdown"] - 1) * model.slowdown_scale, calls["pinned"] == 1
    work = circuits * slowdown

    msm_ms = np.minimum(kernels.h_msm * work, msm_phase_ms)
    # Without CUZK_NTT_H the border between the two phases is itself an estimate, and moves with the kernels.
    undivided = ~known(calls["msm_invoke_ms"])
    overflow_ms = np.where(undivided, kernels.h_msm * work - msm_ms, 0)
    ntt_ms = np.minimum(kernels.ntt * work + overflow_ms, ntt_phase_ms)
    between_copies_ms = np.where(pinned, 0, model.pageable_host_ms * model.host_scale * circuits)
    vectors_ms = np.maximum(ntt_phase_ms - ntt_ms - between_copies_ms, 0)

    spare_ms = msm_phase_ms - msm_ms
    host_ms = np.minimum(
        (model.h_msm_host_ms + model.allocation_ms * undivided) * model.host_scale * circuits, spare_ms
    )
    points_ms = np.minimum(kernels.stream.wait_ms(kernels.h_msm * slowdown) * circuits, spare_ms)
    if kernels.h_msm_is_link_bound:  # the link's ups and downs then show in this phase
        points_ms = spare_ms - host_ms
    hidden_upload_ms = np.where(undivided & ~pinned, np.maximum(spare_ms - points_ms - host_ms, 0), 0)

    tail_ms = or_zero(np.minimum(kernels.tail_msm * work, phases["tail_msm"]))
    tail_rest_ms = or_zero(phases["tail_msm"] - tail_ms)
    # The longer the kernels wait for the host, the fewer of their uploads they hide.
    tail_upload_ms = np.minimum(
        model.tail_upload_share / model.host_scale * np.sqrt(tail_ms * tail_rest_ms), tail_rest_ms
    )

    # These short kernels escape time slicing, so a slowdown is not applied to them.
    batch_ms = np.minimum(kernels.batch_add * circuits, phases["batch_add"])
    # The same threads sum the buckets of both phases, so a slow tail tells of a slow or busy host.
    batch_host_ms = model.batch_add_host_ms * circuits + model.batch_add_host_to_tail * tail_rest_ms
    batch_points_ms = np.maximum(phases["batch_add"] - batch_ms - batch_host_ms * model.host_scale, 0)

    uploads, streams = kernels.hardware.uploads_under_lock, kernels.hardware.streamed_share > 0
    return {
        "upload_ntt": Split(ntt_ms, vectors_ms * uploads, nothing),
        "h_msm": Split(msm_ms, hidden_upload_ms * uploads, points_ms * streams),
        "batch_add": Split(batch_ms, nothing, batch_points_ms * streams),
        "tail_msm": Split(tail_ms, nothing, tail_upload_ms * streams),
    }
