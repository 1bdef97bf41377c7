"""Writes a document on the terminal."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from gapscope.render.document import Bar, Block, Code, Heading, Item, Paragraph, Span, Table, map_text
from gapscope.util.text import printable

_BAR_CELLS = 24
_SCREEN_LINES = 24  # where the output is no terminal, and the least that any is taken to have
_PROMPT_LINES = 1
_STYLES = {
    "plain": "", "strong": "bold", "faint": "dim", "good": "green", "caution": "yellow", "action": "cyan",
    "unknown": "blue", "success": "bold green", "warning": "bold yellow", "alarm": "bold red",
}  # fmt: skip


def print_document(screen: Console, blocks: Iterable[Block]) -> None:
    screen.print(_page(blocks))


def print_fitting(screen: Console, fullest_first: Iterable[Iterable[Block]], lines_after: int) -> None:
    """Print the first of the documents that fits one screen, or else the last."""
    height = max(screen.height if screen.is_terminal else 0, _SCREEN_LINES) - _PROMPT_LINES - lines_after
    for page in map(_page, fullest_first):
        if len(screen.render_lines(page)) <= height:
            break
    screen.print(page)


def _page(blocks: Iterable[Block]) -> Group:
    """A blank line sets off each table, and the bulleted list. Like tables in a row share their columns."""
    shown = [block for block in map_text(blocks, printable) if not isinstance(block, Table) or block.rows]
    lines: list[RenderableType] = []
    for _, group in groupby(shown, _kind):
        run = list(group)
        if lines:
            lines.append(Text())
        if tables := [block for block in run if isinstance(block, Table)]:
            lines.append(_grid(tables))
        else:
            lines += (line for block in run for line in _lines(block))
    return Group(*lines)


def _kind(block: Block) -> str:
    if isinstance(block, Table):
        return block.align
    return "bullet" if isinstance(block, Item) and block.number is None else "text"


def _lines(block: Block) -> Iterator[RenderableType]:
    match block:
        case Heading():
            yield Text(block.text, "bold")
        case Paragraph():
            yield _text(block)
        case Code():
            yield from map(Text, block.lines)
        case Item():
            title = _text(block.title)
            yield title if block.number is None else _hanging(f"{block.number}.", title)
            yield from (_hanging("", _text(point)) for point in block.points)


def _text(paragraph: Paragraph) -> Text:
    return Text.assemble(*map(_cell, paragraph.spans))


def _cell(cell: str | Span | Bar) -> Text:
    if isinstance(cell, Bar):
        cells = max(round(cell.share * _BAR_CELLS), 1) if cell.share else 0
        return Text(("▒" if cell.is_estimated else "█") * cells, _STYLES[cell.emphasis])
    return Text(cell) if isinstance(cell, str) else Text(cell.text, _STYLES[cell.emphasis])


def _grid(tables: list[Table]) -> RenderableType:
    grid, is_compact = Grid.grid(padding=(0, 2)), tables[0].is_compact
    for side in tables[0].align:
        if side == "r":
            grid.add_column(justify="right", no_wrap=True)
        else:
            grid.add_column(no_wrap=is_compact, overflow="ellipsis" if is_compact else "fold")
    for table in tables:
        if grid.rows:
            grid.add_row()
        if not table.is_compact:
            grid.add_row(*map(Text, table.headings), style="dim")
        for row in table.rows:
            grid.add_row(*map(_cell, row))
    return Padding(grid, (0, 0, 0, 2), expand=False) if is_compact else grid


def _hanging(marker: str, body: Text) -> Grid:
    row = Grid.grid()
    row.add_column(width=3)
    row.add_column(overflow="fold")
    row.add_row(Text(marker, "bold"), body)
    return row
