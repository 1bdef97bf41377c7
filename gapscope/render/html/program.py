"""The data of the report on a trace with no log."""

from typing import Any

import numpy as np

from gapscope.analysis import Analysis
from gapscope.analysis.gaps import SHORTEST_GAP_MS, longest
from gapscope.render.html.excerpt import Excerpt
from gapscope.render.html.explorer import explorer_data
from gapscope.render.html.tables import PartitionTable, gap_lists
from gapscope.render.slices import slice_causes
from gapscope.util.arrays import floats
from gapscope.util.intervals import Intervals

_MOST_STRETCHES = 18_000  # that the timeline holds in full
_MOST_GAPS = 2400
_PIECES_A_STEP = 8  # of the timeline: what a call is to a log's


def program_data(analysis: Analysis) -> dict[str, Any]:
    excerpt, gaps = Excerpt(analysis.calls, _held_in_full(analysis), None), gap_lists(analysis)
    explorer = explorer_data(
        analysis, excerpt, slice_causes(analysis), PartitionTable([], [], set(), {}, []), gaps
    )
    steps = len(analysis.stretches) / len(analysis.used_gpus) / _PIECES_A_STEP
    explorer["timeline"] |= {"calls_a_gpu": max(steps, 1), "most_calls": _MOST_GAPS / _PIECES_A_STEP}
    return {"SHORTEST_GAP_MS": SHORTEST_GAP_MS, "excerpt": excerpt, "gaps": gaps, "explorer": explorer}


def _held_in_full(analysis: Analysis) -> Intervals | None:
    """Of a long trace, its start and the time around its longest gaps."""
    if len(analysis.stretches) <= _MOST_STRETCHES and len(analysis.gaps) <= _MOST_GAPS:
        return None
    start_ms = np.sort(floats(analysis.stretches, "start_at_ms"))
    rows = np.searchsorted(
        start_ms, np.append(start_ms[0], floats(longest(analysis.gaps, 10), "start_at_ms"))
    )
    first, last = (np.clip(rows + step, 0, len(start_ms) - 1) for step in (-200, 200))
    return Intervals.covering(start_ms[first], start_ms[last])
