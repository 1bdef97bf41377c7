"""The HTML report and the fleet's index: modules here build plain data, and reports/*.j2 lay it out."""

from gapscope.render.html.index import render_index
from gapscope.render.html.report import render_report

__all__ = ["render_index", "render_report"]
