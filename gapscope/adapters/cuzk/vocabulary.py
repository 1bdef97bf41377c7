"""cuzk's phases and logged durations, and what to call them in front of a reader."""

from gapscope.logs.parse.grammar import kinds
from gapscope.model.vocabulary import CAUSES, Phase, Term, Vocabulary

_NTT_AND_H = ("ntt_msm_h_ms", "msm_invoke_ms")
# The grammars say which fields are columns of the calls.
LOGGED_FIELDS = {
    column: kind.fields[name] for kind in kinds().values() for column, name in kind.call_columns.items()
}
_TIMINGS = {
    name: field.phase
    for name, field in sorted(LOGGED_FIELDS.items(), key=lambda item: item[1].row or 0)
    if field.row
}
# fmt: off
PHASES = {
    "before_lock": Phase("before the lock", "From GPU_START to the lock request: hand-off and any pinning.",
        "handoff"),
    "lock_wait": Phase("lock wait", "Another worker has the GPU. This is normal, and no idle time.",
        "no_work"),
    "lock_setup": Phase("set-up", "Device allocation and prestage set-up, under the lock.",
        "lock_overhead", host_work="allocation and device syncs", is_rare=True),
    "upload_ntt": Phase("upload and NTT", "The a/b/c upload and the seven NTTs.",
        "h2d_vectors", host_work="pauses between copies", timings=_NTT_AND_H, has_kernels=True,
        estimated_if="h_msm_is_estimated"),
    "h_msm": Phase("H MSM", "The largest MSM, with the upload of its SRS points.",
        "compute", host_work="set-up, syncs and the final sum", timings=_NTT_AND_H, has_kernels=True,
        estimated_if="h_msm_is_estimated"),
    "barrier": Phase("barrier", "The wait for this call's CPU prep, with the lock held.",
        "barrier_wait", timings=("barrier_wait_ms",)),
    "batch_add": Phase("batch add", "Additions for the witness's ones, with the upload of their SRS points.",
        "h2d_points", timings=("batch_add_ms",), host_work="downloads and bucket sums", has_kernels=True),
    "tail_msm": Phase("tail MSM", "The MSMs over the witness's large scalars.", "light_compute",
        timings=("tail_msm_ms",), host_work="CPU bucket sums, slowed by any b_g2 beside them",
        has_kernels=True),
    "unknown": Phase("unknown", "Time that no known line explains.", "unattributed", is_rare=True),
    "lock_rest": Phase("rest of the lock", "Teardown, and b_g2 where the lock covers the whole call.",
        "lock_overhead", host_work="teardown", is_rare=True),
    "after_lock": Phase("after the lock", "The rest of b_g2, freeing a/b/c and proof assembly.", "cpu_msm"),
    "synthesis": Phase("synthesis", "The CPU builds the partition's witness and vectors.",
        "starved", "before"),
    "queue": Phase("queued", "The partition waits for a GPU worker.", "handoff", "before"),
    "prep": Phase("prep", "The CPU splits the witness into zeros, ones and the rest.",
        "barrier_wait", "beside", ("prep_msm_ms",)),
    "b_g2": Phase("b_g2", "The G2 MSM on the CPU, directly after prep.",
        "cpu_msm", "beside", ("b_g2_msm_ms",)),
}
VOCABULARY = Vocabulary(
    causes=CAUSES | {"cpu_msm": Term(
        "waiting for b_g2", "A worker waits for its G2 MSM on the CPU while the GPU could work.")},
    phases=PHASES,
    reasons={
        "srs_load": "an SRS load", "memory_budget": "the memory budget", "pacer": "the pacer",
        "slots": "busy synthesis workers", "late_jobs": "jobs that came late",
        "last_jobs": "the last jobs' synthesis", "synthesis": "synthesis",
    },
    timings=_TIMINGS,
    part_of={name: field.part_of for name, field in LOGGED_FIELDS.items() if field.part_of},
    lock_total="mutex_held_ms",
    partition_keys=tuple(_TIMINGS),
    upload_phase="upload_ntt",
    kernel_phase="h_msm",
    link_phase="batch_add",
    busy_source="TIMELINE",
    glossary="TIMELINE: the lines that start and end a call. a/b/c: its input vectors. SRS: the proving key.",
    why_estimated="No CUZK_NTT_H line divides the upload and NTT from the H MSM, so that split is estimated; "
    "their sum is logged.",
)
# fmt: on
