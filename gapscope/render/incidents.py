"""Incidents and jobs in plain words, shared by the terminal, the HTML report and Markdown."""

from typing import NamedTuple

import polars as pl

from gapscope.analysis.incidents import Incident
from gapscope.analysis.job_story import JobStory
from gapscope.analysis.jobs import latency_by_kind
from gapscope.model.actions import Remedy
from gapscope.model.result import Result, RunResult
from gapscope.util.text import duration, shown

MOST_INCIDENTS = 40  # that a report or a figure holds


class IncidentText(NamedTuple):
    incident: Incident
    label: str
    sentence: str
    details: tuple[str, ...]
    remedies: tuple[Remedy, ...]


def leading_incidents(result: Result, most: int) -> tuple[list[IncidentText], int]:
    """The gravest, in the log's order, and how many are left out."""
    found = result.incidents
    gravest = sorted(range(len(found)), key=lambda row: (found[row].gravity, row), reverse=True)[:most]
    texts = []
    for incident in (found[row] for row in sorted(gravest)):
        label = f"{incident.label} in run {incident.run}" if len(result.runs) > 1 else incident.label
        texts.append(IncidentText(incident, label, incident.sentence, incident.details, incident.remedies))
    return texts, len(found) - len(texts)


def stuck_calls(run: RunResult) -> dict[int, tuple[float, float]]:
    """By call, from its start until it ended or its stall did."""
    calls = run.analysis.run.calls
    return {
        call: (calls["start_at_ms"][call], calls["end_at_ms"][call] or incident.last_at_ms)
        for incident in run.incidents
        for call in incident.stuck_calls
    }


def held_until_ms(run: RunResult) -> pl.Expr:
    """Of a job: when it ended, or the log's last line if it is still in hand. Null if that is unknown."""
    last_ms = pl.when(pl.col("stage").is_not_null()).then(float(run.analysis.run.last_line_at_ms))
    return pl.coalesce("finished_at_ms", last_ms)


def stories(result: Result) -> list[JobStory]:
    return [story for run in result.runs[-3:] for story in run.job_stories]


def job_counts(jobs: pl.DataFrame) -> str:
    """Such as `9 complete, 2 lost`."""
    counts, unfinished = dict(jobs["status"].value_counts().rows()), "unfinished"
    counts[unfinished] = jobs.filter(pl.col("status") == "cut")["finished_at_ms"].null_count()
    counts["with lines missing"] = counts.pop("cut", 0) - counts[unfinished]
    order = ("complete", "failed", "lost", "stalled", unfinished, "with lines missing")
    return ", ".join(f"{counts[word]:,} {word}" for word in order if counts.get(word))


def stall_after(run: RunResult) -> Incident | None:
    """The stall that lies after the time that the verdict's shares are of."""
    end_ms = max((gpu.end_at_ms for gpu in run.analysis.used_gpus), default=None)
    stalls = (each for each in run.incidents if each.kind == "stall")
    return next(
        (each for each in stalls if end_ms is not None and each.last_at_ms - end_ms > each.duration_ms / 2),
        None,
    )


def scope(result: Result) -> str | None:
    run = result.main_run
    if stall_after(run) is None:
        return None
    return f"The figures below are of the {duration(run.analysis.elapsed_ms)} before the stall."


def latencies(jobs: pl.DataFrame) -> str:
    """A sentence on each kind's p50 and p95; empty if no job has both its ends."""
    kinds = latency_by_kind(jobs).drop_nulls("p50_ms").select("proof_kind", "p50_ms", "p95_ms").rows()
    figures = [f"{shown(kind or 'all', 40)} {duration(p50)} and {duration(p95)}" for kind, p50, p95 in kinds]
    return f"Latency, p50 and p95: {'; '.join(figures)}." if figures else ""
