"""A comparison to paste into an issue or a pull request."""

from gapscope.compare import Comparison, Gate
from gapscope.render import compare
from gapscope.render.markdown_blocks import as_text, bullets, document, table, titled


def render_comparison_markdown(comparison: Comparison, gate: Gate | None) -> str:
    facts = [
        *(f"Warning: {warning}" for warning in comparison.warnings),
        f"Before: {compare.describe_side(comparison.before)}",
        f"After: {compare.describe_side(comparison.after)}",
        *[f"Changed: {compare.describe_settings(comparison)}"] * bool(comparison.settings),
        *([f"Gate: {compare.describe_gate(gate)}"] if gate else []),
    ]
    tables = (
        titled(
            section.title,
            table(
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
    opening = f"**{as_text(compare.headline(comparison))}** {as_text(compare.summary(comparison))}"
    return document(opening, bullets(facts), *tables)
