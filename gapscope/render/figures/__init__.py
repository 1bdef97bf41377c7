"""Figures, drawn with matplotlib: the same ones for `plot`, for notebooks and inside the reports.

This module does not import matplotlib, so a command can check what it is asked for before it starts to work.
"""

from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path

from gapscope.util.errors import GapscopeError
from gapscope.util.text import shown

SUFFIXES = (".png", ".svg", ".pdf")
KINDS = (
    "causes",
    "partitions",
    "timeline",
    "whole-log",
    "days",
    "over-time",
    "waterfall",
    "gaps",
    "distributions",
    "uploads",
)


def check_choice(kind: str | None, x: str | None, y: str | None) -> None:
    if kind is not None and kind not in KINDS:
        raise no_such("kind of figure", kind, KINDS, f"The kinds are {', '.join(KINDS)}.")
    if kind is not None and (x, y) != (None, None):
        raise GapscopeError("a kind and a column are two different figures. Give a kind, or x and y.")


def figure_format(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise GapscopeError(
            f"cannot draw into {path}: a figure is a .png, .svg or .pdf file. "
            f"Try {path.stem or 'figure'}{nearest(suffix, SUFFIXES, likeness=0.7) or '.png'}."
        )
    return suffix[1:]


def nearest(name: str, names: Collection[str], likeness: float = 0.4) -> str | None:
    return next(iter(get_close_matches(name.lower(), names, 1, likeness)), None)


def no_such(noun: str, name: str, names: Collection[str], remedy: str) -> GapscopeError:
    guess = f" Did you mean {near}?" if (near := nearest(name, names)) else ""
    return GapscopeError(f"there is no {noun} {shown(name, 80)!r}.{guess} {remedy}")
