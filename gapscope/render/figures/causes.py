"""Charts of where the GPU's time went: in all, over time, and in its gaps."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gapscope.analysis import Analysis
from gapscope.model.incident import Incident
from gapscope.render.figures import marks, series
from gapscope.render.figures.chart import Chart
from gapscope.render.slices import Share, Slices, shares
from gapscope.render.verdict import share_range
from gapscope.util.text import counted, duration, percent

_LEAST_SHARE = 0.001
_MOST_SLICES = 120


class IncidentMark(NamedTuple):
    start_at_ms: float
    end_at_ms: float
    label: str

    @classmethod
    def of(cls, incident: Incident, zero_ms: float = 0) -> "IncidentMark":
        took = f", {duration(incident.duration_ms)}" if incident.duration_ms >= 1000 else ""
        return cls(zero_ms + incident.start_at_ms, zero_ms + incident.last_at_ms, incident.label + took)


def cause_keys(analysis: Analysis, causes: Iterable[str]) -> list[Artist]:
    estimated = {cause: is_estimated(analysis, cause) for cause in causes}
    keys = [
        marks.key(analysis.vocabulary.causes[cause].label, cause, flag) for cause, flag in estimated.items()
    ]
    return [*keys, *marks.estimate_key(any(estimated.values()))]


def is_estimated(analysis: Analysis, cause: str) -> bool:
    return analysis.causes[cause].basis == "estimated"


def causes_chart(analysis: Analysis) -> Chart | None:
    """A bar for each cause, the largest first. With several GPUs, then a bar for each of those."""
    parts = [part for part in shares(analysis.causes) if part.share >= _LEAST_SHARE]
    if not parts:
        return None
    ranked = sorted(parts, key=lambda part: -part.share)
    gpus = analysis.gpus if len(analysis.gpus) > 1 else []
    rows = len(ranked) + (0.5 + len(gpus) if gpus else 0)
    ends = [part.time.high_ms / part.window_ms for part in ranked]
    top = 1 if gpus else min(1.05 * max(ends), 1)

    def draw(axes: Axes, width: float) -> None:
        labels: dict[float, str] = {}
        for row, (part, end) in enumerate(zip(ranked, ends, strict=True)):
            labels[row] = marks.plain(analysis.vocabulary.causes[part.cause].label, 40)
            marks.boxes(axes, (0, part.share, row - 0.34, row + 0.34), part.cause, part.is_estimated)
            if _has_range(part):
                marks.whisker(axes, part.time.low_ms / part.window_ms, end, row)
            marks.write(axes, (min(end, 1), row), _share_text(part), (7, 0), color=marks.colour_of("ink"))
        for number, gpu in enumerate(gpus):
            y, left = len(ranked) + 0.5 + number, 0.0
            labels[y] = f"GPU {gpu.gpu}"
            for part in shares(gpu.causes):
                marks.boxes(
                    axes, (left, left + part.share, y - 0.34, y + 0.34), part.cause, part.is_estimated
                )
                left += part.share
            if not gpu.window_ms:
                marks.write(axes, (0, y), "no calls")
        ticks = marks.round_ticks(100 * top, marks.room(width - 250, 80))
        marks.set_ticks(axes.xaxis, {tick / 100: f"{tick:g}%" for tick in ticks})
        marks.set_ticks(axes.yaxis, labels, color=marks.colour_of("ink"))
        axes.set(xlim=(0, top), ylim=(rows - 0.4, -0.5))
        axes.set_xlabel(f"share of {duration(analysis.window_ms)} of GPU time")

    keys: list[Artist] = [*marks.estimate_key(any(part.is_estimated for part in parts))]
    if any(map(_has_range, parts)):
        keys.append(marks.line_key("its range"))
    overhangs = (
        marks.text_width(_share_text(part)) - 200 * (1 - end / top)
        for part, end in zip(ranked, ends, strict=True)
    )
    return Chart(
        title="Where the GPU's time went" if not gpus else f"Where the time of {len(gpus)} GPUs went",
        draw=draw,
        height=28 * rows,
        legends={"": keys},
        right=max(*overhangs, 10) + 10,
    )


def _has_range(part: Share) -> bool:
    return part.time.high_ms - part.time.low_ms > part.window_ms / 100


def _share_text(part: Share) -> str:
    share = f"~{percent(part.share)}" if part.is_estimated else percent(part.share)
    return f"{share} ({share_range(part.window_ms, part.time)})" if _has_range(part) else share


def over_time_chart(analysis: Analysis, slices: Slices, incidents: Sequence[IncidentMark]) -> Chart:
    """A lane for each GPU, in which each slice of time stacks its causes."""
    slices = slices.merged(_MOST_SLICES)
    edges_ms, gpus = slices.edges_ms, len(slices.causes_ms)
    lane = {1: 170, 2: 100}.get(gpus, 52)
    tops = (lane + 8) * np.arange(gpus)
    above = 30 if incidents else 0

    def draw(axes: Axes, width: float) -> None:
        causes = list(next(iter(slices.causes_ms.values())))
        ms = np.array(
            [list(causes_ms.values()) for causes_ms in slices.causes_ms.values()]
        )  # GPU, cause, slice
        heights = lane * np.where(ms > slices.width_ms / 2000, ms / slices.width_ms, 0)
        ends = (tops + lane)[:, None, None] - heights.cumsum(axis=1)
        for n, cause in enumerate(causes):
            edges = (edges_ms[:-1], edges_ms[1:], ends[:, n] + heights[:, n], ends[:, n])
            marks.boxes(axes, edges, cause, is_estimated(analysis, cause))
        names = {float(top) + lane / 2: f"GPU {gpu}" for top, gpu in zip(tops, slices.causes_ms, strict=True)}
        marks.set_ticks(axes.yaxis, {lane: "0%", lane / 2: "50%", 0: "100%"} if gpus == 1 else names)
        axes.set_ylim(tops[-1] + lane, -above)
        marks.clock_axis(axes, (edges_ms[0], edges_ms[-1]), analysis.setup, width)
        draw_incidents(axes, incidents, width)

    is_computing = analysis.work_cause == "compute"
    return Chart(
        title="Causes over time",
        draw=draw,
        height=tops[-1] + lane + above,
        legends={"": cause_keys(analysis, (part.cause for part in shares(analysis.causes)))},
        notes=[
            f"Each column is {duration(slices.width_ms)}, divided by cause.",
            "Only the blue is work." if is_computing else "The GPU can have worked only while it was held.",
        ],
    )


def draw_incidents(axes: Axes, incidents: Sequence[IncidentMark], width: float) -> None:
    """In the 30 points above y = 0: a bar for each, named where there is room, the longest first.

    One that goes on beyond the chart has an arrow at its edge.
    """
    first_ms, last_ms = axes.get_xlim()
    least_ms = (last_ms - first_ms) / 150
    named: list[tuple[float, float]] = []
    point_ms = (last_ms - first_ms) / (width - 120)
    for each in sorted(incidents, key=lambda each: each.start_at_ms - each.end_at_ms):
        start_ms = min(max(each.start_at_ms, first_ms), last_ms - least_ms)
        marks.boxes(axes, (start_ms, min(max(each.end_at_ms, start_ms + least_ms), last_ms), -12, -7), "ink")
        label = f"{each.label} →" if each.end_at_ms > last_ms + least_ms else each.label
        label_ms = 1.15 * marks.text_width(label) * point_ms
        at_ms = min(start_ms, last_ms - label_ms)
        if all(at_ms + label_ms < left_ms or right_ms < at_ms for left_ms, right_ms in named):
            x, side = (start_ms, "left") if at_ms == start_ms else (last_ms, "right")
            marks.write(axes, (x, -23), label, ha=side, **marks.strong())
            named.append((at_ms - 8 * point_ms, at_ms + label_ms + 8 * point_ms))


def gaps_chart(analysis: Analysis) -> Chart | None:
    bars = series.gap_bars(analysis)
    if bars is None:
        return None

    def draw(axes: Axes, width: float) -> None:
        y, left = np.arange(len(bars.labels)), np.zeros(len(bars.labels))
        for cause, ms in bars.causes_ms.items():
            marks.boxes(axes, (left, left + ms, y - 0.32, y + 0.32), cause)
            left = left + ms
        for row, (count, end_ms) in enumerate(zip(bars.counts, left, strict=True)):
            if count:
                marks.write(axes, (end_ms, row), counted(count, "gap"), (6, 0))
        marks.set_ticks(axes.xaxis, marks.duration_ticks(left.max(), 3))
        marks.set_ticks(axes.yaxis, dict(enumerate(bars.labels)))
        axes.set(xlim=(0, left.max()), ylim=(len(y) - 0.5, -0.5), xlabel="time lost in gaps of that length")

    return Chart(
        title="Gaps by length",
        draw=draw,
        height=26 * len(bars.labels),
        legends={"": [marks.key(analysis.vocabulary.causes[cause].label, cause) for cause in bars.causes_ms]},
        right=marks.text_width(counted(max(bars.counts), "gap")) + 8,
    )
