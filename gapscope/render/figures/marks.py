"""What the charts are made of: boxes, words, keys and axes. A colour is a name in the palette."""

import math
from collections.abc import Mapping
from datetime import datetime, time, timedelta
from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from numpy.typing import ArrayLike

from gapscope.model.run import Setup
from gapscope.render.labels import utc
from gapscope.render.palette import ALIASES, COLOURS
from gapscope.util.text import clock, shown

FONT_SIZE = 12
# For groups that are no causes, such as kinds of proof. The last is for all the rest.
GROUP_COLOURS = ("compute", "h2d_vectors", "lock_overhead", "starved", "cpu_msm", "muted")
_CLOCK_STEPS_S = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200)
_DAY_MS = 86_400_000


def colour_of(name: str) -> str:
    return COLOURS[ALIASES.get(name, name)].light


def plain(text: str, longest: int = 300) -> str:
    """A name from a log, with nothing in it that an SVG cannot hold."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in shown(text, longest))


def text_width(text: str) -> float:
    return sum(map(_letter_width, text))


@cache
def _letter_width(letter: str) -> float:
    if not letter.isascii() or not letter.isprintable():
        return FONT_SIZE
    font = FontProperties(family=["DejaVu Sans"], size=FONT_SIZE)
    # Between two others, so that the space on either side of it counts.
    wide, narrow = (
        text_to_path.get_text_width_height_descent(s, font, False)[0] for s in (f"|{letter}|", "||")
    )
    return float(wide - narrow)


def write(
    axes: Axes, at: tuple[float, float], text: str, offset: tuple[float, float] = (0, 0), **style: Any
) -> None:
    """One line, centred on the height of `at`. `offset` is in points."""
    style = {"color": colour_of("muted"), "fontsize": FONT_SIZE, "va": "center_baseline", **style}
    axes.annotate(
        plain(text), at, offset, textcoords="offset points", parse_math=False, annotation_clip=False, **style
    )


def strong() -> dict[str, Any]:
    return {"color": colour_of("ink"), "fontweight": "bold"}


def _paint(colour: str, is_estimated: bool) -> dict[str, Any]:
    hatch = {"hatch": "///", "edgecolor": (colour_of("paper"), 0.4)} if is_estimated else {}
    return {"facecolor": colour_of(colour), "edgecolor": "none", "linewidth": 0, **hatch}


def boxes(axes: Axes, edges: tuple[ArrayLike, ...], colour: str, is_estimated: bool = False) -> None:
    """Rectangles (left, right, bottom, top) as one path, which draws far faster than a patch for each."""
    sides = np.array(np.broadcast_arrays(*map(np.atleast_1d, edges)), dtype=np.float64)
    has_area = (np.abs(sides[1] - sides[0]) > 0) & (np.abs(sides[3] - sides[2]) > 0)  # false for NaN too
    if has_area.any():
        corners = sides[:, has_area][[0, 2, 1, 2, 1, 3, 0, 3]].T.reshape(-1, 4, 2)
        path = Path.make_compound_path_from_polys(corners)
        axes.add_artist(PathPatch(path, snap=False, **_paint(colour, is_estimated)))


def whisker(axes: Axes, low: float, high: float, y: float) -> None:
    """With a pale edge, so that it shows on a dark bar."""
    for colour, width in (("paper", 3), ("ink", 1.2)):
        style: dict[str, Any] = {"linewidth": width, "markeredgewidth": width, "markersize": 6 + width}
        axes.plot([low, high], [y, y], marker="|", color=colour_of(colour), solid_capstyle="butt", **style)


def key(label: str, colour: str, is_estimated: bool = False) -> Patch:
    return Patch(label=plain(label, 60), **_paint(colour, is_estimated))


def estimate_key(is_needed: bool) -> list[Patch]:
    return [key("hatched: estimated", "muted", is_estimated=True)] if is_needed else []


def line_key(label: str, colour: str = "ink", width: float = 1.2) -> Line2D:
    return Line2D(
        [], [], label=plain(label, 60), color=colour_of(colour), linewidth=width, solid_capstyle="butt"
    )


def upright_key(label: str) -> Line2D:
    return Line2D([], [], label=label, color=colour_of("ink"), linestyle="none", marker="|", markersize=12)


def dots(x: ArrayLike, y: ArrayLike, group: int, label: str = "") -> Line2D:
    """Each group has a shape as well as a colour. A crowd of them is darker."""
    style: dict[str, Any] = {"linestyle": "none", "markersize": 6.5, "markeredgewidth": 0, "alpha": 0.7}
    return Line2D(
        x, y, marker="os^DvP"[group], color=colour_of(GROUP_COLOURS[group]), label=plain(label, 40), **style
    )


def set_ticks(axis: Axis, ticks: Mapping[float, str], *, grid: bool = False, **style: Any) -> None:
    axis.set_ticks(list(ticks), list(ticks.values()), parse_math=False, **style)
    axis.grid(grid)


def room(width: float, label_width: int) -> int:
    """How many labels fit along a chart."""
    return max(int((width - 70) / label_width), 2)


def round_ticks(top: float, most_steps: int, least_step: float = 0.001) -> list[float]:
    """From 0 up to `top`, in steps of 1, 2 or 5 times a power of ten."""
    least = max(top / most_steps, least_step)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    return [number * step for number in range(int(top / step) + 1)]


def duration_ticks(top_ms: float, count: int) -> dict[float, str]:
    units = (("h", 3_600_000), ("min", 60_000), ("s", 1000))
    unit, unit_ms = next(((name, ms) for name, ms in units if top_ms >= 2 * ms), ("ms", 1))
    ticks = round_ticks(top_ms / unit_ms, count + 1)
    return {tick * unit_ms: f"{tick:g} {unit}" if tick else "0" for tick in ticks}


def clock_axis(
    axes: Axes, limits_ms: tuple[float, float], setup: Setup, width: float, grid: bool = False
) -> None:
    """Its values are on the run's clock. Its labels are the time of day, where the log has one."""
    start_ms, end_ms = limits_ms[0], max(limits_ms[1], limits_ms[0] + 1)
    days = [utc(setup.epoch, at_ms, "%Y-%m-%d") for at_ms in (start_ms, end_ms)]
    if setup.epoch and days[0] and days[1]:
        labels = _wall_ticks(setup.epoch, start_ms, end_ms, width)
        axes.set_xlabel(f"{' to '.join(dict.fromkeys(map(str, days)))}, {setup.zone}")
    else:
        label_width = 56 if end_ms < 120_000 else 70 if end_ms < 3_600_000 else 92
        step_ms = _step_ms(end_ms - start_ms, room(width, label_width))
        labels = {at_ms: clock(at_ms) for at_ms in _multiples(step_ms, start_ms, end_ms)}
        axes.set_xlabel("time on the run's clock")
    set_ticks(axes.xaxis, labels, grid=grid)
    axes.set_xlim(start_ms, end_ms)


