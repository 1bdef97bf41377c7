"""A comparison in words and table rows, which all its outputs share; as a document and as JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from gapscope.app.compare import Comparison, Gate, Row, Side
from gapscope.app.compare.statistics import CONFIDENCE, Difference
from gapscope.model.vocabulary import Phase, Term
from gapscope.render.advice import decimal_places
from gapscope.render.check import health_data
from gapscope.render.document import Block, Emphasis, Span, Table, note, paragraph
from gapscope.render.labels import narrowing, resolved_window
from gapscope.util.text import counted, duration

SCHEMA = 1
INTERVAL = f"{CONFIDENCE:.0%} interval"
_LEAST_SHARE_SHOWN = 0.005
_VERDICT_EMPHASIS: dict[str, Emphasis] = {"better": "success", "worse": "alarm"}


class Line(NamedTuple):
    """A row, with its figures as text."""

    row: Row
    term: Term | Phase
    before: str
    after: str
    change: str
    interval: str
    mark: str  # less or more, where that is clear

    @property
    def cells(self) -> tuple[str, ...]:
        return self.before, self.after, self.change, self.interval, self.mark


class Section(NamedTuple):
    title: str
    unit: str
    lines: list[Line]


def headline(comparison: Comparison) -> str:
    total, places = comparison.total, decimal_places(min(comparison.total.before, comparison.total.after))
    unit = "s a proof" if comparison.measure == "seconds_per_proof" else "s a call under the lock"
    verdict = comparison.verdict.capitalize() + ("" if comparison.is_comparable else ", but not comparable")
    return f"{verdict}: {total.before:.{places}f} to {total.after:.{places}f} {unit}."


def summary(comparison: Comparison) -> str:
    change = f"The change is {_signed(100 * comparison.change_share, 1)}%"
    if comparison.share_bounds is None:
        return f"{change}, from too few calls to give an interval."
    low, high = (_signed(100 * share, 1) for share in comparison.share_bounds)
    text = f"{change} ({INTERVAL} {low} to {high}%)."
    moved = [row for row in comparison.causes if row.is_clear]
    if comparison.verdict != "within noise" and moved:
        row = max(moved, key=lambda row: row.difference.change * comparison.total.change)
        if row.difference.change * comparison.total.change > 0:
            amount = _signed(row.difference.change, decimal_places(abs(row.difference.change)))
            label = comparison.after.analysis.vocabulary.causes[row.name].label
            text += f" The largest part is {label}: {'about ' if row.is_estimated else ''}{amount} s."
    return text


def describe_side(side: Side) -> str:
    analysis, selected = side.analysis, narrowing(side.analysis.selection)
    size = (
        f"{counted(len(analysis.calls), *analysis.vocabulary.call_noun)} in {duration(analysis.elapsed_ms)}"
    )
    return (
        f"{side.name} {selected}".strip() + f" ({', '.join(filter(None, [size, resolved_window(analysis)]))})"
    )


def describe_settings(comparison: Comparison) -> str:
    return "; ".join(f"{name} {before} to {after}" for name, before, after in comparison.settings)


def describe_gate(gate: Gate) -> str:
    strictly = ", which --strict fails" if gate.outcome == "inconclusive" and not gate.passed else ""
    return f"{gate.outcome.capitalize()}{strictly}: {gate.reason}."


def sections(comparison: Comparison) -> list[Section]:
    """Rows that are next to nothing on both sides are left out."""
    longest = max(comparison.total.before, comparison.total.after)
    causes = sorted(comparison.causes, key=lambda row: -abs(row.difference.change))
    words = comparison.after.analysis.vocabulary
    call = words.call_noun[0]
    found = [
        Section(
            "Causes",
            "s a proof",
            _lines(causes, words.causes, decimal_places(longest), _LEAST_SHARE_SHOWN * longest),
        ),
        Section(f"Phases of a {call}", f"ms a {call}", _lines(comparison.phases, words.placed("call"), 0, 1)),
        Section(
            "On the CPU, and queued",
            f"ms a {call}",
            _lines(comparison.phases, words.placed("before") | words.placed("beside"), 0, 1),
        ),
    ]
    return [section for section in found if section.lines]


def comparison_data(comparison: Comparison, gate: Gate | None) -> dict[str, Any]:
    low_share, high_share = comparison.share_bounds or (None, None)
    return {
        "schema": SCHEMA,
        "verdict": comparison.verdict,
        "comparable": comparison.is_comparable,
        "warnings": comparison.warnings,
        "confidence": CONFIDENCE,
        "before": _side_data(comparison.before),
        "after": _side_data(comparison.after),
        "seconds_per_proof": None,
        "lock_seconds_per_call": None,
        comparison.measure: _difference_data(comparison.total),
        "change_share": comparison.change_share,
        "low_change_share": low_share,
        "high_change_share": high_share,
        "causes": {row.name: _row_data(row) for row in comparison.causes},
        "phases": {row.name: _row_data(row) for row in comparison.phases},
        "settings": [setting._asdict() for setting in comparison.settings],
        "gate": asdict(gate) if gate else None,
    }


def _lines(rows: list[Row], terms: Mapping[str, Term | Phase], places: int, least: float) -> list[Line]:
    lines = []
    for row in rows:
        each = row.difference
        if row.name in terms and max(each.before, each.after) >= least:
            bounds = [_signed(bound, places) for bound in (each.low, each.high) if bound is not None]
            figures = (
                f"{each.before:,.{places}f}",
                f"{each.after:,.{places}f}",
                _signed(each.change, places),
            )
            mark = ("less" if each.change < 0 else "more") if row.is_clear else ""
            lines.append(Line(row, terms[row.name], *figures, " to ".join(bounds), mark))
    return lines


def _signed(value: float, places: int) -> str:
    return f"{value:+,.{places}f}" if round(value, places) else f"{0:.{places}f}"


def comparison_document(comparison: Comparison, gate: Gate | None) -> Iterator[Block]:
    emphasis = _VERDICT_EMPHASIS.get(comparison.verdict, "strong") if comparison.is_comparable else "strong"
    yield paragraph(headline(comparison), emphasis)
    yield paragraph(summary(comparison))
    yield from (note("Warning", text, "warning") for text in comparison.warnings)
    found = sections(comparison)
    for title, unit, lines in found:
        rows = []
        for line in lines:
            label = f"{line.term.label} ~" if line.row.is_estimated else line.term.label
            rows.append([Span(cell, "strong" if line.mark else "plain") for cell in (label, *line.cells)])
        yield Table([f"{title}, {unit}", "before", "after", "change", INTERVAL, "clearly"], "lrrrrl", rows)
    yield note("Before", describe_side(comparison.before))
    yield note("After", describe_side(comparison.after))
    if comparison.settings:
        yield note("Changed", f"{describe_settings(comparison)}.")
    if any(line.row.is_estimated for section in found for line in section.lines):
        yield note("~", "An estimate. Its interval covers noise, not the model's error.")
    if gate:
        yield note("Gate", describe_gate(gate))


def _side_data(side: Side) -> dict[str, Any]:
    analysis = side.analysis
    return {
        "name": side.name,
        "run": analysis.run.number,
        "dialect": analysis.setup.dialect,
        "calls": len(analysis.calls),
        "elapsed_ms": analysis.elapsed_ms,
        "health": side.health and health_data(side.health),
    }


def _difference_data(difference: Difference) -> dict[str, Any]:
    return {**asdict(difference), "change": difference.change}


def _row_data(row: Row) -> dict[str, Any]:
    return {**_difference_data(row.difference), "is_clear": row.is_clear, "is_estimated": row.is_estimated}
