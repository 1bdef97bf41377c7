"""The time that goes on moving pages of managed memory.

records   |kernel|    |page|    |page|    |kernel|
pauses            ----      ----                     each leads up to a migration
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.gaps import SHORTEST_GAP_MS
from gapscope.evidence.recognise import Form
from gapscope.evidence.traces.records import MANAGED
from gapscope.util.intervals import Intervals

_CAUSES = {"h2d": "upload", "d2h": "download", "d2d": "device_copy"}


@dataclass
class Migrations:
    includes_prefetches: bool  # those that the program asked for, where the trace cannot tell them apart
    count: int = 0
    pauses_ms: float = 0.0  # the short pauses that end in one
    moving_ms: dict[str, float] = field(default_factory=dict)  # by cause, whether or not a kernel hides it


def migrations_in(analysis: Analysis) -> Migrations:
    activity = analysis.evidence.activity
    assert activity is not None
    found = Migrations(includes_prefetches=activity.form is Form.NSIGHT_CSV)
    is_managed, took_ms = pl.col("host_memory") == MANAGED, pl.col("end_at_ms") - pl.col("start_at_ms")
    for gpu, window in analysis.window.gpus.items():
        is_inside = (pl.col("start_at_ms") + took_ms / 2).is_between(*window)
        pages = activity.records.lazy().filter(pl.col("gpu") == gpu, is_managed, is_inside).collect()
        if pages.is_empty():
            continue
        idle = Intervals.between(*window) - activity.during(gpu, pl.lit(True))
        length_ms = idle.end - idle.start
        is_awaited = np.isin(idle.end, pages["start_at_ms"].to_numpy()) & (length_ms < SHORTEST_GAP_MS)
        found.count += len(pages)
        found.pauses_ms += float(length_ms[is_awaited].sum())
        for kind, cause in _CAUSES.items():
            ms = pages.filter(pl.col("kind") == kind).select(took_ms.sum()).item()
            found.moving_ms[cause] = found.moving_ms.get(cause, 0.0) + ms
    return found
