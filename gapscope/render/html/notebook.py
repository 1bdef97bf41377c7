"""A diagnosis as a notebook shows it: the verdict, the causes and the findings."""

from markupsafe import Markup

from gapscope.model.result import Result
from gapscope.render import verdict
from gapscope.render.figures.chart import FILE_WIDTH
from gapscope.render.figures.kinds import chart_of
from gapscope.render.figures.output import inline_svg
from gapscope.render.incidents import leading_incidents, scope
from gapscope.render.pages import render_page

_MOST_INCIDENTS = 3


def render_summary(result: Result) -> str:
    run = result.main_run
    incidents, left_out = leading_incidents(result, _MOST_INCIDENTS)
    has_time = run.analysis.window_ms >= 1
    return render_page(
        "notebook.html.j2",
        result=result,
        run=run,
        verdict=verdict,
        incidents=incidents,
        left_out=left_out,
        scope=scope(result),
        drawing=Markup(
            inline_svg(chart_of(result, "causes"), FILE_WIDTH, stands_alone=True) if has_time else ""
        ),
    )
