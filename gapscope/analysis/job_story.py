"""Why one proof took as long as it did: its parts against its kind's, and what was in its way."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from gapscope.analysis.jobs import PARTS, with_other_ms
from gapscope.model.run import Run
from gapscope.util.arrays import Mask, first_known, floats, or_zero
from gapscope.util.intervals import Intervals
from gapscope.util.text import clock, counted, duration, listed, shown

_NOTABLE_SHARE = 0.2  # of a wait, for a reason to be named
_LATE_FACTOR = 1.2
_MOST_ATTEMPTS = 3
Job = dict[str, Any]


@dataclass(frozen=True)
class Part:
    name: str  # its column
    label: str
    ms: float
    usual_ms: float | None  # the median of the other complete jobs of its kind


@dataclass(frozen=True)
class JobStory:
    outcome: str  # a sentence
    parts: list[Part]  # those that the log gives
    reasons: list[str]  # sentences on the part that matters most


def job_stories(run: Run, jobs: pl.DataFrame) -> list[JobStory]:
    """Of the last few attempts in a job table."""
    return [_story(run, job) for job in jobs.tail(_MOST_ATTEMPTS).to_dicts()]


def _story(run: Run, job: Job) -> JobStory:
    peers = with_other_ms(run.jobs).filter(
        pl.col("proof_kind").eq_missing(job["proof_kind"]),
        pl.col("status") == "complete",
        pl.col("total_ms").is_not_null(),
        pl.col("attempt") != job["attempt"],
    )
    usual = peers.select(pl.col("total_ms", *PARTS).median()).row(0, named=True)
    parts = [
        Part(name, label, job[name], usual[name]) for name, label in PARTS.items() if job[name] is not None
    ]
    outcome = _outcome(run, job)
    if job["status"] == "complete" and job["total_ms"] is not None and len(peers):
        others = "The one other" if len(peers) == 1 else f"The median of the {len(peers):,} others"
        outcome += f" {others} of its kind took {duration(usual['total_ms'])}."
    is_late = len(peers) > 0 and (job["total_ms"] or 0) > _LATE_FACTOR * usual["total_ms"]
    main = max(parts, key=lambda part: part.ms - is_late * (part.usual_ms or 0), default=None)
    if main is None or not main.ms:
        return JobStory(outcome, parts, [])
    if is_late:
        times = f"{duration(main.ms)}, against {duration(main.usual_ms or 0)}"
        lead = f"It lost most in the part '{main.label}': {times}."
    else:
        lead = f"Its largest part is '{main.label}': {duration(main.ms)}."
    return JobStory(outcome, parts, [lead, *_in_its_way(run, job, main.name)])


def _outcome(run: Run, job: Job) -> str:
    name = shown(job["job_id"] or "The job", 80) + (f" ({job['proof_kind']})" if job["proof_kind"] else "")
    at_ms, epoch = job["accepted_at_ms"] or 0, run.setup.epoch
    when = f"{epoch + timedelta(milliseconds=at_ms):%Y-%m-%d %H:%M:%S} UTC" if epoch else clock(at_ms)
    opening = f"{name} {'was first seen' if job['start_wait_ms'] is None else 'arrived'} at {when}"
    if job["finished_at_ms"] is None:
        later = f"{opening}. The run's last line is {duration(run.last_line_at_ms - at_ms)} later"
        if job["status"] == "stalled":
            return f"{later}, and it has stalled {job['stage']}."
        return f"{later}, and it is still {job['stage']}." if job["stage"] else f"{later}, and none ends it."
    took = duration((job["finished_at_ms"] or at_ms) - at_ms)
    if job["status"] == "failed":
        return f"{opening} and failed {took} later" + (
            f": {shown(job['error'], 200)}." if job["error"] else "."
        )
    if job["status"] == "lost":
        return f"{opening}, and was dropped from the prover's queue {took} later. It never finished."
    if job["total_ms"] is None:
        return f"{opening} and finished {took} later. The log lacks its start."
    return f"{opening} and took {took}."


def _in_its_way(run: Run, job: Job, part: str) -> Iterator[str]:
    is_made, is_called = (floats(rows, "attempt") == job["attempt"] for rows in (run.syntheses, run.calls))

    def times(rows: pl.DataFrame, own: Mask, first: str, last: str) -> Intervals:
        return Intervals.covering(floats(rows, f"{first}_at_ms")[own], floats(rows, f"{last}_at_ms")[own])

    making, holding = (
        times(run.syntheses, is_made, "start", "stopped"),
        times(run.calls, is_called, "lock", "unlock"),
    )
    if part == "start_wait_ms":
        begun_ms = making.start[0] if len(making) else job["accepted_at_ms"] + job[part]
        waited = Intervals.between(job["accepted_at_ms"], begun_ms)
        # A whole job waits for the first of the prover's reasons, its parameters, in mid-synthesis.
        loading = making & run.queue.starved_by[0][1] if run.queue.starved_by else Intervals.none()
        is_whole = run.syntheses["partition"].filter(is_made).has_nulls()
        yield from _held_back(run, waited | loading if is_whole else waited)
        yield from _others(run.syntheses, ~is_made, ("start", "stopped"), waited, "the CPU synthesised")
    elif part == "synthesis_ms":
        yield from _others(run.syntheses, ~is_made, ("start", "stopped"), making, "the CPU also synthesised")
    elif part in ("gpu_queue_ms", "lock_wait_ms"):
        waited = times(run.syntheses, is_made, "end", "pickup") | times(run.calls, is_called, "start", "lock")
        yield from _others(run.calls, ~is_called, ("lock", "unlock"), waited - holding, "the GPU proved")
    elif part == "lock_held_ms":
        calls = run.calls.filter(is_called)
        if unpinned := calls["pinned"].eq(False).sum():
            yield f"{unpinned} of its {counted(len(calls), 'call')} uploaded from pageable memory."
        if calls["cold"].any():
            yield "It was among the first of its kind since the prover started."


def _held_back(run: Run, waited: Intervals) -> Iterator[str]:
    """The prover's last reason always applies, and so says nothing."""
    total_ms = waited.total
    for reason, applies in run.queue.starved_by[:-1]:
        if (ms := (waited & applies).total) > _NOTABLE_SHARE * total_ms:
            yield f"For {duration(ms)} of that, {run.vocabulary.reasons[reason]} held work back."
        waited -= applies


def _others(
    rows: pl.DataFrame, is_other: Mask, moments: tuple[str, str], during: Intervals, verb: str
) -> Iterator[str]:
    start_ms, end_ms = (floats(rows, f"{moment}_at_ms") for moment in moments)
    shared_ms = or_zero(during.overlap(start_ms, first_known(end_ms, start_ms))) * is_other
    rivals = (
        rows.select("job_id", ms=pl.Series(shared_ms))
        .filter(pl.col("ms") > 2)  # more than rounding
        .group_by("job_id", maintain_order=True)
        .agg(pl.sum("ms"))
        .sort("ms", descending=True, maintain_order=True)
    )
    if len(rivals) and np.sum(shared_ms) > _NOTABLE_SHARE * during.total:
        names = listed([shown(job_id or "a job", 80) for job_id in rivals["job_id"]], 4)
        yield f"Meanwhile {verb} {counted(len(rivals), 'other job')}: {names}."
