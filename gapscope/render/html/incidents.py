"""The report's sections on incidents and jobs, and the incidents' marks on its charts."""

from typing import Any

import polars as pl

from gapscope.analysis.jobs import PARTS, latency_by_kind
from gapscope.model.result import Result
from gapscope.render import incidents
from gapscope.render.figures.kinds import MOST_INCIDENTS

_MOST_IN_HEADER, _MOST_JOBS = 3, 300
# Each part has the colour of the phase that it mostly is.
_COLOURS = ("muted", "starved", "handoff", "no_work", "compute", "cpu_msm")


def incident_data(result: Result) -> dict[str, Any]:
    told, left_out = incidents.leading_incidents(result, MOST_INCIDENTS)
    run = result.main_run.analysis.run.number
    return {
        "told": told,
        "left_out": left_out,
        "scope": incidents.scope(result),
        "leading": incidents.leading_incidents(result, _MOST_IN_HEADER)[0],
        "marks": [
            {
                "start": each.incident.start_at_ms,
                "end": each.incident.last_at_ms,
                "label": each.label,
                "number": number,
            }
            for number, each in enumerate(told, start=1)
            if each.incident.run == run
        ],
    }


def job_data(result: Result) -> dict[str, Any]:
    """Of many jobs, the table holds those that went wrong and then the slowest for their kind."""
    jobs = listed = result.main_run.jobs
    if len(jobs) > _MOST_JOBS:
        place = (
            pl.col("total_ms").rank("ordinal", descending=True).over("proof_kind").fill_null(_MOST_JOBS // 3)
        )
        order = pl.when(pl.col("status").is_in(["failed", "lost"])).then(0).otherwise(place)
        listed = jobs.filter(order.rank("ordinal") <= _MOST_JOBS)
    colours = dict(zip(PARTS, _COLOURS, strict=True))
    return {
        "count": len(jobs),
        "counts": incidents.job_counts(jobs),
        "kinds": latency_by_kind(jobs).to_dicts(),
        "parts": {name: (label, colours[name]) for name, label in PARTS.items() if jobs[name].count()},
        "rows": listed.to_dicts(),
        "stories": incidents.stories(result),
    }
