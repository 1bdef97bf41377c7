"""A stitched run as a Trace."""

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.estimate.phases import Phases, locked_spans
from gapscope.adapters.cuzk.queue import queue_state
from gapscope.adapters.cuzk.records import call_records
from gapscope.adapters.cuzk.settings import settings_of
from gapscope.adapters.cuzk.stitch import Run
from gapscope.adapters.cuzk.stitch.circuits import PROOF_KINDS, VECTOR_BYTES_PER_CONSTRAINT
from gapscope.adapters.cuzk.vocabulary import VOCABULARY
from gapscope.evidence.hostfacts import HostFacts
from gapscope.model.run import CALLS, CircuitSize, Span, Trace
from gapscope.util.arrays import first_known, floats, quantile
from gapscope.util.intervals import Intervals
from gapscope.util.tables import as_column

# The phases outside the lock, and the moments between which they lie.
_UNLOCKED = {
    "synthesis": ("synth_start", "queued"),
    "queue": ("queued", "pickup"),
    "before_lock": ("start", "lock_request"),
    "lock_wait": ("lock_request", "lock"),
    "after_lock": ("unlock", "end"),
    "prep": ("entry", "prep_end"),
    "b_g2": ("prep_end", "b_g2_end"),
}


def trace_of(run: Run, phases: Phases, facts: HostFacts | None) -> Trace:
    setup = run.setup
    guessed = {
        group.proof_kind: not quantile(group.inputs["constraints"], 0.5) > 0 for group in phases.groups
    }
    return Trace(
        run=run.number,
        setup=setup,
        vocabulary=VOCABULARY,
        end_at_ms=run.end_at_ms,
        is_over=run.log.has("daemon_stop") or not run.log.is_last,
        holes=Intervals.covering(
            first_known(run.holes_at_ms[0], -np.inf), first_known(run.holes_at_ms[1], np.inf)
        ),
        jobs=run.jobs,
        syntheses=run.syntheses,
        calls=_calls(run, phases),
        failures=run.failures,
        spans=_spans(run, phases),
        queue=queue_state(run),
        model=phases,
        logged_causes=("barrier_wait",) if run.log.has("barrier_wait") else (),
        settings=settings_of(run, facts),
        sizes={
            group.proof_kind: CircuitSize(
                group.floors.constraints, "batch_add_ms" if guessed[group.proof_kind] else None
            )
            for group in phases.groups
        },
        records=call_records(run, phases),
        lines=run.log.events,
    )


def _calls(run: Run, phases: Phases) -> pl.DataFrame:
    usual = {name: kind.partitions for name, kind in PROOF_KINDS.items()}
    partitions = pl.max_horizontal(
        pl.col("partition").max().over("proof_kind") + 1,
        pl.col("proof_kind").replace_strict(usual, default=1, return_dtype=pl.Int32),
    )
    sectors = pl.coalesce("batch_size", (pl.col("circuits") / partitions).ceil())
    share = (
        pl.when(pl.col("partition").is_null() | run.setup.proves_whole)
        .then(sectors)
        .otherwise(1 / partitions)
    )

    waits, never = run.setup.b_g2_joined, as_column(None, pl.Float64(), len(run.calls))
    return run.calls.with_columns(
        pl.col("doubt").cast(pl.String),
        is_timed=pl.col("gpu_total_ms").is_not_null() | pl.col("mutex_held_ms").is_not_null(),
        cpu_wait_at_ms="phases_end_at_ms" if waits else never,
        cpu_done_at_ms=pl.coalesce("b_g2_end_at_ms", "end_at_ms") if waits else never,
        proof_share=pl.when(pl.col("end_at_ms").is_not_null()).then(share).otherwise(0.0),
        upload_bytes=(pl.col("constraints") * pl.col("circuits") * VECTOR_BYTES_PER_CONSTRAINT).cast(
            pl.Float64
        ),
        upload_ms=pl.Series(phases.upload_times_ms(), nan_to_null=True),
    )[CALLS.names()]


def _spans(run: Run, phases: Phases) -> list[Span]:
    def at(moment: str) -> np.ndarray:
        return floats(run.calls, f"{moment}_at_ms")

    held_for_b_g2 = run.setup.lock_scope == "whole" and run.setup.b_g2_joined
    start, end = dict(phases.start), dict(phases.end)
    if (unplaced := np.isnan(at("lock"))).any():  # all of such a call is unknown
        start["unknown"] = np.where(unplaced, at("start"), start["unknown"])
        end["unknown"] = np.where(unplaced, at("end"), end["unknown"])
    return [
        *(Span(phase, at(first), at(last)) for phase, (first, last) in _UNLOCKED.items()),
        *locked_spans(start, end, at("b_g2_end") if held_for_b_g2 else None),
    ]
