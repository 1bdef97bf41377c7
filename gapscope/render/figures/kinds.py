"""Which chart a user asked for, of the run that the diagnosis leads with."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath

from gapscope.model.result import Result
from gapscope.render import labels, verdict
from gapscope.render.figures import causes, check_choice, columns, marks, phases, timeline
from gapscope.render.figures.causes import IncidentMark
from gapscope.render.figures.chart import Chart
from gapscope.render.figures.days import days_chart
from gapscope.render.figures.whole_log import whole_log_chart
from gapscope.render.incidents import MOST_INCIDENTS, leading_incidents
from gapscope.render.slices import slice_causes
from gapscope.render.tables import build_table
from gapscope.util.errors import GapscopeError


def chart_of(result: Result, kind: str | None, x: str | None = None, y: str | None = None) -> Chart:
    check_choice(kind, x, y)
    analysis = result.main_run.analysis
    if x is None and y is None:
        make, lack = _KINDS[kind or "causes"]
        if (chart := make(result)) is None:
            raise GapscopeError(f"cannot draw {kind or 'causes'}: {lack}")
    elif analysis.calls.is_empty():
        raise GapscopeError("there are no calls to draw a column of. Try --kind causes or --kind timeline.")
    else:
        calls = build_table("calls", replace(result, runs=[result.main_run]))
        if y is None:
            chart = columns.histogram_chart(analysis, calls, x or "")
        else:
            chart = columns.scatter_chart(analysis, calls, x or columns.TIME, y)
    return replace(chart, source=source_line(result, is_whole_log=kind in ("days", "whole-log")))


def source_line(result: Result, is_whole_log: bool) -> str:
    """It names no folder, since a figure is for passing on."""
    analysis, facts = result.main_run.analysis, [marks.plain(PurePath(result.name).name or result.name, 80)]
    if not is_whole_log:
        if len(result.runs) > 1 or analysis.run.number > 1:
            facts.append(f"run {analysis.run.number}")
        facts += verdict.describe_run(analysis)
    return " · ".join(filter(None, [*facts, labels.narrowing(analysis.selection)]))


def incident_marks(result: Result) -> list[IncidentMark]:
    return [
        IncidentMark.of(each.incident)
        for each in leading_incidents(result, MOST_INCIDENTS)[0]
        if each.incident.run == result.main_run.analysis.run.number
    ]


def by_day(result: Result) -> Chart | None:
    is_estimated = any(causes.is_estimated(run.analysis, "compute") for run in result.runs)
    return days_chart(result.days, is_estimated) if result.days else None


def _on_the_clock(make: Callable[..., Chart]) -> Callable[[Result], Chart | None]:
    def made(result: Result) -> Chart | None:
        slices = slice_causes(result.main_run.analysis)
        return make(result.main_run.analysis, slices, incident_marks(result)) if slices else None

    return made


def _of_the_run(make: Callable[..., Chart | None]) -> Callable[[Result], Chart | None]:
    return lambda result: make(result.main_run.analysis)


_NO_CLOCK = "no call is on a clock. Give the prover's whole log, or try --kind partitions."
_NO_PHASES = "the log times no call's phases. Give the prover's whole log, or try --kind causes."
# How each kind is made, and what is missing when it cannot be.
_KINDS = {
    "causes": (_of_the_run(causes.causes_chart), "no call ran to its end. `gapscope diagnose` says why."),
    "partitions": (_of_the_run(phases.partitions_chart), _NO_PHASES),
    "timeline": (_on_the_clock(timeline.timeline_chart), _NO_CLOCK),
    "whole-log": (whole_log_chart, _NO_CLOCK),
    "days": (by_day, "the log has no dates, or no finished work. Keep its lines' timestamps."),
    "over-time": (_on_the_clock(causes.over_time_chart), _NO_CLOCK),
    "waterfall": (_of_the_run(timeline.waterfall_chart), _NO_CLOCK),
    "gaps": (_of_the_run(causes.gaps_chart), "the log shows no gap. Try --kind causes."),
    "distributions": (_of_the_run(phases.distributions_chart), _NO_PHASES),
    "uploads": (
        _of_the_run(phases.uploads_chart),
        "that needs three calls with their uploads and syntheses logged. Give cuzk's whole log.",
    ),
}
