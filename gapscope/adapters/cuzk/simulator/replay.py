"""One log, ready to be replayed with any change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Literal

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.adapters.cuzk.estimate.phases import Phases
from gapscope.adapters.cuzk.host import read_host
from gapscope.adapters.cuzk.simulator.block import Block, fit_contention
from gapscope.adapters.cuzk.simulator.contention import PUBLISHED_PER_SYNTHESIS, Contention, scarcity
from gapscope.adapters.cuzk.simulator.demand import read_demand
from gapscope.adapters.cuzk.simulator.dispatch import Supply
from gapscope.adapters.cuzk.simulator.effects import change_work, on_other_cpus, warm_and_cold_ms
from gapscope.adapters.cuzk.simulator.memory import Memory, partition_gib, read_memory, srs_in_use_gib
from gapscope.adapters.cuzk.simulator.pipeline import ColdStart, Layout, Workload, simulate
from gapscope.adapters.cuzk.simulator.sample import read_blocks
from gapscope.adapters.cuzk.simulator.to_run import Replayed, replayed_causes
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.analysis import Analysis
from gapscope.model.change import Change
from gapscope.util.arrays import Columns, Floats, Mask, first_known, floats, known, quantile
from gapscope.util.errors import GapscopeError
from gapscope.util.intervals import most_at_once
from gapscope.util.text import percent

# logged: the log's own order at the lock, and its own reasons to start each synthesis.
# steady: as central, but the cold start keeps its logged size, so that no gain is owed to shortening it.
Outlook = Literal["logged", "central", "steady", "optimistic", "pessimistic"]

_WORST_ERROR_SHARE = 0.2
_SHARED_QUEUE_ERROR_SHARE = 0.02
_DISPATCHER_ERROR_SHARE = 0.1
# How often the worker that releases the mutex takes it again, when it can: 12% as measured, 28% at most.
_RETAKE_SHARE = 0.12
_MOST_RETAKE_SHARE = 0.28
_CROWDED_RETAKE_SHARE = 0.5  # as measured on 4 cores, where a woken waiter must first wait for one
_RETAKE_PRIOR_CALLS = 60  # a log of so many calls moves that share half way to its own
_RETAKE_WITHIN_MS = 5.0  # a worker that is back this soon can beat a sleeping waiter to it
_LARGE_CHANGE_SHARE = 0.1
_WARY_SCALING = 0.7  # at worst, work that spreads over cores speeds up by this power of their number
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, and never fall into step with the workers


@dataclass(frozen=True)
class Outcome:
    layout: Layout
    replays: list[Replayed]

    @cached_property
    def ratios(self) -> Floats:
        """For each block, replayed time over logged time."""
        return np.array([each.window_ms(at) / each.window_ms(each.at) for each, at in self.replays])

    @cached_property
    def ratio(self) -> float:
        return float(self.ratios @ [block.weight for block, _ in self.replays])

    def mean_ms(self, start: str, end: str) -> float:
        """The mean time between two of a call's moments."""
        spans_ms = np.concatenate([at[end] - at[start] for _, at in self.replays])
        return float(spans_ms[known(spans_ms)].mean()) if known(spans_ms).any() else 0.0

    @cached_property
    def idle_share(self) -> float:
        """Of the GPUs' time, how much their locks were free or waited for prep: all that supply can gain."""
        worked = 0.0
        for block, at in self.replays:
            window_ms = block.window(at)
            held_ms, waited_ms = (
                (np.clip(at[end], *window_ms) - np.clip(at[start], *window_ms)).sum()
                for start, end in (("lock", "unlock"), ("barrier_start", "batch_add_start"))
            )
            worked += block.weight * (held_ms - waited_ms) / block.window_ms(block.at)
        return 1 - worked / self.layout.gpus / self.ratio


