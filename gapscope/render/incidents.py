"""Incidents and jobs in plain words, shared by the terminal, the HTML report and Markdown."""

from typing import NamedTuple

import polars as pl

from gapscope.analysis.incidents import Incident
from gapscope.analysis.job_story import JobStory
from gapscope.analysis.jobs import latency_by_kind
from gapscope.app.diagnosis import LogDiagnosis
from gapscope.model.findings import Remedy
from gapscope.util.text import duration, shown

_LABELS = {"stall": "Stall", "failures": "Failure", "slowdown": "Slowdown"}  # the gravest first
_LABELS_BY_FINDING = {"crash-loop": "Crash loop", "lost-jobs": "Lost jobs"}


class Told(NamedTuple):
    incident: Incident
    label: str
    sentence: str
    details: tuple[str, ...]
    remedies: tuple[Remedy, ...]


def leading_incidents(diagnosis: LogDiagnosis, most: int) -> tuple[list[Told], int]:
    """The gravest, in the log's order, and how many are left out."""
    found = [(run, incident) for run in diagnosis.runs for incident in run.incidents]

    def gravity(row: int) -> tuple[object, ...]:
        incident = found[row][1]
        kind = list(_LABELS).index(incident.kind)
        return incident.is_open, incident.finding == "crash-loop", -kind, incident.duration_ms, row

    told = []
    for run, incident in (found[row] for row in sorted(sorted(range(len(found)), key=gravity)[::-1][:most])):
        # Where the run has the same finding, its advice holds, so that no two places differ.
        finding = next((each for each in run.findings.found if each.id == incident.finding), None)
        details, remedies = incident.details, finding.remedies if finding else incident.remedies
        if finding and incident.finding == "lost-jobs":
            details = finding.evidence[1:]
        label = _LABELS_BY_FINDING.get(incident.finding or "", _LABELS[incident.kind])
        label += f" in run {incident.run}" if len(diagnosis.runs) > 1 else ""
        told.append(Told(incident, label, incident.sentence, details, remedies))
    return told, len(found) - len(told)


def stories(diagnosis: LogDiagnosis) -> list[JobStory]:
    return [story for run in diagnosis.runs[-3:] for story in run.job_stories]


def job_counts(jobs: pl.DataFrame) -> str:
    """Such as `9 complete, 2 lost`."""
    counts, unfinished = dict(jobs["status"].value_counts().rows()), "unfinished"
    counts[unfinished] = jobs.filter(pl.col("status") == "cut")["finished_at_ms"].null_count()
    counts["with lines missing"] = counts.pop("cut", 0) - counts[unfinished]
    order = ("complete", "failed", "lost", unfinished, "with lines missing")
    return ", ".join(f"{counts[word]:,} {word}" for word in order if counts.get(word))


def scope(diagnosis: LogDiagnosis) -> str | None:
    """A warning where a stall lies after the time that the verdict's shares are of."""
    run = diagnosis.main_run
    end_ms = max((gpu.end_at_ms for gpu in run.analysis.used_gpus), default=None)
    if end_ms is None or not any(
        each.kind == "stall" and each.start_at_ms >= end_ms for each in run.incidents
    ):
        return None
    return f"The figures below are of the {duration(run.analysis.elapsed_ms)} before the stall."


def latencies(jobs: pl.DataFrame) -> str:
    """A sentence on each kind's p50 and p95; empty if no job has both its ends."""
    kinds = latency_by_kind(jobs).drop_nulls("p50_ms").select("proof_kind", "p50_ms", "p95_ms").rows()
    figures = [f"{shown(kind or 'all', 40)} {duration(p50)} and {duration(p95)}" for kind, p50, p95 in kinds]
    return f"Latency, p50 and p95: {'; '.join(figures)}." if figures else ""
