"""Writes a document as Markdown, to paste into an issue or a pull request. Text from a log stays text."""

import re
from collections.abc import Iterable
from itertools import groupby

from gapscope import __version__
from gapscope.render.document import Bar, Block, Code, Heading, Item, Paragraph, Row, Span, Table
from gapscope.util.text import printable, shown

# An underscore inside a word is no emphasis, and field names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+]")
_NOT_BOLD = ("plain", "faint")


def to_markdown(blocks: Iterable[Block], title: str | None = None) -> str:
    opening = f"## gapscope: {_escaped(title)}" if title else ""
    return "\n\n".join(filter(None, [opening, *map(_block, blocks), f"<sub>gapscope {__version__}</sub>"]))


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"### {_escaped(block.text)}"
        case Paragraph():
            return _inline(block.spans)
        case Item():
            marker = "- " if block.number is None else f"{block.number}. "
            points = (f"{' ' * len(marker)}- {_inline(point.spans)}" for point in block.points)
            return "\n".join([marker + _inline(block.title.spans), *points])
        case Code():
            text = "\n".join(map(printable, block.lines))
            fence = "```" + max(re.findall("`+", text), key=len, default="")
            return f"{fence}{block.language}\n{text}\n{fence}"
        case Table():
            return _table(block) if block.rows else ""


def _table(table: Table) -> str:
    kept = [column for column, cell in enumerate(table.rows[0]) if not isinstance(cell, Bar)]

    def cells(row: Row) -> list[str]:
        spans = (Span(cell) if isinstance(cell, str) else cell for cell in row)
        return [_inline([span]) for span in spans if isinstance(span, Span)]

    headings = cells([table.headings[column] for column in kept])
    rule = ["---:" if table.align[column] == "r" else "---" for column in kept]
    return "\n".join(f"| {' | '.join(line)} |" for line in (headings, rule, *map(cells, table.rows)))


def _inline(spans: Iterable[Span]) -> str:
    """Markdown takes no space just inside the marks of emphasis."""
    written = ""
    for is_bold, group in groupby(spans, lambda span: span.emphasis not in _NOT_BOLD):
        text = "".join(_escaped(span.text) for span in group)
        written += re.sub(r"\S(.*\S)?", r"**\g<0>**", text) if is_bold else text
    return written


def _escaped(text: str) -> str:
    """No markup, link or mention of a user comes of it."""
    return _MARKUP.sub(r"\\\g<0>", shown(text)).replace("@", "@&#8203;")
