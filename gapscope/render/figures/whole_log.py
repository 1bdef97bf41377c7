"""The chart of a whole log: every run on one clock, with the hours in which nothing ran."""

from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import accumulate, pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gapscope.analysis.window import Selection
from gapscope.model.result import Result, RunResult
from gapscope.render.figures import marks
from gapscope.render.figures.causes import IncidentMark, draw_incidents, is_estimated
from gapscope.render.figures.chart import Chart
from gapscope.render.incidents import MOST_INCIDENTS, held_until_ms, leading_incidents, stuck_calls
from gapscope.util.arrays import Columns, Floats, floats
from gapscope.util.intervals import concurrency
from gapscope.util.text import call_label, counted, duration

_SLICES = 240
_MOST_STUCK = 4
_MOST_LINES = 30  # more restarts would hide the lanes, so each is only a tick above them
_GPU_LANE, _JOB_LANE, _ROW, _SPACE = 80, 48, 18, 10


class StuckBar(NamedTuple):
    label: str
    start_ms: float
    end_ms: float


@dataclass(frozen=True)
class WholeLog:
    """Moments are on the first run's clock. Each array has a value for each slice of time."""

    edges_ms: Floats
    shares: Columns  # by cause, of all the GPUs' time
    in_hand: Floats  # the mean number of jobs
    stalled: Floats  # those of them that are stalled at the end
    failed: Floats  # the jobs that failed or were lost
    restarts_ms: list[float]
    stuck: list[StuckBar]
    incidents: list[IncidentMark]


def whole_log(result: Result) -> WholeLog | None:
    """None where nothing is on a clock."""
    zeros_ms = _zeros_ms(result.runs)
    placed = [(run, zero_ms) for run, zero_ms in zip(result.runs, zeros_ms, strict=True) if _has_clock(run)]
    moments_ms = [zero_ms + at_ms for run, zero_ms in placed for at_ms in _moments_ms(run)]
    if not moments_ms or max(moments_ms) - min(moments_ms) < 1:
        return None
    edges_ms = np.linspace(min(moments_ms), max(moments_ms), _SLICES + 1)
    zero_of = {run.analysis.run.number: zero_ms for run, zero_ms in placed}
    jobs = pl.concat(_job_times(run, zero_ms) for run, zero_ms in placed)

    def mean_count(own: pl.DataFrame) -> Floats:
        return concurrency(floats(own, "start_ms"), floats(own, "end_ms"), edges_ms[:-1], edges_ms[1:])

    failed_ms = floats(jobs.filter(pl.col("status").is_in(["failed", "lost"])).drop_nulls(), "end_ms")
    told = [each.incident for each in leading_incidents(result, MOST_INCIDENTS)[0]]
    return WholeLog(
        edges_ms,
        _shares(placed, edges_ms),
        mean_count(jobs),
        mean_count(jobs.filter(status="stalled")),
        np.histogram(failed_ms, edges_ms)[0].astype(np.float64),
        _restarts_ms(placed),
        [bar for run, zero_ms in reversed(placed) for bar in _stuck_bars(run, zero_ms)],
        [IncidentMark.of(each, zero_of[each.run]) for each in told if each.run in zero_of],
    )


def _has_clock(run: RunResult) -> bool:
    return run.analysis.setup.has_clock or run.analysis.calls.is_empty()


def _zeros_ms(runs: list[RunResult]) -> list[float]:
    """When each run's clock starts. Without dates, each follows the one before."""
    epochs = [epoch for run in runs if (epoch := run.analysis.setup.epoch)]
    if len(epochs) == len(runs):
        return [(epoch - epochs[0]) / timedelta(milliseconds=1) for epoch in epochs]
    return list(accumulate((run.analysis.run.last_line_at_ms for run in runs[:-1]), initial=0.0))


