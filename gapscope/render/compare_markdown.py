"""A comparison to paste into an issue or a pull request."""

from gapscope.compare import Comparison, Gate
from gapscope.render import compare
from gapscope.render.markdown import _bullets, _document, _section, _table, _text


def render_comparison_markdown(comparison: Comparison, gate: Gate | None) -> str:
    facts = [
        *(f"Warning: {warning}" for warning in comparison.warnings),
        f"Before: {compare.describe_side(comparison.before)}",
        f"After: {compare.describe_side(comparison.after)}",
        *[f"Changed: {compare.describe_settings(comparison)}"] * bool(comparison.settings),
        *([f"Gate: {compare.describe_gate(gate)}"] if gate else []),
    ]
    tables = (
        _section(
            section.title,
            _table(
                [section.unit, "Before", "After", "Change", compare.INTERVAL, "Beyond noise"],
                "lrrrrl",
                [
                    [
                        line.term.label + " (estimated)" * line.row.is_estimated,
                        line.before,
                        line.after,
                        line.change,
                        line.interval,
                        line.mark,
                    ]
                    for line in section.lines
                ],
            ),
        )
        for section in compare.sections(comparison)
    )
    opening = f"**{_text(compare.headline(comparison))}** {_text(compare.summary(comparison))}"
    return _document(opening, _bullets(facts), *tables)
