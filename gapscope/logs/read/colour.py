"""Terminal colour codes, whether raw or spelled out by whatever carried the log."""

import re

_SPELLED_ESCAPE = (
    r"\^\[|#033|\\{1,4}(?:033|x1[bB]|u001[bB]|u\{1b\}|e)|<0x1[bB]>|<ESC>|ESC|[\u241b\u2190\ufffd]"
)
CODE = re.compile(
    r"\x1b\[[0-9;?]{0,32}[A-Za-z]"
    rf"|(?:{_SPELLED_ESCAPE})\[[0-9;]{{0,32}}[mK]"
    r"|\[(?:[0-3]|3[1-5])m"  # tracing's own styles, with the escape itself filtered out
)


def without_colour(line: str) -> str:
    return CODE.sub("", line) if "[" in line else line


def cleaned(raw: bytes) -> str:
    """A line as the grammars read it. One pasted through a web page comes with non-breaking spaces."""
    return without_colour(raw.decode(errors="replace")).replace("\xa0", " ")
