"""What a change does to the work in each call. How calls then fit together is the pipeline's business."""

import numpy as np

from gapscope.adapters.cuzk.estimate import kernels as model
from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.adapters.cuzk.estimate.phases import SPLIT_PHASES, Group
from gapscope.adapters.cuzk.simulator.block import Block
from gapscope.adapters.cuzk.simulator.contention import scarcity
from gapscope.adapters.cuzk.simulator.prefetch import prefetch_columns, undo_logged_prefetch
from gapscope.model.change import PHASE_STEPS, Change
from gapscope.util.arrays import Columns, Floats, Mask, first_known, floats, known, or_zero, quantile

_ENOUGH_PINNED_CALLS = 3


def change_work(work_ms: Columns, block: Block, change: Change, parameters: list[Parameters]) -> Columns:
    """`parameters` has an entry for each of the block's groups."""
    work_ms = {step: values_ms.copy() for step, values_ms in work_ms.items()}
    prefetched = any(group.hardware.prefetches for group in block.groups)
    prefetches = (prefetched or change.prefetch_srs) and not change.resident_srs
    if prefetched and prefetches:
        undo_logged_prefetch(work_ms, block)
    for group, assumed in zip(block.groups, parameters, strict=True):
        if change.pinned or change.resident_srs or change.h2d_gbps:
            own_ms = {phase: work_ms[phase][group.rows] for phase in SPLIT_PHASES}
            if change.pinned:
                _pin(own_ms, group, block.pinnable[group.rows], assumed)
            pageable = block.pageable & ~(block.pinnable & change.pinned)
            _change_link(own_ms, group, pageable[group.rows], change, assumed)
            for phase, values_ms in own_ms.items():
                work_ms[phase][group.rows] = values_ms
    if change.pinned:  # a pool is pinned once, where the prestage dialect pins on the way to the lock
        work_ms["pre_lock"][known(floats(block.calls, "prestage_setup_seq"))] = 0
    if change.split_finalize:
        work_ms["rejoin"] = np.maximum(work_ms["rejoin"] - work_ms["finish"], 0)
    for phase, factor in change.faster:
        for step in PHASE_STEPS[phase]:
            work_ms[step] /= factor
    if prefetches:
        work_ms |= prefetch_columns(work_ms, block, parameters, change.h2d_gbps)
    return work_ms


def on_other_cpus(work_ms: Columns, block: Block, before: float, after: float, threads: float) -> Columns:
    """b_g2 and the tail MSM's bucket sums spread over a pool of at most `threads`, the sums only so far."""
    before, after = min(before, threads), min(after, threads)
    kernels_ms = work_ms["tail_msm"].copy()
    for group in block.groups:
        own_ms = group.kernels().tail_msm * group.inputs["circuits"]
        kernels_ms[group.rows] = np.fmin(kernels_ms[group.rows], own_ms)
    sums_ms = (work_ms["tail_msm"] - kernels_ms) * scarcity(after) / scarcity(before)
    b_g2_ms = {step: work_ms[step] * before / after for step in PHASE_STEPS["b_g2"]}
    return work_ms | b_g2_ms | {"tail_msm": kernels_ms + sums_ms}


def warm_and_cold_ms(work_ms: Columns, block: Block, parameters: list[Parameters]) -> tuple[Floats, Floats]:
    """Each partition's upload and NTT, had it been synthesised after the daemon's cold start, and in it."""
    warm_ms, cold_ms = work_ms["upload_ntt"].copy(), work_ms["upload_ntt"].copy()
    usual_ms = quantile(cold_ms[block.cold], 0.5)
    for group, assumed in zip(block.groups, parameters, strict=True):
        own_ms, cold = {phase: work_ms[phase][group.rows] for phase in SPLIT_PHASES}, block.cold[group.rows]
        pageable_ms = first_known(np.array(quantile(own_ms["upload_ntt"][cold], 0.5)), usual_ms)
        cold_ms[group.rows] = np.where(block.pageable[group.rows], own_ms["upload_ntt"], pageable_ms)
        _pin(own_ms, group, cold, assumed)
        warm_ms[group.rows] = own_ms["upload_ntt"]
    return warm_ms, np.fmax(cold_ms, warm_ms)


def _change_link(work_ms: Columns, group: Group, pageable: Mask, change: Change, assumed: Parameters) -> None:
    kernels, circuits = group.kernels(assumed), group.inputs["circuits"]
    splits = model.split_phases(
        group.inputs | {"pinned": np.where(pageable, 0.0, 1.0)}, work_ms, kernels, assumed
    )
    if change.h2d_gbps:
        slower = group.floors.link_gbps / change.h2d_gbps
        vectors_ms = group.floors.pinned_vectors_ms
        pinned_ms = [model.pinned_phase_ms(vectors_ms * factor, kernels, assumed) for factor in (1, slower)]
        added_ms = circuits * np.where(pageable, vectors_ms * (slower - 1), pinned_ms[1] - pinned_ms[0])
        work_ms["upload_ntt"] = np.maximum(work_ms["upload_ntt"] + added_ms, splits["upload_ntt"].compute)
        if not change.resident_srs:
            _stream_points(work_ms, splits, group, slower)
    if change.resident_srs:
        for phase in ("h_msm", "batch_add"):
            work_ms[phase] = work_ms[phase] - splits[phase].h2d_points


def _pin(work_ms: Columns, group: Group, pinning: Mask, assumed: Parameters) -> None:
    kernels, circuits = group.kernels(assumed), group.inputs["circuits"]
    pinned = group.inputs["pinned"] == 1
    if np.count_nonzero(pinned) >= _ENOUGH_PINNED_CALLS:
        pinned_ms = quantile((work_ms["upload_ntt"] / circuits)[pinned], 0.5)
    else:
        pinned_ms = model.pinned_phase_ms(group.floors.pinned_vectors_ms, kernels, assumed)
    work_ms["upload_ntt"][pinning] = np.fmin(pinned_ms * circuits, work_ms["upload_ntt"])[pinning]
    if group.kernels().h_msm > 0:  # without CUZK_NTT_H, what the upload leaves is itself an estimate
        hidden = pinning & np.isnan(group.inputs["msm_invoke_ms"])
        work_ms["h_msm"][hidden] *= kernels.h_msm / group.kernels().h_msm


def _stream_points(work_ms: Columns, splits: dict[str, model.Split], group: Group, slower: float) -> None:
    """A phase that streams points takes the longer of its kernels and its stream, plus the host's part."""
    h_points_ms = group.floors.h_points_ms * group.inputs["circuits"]
    for phase in ("h_msm", "batch_add"):
        compute_ms, _, waiting_ms = splits[phase]
        device_ms: Floats = compute_ms + waiting_ms
        stream_ms = np.minimum(h_points_ms, device_ms) if phase == "h_msm" else device_ms
        first_chunk_ms = np.minimum(waiting_ms, group.hardware.parameters.unhidden_stream_share * stream_ms)
        now_ms, then_ms = (np.maximum(compute_ms + first_chunk_ms * k, stream_ms * k) for k in (1, slower))
        work_ms[phase] = work_ms[phase] + or_zero(then_ms - now_ms)
