"""The report's table of jobs, and the story behind each of its rows."""

import shlex
from collections import defaultdict
from typing import Any

import polars as pl

from gapscope.analysis.job_story import job_stories
from gapscope.analysis.jobs import PARTS, latency_by_kind
from gapscope.model.result import Result, RunResult
from gapscope.render import incidents
from gapscope.render.html.excerpt import Excerpt
from gapscope.render.html.tables import Row
from gapscope.render.lanes import pack_rows
from gapscope.util.text import job_label

MOST_JOBS = 200
_MOST_ELSEWHERE = 2000
_WENT_WRONG = ["failed", "lost", "stalled"]
# Each part has the colour of the phase that it mostly is.
_COLOURS = ("muted", "starved", "handoff", "no_work", "compute", "cpu_msm")


def job_data(result: Result) -> dict[str, Any]:
    run = result.main_run
    jobs, colours = run.jobs, dict(zip(PARTS, _COLOURS, strict=True))
    return {
        "count": len(jobs),
        "counts": incidents.job_counts(jobs),
        "kinds": latency_by_kind(jobs).to_dicts(),
        "parts": {name: (label, colours[name]) for name, label in PARTS.items() if jobs[name].count()},
        "listed": _listed(run),
        "stories": incidents.stories(result),
    }


def _listed(run: RunResult) -> pl.DataFrame:
    """Of many jobs, those that went wrong and the slowest for their kind, half and half if both abound."""
    jobs = run.jobs.with_columns(until_ms=incidents.held_until_ms(run))
    if len(jobs) <= MOST_JOBS:
        return jobs
    is_wrong = pl.col("status").is_in(_WENT_WRONG)
    slowness = (
        pl.col("total_ms").rank("ordinal", descending=True).over("proof_kind").fill_null(MOST_JOBS // 3)
    )
    place = pl.when(is_wrong).then(pl.int_range(pl.len()).over("status")).otherwise(slowness)
    return jobs.filter(place.rank("ordinal") <= MOST_JOBS)


def job_details(result: Result, listed: pl.DataFrame, excerpt: Excerpt) -> list[Row]:
    """What the script shows of each listed job."""
    run, colours = result.main_run.analysis.run, dict(zip(PARTS, _COLOURS, strict=True))
    leaders = run.jobs.select(pl.coalesce("leader", "attempt")).to_series().gather(listed["attempt"])
    own = run.calls["attempt"].filter(run.calls["attempt"].is_in(leaders.implode()))
    counts, held = dict(own.value_counts().rows()), defaultdict(list)
    for attempt, call in excerpt.calls.select("attempt", "call").rows():
        held[attempt].append(call)
    jobs = [
        {
            "attempt": job["attempt"],
            "label": job_label(job["job_id"] or f"attempt {job['attempt'] + 1}", None),
            "status": job["status"],
            "start": job["accepted_at_ms"],
            "end": job["until_ms"],
            "is_open": job["finished_at_ms"] is None and job["stage"] is not None,
            "story": [story.outcome, *story.reasons],
            "parts": [(p.label, colours.get(p.name, "muted"), p.ms, p.usual_ms) for p in story.parts],
            "calls": held[leader],
            "call_count": counts.get(leader, 0),
            "flags": job["job_id"] and _flags(result, run.number, job["job_id"]),
        }
        for job, story, leader in zip(
            listed.to_dicts(), job_stories(run, listed, MOST_JOBS), leaders, strict=True
        )
    ]
    if any(job["status"] in _WENT_WRONG for job in jobs):
        drawn = [job for job in jobs if job["is_open"] or job["status"] in _WENT_WRONG]
        drawn = [job for job in drawn if job["start"] is not None and job["end"] is not None]
        rows = pack_rows((job["start"] for job in drawn), (job["end"] for job in drawn))
        for job, row in zip(drawn, rows, strict=True):
            job["row"] = row
    return jobs


def jobs_elsewhere(result: Result) -> list[tuple[str, int, str]]:
    """The jobs that other runs' incidents name: (label, run, the flags that report on it)."""
    main = result.main_run.analysis.run.number
    told = (each.incident for each in incidents.leading_incidents(result, incidents.MOST_INCIDENTS)[0])
    return [
        (job_label(job_id, None), incident.run, _flags(result, incident.run, job_id))
        for incident in told
        if incident.run != main
        for job_id in incident.job_ids[: _MOST_ELSEWHERE // incidents.MOST_INCIDENTS]
    ]


def run_flag(result: Result, run: int) -> str:
    """To go before other flags."""
    return f"--run {run} " if len(result.runs) > 1 or run > 1 else ""


def _flags(result: Result, run: int, job_id: str) -> str:
    return f"{run_flag(result, run)}--job {shlex.quote(job_label(job_id, None))}"
