"""The rule on a WinningPoSt that waits for the dispatcher, which synthesises a whole job before the next.

WindowPoSt   |------- synthesis -------|
WinningPoSt       |xxxxxx waits xxxxxxx|-synthesis-|
"""

from collections.abc import Iterator

import polars as pl

from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.model.actions import Remedy, Setting, remedy
from gapscope.model.findings import Outcome
from gapscope.util.text import counted, duration, shown

_LEAST_WAIT_MS = 5000  # a sixth of its epoch
_AT_ONCE_MS = 5


def post_waited(context: CuzkContext) -> Iterator[Outcome]:
    window = context.analysis.window
    waits = _waits(context.stitched).filter(
        pl.col("start_at_ms").is_between(window.since_ms, window.until_ms)
    )
    if window.selection.job is not None:
        waits = waits.filter(pl.col("job_id") == window.selection.job)
    if waits.is_empty():
        return
    sentence, how = _explained(context.stitched, waits)
    evidence = [sentence]
    if len(waits) > 1:
        evidence.append(f"{counted(len(waits), 'WinningPoSt')} waited so.")
    rows = [(job_id, ms, None, seq) for job_id, ms, seq in waits["job_id", "wait_ms", "start_seq"].rows()]
    yield context.finding("post-waited", None, None, evidence, [how], context.instances(list(rows)))


def why_late(stitched: StitchedRun, job_id: str) -> tuple[str, Remedy] | None:
    waits = _waits(stitched).filter(pl.col("job_id") == job_id)
    return _explained(stitched, waits) if len(waits) else None


def _waits(stitched: StitchedRun) -> pl.DataFrame:
    """Each WinningPoSt that waited to start, the longest first, and any whole job ahead of it."""
    whole = (
        stitched.syntheses.lazy()
        .filter(pl.col("partition").is_null())
        .select("attempt", "job_id", "start_at_ms", "end_at_ms", "start_seq")
        .join(stitched.jobs.lazy().select("attempt", "proof_kind", "accepted_at_ms"), on="attempt")
    )
    is_winning = pl.col("proof_kind").eq_missing("winning-post")
    others = (
        whole.filter(~is_winning).select(ahead="job_id", freed_ms="end_at_ms").drop_nulls().sort("freed_ms")
    )
    return (
        whole.filter(is_winning & pl.col("start_at_ms").is_not_null())
        .with_columns(by_ms=pl.col("start_at_ms") + _AT_ONCE_MS)
        .sort("by_ms")
        .join_asof(others, left_on="by_ms", right_on="freed_ms")
        .with_columns(
            wait_ms=pl.col("start_at_ms") - pl.col("accepted_at_ms"),
            ahead=pl.when(pl.col("freed_ms") > pl.col("accepted_at_ms")).then("ahead"),
        )
        .filter(pl.col("wait_ms") >= _LEAST_WAIT_MS)
        .sort("wait_ms", descending=True, maintain_order=True)
        .collect()
    )


def _explained(stitched: StitchedRun, waits: pl.DataFrame) -> tuple[str, Remedy]:
    job_id, ahead, wait_ms = waits["job_id", "ahead", "wait_ms"].row(0)
    logged = stitched.log.last("dispatcher_start", "synthesis_concurrency")
    limit = f"is {logged}" if logged else "is 1 unless it is set"
    behind = f"behind {shown(ahead, 80)}" if ahead else "most likely behind another job"
    sentence = (
        f"{shown(job_id, 80)} waited {duration(wait_ms)} to be synthesised, {behind}: "
        f"pipeline.synthesis_concurrency, the number of jobs dispatched at once, {limit}."
    )
    setting = Setting("pipeline", "synthesis_concurrency", (logged or 1) + 1)
    return sentence, remedy("dispatch-beside", setting=setting)
