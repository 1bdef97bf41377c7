"""The causes and phases: their fixed names, and what to call them in front of a reader."""

from typing import NamedTuple

import polars as pl


class Term(NamedTuple):
    label: str
    meaning: str


# In order of precedence: an instant gets the first that applies.
CAUSES = {
    "unattributed": Term("unknown", "Lines are missing, so the cause is unknown."),
    "compute": Term("computing", "A kernel or a memset runs on the GPU."),
    "h2d_vectors": Term(
        "uploading a/b/c", "The GPU waits for a partition's a, b and c vectors to cross PCIe."
    ),
    "h2d_points": Term(
        "uploading SRS points", "The GPU waits for SRS points or tail MSM inputs to cross PCIe."
    ),
    "barrier_wait": Term("waiting for CPU prep", "The lock holder waits for its CPU scan of the witness."),
    "cpu_msm": Term("waiting for b_g2", "A worker waits for its G2 MSM on the CPU while the GPU could work."),
    "lock_overhead": Term(
        "host work under the lock", "The lock is held for allocation, syncs, downloads or CPU bucket sums."
    ),
    "handoff": Term("hand-off", "The lock is free, and a partition is queued or on its way to it."),
    "starved": Term(
        "starved", "Nothing is queued, though an accepted job has partitions still to synthesise."
    ),
    "no_work": Term("no work", "No accepted job has anything left for the GPU."),
}
DEVICE_CAUSES = ("compute", "h2d_vectors", "h2d_points")  # what a GPU activity file records
ESTIMATED_CAUSES = (*DEVICE_CAUSES, "lock_overhead")

# A call's consecutive phases, which sum to its gpu_ms.
PHASES = {
    "before_lock": Term("before the lock", "From GPU_START to the lock request: hand-off and any pinning."),
    "lock_wait": Term("lock wait", "Another worker has the GPU. This is normal, and no idle time."),
    "lock_setup": Term("set-up", "Device allocation and prestage set-up, under the lock."),
    "upload_ntt": Term("upload and NTT", "The a/b/c upload and the seven NTTs."),
    "h_msm": Term("H MSM", "The largest MSM, with the upload of its SRS points."),
    "barrier": Term("barrier", "The wait for this call's CPU prep, with the lock held."),
    "batch_add": Term("batch add", "Additions for the witness's ones, with the upload of their SRS points."),
    "tail_msm": Term("tail MSM", "The MSMs over the witness's large scalars."),
    "unknown": Term("unknown", "Time for which the call's lines are missing."),
    "lock_rest": Term("rest of the lock", "Teardown, and b_g2 where the lock covers the whole call."),
    "after_lock": Term("after the lock", "The rest of b_g2, freeing a/b/c and proof assembly."),
}
# These run on the CPU beside the phases above, or before the call, and are never added to them.
SIDE_PHASES = {
    "synthesis": Term("synthesis", "The CPU builds the partition's witness and vectors."),
    "queue": Term("queued", "The partition waits for a GPU worker."),
    "prep": Term("prep", "The CPU splits the witness into zeros, ones and the rest."),
    "b_g2": Term("b_g2", "The G2 MSM on the CPU, directly after prep."),
}
STARVED_REASONS = ("srs_load", "memory_budget", "pacer", "synthesis")

CAUSE = pl.Enum(list(CAUSES))
PHASE = pl.Enum([*PHASES, *SIDE_PHASES])
REASON = pl.Enum(STARVED_REASONS)
