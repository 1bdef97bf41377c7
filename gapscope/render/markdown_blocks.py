"""The pieces of a Markdown document. Text from a log stays text in them."""

import re
from collections.abc import Iterable, Sequence

from gapscope import __version__
from gapscope.util.text import shown

# An underscore inside a word is no emphasis, and field names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+]")


def document(*blocks: str) -> str:
    return "\n\n".join([*filter(None, blocks), f"<sub>gapscope {__version__}</sub>"])


def titled(title: str, body: str) -> str:
    return body and f"### {title}\n\n{body}"


def bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {as_text(sentence)}" for sentence in sentences)


def table(titles: Sequence[str], sides: str, rows: list[list[str]]) -> str:
    """`sides` has an l or an r for each column."""
    rule = ["---:" if side == "r" else "---" for side in sides]
    lines = [titles, rule, *([as_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if rows else ""


def as_text(text: str) -> str:
    """Text that stays text: no markup, link or mention of a user comes of it."""
    return _MARKUP.sub(r"\\\g<0>", shown(text)).replace("@", "@&#8203;")
