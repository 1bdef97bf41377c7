"""Rules on the run as a whole: its cold start, unused GPUs, failures and missing lines."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.core.arrays import floats, known, or_zero, quantile
from gapscope.core.text import counted, duration
from gapscope.findings.case import LEAST_SHARE, Case
from gapscope.findings.finding import NotChecked, Outcome, Remedy, RuledOut
from gapscope.findings.remedies import RELEASE
from gapscope.findings.uploads import unpinned_calls

_LONGEST_ERROR = 160  # characters quoted


def cold_start(case: Case) -> Iterator[Outcome]:
    rule = ("cold-start", "The first calls ran on a cold daemon")
    unpinned = unpinned_calls(case).cold & case.chosen
    cold = (case.column("cold") == 1) & case.chosen | unpinned
    loads_ms = case.log.numbers("srs_loaded", "elapsed_ms")
    if not cold.any():
        if case.logs("lock_at_ms") and case.setup.has_clock:
            yield RuledOut(rule[0], "cold start", "The window holds none of the daemon's first calls.")
        return
    upload_ms = case.per_call_ms("h2d_vectors") * unpinned
    setup_ms = case.analysis.phases.duration_ms("lock_setup")
    allocation_ms = or_zero(np.maximum(setup_ms - np.fmax(quantile(setup_ms[~cold], 0.5), 0), 0)) * cold
    lost_ms = upload_ms.sum() + allocation_ms.sum()
    evidence = []
    if unpinned.any():
        evidence.append(
            f"{counted(int(unpinned.sum()), 'partition')} began before the daemon knew their "
            "size, so went unpinned "
            f"and lost about {duration(upload_ms.sum())}. That is expected, and no fallback."
        )
    evidence.append(f"First allocations on the GPU took {duration(allocation_ms.sum())}.")
    if len(loads_ms):
        evidence.append(f"The first SRS load took {duration(or_zero(loads_ms)[0])}, before the window opens.")
    upload_is_costly = case.is_costly("h2d_vectors", upload_ms.sum())
    slow_load = len(loads_ms) > 0 and case.analysis.share(loads_ms[0]) >= LEAST_SHARE
    if case.analysis.share(lost_ms) < LEAST_SHARE and not upload_is_costly and not slow_load:
        yield RuledOut(rule[0], "cold start", f"The first calls lose only {case.amount(lost_ms)}.")
        return
    remedies = [
        Remedy("setting", "Keep the daemon running: this is paid once a start. --skip-warmup leaves it out.")
    ]
    instances = case.worst_calls(upload_ms + allocation_ms, "ntt_h", "ntt_msm_h")
    yield case.finding(
        rule, "h2d_vectors" if upload_is_costly else None, lost_ms, evidence, remedies, instances
    )


def unused_gpu(case: Case) -> Iterator[Outcome]:
    rule = ("unused-gpu", "A configured GPU gets no calls")
    if not case.setup.has_clock:
        return
    used = set(case.run.calls["gpu"].unique()) | set(case.log.table("tail_msm")["gpu_tid"].unique()) - {0}
    unused = [gpu.gpu for gpu in case.analysis.gpus if gpu.gpu not in used]
    if not unused:
        if len(case.analysis.gpus) > 1:
            yield RuledOut(rule[0], "unused GPU", f"All {len(case.analysis.gpus)} GPUs got calls.")
        return
    evidence = [
        f"GPU {', '.join(map(str, unused))} ran none of {counted(len(case.run.calls), 'call')}. "
        "The shares here leave it out."
    ]
    if case.setup.is_at_least("ntt-detail"):
        remedies = [
            Remedy(
                "investigation",
                "Check the card with nvidia-smi and CUDA_VISIBLE_DEVICES, and that work suffices for it.",
            )
        ]
    else:
        evidence.append("This dialect runs every single-circuit call on device 0, whatever its log says.")
        remedies = [Remedy("upgrade", f"Move to {RELEASE} (87852b47), which uses each worker's own GPU.")]
    yield case.finding(rule, None, None, evidence, remedies)


def failed_proofs(case: Case) -> Iterator[Outcome]:
    rule = ("failed-proofs", "Proofs failed")
    failures, selection = case.run.timed("failure"), case.analysis.selection
    if selection.job is not None:
        failures = failures.filter(pl.col("job_id") == selection.job)
    if selection.since is not None or selection.until is not None:
        used = case.analysis.used_gpus
        first_ms = (
            min((gpu.start_at_ms for gpu in used), default=0) if selection.since is not None else -np.inf
        )
        last_ms = max((gpu.end_at_ms for gpu in used), default=0) if selection.until is not None else np.inf
        failures = failures.filter(pl.col("at_ms").is_between(first_ms, last_ms).fill_null(True))
    if failures.is_empty():
        if case.log.has("engine_start", "synthesis_complete", "job_enqueued", "job_done", "partition_done"):
            yield RuledOut(rule[0], "failed proofs", "The daemon logged no failure.")
        else:
            yield NotChecked(rule[0], "failed proofs", "the daemon's own lines (stdout)")
        return
    kinds = failures.group_by("message", maintain_order=True).agg(
        pl.len(), pl.col("error").drop_nulls().first()
    )
    evidence = [
        f"{count:,} x {message}" + (f": {error[:_LONGEST_ERROR]}" if error else "")
        for message, count, error in kinds.sort("len", descending=True, maintain_order=True).head(4).rows()
    ]
    doomed = (
        case.run.calls["attempt"].is_in(case.run.jobs.filter("failed")["attempt"].implode()).fill_null(False)
    )
    held_ms = (case.column("unlock_at_ms") - case.column("lock_at_ms"))[doomed.to_numpy() & case.chosen]
    if wasted_ms := or_zero(held_ms).sum():
        evidence.append(f"The failed jobs held the GPU {case.amount(wasted_ms)} for nothing.")
    remedies = [
        Remedy(
            "investigation",
            "Read the errors. A CUDA error points at VRAM or the card; a failed self-check at "
            "the inputs or the RAM.",
        )
    ]
    rows = [
        (f"{job_id or 'a job'}: {message}", None, None, seq)
        for job_id, message, seq in failures.head(5).select("job_id", "message", "seq").rows()
    ]
    yield case.finding(rule, None, wasted_ms or None, evidence, remedies, case.instances(list(rows)))


def missing_lines(case: Case) -> Iterator[Outcome]:
    rule = ("missing-lines", "Lines are missing, so part of the time has no known cause")
    if not case.matters("unattributed"):
        return
    calls = case.analysis.calls
    blind = np.count_nonzero(
        ~known(floats(calls, "ntt_msm_h_ms") + floats(calls, "batch_add_ms") + floats(calls, "gpu_total_ms"))
    )
    evidence = (
        [f"{blind:,} of {counted(len(calls), 'call')} lack some or all of their CUZK_TIMING lines."]
        if blind
        else []
    )
    if not case.logs("gpu_total_ms") and case.logs("prove_start_ms"):
        evidence.append(f"A call takes {case.typical('prove_start_ms')}, its wait for the lock included.")
    if not case.setup.has_queue and case.setup.has_clock:
        evidence.append("No line shows synthesis or the queue, so an idle GPU's reason is unknown.")
    if holes := len(case.run.holes_at_ms[0]):
        evidence.append(f"The log itself reports dropped lines in {counted(holes, 'place')}.")
    remedies = [
        Remedy("setting", "Capture stdout and stderr together and unfiltered: `cuzk ... > cuzk.log 2>&1`.")
    ]
    if holes:
        remedies.insert(
            0, Remedy("setting", "Raise journald's rate limit: LogRateLimitBurst=1000000 in the unit.")
        )
    instances = case.worst_gaps(pl.col("cause") == "unattributed") if case.setup.has_clock else ()
    yield case.finding(
        rule,
        "unattributed",
        case.total_ms("unattributed"),
        evidence or ["Some calls cannot be placed."],
        remedies,
        instances,
    )
