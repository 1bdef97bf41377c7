"""A stitched run as a Run."""

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.estimate.phases import Phases, locked_spans
from gapscope.adapters.cuzk.new_phases import WithOwnPhases, own_causes, phase_edges, with_new_fields
from gapscope.adapters.cuzk.queue import queue_state
from gapscope.adapters.cuzk.records import call_records
from gapscope.adapters.cuzk.settings import settings_of
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.adapters.cuzk.stitch.circuits import PROOF_KINDS, VECTOR_BYTES_PER_CONSTRAINT
from gapscope.adapters.cuzk.vocabulary import VOCABULARY
from gapscope.evidence.hostfacts import HostFacts
from gapscope.model.run import CALLS, CircuitSize, Run, Span
from gapscope.model.vocabulary import DEVICE_CAUSES
from gapscope.util.arrays import Columns, first_known, floats, or_zero, quantile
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


def run_of(stitched: StitchedRun, phases: Phases, facts: HostFacts | None) -> Run:
    setup = stitched.setup
    guessed = {
        group.proof_kind: not quantile(group.inputs["constraints"], 0.5) > 0 for group in phases.groups
    }
    vocabulary, causes = with_new_fields(VOCABULARY, stitched), own_causes(stitched)
    start, end = phase_edges(stitched, phases)
    locked_ms = {phase: end[phase] - start[phase] for phase in start}
    on_device = {
        phase: {cause: or_zero(locked_ms[phase])} for phase, cause in causes.items() if cause in DEVICE_CAUSES
    }
    return Run(
        number=stitched.number,
        setup=setup,
        vocabulary=vocabulary,
        end_at_ms=stitched.end_at_ms,
        is_over=stitched.log.is_over,
        holes=Intervals.covering(
            first_known(stitched.holes_at_ms[0], -np.inf), first_known(stitched.holes_at_ms[1], np.inf)
        ),
        window_edges=("start_at_ms", "end_at_ms") if setup.has_clock else ("lock_at_ms", "unlock_at_ms"),
        jobs=stitched.jobs,
        syntheses=stitched.syntheses,
        calls=_calls(stitched, phases),
        failures=stitched.failures,
        spans=_spans(stitched, start, end, causes),
        queue=queue_state(stitched),
        model=WithOwnPhases(phases, on_device) if on_device else phases,
        logged_causes=("barrier_wait",) if stitched.log.has("barrier_wait") else (),
        settings=settings_of(stitched, facts),
        sizes={
            group.proof_kind: CircuitSize(
                group.floors.constraints, "batch_add_ms" if guessed[group.proof_kind] else None
            )
            for group in phases.groups
        },
        records=call_records(stitched, locked_ms, vocabulary),
        lines=stitched.log.events,
    )


def _calls(stitched: StitchedRun, phases: Phases) -> pl.DataFrame:
    usual = {name: kind.partitions for name, kind in PROOF_KINDS.items()}
    partitions = pl.max_horizontal(
        pl.col("partition").max().over("proof_kind") + 1,
        pl.col("proof_kind").replace_strict(usual, default=1, return_dtype=pl.Int32),
    )
    sectors = pl.coalesce("batch_size", (pl.col("circuits") / partitions).ceil())
    share = (
        pl.when(pl.col("partition").is_null() | stitched.setup.proves_whole)
        .then(sectors)
        .otherwise(1 / partitions)
    )

    waits, never = stitched.setup.b_g2_joined, as_column(None, pl.Float64(), len(stitched.calls))
    return stitched.calls.with_columns(
        pl.col("doubt").cast(pl.String),
        pl.col("gpu_ms").cast(pl.Int32),
        is_timed=pl.col("gpu_total_ms").is_not_null() | pl.col("mutex_held_ms").is_not_null(),
        cpu_wait_at_ms="phases_end_at_ms" if waits else never,
        cpu_done_at_ms=pl.coalesce("b_g2_end_at_ms", "end_at_ms") if waits else never,
        proof_share=pl.when(pl.col("end_at_ms").is_not_null()).then(share).otherwise(0.0),
        upload_bytes=(pl.col("constraints") * pl.col("circuits") * VECTOR_BYTES_PER_CONSTRAINT).cast(
            pl.Float64
        ),
        upload_ms=pl.Series(phases.upload_times_ms(), nan_to_null=True),
    )[CALLS.names()]


def _spans(stitched: StitchedRun, start: Columns, end: Columns, own_causes: dict[str, str]) -> list[Span]:
    def at(moment: str) -> np.ndarray:
        return floats(stitched.calls, f"{moment}_at_ms")

    held_for_b_g2 = stitched.setup.lock_scope == "whole" and stitched.setup.b_g2_joined
    start, end = dict(start), dict(end)
    if (unplaced := np.isnan(at("lock"))).any():  # all of such a call is unknown
        start["unknown"] = np.where(unplaced, at("start"), start["unknown"])
        end["unknown"] = np.where(unplaced, at("end"), end["unknown"])
    # The model fills the others, so that a trace can take its place.
    on_host = {phase: cause for phase, cause in own_causes.items() if cause not in DEVICE_CAUSES}
    return [
        *(Span(phase, at(first), at(last)) for phase, (first, last) in _UNLOCKED.items()),
        *(
            span._replace(cause=on_host.get(span.phase, span.cause))
            for span in locked_spans(start, end, at("b_g2_end") if held_for_b_g2 else None)
        ),
    ]
