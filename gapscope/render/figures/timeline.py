"""Charts on the run's clock, with a lane for each GPU, worker or call. Their y is in points, downwards."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from gapscope.analysis import Analysis
from gapscope.analysis.stretches import cause_ms
from gapscope.render.figures import marks, series
from gapscope.render.figures.causes import (
    IncidentMark,
    cause_keys,
    draw_incidents,
    is_estimated,
    over_time_chart,
)
from gapscope.render.figures.chart import Chart
from gapscope.render.figures.phases import phase_keys
from gapscope.render.slices import Slices, shares
from gapscope.util.arrays import floats
from gapscope.util.text import listed

_MOST_CALLS_A_GPU, _MOST_STRETCHES_A_GPU = 100, 2000  # more would each be thinner than a pixel
_ROW = 16


def timeline_chart(analysis: Analysis, slices: Slices, incidents: Sequence[IncidentMark]) -> Chart:
    """Each GPU's causes, above its workers' phases. A long run gets the causes alone, in slices."""
    gpus = list(slices.causes_ms)
    calls, stretches = len(analysis.calls) / len(gpus), len(analysis.stretches) / len(gpus)
    if calls > _MOST_CALLS_A_GPU or stretches > _MOST_STRETCHES_A_GPU:
        chart = over_time_chart(analysis, slices, incidents)
        notice = "Resampled, as there is too much to draw: for detail, narrow it with --since and --until."
        return replace(chart, notes=[notice, *chart.notes])
    spans = analysis.spans()
    spans = spans.filter(
        pl.col("phase").cast(pl.String).is_in(_drawn_phases(analysis)), pl.col("gpu").is_in(gpus)
    )
    lane, row = (100, 30) if len(gpus) <= 2 else (34, _ROW)
    labels: dict[float, str] = {}
    gpu_tops, worker_tops, foot = {}, [], 0.0
    for gpu in gpus:
        gpu_tops[gpu], labels[foot + lane / 2] = foot, f"GPU {gpu}"
        foot += lane + 5
        for worker in spans.filter(gpu=gpu)["worker"].unique().sort(nulls_last=True):
            worker_tops.append((gpu, worker, foot))
            labels[foot + 0.35 * row] = (
                analysis.vocabulary.call_noun[1] if worker is None else f"worker {worker}"
            )
            foot += row + 1
        foot += 9
    schema = {"gpu": spans.schema["gpu"], "worker": spans.schema["worker"], "top": pl.Float64()}
    spans = spans.join(
        pl.DataFrame(worker_tops, schema, orient="row"), on=["gpu", "worker"], nulls_equal=True
    )
    above = 30 if incidents else 0
    causes = [part.cause for part in shares(analysis.causes)]

    def draw(axes: Axes, width: float) -> None:
        pieces = analysis.stretches.sort("gpu", "start_at_ms")
        start_ms, end_ms = floats(pieces, "start_at_ms"), floats(pieces, "end_at_ms")
        bottom = (
            pieces["gpu"].replace_strict(gpu_tops, default=None, return_dtype=pl.Float64).to_numpy() + lane
        )
        for cause, ms in zip(causes, pieces.select(map(cause_ms, causes)), strict=True):
            top = bottom - lane * ms.to_numpy() / np.maximum(end_ms - start_ms, 1e-9)
            marks.boxes(axes, (start_ms, end_ms, bottom, top), cause, is_estimated(analysis, cause))
            bottom = top
        _draw_spans(axes, analysis, spans, row)
        marks.set_ticks(axes.yaxis, labels)
        for label in axes.get_yticklabels():
            if label.get_text().startswith("GPU"):
                label.set(**marks.strong())
        axes.set_ylim(foot - 6, -above)
        marks.clock_axis(axes, (slices.edges_ms[0], slices.edges_ms[-1]), analysis.setup, width)
        draw_incidents(axes, incidents, width)

    phases = spans["phase"].unique().sort().to_list()
    stacked = "A GPU's lane stacks each phase's causes, since their order inside a phase is not known."
    if not analysis.setup.has_log:
        stacked = "Where one box stands for several kernels and copies, it stacks their shares."
    return Chart(
        title="Timeline",
        draw=draw,
        height=foot - 6 + above,
        legends={
            "A GPU's causes": cause_keys(analysis, causes),
            "Beneath it, its calls' phases": phase_keys(analysis, phases, has_lines=True),
        },
        notes=[stacked, *_thin_lines(analysis, phases)],
    )


def waterfall_chart(analysis: Analysis, worst_call: int | None = None) -> Chart | None:
    """Some consecutive calls: the first, or those around `worst_call`."""
    fall = series.waterfall(analysis, worst_call)
    if fall is None:
        return None
    rows, firsts = np.arange(len(fall.labels)), [first for _, first in fall.workers]
    tops = _ROW * (rows + 1.4 * np.searchsorted(firsts, rows, side="right"))  # each worker's name takes a row
    spans = fall.spans.with_columns(top=tops[fall.spans["row"].to_numpy()])

    def draw(axes: Axes, width: float) -> None:
        _draw_spans(axes, analysis, spans, _ROW)
        longest = 23 if width > 600 else 11
        labels = [label if len(label) <= longest else "…" + label[1 - longest :] for label in fall.labels]
        marks.set_ticks(axes.yaxis, dict(zip(tops + 0.3 * _ROW, map(marks.plain, labels), strict=True)))
        for name, first in fall.workers:
            at = (0, tops[first] - 0.6 * _ROW)
            marks.write(axes, at, name, (4, 0), xycoords=axes.get_yaxis_transform(), **marks.strong())
        axes.set_ylim(tops[-1] + _ROW, 0)
        limits_ms = spans.select(pl.min("start_at_ms"), pl.max("end_at_ms")).row(0)
        marks.clock_axis(axes, limits_ms, analysis.setup, width - 60, grid=True)

    phases, notes = spans["phase"].unique().sort().to_list(), []
    if len(rows) < len(analysis.calls):
        worst = f"{len(rows)} calls from the stretch that lost most while there was work."
        notes.append(f"The first {len(rows)} calls." if worst_call is None else worst)
    notes += [
        *_thin_lines(analysis, phases),
        "A wait for the lock is no loss while another worker has the GPU.",
    ]
    return Chart(
        title="Each worker's calls",
        draw=draw,
        height=tops[-1] + _ROW,
        legends={"": phase_keys(analysis, phases, has_lines=True)},
        notes=notes,
    )


def _drawn_phases(analysis: Analysis) -> list[str]:
    return [name for name, phase in analysis.vocabulary.phases.items() if phase.place != "before"]


def _draw_spans(axes: Axes, analysis: Analysis, spans: pl.DataFrame, row: float) -> None:
    """`top` is the place of each one's row. Phases that overlap the others are thin lines beneath them."""
    estimated = series.estimated_phases(analysis)
    for (name,), own in spans.sort("phase").group_by("phase", maintain_order=True):
        phase, top = analysis.vocabulary.phases[str(name)], floats(own, "top")
        low, high = (0.66, 0.84) if phase.place == "beside" else (0, 0.6)
        edges = (floats(own, "start_at_ms"), floats(own, "end_at_ms"), top + low * row, top + high * row)
        marks.boxes(axes, edges, phase.colour, name in estimated)


def _thin_lines(analysis: Analysis, phases: Sequence[str]) -> list[str]:
    beside = [phase.label for name, phase in analysis.vocabulary.placed("beside").items() if name in phases]
    return [f"The thin line under a call is its CPU work: {listed(beside)}."] if beside else []
