"""The two writers, on a document built by hand."""

import io

from markdown_it import MarkdownIt
from rich.console import Console

from gapscope.render.document import Bar, Code, Heading, Item, Span, Table, map_text, note, paragraph
from gapscope.render.markdown import to_markdown
from gapscope.render.terminal import print_document, print_fitting

BLOCKS = [
    Heading("rig"),
    Item(paragraph("rig is slow", "strong"), [note("Fix rig", "restart rig", "action")], number=1),
    Table(["rig", "", "ms"], "llr", [[Span("rig", "faint"), Bar(0.25, "good", False), "12"]]),
    Table(["empty"], "l", []),
    Code(['host = "rig"', "```"], "toml"),
]


def printed(write, *arguments):
    screen = Console(file=io.StringIO(), width=80)
    write(screen, *arguments)
    return [line.rstrip() for line in screen.file.getvalue().splitlines()]


def test_the_terminal_draws_every_block():
    assert printed(print_document, BLOCKS) == [
        "rig", "1. rig is slow", "   Fix rig: restart rig", "",
        "rig          ms", "rig  ██████  12", "", 'host = "rig"', "```",
    ]  # fmt: skip


def test_markdown_drops_bars_and_keeps_code_whole():
    markdown = to_markdown(BLOCKS)
    assert "1. **rig is slow**\n   - **Fix rig:** restart rig" in markdown
    assert "| rig | ms |\n| --- | ---: |\n| rig | 12 |" in markdown and "empty" not in markdown
    (code,) = (token for token in MarkdownIt().parse(markdown) if token.type == "fence")
    assert (code.info, code.content) == ("toml", 'host = "rig"\n```\n')


def test_one_pass_reaches_all_the_text_and_nothing_else():
    assert to_markdown(map_text(BLOCKS, str.upper)).count("RIG") == to_markdown(BLOCKS).count("rig") == 7


def test_the_fullest_document_that_fits_is_printed():
    documents = ([paragraph("line")] * count for count in (30, 23, 22, 5))
    assert len(printed(print_fitting, documents, 1)) == 22
