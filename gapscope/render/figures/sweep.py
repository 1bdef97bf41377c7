"""Several runs side by side: each one's seconds a proof, divided by cause."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gapscope.render.advice import decimal_places
from gapscope.render.figures import marks
from gapscope.render.figures.chart import Chart
from gapscope.util.arrays import Floats

_LEAST_SHARE_IN_LEGEND = 0.001
_BAR_PX, _TALLEST_BAR_PX, _CAPTION_PX = 23, 80, 25
_STANDINGS = {"best": ", the best", "tied": ", like the best", None: ""}


class CauseSeconds(NamedTuple):
    cause: str  # its id, which gives its colour
    label: str
    seconds: float
    is_estimated: bool


@dataclass(frozen=True, kw_only=True)
class SweepRun:
    name: str
    settings: Mapping[str, str] = field(default_factory=dict)  # only those that differ between the runs
    seconds: float
    gpus: int = 1
    low_seconds: float | None = None
    high_seconds: float | None = None
    causes: Sequence[CauseSeconds] = ()  # they sum to `seconds`
    standing: Literal["best", "tied"] | None = None  # tied: it cannot be told from the best


def sweep_chart(
    runs: Sequence[SweepRun],
    unit: str = "seconds a proof",
    interval: str = "95% interval",
    notes: Sequence[str] = (),
) -> Chart:
    ends = [max(run.seconds, run.high_seconds or 0) for run in runs]
    top = max(ends) or 1
    values = [f"{run.seconds:.{decimal_places(top)}f} s{_STANDINGS[run.standing]}" for run in runs]
    # A strip for each GPU makes a cause's area its GPU-seconds, which another card does not shrink.
    counts = [run.gpus for run in runs] if len({run.gpus for run in runs}) > 1 else [1] * len(runs)
    strip_px = min(_BAR_PX / min(counts), _TALLEST_BAR_PX / max(counts))
    rows_px = np.cumsum([0, *(count * strip_px + _CAPTION_PX for count in counts)]).tolist()

    def draw(axes: Axes, width: float) -> None:
        for row, count, run, end, value in zip(rows_px, counts, runs, ends, values, strict=False):
            left, strips, middle = 0.0, row + strip_px * np.arange(count), row + strip_px * count / 2
            for part in run.causes or [CauseSeconds("muted", "", run.seconds, False)]:
                edges = (left, left + part.seconds, strips, strips + 0.92 * strip_px)
                marks.boxes(axes, edges, part.cause, part.is_estimated)
                left += part.seconds
            if run.low_seconds is not None and run.high_seconds is not None:
                marks.whisker(axes, run.low_seconds, run.high_seconds, middle)
            marks.write(axes, (0, row), _caption(run, width), (0, 10), color=marks.colour_of("ink"))
            marks.write(axes, (end, middle), value, (7, 0), **(marks.strong() if run.standing else {}))
        ticks = marks.round_ticks(top, marks.room(width, 90))
        marks.set_ticks(axes.xaxis, {tick: f"{tick:g}" for tick in ticks})
        axes.set(xlim=(0, 1.01 * top), ylim=(rows_px[-1] - 17, -19), yticks=[], xlabel=unit)

    if any(run.standing == "tied" for run in runs):
        notes = ["Like the best: noise could explain the difference from it.", *notes]
    return Chart(
        title=f"{unit.capitalize()} in {len(runs)} runs; shorter is better",
        draw=draw,
        height=rows_px[-1],
        legends={"": _keys(runs, top, interval)},
        notes=notes,
        right=1.15 * max(map(marks.text_width, values)) + 10,
    )


def _caption(run: SweepRun, width: float) -> str:
    """A long name gives way to the settings, and keeps its end, where runs' names differ."""
    letters = int((width - 40) / 6.6)
    settings = ", ".join(f"{name} {value}" for name, value in run.settings.items())
    most = max(letters - len(settings) - 2, letters // 3)
    name = run.name if len(run.name) <= most else "…" + run.name[1 - most :]
    return marks.plain(f"{name}: {settings}" if settings else name, letters)


def _keys(runs: Sequence[SweepRun], top: float, interval: str) -> list[Artist]:
    parts = [part for run in runs for part in run.causes if part.seconds >= _LEAST_SHARE_IN_LEGEND * top]
    keys: list[Artist] = [
        marks.key(part.label, part.cause, part.is_estimated) for part in {p.cause: p for p in parts}.values()
    ]
    keys += marks.estimate_key(any(part.is_estimated for part in parts))
    if any(run.low_seconds is not None for run in runs):
        keys.append(marks.line_key(interval))
    return keys


def blocks_chart(title: str, seconds: Floats, top: float, unit: str) -> Chart:
    """One run's pace in consecutive blocks of calls."""

    def draw(axes: Axes, width: float) -> None:
        middle = np.arange(1, len(seconds) + 1)
        marks.boxes(axes, (middle - 0.44, middle + 0.44, 0, seconds), "muted")
        numbers = [max(tick, 1) for tick in marks.round_ticks(len(seconds), 8, least_step=1)]
        marks.set_ticks(axes.xaxis, {number: f"{number:g}" for number in numbers})
        marks.set_ticks(axes.yaxis, {tick: f"{tick:g}" for tick in marks.round_ticks(top, 4)}, grid=True)
        axes.set(xlim=(0.4, len(seconds) + 0.6), ylim=(0, 1.05 * top), xlabel="block of calls", ylabel=unit)

    return Chart(title=title, draw=draw, height=130)
