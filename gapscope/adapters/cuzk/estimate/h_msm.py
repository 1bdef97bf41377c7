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
from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.util.arrays import Floats

Ms = TypeVar("Ms", float, Floats)


@dataclass(frozen=True)
class Stream:
    """One circuit's H points. The shares are of all the H MSM's kernels."""

    ms: float
    chunks: float
    early_share: float  # runs beside the first chunk
    late_share: float  # runs after the last

    @classmethod
    def of(cls, floors: Floors, hardware: Hardware, model: Parameters) -> "Stream":
        chunks = max(model.least_h_chunks, floors.domain / model.most_chunk_points)
        sort_share = model.digit_sort_share
        return cls(
            floors.h_points_ms * hardware.streamed_share,
            chunks,
            sort_share / chunks,
            (1 - sort_share) / chunks,
        )

    def wait_ms(self, kernels_ms: Ms, slower: Ms | float = 1.0) -> Floats:
        """How long the kernels stand still for their points, on a link that is `slower` times as slow."""
        stream_ms = self.ms * slower
        first_ms = stream_ms / self.chunks - self.early_share * kernels_ms
        return np.asarray(np.maximum(np.maximum(first_ms, stream_ms - (1 - self.late_share) * kernels_ms), 0))


def h_msm_kernels_ms(floors: Floors, stream: Stream, hardware: Hardware, model: Parameters) -> float:
    by_card_ms = floors.h_msm_by_card_rate_ms(model)
    # Without CUZK_NTT_H, ntt_msm_h_ms = upload + the NTTs that follow it + H MSM + host work.
    ntts_share = model.last_ntts_share * floors.at_size(model.ntt_to_h_msm)
    if not math.isnan(floors.msm_invoke):
        rest_ms, ntts_share = floors.msm_invoke - model.h_msm_host_ms, 0.0
        device_ms = max(rest_ms, model.least_device_share * floors.msm_invoke)
    elif not math.isnan(floors.pinned_ntt_msm_h):
        rest_ms = floors.pinned_ntt_msm_h - floors.pinned_vectors_ms - model.h_msm_host_ms
        device_ms = max(rest_ms, model.least_pinned_share * floors.pinned_ntt_msm_h)
    elif math.isnan(floors.pageable_ntt_msm_h):
        return by_card_ms * model.hidden_h_msm_scale
    else:
        return (
            _behind_pageable_upload_ms(floors, stream, ntts_share, hardware, model) * model.hidden_h_msm_scale
        )
    return min(
        _after_first_chunk_ms(device_ms, stream, ntts_share, model) * model.h_msm_scale,
        _behind_stream_ms(device_ms, stream, ntts_share, floors, model),
    )


def _after_first_chunk_ms(device_ms: float, stream: Stream, ntts_share: float, model: Parameters) -> float:
    """The kernels, if they set the pace. They can take no longer."""
    first_ms = min(stream.ms / stream.chunks, model.most_first_chunk_share * device_ms)
    kernels_ms = min(
        (device_ms - first_ms) / (1 + ntts_share - stream.early_share), device_ms / (1 + ntts_share)
    )
    return model.h_msm_kernel_share * kernels_ms


def _behind_stream_ms(
    device_ms: float, stream: Stream, ntts_share: float, floors: Floors, model: Parameters
) -> float:
    """The kernels, if the link sets the pace: three clues, each weighted by how well it is known.

    What follows the stream is the best clue on a middling link, and the worst on a very slow one.
    """
    if stream.ms <= model.least_hiding_share * device_ms:
        return math.inf
    late_share = stream.late_share + ntts_share
    by_card_ms = floors.h_msm_by_card_rate_ms(model)
    by_ntts_ms = floors.last_ntts / model.last_ntts_share / floors.at_size(model.ntt_to_h_msm)
    clues = [
        (max(device_ms - stream.ms, 0) / late_share, model.stream_error * stream.ms / late_share),
        (by_card_ms, model.card_rate_error * by_card_ms),
        *([(by_ntts_ms, model.ntt_ratio_error * by_ntts_ms)] if by_ntts_ms > 0 else []),
    ]
    weight = sum(error_ms**-2 for _, error_ms in clues)
    kernels_ms = sum(ms * error_ms**-2 for ms, error_ms in clues) / weight
    doubt = min(weight**-0.5 / kernels_ms / Parameters.card_rate_error, 1)
    return float(kernels_ms * model.hidden_h_msm_scale**doubt)


def _behind_pageable_upload_ms(
    floors: Floors, stream: Stream, ntts_share: float, hardware: Hardware, model: Parameters
) -> float:
    """Neither the host's staging rate nor the card's is known, so both have a say."""
    by_card_ms = floors.h_msm_by_card_rate_ms(model)
    rest_ms = floors.pageable_ntt_msm_h - pageable_upload_ms(floors, hardware, model)
    rest_ms -= model.h_msm_host_ms + model.allocation_ms + float(stream.wait_ms(by_card_ms))
    by_rest_ms = float(np.clip(rest_ms / (1 + ntts_share) / by_card_ms, *model.card_rate_bounds)) * by_card_ms
    blended_ms = by_rest_ms ** (1 - model.card_rate_weight) * by_card_ms**model.card_rate_weight
    return min(blended_ms, model.most_hidden_kernel_share * floors.pageable_ntt_msm_h / (1 + ntts_share))
