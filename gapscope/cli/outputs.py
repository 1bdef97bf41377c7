"""Where a command's files go."""

import re
from collections.abc import Callable
from pathlib import Path

from gapscope.logs.anonymize.stand_ins import current_stand_ins
from gapscope.util.files import default_output

# A number is a rotation's, unless it follows another, as in an address.
_LOG_SUFFIXES = re.compile(
    r"(\.(log|activity|sqlite|nsys-rep|csv|txt|json|out|err|gz|zst|xz|bz2)|(?<!\d)\.\d+)+$"
)
_OUR_PAGE = b'<meta name="generator" content="gapscope'
_LONGEST_STEM = 100


def stem_of(name: str) -> str:
    """A plain file name, without suffix, for what is made from this log or host."""
    stem = re.sub(r"[^\w.@+-]+", "-", _LOG_SUFFIXES.sub("", name)).strip("-.")
    return stem[-_LONGEST_STEM:] or "gapscope"


def output_for(wanted: Path, is_ours: Callable[[Path], bool]) -> Path:
    """An earlier output is replaced, unless its name is a stand-in, which any log may have had."""
    return default_output(wanted, (lambda _: False) if current_stand_ins() else is_ours)


def is_our_page(path: Path) -> bool:
    try:
        with path.open("rb") as page:
            return _OUR_PAGE in page.read(1024)
    except OSError:
        return False
