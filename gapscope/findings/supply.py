"""Rules on an empty queue: the GPU is starved of partitions, or has no jobs."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.analysis.attribution import cause_ms
from gapscope.core.arrays import floats, quantile
from gapscope.core.text import counted, duration
from gapscope.findings.case import Case
from gapscope.findings.finding import NotChecked, Outcome, Remedy, RuledOut
from gapscope.findings.remedies import synthesis_setting

_NEEDS_QUEUE = "TIMELINE lines (stderr)"
_Advice = tuple[list[str], list[Remedy]]


def starvation(case: Case) -> Iterator[Outcome]:
    if not (case.setup.has_queue and case.setup.has_clock):
        yield NotChecked("starved", "starvation", _NEEDS_QUEUE)
        return
    if not case.matters("starved"):
        why = (
            f"The GPU waits for synthesis, the pacer or memory only {case.amount(case.total_ms('starved'))}."
        )
        yield RuledOut("starved", "starvation", why)
        return
    for reason, title, explain in (
        ("synthesis", "Synthesis cannot keep the GPU fed", _by_synthesis),
        ("pacer", "The dispatch pacer holds synthesis back", _by_pacer),
        ("memory_budget", "The memory budget holds synthesis back", _by_budget),
        ("srs_load", "The GPU waits while an SRS loads from disk", _by_srs_load),
    ):
        stretches = case.analysis.stretches.filter(pl.col("reason") == reason)
        lost_ms = stretches.select(cause_ms("starved").sum()).item()
        if case.is_costly("starved", lost_ms):
            rule = (f"starved-{reason.replace('_', '-')}", title)
            instances = case.worst_gaps(pl.col("reason") == reason)
            yield case.finding(rule, "starved", lost_ms, *explain(case, _running(case, stretches)), instances)


def _running(case: Case, stretches: pl.DataFrame) -> float:
    """The mean number of syntheses running during these stretches."""
    start_ms, end_ms = floats(stretches, "start_at_ms"), floats(stretches, "end_at_ms")
    return float(np.average(case.analysis.syntheses_beside(start_ms, end_ms), weights=end_ms - start_ms))


def _by_synthesis(case: Case, running: float) -> _Advice:
    slots = case.setup.synthesis_workers
    evidence = [f"Meanwhile {running:.1f} syntheses ran{f', of {slots} allowed' if slots else ''}."]
    synthesis_ms = quantile(
        (case.column("queued_at_ms") - case.column("synth_start_at_ms"))[case.chosen], 0.5
    )
    held_ms = quantile((case.column("unlock_at_ms") - case.column("lock_at_ms"))[case.chosen], 0.5)
    needed = synthesis_ms / held_ms * len(case.analysis.used_gpus) if held_ms > 0 else np.nan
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
        if needed > 0 and "total_budget" not in synthesis_setting(case)
        else ""
    )
    return evidence, [
        Remedy(
            "setting",
            f"Raise {synthesis_setting(case)}{target}, in steps: too many at once has made real runs slower.",
        ),
        Remedy("hardware", "Add cores and memory channels for each GPU."),
    ]


def _by_pacer(case: Case, running: float) -> _Advice:
    evidence = [f"Partitions waited to be dispatched while only {running:.1f} syntheses ran."]
    if target := case.log.last("pacer_enabled", "gpu_queue_target"):
        evidence.append(f"The pacer aims at {counted(target, 'queued partition')}.")
    if drained := len(case.log.table("pacer_drained")):
        evidence.append(f"It found the pipeline drained {counted(drained, 'time')}.")
    return evidence, [
        Remedy("setting", "Raise pipeline.max_gpu_queue_depth, or set it to 0 to turn the pacer off.")
    ]


def _by_budget(case: Case, running: float) -> _Advice:
    evidence = [f"Partitions waited for memory while {running:.1f} syntheses ran."]
    if case.setup.partitions_in_budget:
        evidence.append(f"The budget holds {counted(case.setup.partitions_in_budget, 'partition')} at once.")
    if waits := len(case.log.table("budget_wait")) + len(case.log.table("budget_exceeded")):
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


def _by_srs_load(case: Case, running: float) -> _Advice:
    loads = case.log.table("srs_loaded")
    longest_ms = quantile(floats(loads, "elapsed_ms"), 1)
    circuits = counted(loads["circuit_id"].n_unique(), "circuit")
    evidence = [f"{counted(len(loads), 'load')} for {circuits}, the longest {duration(longest_ms)}."]
    budgeted = case.setup.dialect == "lock-timed" or case.log.has("memory_budget")
    keep = (
        "Raise memory.eviction_min_idle, so that an idle SRS stays."
        if budgeted
        else "List the circuit in srs.preload."
    )
    return evidence, [Remedy("setting", keep), Remedy("hardware", "Keep the parameter files on NVMe.")]


def no_work(case: Case) -> Iterator[Outcome]:
    rule = ("no-work", "The daemon has no work for the GPU")
    total_ms = case.total_ms("no_work")
    if not (case.setup.has_queue and case.setup.has_clock):
        yield NotChecked(rule[0], "lack of jobs", _NEEDS_QUEUE)
    elif not case.matters("no_work"):
        yield RuledOut(rule[0], "lack of jobs", f"Work was at hand for all but {case.amount(total_ms)}.")
    else:
        pauses = case.analysis.stretches.filter(pl.col("cause") == "no_work", cause_ms("no_work") >= 1)
        longest_ms = quantile(floats(pauses, "end_at_ms") - floats(pauses, "start_at_ms"), 1)
        evidence = [
            f"{counted(len(pauses), 'pause')} with nothing queued or in synthesis, the longest "
            f"{duration(longest_ms)}."
        ]
        if not case.log.has("job_enqueued", "job_dispatched"):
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
        yield case.finding(
            rule, "no_work", total_ms, evidence, remedies, case.worst_gaps(pl.col("cause") == "no_work")
        )
