"""A page is handed on, so it names files without the folders that hold them on this machine."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

from markupsafe import escape

from gapscope.util.text import shown


def short_names(paths: Iterable[object]) -> dict[str, str]:
    """Each path's file name, with only as many folders as tell it from the others."""
    parts = {str(path): PurePath(str(path)).parts for path in paths}
    tails = Counter(own[-count:] for own in set(parts.values()) for count in range(1, len(own) + 1))

    def short(own: tuple[str, ...]) -> tuple[str, ...]:
        return next((own[-count:] for count in range(1, len(own)) if tails[own[-count:]] == 1), own)

    return {path: str(PurePath(*short(own))) for path, own in parts.items()}


def without_folders(page: str, paths: Iterable[object]) -> str:
    """Paths also stand inside finished sentences, so the page's text and data are searched for them."""
    spellings = {
        spelt(path): spelt(name)
        for path, name in short_names(paths).items()
        for spelt in (_in_text, _in_data)
        if name != path
    }
    if not spellings:
        return page
    longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.sub(longest_first, lambda found: spellings[found[0]], page)


def _in_text(path: str) -> str:
    return str(escape(shown(path)))


def _in_data(path: str) -> str:
    return re.sub("[<>&']", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(path)[1:-1])