def _moments_ms(run: RunResult) -> list[float]:
    """Those that the chart must reach, within the selection."""
    analysis, window = run.analysis, run.analysis.window
    moments_ms = [ms for gpu in analysis.used_gpus for ms in (gpu.start_at_ms, gpu.end_at_ms)]
    moments_ms += [ms for each in run.incidents for ms in (each.start_at_ms, each.last_at_ms)]
    moments_ms += run.jobs["accepted_at_ms"].drop_nulls().head(1).to_list()
    moments_ms.append(analysis.run.end_at_ms if analysis.run.is_over else analysis.run.last_line_at_ms)
    return [min(max(ms, window.since_ms), window.until_ms) for ms in moments_ms]


def _restarts_ms(placed: list[tuple[RunResult, float]]) -> list[float]:
    """A start that did no work begins no run, so a crash loop gives its own."""
    loops = [
        (zero_ms + each.start_at_ms, [zero_ms + at_ms for at_ms in each.restarts_at_ms])
        for run, zero_ms in placed
        for each in run.incidents
        if each.restarts_at_ms and each.epoch
    ]
    restarts_ms = [at_ms for _, own in loops for at_ms in own]
    for (earlier, earlier_ms), (_, zero_ms) in pairwise(placed):
        ended_ms = earlier_ms + earlier.analysis.run.end_at_ms
        if earlier.analysis.run.is_over and not any(first <= ended_ms <= own[-1] for first, own in loops):
            restarts_ms.append(max(zero_ms, ended_ms))
    return restarts_ms


def _job_times(run: RunResult, zero_ms: float) -> pl.DataFrame:
    return run.jobs.select(
        "status", start_ms=pl.col("accepted_at_ms") + zero_ms, end_ms=held_until_ms(run) + zero_ms
    )


def _stuck_bars(run: RunResult, zero_ms: float) -> list[StuckBar]:
    return [
        StuckBar(call_label(run.analysis.run.calls.row(call, named=True)), zero_ms + start, zero_ms + end)
        for call, (start, end) in stuck_calls(run).items()
    ]


def _shares(placed: list[tuple[RunResult, float]], edges_ms: Floats) -> Columns:
    shares: Columns = {}
    for run, zero_ms in placed:
        if gpus := len(run.analysis.used_gpus):
            for cause, ms in run.analysis.causes_between(edges_ms - zero_ms).items():
                shares[cause] = shares.get(cause, 0) + ms / gpus / (edges_ms[1] - edges_ms[0])
    total = np.maximum(np.sum(list(shares.values()), axis=0), 1)  # provers may run side by side
    return {cause: share / total for cause, share in shares.items() if share.max() > 0.005}


