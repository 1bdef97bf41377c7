"""Log lines to show as evidence."""

from collections.abc import Iterable
from typing import NamedTuple

from gapscope.model.run import Lines
from gapscope.render.html.folders import short_names
from gapscope.util.text import shown

_LONGEST_LINE = 400


class Quote(NamedTuple):
    place: str  # the line's number, after its file's name where there are several
    text: str  # empty if the log was read without its text


def quote_lines(lines: Lines | None, seqs: Iterable[int | None]) -> dict[int, Quote]:
    if lines is None:
        return {}
    places = lines.locate(seqs)
    texts = lines.text(places["seq"])
    names = list(map(short_names(lines.sources).__getitem__, lines.sources))
    prefixes = [f"{shown(name, 80)}:" if len(names) > 1 else "" for name in names]
    return {
        seq: Quote(f"{prefixes[source]}{line}", shown(texts.get(seq, ""), _LONGEST_LINE))
        for seq, source, line in places.select("seq", "source", "line").iter_rows()
    }
