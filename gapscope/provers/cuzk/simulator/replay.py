"""One log, ready to be replayed with any change."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.core.arrays import Columns, Floats, Mask, first_known, floats, known
from gapscope.core.errors import GapscopeError
from gapscope.core.intervals import most_at_once
from gapscope.core.text import counted, percent
from gapscope.provers.cuzk.model.parameters import Parameters
from gapscope.provers.cuzk.model.phases import Phases
from gapscope.provers.cuzk.simulator.block import Block, read_block
from gapscope.provers.cuzk.simulator.change import Change
from gapscope.provers.cuzk.simulator.contention import (
    PUBLISHED_PER_SYNTHESIS,
    SENSITIVE_STEPS,
    Contention,
    Sensitivity,
    assumed_sensitivity,
    fit_sensitivity,
)
from gapscope.provers.cuzk.simulator.demand import read_demand
from gapscope.provers.cuzk.simulator.effects import change_work
from gapscope.provers.cuzk.simulator.pipeline import Layout, Workload, simulate
from gapscope.provers.cuzk.simulator.sample import choose_cuts
from gapscope.provers.cuzk.simulator.tracing import Replayed, replayed_causes
from gapscope.provers.cuzk.stitch import Run

Outlook = Literal["logged", "central", "optimistic", "pessimistic"]

LEAST_CALLS = 4
_LEAST_TIMED_SHARE = 0.7
_WORST_ERROR_SHARE = 0.2
_SHARED_QUEUE_ERROR_SHARE = 0.02
_PROBED_CALLS = 2000
# How often the worker that releases the mutex takes it again, when it can: 12% as measured, 28% at most.
_RETAKE_SHARES: dict[Outlook, float] = {"central": 0.12, "optimistic": 0.0, "pessimistic": 0.28}
_RETAKE_WITHIN_MS = 5.0  # a worker that is back this soon can beat a sleeping waiter to it
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, and never fall into step with the workers


@dataclass(frozen=True)
class Outcome:
    layout: Layout
    replays: list[Replayed]

    @cached_property
    def ratios(self) -> Floats:
        """For each block, replayed time over logged time."""
        return np.array([each.window_ms(at) / each.window_ms(each.at) for each, at, _ in self.replays])

    @property
    def ratio(self) -> float:
        return float(self.ratios @ [block.weight for block, _, _ in self.replays])

    def mean_ms(self, start: str, end: str) -> float:
        """The mean time between two of a call's moments."""
        spans_ms = np.concatenate([at[end] - at[start] for _, at, _ in self.replays])
        return float(spans_ms[known(spans_ms)].mean()) if known(spans_ms).any() else 0.0


