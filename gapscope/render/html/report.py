"""One host's report: its main run in full, and the other runs in a table."""

from typing import Any, NamedTuple

from markupsafe import Markup

from gapscope.analysis.gaps import SHORTEST_GAP_MS
from gapscope.model.result import Result, RunResult
from gapscope.render import advice, device_work, labels, verdict
from gapscope.render.figures import causes, kinds, phases, series, timeline
from gapscope.render.figures.output import ACROSS, COLUMN, page_chart
from gapscope.render.history import days_table
from gapscope.render.html.excerpt import Excerpt, choose_excerpt
from gapscope.render.html.explorer import explorer_data
from gapscope.render.html.incidents import incident_data, job_data
from gapscope.render.html.quotes import quote_lines
from gapscope.render.html.tables import gap_lists, partition_table
from gapscope.render.pages import render_page
from gapscope.render.slices import Slices, shares, slice_causes

MOST_RUNS = 40
_SCRIPTS = ("common.js", "sorting.js", "tables.js", "details.js", "lanes.js", "canvas.js", "timeline.js")


class PageChart(NamedTuple):
    drawings: Markup
    caption: str


def render_report(result: Result, index: str | None = None) -> str:
    """`index` is the fleet's page, where this host is one of several."""
    run = result.main_run
    analysis, vocabulary = run.analysis, run.analysis.vocabulary
    return render_page(
        "report.html.j2",
        styles=("report.css",),
        scripts=_SCRIPTS,
        CAUSES=vocabulary.causes,
        PHASES=vocabulary.phases,
        vocabulary=vocabulary,
        index=index,
        verdict=verdict,
        labels=labels,
        device_work=device_work,
        ranked=advice,
        shares=shares,
        days_table=days_table,
        result=result,
        run=run,
        analysis=analysis,
        narrowing=labels.narrowing(analysis.selection),
        **report_data(result),
    )


def report_data(result: Result) -> dict[str, Any]:
    run = result.main_run
    analysis = run.analysis
    slices = slice_causes(analysis)
    excerpt = choose_excerpt(analysis, run.findings, slices)
    table, gaps = partition_table(analysis, excerpt), gap_lists(analysis)
    cited = [case.seq for finding in run.findings.found for case in finding.instances]
    incidents = incident_data(result)
    cited += [case.seq for each in incidents["told"] for case in each.incident.instances]
    return {
        "incidents": incidents,
        "jobs": job_data(result),
        "setup": analysis.setup,
        "SHORTEST_GAP_MS": SHORTEST_GAP_MS,
        "runs": _runs_to_list(result),
        "excerpt": excerpt,
        "held_calls": set(excerpt.calls["call"]),
        "partitions": table,
        "gaps": gaps,
        "quotes": quote_lines(result.events, cited),
        "explorer": explorer_data(analysis, excerpt, slices, table, gaps) | {"incidents": incidents["marks"]},
        "charts": _charts(result, excerpt, slices),
        "estimated_phases": series.estimated_phases(analysis),
    }


def _runs_to_list(result: Result) -> list[RunResult]:
    """The leading run and the longest others, in the log's order."""
    ranked = sorted(result.runs, key=lambda run: (run is result.main_run, run.analysis.window_ms))
    return sorted(ranked[-MOST_RUNS:], key=lambda run: run.analysis.run.number)


def _charts(result: Result, excerpt: Excerpt, slices: Slices | None) -> dict[str, PageChart | None]:
    """None where the log has nothing for it."""
    analysis = result.main_run.analysis
    trend = slices if slices and len(slices.edges_ms) > 3 and len(shares(analysis.causes)) > 1 else None
    made = {
        "days": (kinds.by_day(result) if len(result.days) > 1 else None, ACROSS),
        "over_time": (
            trend and causes.over_time_chart(analysis, trend, kinds.incident_marks(result)),
            ACROSS,
        ),
        "stack": (phases.partitions_chart(analysis), ACROSS),
        "waterfall": (timeline.waterfall_chart(analysis, excerpt.worst_call), ACROSS),
        "gaps": (causes.gaps_chart(analysis), COLUMN),
        "distributions": (phases.distributions_chart(analysis), COLUMN),
        "uploads": (phases.uploads_chart(analysis), COLUMN),
    }
    return {
        name: PageChart(page_chart(chart, widths), chart.caption) if chart else None
        for name, (chart, widths) in made.items()
    }
