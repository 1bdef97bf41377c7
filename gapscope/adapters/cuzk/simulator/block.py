"""Consecutive calls of a log, taken apart into the work that each step did and the waits between.

Only the work is replayed. Every wait (queue, lock, barrier, b_g2) is left for the model to work out.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.estimate.phases import SPLIT_PHASES, Group, Phases
from gapscope.adapters.cuzk.host import Host
from gapscope.adapters.cuzk.simulator.contention import (
    SENSITIVE_STEPS,
    Contention,
    Load,
    Sensitivity,
    Span,
    assumed_sensitivity,
    fit_sensitivity,
)
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.util.arrays import (
    Columns,
    Floats,
    Indices,
    Mask,
    first_known,
    floats,
    known,
    neighbour_in_group,
    or_zero,
    quantile,
    take,
)
from gapscope.util.intervals import Intervals

_ROUNDING_MS = 2.0
# b_g2 takes every core only at first. A tail MSM beside its last quarter runs as fast as one alone.
_B_G2_PARALLEL_SHARE = 0.75


@dataclass(frozen=True)
class Block:
    calls: pl.DataFrame
    lead_in: int  # calls that only fill the pipeline
    weight: float
    at: Columns  # logged moments
    spans: dict[str, Span]  # when each step ran; NaN where lines are missing
    groups: list[Group]  # the run's, narrowed to these calls and numbered within them
    pageable: Mask
    pinnable: Mask  # of those, the ones that a pinned pool would take
    cold: Mask  # pageable only because its synthesis began before the daemon knew the circuit's size
    retook: Mask  # its worker released the lock and took it again, past a waiter
    load: Load

    def logged_ms(self, step: str) -> Floats:
        start_ms, end_ms = self.spans[step]
        return np.maximum(end_ms - start_ms, 0)

    @cached_property
    def tracker_wait_ms(self) -> Floats:
        """Of each call's time from pickup to start, the part in which a finalizer held the tracker's lock."""
        return or_zero(Intervals.covering(*self.spans["finalize"]).overlap(*self.spans["tracker"]))

    def window(self, at: Columns) -> tuple[float, float]:
        """After a lead-in, from one call's end to another's, which no overlap between calls can lengthen."""
        ends_ms = np.sort(at["end"])
        return float(ends_ms[self.lead_in - 1] if self.lead_in else at["start"].min()), float(ends_ms[-1])

    def window_ms(self, at: Columns) -> float:
        start_ms, end_ms = self.window(at)
        return end_ms - start_ms

    def work_ms(self, contention: Contention) -> Columns:
        """Each step's time on an idle host. A call that lost its lines gets the median of its kind."""
        work_ms = {step: self.logged_ms(step) for step in self.spans}
        for step in contention.sensitivities:
            unloaded_ms = self.load.work_ms(step, self.spans[step], contention)
            sensitive = self.pageable if step == "upload_ntt" else True
            work_ms[step] = np.where(sensitive, unloaded_ms, work_ms[step])
        for values_ms in work_ms.values():
            if np.isnan(values_ms).any():
                for rows in [*(group.rows for group in self.groups), np.arange(len(values_ms))]:
                    values_ms[rows] = first_known(values_ms[rows], quantile(values_ms[rows], 0.5))
        return {step: np.nan_to_num(values_ms) for step, values_ms in work_ms.items()}


