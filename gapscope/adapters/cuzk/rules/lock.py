"""Rules on what the CPU does while it holds the GPU's lock, or keeps a worker from it.

prep   |--------------------------|-- b_g2 -----------------------|
lock   |-- upload, NTT, H MSM --|xx|-- batch add --|-- tail --|yyy|     xx barrier_wait, yyy cpu_msm
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.records import call_time
from gapscope.adapters.cuzk.remedies import b_g2_threads, second_worker, upgrade
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.adapters.cuzk.stitch.sections import residual_ms
from gapscope.analysis.stretches import cause_ms
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome, not_checked, ruled_out
from gapscope.util.text import counted, duration

_SUMMED = ("ntt_msm_h_ms", "batch_add_ms", "tail_msm_ms", "gpu_total_ms")


def host_work_under_lock(context: CuzkContext) -> Iterator[Outcome]:
    total_ms = context.total_ms("lock_overhead")
    if not context.matters("lock_overhead"):
        if context.logs("gpu_total_ms"):
            yield ruled_out("host-work-under-lock", f"It costs only {context.amount(total_ms)}.")
        else:
            yield not_checked("host-work-under-lock", "CUZK_TIMING lines (stderr)")
        return
    by_phase = (
        context.analysis.stretches.lazy()
        .group_by("phase")
        .agg(cause_ms("lock_overhead").sum().alias("ms"))
        .collect(engine="streaming")
    )
    large = (
        by_phase.filter(pl.col("ms") >= total_ms / 20).sort("ms", "phase", descending=[True, False]).rows()
    )
    phases = context.run.vocabulary.phases
    evidence = [
        f"{context.amount(ms)} in {phases[phase].label}: {phases[phase].host_work}." for phase, ms in large
    ]
    remedies = []
    if large[0][0] == "tail_msm":
        evidence.append(
            f"The tail's kernels are the same on every call, yet it logs {context.typical('tail_msm_ms')}."
        )
        remedies += b_g2_threads(context.stitched, context.host)
    if not context.setup.is_at_least("ntt-detail"):
        remedies.append(upgrade(context.stitched))
    remedies.append(remedy("bucket-sums-outside-lock"))
    instances = context.worst_calls(context.per_call_ms("lock_overhead"), "tail_msm")
    yield context.finding("host-work-under-lock", "lock_overhead", total_ms, evidence, remedies, instances)


def barrier_wait(context: CuzkContext) -> Iterator[Outcome]:
    total_ms = context.total_ms("barrier_wait")
    if not context.logs("barrier_wait_ms"):
        yield not_checked("barrier-wait", "CUZK_TIMING gpu_tid lines (stderr)")
        return
    if not context.matters("barrier_wait"):
        why = f"It costs only {context.amount(total_ms)}." if total_ms else "No call waited for its prep."
        if not context.log.has("barrier_wait"):
            most_ms = np.nanmax(residual_ms({name: context.column(name) for name in _SUMMED})[context.chosen])
            why = f"gpu_total_ms exceeds its three phases by at most {most_ms:.0f} ms."
        yield ruled_out("barrier-wait", why)
        return
    waits_ms = context.per_call_ms("barrier_wait")
    waited = waits_ms >= 1
    evidence = [
        f"{waited.sum():,} of {counted(len(context.analysis.calls), 'call')} waited, "
        f"{duration(total_ms / max(waited.sum(), 1))} on average, with the lock held and the GPU idle."
    ]
    if {"prep_msm_ms", "ntt_msm_h_ms"} <= context.analysis.spreads.keys():
        evidence.append(
            f"{context.typical('prep_msm_ms')} outlasts {context.typical('ntt_msm_h_ms')}, which it overlaps."
        )
    if (context.setup.workers_per_gpu or 0) > 1 and context.setup.has_clock:
        at_once = context.column("lock_at_ms") - context.column("lock_request_at_ms") < 5
        evidence.append(
            f"{np.count_nonzero(waited & at_once):,} of them got the lock at once, so no other "
            "call hid their prep."
        )
    remedies = [
        *second_worker(context.stitched, "the other's prep"),
        *context.fewer_syntheses("speeds up prep"),
        remedy("lock-after-prep"),
    ]
    yield context.finding(
        "barrier-wait",
        "barrier_wait",
        total_ms,
        evidence,
        remedies,
        context.worst_calls(waits_ms, "barrier_wait", "tail_msm"),
    )


def b_g2_critical_path(context: CuzkContext) -> Iterator[Outcome]:
    total_ms = context.total_ms("cpu_msm")
    if not context.setup.b_g2_joined and context.setup.dialect:
        yield ruled_out("b-g2-critical-path", "This build finishes b_g2 apart from the GPU worker.")
    elif not (context.logs("b_g2_end_at_ms") and context.setup.has_queue) and not context.matters("cpu_msm"):
        yield not_checked("b-g2-critical-path", "CUZK_TIMING and TIMELINE lines together (stderr)")
    elif not context.matters("cpu_msm"):
        yield ruled_out("b-g2-critical-path", f"Other work hides all but {context.amount(total_ms)} of it.")
    else:
        start_ms, end_ms = context.column("phases_end_at_ms"), context.column("end_at_ms")
        lost_ms = context.per_call_ms("cpu_msm") + context.free_time_during("cpu_msm", start_ms, end_ms)
        evidence = [f"The worker waits {context.amount(total_ms)} after its GPU phases, with work at hand."]
        if "b_g2_msm_ms" in context.analysis.spreads and (time := call_time(context.analysis.logged)):
            evidence.append(
                f"{context.typical('b_g2_msm_ms')} starts only after prep, and outlasts the GPU phases by "
                f"{duration(time.parts_ms['b_g2_wait_ms'])} a call."
            )
        remedies = second_worker(context.stitched, "the other's b_g2")
        if context.setup.is_at_least("narrow-lock"):
            remedies.append(upgrade(context.stitched))
        remedies += b_g2_threads(context.stitched, context.host)
        yield context.finding(
            "b-g2-critical-path",
            "cpu_msm",
            total_ms,
            evidence,
            remedies,
            context.worst_calls(lost_ms, "b_g2_msm"),
        )


def whole_call_lock(context: CuzkContext) -> Iterator[Outcome]:
    if context.setup.lock_scope != "whole":
        if context.setup.dialect:
            yield ruled_out("whole-call-lock", "This build locks each GPU for its GPU phases alone.")
        return
    cause = max(("cpu_msm", "barrier_wait"), key=context.total_ms)
    evidence = [
        f"No other call can use the GPU during {context.amount(context.total_ms('cpu_msm'))} of b_g2 and "
        f"{context.amount(context.total_ms('barrier_wait'))} of waiting for prep."
    ]
    if not context.setup.dialect_is_certain:
        evidence.append("With no start-up lines, this may instead be a later build that has one worker.")
    remedies = [upgrade(context.stitched)]
    blamed, lost_ms = (cause, context.total_ms(cause)) if context.matters(cause) else (None, None)
    yield context.finding(
        "whole-call-lock",
        blamed,
        lost_ms,
        evidence,
        remedies,
        context.worst_calls(context.per_call_ms(cause), "epilogue"),
    )
