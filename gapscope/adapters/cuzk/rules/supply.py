"""Rules on a GPU that is starved of partitions."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.remedies import PACER_OFF, larger_budget, more_jobs, more_syntheses
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.adapters.cuzk.settings import MISREAD_GIB, threads_may_be_limited
from gapscope.analysis.rules import LEAST_SHARE
from gapscope.analysis.stretches import cause_ms
from gapscope.model.actions import Remedy, Setting, remedy
from gapscope.model.findings import Outcome, not_checked, ruled_out
from gapscope.util.arrays import floats, quantile
from gapscope.util.text import counted, duration

_FINDINGS = {
    "starved-synthesis": ("slots", "late_jobs", "last_jobs", "synthesis"),
    "starved-pacer": ("pacer",),
    "starved-memory-budget": ("memory_budget",),
    "starved-srs-load": ("srs_load",),
}
_MINUTE_MS = 60_000
_Advice = tuple[list[str], list[Remedy]]


def starvation(context: CuzkContext) -> Iterator[Outcome]:
    if not (context.setup.has_queue and context.setup.has_clock):
        yield not_checked("starved", "TIMELINE lines (stderr)")
        return
    if not context.matters("starved"):
        lost = context.amount(context.total_ms("starved"))
        why = f"The GPU waits for synthesis, the pacer or memory only {lost}."
        yield ruled_out("starved", why)
        return
    starved = context.analysis.stretches.filter(pl.col("cause") == "starved")
    lost_ms = dict(starved.group_by("reason").agg(cause_ms("starved").sum()).rows())
    for name, reasons in _FINDINGS.items():
        total_ms = sum(lost_ms.get(reason, 0) for reason in reasons)
        if context.is_costly("starved", total_ms):
            main, *others = sorted(reasons, key=lambda reason: -lost_ms.get(reason, 0))
            slots = context.setup.synthesis_workers or 0
            if main == "last_jobs" and lost_ms.get("slots") and context.needed_syntheses > slots:
                # With more workers, the last jobs would have begun sooner too.
                main, others = "slots", ["last_jobs", "late_jobs"]
            running = _running(context, starved.filter(pl.col("reason") == main))
            reason = (
                "cores" if main in ("slots", "synthesis") and _is_short_of_cores(context, running) else main
            )
            evidence, remedies = _EXPLANATIONS[reason](context, running)
            labels = context.run.vocabulary.reasons
            evidence += [
                f"{context.amount(lost_ms[other])} of it is due to {labels[other]} instead."
                for other in others
                if other != "synthesis" and context.analysis.share(lost_ms.get(other, 0)) >= LEAST_SHARE
            ]
            instances = context.worst_gaps(pl.col("reason").is_in(reasons))
            variant = None if reason == "cores" and _may_be_the_setting(context) else reason
            yield replace(
                context.finding(name, "starved", total_ms, evidence, remedies, instances, variant),
                reason=reason,
            )


def _running(context: CuzkContext, stretches: pl.DataFrame) -> float:
    """The mean number of syntheses running during these stretches."""
    start_ms, end_ms = floats(stretches, "start_at_ms"), floats(stretches, "end_at_ms")
    return float(np.average(context.analysis.syntheses_beside(start_ms, end_ms), weights=end_ms - start_ms))


def _is_short_of_cores(context: CuzkContext, running: float) -> bool:
    """A synthesis takes a core at least, so another worker would only share one."""
    return context.cores is not None and running >= context.cores


def _may_be_the_setting(context: CuzkContext) -> bool:
    return threads_may_be_limited(context.stitched, context.analysis.evidence)


def _at_once(running: float) -> str:
    if running < 0.5:
        return "hardly any partition was being synthesised"
    return f"about {counted(round(running) or 1, 'partition was', 'partitions were')} being synthesised"


def _pace(context: CuzkContext) -> list[str]:
    """A sentence on how many syntheses it takes to keep up, where that is known."""
    if not context.needed_syntheses > 0:
        return []
    synthesis_ms, held_ms = context.median_ms("synth_start", "queued"), context.median_ms("lock", "unlock")
    return [
        f"A partition takes {duration(synthesis_ms)} to synthesise and holds a GPU for {duration(held_ms)}, "
        f"so it takes {math.ceil(context.needed_syntheses)} at once to keep up."
    ]


def _by_slots(context: CuzkContext, running: float) -> _Advice:
    slots, needed = context.setup.synthesis_workers, context.needed_syntheses
    allowed = f", of {slots} allowed" if slots else ""
    evidence = [f"While the GPU waited, {_at_once(running)}{allowed}.", *_pace(context)]
    if slots and slots >= needed:
        evidence.append(
            "That many run, but they start and finish together, and the queue empties in between."
        )
    return evidence, [*more_syntheses(context.stitched, context.host, needed), remedy("more-cores")]


def _by_synthesis(context: CuzkContext, running: float) -> _Advice:
    """The log shows neither a partition that waits nor a job that is late."""
    evidence, remedies = _by_slots(context, running)
    if context.log.has("job_enqueued", "job_dispatched"):
        return evidence, remedies
    unknown = (
        "No line says when jobs arrived, so the log cannot tell late jobs from too few synthesis workers."
    )
    others = [] if context.setup.synthesis_workers else remedies
    return [*evidence, unknown], [more_jobs(context.stitched), *others]


def _by_cores(context: CuzkContext, running: float) -> _Advice:
    remedies, unit = [remedy("more-cores")], "core"
    if _may_be_the_setting(context):
        remedies.insert(
            0, remedy("all-threads", now=context.cores, setting=Setting("synthesis", "threads", 0))
        )
        unit = "thread"
    cores = counted(context.cores or 0, unit)
    evidence = [
        f"While the GPU waited, {_at_once(running)} on {cores}, so more workers would only share them."
    ]
    return evidence + _pace(context), remedies


def _by_late_jobs(context: CuzkContext, running: float) -> _Advice:
    evidence = [f"While the GPU waited, {_at_once(running)}, and no other was waiting to start."]
    return evidence, [more_jobs(context.stitched)]


def _by_last_jobs(context: CuzkContext, running: float) -> _Advice:
    evidence = [
        f"While the GPU waited, {_at_once(running)}, and no job came after them. This is paid once a run."
    ]
    return evidence, []


def _by_pacer(context: CuzkContext, running: float) -> _Advice:
    evidence = [f"Partitions waited to be dispatched while {_at_once(running)}."]
    if target := context.host.pacer_target:
        evidence.append(f"The pacer aims at {counted(target, 'queued partition')}.")
    if drained := len(context.log.table("pacer_drained")):
        evidence.append(f"It found the pipeline drained {counted(drained, 'time')}.")
    return evidence, [PACER_OFF]


def _by_budget(context: CuzkContext, running: float) -> _Advice:
    evidence = [f"Partitions waited for memory while {_at_once(running)}."]
    if budget_gib := context.log.last("memory_budget", "total_budget_gib"):
        evidence.append(f"The budget is {budget_gib:.0f} GiB, for the SRS and all the partitions in flight.")
    if budget_gib == MISREAD_GIB and not context.analysis.evidence.config:
        evidence.append('That is what the daemon makes of a size that it cannot read, such as "312.5GiB".')
    slots, room = context.setup.synthesis_workers, context.setup.partitions_in_budget
    if slots and room and slots >= room:
        evidence.append(f"It also limits the daemon to {counted(slots, 'synthesis worker')}.")
    if waits := len(context.log.table("budget_wait")) + len(context.log.table("budget_exceeded")):
        evidence.append(f"The daemon logged {counted(waits, 'wait')} for the budget.")
    else:
        evidence.append("This is inferred; RUST_LOG=info,cuzk_core::memory=debug logs each wait.")
    return evidence, larger_budget(context.stitched, context.host, context.needed_syntheses)


def _by_srs_load(context: CuzkContext, running: float) -> _Advice:
    loads = context.stitched.timed("srs_loaded")
    longest_ms = quantile(floats(loads, "elapsed_ms"), 1)
    circuits = tuple(sorted(map(str, loads["circuit_id"].drop_nulls().unique())))
    evidence = [
        f"{counted(len(loads), 'load')} for {counted(len(circuits), 'circuit')}, the longest "
        f"{duration(longest_ms)}."
    ]
    # The daemon loads a circuit's SRS again only after it has evicted it.
    between_ms = loads.select(pl.col("at_ms").diff().over("circuit_id")).to_series().drop_nulls().to_list()
    if between_ms:
        evidence.append(f"An SRS was evicted and loaded again {counted(len(between_ms), 'time')}.")
        idle = Setting("memory", "eviction_min_idle", f"{math.ceil(max(between_ms) / _MINUTE_MS)}m")
        return evidence, [remedy("keep-idle-srs", setting=idle), remedy("srs-on-nvme")]
    evidence.append("Each was its circuit's first, which is paid once a start.")
    if context.setup.dialect == "lock-timed" or context.log.has("memory_budget"):
        return evidence, [remedy("srs-on-nvme")]
    return evidence, [
        remedy("preload-srs", setting=Setting("srs", "preload", circuits)),
        remedy("srs-on-nvme"),
    ]


_EXPLANATIONS = {
    "slots": _by_slots,
    "cores": _by_cores,
    "late_jobs": _by_late_jobs,
    "last_jobs": _by_last_jobs,
    "synthesis": _by_synthesis,
    "pacer": _by_pacer,
    "memory_budget": _by_budget,
    "srs_load": _by_srs_load,
}
