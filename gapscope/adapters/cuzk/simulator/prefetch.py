"""Prefetching: the batch additions' points cross while the NTTs and the H MSM leave the link idle.

    link    [a b c]..[H]....[H]....[H]....      the dots take batch points, from when prep is done
    card       [NTTs][H MSM              ][batch add: its kernels, or what is left of its points]

The replay gets the batch additions at their full length, and takes off what each call finds time for.
"""

import numpy as np

from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.adapters.cuzk.estimate.phases import SPLIT_PHASES, Group
from gapscope.adapters.cuzk.simulator.block import Block
from gapscope.adapters.cuzk.stitch.circuits import G1_BYTES
from gapscope.util.arrays import Columns, Floats, or_zero


def hidden_ms(
    ntt_idle_ms: float, h_idle_ms: float, edges_ms: tuple[float, float, float], prep_end_ms: float
) -> float:
    """The link's idle time after prep's end. The edges are the upload's start, and the H MSM's two."""
    phases = zip((ntt_idle_ms, h_idle_ms), edges_ms, edges_ms[1:], strict=False)
    return sum(
        idle_ms * (end_ms - max(start_ms, prep_end_ms)) / (end_ms - start_ms)
        for idle_ms, start_ms, end_ms in phases
        if end_ms > start_ms and end_ms > prep_end_ms
    )


def undo_logged_prefetch(work_ms: Columns, block: Block) -> None:
    """Give the batch additions back what the log's own prefetching hid."""
    edges = np.column_stack([block.spans["upload_ntt"][0], *block.spans["h_msm"], block.spans["prep"][1]])
    for group in block.groups:
        rows = group.rows
        calls = np.column_stack([*_idle_link_ms(work_ms, group, 1), or_zero(edges[rows])]).tolist()
        spare_ms = np.array([hidden_ms(ntt, h, (a, b, c), prep) for ntt, h, a, b, c, prep in calls])
        missing_ms = np.maximum(_stream_ms(group)[1] - work_ms["batch_add"][rows], 0)
        work_ms["batch_add"][rows] += np.minimum(spare_ms, missing_ms)


def prefetch_columns(
    work_ms: Columns, block: Block, parameters: list[Parameters], h2d_gbps: float | None
) -> Columns:
    """For each call, the link's idle time in the two phases, and the most that it can hide."""
    columns = {name: np.zeros(len(block.calls)) for name in ("ntt_idle_link", "h_idle_link", "most_hidden")}
    columns["h_msm"] = work_ms["h_msm"].copy()
    for group, assumed in zip(block.groups, parameters, strict=True):
        rows, slower = group.rows, group.floors.link_gbps / (h2d_gbps or group.floors.link_gbps)
        if group.hardware.prefetches:  # the logged H MSM already holds the additions' kernels
            columns["most_hidden"][rows] = work_ms["batch_add"][rows]
        else:
            own_ms = {phase: work_ms[phase][rows] for phase in SPLIT_PHASES}
            splits = group.split(own_ms, assumed)
            columns["most_hidden"][rows] = splits["batch_add"].h2d_points
            # The first points of H arrive during the NTTs, but a link that cannot keep up stays the limit.
            floor_ms = np.minimum(own_ms["h_msm"], _stream_ms(group)[0] * slower)
            columns["h_msm"][rows] = np.maximum(own_ms["h_msm"] - splits["h_msm"].h2d_points, floor_ms)
        idle_ms = _idle_link_ms(work_ms | columns, group, slower)
        columns["ntt_idle_link"][rows], columns["h_idle_link"][rows] = idle_ms
    return columns


def _stream_ms(group: Group) -> tuple[Floats, Floats]:
    """The link's time for the H points, which are the last to be made resident, and for the others."""
    floors, circuits = group.floors, group.inputs["circuits"]
    size = floors.srs_bytes * group.hardware.streamed_share
    h_size = min(floors.domain * G1_BYTES, size)
    return floors.pinned_upload_ms(h_size) * circuits, floors.pinned_upload_ms(size - h_size) * circuits


def _idle_link_ms(work_ms: Columns, group: Group, slower: float) -> tuple[Floats, Floats]:
    vectors_ms = group.floors.pinned_vectors_ms * group.inputs["circuits"] * slower
    ntt_ms = work_ms["upload_ntt"][group.rows] - vectors_ms  # below zero where vectors are uploaded ahead
    h_ms = work_ms["h_msm"][group.rows] - _stream_ms(group)[0] * slower + np.minimum(ntt_ms, 0)
    return or_zero(np.maximum(ntt_ms, 0)), or_zero(np.maximum(h_ms, 0))
