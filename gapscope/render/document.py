"""What an output says, as plain data. terminal.py and markdown.py each write any list of these blocks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Literal

Emphasis = Literal[
    "plain", "strong", "faint", "good", "caution", "action", "unknown", "success", "warning", "alarm"
]


@dataclass(frozen=True)
class Span:
    text: str
    emphasis: Emphasis = "plain"


@dataclass(frozen=True)
class Bar:
    """A cell that draws a figure which its row also gives. Markdown leaves its column out."""

    share: float
    emphasis: Emphasis
    is_estimated: bool


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    spans: Sequence[Span]


@dataclass(frozen=True)
class Item:
    """An entry of a list, with the points beneath it."""

    title: Paragraph
    points: Sequence[Paragraph] = ()
    number: int | None = None


Row = Sequence[str | Span | Bar]


@dataclass(frozen=True)
class Table:
    """One with no rows is not written."""

    headings: Sequence[str]
    align: str  # l or r for each column
    rows: Sequence[Row]
    is_compact: bool = False  # its rows explain themselves, so the terminal saves the headings' line


@dataclass(frozen=True)
class Code:
    """Lines to copy as they are."""

    lines: Sequence[str]
    language: Literal["", "toml"] = ""


Block = Heading | Paragraph | Item | Table | Code


def paragraph(text: str, emphasis: Emphasis = "plain") -> Paragraph:
    return Paragraph([Span(text, emphasis)])


def note(label: str, text: str, emphasis: Emphasis = "strong") -> Paragraph:
    """The emphasis is the label's alone."""
    return Paragraph([Span(f"{label}: ", emphasis), Span(text)])


def map_text(blocks: Iterable[Block], change: Callable[[str], str]) -> list[Block]:
    """The same blocks, with every piece of their text passed through `change`."""

    def visit(node: Any) -> Any:
        if isinstance(node, str):
            return change(node)
        if isinstance(node, list | tuple):
            return [visit(each) for each in node]
        if is_dataclass(node) and not isinstance(node, type):
            names = (each.name for each in fields(node) if each.name not in ("emphasis", "align", "language"))
            return replace(node, **{name: visit(getattr(node, name)) for name in names})
        return node

    return [visit(block) for block in blocks]
