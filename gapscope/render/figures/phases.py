"""Charts of the calls' phases: call by call, and how each is distributed."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gapscope.analysis import Analysis
from gapscope.render.figures import marks, series
from gapscope.render.figures.chart import Chart
from gapscope.util.arrays import floats
from gapscope.util.text import listed


def phase_keys(analysis: Analysis, phases: Iterable[str], has_lines: bool = False) -> list[Artist]:
    """Phases that look alike share a key. One beside the others is a thin line, where it is drawn as one."""
    estimated, labels = series.estimated_phases(analysis), defaultdict(list)
    for name in phases:
        phase = analysis.vocabulary.phases[name]
        labels[phase.colour, name in estimated, has_lines and phase.place == "beside"].append(phase.label)
    keys: list[Artist] = [
        marks.line_key(", ".join(names), colour, 3) if is_line else marks.key(", ".join(names), colour, flag)
        for (colour, flag, is_line), names in labels.items()
    ]
    return [*keys, *marks.estimate_key(any(flag for _, flag, _ in labels))]


def partitions_chart(analysis: Analysis) -> Chart | None:
    """The CPU's work hangs below the axis, on one scale with the phases that hide it."""
    stack, words = series.phase_stack(analysis), analysis.vocabulary
    if stack is None:
        return None
    total_ms = np.sum(list(stack.phases_ms.values()), axis=0)
    top_ms, foot_ms = 1.05 * total_ms.max(), 1.05 * np.sum(list(stack.beside_ms.values()), axis=0).max()
    size, count, (noun, nouns) = stack.calls_a_bar, len(total_ms), words.call_noun

    def draw(axes: Axes, width: float) -> None:
        middle = (np.arange(count) + 0.5) * size + 0.5
        half = size * (0.41 if (width - 80) / count > 8 else 0.5)
        for parts, sign in ((stack.phases_ms, 1), (stack.beside_ms, -1)):
            bottom = np.zeros(count)
            for phase, ms in parts.items():
                edges = (middle - half, middle + half, bottom, bottom + sign * ms)
                marks.boxes(axes, edges, words.phases[phase].colour, phase in stack.estimated)
                bottom = bottom + sign * ms
        if stack.beside_ms:
            axes.axhline(0, color=marks.colour_of("paper"), linewidth=2.5)
        ticks = marks.duration_ticks(max(top_ms, foot_ms), 5)
        ticks = {sign * ms: label for ms, label in ticks.items() for sign in (1, -1)}
        marks.set_ticks(axes.yaxis, {ms: ticks[ms] for ms in ticks if -foot_ms <= ms <= top_ms}, grid=True)
        numbers = (max(n, 1) for n in marks.round_ticks(count * size, marks.room(width, 90), least_step=1))
        marks.set_ticks(axes.xaxis, {number: f"{number:,.0f}" for number in numbers})
        axes.set(xlim=(0.5, max(count, 8) * size + 0.5), ylim=(-foot_ms, top_ms))
        axes.set_xlabel(f"{nouns}, in order of starting")

    notes = [f"A bar is one {noun}." if size == 1 else f"A bar is the mean of {size:,} {nouns} in a row."]
    if stack.beside_ms:
        beside = listed([words.phases[phase].label for phase in stack.beside_ms])
        notes.append(f"The CPU's work ({beside}) overlaps the phases, so it is never added to them.")
    if stack.estimated:
        notes.append(words.why_estimated)
    return Chart(
        title=f"The phases of each {words.row_noun[0]}",
        draw=draw,
        height=300 if stack.beside_ms else 220,
        legends={
            "Phases, one after another": phase_keys(analysis, stack.phases_ms),
            "Below the axis: beside them, on the CPU": phase_keys(analysis, stack.beside_ms),
        },
        notes=notes,
    )


def distributions_chart(analysis: Analysis) -> Chart | None:
    shapes, words = series.distributions(analysis), analysis.vocabulary
    if shapes is None:
        return None
    edges, rows = np.log10(shapes.edges_ms), np.arange(1, len(shapes.counts) + 1)

    def draw(axes: Axes, width: float) -> None:
        for row, (name, counts) in zip(rows, shapes.counts.items(), strict=True):
            heights = np.where(counts > 0, np.maximum(0.72 * counts / counts.max(), 0.07), 0)
            phase = words.timings.get(name)
            colour = words.phases[phase].colour if phase else "muted"
            marks.boxes(axes, (edges[:-1], edges[1:], row, row - heights), colour)
        marks.boxes(axes, (0, edges[-1], rows, rows + 1 / 27), "rule")
        decades = range(0, int(edges[-1]) + 1, 1 + int(edges[-1]) // 6)
        ticks: dict[float, str] = {n: f"{10**n} ms" if n < 3 else f"{10 ** (n - 3):,} s" for n in decades}
        marks.set_ticks(axes.xaxis, ticks, grid=True)
        names = {row + 0.75: marks.plain(name, 28) for row, name in enumerate(shapes.counts)}
        marks.set_ticks(axes.yaxis, names)
        axes.set(xlim=(0, edges[-1]), ylim=(len(rows), 0))

    return Chart(
        title="How each logged time is distributed",
        draw=draw,
        height=27 * len(rows),
        notes=["The axis is logarithmic, so equal widths are equal ratios. 0 ms is drawn at 1 ms."],
    )


def uploads_chart(analysis: Analysis) -> Chart | None:
    scatter = series.upload_scatter(analysis)
    if scatter is None:
        return None
    most, top_ms = scatter.points.select(pl.max("syntheses").ceil(), 1.1 * pl.max("upload_ms")).row(0)
    groups = {"pinned" if flag else "pageable": flag for flag in scatter.points["pinned"].unique().sort()}
    has_medians = scatter.medians["pinned"].is_duplicated().any()

    def draw(axes: Axes, width: float) -> None:
        for pinned in groups.values():
            points, medians = (
                f.filter(pl.col("pinned") == pinned) for f in (scatter.points, scatter.medians)
            )
            axes.add_line(marks.dots(floats(points, "syntheses"), floats(points, "upload_ms"), not pinned))
            line = floats(medians, "syntheses"), floats(medians, "upload_ms")
            axes.plot(*line, color=marks.colour_of("ink"), linewidth=1.2)
        counts = marks.round_ticks(max(most, 1), 10, least_step=1)
        marks.set_ticks(axes.xaxis, {count: f"{count:g}" for count in counts})
        marks.set_ticks(axes.yaxis, marks.duration_ticks(top_ms, 4), grid=True)
        axes.set(xlim=(-0.3, max(most, 1) + 0.3), ylim=(0, top_ms or 1), ylabel="upload, estimated")
        axes.set_xlabel("syntheses running during the upload")

    keys = [marks.dots([], [], not pinned, label) for label, pinned in groups.items()]
    call = f"{scatter.proof_kind} call" if scatter.proof_kind else "call"
    sampled = f" ({len(scatter.points)} of {scatter.calls:,})" if len(scatter.points) < scatter.calls else ""
    return Chart(
        title="Upload time against concurrent syntheses",
        draw=draw,
        height=200,
        legends={"": [*keys, marks.line_key("median")] if has_medians else keys},
        notes=[
            f"A mark is one {marks.plain(call)}'s estimated a/b/c upload{sampled}.",
            "If uploads slow down towards the right, synthesis takes the memory bandwidth that they need.",
        ],
    )
