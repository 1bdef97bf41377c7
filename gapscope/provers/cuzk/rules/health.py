"""Rules on the run as a whole: its cold start, unused GPUs, failures and missing lines."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.analysis.findings import NotChecked, Outcome, Remedy, RuledOut
from gapscope.analysis.rules import LEAST_SHARE
from gapscope.core.arrays import floats, known, or_zero, quantile
from gapscope.core.text import counted, duration
from gapscope.provers.cuzk.remedies import RELEASE
from gapscope.provers.cuzk.rules.context import CuzkContext
from gapscope.provers.cuzk.rules.uploads import unpinned_calls

_LONGEST_ERROR = 160  # characters quoted


def cold_start(context: CuzkContext) -> Iterator[Outcome]:
    rule = ("cold-start", "The first calls ran on a cold daemon")
    unpinned = unpinned_calls(context).cold & context.chosen
    cold = (context.column("cold") == 1) & context.chosen | unpinned
    loads_ms = context.log.numbers("srs_loaded", "elapsed_ms")
    if not cold.any():
        if context.logs("lock_at_ms") and context.setup.has_clock:
            yield RuledOut(rule[0], "cold start", "The window holds none of the daemon's first calls.")
        return
    upload_ms = context.per_call_ms("h2d_vectors") * unpinned
    setup_ms = context.phases.duration_ms("lock_setup")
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
    upload_is_costly = context.is_costly("h2d_vectors", upload_ms.sum())
    slow_load = len(loads_ms) > 0 and context.analysis.share(loads_ms[0]) >= LEAST_SHARE
    if context.analysis.share(lost_ms) < LEAST_SHARE and not upload_is_costly and not slow_load:
        yield RuledOut(rule[0], "cold start", f"The first calls lose only {context.amount(lost_ms)}.")
        return
    remedies = [
        Remedy("setting", "Keep the daemon running: this is paid once a start. --skip-warmup leaves it out.")
    ]
    instances = context.worst_calls(upload_ms + allocation_ms, "ntt_h", "ntt_msm_h")
    yield context.finding(
        rule, "h2d_vectors" if upload_is_costly else None, lost_ms, evidence, remedies, instances
    )


def unused_gpu(context: CuzkContext) -> Iterator[Outcome]:
    rule = ("unused-gpu", "A configured GPU gets no calls")
    if not context.setup.has_clock:
        return
    used = set(context.run.calls["gpu"].unique()) | set(context.log.table("tail_msm")["gpu_tid"].unique()) - {
        0
    }
    unused = [gpu.gpu for gpu in context.analysis.gpus if gpu.gpu not in used]
    if not unused:
        if len(context.analysis.gpus) > 1:
            yield RuledOut(rule[0], "unused GPU", f"All {len(context.analysis.gpus)} GPUs got calls.")
        return
    evidence = [
        f"GPU {', '.join(map(str, unused))} ran none of {counted(len(context.run.calls), 'call')}. "
        "The shares here leave it out."
    ]
    if context.setup.is_at_least("ntt-detail"):
        remedies = [
            Remedy(
                "investigation",
                "Check the card with nvidia-smi and CUDA_VISIBLE_DEVICES, and that work suffices for it.",
            )
        ]
    else:
        evidence.append("This build runs every single-circuit call on device 0, whatever its log says.")
        remedies = [Remedy("upgrade", f"Move to {RELEASE} (87852b47), which uses each worker's own GPU.")]
    yield context.finding(rule, None, None, evidence, remedies)


def failed_proofs(context: CuzkContext) -> Iterator[Outcome]:
    rule = ("failed-proofs", "Proofs failed")
    failures, selection = context.trace.failures, context.analysis.selection
    if selection.job is not None:
        failures = failures.filter(pl.col("job_id") == selection.job)
    if selection.since is not None or selection.until is not None:
        used = context.analysis.used_gpus
        first_ms = (
            min((gpu.start_at_ms for gpu in used), default=0) if selection.since is not None else -np.inf
        )
        last_ms = max((gpu.end_at_ms for gpu in used), default=0) if selection.until is not None else np.inf
        failures = failures.filter(pl.col("at_ms").is_between(first_ms, last_ms).fill_null(True))
    if failures.is_empty():
        if context.log.has(
            "engine_start", "synthesis_complete", "job_enqueued", "job_done", "partition_done"
        ):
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
        context.run.calls["attempt"]
        .is_in(context.run.jobs.filter("failed")["attempt"].implode())
        .fill_null(False)
    )
    held_ms = (context.column("unlock_at_ms") - context.column("lock_at_ms"))[
        doomed.to_numpy() & context.chosen
    ]
    if wasted_ms := or_zero(held_ms).sum():
        evidence.append(f"The failed jobs held the GPU {context.amount(wasted_ms)} for nothing.")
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
    yield context.finding(rule, None, wasted_ms or None, evidence, remedies, context.instances(list(rows)))


def missing_lines(context: CuzkContext) -> Iterator[Outcome]:
    rule = ("missing-lines", "Lines are missing, so part of the time has no known cause")
    if not context.matters("unattributed"):
        return
    calls = context.analysis.logged
    blind = np.count_nonzero(
        ~known(floats(calls, "ntt_msm_h_ms") + floats(calls, "batch_add_ms") + floats(calls, "gpu_total_ms"))
    )
    evidence = (
        [f"{blind:,} of {counted(len(calls), 'call')} lack some or all of their CUZK_TIMING lines."]
        if blind
        else []
    )
    if not context.logs("gpu_total_ms") and context.logs("prove_start_ms"):
        evidence.append(f"A call takes {context.typical('prove_start_ms')}, its wait for the lock included.")
    if not context.setup.has_queue and context.setup.has_clock:
        evidence.append("No line shows synthesis or the queue, so an idle GPU's reason is unknown.")
    if holes := len(context.run.holes_at_ms[0]):
        evidence.append(f"The log itself reports dropped lines in {counted(holes, 'place')}.")
    remedies = [
        Remedy("setting", "Capture stdout and stderr together and unfiltered: `cuzk ... > cuzk.log 2>&1`.")
    ]
    if holes:
        remedies.insert(
            0, Remedy("setting", "Raise journald's rate limit: LogRateLimitBurst=1000000 in the unit.")
        )
    instances = context.worst_gaps(pl.col("cause") == "unattributed") if context.setup.has_clock else ()
    yield context.finding(
        rule,
        "unattributed",
        context.total_ms("unattributed"),
        evidence or ["Some calls cannot be placed."],
        remedies,
        instances,
    )
