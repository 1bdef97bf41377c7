"""The declared shape of cuzk's own table of calls, which `gapscope parse` exports."""

import polars as pl

from gapscope.adapters.cuzk.vocabulary import LOGGED_FIELDS
from gapscope.model.run import CALL_KEYS

DOUBT = pl.Enum(["locked lines", "prep or b_g2"])

_MOMENTS = (
    *("synth_start", "queued", "pickup", "start", "entry", "lock_request", "lock", "phases_start"),
    *("phases_end", "unlock", "prep_end", "b_g2_end", "free", "end"),
)
# These lead, in this order, so that a CSV's columns keep their places when a grammar gains a field.
_LEADING_MS = (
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
        **CALL_KEYS,
        "doubt": DOUBT,  # which of its lines may belong to another call; null if none
        "pinned": pl.Boolean(),
        "cold": pl.Boolean(),  # paid for a first allocation, or synthesised before a capacity hint
        "constraints": pl.Int64(),  # per circuit
        **{f"{name}_at_ms": pl.Float64() for name in _MOMENTS},
        "lock_doubt_ms": pl.Float32(),  # how far off lock_at_ms may be
        **{f"{name}_ms": pl.Int32() for name in _LEADING_MS},
        **{f"{kind}_seq": pl.UInt32() for kind in LINE_KINDS},  # the events that the row was built from
        "batch_size": pl.Int32(),  # sectors
        **{name: pl.Int32() if field.unit == "ms" else pl.Int64() for name, field in LOGGED_FIELDS.items()},
    }
)
