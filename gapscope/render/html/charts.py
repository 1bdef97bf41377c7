"""The static charts. Each draws one kind of data on a figure of any width. Axes go first, to lie behind."""

import math
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from gapscope.render.html.series import Distributions, GapBars, Stack, UploadScatter, Waterfall
from gapscope.render.html.svg import Figure, Panel
from gapscope.render.labels import utc
from gapscope.render.slices import Slices
from gapscope.util.arrays import floats
from gapscope.util.text import clock, counted

_CLOCK_STEPS_S = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200)


def causes_over_time(
    figure: Figure,
    slices: Slices,
    estimated: set[str],
    epoch: datetime | None,
    incidents: Sequence[Mapping[str, Any]],
) -> None:
    gpus, edges_ms = len(slices.causes_ms), slices.edges_ms
    if incidents:
        _incident_strip(figure, (edges_ms[0], edges_ms[-1]), incidents)
    for gpu, causes_ms in slices.causes_ms.items():
        height = {1: 170, 2: 100}.get(gpus, 56)
        panel = figure.panel(height, (edges_ms[0], edges_ms[-1]), (0, 1), left=50, above=10)
        panel.y_axis({0: "0%", 0.5: "50%", 1: "100%"} if gpus == 1 else {0.5: f"GPU {gpu}"})
        bottom = np.zeros(len(edges_ms) - 1)
        for cause, ms in causes_ms.items():
            top = bottom + np.where(ms > slices.width_ms / 2000, ms / slices.width_ms, 0)
            panel.boxes((edges_ms[:-1], edges_ms[1:], bottom, top), cause, cause in estimated)
            bottom = top
    _clock_axis(panel, epoch)


def _incident_strip(
    figure: Figure, limits_ms: tuple[float, float], marks: Sequence[Mapping[str, Any]]
) -> None:
    """A bar for each, named where there is room, the latest first. One beyond the chart is at its edge."""
    panel = figure.panel(5, limits_ms, (0, 1), left=50, above=18)
    least_ms, free_x = (limits_ms[1] - limits_ms[0]) / 150, float(panel.right)
    for mark in reversed(marks):
        start_ms = min(max(mark["start"], limits_ms[0]), limits_ms[1] - least_ms)
        panel.boxes((start_ms, min(max(mark["end"], start_ms + least_ms), limits_ms[1]), 0, 1), "ink")
        width = 7.5 * len(mark["label"])
        if (x := min(float(panel.x(start_ms)), panel.right - width)) + width <= free_x:
            anchor, at_x = ("end", panel.right) if x == panel.right - width else ("start", x)
            figure.text(at_x, panel.top - 10, mark["label"], anchor, "fill:var(--ink);font-weight:650")
            free_x = x - 8


def phase_stack(figure: Figure, stack: Stack, colours: Mapping[str, str]) -> None:
    total_ms = np.sum(list(stack.phases_ms.values()), axis=0)
    beside_ms = np.sum(list(stack.beside_ms.values()), axis=0)
    top_ms = 1.05 * max(total_ms.max(), beside_ms.max())
    size, count = stack.calls_a_bar, len(total_ms)
    calls, middle = (0.5, max(count, 8) * size + 0.5), (np.arange(count) + 0.5) * size + 0.5
    half = size * (0.41 if (figure.width - 66) / count > 8 else 0.5)
    # Both panels have one scale, so that the CPU's work can be held against the phases that hide it.
    for parts, height, title in (
        (stack.phases_ms, 220, "phases, one after another"),
        (stack.beside_ms, int(max(220 * 1.05 * beside_ms.max() / top_ms, 30)), "beside them, on the CPU"),
    ):
        if not parts:
            continue
        panel = figure.panel(height, calls, (0, top_ms * height / 220), left=62, above=30)
        ticks = _duration_ticks(top_ms, 6)
        panel.y_axis({ms: label for ms, label in ticks.items() if ms <= panel.y_limits[1]}, grid=True)
        figure.text(panel.left, panel.top - 11, title, "start")
        bottom = np.zeros(count)
        for phase, ms in parts.items():
            edges = (middle - half, middle + half, bottom, bottom + ms)
            panel.boxes(edges, colours[phase], phase in stack.estimated)
            bottom = bottom + ms
    numbers = [max(tick, 1) for tick in _round_ticks(count * size, _room(panel, 90), least_step=1)]
    panel.x_axis({number: f"{number:,.0f}" for number in numbers}, title="calls, in order of starting")


def waterfall(
    figure: Figure,
    fall: Waterfall,
    epoch: datetime | None,
    colours: Mapping[str, str],
    beside: Collection[str],
) -> None:
    """The phases in `beside` overlap the others, and are thin lines beneath them."""
    left, longest = (150, 23) if figure.width > 600 else (82, 11)
    rows = np.arange(len(fall.labels))
    firsts = [first for _, first in fall.workers]
    top = rows + 1.4 * np.searchsorted(firsts, rows, side="right")  # each worker's name takes a row
    limits_ms = fall.spans.select(pl.min("start_at_ms"), pl.max("end_at_ms")).row(0)
    panel = figure.panel(int(16 * (top[-1] + 1)), limits_ms, (top[-1] + 1, 0), left=left)
    _clock_axis(panel, epoch, grid=True)
    labels = [label if len(label) <= longest else "…" + label[1 - longest :] for label in fall.labels]
    panel.y_axis(dict(zip(top + 0.3, labels, strict=True)), style="font-size:11px")
    for name, first in fall.workers:
        figure.text(0, float(panel.y(top[first] - 0.6)), name, "start", "fill:var(--ink);font-weight:650")
    for (phase,), spans in fall.spans.sort("phase").group_by("phase", maintain_order=True):
        y = top[spans["row"].to_numpy()]
        low, high = (0.64, 0.82) if phase in beside else (0, 0.58)
        edges = (floats(spans, "start_at_ms"), floats(spans, "end_at_ms"), y + low, y + high)
        panel.boxes(edges, colours[str(phase)], phase in fall.estimated)


