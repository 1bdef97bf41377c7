"""Charts of any column of the calls: its distribution, or against another column or time."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gapscope.analysis import Analysis
from gapscope.render.figures import marks, no_such, series
from gapscope.render.figures.chart import Chart
from gapscope.util.arrays import Floats
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted

TIME = "time"
MOST_POINTS = 2000
_MOST_BINS, _MOST_LABELS = 60, 20
_UNITS = {"_ms": "ms", "_us": "µs", "_ns": "ns", "_s": "s", "_bytes": "bytes", "_mib": "MiB", "_gib": "GiB"}


class Column:
    """As numbers to draw, NaN where unknown. Words are numbered in their order."""

    def __init__(self, analysis: Analysis, calls: pl.DataFrame, name: str) -> None:
        values = _find(analysis, calls, name)
        self.name, self.words = marks.plain(name, 60), list[str]()
        self.is_time = name == TIME
        self.is_estimated = name.removesuffix("_ms") in series.estimated_phases(analysis)
        if values.dtype.is_temporal():  # a moment in UTC, which the run's clock gives too
            values, self.is_time = calls[name.removesuffix("_utc") + "_at_ms"], True
        elif not values.dtype.is_numeric():
            values = values.cast(pl.String)
            self.words = [marks.plain(word, 24) for word in values.drop_nulls().unique().sort()]
            values = values.rank("dense") - 1
        numbers = values.cast(pl.Float64).to_numpy()
        self.values: Floats = np.where(np.isfinite(numbers), numbers, np.nan)
        if np.isnan(self.values).all():
            raise GapscopeError(f"no call in this log has a value for {self.name}. Choose another column.")
        self.is_whole = bool(np.nanmax(self.values % 1) == 0)
        self.unit = next((unit for suffix, unit in _UNITS.items() if name.endswith(suffix)), "")
        self._setup = analysis.setup

    def label_axis(self, axes: Axes, axis: Axis, width: float) -> None:
        most = marks.room(width, 90) if axis is axes.xaxis else 7
        if self.is_time and axis is axes.xaxis:
            marks.clock_axis(axes, axes.get_xlim(), self._setup, width)
            return
        if self.words:
            longest = int(max(map(marks.text_width, self.words))) + 12
            step = -(-len(self.words) // (marks.room(width, longest) if axis is axes.xaxis else _MOST_LABELS))
            marks.set_ticks(axis, dict(list(enumerate(self.words))[::step]))
        else:
            axis.set_major_locator(
                MaxNLocator(most, steps=[1, 2, 5, 10], integer=self.is_whole, min_n_ticks=1)
            )
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value + 0:,.12g}"))
        unit = "ms on the run's clock" if self.is_time else self.unit
        about = ", ".join(filter(None, [unit, "estimated" if self.is_estimated else ""]))
        axis.label.set_text(f"{self.name} ({about})" if about else self.name)


def _find(analysis: Analysis, calls: pl.DataFrame, name: str) -> pl.Series:
    if name == TIME:
        if not analysis.setup.has_clock:
            raise GapscopeError("this log has no clock to draw against. Use the column call instead of time.")
        return analysis.calls.select(pl.coalesce("start_at_ms", "lock_at_ms", "end_at_ms")).to_series()
    every = (*analysis.breakdown.get_columns(), *calls.get_columns())
    columns = {each.name: each for each in every if not each.dtype.is_nested()}
    if name not in columns:
        raise no_such(
            "column", name, [*columns, TIME], "`gapscope parse` writes them all, in the table calls."
        )
    return columns[name]


def histogram_chart(analysis: Analysis, calls: pl.DataFrame, name: str) -> Chart:
    column, nouns = Column(analysis, calls, name), analysis.vocabulary.call_noun
    values = column.values[~np.isnan(column.values)]
    low, high = values.min(), values.max()
    bins = int(np.clip(3 * len(values) ** 0.5, 10, _MOST_BINS))
    if column.is_whole or low == high:  # each bin holds as many whole numbers as the next
        step = np.ceil((high - low + 1) / (_MOST_BINS if column.words else bins))
        edges = low - 0.5 + step * np.arange(np.ceil((high - low + 1) / step) + 1)
    else:
        edges = np.linspace(low, high, bins + 1)
    counts, median = np.histogram(values, edges)[0], float(np.median(values))
    has_median = not (column.words or column.is_time)

    def draw(axes: Axes, width: float) -> None:
        inset = 0.04 * (edges[1] - edges[0])
        marks.boxes(axes, (edges[:-1] + inset, edges[1:] - inset, 0, counts), "compute", column.is_estimated)
        if has_median:
            axes.axvline(median, color=marks.colour_of("ink"), linewidth=1.2)
        ticks = marks.round_ticks(1.08 * counts.max(), 6, least_step=1)
        marks.set_ticks(axes.yaxis, {tick: f"{tick:,.0f}" for tick in ticks}, grid=True)
        margin = (edges[1] - edges[0]) * max(0.5, (5 - len(counts)) / 2)
        axes.set(xlim=(edges[0] - margin, edges[-1] + margin), ylim=(0, 1.08 * counts.max()), ylabel=nouns[1])
        column.label_axis(axes, axes.xaxis, width)

    keys = [marks.line_key(f"median, {float(f'{median:.6g}'):,.12g} {column.unit}")] if has_median else []
    return Chart(
        title=f"How {column.name} is distributed",
        draw=draw,
        height=300,
        legends={"": [*keys, *marks.estimate_key(column.is_estimated)]},
        notes=_left_out(len(calls) - len(values), nouns),
    )


def scatter_chart(analysis: Analysis, calls: pl.DataFrame, x_name: str, y_name: str) -> Chart:
    x, y = (Column(analysis, calls, name) for name in (x_name, y_name))
    nouns = analysis.vocabulary.call_noun
    known = np.flatnonzero(~np.isnan(x.values + y.values))
    if not len(known):
        raise GapscopeError(f"no call has both {x.name} and {y.name}. Choose other columns.")
    rows = known
    if len(known) > MOST_POINTS:
        # Every nth call would fall in step with the partitions of a job.
        some = np.random.default_rng(0).choice(known, MOST_POINTS - 80, replace=False)
        orders = (known[np.argsort(column.values[known])] for column in (x, y))
        rows = np.unique(
            np.concatenate([some, *(end for order in orders for end in (order[:20], order[-20:]))])
        )
    groups = _groups(analysis.calls.select("proof_kind", "pinned")[rows])

    def draw(axes: Axes, width: float) -> None:
        for number, chosen in enumerate(groups.values()):
            axes.add_line(marks.dots(x.values[rows[chosen]], y.values[rows[chosen]], number))
        axes.set(xlim=_limits(x, rows), ylim=_limits(y, rows))
        x.label_axis(axes, axes.xaxis, width)
        y.label_axis(axes, axes.yaxis, width)
        axes.yaxis.grid(True)

    notes = [f"A mark is one {nouns[0]}.", *_left_out(len(calls) - len(known), nouns)]
    if len(rows) < len(known):
        notes.append(
            f"Resampled: {len(rows):,} of {len(known):,} are drawn, the extremes and others at random."
        )
    keys = [marks.dots([], [], number, label) for number, label in enumerate(groups) if label]
    return Chart(title=f"{y.name} against {x.name}", draw=draw, height=340, legends={"": keys}, notes=notes)


def _groups(calls: pl.DataFrame) -> dict[str, np.ndarray]:
    """By the kind of proof if there are several, or else by pinning, since each changes most columns."""
    if calls["proof_kind"].drop_nulls().n_unique() > 1:
        labels = calls["proof_kind"].fill_null("unknown")
    else:
        names = {True: "pinned a/b/c", False: "pageable a/b/c"}
        labels = calls["pinned"].replace_strict(names, default="", return_dtype=pl.String)
        if labels.n_unique() > 1:
            labels = labels.replace("", "pinning unknown")
    ranked = labels.alias("label").value_counts().sort("count", "label", descending=True)["label"].to_list()
    if len(ranked) > len(marks.GROUP_COLOURS):
        ranked = [*ranked[: len(marks.GROUP_COLOURS) - 1], "others"]
        labels = labels.replace_strict(ranked, ranked, default="others")
    return {label: (labels == label).to_numpy() for label in ranked}


def _limits(column: Column, rows: np.ndarray) -> tuple[float, float]:
    low, high = float(column.values[rows].min()), float(column.values[rows].max())
    margin = max(0.04 * (high - low), 0.5 if column.is_whole else 0) or max(abs(low) / 10, 0.5)
    return low - margin, high + margin


def _left_out(count: int, nouns: tuple[str, str]) -> Sequence[str]:
    return [f"Left out for lack of a value: {counted(count, *nouns)}."] if count else []
