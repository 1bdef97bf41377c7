"""How far the jobs that have no end had got at the run's last line, and where each job's time went."""

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch.circuits import PROOF_KINDS
from gapscope.adapters.cuzk.stitch.stamps import Stamps
from gapscope.adapters.cuzk.stitch.timeline import Timeline
from gapscope.analysis.latency import divide_latency
from gapscope.util.arrays import Columns, Floats, Indices, Mask, first_known, floats, known, take

# Each stage, and whether a job in it only waits its turn. A job is in the first that holds for any part.
_STAGES = {
    "on a GPU": False,
    "in synthesis": False,
    "queued for a GPU": True,
    "waiting to start": True,
    "being assembled and checked": False,
}
_Spans = tuple[Floats, Floats, Floats]  # the attempt, from and to


def running_calls(calls: pl.DataFrame) -> Mask:
    """Those with no end. If its worker has moved on and its b_g2 is done, only the line is missing."""
    has_ended = known(floats(calls, "end_at_ms")) | (calls["status"] == "failed").to_numpy()
    return np.asarray(~has_ended & np.isnan(floats(calls, "free_at_ms") + floats(calls, "b_g2_msm_ms")))


def running_syntheses(syntheses: pl.DataFrame) -> Mask:
    ends_ms = [floats(syntheses, name) for name in ("end_at_ms", "failed_at_ms", "pickup_at_ms", "call")]
    return np.isnan(first_known(*ends_ms))


def skipped_at_ms(count: int, syntheses: pl.DataFrame, timeline: Timeline) -> Floats:
    """When a worker took a partition of each job and went on to another, which it does if the job failed."""
    pickup_ms, found = floats(syntheses, "pickup_at_ms"), np.full(count, np.nan)
    is_skipped = known(pickup_ms + floats(syntheses, "partition")) & np.isnan(floats(syntheses, "call"))
    if not is_skipped.any() or not timeline.log.has("gpu_start") or timeline.log.has("dropped"):
        return found
    latest = timeline.marks["gpu_pickup"].group_by("worker").agg(pl.max("at_ms"))
    is_skipped &= ~np.isin(pickup_ms, floats(latest, "at_ms"))
    np.fmin.at(found, floats(syntheses, "attempt")[is_skipped].astype(np.int64), pickup_ms[is_skipped])
    return found


def stages_of(
    jobs: Columns, leader: Indices, is_open: Mask, syntheses: pl.DataFrame, calls: pl.DataFrame
) -> tuple[pl.Series, pl.Series]:
    """Each open job's stage, and whether it only waits. Null where no line shows that any part is left."""

    def has(rows: pl.DataFrame, is_meant: Mask) -> Mask:
        return np.isin(leader, floats(rows, "attempt")[is_meant])

    # Only its arrival shows that the log has all of a job, so that a partition with no line has not begun.
    has_arrived = known(jobs["arrived_at_ms"])
    # A daemon that is told not to split its calls logs only their pickups.
    is_proved = known(floats(syntheses, "pickup_at_ms")) & calls.is_empty()
    holds = [
        has(calls, running_calls(calls)),
        has(syntheses, running_syntheses(syntheses)),
        has(
            syntheses,
            known(floats(syntheses, "end_at_ms")) & np.isnan(floats(syntheses, "call")) & ~is_proved,
        ),
        has_arrived & ~(jobs["called"] >= jobs["partitions"])[leader],
        jobs["lacks_closing"] > 0,
    ]
    row = np.select([is_open & each for each in holds], range(len(holds)), len(holds))
    return pl.Series([*_STAGES, None]).gather(row), pl.Series([*_STAGES.values(), None]).gather(row)


