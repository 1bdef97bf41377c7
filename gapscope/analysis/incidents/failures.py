"""Errors, panics, and the jobs that failed or were lost, gathered into incidents."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.analysis.ledger import killed
from gapscope.analysis.rules import RuleContext
from gapscope.model.actions import remedy
from gapscope.model.findings import Instance
from gapscope.model.incident import Incident
from gapscope.model.run import COULD_NOT_START, Run
from gapscope.util.arrays import Floats, Indices, first_known, floats
from gapscope.util.text import counted, listed, shown

_APART_MS = 30 * 60_000  # failures further apart, with a good proof between them, are separate incidents
_LONGEST_ERROR = 160  # characters quoted
_REMEDIES = {"failed-proofs": "read-errors", "killed": "drain-first", "not-running": "mend-start"}


def find_failures(context: RuleContext) -> Iterator[Incident]:
    run, no_errors = context.run, context.run.failures.clear()
    status, finished_ms = run.jobs["status"], first_known(floats(run.jobs, "finished_at_ms"), run.end_at_ms)
    if run.failures.is_empty() and not status.is_in(["failed", "lost"]).any():
        return
    good_ms = np.sort(finished_ms[(status == "complete").to_numpy()])
    failed = np.flatnonzero((status == "failed").to_numpy() & ~killed(run.jobs))
    is_last_words = run.failures["message"] == COULD_NOT_START
    errors, last_words = (
        run.failures.filter(~is_last_words.fill_null(False)),
        run.failures.filter(is_last_words),
    )
    if len(last_words):
        yield _incident(
            context, "not-running", (run.end_at_ms, run.end_at_ms), good_ms, failed[:0], last_words
        )
    # An error may end no job, and a job may fail with no error, so the spells are of both together.
    at_ms = np.append(first_known(floats(errors, "at_ms"), run.end_at_ms), finished_ms[failed])
    for rows in _spells(at_ms, good_ms):
        is_error, when_ms = rows < len(errors), (at_ms[rows].min(), at_ms[rows].max())
        own = failed[rows[~is_error] - len(errors)]
        yield _incident(context, "failed-proofs", when_ms, good_ms, own, errors[rows[is_error]])
    for finding, is_such in (("lost-jobs", (status == "lost").to_numpy()), ("killed", killed(run.jobs))):
        such = np.flatnonzero(is_such)
        for rows in _spells(finished_ms[such], good_ms):
            when_ms = finished_ms[such[rows]].min(), finished_ms[such[rows]].max()
            yield _incident(context, finding, when_ms, good_ms, such[rows], no_errors)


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
    instances = error_instances(context, errors) or context.instances(
        [
            (job_id or "a job", None, None, seq)
            for job_id, seq in run.jobs[jobs[:5]]["job_id", "start_seq"].rows()
        ]
    )
    details = [f"{each}." for each in summaries[1:]]
    if is_loss:
        what = f"the prover dropped {counted(len(jobs), 'job')} from its queue without a word: {names}"
    elif finding == "not-running":
        what = summaries[0].removeprefix("1 x ")
    elif finding == "killed":
        what = f"the prover stopped or started again with {counted(len(jobs), 'job')} in hand: {names}"
    else:
        what = _failed_clause(run, when_ms, names, len(jobs), len(errors))
        if reason := next(iter([*summaries, *run.jobs["error"].gather(jobs).drop_nulls()]), None):
            what += f" ({shown(reason.removeprefix('1 x '), 2 * _LONGEST_ERROR + 20)})"
        if len(jobs) > 1:
            details.append(f"Failed: {names}.")
    return Incident(
        kind="failures",
        finding=finding,
        run=run.number,
        epoch=run.setup.epoch,
        start_at_ms=float(when_ms[0]),
        last_at_ms=float(when_ms[1]),
        # It is over once a proof has succeeded. A loss or a restart is over at once.
        is_open=bool(until == len(good_ms)) and finding == "failed-proofs" and not run.is_over,
        what=what,
        details=tuple(details),
        remedies=() if is_loss else (remedy(_REMEDIES[finding]),),
        instances=instances,
        counts={
            "errors": len(errors),
            "failed_jobs": 0 if is_loss else len(jobs),
            "lost_jobs": len(jobs) if is_loss else 0,
            "complete_jobs": good,
        },
        job_ids=tuple(job_ids),
    )


def _failed_clause(run: Run, when_ms: tuple[float, float], names: str, failed: int, errors: int) -> str:
    """The failures are set against all the run's jobs, as its table has them, unless it goes far beyond."""
    if failed <= 1:
        return f"{names} failed" if failed else f"the prover logged {counted(errors, 'error')}"
    first_ms = np.nanmin(floats(run.jobs, "accepted_at_ms"), initial=when_ms[0])
    if max(when_ms[0] - first_ms, run.end_at_ms - when_ms[1]) > _APART_MS:
        return f"{failed:,} jobs failed"
    return f"{failed:,} of {len(run.jobs):,} jobs failed"
