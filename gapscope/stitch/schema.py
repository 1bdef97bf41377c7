"""The declared shape of the stitched tables. `*_at_ms` is a moment on the run's clock; `*_ms` a duration."""

import numpy as np
import polars as pl

from gapscope.core.arrays import Columns

STATUS = pl.Enum(["complete", "failed", "cut"])  # cut: the log lacks the call's start or end
DOUBT = pl.Enum(["locked lines", "prep or b_g2"])

_MOMENTS = (
    *("synth_start", "queued", "pickup", "start", "entry", "lock_request", "lock", "phases_start"),
    *("phases_end", "unlock", "prep_end", "b_g2_end", "free", "end"),
)
_LOGGED_MS = (
    *("gpu", "synth", "ntt_msm_h", "barrier_wait", "batch_add", "tail_msm", "gpu_total", "prep_msm"),
    *("b_g2_msm", "pre_lock_cpu", "mutex_wait", "mutex_held", "total_start_fn", "prestage", "d_b_alloc"),
    *("ntt_kernels", "coset_intt_sync", "msm_init", "msm_invoke", "msm_dtor", "epilogue", "pre_destructor"),
    *("prove_start", "tracker_wait", "finish", "finalizer_lock_wait", "finalizer_process", "malloc_trim"),
)
LINE_KINDS = (
    *("pickup", "hot_path", "start", "lock_taken", "prestage_setup", "ntt_h", "ntt_msm_h", "barrier_wait"),
    *("batch_add", "tail_msm", "lock_released", "prep_msm", "b_g2_msm", "epilogue", "end", "finalizer"),
    "failure",
)

CALLS = pl.Schema(
    {
        "call": pl.UInt32(),  # the row number, in order of starting
        "job_id": pl.String(),
        "attempt": pl.UInt32(),  # numbers the run's jobs; a retried id gets a new number
        "partition": pl.Int32(),  # null for a whole-job proof
        "proof_kind": pl.String(),
        "circuits": pl.Int32(),
        "gpu": pl.Int32(),
        "worker": pl.Int32(),
        "status": STATUS,
        "doubt": DOUBT,  # which of its lines may belong to another call; null if none
        "pinned": pl.Boolean(),
        "cold": pl.Boolean(),  # paid for a first allocation, or synthesised before a capacity hint
        "constraints": pl.Int64(),  # per circuit
        **{f"{name}_at_ms": pl.Float64() for name in _MOMENTS},
        "lock_doubt_ms": pl.Float32(),  # how far off lock_at_ms may be
        **{f"{name}_ms": pl.Int32() for name in _LOGGED_MS},
        **{f"{kind}_seq": pl.UInt32() for kind in LINE_KINDS},  # the events that the row was built from
    }
)

SYNTHESES = pl.Schema(
    {
        "job_id": pl.String(),
        "attempt": pl.UInt32(),
        "partition": pl.Int32(),
        "call": pl.UInt32(),  # null if it never reached a GPU
        "pinned": pl.Boolean(),
        "start_at_ms": pl.Float64(),
        "end_at_ms": pl.Float64(),  # null if it failed or the log ends first
        "failed_at_ms": pl.Float64(),
        "pickup_at_ms": pl.Float64(),
        "synth_ms": pl.Int32(),
        "start_seq": pl.UInt32(),
    }
)

JOBS = pl.Schema(
    {
        "attempt": pl.UInt32(),
        "job_id": pl.String(),
        "accepted_at_ms": pl.Float64(),  # enqueued or dispatched where logged, else the first SYNTH_START
        "synthesised_at_ms": pl.Float64(),  # when it had nothing left to synthesise
        "failed": pl.Boolean(),
    }
)


def as_frame(schema: pl.Schema, numbers: Columns, **others: pl.Series) -> pl.DataFrame:
    """Typed columns, unknown as null. Empties `numbers` as it goes, so that both are never held whole."""
    count = len(next(iter(numbers.values())))
    columns = []
    for name, dtype in schema.items():
        if name in others:
            values = others[name]
        else:
            values = pl.Series(
                numbers.pop(name) if name in numbers else np.full(count, np.nan), nan_to_null=True
            )
        columns.append(values.cast(dtype, strict=False).alias(name))
    return pl.DataFrame(columns)
