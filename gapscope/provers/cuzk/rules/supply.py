"""Rules on an empty queue: the GPU is starved of partitions, or has no jobs."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.analysis.findings import NotChecked, Outcome, Remedy, RuledOut
from gapscope.analysis.stretches import cause_ms
from gapscope.core.arrays import floats, quantile
from gapscope.core.text import counted, duration
from gapscope.provers.cuzk.remedies import synthesis_setting
from gapscope.provers.cuzk.rules.context import CuzkContext

_NEEDS_QUEUE = "TIMELINE lines (stderr)"
_Advice = tuple[list[str], list[Remedy]]


def starvation(context: CuzkContext) -> Iterator[Outcome]:
    if not (context.setup.has_queue and context.setup.has_clock):
        yield NotChecked("starved", "starvation", _NEEDS_QUEUE)
        return
    if not context.matters("starved"):
        lost = context.amount(context.total_ms("starved"))
        why = f"The GPU waits for synthesis, the pacer or memory only {lost}."
        yield RuledOut("starved", "starvation", why)
        return
    for reason, title, explain in (
        ("synthesis", "Synthesis cannot keep the GPU fed", _by_synthesis),
        ("pacer", "The dispatch pacer holds synthesis back", _by_pacer),
        ("memory_budget", "The memory budget holds synthesis back", _by_budget),
        ("srs_load", "The GPU waits while an SRS loads from disk", _by_srs_load),
    ):
        stretches = context.analysis.stretches.filter(pl.col("reason") == reason)
        lost_ms = stretches.select(cause_ms("starved").sum()).item()
        if context.is_costly("starved", lost_ms):
            rule = (f"starved-{reason.replace('_', '-')}", title)
            instances = context.worst_gaps(pl.col("reason") == reason)
            yield context.finding(
                rule, "starved", lost_ms, *explain(context, _running(context, stretches)), instances
            )


def _running(context: CuzkContext, stretches: pl.DataFrame) -> float:
    """The mean number of syntheses running during these stretches."""
    start_ms, end_ms = floats(stretches, "start_at_ms"), floats(stretches, "end_at_ms")
    return float(np.average(context.analysis.syntheses_beside(start_ms, end_ms), weights=end_ms - start_ms))


def _by_synthesis(context: CuzkContext, running: float) -> _Advice:
    slots = context.setup.synthesis_workers
    evidence = [f"Meanwhile {running:.1f} syntheses ran{f', of {slots} allowed' if slots else ''}."]
    synthesis_ms = quantile(
        (context.column("queued_at_ms") - context.column("synth_start_at_ms"))[context.chosen], 0.5
    )
    held_ms = quantile((context.column("unlock_at_ms") - context.column("lock_at_ms"))[context.chosen], 0.5)
    needed = synthesis_ms / held_ms * len(context.analysis.used_gpus) if held_ms > 0 else np.nan
    if needed > 0:
        evidence.append(
            f"A partition takes {duration(synthesis_ms)} to synthesise and holds the GPU "
            f"{duration(held_ms)}, "
            f"so it takes {needed:.1f} at once to keep up."
        )
    more_jobs = Remedy(
        "setting",
        "Keep the next job queued (Curio's [Cuzk] MaxPending), so its synthesis overlaps this "
        "one's GPU work.",
    )
    if slots and (slots > needed or running < slots - 1):
        evidence.append("The slots suffice: the GPU waits because jobs arrive only after it has run dry.")
        return evidence, [
            more_jobs,
            Remedy("hardware", "Faster cores and memory shorten each job's first synthesis."),
        ]
    target = (
        f" to about {np.ceil(needed):.0f}"
        if needed > 0 and "total_budget" not in synthesis_setting(context.run)
        else ""
    )
    return evidence, [
        Remedy(
            "setting",
            f"Raise {synthesis_setting(context.run)}{target}, in steps: too many at once "
            "has made real runs slower.",
        ),
        Remedy("hardware", "Add cores and memory channels for each GPU."),
    ]


def _by_pacer(context: CuzkContext, running: float) -> _Advice:
    evidence = [f"Partitions waited to be dispatched while only {running:.1f} syntheses ran."]
    if target := context.log.last("pacer_enabled", "gpu_queue_target"):
        evidence.append(f"The pacer aims at {counted(target, 'queued partition')}.")
    if drained := len(context.log.table("pacer_drained")):
        evidence.append(f"It found the pipeline drained {counted(drained, 'time')}.")
    return evidence, [
        Remedy("setting", "Raise pipeline.max_gpu_queue_depth, or set it to 0 to turn the pacer off.")
    ]


def _by_budget(context: CuzkContext, running: float) -> _Advice:
    evidence = [f"Partitions waited for memory while {running:.1f} syntheses ran."]
    if context.setup.partitions_in_budget:
        evidence.append(
            f"The budget holds {counted(context.setup.partitions_in_budget, 'partition')} at once."
        )
    if waits := len(context.log.table("budget_wait")) + len(context.log.table("budget_exceeded")):
        evidence.append(f"The daemon logged {counted(waits, 'wait')} for the budget.")
    else:
        evidence.append("This is inferred; RUST_LOG=info,cuzk_core::memory=debug logs each wait.")
    return evidence, [
        Remedy(
            "setting",
            "Raise memory.total_budget, or lower memory.safety_margin, if the host has RAM to spare.",
        ),
        Remedy("hardware", "Add RAM: a PoRep partition in flight takes 14 GiB."),
    ]


def _by_srs_load(context: CuzkContext, running: float) -> _Advice:
    loads = context.log.table("srs_loaded")
    longest_ms = quantile(floats(loads, "elapsed_ms"), 1)
    circuits = counted(loads["circuit_id"].n_unique(), "circuit")
    evidence = [f"{counted(len(loads), 'load')} for {circuits}, the longest {duration(longest_ms)}."]
    budgeted = context.setup.dialect == "lock-timed" or context.log.has("memory_budget")
    keep = (
        "Raise memory.eviction_min_idle, so that an idle SRS stays."
        if budgeted
        else "List the circuit in srs.preload."
    )
    return evidence, [Remedy("setting", keep), Remedy("hardware", "Keep the parameter files on NVMe.")]


def no_work(context: CuzkContext) -> Iterator[Outcome]:
    rule = ("no-work", "The daemon has no work for the GPU")
    total_ms = context.total_ms("no_work")
    if not (context.setup.has_queue and context.setup.has_clock):
        yield NotChecked(rule[0], "lack of jobs", _NEEDS_QUEUE)
    elif not context.matters("no_work"):
        yield RuledOut(rule[0], "lack of jobs", f"Work was at hand for all but {context.amount(total_ms)}.")
    else:
        pauses = context.analysis.stretches.filter(pl.col("cause") == "no_work", cause_ms("no_work") >= 1)
        longest_ms = quantile(floats(pauses, "end_at_ms") - floats(pauses, "start_at_ms"), 1)
        evidence = [
            f"{counted(len(pauses), 'pause')} with nothing queued or in synthesis, the longest "
            f"{duration(longest_ms)}."
        ]
        if not context.log.has("job_enqueued", "job_dispatched"):
            evidence.append(
                "The log has no job lines, so a job counts as accepted only from its first SYNTH_START."
            )
        remedies = [
            Remedy(
                "setting",
                "Send more jobs, and let them queue (Curio's [Cuzk] MaxPending). No tuning of "
                "the prover helps.",
            )
        ]
        yield context.finding(
            rule, "no_work", total_ms, evidence, remedies, context.worst_gaps(pl.col("cause") == "no_work")
        )
