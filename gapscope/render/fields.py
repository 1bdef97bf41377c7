"""The fields that gapscope does not know, and what varies with what."""

from collections.abc import Iterator

from gapscope.model.result import RunResult
from gapscope.render.document import Block, Item, Row, Table, note, paragraph
from gapscope.util.text import figure, listed


def field_blocks(run: RunResult) -> Iterator[Block]:
    rows: list[Row] = []
    by_origin = dict[str, list[str]]()
    for field in run.analysis.new_fields:
        figures = map(figure, (field.calls, field.median, field.p95, field.min, field.max))
        rows.append([field.column, *figures, field.unit or ""])
        by_origin.setdefault(field.origin, []).append(field.column)
    yield Table(["new field", "calls", "median", "p95", "least", "most", "unit"], "lrrrrrl", rows)
    yield from (paragraph(f"{listed(names)}: {origin}.", "faint") for origin, names in by_origin.items())
    if run.variation:
        swings = [paragraph(swing.sentence) for swing in run.variation.swings]
        yield Item(note("Varies", run.variation.sentence), swings)
