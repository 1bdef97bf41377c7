"""Boxes, lines and text as inline SVG that takes its colours and type from the page. Sizes are CSS pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from gapscope.util.arrays import Floats

Limits = tuple[float, float]
_RIGHT_MARGIN = 4


@dataclass
class Figure:
    """Panels one above the other. It grows as they are added."""

    width: int
    height: float = 0
    elements: list[str] = field(default_factory=list)

    def panel(self, height: float, x: Limits, y: Limits, *, left: int, above: int = 0) -> "Panel":
        """`x` runs from the left to the right, and `y` from the foot to the top."""
        top, self.height = self.height + above, self.height + above + height
        return Panel(self, x, y, left, self.width - _RIGHT_MARGIN, top, self.height)

    def path(self, steps: str, style: str) -> None:
        if steps:
            self.elements.append(f'<path d="{steps}" style="{style}"/>')

    def text(self, x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> None:
        """`y` is the middle of the letters."""
        extra = f' style="{style}"' if style else ""
        place = f'x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}"'
        self.elements.append(f"<text {place}{extra}>{escape(words)}</text>")


@dataclass
class Panel:
    """A part of a figure with scales of its own. Its methods take positions in the data's units."""

    figure: Figure
    x_limits: Limits
    y_limits: Limits
    left: float
    right: float
    top: float
    foot: float

    def x(self, values: ArrayLike) -> Floats:
        return np.asarray(np.interp(_passed(values, self.x_limits), (0, 1), (self.left, self.right)))

    def y(self, values: ArrayLike) -> Floats:
        return np.asarray(np.interp(_passed(values, self.y_limits), (0, 1), (self.foot, self.top)))

    def boxes(self, edges: tuple[ArrayLike, ...], colour: str, estimated: bool = False) -> None:
        """Rectangles (left, right, bottom, top) as one path, which is far smaller than an element each."""
        sides = np.broadcast_arrays(self.x(edges[0]), self.x(edges[1]), self.y(edges[2]), self.y(edges[3]))
        steps = "".join(
            f"M{left:g} {foot:g}H{right:g}V{top:g}H{left:g}z"
            for left, right, foot, top in np.column_stack(sides).round(2).tolist()
            if abs(right - left) > 0 and abs(top - foot) > 0  # false for NaN too
        )
        for fill in [f"var(--{colour})", "url(#hatch)"] if estimated else [f"var(--{colour})"]:
            self.figure.path(steps, f"fill:{fill}")

    def line(self, x: ArrayLike, y: ArrayLike, colour: str = "rule", width: float = 1) -> None:
        points = np.column_stack(np.broadcast_arrays(self.x(x), self.y(y))).round(1).tolist()
        steps = "M" + "L".join(f"{x:g} {y:g}" for x, y in points) if len(points) > 1 else ""
        self.figure.path(steps, f"fill:none;stroke:var(--{colour});stroke-width:{width}")

    def marks(self, x: ArrayLike, y: ArrayLike, colour: str, square: bool) -> None:
        """Dots or open squares. Each is an element, so that a crowd of them is darker."""
        dot, box = '<circle cx="{:.1f}" cy="{:.1f}" r="3"/>', '<path d="M{:.1f} {:.1f}m-3-3h6v6h-6z"/>'
        paint = f"fill:none;stroke:var(--{colour})" if square else f"fill:var(--{colour})"
        marks = "".join(map((box if square else dot).format, self.x(x), self.y(y)))
        self.figure.elements.append(f'<g style="{paint};fill-opacity:.6;stroke-opacity:.6">{marks}</g>')

    def x_axis(self, ticks: dict[float, str], *, grid: bool = False, title: str = "") -> None:
        """Beneath the last panel. A tick's label may have a second line in place of the title."""
        self.line(self.x_limits, self.y_limits[0])
        for tick, label in ticks.items():
            if grid:
                self.line(tick, self.y_limits)
            for row, words in enumerate(label.split("\n")):
                self.figure.text(float(self.x(tick)), self.foot + 12 + 15 * row, words)
        if title:
            self.figure.text((self.left + self.right) / 2, self.foot + 29, title)
        self.figure.height += 40 if title or "\n" in "".join(ticks.values()) else 24

    def y_axis(self, ticks: dict[float, str], *, grid: bool = False, style: str = "") -> None:
        for tick, label in ticks.items():
            if grid:
                self.line(self.x_limits, tick)
            self.figure.text(self.left - 7, float(self.y(tick)), label, "end", style)


def _passed(values: ArrayLike, limits: Sequence[float]) -> Floats:
    return (np.asarray(values, dtype=np.float64) - limits[0]) / ((limits[1] - limits[0]) or 1)


def draw(description: str, width: int, plot: Callable[[Figure], None]) -> Markup:
    figure = Figure(width)
    plot(figure)
    about = f'role="img" aria-label="{escape(description)}" style="font-size:12px;fill:var(--muted)"'
    return Markup(f'<svg viewBox="0 0 {width} {figure.height:.0f}" {about}>{"".join(figure.elements)}</svg>')