class Replay:
    """Raises GapscopeError where the log is too thin, or where the model cannot reproduce it."""

    def __init__(self, analysis: Analysis, run: Run, phases: Phases, most_calls: int) -> None:
        self.analysis, self.run, self.phases = analysis, run, phases
        self.blocks, self.calls = _read_blocks(analysis, run, phases, most_calls)
        self.gpus: list[int] = sorted({g for each in self.blocks for g in each.calls["gpu"].to_list()})
        self.layout = self._read_layout()
        slots, budget = self.layout.synthesis_workers, self.layout.budget
        self.demands = [read_demand(each, slots, budget) for each in self.blocks]
        contention = Contention({step: self._fit(step) for step in SENSITIVE_STEPS})
        self._contentions: dict[Outlook, Contention] = {
            "logged": contention,
            "central": contention,
            "optimistic": contention.scaled(0.5),
            "pessimistic": contention.scaled(1.4, PUBLISHED_PER_SYNTHESIS),
        }
        self._work_ms: dict[Outlook, list[Columns]] = {}
        self._outcomes: dict[tuple[Change, Outlook], Outcome] = {}

        self._keeps_gpus = False
        self.baseline = self._simulate(Change(), "logged")
        if len(self.gpus) > 1 and abs(self.baseline.ratio - 1) > _SHARED_QUEUE_ERROR_SHARE:
            self._keeps_gpus = True  # one queue does not explain this log, so try each GPU with its own
            shared, self.baseline = self.baseline, self._simulate(Change(), "logged")
            if abs(shared.ratio - 1) < abs(self.baseline.ratio - 1):
                self._keeps_gpus, self.baseline = False, shared
        if not abs(self.baseline.ratio - 1) <= _WORST_ERROR_SHARE:
            raise GapscopeError(
                f"the unchanged replay misses this log's time by {percent(abs(self.baseline.ratio - 1))}, "
                "so no prediction from it would hold. Lost lines or failed calls do that: see "
                "`gapscope diagnose`, and select a clean stretch with --since and --until."
            )

    @property
    def replayed_calls(self) -> int:
        return sum(len(each.calls) - each.lead_in for each in self.blocks)

    def outcome(self, change: Change, outlook: Outlook = "central") -> Outcome:
        if (change, outlook) not in self._outcomes:
            self._outcomes[change, outlook] = self._simulate(change, outlook)
        return self._outcomes[change, outlook]

    def ratio(self, change: Change, outlook: Outlook = "central") -> float:
        """The time with a change over the time without. Both have the same luck at the mutex."""
        outcome = self.outcome(change, outlook)
        unchanged = self.outcome(Change()) if outcome.layout.gpu_workers > 1 else self.baseline
        return outcome.ratio / unchanged.ratio

    def causes(self, change: Change) -> dict[str, float]:
        """Each cause's share of the time; the baseline's for an empty change."""
        outcome = self.outcome(change) if change else self.baseline
        shares = replayed_causes(outcome.layout, outcome.replays)
        if change:  # `ratio` carries over the log's luck at the mutex, which is all a matter of barrier waits
            luck = self.ratio(change) * self.baseline.ratio / outcome.ratio - 1
            shares["barrier_wait"] = max(shares["barrier_wait"] + luck, 0)
        return {cause: share / sum(shares.values()) for cause, share in shares.items()}

    def _simulate(self, change: Change, outlook: Outlook) -> Outcome:
        layout, contention = self._changed_layout(change), self._contentions[outlook]
        if outlook not in self._work_ms:
            self._work_ms[outlook] = [each.work_ms(contention) for each in self.blocks]
        replays = []
        for block, demand, work_ms in zip(self.blocks, self.demands, self._work_ms[outlook], strict=True):
            work_ms = change_work(work_ms, block, change, _parameters(block, outlook))
            work_ms["synthesis"] += demand.turnaround_ms
            logged_gpus = np.searchsorted(self.gpus, floats(block.calls, "gpu")).tolist()
            workload = Workload(
                work_ms,
                pageable=block.pageable & ~(block.pinnable & change.pinned),
                turns=np.argsort(np.argsort(first_known(block.at["lock"], block.at["start"]))).tolist(),
                retakes=_retakes(block, layout, outlook),
                retake_within_ms=np.inf if outlook == "logged" else _RETAKE_WITHIN_MS,
                gpus=logged_gpus if self._keeps_gpus and layout.gpus == len(self.gpus) else None,
                demand=demand,
            )
            replays.append((block, simulate(layout, workload, contention), workload.pageable))
        return Outcome(layout, replays)

    def _changed_layout(self, change: Change) -> Layout:
        was = self.layout
        added_slots = max((change.synthesis_workers or 0) - was.synthesis_workers, 0)
        return replace(
            was,
            gpus=change.gpus or was.gpus,
            gpu_workers=change.gpu_workers or was.gpu_workers,
            synthesis_workers=change.synthesis_workers or was.synthesis_workers,
            whole_lock=was.whole_lock and not change.narrow_lock,
            b_g2_joined=was.b_g2_joined and not change.split_finalize,
            extra_room=added_slots,  # a synthesis worker is no use without memory for its partition
        )

    def _read_layout(self) -> Layout:
        """The logged settings, or more where the log shows more at once."""
        setup = self.run.setup

        def most(start: str, end: str) -> int:
            return max(most_at_once(each.at[start], each.at[end]) for each in self.blocks)

        calls = pl.concat(each.calls.select("gpu", "worker") for each in self.blocks)
        workers = max(calls.group_by("gpu").agg(pl.col("worker").n_unique())["worker"].to_list())
        budget = setup.partitions_in_budget
        return Layout(
            gpus=len(self.gpus),
            gpu_workers=max(workers, min(setup.workers_per_gpu or 1, len(calls))),
            synthesis_workers=max(setup.synthesis_workers or 1, most("synth_start", "queued")),
            budget=max(budget, most("synth_start", "end")) if budget else None,
            whole_lock=setup.lock_scope == "whole",
            b_g2_joined=setup.b_g2_joined,
            prep_before_lock=setup.overlaps_upload,
        )

    def _fit(self, step: str) -> Sensitivity:
        samples = []
        for block in self.blocks:
            usable = block.pageable if step == "upload_ntt" else True
            if step == "synthesis":  # a cold one is slow for growing its buffers
                usable = ~block.calls["cold"].fill_null(False).to_numpy()
            each_ms = np.where(usable, block.logged_ms(step) / floats(block.calls, "circuits"), np.nan)
            beside = block.load.beside(step, block.spans[step])
            samples += [(each_ms[group.rows], beside[group.rows]) for group in block.groups]
        return fit_sensitivity(
            assumed_sensitivity(step, self.run, self.phases.groups[0].hardware.cores), samples
        )


