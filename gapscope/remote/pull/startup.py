"""The lines that a daemon printed as it started. They give its settings, so `--since` keeps them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from gapscope.logs.read.markers import grammar_files

_MOST_OF_A_KIND = 64


def _text_of(kind: dict[str, Any]) -> bytes:
    """The plain start of its pattern, which grep, awk and Python all read alike."""
    return re.split(r"[^\w :-]", kind["pattern"])[0].strip().encode()


# For each such line, its place in a start-up; 0 for one that only states a setting.
_STAGES = {
    _text_of(kind): kind.get("starts_run", 0)
    for file in grammar_files().values()
    for kind in file.values()
    if isinstance(kind, dict) and (kind.get("starts_run") or kind.get("lasts"))
}
PATTERN = b"|".join(_STAGES)
START_LINE = b"|".join(text for text, stage in _STAGES.items() if stage)
FIRST_LINE = b"|".join(text for text, stage in _STAGES.items() if 0 < stage < max(_STAGES.values()))


def of_last_run(lines: Iterable[bytes]) -> bytes:
    """Of lines in the log's order, those of the last start-up."""
    kept: list[bytes] = []
    counts, reached = defaultdict[bytes, int](int), 0
    for line in lines:
        if not (match := re.search(PATTERN, line)):
            continue
        if stage := _STAGES[match[0]]:
            if stage <= reached or not reached:
                kept.clear()
                counts.clear()
            reached = stage
        counts[match[0]] += 1
        if counts[match[0]] <= _MOST_OF_A_KIND:
            kept.append(line + b"\n")
    return b"".join(kept)
