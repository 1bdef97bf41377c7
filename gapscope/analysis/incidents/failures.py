"""Errors, panics and lost jobs, gathered into incidents."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.analysis.rules import RuleContext
from gapscope.model.actions import remedy
from gapscope.model.findings import Instance
from gapscope.model.incident import Incident
from gapscope.util.arrays import Floats, Indices, first_known, floats
from gapscope.util.text import counted, listed, shown

_APART_MS = 30 * 60_000  # failures further apart, with a good proof between them, are separate incidents
_LONGEST_ERROR = 160  # characters quoted


def find_failures(context: RuleContext) -> Iterator[Incident]:
    run = context.run
    status, finished_ms = run.jobs["status"], floats(run.jobs, "finished_at_ms")
    lost = np.flatnonzero((status == "lost").to_numpy())
    if run.failures.is_empty() and not len(lost):
        return
    good_ms = np.sort(finished_ms[(status == "complete").to_numpy()])
    failed = np.flatnonzero((status == "failed").to_numpy())
    errors_ms = first_known(floats(run.failures, "at_ms"), run.end_at_ms)
    for rows in _spells(errors_ms, good_ms):
        first_ms, last_ms = errors_ms[rows].min(), errors_ms[rows].max()
        own = failed[(finished_ms[failed] >= first_ms) & (finished_ms[failed] <= last_ms)]
        errors = run.failures[rows]
        yield _incident(context, "failed-proofs", (first_ms, last_ms), good_ms, own, errors)
    for rows in _spells(finished_ms[lost], good_ms):
        when_ms = finished_ms[lost[rows]].min(), finished_ms[lost[rows]].max()
        yield _incident(context, "lost-jobs", when_ms, good_ms, lost[rows], run.failures.clear())


def error_summaries(failures: pl.DataFrame) -> list[str]:
    """The commonest messages, each with one of its errors."""
    kinds = failures.group_by("message", maintain_order=True).agg(
        pl.len(), pl.col("error").drop_nulls().first()
    )
    return [
        f"{count:,} x {shown(message or 'an error', _LONGEST_ERROR)}"
        + (f": {shown(error, _LONGEST_ERROR)}" if error else "")
        for message, count, error in kinds.sort("len", descending=True, maintain_order=True).head(4).rows()
    ]


def error_instances(context: RuleContext, failures: pl.DataFrame) -> tuple[Instance, ...]:
    return context.instances(
        [
            (f"{job_id}: {message}" if job_id else message, None, None, seq)
            for job_id, message, seq in failures.head(5).select("job_id", "message", "seq").rows()
        ]
    )


def _spells(at_ms: Floats, good_ms: Floats) -> list[Indices]:
    order = np.argsort(at_ms, kind="stable")
    recovered = np.diff(np.searchsorted(good_ms, at_ms[order])) > 0
    cuts = np.flatnonzero((np.diff(at_ms[order]) > _APART_MS) & recovered) + 1
    return np.split(order, cuts) if len(order) else []


def _incident(
    context: RuleContext,
    finding: str,
    when_ms: tuple[float, float],
    good_ms: Floats,
    jobs: Indices,
    errors: pl.DataFrame,
) -> Incident:
    run, is_loss = context.run, finding == "lost-jobs"
    before, until = np.searchsorted(good_ms, when_ms)
    job_ids = [job_id or "a job" for job_id in run.jobs["job_id"].gather(jobs)]
    names, good = listed([shown(job_id, 80) for job_id in job_ids]), int(until - before)
    summaries = error_summaries(errors)
    if is_loss:
        what = f"the prover dropped {counted(len(jobs), 'job')} from its queue without a word: {names}"
        instances = context.instances(
            [(job_id, None, None, seq) for job_id, seq in run.jobs[jobs[:5]]["job_id", "start_seq"].rows()]
        )
    else:
        if len(jobs) == 1:
            what = f"{names} failed"
        elif len(jobs):
            what = f"{len(jobs):,} of {len(jobs) + good:,} jobs failed"
        else:
            what = f"the prover logged {counted(len(errors), 'error')}"
        what += f" ({summaries[0].removeprefix('1 x ')})"
        instances = error_instances(context, errors)
    return Incident(
        kind="failures",
        finding=finding,
        run=run.number,
        epoch=run.setup.epoch,
        start_at_ms=float(when_ms[0]),
        last_at_ms=float(when_ms[1]),
        # It is over once a proof has succeeded. A loss is over at once: the prover works on.
        is_open=bool(until == len(good_ms)) and not is_loss and not run.is_over,
        what=what,
        details=(
            *(f"{each}." for each in summaries[1:]),
            *[f"Failed: {names}."] * (len(jobs) > 1 and not is_loss),
        ),
        remedies=() if is_loss else (remedy("read-errors"),),
        instances=instances,
        counts={
            "errors": len(errors),
            "failed_jobs": 0 if is_loss else len(jobs),
            "lost_jobs": len(jobs) if is_loss else 0,
            "complete_jobs": good,
        },
        job_ids=tuple(job_ids),
    )
