"""What kind of daemon wrote a run: its dialect, its locking and its settings."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gapscope.adapters.cuzk.stitch import devices
from gapscope.adapters.cuzk.stitch.runs import RunLog
from gapscope.adapters.cuzk.stitch.timeline import Timeline
from gapscope.model.run import Setup
from gapscope.util.arrays import quantile

# Each dialect of the log, oldest first, and the build that writes it in an operator's words.
BUILDS = {
    "whole-lock": "early cuzk with one lock for all",
    "narrow-lock": "early cuzk with a lock for each GPU",
    "prestage": "early cuzk that pins on every call",
    "split": "early cuzk with a finalizer",
    "ntt-detail": "cuzk before the pinned pool",
    "lock-timed": "cuzk with the pinned pool",
}
DIALECTS = tuple(BUILDS)
_LOCK_TIMED_KINDS = (
    *("lock_taken", "lock_released", "barrier_wait"),
    *("hot_path", "prove_start", "prove_returned", "finalizer"),
)
_OVERLAP_FACTOR = 1.25  # calls this much longer than their spacing must run side by side
_EARLY_CALLS = 20
_PRESTAGE_KINDS = ("prestage_setup", "prestage_vram", "host_register")


@dataclass(frozen=True, kw_only=True)
class DaemonSetup(Setup):
    lock_scope: Literal["whole", "narrow"]
    b_g2_joined: bool  # the worker waits for b_g2; otherwise a finalizer does
    has_queue: bool  # whether the log shows synthesis, which tells the idle causes apart
    synthesis_workers: int | None = None
    partitions_in_budget: int | None = None  # the whole budget over 14 GiB; fewer fit beside the SRS
    enters_under_lock: bool  # one lock for the process, taken before the call prints anything
    pins: bool | None  # whether a/b/c are pinned where no line says
    has_pool: bool  # of pinned buffers, which a cold daemon cannot use yet
    shares_b_g2_threads: bool = True  # all b_g2s run in one pool
    overlaps_upload: bool = False  # a call uploads, and waits for its prep, before it asks for the lock
    proves_whole: bool = False  # each call is a proof, though it is logged as a partition
    notes: tuple[str, ...] = ()  # what stitching had to assume

    def is_at_least(self, dialect: str) -> bool:
        return self.dialect is None or DIALECTS.index(self.dialect) >= DIALECTS.index(dialect)


def read_setup(timeline: Timeline, has_clock: bool) -> DaemonSetup:
    log = timeline.log
    dialect, certain = _find_dialect(log)
    return DaemonSetup(
        prover="cuzk",
        title=dialect and BUILDS[dialect] + ("" if certain else " (probably)"),
        dialect=dialect,
        dialect_is_certain=certain,
        lock_scope="whole" if dialect == "whole-lock" else "narrow",
        enters_under_lock=dialect == "whole-lock",
        b_g2_joined=dialect in ("whole-lock", "narrow-lock", "prestage"),
        pins=None if dialect in (None, "lock-timed") else False,
        has_pool=dialect == "lock-timed",
        has_clock=has_clock,
        has_queue=len(timeline.marks["synth_end"]) > 0,
        epoch=timeline.epoch,
        gpus=devices.configured_gpus(log),
        workers_per_gpu=devices.configured_workers_per_gpu(log),
        synthesis_workers=log.last("pipeline_start", "synth_worker_count")
        or log.last("dispatcher_start", "partition_workers"),
        partitions_in_budget=log.last("pipeline_start", "max_partitions_in_budget"),
    )


def _find_dialect(log: RunLog) -> tuple[str | None, bool]:
    """The dialect, and whether the lines at hand rule out every other."""
    if log.has(*_LOCK_TIMED_KINDS) or log.last("synthesis_complete", "is_pinned") is not None:
        return "lock-timed", True
    if log.has("ntt_h"):
        return "ntt-detail", log.has("tail_msm")
    if log.has(*_PRESTAGE_KINDS):
        return ("prestage", True) if log.has("epilogue") else ("split", log.has("async_dealloc"))
    if log.has("epilogue"):
        if (
            log.last("gpu_workers", "gpu_workers_per_device")
            or log.last("worker_started", "sub_id") is not None
        ):
            return "narrow-lock", True
        if log.last("gpu_workers", "num_workers"):
            return "whole-lock", True
        return ("narrow-lock", True) if _calls_overlap(log) else ("whole-lock", False)
    if log.has("tail_msm"):  # with neither epilogue nor prestage lines: CUZK_NTT_H was filtered out
        return "ntt-detail", log.has("async_dealloc")
    return None, False


def _calls_overlap(log: RunLog) -> bool:
    """Under a whole-call lock, one call's C++ part ends before the next begins."""
    ends_ms, took_ms = log.numbers("gpu_end", "offset_ms"), log.numbers("epilogue", "pre_destructor_ms")
    if quantile(took_ms, 0.5) > _OVERLAP_FACTOR * quantile(ends_ms[2:] - ends_ms[:-2], 0.5) / 2:
        return True
    entries, exits = log.numbers("split_vectors", "seq"), log.numbers("epilogue", "seq")
    unfinished = np.arange(len(entries)) - np.searchsorted(exits, entries)
    # Early entries only: over a long log, lost epilogue lines would add up to an overlap.
    return len(entries) > 1 and bool(np.median(unfinished[1:_EARLY_CALLS]) > 0)
