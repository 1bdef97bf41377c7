"""Where a command's files go."""

import re
from pathlib import Path

_LOG_SUFFIXES = re.compile(r"(\.(log|activity|sqlite|nsys-rep|csv|txt|json|out|err|gz|zst|xz|bz2|\d+))+$")
_OUR_PAGE = b'<meta name="generator" content="gapscope'
_LONGEST_STEM = 100


def stem_of(name: str) -> str:
    """A plain file name, without suffix, for what is made from this log or host."""
    stem = re.sub(r"[^\w.@+-]+", "-", _LOG_SUFFIXES.sub("", name)).strip("-.")
    return stem[-_LONGEST_STEM:] or "gapscope"


def is_our_page(path: Path) -> bool:
    try:
        with path.open("rb") as page:
            return _OUR_PAGE in page.read(1024)
    except OSError:
        return False
