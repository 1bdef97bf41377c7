"""A comparison to paste into an issue or a pull request."""

from gapscope.app.compare import Comparison, Gate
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
    tables = []
    for title, unit, lines in compare.sections(comparison):
        headings = [unit, "Before", "After", "Change", compare.INTERVAL, "Beyond noise"]
        rows = [[line.term.label + " (estimated)" * line.row.is_estimated, *line.cells] for line in lines]
        tables.append(titled(title, table(headings, "lrrrrl", rows)))
    opening = f"**{as_text(compare.headline(comparison))}** {as_text(compare.summary(comparison))}"
    return document(opening, bullets(facts), *tables)