def latency_parts(
    jobs: Columns,
    leader: Indices,
    kinds: pl.Series,
    stamps: Stamps,
    syntheses: pl.DataFrame,
    calls: pl.DataFrame,
) -> Columns:
    """What a job in hand had begun goes on until `jobs["open_until_ms"]`."""
    accepted_ms, open_ms = jobs["accepted_at_ms"], jobs["open_until_ms"]
    until_ms = first_known(jobs["finished_at_ms"], open_ms, jobs["last_at_ms"], accepted_ms)
    is_on_gpu, is_in_synthesis = running_calls(calls), running_syntheses(syntheses)

    def own(rows: pl.DataFrame, values: Floats) -> Floats:
        return take(values, first_known(floats(rows, "attempt"), -1).astype(np.int64))

    def spans(rows: pl.DataFrame, first: str, last: str, goes_on: Mask) -> _Spans:
        last_ms = first_known(np.where(goes_on, own(rows, open_ms), np.nan), floats(rows, f"{last}_at_ms"))
        return floats(rows, "attempt"), floats(rows, f"{first}_at_ms"), last_ms

    has_lock, has_left = known(floats(calls, "lock_at_ms")), known(floats(calls, "free_at_ms"))
    waited_ms = own(syntheses, first_known(jobs["finished_at_ms"], open_ms))
    taken_ms = first_known(floats(syntheses, "pickup_at_ms"), waited_ms)
    making = spans(syntheses, "start", "stopped", is_in_synthesis)
    rows = np.arange(len(leader), dtype=np.float64)
    parts = divide_latency(
        accepted_ms,
        until_ms,
        {
            "lock_held_ms": spans(calls, "lock", "unlock", is_on_gpu & ~has_left),
            "lock_wait_ms": spans(calls, "lock_request", "lock", is_on_gpu & ~has_lock),
            "prover_ms": spans(calls, "start", "end", is_on_gpu),
            "gpu_queue_ms": (making[0], floats(syntheses, "end_at_ms"), taken_ms),
            "srs_ms": _srs_loads(stamps, kinds, making, np.isnan(floats(syntheses, "partition"))),
            "synthesis_ms": making,
            "start_wait_ms": (rows, accepted_ms, first_known(open_ms, jobs["synthesised_at_ms"], until_ms)),
        },
    )
    parts["prover_ms"] += parts["lock_held_ms"] + parts["lock_wait_ms"]
    parts["start_wait_ms"] += parts.pop("srs_ms")
    parts = {name: values[leader] for name, values in parts.items()}
    parts["start_wait_ms"] = np.maximum(parts["start_wait_ms"] - (accepted_ms - accepted_ms[leader]), 0)
    unlogged = [] if calls["lock_at_ms"].count() else ["lock_held_ms", "lock_wait_ms"]
    unlogged += [] if len(syntheses) else ["gpu_queue_ms", "synthesis_ms"]
    return parts | {name: np.full(len(leader), np.nan) for name in unlogged}


def _srs_loads(stamps: Stamps, kinds: pl.Series, making: _Spans, is_whole: Mask) -> _Spans:
    """A whole job loads its SRS between its SYNTH_START and its SYNTH_END."""
    found = []
    if is_whole.any() and stamps.timeline.log.has("srs_loaded"):
        loads = stamps.timeline.log.table("srs_loaded")
        attempt, start_ms, end_ms = (each[is_whole] for each in making)
        prefixes = {name: kind.circuit_prefix for name, kind in PROOF_KINDS.items()}
        circuit = kinds.gather(attempt.astype(np.int64)).replace_strict(prefixes, default=None).to_numpy()
        for name, at_ms, ms in zip(
            loads["circuit_id"], stamps.at_ms(loads), floats(loads, "elapsed_ms"), strict=True
        ):
            is_its = (circuit == str(name).partition("-")[0]) & (start_ms < at_ms) & (at_ms - ms < end_ms)
            found += [(row, at_ms - ms, at_ms) for row in attempt[is_its]]
    attempt, start_ms, end_ms = np.array(found, dtype=np.float64).reshape(-1, 3).T
    return attempt, start_ms, end_ms
