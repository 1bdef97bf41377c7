"""A comparison in words and table rows, which all its outputs share; as a document and as JSON."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from gapscope.app.compare import Comparison, Gate, Row, Side
from gapscope.app.compare.statistics import CONFIDENCE, Difference
from gapscope.model.history import ChangedSetting
from gapscope.model.vocabulary import Phase, Term
from gapscope.render.advice import decimal_places
from gapscope.render.check import health_data
from gapscope.render.document import Block, Emphasis, Span, Table, note, paragraph
from gapscope.render.json_report import incident_data
from gapscope.render.labels import narrowing, resolved_window
from gapscope.util.text import counted, duration, listed

SCHEMA = 1
INTERVAL = f"{CONFIDENCE:.0%} interval"
_LEAST_SHARE_SHOWN = 0.005
UNITS = {"seconds_per_proof": "s a proof", "lock_seconds_per_call": "s a call under the lock"}
ESTIMATE_NOTE = "An estimate. Its interval covers noise, not the model's error."
_MOST_ALERTS = 3
_MOST_LONE_FIELDS = 12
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


class Alert(NamedTuple):
    """Something that went wrong in a run."""

    label: str
    sentence: str
    is_critical: bool


def alerts(side: Side, subject: str) -> list[Alert]:
    """The gravest first."""
    found = [Alert(f"Critical in {subject}", problem.sentence, True) for problem in side.problems]
    critical = side.critical_incidents
    for incident in sorted(side.incidents, key=lambda each: each.gravity, reverse=True):
        place = subject if incident.run == side.number else f"{subject}'s log, run {incident.run}"
        is_critical = incident in critical
        found.append(Alert(f"{incident.label} in {place}", incident.sentence, is_critical))
    found.sort(key=lambda alert: not alert.is_critical)
    if rest := found[_MOST_ALERTS:]:
        more = f"{counted(len(rest), 'more incident')}, which `gapscope diagnose` lists."
        return [*found[:_MOST_ALERTS], Alert(f"Also in {subject}", more, rest[0].is_critical)]
    return found


def comparison_alerts(comparison: Comparison) -> list[Alert]:
    return alerts(comparison.after, "the after run") + alerts(comparison.before, "the before run")


def alert_note(alert: Alert) -> Block:
    return note(alert.label, alert.sentence, "alarm" if alert.is_critical else "warning")


def headline(comparison: Comparison) -> str:
    total, places = comparison.total, decimal_places(min(comparison.total.before, comparison.total.after))
    before, after = (f"{value:.{places}f}" for value in (total.before, total.after))
    verdict, unit = comparison.verdict.capitalize(), UNITS[comparison.measure]
    if comparison.different_work:
        return f"{verdict}: the runs did different work, at {before} and {after} {unit}."
    if trouble := comparison.trouble:
        subject = "the after run was" if trouble.is_new else "both runs were"
        return f"{verdict}: {subject} {trouble.word}."
    if comparison.is_thin:
        verdict += ", but not comparable"
    return f"{verdict}: {before} to {after} {unit}."


def summary(comparison: Comparison) -> str:
    total = comparison.total
    if comparison.different_work:
        return "Neither is ranked above the other."
    if comparison.trouble:
        places = decimal_places(min(total.before, total.after))
        pace = f"{total.before:.{places}f} to {total.after:.{places}f} {UNITS[comparison.measure]}"
        return f"The calls that finished went from {pace}."
    change = f"The change is {signed(100 * comparison.change_share, 1)}%"
    if comparison.share_bounds is None:
        return f"{change}, from too few calls to give an interval."
    low, high = (signed(100 * share, 1) for share in comparison.share_bounds)
    text = f"{change} ({INTERVAL} {low} to {high}%)."
    if comparison.verdict == "within noise":
        return f"{text} Longer runs would tell: {what_would_tell(comparison)}."
    moved = [row for row in comparison.causes if row.is_clear and row.difference.change * total.change > 0]
    if moved and not comparison.in_gpu_seconds:
        row = max(moved, key=lambda row: abs(row.difference.change))
        amount = signed(row.difference.change, decimal_places(abs(row.difference.change)))
        label = comparison.after.vocabulary.causes[row.name].label
        text += f" The largest part is {label}: {'about ' if row.is_estimated else ''}{amount} s."
    return text


def what_would_tell(comparison: Comparison) -> str:
    minutes = comparison.minutes_to_tell
    if minutes is None:
        length = "over a day"
    else:
        length = "about " + (counted(minutes // 60, "hour") if minutes >= 60 else counted(minutes, "minute"))
    return f"{length} for a difference of {abs(comparison.share_to_tell):.0%}"


def describe_side(side: Side) -> str:
    size = f"{counted(side.calls, *side.vocabulary.call_noun)} in {duration(side.elapsed_ms)}"
    name = f"{side.name} {narrowing(side.selection)}".strip()
    return f"{name} ({', '.join(filter(None, [size, resolved_window(side)]))})"


def describe_changes(changes: list[ChangedSetting]) -> str:
    return "; ".join(f"{name} {before} to {after}" for name, before, after in changes)


def describe_gate(gate: Gate) -> str:
    strictly = ", which --strict fails" if gate.outcome == "inconclusive" and not gate.passed else ""
    return f"{gate.outcome.capitalize()}{strictly}: {gate.reason}."


def sections(comparison: Comparison) -> list[Section]:
    """Rows that are next to nothing on both sides are left out."""
    total, sides = comparison.total, (comparison.before, comparison.after)
    longest = max(total.before, total.after)
    if comparison.in_gpu_seconds:
        longest = max(side.total.value * side.gpus for side in sides)
    causes = sorted(comparison.causes, key=lambda row: -abs(row.difference.change))
    words = comparison.after.vocabulary
    call = words.call_noun[0]
    found = [
        Section(
            "Causes",
            "GPU-s a proof" if comparison.in_gpu_seconds else "s a proof",
            _lines(causes, words.causes, decimal_places(longest), _LEAST_SHARE_SHOWN * longest),
        ),
        Section(f"Phases of a {call}", f"ms a {call}", _lines(comparison.phases, words.placed("call"), 0, 1)),
        Section(
            "On the CPU, and queued",
            f"ms a {call}",
            _lines(comparison.phases, words.placed("before") | words.placed("beside"), 0, 1),
        ),
        Section("Your fields", f"mean for a {call}", _field_lines(comparison)),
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
        "before": side_data(comparison.before),
        "after": side_data(comparison.after),
        "seconds_per_proof": None,
        "lock_seconds_per_call": None,
        comparison.measure: _difference_data(comparison.total),
        "change_share": comparison.change_share,
        "low_change_share": low_share,
        "high_change_share": high_share,
        "minutes_to_tell": comparison.minutes_to_tell if comparison.verdict == "within noise" else None,
        "cause_unit": "gpu_seconds_per_proof" if comparison.in_gpu_seconds else "seconds_per_proof",
        "causes": {row.name: _row_data(row) for row in comparison.causes},
        "phases": {row.name: _row_data(row) for row in comparison.phases},
        "fields": {row.name: _row_data(row) for row in comparison.fields},
        "settings": [setting._asdict() for setting in comparison.settings],
        "side_effects": [effect._asdict() for effect in comparison.side_effects],
        "gate": asdict(gate) if gate else None,
    }


def field_term(side: Side, name: str) -> Term:
    column = side.vocabulary.new_columns[name]
    return Term(
        f"{name}, from the call's start" if column.is_moment else name, column.meaning or column.origin
    )


def field_places(*values: float) -> int:
    return 0 if all(value == round(value) for value in values) else decimal_places(max(map(abs, values)))


def describe_lone_fields(comparison: Comparison) -> str:
    """A timer that was added with the change has no value before it."""
    sentences = []
    sides = {"before": comparison.before, "after": comparison.after}
    for (word, side), other in zip(sides.items(), reversed(sides.values()), strict=True):
        means = {name: each.value for name, each in side.fields.items() if name not in other.fields}
        named = [
            f"{field_term(side, name).label} {mean:,.{field_places(mean)}f}" for name, mean in means.items()
        ]
        if named:
            sentences.append(f"Only the {word} run has {listed(named, _MOST_LONE_FIELDS)}.")
    return " ".join(sentences)


def _field_lines(comparison: Comparison) -> list[Line]:
    lines = []
    for row in comparison.fields:
        terms = {row.name: field_term(comparison.after, row.name)}
        lines += _lines([row], terms, field_places(row.difference.before, row.difference.after), -math.inf)
    return lines


def _lines(rows: list[Row], terms: Mapping[str, Term | Phase], places: int, least: float) -> list[Line]:
    lines = []
    for row in rows:
        each = row.difference
        if row.name in terms and max(each.before, each.after) >= least:
            bounds = [signed(bound, places) for bound in (each.low, each.high) if bound is not None]
            figures = (
                f"{each.before:,.{places}f}",
                f"{each.after:,.{places}f}",
                signed(each.change, places),
            )
            mark = ("less" if each.change < 0 else "more") if row.is_clear else ""
            lines.append(Line(row, terms[row.name], *figures, " to ".join(bounds), mark))
    return lines


def signed(value: float, places: int) -> str:
    return f"{value:+,.{places}f}" if round(value, places) else f"{0:.{places}f}"


def comparison_document(comparison: Comparison, gate: Gate | None) -> Iterator[Block]:
    emphasis = _VERDICT_EMPHASIS.get(comparison.verdict, "strong") if comparison.is_comparable else "strong"
    yield from map(alert_note, comparison_alerts(comparison))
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
        yield note("Settings changed", f"{describe_changes(comparison.settings)}.")
    if comparison.side_effects:
        yield note("Side effects", f"{describe_changes(comparison.side_effects)}.")
    if lone := describe_lone_fields(comparison):
        yield note("Your fields, mean for a call", lone)
    if any(line.row.is_estimated for section in found for line in section.lines):
        yield note("~", ESTIMATE_NOTE)
    if gate:
        yield note("Gate", describe_gate(gate))


def side_data(side: Side) -> dict[str, Any]:
    return {
        "name": side.name,
        "run": side.number,
        "dialect": side.setup.dialect,
        "calls": side.calls,
        "elapsed_ms": side.elapsed_ms,
        "incidents": [incident_data(incident) for incident in side.incidents],
        "health": side.health and health_data(side.health),
    }


def _difference_data(difference: Difference) -> dict[str, Any]:
    return {**asdict(difference), "change": difference.change}


def _row_data(row: Row) -> dict[str, Any]:
    return {**_difference_data(row.difference), "is_clear": row.is_clear, "is_estimated": row.is_estimated}
