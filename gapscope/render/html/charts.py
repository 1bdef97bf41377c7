"""The static charts. Each draws one kind of data from `series` or `overview` on a figure of any width."""

from datetime import datetime

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gapscope.core.arrays import floats
from gapscope.core.text import clock, counted
from gapscope.render.html.overview import Slices
from gapscope.render.html.series import Distributions, GapBars, Stack, UploadScatter, Waterfall
from gapscope.render.html.svg import boxes, paint, panels
from gapscope.render.labels import utc
from gapscope.render.palette import PHASE_COLOURS

_CLOCK_STEPS_S = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200)
_FIELD_PHASES = {
    "synth_ms": "synthesis",
    "mutex_wait_ms": "lock_wait",
    "prestage_ms": "lock_setup",
    "ntt_kernels_ms": "upload_ntt",
    "coset_intt_sync_ms": "upload_ntt",
    "msm_invoke_ms": "h_msm",
    "barrier_wait_ms": "barrier",
    "batch_add_ms": "batch_add",
    "tail_msm_ms": "tail_msm",
    "prep_msm_ms": "prep",
    "b_g2_msm_ms": "b_g2",
}


def causes_over_time(figure: Figure, slices: Slices, estimated: set[str], epoch: datetime | None) -> None:
    gpus = len(slices.causes_ms)
    height = {1: 170, 2: 100}.get(gpus, 56)
    stacked = panels(figure, [height] * gpus, left=46, top=8, foot=40, gap=12)
    for axes, (gpu, causes_ms) in zip(stacked, slices.causes_ms.items(), strict=True):
        bottom = np.zeros(len(slices.edges_ms) - 1)
        for cause, ms in causes_ms.items():
            top = bottom + np.where(ms > slices.width_ms / 2000, ms / slices.width_ms, 0)
            boxes(axes, (slices.edges_ms[:-1], slices.edges_ms[1:], bottom, top), cause, cause in estimated)
            bottom = top
        if gpus == 1:
            axes.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"])
        else:
            axes.set_yticks([0.5], [f"GPU {gpu}"])
        axes.set(xlim=slices.edges_ms[[0, -1]], ylim=(0, 1), xticks=[])
    _clock_ticks(stacked[-1], epoch)


def phase_stack(figure: Figure, stack: Stack) -> None:
    total_ms = np.sum(list(stack.phases_ms.values()), axis=0)
    beside_ms = np.sum(list(stack.beside_ms.values()), axis=0)
    top_ms = 1.05 * max(total_ms.max(), beside_ms.max())
    # Both panels have one scale, so that prep can be held against the phases that hide it.
    beside_height = int(max(220 * 1.05 * beside_ms.max() / top_ms, 30))
    heights = [220, beside_height] if stack.beside_ms else [220]
    stacked = panels(figure, heights, left=56, top=24, foot=40, gap=34)
    size, count = stack.calls_a_bar, len(total_ms)
    middle = (np.arange(count) + 0.5) * size + 0.5
    half = size * (0.41 if stacked[0].bbox.width / count > 8 else 0.5)
    titles = ("phases, one after another", "beside them, on the CPU")
    for axes, parts, height, title in zip(
        stacked, (stack.phases_ms, stack.beside_ms), heights, titles, strict=False
    ):
        bottom = np.zeros(count)
        for phase, ms in parts.items():
            edges = (middle - half, middle + half, bottom, bottom + ms)
            boxes(axes, edges, PHASE_COLOURS[phase], phase in stack.estimated)
            bottom = bottom + ms
        axes.set(xlim=(0.5, max(count, 8) * size + 0.5), ylim=(0, top_ms * height / 220), xticks=[])
        _duration_ticks(axes.yaxis, top_ms, 6)
        axes.annotate(title, (0, 1), (0, 7), "axes fraction", "offset points")
    ticks = MaxNLocator(_room(stacked[-1], 90), integer=True, steps=[1, 2, 5, 10]).tick_values(
        0, count * size
    )
    ticks = [tick for tick in np.maximum(ticks, 1) if tick <= count * size]
    stacked[-1].set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
    stacked[-1].set_xlabel("calls, in order of starting")


def waterfall(figure: Figure, fall: Waterfall, epoch: datetime | None) -> None:
    roomy = figure.get_figwidth() * 72 > 600
    rows = np.arange(len(fall.labels))
    firsts = [first for _, first in fall.workers]
    top = rows + 1.4 * np.searchsorted(firsts, rows, side="right")  # each worker's name takes a row
    (axes,) = panels(figure, [int(16 * (top[-1] + 1))], left=150 if roomy else 74, top=0, foot=40)
    for (phase,), spans in fall.spans.sort("phase").group_by("phase", maintain_order=True):
        y = top[spans["row"].to_numpy()]
        low, high = (0.64, 0.82) if phase in ("prep", "b_g2") else (0, 0.58)
        edges = (floats(spans, "start_at_ms"), floats(spans, "end_at_ms"), y + low, y + high)
        boxes(axes, edges, PHASE_COLOURS[str(phase)], phase in fall.estimated)
    first_ms, last_ms = fall.spans.select(pl.min("start_at_ms"), pl.max("end_at_ms")).row(0)
    axes.set(xlim=(first_ms, last_ms), ylim=(top[-1] + 1, 0), yticks=[])
    margin = axes.get_yaxis_transform()
    longest = 23 if roomy else 11
    for label, row_top in zip(fall.labels, top, strict=True):
        short = label if len(label) <= longest else "…" + label[1 - longest :]
        axes.text(-0.01, row_top + 0.6, short, transform=margin, ha="right", size=11)
    for name, first in fall.workers:
        left = -axes.bbox.x0 / axes.bbox.width
        axes.text(left, top[first] - 0.35, name, transform=margin, color=paint("ink"), weight="bold")
    _clock_ticks(axes, epoch)
    axes.grid(axis="x")


