"""Which lock and which GPU each call used."""

from collections import Counter

import numpy as np

from gapscope.adapters.cuzk.stitch.runs import RunLog
from gapscope.adapters.cuzk.stitch.sections import seq_range
from gapscope.util.arrays import Columns, Floats, Mask, first_known, known, neighbour_in_group, take, unknown

_MOST_WORKERS_PER_GPU = 8
_MOST_WORKERS = 256  # on one GPU, whatever a damaged line says
_STRAY_OVERLAP_SHARE = 0.15


def configured_gpus(log: RunLog) -> tuple[int, ...]:
    """One damaged line must not make a GPU, so where both start-up lines exist, two sources must agree."""
    listed = log.last("gpu_workers", "gpus")
    startup = [set(() if listed is None else listed), set(log.column("worker_started", "gpu").drop_nulls())]
    votes = Counter(gpu for named in (*startup, set(_gpu_by_span(log).values())) for gpu in named)
    agreed = [gpu for gpu, count in votes.items() if count > all(startup)]
    return tuple(sorted(agreed or votes))


def _gpu_by_span(log: RunLog) -> dict[int, int]:
    """The GPU that most of each worker's lines name."""
    if not log.has("hot_path"):
        return {}
    pairs = log.table("hot_path", "worker_id", "gpu").drop_nulls().group_by("worker_id", "gpu").len()
    return {worker: gpu for worker, gpu, _ in pairs.sort("len", "gpu", descending=[False, True]).rows()}


def configured_workers_per_gpu(log: RunLog) -> int | None:
    """The oldest daemons have one, and log only their sum. A line that was cut has neither."""
    if per_gpu := log.last("gpu_workers", "gpu_workers_per_device"):
        return int(per_gpu)
    return 1 if log.last("gpu_workers", "num_workers") else None


def logged_gpu(log: RunLog, calls: Columns) -> Floats:
    """Each call's GPU according to its worker's span or the start-up lines."""
    worker, gpu, real = calls["worker"], unknown(len(calls["worker"])), configured_gpus(log)
    listed, per_gpu = log.last("gpu_workers", "gpus"), configured_workers_per_gpu(log) or 0
    by_list = enumerate(
        device for device in (() if listed is None else listed) for _ in range(min(per_gpu, _MOST_WORKERS))
    )
    started = log.table("worker_started", "worker_id", "gpu").drop_nulls().rows()
    for number, device in {
        w: d for w, d in (*by_list, *started, *_gpu_by_span(log).items()) if d in real
    }.items():
        gpu[worker == number] = device
    return gpu


def overlaps_under_one_lock(calls: Columns, lock: Floats) -> Mask:
    """Calls whose section overlaps a neighbour's under the same lock, which cannot really happen."""
    first_seq, last_seq = seq_range(calls)
    # A hand-over's lines share a millisecond, so their order shows no overlap.
    first_seq = np.where(
        known(calls["lock_taken_seq"]), first_known(calls["ntt_msm_h_seq"], first_seq), first_seq
    )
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
