"""Why a GPU's lock was free.

lock     ######                        ######
CPU MSM    ------------                            cpu_msm   its worker waits, and work is queued
queue    =================                         handoff   work is queued or on its way
job      ..............................            starved   only synthesis is left; else no_work
"""

from collections.abc import Iterator

import numpy as np

from gapscope.model.run import Run
from gapscope.util.arrays import Floats, first_known, floats
from gapscope.util.intervals import Intervals


def explain_free_time(run: Run, gpu: int, free: Intervals) -> Iterator[tuple[str, str | None, Intervals]]:
    """Divide `free` into (cause, reason if starved, instants)."""
    setup, queue, own = run.setup, run.queue, floats(run.calls, "gpu") == gpu

    def at(moment: str) -> Floats:
        return floats(run.calls, f"{moment}_at_ms").compress(own)

    start_ms, gone_ms = at("start"), first_known(at("free"), run.end_at_ms)
    pickup_ms = first_known(at("pickup"), start_ms)
    unknown = Intervals.covering(np.where(floats(run.calls, "is_timed")[own] == 1, np.nan, start_ms), gone_ms)
    unknown |= run.holes | run.unexplained | Intervals.between(run.end_at_ms, np.inf)
    yield "unattributed", None, free & unknown
    free -= unknown

    on_way = Intervals.covering(pickup_ms, first_known(at("lock"), start_ms))
    queued = queue.queued
    if len(setup.gpus) > 1:
        # Another GPU's partitions were there for this one too, unless an idle worker of this one left them.
        all_busy = Intervals.covering(pickup_ms, gone_ms, depth=setup.workers_per_gpu or 1)
        others = queued & all_busy if queue.is_shared else Intervals.none()
        queued = Intervals.covering(at("queued"), at("pickup")) | others
    cpu_msm = (free & Intervals.covering(at("cpu_wait"), at("cpu_done")) & queued) - on_way
    yield "cpu_msm", None, cpu_msm
    free -= cpu_msm
    yield "handoff", None, free & (on_way | queued)
    free -= on_way | queued

    if queue.accepted is None:
        yield "unattributed", None, free
        return
    starved = free & queue.accepted[gpu]
    yield "no_work", None, free - starved
    for reason, applies in queue.starved_by:
        yield "starved", reason, starved & applies
        starved -= applies
    yield "starved", None, starved
