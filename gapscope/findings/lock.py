"""Rules on what the CPU does while it holds the GPU's lock, or keeps a worker from it.

prep   |--------------------------|-- b_g2 -----------------------|
lock   |-- upload, NTT, H MSM --|xx|-- batch add --|-- tail --|yyy|     xx barrier_wait, yyy cpu_msm
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.analysis.attribution import cause_ms
from gapscope.analysis.vocabulary import PHASES
from gapscope.core.text import counted, duration
from gapscope.findings.case import Case
from gapscope.findings.finding import NotChecked, Outcome, Remedy, RuledOut
from gapscope.findings.remedies import RELEASE, b_g2_threads, second_worker, synthesis_setting
from gapscope.stitch.sections import residual_ms

_HOST_WORK = {
    "lock_setup": "allocation and device syncs",
    "upload_ntt": "pauses between copies",
    "h_msm": "set-up, syncs and the final sum",
    "batch_add": "downloads and bucket sums",
    "tail_msm": "CPU bucket sums, slowed by any b_g2 beside them",
    "lock_rest": "teardown",
}
_SUMMED = ("ntt_msm_h_ms", "batch_add_ms", "tail_msm_ms", "gpu_total_ms")


def host_work_under_lock(case: Case) -> Iterator[Outcome]:
    rule = ("host-work-under-lock", "Syncs and host work keep the lock while the GPU waits")
    total_ms = case.total_ms("lock_overhead")
    if not case.matters("lock_overhead"):
        if case.logs("gpu_total_ms"):
            yield RuledOut(rule[0], "host work under the lock", f"It costs only {case.amount(total_ms)}.")
        else:
            yield NotChecked(rule[0], "host work under the lock", "CUZK_TIMING lines (stderr)")
        return
    by_phase = case.analysis.stretches.group_by("phase").agg(cause_ms("lock_overhead").sum().alias("ms"))
    large = by_phase.filter(pl.col("ms") >= total_ms / 20).sort("ms", descending=True).rows()
    work = dict.fromkeys(_HOST_WORK, "launches and syncs") if case.setup.prover else _HOST_WORK
    evidence = [f"{case.amount(ms)} in {PHASES[phase].label}: {work[phase]}." for phase, ms in large]
    remedies = []
    if large[0][0] == "tail_msm":
        evidence.append(
            f"The tail's kernels are the same on every call, yet it logs {case.typical('tail_msm_ms')}."
        )
        remedies += b_g2_threads(case)
    if not case.setup.is_at_least("ntt-detail"):
        remedies.append(
            Remedy("upgrade", f"Move to {RELEASE}, which keeps its device buffers between calls.")
        )
    remedies.append(Remedy("code change", "Finish the bucket sums on the GPU, or after the lock is dropped."))
    instances = case.worst_calls(case.per_call_ms("lock_overhead"), "tail_msm")
    yield case.finding(rule, "lock_overhead", total_ms, evidence, remedies, instances)


def barrier_wait(case: Case) -> Iterator[Outcome]:
    rule = ("barrier-wait", "The lock holder waits for its CPU prep")
    total_ms = case.total_ms("barrier_wait")
    if not case.logs("barrier_wait_ms"):
        yield NotChecked(rule[0], "barrier wait", "CUZK_TIMING gpu_tid lines (stderr)")
        return
    if not case.matters("barrier_wait"):
        why = f"It costs only {case.amount(total_ms)}."
        if not case.log.has("barrier_wait"):
            most_ms = np.nanmax(residual_ms({name: case.column(name) for name in _SUMMED})[case.chosen])
            why = f"gpu_total_ms exceeds its three phases by at most {most_ms:.0f} ms."
        yield RuledOut(
            rule[0], "barrier wait", why if total_ms or "exceeds" in why else "No call waited for its prep."
        )
        return
    waits_ms = case.per_call_ms("barrier_wait")
    waited = waits_ms >= 1
    evidence = [
        f"{waited.sum():,} of {counted(len(case.analysis.calls), 'call')} waited, "
        f"{duration(total_ms / max(waited.sum(), 1))} on average, with the lock held and the GPU idle."
    ]
    if {"prep_msm_ms", "ntt_msm_h_ms"} <= case.analysis.spreads.keys():
        evidence.append(
            f"{case.typical('prep_msm_ms')} outlasts {case.typical('ntt_msm_h_ms')}, which it overlaps."
        )
    if (case.setup.workers_per_gpu or 0) > 1 and case.setup.has_clock:
        at_once = case.column("lock_at_ms") - case.column("lock_request_at_ms") < 5
        evidence.append(
            f"{np.count_nonzero(waited & at_once):,} of them got the lock at once, so no other "
            "call hid their prep."
        )
    remedies = [
        *second_worker(case, "the other's prep"),
        Remedy(
            "code change",
            "Take the lock only once prep is nearly done, or give the witness scan more threads.",
        ),
        Remedy("setting", f"A lower {synthesis_setting(case)} speeds up prep, if the GPU is not starved."),
    ]
    yield case.finding(
        rule,
        "barrier_wait",
        total_ms,
        evidence,
        remedies,
        case.worst_calls(waits_ms, "barrier_wait", "tail_msm"),
    )


def b_g2_critical_path(case: Case) -> Iterator[Outcome]:
    rule = ("b-g2-critical-path", "The GPU waits while its worker finishes b_g2 on the CPU")
    total_ms = case.total_ms("cpu_msm")
    if not case.setup.b_g2_joined and case.setup.dialect:
        yield RuledOut(rule[0], "b_g2", "This build finishes b_g2 apart from the GPU worker.")
    elif not (case.logs("b_g2_end_at_ms") and case.setup.has_queue) and not case.matters("cpu_msm"):
        yield NotChecked(rule[0], "b_g2", "CUZK_TIMING and TIMELINE lines together (stderr)")
    elif not case.matters("cpu_msm"):
        yield RuledOut(rule[0], "b_g2", f"Other work hides all but {case.amount(total_ms)} of it.")
    else:
        start_ms, end_ms = case.column("phases_end_at_ms"), case.column("end_at_ms")
        lost_ms = case.per_call_ms("cpu_msm") + case.free_time_during("cpu_msm", start_ms, end_ms)
        evidence = [f"The worker waits {case.amount(total_ms)} after its GPU phases, with work at hand."]
        if "b_g2_msm_ms" in case.analysis.spreads and (time := case.analysis.call_time):
            evidence.append(
                f"{case.typical('b_g2_msm_ms')} starts only after prep, and outlasts the GPU phases by "
                f"{duration(time.b_g2_wait_ms)} a call."
            )
        remedies = second_worker(case, "the other's b_g2")
        if case.setup.is_at_least("narrow-lock"):
            remedies.append(
                Remedy("upgrade", f"Move to {RELEASE}, where a finalizer waits for b_g2 instead.")
            )
        remedies += b_g2_threads(case)
        yield case.finding(
            rule, "cpu_msm", total_ms, evidence, remedies, case.worst_calls(lost_ms, "b_g2_msm")
        )


def whole_call_lock(case: Case) -> Iterator[Outcome]:
    rule = ("whole-call-lock", "One lock is held over the whole call, CPU work included")
    if case.setup.lock_scope != "whole":
        if case.setup.dialect:
            yield RuledOut(rule[0], "whole-call lock", "This build locks each GPU for its GPU phases alone.")
        return
    cause = max(("cpu_msm", "barrier_wait"), key=case.total_ms)
    evidence = [
        f"No other call can use the GPU during {case.amount(case.total_ms('cpu_msm'))} of b_g2 and "
        f"{case.amount(case.total_ms('barrier_wait'))} of waiting for prep."
    ]
    if not case.setup.dialect_is_certain:
        evidence.append(
            "With no start-up lines, this may instead be the narrow-lock dialect with one worker."
        )
    remedies = [Remedy("upgrade", f"Move to {RELEASE}, which locks only the GPU phases. No setting does.")]
    blamed, lost_ms = (cause, case.total_ms(cause)) if case.matters(cause) else (None, None)
    yield case.finding(
        rule, blamed, lost_ms, evidence, remedies, case.worst_calls(case.per_call_ms(cause), "epilogue")
    )
