"""Rules on the run as a whole: its cold start, unused GPUs, failures and missing lines."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.remedies import upgrade
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.adapters.cuzk.rules.uploads import unpinned_calls
from gapscope.analysis.incidents.failures import error_instances, error_summaries
from gapscope.analysis.rules import LEAST_SHARE
from gapscope.analysis.window import Selection
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome, not_checked, ruled_out
from gapscope.util.arrays import floats, known, or_zero, quantile
from gapscope.util.text import counted, duration, listed, shown

_MOST_NAMED = 20  # lost jobs
_CALLS_A_GPU = 4  # with so many calls for each GPU, every one would have got some


def cold_start(context: CuzkContext) -> Iterator[Outcome]:
    unpinned = unpinned_calls(context).cold & context.chosen
    cold = (context.column("cold") == 1) & context.chosen | unpinned
    loads_ms = context.log.numbers("srs_loaded", "elapsed_ms")
    if not cold.any():
        if context.logs("lock_at_ms") and context.setup.has_clock:
            yield ruled_out("cold-start", "The window holds none of the daemon's first calls.")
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
        yield ruled_out("cold-start", f"The first calls lose only {context.amount(lost_ms)}.")
        return
    remedies = [remedy("keep-daemon-running")]
    instances = context.worst_calls(upload_ms + allocation_ms, "ntt_h", "ntt_msm_h")
    yield context.finding(
        "cold-start", "h2d_vectors" if upload_is_costly else None, lost_ms, evidence, remedies, instances
    )


def unused_gpu(context: CuzkContext) -> Iterator[Outcome]:
    """In the window, if it has calls enough to tell. Otherwise in the whole run, and then it is no alarm."""
    gpus, calls = [gpu.gpu for gpu in context.analysis.gpus], context.analysis.calls
    if not context.setup.has_clock:
        return
    is_sure = len(calls) >= _CALLS_A_GPU * len(gpus)
    if not is_sure:
        calls = context.run.calls
    # A call that spans several cards starts on one, and only its gpu_tid lines name the others.
    first_seq, last_seq = calls["start_seq"].min() or 0, calls["end_seq"].max() or 0
    threads = context.log.table("tail_msm", "seq", "gpu_tid").filter(
        pl.col("seq").is_between(first_seq, last_seq)
    )
    used = set(calls["gpu"].unique()) | (set(threads["gpu_tid"].unique()) - {0})
    unused = [str(gpu) for gpu in gpus if gpu not in used]
    if not unused:
        if len(gpus) > 1:
            yield ruled_out("unused-gpu", f"All {len(gpus)} GPUs got calls.")
        return
    evidence = [
        f"GPU {listed(unused, 8)} ran none of {counted(len(calls), 'call')}.",
        "The shares here leave it out.",
    ]
    remedies = [remedy("examine-unused-gpu")]
    if not context.setup.is_at_least("ntt-detail"):
        evidence.append("This build runs every single-circuit call on device 0, whatever its log says.")
        remedies = [upgrade(context.stitched)]
    finding = context.finding("unused-gpu", None, None, evidence, remedies)
    yield finding if is_sure else replace(finding, severity="notice")


def failed_proofs(context: CuzkContext) -> Iterator[Outcome]:
    failures, jobs = _selected(context, context.run.failures, "at_ms"), context.run.jobs
    if failures.is_empty():
        if not context.log.has(
            "engine_start", "synthesis_complete", "job_enqueued", "job_done", "partition_done"
        ):
            yield not_checked("failed-proofs", "the daemon's own lines (stdout)")
        elif not (_selected(context, jobs, "finished_at_ms")["status"].is_in(["failed", "lost"])).any():
            yield ruled_out("failed-proofs", "The daemon logged no error and no panic.")
        return
    evidence = error_summaries(failures)
    doomed = (
        context.stitched.calls["attempt"].is_in(jobs.filter("failed")["attempt"].implode()).fill_null(False)
    )
    held_ms = context.column("unlock_at_ms") - context.column("lock_at_ms")
    if wasted_ms := or_zero(held_ms[doomed.to_numpy() & context.chosen]).sum():
        evidence.append(f"The failed jobs held the GPU {context.amount(wasted_ms)} for nothing.")
    remedies = [remedy("read-errors")]
    if failures["error"].str.contains("already inserted").any():
        evidence.append(
            "A job was sent again while partitions of its failed attempt still ran, and the two met in one "
            "proof. That is a bug in cuzk."
        )
        remedies.append(remedy("discard-failed-partitions"))
    variant = None if jobs["failed"].any() else "errors"
    instances = error_instances(context, failures)
    yield context.finding("failed-proofs", None, wasted_ms or None, evidence, remedies, instances, variant)


def lost_jobs(context: CuzkContext) -> Iterator[Outcome]:
    jobs = _selected(context, context.run.jobs, "finished_at_ms").filter(pl.col("status") == "lost")
    if jobs.is_empty():
        return
    evidence = [
        f"{counted(len(jobs), 'job')} reached the GPU's queue and never left it, while later work was picked "
        f"up: {listed([shown(job_id, 80) for job_id in jobs['job_id']], _MOST_NAMED)}.",
        "This is a bug in cuzk's engine. It queues every whole job (a WindowPoSt, a WinningPoSt or a batch) "
        "under the same key, so the next one overwrites any that still waits. The engine logs no error, and "
        "never finishes the overwritten proof.",
    ]
    remedies = [
        remedy("free-worker-for-post"),
        remedy("own-queue-key"),
    ]
    rows = [(job_id, None, None, seq) for job_id, seq in jobs.head(5)["job_id", "start_seq"].rows()]
    yield context.finding("lost-jobs", None, None, evidence, remedies, context.instances(list(rows)))


def _selected(context: CuzkContext, rows: pl.DataFrame, moment: str) -> pl.DataFrame:
    window = context.analysis.window
    if rows.is_empty() or window.selection == Selection():
        return rows
    if window.selection.job is not None:
        rows = rows.filter(pl.col("job_id") == window.selection.job)
    return rows.filter(pl.col(moment).is_between(window.since_ms, window.until_ms).fill_null(True))


def missing_lines(context: CuzkContext) -> Iterator[Outcome]:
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
    if holes := len(context.stitched.holes_at_ms[0]):
        evidence.append(f"The log itself reports dropped lines in {counted(holes, 'place')}.")
    remedies = [remedy("capture-both-streams")]
    if holes:
        remedies.insert(0, remedy("raise-journal-limit"))
    instances = context.worst_gaps(pl.col("cause") == "unattributed") if context.setup.has_clock else ()
    yield context.finding(
        "missing-lines",
        "unattributed",
        context.total_ms("unattributed"),
        evidence or ["Some calls cannot be placed."],
        remedies,
        instances,
    )
