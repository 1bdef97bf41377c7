"""A comparison as one offline HTML page, with no script."""

from typing import NamedTuple

from gapscope.app.compare import Comparison, Gate, Row
from gapscope.render import compare
from gapscope.render.advice import decimal_places
from gapscope.render.pages import render_page


class Mark(NamedTuple):
    """Places in a row's plot, in percent of its width."""

    zero: float
    change: float
    low: float
    high: float


def render_comparison_page(comparison: Comparison, gate: Gate | None) -> str:
    sections, vocabulary = compare.sections(comparison), comparison.after.analysis.vocabulary
    longest = max(comparison.total.before, comparison.total.after)
    return render_page(
        "compare.html.j2",
        styles=("compare.css",),
        comparison=comparison,
        words=compare,
        gate=gate,
        sections=[(section, _marks([line.row for line in section.lines])) for section in sections],
        CAUSES=vocabulary.causes,
        colours={name: phase.colour for name, phase in vocabulary.phases.items()},
        longest=longest,
        tallest=max([longest, *comparison.blocks[0], *comparison.blocks[1]]),
        figure=f"{{:.{decimal_places(longest)}f}}".format,
    )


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
