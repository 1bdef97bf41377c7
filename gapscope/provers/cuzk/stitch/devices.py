"""Which lock and which GPU each call used."""

import numpy as np

from gapscope.core.arrays import Columns, Floats, Mask, first_known, known, neighbour_in_group, take
from gapscope.provers.cuzk.stitch.runs import RunLog
from gapscope.provers.cuzk.stitch.sections import seq_range

_MOST_WORKERS_PER_GPU = 8
_STRAY_OVERLAP_SHARE = 0.15


def configured_gpus(log: RunLog) -> tuple[int, ...]:
    listed = log.last("gpu_workers", "gpus")
    named = [gpu for kind in ("worker_started", "hot_path") for gpu in log.column(kind, "gpu").unique()]
    return tuple(sorted({gpu for gpu in [*([] if listed is None else listed), *named] if gpu is not None}))


def configured_workers_per_gpu(log: RunLog) -> int | None:
    if not log.has("gpu_workers"):
        return None
    return int(log.last("gpu_workers", "gpu_workers_per_device") or 1)


def logged_gpu(log: RunLog, calls: Columns) -> Floats:
    """Each call's GPU according to its worker's span or the start-up lines."""
    worker, gpu = calls["worker"], calls["gpu"]
    gpu_of_worker: dict[float, float] = {}
    listed, per_gpu = log.last("gpu_workers", "gpus"), configured_workers_per_gpu(log)
    for number in np.unique(worker[known(worker)]):
        if listed is not None and per_gpu and 0 <= number // per_gpu < len(listed):
            gpu_of_worker[number] = listed[int(number // per_gpu)]
        if len(said := gpu[(worker == number) & known(gpu)]):
            gpu_of_worker[number] = said[0]
    gpu_of_worker |= dict(log.table("worker_started").select("worker_id", "gpu").drop_nulls().rows())
    for number, device in gpu_of_worker.items():
        gpu = np.where((worker == number) & np.isnan(gpu), device, gpu)
    return gpu


def overlaps_under_one_lock(calls: Columns, lock: Floats) -> Mask:
    """Calls whose section overlaps a neighbour's under the same lock, which cannot really happen."""
    first_seq, last_seq = seq_range(calls)
    previous = neighbour_in_group(lock, last_seq, -1)
    overlaps = first_seq < take(last_seq, previous)
    overlaps[previous[overlaps]] = True
    return overlaps


def inferred_workers_per_gpu(calls: Columns) -> int:
    """The most workers that can share a lock without their sections overlapping."""
    worker = first_known(calls["worker"], 0.0)
    for per_gpu in range(min(int(worker.max()) + 1, _MOST_WORKERS_PER_GPU), 1, -1):
        if overlaps_under_one_lock(calls, worker // per_gpu).mean() <= _STRAY_OVERLAP_SHARE:
            return per_gpu
    return 1
