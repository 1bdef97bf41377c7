"""Why one proof took as long as it did: its parts against its kind's, and what was in its way."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from gapscope.analysis.jobs import PARTS, with_other_ms
from gapscope.model.run import Run
from gapscope.util.arrays import Floats, Indices, floats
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


class _Rows:
    """A run's calls or syntheses. A report tells many stories, so each column becomes an array only once."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.job_ids = frame["job_id"]
        self.column = cache(partial(floats, frame))

    def of(self, attempt: int) -> Indices:
        return np.flatnonzero(self.column("attempt") == attempt)

    def times(self, own: Indices, first: str, last: str) -> Intervals:
        return Intervals.covering(self.column(f"{first}_at_ms")[own], self.column(f"{last}_at_ms")[own])


class _Peers:
    """The complete jobs of one kind."""

    def __init__(self, run: Run, kind: str | None) -> None:
        jobs = with_other_ms(run.jobs.select("proof_kind", "status", "total_ms", *list(PARTS)[:-1])).filter(
            pl.col("proof_kind").eq_missing(kind), pl.col("total_ms").is_not_null(), status="complete"
        )
        self.sorted_ms = {name: jobs[name].drop_nulls().sort().to_numpy() for name in ("total_ms", *PARTS)}

    def others_ms(self, job: Job, name: str) -> Floats:
        """In order."""
        ms = self.sorted_ms[name]
        is_peer = job["status"] == "complete" and job["total_ms"] is not None and job[name] is not None
        return np.delete(ms, np.searchsorted(ms, job[name])) if is_peer else ms

    def usual_ms(self, job: Job, name: str) -> float | None:
        ms = self.others_ms(job, name)
        return float(ms[len(ms) // 2] + ms[(len(ms) - 1) // 2]) / 2 if len(ms) else None


def job_stories(run: Run, jobs: pl.DataFrame, most: int = _MOST_ATTEMPTS) -> list[JobStory]:
    """Of the last few attempts in a job table."""
    peers, made, calls = cache(partial(_Peers, run)), _Rows(run.syntheses), _Rows(run.calls)
    return [_story(run, job, peers(job["proof_kind"]), made, calls) for job in jobs.tail(most).to_dicts()]


def _story(run: Run, job: Job, alike: _Peers, made: _Rows, calls: _Rows) -> JobStory:
    peers = alike.others_ms(job, "total_ms")
    usual: dict[str, Any] = {name: alike.usual_ms(job, name) for name in alike.sorted_ms}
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
    return JobStory(outcome, parts, [lead, *_in_its_way(run, job, main.name, made, calls)])


def _outcome(run: Run, job: Job) -> str:
    name = shown(job["job_id"] or "The job", 80) + (f" ({job['proof_kind']})" if job["proof_kind"] else "")
    at_ms, epoch = job["accepted_at_ms"] or 0, run.setup.epoch
    when = (
        f"{epoch + timedelta(milliseconds=at_ms):%Y-%m-%d %H:%M:%S} {run.setup.zone}"
        if epoch
        else clock(at_ms)
    )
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


def _in_its_way(run: Run, job: Job, part: str, made: _Rows, calls: _Rows) -> Iterator[str]:
    leader = run.jobs["leader"][job["attempt"]]
    own_made, own_calls = (rows.of(job["attempt"] if leader is None else leader) for rows in (made, calls))
    making, holding = made.times(own_made, "start", "stopped"), calls.times(own_calls, "lock", "unlock")
    if part == "start_wait_ms":
        begun_ms = making.start[0] if len(making) else job["accepted_at_ms"] + job[part]
        waited = Intervals.between(job["accepted_at_ms"], begun_ms)
        # A whole job waits for the first of the prover's reasons, its parameters, in mid-synthesis.
        reasons = run.queue.starved_by
        loading = making & _near(reasons[0][1], making) if reasons else Intervals.none()
        is_whole = np.isnan(made.column("partition")[own_made]).any()
        yield from _held_back(run, waited | loading if is_whole else waited)
        yield from _others(made, own_made, ("start", "stopped"), waited, "the CPU synthesised")
    elif part == "synthesis_ms":
        yield from _others(made, own_made, ("start", "stopped"), making, "the CPU also synthesised")
    elif part in ("gpu_queue_ms", "lock_wait_ms"):
        waited = made.times(own_made, "end", "pickup") | calls.times(own_calls, "start", "lock")
        yield from _others(calls, own_calls, ("lock", "unlock"), waited - holding, "the GPU proved")
    elif part == "lock_held_ms":
        if unpinned := np.count_nonzero(calls.column("pinned")[own_calls] == 0):
            yield f"{unpinned} of its {counted(len(own_calls), 'call')} uploaded from pageable memory."
        if (calls.column("cold")[own_calls] == 1).any():
            yield "It was among the first of its kind since the prover started."


def _held_back(run: Run, waited: Intervals) -> Iterator[str]:
    """The prover's last reason always applies, and so says nothing."""
    total_ms = waited.total
    for reason, always in run.queue.starved_by[:-1]:
        applies = _near(always, waited)
        if (ms := (waited & applies).total) > _NOTABLE_SHARE * total_ms:
            yield f"For {duration(ms)} of that, {run.vocabulary.reasons[reason]} held work back."
        waited -= applies


def _near(many: Intervals, few: Intervals) -> Intervals:
    """Those of `many` that can touch `few`."""
    first = np.searchsorted(many.end, few.start.min(initial=np.inf))
    last = np.searchsorted(many.start, few.end.max(initial=-np.inf))
    return Intervals(many.start[first:last], many.end[first:last])


def _others(
    rows: _Rows, own: Indices, moments: tuple[str, str], during: Intervals, verb: str
) -> Iterator[str]:
    if not len(during):
        return
    start_ms, end_ms = (rows.column(f"{moment}_at_ms") for moment in moments)
    near = np.setdiff1d(np.flatnonzero((start_ms < during.end[-1]) & (end_ms > during.start[0])), own)
    shared_ms = during.overlap(start_ms[near], end_ms[near])
    rivals: dict[str | None, float] = defaultdict(float)
    for job_id, ms in zip(rows.job_ids.gather(near).to_list(), shared_ms.tolist(), strict=True):
        if ms > 2:  # more than rounding
            rivals[job_id] += ms
    if rivals and shared_ms.sum() > _NOTABLE_SHARE * during.total:
        longest_first = sorted(rivals, key=lambda job_id: -rivals[job_id])
        names = listed([shown(job_id or "a job", 80) for job_id in longest_first], 4)
        yield f"Meanwhile {verb} {counted(len(rivals), 'other job')}: {names}."
