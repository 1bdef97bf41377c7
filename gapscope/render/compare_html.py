"""A comparison or a sweep as one offline HTML page, with no script."""

from typing import Any, NamedTuple

import numpy as np

from gapscope.app.compare import Comparison, Gate, Row, Sweep
from gapscope.render import compare
from gapscope.render import sweep as sweep_words
from gapscope.render.advice import decimal_places
from gapscope.render.figures.output import COLUMN, page_chart
from gapscope.render.figures.sweep import blocks_chart
from gapscope.render.pages import render_page
from gapscope.render.sweep_figure import UNITS, chart_of, gpus_note


class Mark(NamedTuple):
    """Places in a row's plot, in percent of its width."""

    zero: float
    change: float
    low: float
    high: float


def render_sweep_page(sweep: Sweep, gate: Gate | None) -> str:
    shared: dict[str, Any] = {
        "gate": gate,
        "gate_text": gate and compare.describe_gate(gate),
        "chart": page_chart(chart_of(sweep)),
        "gpus_note": gpus_note(sweep),
    }
    if sweep.pair:
        return render_page("compare.html.j2", styles=("compare.css",), **shared, **_of_pair(sweep.pair))
    return render_page("sweep.html.j2", styles=("compare.css",), **shared, sweep=sweep, words=sweep_words)


def _of_pair(comparison: Comparison) -> dict[str, Any]:
    sides = {"Before": comparison.before, "After": comparison.after}
    blocks = {name: np.array(side.pace.blocks) for name, side in sides.items() if side.pace}
    longest = max(comparison.total.before, comparison.total.after)
    tallest, unit = max([longest, *map(max, blocks.values())]), UNITS[comparison.measure]
    return {
        "comparison": comparison,
        "words": compare,
        "sides": sides,
        "sections": [(each, _section_marks(each, comparison)) for each in compare.sections(comparison)],
        "colours": dict.fromkeys(comparison.after.fields, "muted")
        | {name: phase.colour for name, phase in comparison.after.vocabulary.phases.items()},
        "steadiness": [
            (name, own, page_chart(blocks_chart(f"{name}, block by block", own, tallest, unit), COLUMN))
            for name, own in blocks.items()
        ],
        "figure": f"{{:.{decimal_places(longest)}f}}".format,
    }


def _section_marks(section: compare.Section, comparison: Comparison) -> list[Mark]:
    """A user's fields differ in unit, so each has a scale of its own."""
    rows = [line.row for line in section.lines]
    return [_marks([row])[0] for row in rows] if rows == comparison.fields else _marks(rows)


def _marks(rows: list[Row]) -> list[Mark]:
    """One scale for all the rows of a table."""
    spans = [
        (each.change, *(each.change if bound is None else bound for bound in (each.low, each.high)))
        for each in (row.difference for row in rows)
    ]
    least, most = min(0, *(low for _, low, _ in spans)), max(0, *(high for _, _, high in spans))
    return [
        Mark(*(round(100 * (value - least) / (most - least or 1), 2) for value in (0, *span)))
        for span in spans
    ]