def read_block(stitched: StitchedRun, phases: Phases, rows: Indices, lead_in: int, weight: float) -> Block:
    calls = stitched.calls[rows]
    at = {name.removesuffix("_at_ms"): floats(calls, name) for name in calls.columns if "_at_" in name}
    at["accepted"] = stitched.accepted_ms(calls)
    _put_in_order(at)
    at["dispatched"] = _dispatched_ms(stitched, calls, at)
    start, end = ({k: v[rows] for k, v in edge.items()} for edge in (phases.start, phases.end))

    whole_lock = stitched.setup.lock_scope == "whole"
    prep_start_ms = at["lock"] if whole_lock else at["entry"]
    prep_end_ms = prep_start_ms + floats(calls, "prep_msm_ms") + 0.5
    # The barrier dates prep's end more surely than a prep line, which may be another call's.
    waited = end["barrier"] - start["barrier"] > _ROUNDING_MS
    prep_end_ms = np.where(
        waited, end["barrier"], np.minimum(prep_end_ms, first_known(end["barrier"], np.inf))
    )
    b_g2_end_ms = np.minimum(prep_end_ms + floats(calls, "b_g2_msm_ms") + 0.5, at["end"])
    b_g2_narrows_ms = prep_end_ms + _B_G2_PARALLEL_SHARE * (b_g2_end_ms - prep_end_ms)
    done_ms = np.maximum(at["unlock"], first_known(b_g2_end_ms, -np.inf))
    held_for_b_g2 = whole_lock and stitched.setup.b_g2_joined
    rest_start_ms = np.fmax(start["lock_rest"], b_g2_end_ms) if held_for_b_g2 else start["lock_rest"]
    entry_ms = at["start"] if whole_lock else at["entry"]
    holding_ms = at["end"] + or_zero(floats(calls, "finalizer_lock_wait_ms"))
    holds = holding_ms, holding_ms + or_zero(floats(calls, "finalizer_process_ms"))
    unknown_ms = end["unknown"] - start["unknown"]
    spans = {
        "synthesis": (at["synth_start"], at["queued"]),
        "tracker": (at["pickup"], at["start"]),
        "finalize": holds,
        "enter": (at["start"], entry_ms),
        "pre_lock": (prep_end_ms if stitched.setup.overlaps_upload else entry_ms, at["lock_request"]),
        "lock_setup": (
            start["lock_setup"],
            end["lock_setup"] + unknown_ms + _unwaited_ms(start, end, waited),
        ),
        **{phase: (start[phase], end[phase]) for phase in SPLIT_PHASES},
        "lock_rest": (rest_start_ms, at["unlock"]),
        "prep": (prep_start_ms, prep_end_ms),
        "b_g2": (prep_end_ms, b_g2_narrows_ms),
        "b_g2_rest": (b_g2_narrows_ms, b_g2_end_ms),
        "finish": (done_ms, at["end"]),
        "rejoin": _rejoining(calls, at, done_ms if stitched.setup.b_g2_joined else at["unlock"]),
    }
    groups = [_narrowed(group, rows) for group in phases.groups]
    groups = [group for group in groups if len(group.rows)]
    pageable = np.zeros(len(rows), dtype=bool)
    for group in groups:
        pageable[group.rows] = group.inputs["pinned"] == 0
    cold, whole_job = _beyond_the_pool(stitched, calls, pageable)
    pinnable = pageable & ~cold & ~whole_job
    load = Load(spans["synthesis"], spans["b_g2"])
    return Block(
        calls, lead_in, weight, at, spans, groups, pageable, pinnable, cold, _retakes(calls, at), load
    )


def fit_contention(blocks: list[Block], stitched: StitchedRun, host: Host, gpus: int) -> Contention:
    """Every call has a prep and a b_g2, which show best how much syntheses disturb this host."""
    calm = Contention({}, host.cores, gpus)
    assumed = {
        step: assumed_sensitivity(step, stitched, host.installed_cores or host.cores)
        for step in SENSITIVE_STEPS
    }
    fitted = {step: _fit(step, assumed[step], blocks, calm) for step in ("prep", "b_g2")}
    factor = float(np.mean([fitted[step].per_synthesis / assumed[step].per_synthesis for step in fitted]))
    for step in assumed.keys() - fitted.keys():
        prior = assumed[step]._replace(per_synthesis=assumed[step].per_synthesis * max(min(factor, 1), 0.1))
        fitted[step] = _fit(step, prior, blocks, calm)
    return replace(calm, sensitivities=fitted)


def _fit(step: str, assumed: Sensitivity, blocks: list[Block], calm: Contention) -> Sensitivity:
    samples = []
    for block in blocks:
        usable = block.pageable if step == "upload_ntt" else True
        if step == "synthesis":  # a cold one is slow for growing its buffers
            usable = ~block.calls["cold"].fill_null(False).to_numpy()
        beside = block.load.beside(step, block.spans[step])
        each_ms = block.logged_ms(step) / floats(block.calls, "circuits") / calm.crowding(step, beside[:, 0])
        samples += [(np.where(usable, each_ms, np.nan)[g.rows], beside[g.rows]) for g in block.groups]
    return fit_sensitivity(assumed, samples)


