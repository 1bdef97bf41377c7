"""Choosing which of a long log's calls to replay."""

from typing import NamedTuple

import numpy as np

from gapscope.adapters.cuzk.estimate.phases import Phases
from gapscope.adapters.cuzk.simulator.block import Block, read_block
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.analysis import Analysis
from gapscope.util.arrays import Floats, first_known, floats, known
from gapscope.util.errors import GapscopeError
from gapscope.util.intervals import most_at_once
from gapscope.util.text import counted, percent

LEAST_CALLS = 4
_LEAST_TIMED_SHARE = 0.7
_PROBED_CALLS = 2000
_LEAST_MEASURED_PER_LEAD_IN = 4
_MOST_BLOCKS = 16


class Cut(NamedTuple):
    """Consecutive calls. Those before `first` only fill the pipeline, and their time does not count."""

    lead_in: int
    first: int
    end: int
    weight: float  # the share of the selection's time that it stands for


def read_blocks(
    analysis: Analysis, stitched: StitchedRun, phases: Phases, most_calls: int
) -> tuple[list[Block], int]:
    """The blocks to replay, and how many calls they stand for."""
    if not stitched.setup.has_clock or not stitched.setup.has_queue:
        raise GapscopeError(
            "this log is too thin to replay: without TIMELINE's SYNTH and GPU lines, nothing says when "
            "partitions were made or taken. Capture the daemon's whole stderr, unfiltered."
        )
    end_at_ms = floats(stitched.calls, "end_at_ms")
    rows = np.flatnonzero(
        (end_at_ms >= floats(stitched.calls, "start_at_ms")) & known(floats(stitched.calls, "gpu"))
    )
    chosen = np.flatnonzero(analysis.window.chosen.to_numpy()[rows])
    if len(chosen) < LEAST_CALLS or not analysis.seconds_per_proof:
        raise GapscopeError(
            f"this log is too thin to replay: {counted(len(chosen), 'call')} ran from start to end, and a "
            f"pipeline shows only in {LEAST_CALLS} or more. Capture a longer run, or widen the selection."
        )
    first, end = int(chosen[0]), int(chosen[-1]) + 1
    if first == 0 and stitched.calls["synth_start_at_ms"][int(rows[0])] is None:
        # The log begins in mid-flight, and its first calls waited for others that it does not show.
        first = min((stitched.setup.workers_per_gpu or 1) * len(stitched.setup.gpus), end - LEAST_CALLS)
    probed = stitched.calls[rows[max((first + end - _PROBED_CALLS) // 2, 0) :][:_PROBED_CALLS]]
    in_flight = most_at_once(
        first_known(floats(probed, "synth_start_at_ms"), floats(probed, "start_at_ms")),
        floats(probed, "end_at_ms"),
    )
    blocks = [
        read_block(stitched, phases, rows[cut.first - cut.lead_in : cut.end], cut.lead_in, cut.weight)
        for cut in choose_cuts(end_at_ms[rows], first, end, in_flight, most_calls)
    ]
    timed_share = np.mean(np.concatenate([known(floats(each.calls, "gpu_total_ms")) for each in blocks]))
    if timed_share < _LEAST_TIMED_SHARE or not all(each.window_ms(each.at) > 0 for each in blocks):
        raise GapscopeError(
            f"this log is too thin to replay: {percent(float(timed_share))} of its calls have their "
            "CUZK_TIMING phases and take measurable time. Capture the daemon's whole stderr, unfiltered."
        )
    return blocks, end - first


def choose_cuts(end_at_ms: Floats, first: int, end: int, in_flight: int, most_calls: int) -> list[Cut]:
    """The whole selection if it fits. Otherwise equal blocks, from the quickest to the slowest.

    The blocks are ranked by how long they took, and taken at equal steps of their summed time. So a slow
    hour or a pause is sampled in proportion to the time that it cost.
    """
    if end - first <= most_calls:
        return [Cut(min(first, in_flight), first, end, 1.0)]
    lead_in = min(in_flight, most_calls // 3)
    count = min(max(most_calls // ((1 + _LEAST_MEASURED_PER_LEAD_IN) * lead_in), 1), _MOST_BLOCKS)
    length = most_calls // count - lead_in
    edges = np.arange(max(first, lead_in), end + 1, length)
    took_ms = np.diff(np.maximum.accumulate(end_at_ms)[edges - 1])
    ranked = np.argsort(took_ms, kind="stable")
    summed_ms = np.cumsum(took_ms[ranked])
    picks = ranked[np.searchsorted(summed_ms, (np.arange(count) + 0.5) / count * summed_ms[-1])]
    blocks, times_picked = np.unique(picks, return_counts=True)
    return [
        Cut(lead_in, int(edges[block]), int(edges[block + 1]), int(times) / count)
        for block, times in zip(blocks, times_picked, strict=True)
    ]