def _read_blocks(analysis: Analysis, run: Run, phases: Phases, most_calls: int) -> tuple[list[Block], int]:
    """The blocks to replay, and how many calls they stand for."""
    if not run.setup.has_clock or not run.setup.has_queue:
        raise GapscopeError(
            "this log is too thin to replay: without TIMELINE's SYNTH and GPU lines, nothing says when "
            "partitions were made or taken. Capture the daemon's whole stderr, unfiltered."
        )
    end_at_ms = floats(run.calls, "end_at_ms")
    rows = np.flatnonzero((end_at_ms >= floats(run.calls, "start_at_ms")) & known(floats(run.calls, "gpu")))
    chosen = np.flatnonzero(analysis.window.chosen.to_numpy()[rows])
    if len(chosen) < LEAST_CALLS or not analysis.seconds_per_proof:
        raise GapscopeError(
            f"this log is too thin to replay: {counted(len(chosen), 'call')} ran from start to end, and a "
            f"pipeline shows only in {LEAST_CALLS} or more. Capture a longer run, or widen the selection."
        )
    first, end = int(chosen[0]), int(chosen[-1]) + 1
    if first == 0 and run.calls["synth_start_at_ms"][int(rows[0])] is None:
        # The log begins in mid-flight, and its first calls waited for others that it does not show.
        first = min((run.setup.workers_per_gpu or 1) * len(run.setup.gpus), end - LEAST_CALLS)
    probed = run.calls[rows[max((first + end - _PROBED_CALLS) // 2, 0) :][:_PROBED_CALLS]]
    in_flight = most_at_once(
        first_known(floats(probed, "synth_start_at_ms"), floats(probed, "start_at_ms")),
        floats(probed, "end_at_ms"),
    )
    blocks = [
        read_block(run, phases, rows[cut.first - cut.lead_in : cut.end], cut.lead_in, cut.weight)
        for cut in choose_cuts(end_at_ms[rows], first, end, in_flight, most_calls)
    ]
    timed_share = np.mean(np.concatenate([known(floats(each.calls, "gpu_total_ms")) for each in blocks]))
    if timed_share < _LEAST_TIMED_SHARE or not all(each.window_ms(each.at) > 0 for each in blocks):
        raise GapscopeError(
            f"this log is too thin to replay: {percent(float(timed_share))} of its calls have their "
            "CUZK_TIMING phases and take measurable time. Capture the daemon's whole stderr, unfiltered."
        )
    return blocks, end - first


def _parameters(block: Block, outlook: Outlook) -> list[Parameters]:
    if outlook in ("logged", "central"):
        return [group.hardware.parameters for group in block.groups]
    return [
        group.hardware.extreme_parameters()[0 if outlook == "optimistic" else -1] for group in block.groups
    ]


def _retakes(block: Block, layout: Layout, outlook: Outlook) -> Mask:
    """The race for the mutex is luck, so only the baseline repeats the log's results."""
    if outlook == "logged":
        return block.retook
    drawn = (np.arange(len(block.retook)) * _GOLDEN_RATIO + 0.5) % 1 < _RETAKE_SHARES[outlook]
    return drawn & (not layout.b_g2_joined)  # a worker that assembles the proof is too late for the race