def gap_histogram(figure: Figure, bars: GapBars) -> None:
    y, left = np.arange(len(bars.labels)), np.zeros(len(bars.labels))
    right_ms = 1.4 * np.sum(list(bars.causes_ms.values()), axis=0).max()
    panel = figure.panel(26 * len(y), (0, right_ms), (len(y) - 0.5, -0.5), left=88, above=4)
    panel.x_axis(_duration_ticks(0.95 * right_ms, 4), grid=True, title="time lost in gaps of that length")
    panel.y_axis(dict(enumerate(bars.labels)))
    for cause, ms in bars.causes_ms.items():
        panel.boxes((left, left + ms, y - 0.32, y + 0.32), cause)
        left = left + ms
    for count, end, middle in zip(bars.counts, panel.x(left), panel.y(y), strict=True):
        if count:
            figure.text(end + 6, middle, counted(count, "gap"), "start")


def phase_distributions(figure: Figure, shapes: Distributions, colours: Mapping[str, str]) -> None:
    """A field that `colours` lacks is grey."""
    edges, rows = np.log10(shapes.edges_ms), len(shapes.counts)
    panel = figure.panel(27 * rows, (0, edges[-1]), (rows, 0), left=128)
    decades = range(0, int(edges[-1]) + 1, 1 + int(edges[-1]) // 7)
    panel.x_axis({n: f"{10**n} ms" if n < 3 else f"{10 ** (n - 3)} s" for n in decades}, grid=True)
    for row, (name, counts) in enumerate(shapes.counts.items(), start=1):
        panel.y_axis({row - 0.25: name})
        panel.line(panel.x_limits, row)
        heights = np.where(counts > 0, np.maximum(0.72 * counts / counts.max(), 0.07), 0)
        panel.boxes((edges[:-1], edges[1:], row, row - heights), colours.get(name, "muted"))


def upload_scatter(figure: Figure, scatter: UploadScatter) -> None:
    most, top_ms = scatter.points.select(pl.max("syntheses").ceil(), 1.1 * pl.max("upload_ms")).row(0)
    panel = figure.panel(200, (-0.3, max(most, 1) + 0.3), (0, top_ms), left=62, above=8)
    counts = _round_ticks(max(most, 1), 10, least_step=1)
    panel.x_axis({count: f"{count:g}" for count in counts}, title="syntheses running during the upload")
    panel.y_axis(_duration_ticks(top_ms, 4), grid=True)
    for pinned in (False, True):
        points, medians = (f.filter(pl.col("pinned") == pinned) for f in (scatter.points, scatter.medians))
        panel.marks(floats(points, "syntheses"), floats(points, "upload_ms"), "h2d_vectors", square=pinned)
        panel.line(floats(medians, "syntheses"), floats(medians, "upload_ms"), "ink", 1.2)


def _room(panel: Panel, label_width: int) -> int:
    return max(int((panel.right - panel.left) / label_width), 2)


def _round_ticks(top: float, most_steps: int, least_step: float = 0.001) -> list[float]:
    """From 0 up to `top`, in steps of 1, 2 or 5 times a power of ten."""
    least = max(top / most_steps, least_step)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    return [number * step for number in range(int(top / step) + 1)]


def _duration_ticks(top_ms: float, count: int) -> dict[float, str]:
    units = (("h", 3_600_000), ("min", 60_000), ("s", 1000))
    unit, unit_ms = next(((name, ms) for name, ms in units if top_ms >= 2 * ms), ("ms", 1))
    ticks = _round_ticks(top_ms / unit_ms, count + 1)
    return {tick * unit_ms: f"{tick:g} {unit}" if tick else "0" for tick in ticks}


def _clock_axis(panel: Panel, epoch: datetime | None, grid: bool = False) -> None:
    """On the run's clock, with UTC beneath where the stretch is long enough for that to help."""
    start_ms, end_ms = panel.x_limits
    least_s = (end_ms - start_ms) / 1000 / _room(panel, 56 if end_ms < 120_000 else 90)
    longer_s = (21_600 * 2**doublings for doublings in range(200))
    step_ms = 1000 * next(step for step in (*_CLOCK_STEPS_S, *longer_s) if step >= least_s)
    ticks = np.arange(np.ceil(start_ms / step_ms), end_ms / step_ms - 0.3) * step_ms
    form = "%d %b %H:%M" if step_ms > 3_600_000 else "%H:%M UTC"
    dated = epoch is not None and step_ms >= 60_000
    labels = {t: clock(t) + (f"\n{utc(epoch, t, form) or ''}" if dated else "") for t in ticks}
    panel.x_axis(labels, grid=grid, title="" if dated else "time on the run's clock")
