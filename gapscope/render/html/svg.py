"""Matplotlib figures as inline SVG that takes its colours and type from the page."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from numpy.typing import ArrayLike

from gapscope.render.palette import COLOURS

_HATCH = "#010203"  # stands for the page's pattern until the SVG is written
_PAINTS = {colour.light: f"var(--{name})" for name, colour in COLOURS.items()} | {_HATCH: "url(#hatch)"}
_BOX = [Path.MOVETO, Path.LINETO, Path.LINETO, Path.LINETO, Path.CLOSEPOLY]


def paint(name: str) -> str:
    return COLOURS[name].light


_STYLE: dict[Any, Any] = {
    **{key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"},
    "svg.fonttype": "none",
    "text.parse_math": False,  # a job id may hold dollar signs
    "font.size": 12,
    "text.color": paint("muted"),
    "axes.labelcolor": paint("muted"),
    "axes.edgecolor": paint("rule"),
    "axes.axisbelow": True,
    "grid.color": paint("rule"),
    **{f"axes.spines.{side}": False for side in ("left", "right", "top")},
    **{f"{axis}tick.color": paint("muted") for axis in "xy"},
    "xtick.bottom": False,
    "ytick.left": False,
}


def draw(description: str, width: int, plot: Callable[[Figure], None]) -> Markup:
    """`plot` adds its panels with `panel`, then sets the figure's height. One point is one CSS pixel."""
    # The salt keeps the ids of one page's charts apart, and the same from one run to the next.
    style: Any = _STYLE | {"svg.hashsalt": f"{description}{width}"}
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser picks the font
        figure = Figure(figsize=(width / 72, 1), dpi=72, frameon=False)
        plot(figure)
        written = io.StringIO()
        figure.savefig(written, format="svg", transparent=True)
    whole = written.getvalue()
    # Matplotlib escapes angle brackets in text, so only its own tags match.
    body = re.sub(r"\s*<[^>]*>", _restyle, whole[whole.index("</defs>") + len("</defs>") :])
    box = f"0 0 {width} {figure.get_figheight() * 72:.0f}"
    return Markup(f'<svg viewBox="{box}" role="img" aria-label="{escape(description)}">{body}')


def _restyle(match: re.Match[str]) -> str:
    tag = re.sub(r'<g id="[^"]*"', "<g", " ".join(match[0].split()))
    tag = re.sub(r"font-family: [^;\"]*;? ?", "", tag)
    tag = re.sub(r"(\.\d\d)\d+", r"\1", tag)
    return re.sub(r"(?<= )#[0-9a-f]{6}\b", lambda colour: _PAINTS.get(colour[0], colour[0]), tag)


def panels(figure: Figure, heights: list[int], *, left: int, top: int, foot: int, gap: int = 0) -> list[Axes]:
    """Panels one above the other, with margins in pixels. This sets the figure's height."""
    width, height = figure.get_figwidth() * 72, top + sum(heights) + gap * (len(heights) - 1) + foot
    figure.set_figheight(height / 72)
    bottoms = height - top - np.cumsum(np.add(heights, gap)) + gap
    return [
        figure.add_axes((left / width, bottom / height, 1 - (left + 4) / width, own / height))
        for bottom, own in zip(bottoms, heights, strict=True)
    ]


def boxes(axes: Axes, edges: tuple[ArrayLike, ...], colour: str, estimated: bool = False) -> None:
    """Rectangles (left, right, bottom, top) as one path, which is far smaller and faster than a bar each."""
    left, right, bottom, top = np.broadcast_arrays(*map(np.atleast_1d, edges))
    corners = np.stack([left, bottom, right, bottom, right, top, left, top, left, bottom], axis=1)
    corners = corners[(left != right) & (bottom != top)]
    if len(corners):
        path = Path(corners.reshape(-1, 2), _BOX * len(corners))
        for fill in [paint(colour), _HATCH] if estimated else [paint(colour)]:
            axes.add_artist(PathPatch(path, facecolor=fill, linewidth=0))
