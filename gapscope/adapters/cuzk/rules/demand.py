"""The rule on a GPU that has no jobs."""

from collections.abc import Iterator

import polars as pl

from gapscope.adapters.cuzk.remedies import more_jobs
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.analysis.stretches import cause_ms
from gapscope.model.findings import Outcome, not_checked, ruled_out
from gapscope.util.text import counted, duration


def no_work(context: CuzkContext) -> Iterator[Outcome]:
    if not (context.setup.has_queue and context.setup.has_clock):
        yield not_checked("no-work", "TIMELINE lines (stderr)")
        return
    # A GPU's window ends with its last call, whose CPU work follows the unlock.
    last_unlock_ms = dict(context.run.calls.group_by("gpu").agg(pl.max("unlock_at_ms")).drop_nulls().rows())
    in_tail = pl.col("start_at_ms") >= pl.col("gpu").replace_strict(
        last_unlock_ms, default=float("inf"), return_dtype=pl.Float64
    )
    idle = context.analysis.stretches.filter(pl.col("cause") == "no_work")
    pauses_ms, tails_ms = (
        idle.filter(where).select(cause_ms("no_work")).to_series() for where in (~in_tail, in_tail)
    )
    paused_ms, tail_ms = float(pauses_ms.sum()), float(tails_ms.sum())
    if context.is_costly("no_work", tail_ms):
        evidence = [
            "After the last call left the GPU, its b_g2 and assembly ran on the CPU. This is paid once a run."
        ]
        instances = context.worst_gaps((pl.col("cause") == "no_work") & in_tail)
        yield context.finding("last-call-tail", "no_work", tail_ms, evidence, [], instances)
    if not context.is_costly("no_work", paused_ms):
        yield ruled_out("no-work", f"Work was at hand for all but {context.amount(paused_ms)}.")
        return
    pauses, longest = counted(int((pauses_ms >= 1).sum()), "pause"), duration(max(pauses_ms))
    evidence = [f"Nothing was queued or in synthesis during {pauses}, the longest {longest}."]
    if not context.log.has("job_enqueued", "job_dispatched"):
        evidence.append(
            "The log has no job lines, so a job counts as accepted only from its first SYNTH_START."
        )
    instances = context.worst_gaps((pl.col("cause") == "no_work") & ~in_tail)
    yield context.finding("no-work", "no_work", paused_ms, evidence, [more_jobs(context.stitched)], instances)
