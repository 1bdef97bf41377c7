"""The report's section on incidents, and their marks on its timeline."""

from typing import Any

from gapscope.model.result import Result
from gapscope.render import incidents
from gapscope.render.figures.causes import IncidentMark

_MOST_IN_HEADER = 3


def incident_data(result: Result) -> dict[str, Any]:
    told, left_out = incidents.leading_incidents(result, incidents.MOST_INCIDENTS)
    run = result.main_run.analysis.run.number
    return {
        "told": told,
        "left_out": left_out,
        "scope": incidents.scope(result),
        "stall_after": incidents.stall_after(result.main_run),
        "leading": incidents.leading_incidents(result, _MOST_IN_HEADER)[0],
        "marks": [
            {
                "start": each.incident.start_at_ms,
                "end": each.incident.last_at_ms,
                "label": IncidentMark.of(each.incident).label,
                "number": number,
            }
            for number, each in enumerate(told, start=1)
            if each.incident.run == run
        ],
    }
