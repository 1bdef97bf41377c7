"""The H MSM, whose points cross the link in chunks while the kernels of the chunk before run.

                a fast link                         a slow link
    points      [1][2][3][4]                        [  1  ][  2  ][  3  ][  4  ]
    kernels        [ 1 ][ 2 ][ 3 ][ 4 ]                    [ 1 ]  [ 2 ]  [ 3 ]  [ 4 ]

On a fast link the phase is the first chunk and then all the kernels. On a slow one it is the whole stream and
then the last chunk's kernels, so it says little about how long the kernels take.
"""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from gapscope.adapters.cuzk.estimate.floors import Floors, pageable_upload_ms
from gapscope.adapters.cuzk.estimate.hardware import Hardware
from gapscope.adapters.cuzk.estimate.parameters import Parameters, Ranges
from gapscope.util.arrays import Floats

Ms = TypeVar("Ms", float, Floats)

VECTORS = 3  # a, b and c
_SHARES = np.linspace(0, 1, 1001)[1:]  # of a phase, that its kernels may take


@dataclass(frozen=True)
class Stream:
    """One circuit's H points."""

    ms: float
    chunks: float
    sort_ms: float  # of each chunk's kernels, those that need none of its points

    @classmethod
    def of(cls, floors: Floors, hardware: Hardware, model: Parameters) -> "Stream":
        chunks = max(model.least_h_chunks, floors.domain / model.most_chunk_points)
        sort_ms = model.digit_sort_ns_per_point * floors.domain / chunks / 1e6
        return cls(floors.h_points_ms * hardware.streamed_share, chunks, sort_ms)

    def sets_pace(self, kernels_ms: float) -> bool:
        return self.ms > kernels_ms

    def wait_ms(self, kernels_ms: Ms, slower: Ms | float = 1.0) -> Floats:
        """How long the kernels stand still for their points, on a link that is `slower` times as slow."""
        stream_ms = self.ms * slower
        later_ms = np.maximum(stream_ms - kernels_ms, 0) * (1 - 1 / self.chunks)
        return np.asarray(np.maximum(stream_ms / self.chunks + later_ms - self.sort_ms, 0))


def pinned_upload_ntt_ms(vectors_ms: float, ntt_ms: Ms, model: Parameters) -> Floats:
    """Each vector's NTTs run while the next one crosses, so either the link or the kernels set the pace."""
    return np.asarray(np.maximum(vectors_ms + model.last_ntts_share * ntt_ms, vectors_ms / VECTORS + ntt_ms))


def h_msm_kernels_ms(floors: Floors, stream: Stream, hardware: Hardware, model: Parameters) -> float:
    """Of all possible times, the one that best fits the log and the card's rate.

    The doubt spans those that fit nearly as well: slight where the log times the kernels, and wide where an
    upload hides them.
    """
    by_card_ms = floors.h_msm_by_card_rate_ms(model)
    kernels_ms, misses = _fit_to_phase(floors, stream, hardware, model)
    if not len(kernels_ms):
        return by_card_ms * math.pow(model.hidden_h_msm_scale, hardware.card_doubt)
    logs = np.log(kernels_ms)
    card_error = Ranges.error(Ranges.card_rate) * hardware.card_doubt
    squares = misses**2 + ((logs - math.log(by_card_ms)) / card_error) ** 2
    if floors.last_ntts > 0:
        by_ntts_ms = floors.last_ntts / model.last_ntts_share / floors.at_size(model.ntt_to_h_msm)
        squares += ((logs - math.log(by_ntts_ms)) / Ranges.error(Ranges.small_kernels)) ** 2
    best_ms = kernels_ms[squares.argmin()]
    fitting_ms = kernels_ms[squares <= squares.min() + Ranges.range_errors**2]
    side = int(model.hidden_h_msm_scale > 1)
    doubt = math.log(fitting_ms[-side] / best_ms) / math.log(Ranges.card_rate[side])
    return float(best_ms * model.hidden_h_msm_scale**doubt * model.timed_kernels_scale)


def _fit_to_phase(
    floors: Floors, stream: Stream, hardware: Hardware, model: Parameters
) -> tuple[Floats, Floats]:
    """The kernel times that the phase has room for, and by how many standard errors each misses it."""
    timed = (floors.msm_invoke, floors.pinned_ntt_msm_h, floors.pageable_ntt_msm_h)
    phase_ms = next((ms for ms in timed if ms >= 0), None)
    if phase_ms is None:
        return np.empty(0), np.empty(0)
    kernels_ms = max(phase_ms, 1e-3) * _SHARES
    rest_ms = phase_ms - kernels_ms - stream.wait_ms(kernels_ms) - model.h_msm_host_ms
    # Without CUZK_NTT_H the phase also holds the upload, and the NTTs that it does not hide.
    ntt_ms, link_ms = floors.at_size(model.ntt_to_h_msm) * kernels_ms, stream.ms
    if not floors.msm_invoke >= 0 and not floors.pinned_ntt_msm_h >= 0:
        rest_ms -= model.last_ntts_share * ntt_ms + model.allocation_ms
        usual_ms = pageable_upload_ms(floors, hardware, model)
        if hardware.profile:
            error = model.staging_error * Ranges.profiled_doubt
        else:
            error = model.staging_error * (1 - floors.pinned_vectors_ms / usual_ms)
        error = max(error, model.link_error)
        # Kernels do not swing. Uploads that swing by more than hosts differ are held up, the fastest too.
        slower_error = max(error, math.log1p(floors.pageable_swing / usual_ms))
        misses = np.log(np.maximum(rest_ms, 1e-3) / usual_ms)
        return kernels_ms, misses / np.where(misses > 0, slower_error, error)
    if not floors.msm_invoke >= 0:
        rest_ms -= pinned_upload_ntt_ms(floors.pinned_vectors_ms, ntt_ms, model)
        link_ms += floors.pinned_vectors_ms
    # A host that delays calls unevenly has probably delayed the fastest one too.
    host_ms = math.hypot(model.h_msm_host_ms, min(floors.jitter, model.h_msm_noise_ms)) / Ranges.range_errors
    # Copies that would not fit in their phase show that the link's rate is off by at least that much.
    link_error_ms = max(model.link_error * link_ms, link_ms - phase_ms)
    return kernels_ms, rest_ms / math.hypot(host_ms, link_error_ms, kernels_ms[0])
