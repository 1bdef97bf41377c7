"""A trace with no log -> causes. The records give each instant's cause, and long pauses are gaps."""

import numpy as np
import polars as pl

from gapscope.analysis.attribution import GpuTime
from gapscope.analysis.gaps import SHORTEST_GAP_MS
from gapscope.analysis.stretches import stretch_schema
from gapscope.evidence.recognise import Form
from gapscope.evidence.traces.records import Activity
from gapscope.model.estimate import TimeEstimate
from gapscope.model.run import Run
from gapscope.util.arrays import Floats, floats
from gapscope.util.intervals import Intervals

IDLE, ACTIVE = "idle", "active"  # the cause that no record takes, and the phase between two gaps
MOST_GAPS = 100_000  # of one GPU; beyond it the shortest count as pauses
_KINDS = {"compute": ["kernel", "memset"], "upload": ["h2d"], "download": ["d2h"], "device_copy": ["d2d"]}
_PIECES = 8000  # the time between gaps is cut at every record, or into this many equal pieces


def attribute_program(
    run: Run, activity: Activity | None, gpu: int, window: tuple[float, float]
) -> tuple[GpuTime, pl.DataFrame]:
    assert activity is not None
    gaps = _gaps(Intervals.between(*window) - activity.during(gpu, pl.lit(True)))
    edges_ms = np.unique(np.concatenate([_cuts_ms(activity, gpu, window), gaps.start, gaps.end, window]))
    inside_gap = np.searchsorted(gaps.start, edges_ms) > np.searchsorted(gaps.end, edges_ms, "right")
    edges_ms = edges_ms[~inside_gap]
    start_ms, end_ms = edges_ms[:-1], edges_ms[1:]

    device_ms, kinds, earlier_ms = {}, [], np.zeros(len(start_ms))
    for cause, own in _KINDS.items():  # in order of precedence: a copy that a kernel hides costs nothing
        kinds += own
        so_far_ms = activity.during(gpu, pl.col("kind").is_in(kinds)).overlap(start_ms, end_ms)
        device_ms[f"{cause}_ms"], earlier_ms = np.maximum(so_far_ms - earlier_ms, 0), so_far_ms
    totals_ms = {cause: float(device_ms[f"{cause}_ms"].sum()) for cause in _KINDS}
    totals_ms[IDLE] = max(window[1] - window[0] - sum(totals_ms.values()), 0.0)

    schema = stretch_schema(run.vocabulary)
    stretches = pl.DataFrame({"start_at_ms": start_ms, "end_at_ms": end_ms, **device_ms}).with_columns(
        gpu=gpu,
        call=None,
        reason=None,
        cause=pl.lit(IDLE),
        phase=pl.when(pl.Series(~np.isin(start_ms, gaps.start))).then(pl.lit(ACTIVE)),
    )
    # Nsight's CSV can lack work and can merge cards, so its sums hold only if it did neither.
    basis = "derived" if activity.form is Form.NSIGHT_CSV else "measured"
    traced = _traced_causes(activity, gpu)
    causes = {
        cause: TimeEstimate(ms, ms, ms, basis if cause in traced else "derived")
        for cause, ms in totals_ms.items()
    }
    return GpuTime(gpu, *window, causes, None, True, traced), stretches[schema.names()].cast(schema)


def _traced_causes(activity: Activity, gpu: int) -> tuple[str, ...]:
    """Other tools can be told to leave out kernels or copies, so a trace without any proves nothing."""
    own = activity.records.lazy().filter(pl.col("gpu") == gpu).select(pl.col("kind").unique())
    kinds = set(own.collect(engine="streaming")["kind"])
    if activity.form is Form.RECORDING or ("kernel" in kinds and kinds & {"h2d", "d2h", "d2d"}):
        return (*_KINDS, IDLE)
    return ("compute",) if "kernel" in kinds else ()


def _gaps(idle: Intervals) -> Intervals:
    length_ms = idle.end - idle.start
    rows = np.flatnonzero(length_ms >= SHORTEST_GAP_MS)
    if len(rows) > MOST_GAPS:
        rows = np.sort(rows[np.argpartition(length_ms[rows], -MOST_GAPS)[-MOST_GAPS:]])
    return Intervals(idle.start[rows], idle.end[rows])


def _cuts_ms(activity: Activity, gpu: int, window: tuple[float, float]) -> Floats:
    inside = pl.col("gpu") == gpu, pl.col("end_at_ms") > window[0], pl.col("start_at_ms") < window[1]
    times = activity.records.lazy().filter(inside).select("start_at_ms", "end_at_ms")
    some = times.head(_PIECES + 1).collect(engine="streaming")
    if len(some) > _PIECES:
        return np.linspace(*window, _PIECES + 1)
    return np.clip(np.append(floats(some, "start_at_ms"), floats(some, "end_at_ms")), *window)