def _wall_ticks(epoch: datetime, start_ms: float, end_ms: float, width: float) -> dict[float, str]:
    """At round times of day. Over several days, the first tick of each has its date."""
    midnight = datetime.combine(epoch.date(), time(), epoch.tzinfo)
    shift_ms = (epoch - midnight) / timedelta(milliseconds=1)
    step_ms = _step_ms(end_ms - start_ms, room(width, 72))
    if step_ms < 1000:
        step_ms = _step_ms(end_ms - start_ms, room(width, 96))
    is_one_day = (start_ms + shift_ms) // _DAY_MS == (end_ms + shift_ms) // _DAY_MS
    labels, dated = {}, None
    for ms in _multiples(step_ms, start_ms + shift_ms, end_ms + shift_ms):
        at = midnight + timedelta(milliseconds=ms)
        label = f"{at:%H:%M:%S.%f}"[: 11 if step_ms < 1000 else 8 if step_ms < 60_000 else 5]
        if step_ms >= _DAY_MS:
            label = f"{at:%d %b}"
        elif not is_one_day and at.date() != dated:
            label, dated = f"{label}\n{at:%d %b}", at.date()
        labels[ms - shift_ms] = label
    return labels


def _step_ms(span_ms: float, most_ticks: int) -> float:
    longer_s = (21_600 * 2**doublings for doublings in range(200))
    return 1000.0 * next(s for s in (*_CLOCK_STEPS_S, *longer_s) if 1000 * s >= span_ms / most_ticks)


def _multiples(step_ms: float, start_ms: float, end_ms: float) -> list[float]:
    """None is so near the end that its label would overhang."""
    return [
        number * step_ms for number in range(math.ceil(start_ms / step_ms), math.ceil(end_ms / step_ms - 0.3))
    ]
