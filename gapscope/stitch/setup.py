"""What kind of daemon wrote a run: its dialect, its locking and its settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from gapscope.stitch.runs import RunLog

DIALECTS = ("whole-lock", "narrow-lock", "prestage", "split", "ntt-detail", "lock-timed")  # oldest first
_LOCK_TIMED_KINDS = (
    *("lock_taken", "lock_released", "barrier_wait"),
    *("hot_path", "prove_start", "prove_returned", "finalizer"),
)
_PRESTAGE_KINDS = ("prestage_setup", "prestage_vram", "host_register")


@dataclass(frozen=True)
class Setup:
    """None means that the log does not say."""

    dialect: str | None
    dialect_is_certain: bool
    lock_scope: Literal["whole", "narrow"]
    b_g2_joined: bool  # the worker waits for b_g2; otherwise a finalizer does
    has_clock: bool  # if not, sections are laid end to end and nothing outside them is known
    has_queue: bool  # whether the log shows synthesis, which tells the idle causes apart
    epoch: datetime | None = None  # UTC at 0 ms
    gpus: tuple[int, ...] = ()
    workers_per_gpu: int | None = None
    synthesis_workers: int | None = None
    partitions_in_budget: int | None = None
    prover: Mapping[str, str] | None = None  # the reference prover's GAPSCOPE_PROVER settings
    notes: tuple[str, ...] = field(default=())  # what stitching had to assume

    @property
    def enters_under_lock(self) -> bool:
        """cuzk's whole-lock dialect: one lock for the process, taken before the call prints anything."""
        return self.lock_scope == "whole" and self.prover is None

    def is_at_least(self, dialect: str) -> bool:
        return self.dialect is None or DIALECTS.index(self.dialect) >= DIALECTS.index(dialect)


def prover_settings(log: RunLog) -> dict[str, str] | None:
    text = log.last("prover_settings", "settings")
    return None if text is None else dict(word.partition("=")[::2] for word in text.split())


def find_dialect(log: RunLog, sections_overlap_calls: bool) -> tuple[str | None, bool]:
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
        if log.has("gpu_workers"):
            return "whole-lock", True
        return ("narrow-lock", True) if sections_overlap_calls else ("whole-lock", False)
    if log.has("tail_msm"):  # with neither epilogue nor prestage lines: CUZK_NTT_H was filtered out
        return "ntt-detail", log.has("async_dealloc")
    return None, False
