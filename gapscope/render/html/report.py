"""One host's report: its main run in full, and the other runs in a table."""

from typing import Any

from gapscope.analysis import Analysis
from gapscope.analysis.gaps import SHORTEST_GAP_MS
from gapscope.model.result import Result, RunResult
from gapscope.render import advice, device_work, labels, verdict
from gapscope.render.html import charts, series
from gapscope.render.html.excerpt import Excerpt, choose_excerpt
from gapscope.render.html.explorer import explorer_data
from gapscope.render.html.incidents import incident_data, job_data
from gapscope.render.html.quotes import quote_lines
from gapscope.render.html.svg import draw
from gapscope.render.html.tables import gap_lists, partition_table
from gapscope.render.pages import render_page
from gapscope.render.slices import Slices, shares, slice_causes

MOST_RUNS = 40
_SCRIPTS = ("common.js", "sorting.js", "tables.js", "details.js", "lanes.js", "canvas.js", "timeline.js")
# A chart across the page is drawn twice, since text that shrank to a phone's width could not be read.
_ACROSS, _COLUMN = (1040, 360), (440,)  # widths
_CHART_SLICES = 120
Chart = dict[str, Any] | None  # its data and drawings, or None where the log has nothing for it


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
        "charts": _charts(analysis, excerpt, slices, incidents["marks"]),
    }


def _runs_to_list(result: Result) -> list[RunResult]:
    """The leading run and the longest others, in the log's order."""
    ranked = sorted(result.runs, key=lambda run: (run is result.main_run, run.analysis.window_ms))
    return sorted(ranked[-MOST_RUNS:], key=lambda run: run.analysis.run.number)


def _charts(
    analysis: Analysis, excerpt: Excerpt, slices: Slices | None, marks: list[dict[str, Any]]
) -> dict[str, Chart]:
    epoch = analysis.setup.epoch
    estimated = {cause for cause, figure in analysis.causes.items() if figure.basis == "estimated"}
    trend = slices.merged(_CHART_SLICES) if slices and len(slices.edges_ms) > 3 else None
    words = analysis.vocabulary
    colours = {name: phase.colour for name, phase in words.phases.items()}
    colours |= {timing: colours[phase] for timing, phase in words.timings.items() if phase}
    stack, fall = series.phase_stack(analysis), series.waterfall(analysis, excerpt)
    shapes, uploads = series.distributions(analysis), series.upload_scatter(analysis)
    beside = words.placed("beside")
    return {
        "over_time": _chart(
            "Causes over time", _ACROSS, charts.causes_over_time, trend, estimated, epoch, marks
        ),
        "stack": _chart("Each call's phases", _ACROSS, charts.phase_stack, stack, colours),
        "waterfall": _chart("Each worker's calls", _ACROSS, charts.waterfall, fall, epoch, colours, beside),
        "gaps": _chart("Gaps by length", _COLUMN, charts.gap_histogram, series.gap_bars(analysis)),
        "distributions": _chart(
            "Each logged time's spread", _COLUMN, charts.phase_distributions, shapes, colours
        ),
        "uploads": _chart("Upload time against syntheses", _COLUMN, charts.upload_scatter, uploads),
    }


def _chart(description: str, widths: tuple[int, ...], plot: Any, data: object, *options: object) -> Chart:
    if data is None:
        return None
    drawings = [draw(description, width, lambda figure: plot(figure, data, *options)) for width in widths]
    return {"data": data, "drawings": drawings}
