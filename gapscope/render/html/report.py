"""One host's report: its main run in full, and the other runs in a table."""

from functools import partial
from typing import Any, NamedTuple

from markupsafe import Markup

from gapscope.app.fleet import summarise_host
from gapscope.model.actions import RESTART_REMINDER, toml_block
from gapscope.model.result import Result, RunResult
from gapscope.render import advice, device_work, labels, verdict
from gapscope.render.diagnosis import health_paragraphs
from gapscope.render.figures import causes, kinds, phases, series, timeline
from gapscope.render.figures.output import ACROSS, COLUMN, PICTURE, page_chart
from gapscope.render.figures.whole_log import whole_log_chart
from gapscope.render.history import days_table, restart_sentence
from gapscope.render.html.excerpt import Excerpt, choose_excerpt
from gapscope.render.html.explorer import explorer_data
from gapscope.render.html.incidents import incident_data
from gapscope.render.html.jobs import job_data, job_details, jobs_elsewhere, run_flag
from gapscope.render.html.quotes import quote_lines
from gapscope.render.html.tables import gap_lists, partition_table
from gapscope.render.pages import render_page
from gapscope.render.slices import Slices, shares, slice_causes

MOST_RUNS = 40
_SCRIPTS = (
    "common.js",
    "sorting.js",
    "details.js",
    "tables.js",
    "lanes.js",
    "canvas.js",
    "pictures.js",
    "timeline.js",
    "printing.js",
)


class PageChart(NamedTuple):
    drawings: Markup
    caption: str
    source: str  # for a picture of it


def render_report(result: Result, index: str | None = None) -> str:
    """`index` is the fleet's page, where this host is one of several."""
    run = result.main_run
    analysis, vocabulary = run.analysis, run.analysis.vocabulary
    return render_page(
        "report.html.j2",
        styles=("report.css", "print.css"),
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
        toml_block=toml_block,
        RESTART_REMINDER=RESTART_REMINDER,
        health=list(health_paragraphs(result)),
        restart=result.restart and restart_sentence(result.restart, run.spans_days),
        host=summarise_host(result, None),
        run_flag=partial(run_flag, result),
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
    excerpt = choose_excerpt(run, slices)
    table, gaps = partition_table(run, excerpt), gap_lists(analysis)
    cited = [case.seq for finding in run.findings.found for case in finding.instances]
    incidents = incident_data(result)
    cited += [case.seq for each in incidents["told"] for case in each.incident.instances]
    jobs = job_data(result)
    explorer = explorer_data(analysis, excerpt, slices, table, gaps) | {
        "incidents": incidents["marks"],
        "jobs": job_details(result, jobs["listed"], excerpt),
        "jobs_elsewhere": jobs_elsewhere(result),
        "run_flag": run_flag(result, analysis.run.number),
        "source": kinds.source_line(result, is_whole_log=False),
    }
    return {
        "incidents": incidents,
        "jobs": jobs,
        "setup": analysis.setup,
        "runs": _runs_to_list(result),
        "excerpt": excerpt,
        "held_calls": set(excerpt.calls["call"]),
        "partitions": table,
        "gaps": gaps,
        "quotes": quote_lines(result.events, cited),
        "explorer": explorer,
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
    is_eventful = bool(result.incidents) or len(result.runs) > 1
    made = {
        "whole_log": (whole_log_chart(result) if is_eventful else None, ACROSS),
        "causes": (causes.causes_chart(analysis), PICTURE),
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
        name: PageChart(
            page_chart(chart, widths), chart.caption, kinds.source_line(result, name in ("whole_log", "days"))
        )
        if chart
        else None
        for name, (chart, widths) in made.items()
    }