class Replay:
    """Raises GapscopeError where the log is too thin, or where the model cannot reproduce it."""

    def __init__(self, analysis: Analysis, stitched: StitchedRun, phases: Phases, most_calls: int) -> None:
        self.analysis, self.stitched, self.phases = analysis, stitched, phases
        self.blocks, self.calls = read_blocks(analysis, stitched, phases, most_calls)
        self.host = read_host(stitched, phases, analysis.evidence)
        self.gpus: list[int] = sorted({g for each in self.blocks for g in each.calls["gpu"].to_list()})
        self.layout, self._room = self._read_layout()
        self.demands = [read_demand(each, self.layout.synthesis_workers, self._room) for each in self.blocks]
        self.partition_gib = float(np.median([gib for each in self.blocks for gib in partition_gib(each)]))
        self._fitted = fit_contention(self.blocks, stitched, self.host, len(self.gpus))
        self._contentions: dict[tuple[Outlook, int | None, int], Contention] = {}
        self._work_ms: dict[Outlook, list[Columns]] = {}
        self._workloads: dict[tuple[Change, Outlook], list[Workload]] = {}
        self._outcomes: dict[tuple[Change, Outlook], Outcome] = {}
        self._memories: list[Memory] | None = None  # None where the log's own reasons hold synthesis back
        self.kept_gib = 0.0  # of the budget, what holds no partitions: the SRS and the precompiled circuit
        self.baseline = self._replay_as_logged()
        self._model_the_dispatcher()

    @property
    def replayed_calls(self) -> int:
        return sum(len(each.calls) - each.lead_in for each in self.blocks)

    @property
    def srs_gib(self) -> float:
        return min(max(srs_in_use_gib(self.stitched, each) for each in self.blocks), self.kept_gib)

    def outcome(self, change: Change, outlook: Outlook = "central") -> Outcome:
        change = self.spelt_out(change)
        if outlook == "steady" and not (change.alters_supply and any(map(_starts_cold, self.blocks))):
            outlook = "central"
        if (change, outlook) not in self._outcomes:
            self._outcomes[change, outlook] = self._simulate(change, outlook)
        return self._outcomes[change, outlook]

    def ratio(self, change: Change, outlook: Outlook = "central") -> float:
        """The time with a change over the time without.

        Where the free replay misses the log, that is luck at the mutex or a fault of the model. A small
        change is taken to keep both, so that it shows no false gain. A large one keeps half.
        """
        if not change:
            return 1.0
        outcome, free = self.outcome(change, outlook), self.outcome(Change())
        ends_a_race = outcome.layout.gpu_workers == 1 < self.layout.gpu_workers
        if ends_a_race or (self.host.pacer_target and change.gpu_queue_depth is not None):
            return outcome.ratio / self.baseline.ratio
        if self.host.pacer_target:  # it magnifies luck, so a gain must hold against the better of the two
            return outcome.ratio / min(free.ratio, self.baseline.ratio)
        ratio = outcome.ratio / free.ratio
        redrawn = min(abs(1 - ratio) / _LARGE_CHANGE_SHARE, 1) / 2
        return float(ratio * (free.ratio / self.baseline.ratio) ** redrawn)

    @property
    def crowding_share(self) -> float:
        """By how much a third fewer syntheses would speed up the step that minds them most."""
        slots = self.layout.synthesis_workers
        many, fewer = (self._fitted.slowdowns(count, 0) for count in (slots, slots * 2 // 3))
        return max(1 - fewer[step] / many[step] for step in many)

    def causes(self, changes: Sequence[Change]) -> list[dict[str, float]]:
        """Each cause's share of the time; the baseline's for an empty change."""
        outcomes = [self.outcome(change) if change else self.baseline for change in changes]
        every = replayed_causes([(each.layout, each.replays) for each in outcomes])
        for change, outcome, shares in zip(changes, outcomes, every, strict=True):
            if change:  # `ratio` carries over the log's luck at the mutex, which is a matter of barrier waits
                luck = self.ratio(change) * self.baseline.ratio / outcome.ratio - 1
                shares["barrier_wait"] = max(shares["barrier_wait"] + luck, 0)
        return [{cause: share / sum(shares.values()) for cause, share in shares.items()} for shares in every]

    def spelt_out(self, change: Change) -> Change:
        """With all that an upgrade brings, and the synthesis workers that the daemon would really run."""
        setup, was = self.stitched.setup, self.layout
        if change.upgrade:
            brought = Change(
                pinned=True,
                narrow_lock=True,
                split_finalize=True,
                gpu_workers=2 if setup.enters_under_lock else None,
                gpus=max(len(setup.gpus), was.gpus) if not setup.is_at_least("ntt-detail") else None,
            )
            change = (brought | change).without("upgrade")
        slots = self.host.synthesis_workers(
            change.synthesis_workers, change.memory_budget_gib, was.synthesis_workers
        )
        return replace(change, synthesis_workers=None if slots == was.synthesis_workers else slots)

    def _replay_as_logged(self) -> Outcome:
        baseline = self._simulate(Change(), "logged")
        if len(self.gpus) > 1 and abs(baseline.ratio - 1) > _SHARED_QUEUE_ERROR_SHARE:
            self.layout = replace(self.layout, keeps_gpus=True)
            baseline = min(baseline, self._simulate(Change(), "logged"), key=lambda each: abs(each.ratio - 1))
            self.layout = baseline.layout
        if not abs(baseline.ratio - 1) <= _WORST_ERROR_SHARE:
            raise GapscopeError(
                f"the unchanged replay misses this log's time by {percent(abs(baseline.ratio - 1))}, "
                "so no prediction from it would hold. Lost lines or failed calls do that: see "
                "`gapscope diagnose`, and select a clean stretch with --since and --until."
            )
        return baseline

    def _model_the_dispatcher(self) -> None:
        """Work out the budget's and the pacer's waits too, unless the log's own reasons replay it better."""
        if not self.host.budget_gib or not self.stitched.log.has("memory_budget", "budget_wait"):
            return
        memories = self._memories = [
            read_memory(self.stitched, block, demand, self.host.budget_gib)
            for block, demand in zip(self.blocks, self.demands, strict=True)
        ]
        self.kept_gib = max(self.host.budget_gib - each.free + each.extracting_gib for each in memories)
        modelled = self.outcome(Change())
        if abs(modelled.ratio - 1) > _DISPATCHER_ERROR_SHARE:
            self._memories, self._outcomes = None, {}
            if abs(modelled.ratio - 1) < abs(self.outcome(Change()).ratio - 1):
                self._memories, self._outcomes = memories, {(Change(), "central"): modelled}

    def _simulate(self, change: Change, outlook: Outlook) -> Outcome:
        was = self.layout
        layout = replace(
            was,
            gpus=change.gpus or was.gpus,
            gpu_workers=change.gpu_workers or was.gpu_workers,
            synthesis_workers=change.synthesis_workers or was.synthesis_workers,
            whole_lock=was.whole_lock and not change.narrow_lock,
            b_g2_joined=was.b_g2_joined and not change.split_finalize,
            keeps_gpus=was.keeps_gpus and change.gpus in (None, was.gpus),
        )
        contention = self._contention(outlook, change.cores or self.host.cores, layout.gpus)
        work = reduce(Change.without, _SCHEDULING, change)
        if (work, outlook) not in self._workloads:
            self._workloads[work, outlook] = [
                self._workload(n, work, outlook) for n in range(len(self.blocks))
            ]
        replays = [
            (block, simulate(layout, workload, self._supply(n, change, outlook), contention))
            for n, (block, workload) in enumerate(
                zip(self.blocks, self._workloads[work, outlook], strict=True)
            )
        ]
        return Outcome(layout, replays)

    def _contention(self, outlook: Outlook, cores: int | None, gpus: int) -> Contention:
        outlook = outlook if outlook in _CONTENTION_SCALES else "central"
        if (outlook, cores, gpus) not in self._contentions:
            scaled = self._fitted.scaled(*_CONTENTION_SCALES[outlook])
            if cpus := self._cpus(cores, outlook):
                scaled = scaled.on_cpus(*cpus)
            self._contentions[outlook, cores, gpus] = replace(scaled, cores=cores, gpus=gpus)
        return self._contentions[outlook, cores, gpus]

    def _cpus(self, cores: int | None, outlook: Outlook) -> tuple[float, float] | None:
        """The host's CPUs before and after. None if they stay, as when only synthesis.threads is raised."""
        before = self.host.installed_cores or self.host.cores
        if not cores or not before or (self.host.cores or 0) <= cores <= before:
            return None
        factor = cores / before
        return before, before * (factor**_WARY_SCALING if outlook == "pessimistic" and factor > 1 else factor)

    def _workload(self, n: int, change: Change, outlook: Outlook) -> Workload:
        block, demand = self.blocks[n], self.demands[n]
        like = outlook if outlook in _CONTENTION_SCALES else "central"
        if like not in self._work_ms:
            contention = self._contention(like, self.host.cores, len(self.gpus))
            self._work_ms[like] = [each.work_ms(contention) for each in self.blocks]
        work_ms, parameters = dict(self._work_ms[like][n]), _parameters(block, outlook)
        work_ms["synthesis"] = work_ms["synthesis"] + demand.turnaround_ms
        if outlook == "logged":
            work_ms["finalize"] = 0 * work_ms["finalize"]
        else:
            work_ms["tracker"] = np.maximum(work_ms["tracker"] - block.tracker_wait_ms, 0)
        if cpus := self._cpus(change.cores, outlook):
            threads = self.stitched.log.last("gpu_threads", "gpu_threads") or np.inf
            work_ms = on_other_cpus(work_ms, block, *cpus, threads)
        work_ms = change_work(work_ms, block, change, parameters)
        pageable, cold_start = block.pageable & ~(block.pinnable & change.pinned), None
        if outlook not in ("logged", "steady") and _starts_cold(block):
            pooled = block.cold | ~pageable
            work_ms["upload_ntt"], cold_ms = warm_and_cold_ms(work_ms, block, parameters)
            kinds = np.where(pooled, block.calls["proof_kind"].fill_null("").to_numpy(), np.array(None))
            pageable, cold_start = ~pooled, ColdStart(kinds.tolist(), cold_ms.tolist())
        return Workload(
            {step: values_ms.tolist() for step, values_ms in work_ms.items()},
            pageable=pageable.tolist(),
            turns=np.argsort(np.argsort(first_known(block.at["lock"], block.at["start"]))).tolist(),
            retakes=self._retakes(block, change, outlook).tolist(),
            retake_within_ms=np.inf if outlook == "logged" else _RETAKE_WITHIN_MS,
            gpus=np.searchsorted(self.gpus, floats(block.calls, "gpu")).tolist(),
            demand=demand,
            cold_start=cold_start,
        )

    def _supply(self, n: int, change: Change, outlook: Outlook) -> Supply:
        block, demand, host = self.blocks[n], self.demands[n], self.host
        added_gib = (
            change.memory_budget_gib - host.budget_gib if change.memory_budget_gib and host.budget_gib else 0
        )
        target = change.gpu_queue_depth
        if self._memories and outlook != "logged":
            target = host.pacer_target if target is None else target
            memory = self._memories[n]
            supply = Supply(demand.job_gates, replace(memory, free=memory.free + added_gib))
        else:
            extra_room = int(added_gib // self.partition_gib)
            if not host.budget_gib:  # a synthesis worker is no use without memory for its partition
                extra_room = max((change.synthesis_workers or 0) - self.layout.synthesis_workers, 0)
            room = Memory((self._room or np.inf) + extra_room, [1.0] * len(block.calls))
            gates = demand.job_gates if self.is_paced and target is not None else demand.gates
            supply = Supply(gates, room, extra_room=extra_room)
        if change.keep_queued:
            supply = replace(supply, gates=demand.without_pauses(supply.gates))
        usual_ms = quantile(block.at["end"] - block.at["start"], 0.5) if target and block.lead_in else None
        return replace(supply, pacer_target=target or 0, usual_call_ms=usual_ms)

    @property
    def models_the_dispatcher(self) -> bool:
        return self._memories is not None

    @cached_property
    def is_paced(self) -> bool:
        return self.stitched.log.has("pacer_enabled", "pacer_status")

    def _retakes(self, block: Block, change: Change, outlook: Outlook) -> Mask:
        """The race for the mutex is luck, so only the baseline repeats the log's results."""
        if outlook == "logged":
            return block.retook
        share = self._retake_share
        if cpus := self._cpus(change.cores, outlook):
            share = min(
                share * _usual_retake_share(cpus[1]) / _usual_retake_share(cpus[0]), _CROWDED_RETAKE_SHARE
            )
        share = {"optimistic": 0.0, "pessimistic": max(share, _MOST_RETAKE_SHARE)}.get(outlook, share)
        drawn = (np.arange(len(block.retook)) * _GOLDEN_RATIO + 0.5) % 1 < share
        # A worker that assembles the proof is too late for the race.
        return drawn & (change.split_finalize or not self.layout.b_g2_joined)

    @cached_property
    def _retake_share(self) -> float:
        usual = _usual_retake_share(self.host.installed_cores or self.host.cores)
        if self.layout.gpu_workers == 1 or self.layout.b_g2_joined:
            return usual
        retaken = sum(np.count_nonzero(each.retook) for each in self.blocks)
        chances = sum(np.count_nonzero(each.at["pickup"] > each.at["queued"] + 2) for each in self.blocks)
        return float(retaken + usual * _RETAKE_PRIOR_CALLS) / (chances + _RETAKE_PRIOR_CALLS)

    def _read_layout(self) -> tuple[Layout, int | None]:
        """The logged settings, or more where the log shows more at once; and the partitions that fit."""
        setup = self.stitched.setup

        def most(start: str, end: str) -> int:
            return max(most_at_once(each.at[start], each.at[end]) for each in self.blocks)

        calls = pl.concat(each.calls.select("gpu", "worker") for each in self.blocks)
        workers = max(calls.group_by("gpu").agg(pl.col("worker").n_unique())["worker"].to_list())
        room = setup.partitions_in_budget and int(setup.partitions_in_budget)
        layout = Layout(
            gpus=len(self.gpus),
            gpu_workers=max(workers, min(setup.workers_per_gpu or 1, len(calls))),
            synthesis_workers=max(setup.synthesis_workers or 1, most("synth_start", "queued")),
            whole_lock=setup.lock_scope == "whole",
            b_g2_joined=setup.b_g2_joined,
            prep_before_lock=setup.overlaps_upload,
        )
        return layout, max(room, most("synth_start", "end")) if room else None


_SCHEDULING = (
    "gpu_workers",
    "synthesis_workers",
    "memory_budget_gib",
    "gpu_queue_depth",
    "keep_queued",
    "gpus",
)
_CONTENTION_SCALES: dict[Outlook, tuple[float, float]] = {
    "central": (1.0, 0.0),
    "optimistic": (0.5, 0.0),
    "pessimistic": (1.4, PUBLISHED_PER_SYNTHESIS),
}


def _usual_retake_share(cpus: float | None) -> float:
    return min(_RETAKE_SHARE * scarcity(cpus), _CROWDED_RETAKE_SHARE)


def _starts_cold(block: Block) -> bool:
    return not block.lead_in and bool(block.cold.any())


def _parameters(block: Block, outlook: Outlook) -> list[Parameters]:
    if outlook not in ("optimistic", "pessimistic"):
        return [group.hardware.parameters for group in block.groups]
    return [
        group.hardware.extreme_parameters()[0 if outlook == "optimistic" else -1] for group in block.groups
    ]