def whole_log_chart(result: Result) -> Chart | None:
    log = whole_log(result)
    if log is None:
        return None
    left_ms, right_ms, stuck = log.edges_ms[:-1], log.edges_ms[1:], log.stuck[:_MOST_STUCK]
    heights = {
        "GPU": _GPU_LANE if log.shares else 0,
        "Stuck": _ROW * len(stuck),
        "Jobs": _JOB_LANE if log.in_hand.any() else 0,
        "Failed": 12 if log.failed.any() else 0,
    }
    heights = {name: height for name, height in heights.items() if height}
    ends = accumulate(height + _SPACE for height in heights.values())
    feet = {name: end - _SPACE for name, end in zip(heights, ends, strict=True)}
    foot, above = max(feet.values(), default=_SPACE), 30 if log.incidents else 4
    most_jobs = max(ceil(log.in_hand.max() - 1e-6), 1)
    terms = {c: term for run in result.runs for c, term in run.analysis.vocabulary.causes.items()}
    estimated = {
        cause
        for run in result.runs
        for cause in run.analysis.causes
        if cause in log.shares and is_estimated(run.analysis, cause)
    }
    is_dated = all(run.analysis.setup.epoch for run in result.runs)
    setup = result.runs[0].analysis.setup

    def draw(axes: Axes, width: float) -> None:
        marks.clock_axis(
            axes, (left_ms[0], right_ms[-1]), setup if is_dated else replace(setup, epoch=None), width
        )
        if not is_dated and len(result.runs) > 1:
            axes.set_xlabel("the runs' clocks, end to end")
        for name, height in heights.items():
            marks.boxes(axes, (left_ms[0], right_ms[-1], feet[name], feet[name] - height), "panel")
        bottom = np.full(_SLICES, float(_GPU_LANE))
        for cause, share in log.shares.items():
            top = bottom - _GPU_LANE * np.where(share > 0.001, share, 0)
            marks.boxes(axes, (left_ms, right_ms, bottom, top), cause, cause in estimated)
            bottom = top
        for row, bar in enumerate(stuck):
            _draw_stuck(axes, bar, feet["Stuck"] - _ROW * (len(stuck) - row), width)
        for count, colour in ((log.in_hand, "no_work"), (log.stalled, "muted")) if "Jobs" in feet else ():
            top = feet["Jobs"] - _JOB_LANE * count / most_jobs
            marks.boxes(axes, (left_ms, right_ms, feet["Jobs"], top), colour)
        if "Failed" in feet:
            marks.boxes(axes, (left_ms, right_ms, foot, np.where(log.failed, foot - 12, foot)), "ink")
        if log.restarts_ms:
            end = foot if len(log.restarts_ms) <= _MOST_LINES else 4
            x, y = np.repeat(log.restarts_ms, 3), np.tile([-4, end, np.nan], len(log.restarts_ms))
            axes.plot(x, y, color=marks.colour_of("ink"), linewidth=1.2)
        marks.set_ticks(axes.yaxis, {feet[name] - height / 2: name for name, height in heights.items()})
        axes.set_ylim(foot + 2, -above)
        draw_incidents(axes, log.incidents, width)

    keys: list[Artist] = [marks.key(terms[cause].label, cause, cause in estimated) for cause in log.shares]
    others: list[Artist] = [marks.key("jobs in hand", "no_work")] if "Jobs" in feet else []
    if log.stalled.any():
        others.append(marks.key("stalled at the end", "muted"))
    if log.failed.any():
        others.append(marks.key(f"{log.failed.sum():,.0f} failed or lost", "ink"))
    if log.restarts_ms:
        others.append(marks.upright_key(counted(len(log.restarts_ms), "restart")))
    notes = [f"Each column is {duration(right_ms[0] - left_ms[0])}."]
    if log.shares:
        notes.append("The GPU's lane is empty before a run's first call and after the last that ended.")
    if "Jobs" in feet:
        notes.append(f"The jobs' lane is a mean over each column, from 0 to {most_jobs:,}.")
    if len(stuck) < len(log.stuck):
        notes.append(f"Of {len(log.stuck):,} stuck calls, {len(stuck)} are drawn.")
    is_narrowed = result.main_run.analysis.selection != Selection()
    return Chart(
        title="The selected part of the log" if is_narrowed else "The whole log",
        draw=draw,
        height=foot + 2 + above,
        legends={
            "": [*keys, *marks.estimate_key(bool(estimated))],
            "The other lanes" if keys else "Lanes": others,
        },
        notes=notes,
    )


def _draw_stuck(axes: Axes, bar: StuckBar, top: float, width: float) -> None:
    """Its name lies inside it, or else on the side that has more room."""
    first_ms, last_ms = axes.get_xlim()
    start_ms, end_ms = max(bar.start_ms, first_ms), min(bar.end_ms, last_ms)
    point_ms = (last_ms - first_ms) / (width - 80)
    marks.boxes(axes, (min(start_ms, end_ms - 2 * point_ms), end_ms, top + 1, top + _ROW - 1), "ink")
    text, y = f"{marks.plain(bar.label, 24)}, {duration(bar.end_ms - bar.start_ms)}", top + _ROW / 2
    if (marks.text_width(text) + 10) * point_ms < end_ms - start_ms:
        marks.write(axes, (start_ms, y), text, (5, 0), color=marks.colour_of("paper"))
    elif start_ms - first_ms > last_ms - end_ms:
        marks.write(axes, (start_ms, y), text, (-5, 0), ha="right", color=marks.colour_of("ink"))
    else:
        marks.write(axes, (end_ms, y), text, (5, 0), color=marks.colour_of("ink"))