def _beyond_the_pool(stitched: StitchedRun, calls: pl.DataFrame, pageable: Mask) -> tuple[Mask, Mask]:
    """cuzk pins no synthesis that begins before it knows the circuit's size, and no whole-job proof."""
    cold, whole_job = calls["cold"].fill_null(False).to_numpy(), calls["partition"].is_null().to_numpy()
    # A scheduler that stands in for cuzk's may pin from the start, so the log must show that this one cannot.
    cold_stay_pageable = stitched.log.has("no_capacity_hint") or (pageable[cold].all() and not pageable.all())
    return cold & pageable & ~whole_job & cold_stay_pageable, whole_job & ~whole_job.all()


def _unwaited_ms(start: Columns, end: Columns, waited: Mask) -> Floats:
    """A barrier too short to be a wait is rounding, but the lock was held for it all the same."""
    return np.where(waited, 0, end["barrier"] - start["barrier"])


def _dispatched_ms(stitched: StitchedRun, calls: pl.DataFrame, at: Columns) -> Floats:
    """When each call's job was ready for synthesis: its input parsed and its SRS loaded."""
    if not stitched.log.has("job_dispatched"):
        return np.where(known(floats(calls, "partition")), at["accepted"], at["synth_start"])
    last_ms = first_known(at["synth_start"], at["queued"]) + _ROUNDING_MS
    lines = stitched.timed("job_dispatched").filter(pl.col("job_id").is_in(calls["job_id"].implode()))
    moments_ms: dict[str, list[float]] = {}
    for job_id, at_ms in lines.select("job_id", "at_ms").drop_nulls().rows():
        moments_ms.setdefault(job_id, []).append(at_ms)
    return np.array(
        [
            max((ms for ms in moments_ms.get(job_id, ()) if ms <= by_ms), default=np.nan)
            for job_id, by_ms in zip(calls["job_id"].to_list(), last_ms.tolist(), strict=True)
        ]
    )


def _put_in_order(at: Columns) -> None:
    """Fill in the moments before GPU_START that a cut log lacks, and undo TIMELINE's small inversions."""
    at["pickup"] = np.fmin(at["pickup"], at["start"])
    made_before_the_log = np.isnan(at["queued"]) & (np.cumsum(known(at["synth_start"])) == 0)
    at["queued"] = np.where(made_before_the_log, at["pickup"].min(), np.fmin(at["queued"], at["pickup"]))
    at["synth_start"] = np.minimum(at["synth_start"], at["queued"])
    at["entry"] = np.fmax(at["entry"], at["start"])
    at["lock_request"] = np.minimum(at["lock_request"], at["lock"])


def _rejoining(calls: pl.DataFrame, at: Columns, done_ms: Floats) -> Span:
    """From a worker's last duty in a call to its next pickup, which shows only if a partition was waiting."""
    following = neighbour_in_group(floats(calls, "worker"), at["pickup"], 1)
    pickup_ms = take(at["pickup"], following)
    shown = pickup_ms - take(at["queued"], following) > _ROUNDING_MS
    left_out = floats(calls, "call") - np.arange(len(calls))  # rises at each failed call
    shown &= take(left_out, following) == left_out  # or the worker may have spent the time on one
    returned_ms = at["start"] + floats(calls, "prove_start_ms") - done_ms
    usual_ms = quantile(np.where(shown, pickup_ms - done_ms, np.nan), 0.5)
    guessed_ms = np.fmin(done_ms + first_known(returned_ms, usual_ms, 0.0), pickup_ms)
    return done_ms, np.where(shown, pickup_ms, guessed_ms)


def _retakes(calls: pl.DataFrame, at: Columns) -> Mask:
    gpus = floats(calls, "gpu")
    before = neighbour_in_group(floats(calls, "worker"), at["pickup"], -1)
    again = (before >= 0) & (before == neighbour_in_group(gpus, at["lock"], -1))
    released_ms, had_waiter = take(at["unlock"], before) - _ROUNDING_MS, np.zeros(len(calls), dtype=bool)
    for gpu in np.unique(gpus):
        own = gpus == gpu
        asked, served = (
            np.searchsorted(np.sort(at[k][own]), released_ms[own]) for k in ("lock_request", "lock")
        )
        had_waiter[own] = asked > served
    return np.asarray(again & had_waiter)


def _narrowed(group: Group, rows: Indices) -> Group:
    """Its floors stay those of the whole run."""
    place = np.minimum(np.searchsorted(group.rows, rows), len(group.rows) - 1)
    member = group.rows[place] == rows
    return replace(group.only(place[member]), rows=np.flatnonzero(member))
