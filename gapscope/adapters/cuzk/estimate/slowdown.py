"""Stretches of slower kernels, as on a card that is throttled or shared."""

import numpy as np

from gapscope.adapters.cuzk.estimate.floors import Floors
from gapscope.adapters.cuzk.estimate.kernels import Kernels
from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.util.arrays import Columns, Floats, known, quantile

_SLOW_CALLS = 3  # in a row, before the card counts as slower
_JITTERS = 3  # an excess of this many times the jitter may be the host's


def find_slowdown(calls: Columns, floors: Floors, kernels: Kernels, model: Parameters) -> Floats:
    """For each call, in order: its kernel time over that of the run's fastest calls.

    The H MSM is nearly all kernels, so it shows this best. Host work delays it too, but by a fixed few ms or
    for one call at a time, and a slower link shows in the batch additions as well.
    """
    circuits, stream = calls["circuits"], kernels.stream
    if not kernels.h_msm > 0 or kernels.hardware.is_cpu:
        return np.ones(len(circuits))
    # A slower card lengthens the batch additions too, so this overstates the link's part a little.
    slower_link = np.fmax(_lasting(calls["batch_add_ms"] / circuits) / max(floors.batch_add, 1), 1)
    link_ms = stream.wait_ms(np.full(len(circuits), kernels.h_msm), slower_link) - stream.wait_ms(
        kernels.h_msm
    )
    if known(calls["msm_invoke_ms"]).any():
        phase_ms, floor_ms, kernels_ms = calls["msm_invoke_ms"], floors.msm_invoke, kernels.h_msm
        noise_ms = model.h_msm_noise_ms
    else:  # only a pinned upload is steady enough to see past
        phase_ms = np.where(calls["pinned"] == 1, calls["ntt_msm_h_ms"], np.nan)
        floor_ms, kernels_ms = floors.pinned_ntt_msm_h, kernels.h_msm + model.last_ntts_share * kernels.ntt
        link_ms = link_ms + floors.pinned_vectors_ms * (slower_link - 1)
        noise_ms = model.ntt_msm_h_noise_ms
    excess_ms = _lasting(phase_ms / circuits) - floor_ms - link_ms
    is_slow = excess_ms > max(noise_ms, _JITTERS * floors.jitter)
    usual_ms = quantile(np.where(is_slow, np.nan, excess_ms), 0.5)  # the host's, which goes on meanwhile
    excess_ms = np.where(is_slow, excess_ms - np.fmax(usual_ms, 0), 0)
    # Kernels that the stream hid must first grow to fill their waits.
    hidden_ms = stream.wait_ms(kernels.h_msm) - stream.wait_ms(kernels.h_msm + excess_ms)
    return np.asarray(1 + (excess_ms + hidden_ms) / kernels_ms)


def _lasting(values: Floats) -> Floats:
    """Each value, lowered to the most that _SLOW_CALLS consecutive known ones around it all reach."""
    timed, width = known(values), _SLOW_CALLS
    count = np.count_nonzero(timed) - width + 1
    lasting = np.full(len(values), np.nan)
    if count > 0:
        present = values[timed]
        least = np.minimum.reduce([present[n : n + count] for n in range(width)])
        padded = np.pad(least, width - 1, mode="edge")
        lasting[timed] = np.maximum.reduce([padded[n : n + len(present)] for n in range(width)])
    return lasting
