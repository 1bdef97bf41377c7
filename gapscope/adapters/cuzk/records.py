"""cuzk's own account of each call, to show and to export."""

from functools import partial

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.new_phases import field_notes
from gapscope.adapters.cuzk.queue import waits_in_queue_ms
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.adapters.cuzk.stitch.minor_fields import minor_fields
from gapscope.adapters.cuzk.stitch.schema import LINE_KINDS
from gapscope.analysis.summaries import CallTime
from gapscope.model.run import CallRecords
from gapscope.model.vocabulary import Vocabulary
from gapscope.util.arrays import Columns, first_known, floats, invert, or_zero, take
from gapscope.util.intervals import concurrency
from gapscope.util.tables import as_column

_LINES = {
    "all": ("synth_start", *LINE_KINDS),
    "leaving": ("tail_msm", "lock_released", "b_g2_msm", "epilogue", "end", "failure"),
    "arriving": ("synth_start", "pickup", "hot_path", "start", "lock_taken"),
    "waiting": ("ntt_msm_h", "prep_msm", "barrier_wait", "batch_add"),
}
_NOTABLE_FACTOR = 1.25  # a call this much longer than its GPU phases, lock wait aside


def call_records(stitched: StitchedRun, locked_ms: Columns, vocabulary: Vocabulary) -> CallRecords:
    """`locked_ms` has the length of each phase under the lock."""
    count = len(stitched.calls)
    synthesis = invert(first_known(floats(stitched.syntheses, "call"), -1).astype(np.int64), count)
    seqs = stitched.calls.with_columns(
        synth_start_seq=as_column(
            take(floats(stitched.syntheses, "start_seq"), synthesis), pl.UInt32(), count
        )
    )
    loose = () if stitched.setup.has_clock else ("prep_msm", "b_g2_msm")  # nothing ties these lines to a call
    return CallRecords(
        stitched.calls.drop("free_at_ms").with_columns(**_conditions(stitched)),
        _breakdown(stitched, locked_ms, vocabulary),
        {role: seqs[[f"{kind}_seq" for kind in kinds]] for role, kinds in _LINES.items()},
        {f"{kind}_ms": stitched.log.numbers(kind, f"{kind}_ms") for kind in loose},
        notes=field_notes(stitched),
        minor_fields=partial(minor_fields, stitched.log, stitched.calls),
    )


def _conditions(stitched: StitchedRun) -> dict[str, pl.Series]:
    """What went on around each call. Null where the log does not show synthesis."""
    start_ms, lock_ms, unlock_ms = (floats(stitched.calls, f"{n}_at_ms") for n in ("start", "lock", "unlock"))
    running = depth = None
    if stitched.setup.has_queue:
        began_ms, stopped_ms = (floats(stitched.syntheses, name) for name in ("start_at_ms", "stopped_at_ms"))
        running = concurrency(began_ms, stopped_ms, lock_ms, unlock_ms).round(3)
        running = np.where(unlock_ms > lock_ms, running, np.nan)
        joined_ms, left_ms = waits_in_queue_ms(stitched)
        waited = left_ms > joined_ms
        joined, left = (
            np.searchsorted(np.sort(ms[waited]), start_ms, "right") for ms in (joined_ms, left_ms)
        )
        depth = joined - left
    return {
        "syntheses_running": as_column(running, pl.Float64(), len(start_ms)),
        "queue_depth": as_column(depth, pl.Int32(), len(start_ms)),
    }


def _breakdown(stitched: StitchedRun, locked_ms: Columns, vocabulary: Vocabulary) -> pl.DataFrame:
    """Whole milliseconds per phase. They sum to gpu_ms wherever that is logged."""
    calls = stitched.calls
    gpu_ms, start_ms, lock_ms = (floats(calls, name) for name in ("gpu_ms", "start_at_ms", "lock_at_ms"))
    request_ms = floats(calls, "lock_request_at_ms")
    wait_ms = np.round(first_known(floats(calls, "mutex_wait_ms"), lock_ms - request_ms))
    durations = {
        "before_lock": first_known(
            np.maximum(np.floor(lock_ms - start_ms - wait_ms), 0), np.floor(floats(calls, "pre_lock_cpu_ms"))
        ),
        "lock_wait": wait_ms,
        **{phase: np.round(each_ms) for phase, each_ms in locked_ms.items()},
    }
    left_ms = np.floor(gpu_ms)
    for phase, duration_ms in durations.items():
        durations[phase] = np.where(duration_ms > left_ms, left_ms, duration_ms)
        left_ms = left_ms - or_zero(durations[phase])
    whole = ~np.isnan(floats(calls, "gpu_total_ms"))
    durations["after_lock"] = np.where(whole, left_ms, np.nan)
    durations["unknown"] = np.where(
        whole | np.isnan(left_ms), durations["unknown"], or_zero(durations["unknown"]) + left_ms
    )
    return pl.DataFrame(
        {
            "call": calls["call"],
            **{
                f"{phase}_ms": as_column(durations[phase], pl.Int32(), len(calls))
                for phase in vocabulary.placed("call")
            },
            # No CUZK_NTT_H line divides it from the upload and NTT.
            "h_msm_is_estimated": calls["msm_invoke_ms"].is_null() & calls["ntt_msm_h_ms"].is_not_null(),
        }
    )


def call_time(calls: pl.DataFrame) -> CallTime | None:
    """Prep overlaps the rest, so it shows only as `barrier_ms`, which is part of `gpu_total_ms`."""
    whole = calls.select(
        "gpu_ms",
        before_lock_ms=pl.col("lock_request_at_ms") - pl.col("start_at_ms"),
        lock_wait_ms=pl.col("lock_at_ms") - pl.col("lock_request_at_ms"),
        gpu_total_ms="gpu_total_ms",
        barrier_ms=pl.col("barrier_wait_ms").fill_null(0),
        b_g2_wait_ms=(pl.col("b_g2_end_at_ms") - pl.col("phases_end_at_ms")).clip(lower_bound=0).fill_null(0),
    ).drop_nulls()
    if whole.is_empty():
        return None
    means = whole.mean().row(0, named=True)
    total, before, wait, phases, barrier, b_g2 = means.values()
    other = max(total - before - wait - phases - b_g2, 0.0)
    sentence = (
        f"Mean gpu_ms {total:.0f} is {phases:.0f} of GPU phases (prep overlaps them, adding {barrier:.0f} at "
        f"the barrier) and {total - phases:.0f} outside: {before:.0f} before the lock, {wait:.0f} lock wait, "
        f"{b_g2:.0f} b_g2, {other:.0f} left (set-up, freeing)."
    )
    return CallTime(means | {"other_ms": other}, sentence, total - wait > _NOTABLE_FACTOR * phases)