def gap_histogram(figure: Figure, bars: GapBars) -> None:
    (axes,) = panels(figure, [26 * len(bars.labels)], left=88, top=4, foot=40)
    y, left = np.arange(len(bars.labels)), np.zeros(len(bars.labels))
    for cause, ms in bars.causes_ms.items():
        boxes(axes, (left, left + ms, y - 0.32, y + 0.32), cause)
        left = left + ms
    for row, (count, total_ms) in enumerate(zip(bars.counts, left, strict=True)):
        if count:
            axes.annotate(counted(count, "gap"), (total_ms, row), (6, -4), textcoords="offset points")
    axes.set(xlim=(0, 1.4 * left.max()), ylim=(len(y) - 0.5, -0.5), xlabel="time lost in gaps of that length")
    axes.set_yticks(y, bars.labels)
    _duration_ticks(axes.xaxis, 1.4 * left.max(), 4)


def phase_distributions(figure: Figure, shapes: Distributions) -> None:
    (axes,) = panels(figure, [27 * len(shapes.counts)], left=128, top=0, foot=24)
    edges = np.log10(shapes.edges_ms)
    for row, (name, counts) in enumerate(shapes.counts.items(), start=1):
        heights = np.where(counts > 0, np.maximum(0.72 * counts / counts.max(), 0.07), 0)
        colour = PHASE_COLOURS.get(_FIELD_PHASES.get(name, ""), "muted")
        boxes(axes, (edges[:-1], edges[1:], row, row - heights), colour)
    rows = np.arange(1, len(shapes.counts) + 1)
    axes.hlines(rows, 0, edges[-1], colors=paint("rule"), linewidth=0.8, zorder=0)
    axes.set(xlim=(0, edges[-1]), ylim=(len(rows), 0))
    axes.set_yticks(rows - 0.25, list(shapes.counts))
    decades = range(0, int(edges[-1]) + 1, 1 + int(edges[-1]) // 7)
    axes.set_xticks(decades, [f"{10**n} ms" if n < 3 else f"{10 ** (n - 3)} s" for n in decades])
    axes.grid(axis="x")


def upload_scatter(figure: Figure, scatter: UploadScatter) -> None:
    (axes,) = panels(figure, [200], left=56, top=8, foot=40)
    for pinned in (False, True):
        points, medians = (f.filter(pl.col("pinned") == pinned) for f in (scatter.points, scatter.medians))
        axes.plot(
            *(floats(points, name) for name in ("syntheses", "upload_ms")),
            "s" if pinned else "o",
            markersize=5,
            markeredgecolor=paint("h2d_vectors"),
            markerfacecolor="none" if pinned else paint("h2d_vectors"),
            alpha=0.6,
            clip_on=False,
        )
        axes.plot(*(floats(medians, name) for name in ("syntheses", "upload_ms")), color=paint("ink"), lw=1.2)
    most, top_ms = scatter.points.select(pl.max("syntheses").ceil(), 1.1 * pl.max("upload_ms")).row(0)
    axes.set(xlim=(-0.3, max(most, 1) + 0.3), ylim=(0, top_ms), xlabel="syntheses running during the upload")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    _duration_ticks(axes.yaxis, top_ms, 4)


def _room(axes: Axes, label_width: int) -> int:
    return max(int(axes.bbox.width / label_width), 2)


def _duration_ticks(axis: Axis, top_ms: float, count: int) -> None:
    units = (("h", 3_600_000), ("min", 60_000), ("s", 1000))
    unit, unit_ms = next(((name, ms) for name, ms in units if top_ms >= 2 * ms), ("ms", 1))
    ticks = MaxNLocator(count + 1, steps=[1, 2, 5, 10]).tick_values(0, top_ms / unit_ms)
    ticks = [tick for tick in ticks if tick * unit_ms <= max(axis.get_view_interval())]
    axis.set_ticks(
        [tick * unit_ms for tick in ticks], [f"{tick:g} {unit}" if tick else "0" for tick in ticks]
    )
    axis.grid(True)


def _clock_ticks(axes: Axes, epoch: datetime | None) -> None:
    """On the run's clock, with UTC beneath where the stretch is long enough for that to help."""
    start_ms, end_ms = axes.get_xlim()
    least_s = (end_ms - start_ms) / 1000 / _room(axes, 56 if end_ms < 120_000 else 90)
    longer_s = (21_600 * 2**doublings for doublings in range(200))
    step_ms = 1000 * next(step for step in (*_CLOCK_STEPS_S, *longer_s) if step >= least_s)
    ticks = np.arange(np.ceil(start_ms / step_ms), end_ms / step_ms - 0.3) * step_ms
    form = "%d %b %H:%M" if step_ms > 3_600_000 else "%H:%M UTC"
    dated = epoch is not None and step_ms >= 60_000
    axes.set_xticks(ticks, [clock(t) + (f"\n{utc(epoch, t, form) or ''}" if dated else "") for t in ticks])
    if not dated:
        axes.set_xlabel("time on the run's clock")
