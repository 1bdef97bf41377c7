"""A log of several days: a lane of bars for each figure, with a bar for each day."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from gapscope.model.history import Day
from gapscope.render.figures import marks
from gapscope.render.figures.chart import Chart

_BARS, _LANE = 72, 106  # the height of a lane's bars, and that with its title


class _Lane(NamedTuple):
    title: str
    parts: dict[str, list[float]]  # by colour, each day's value
    unit: str = ""
    least_step: float = 1e-9
    is_estimated: bool = False


def days_chart(days: Sequence[Day], is_loss_estimated: bool) -> Chart:
    kinds = _proofs_by_kind(days)
    paced = {day.proof_kind for day in days}
    paced_kind = (
        f" ({marks.plain(days[0].proof_kind or '', 30)})" if len(paced) == 1 and None not in paced else ""
    )
    lanes = [
        _Lane("Proofs", dict(zip(marks.GROUP_COLOURS, kinds.values(), strict=False)), least_step=1),
        _Lane(f"Seconds a proof{paced_kind}", {"muted": [day.seconds_per_proof or 0 for day in days]}, " s"),
        _Lane("Time lost", {"muted": [100 * day.lost_share for day in days]}, "%", 1, is_loss_estimated),
    ]
    has_incidents = any(day.incidents for day in days)
    if has_incidents:
        lanes.append(_Lane("Incidents", {"muted": [day.incidents for day in days]}, least_step=1))
    if any(day.cost_per_proof for day in days):
        lanes.append(_Lane("Cost a proof", {"muted": [day.cost_per_proof or 0 for day in days]}))
    x = np.array([(day.date - days[0].date).days for day in days])

    def draw(axes: Axes, width: float) -> None:
        ticks: dict[float, str] = {}
        has_figures = x[-1] < marks.room(width, 52)
        for number, lane in enumerate(lanes):
            foot, bottom = _LANE * (number + 1), np.zeros(len(days))
            totals = np.sum(list(lane.parts.values()), axis=0)
            top = _round_up(1.2 * float(totals.max()), lane.least_step)  # with room for a bar's figure
            for colour, values in lane.parts.items():
                upper = bottom + _BARS * np.array(values) / top
                marks.boxes(
                    axes, (x - 0.36, x + 0.36, foot - bottom, foot - upper), colour, lane.is_estimated
                )
                bottom = upper
            for at_x, total, height in zip(x, totals, bottom, strict=True) if has_figures else ():
                figure = f"{total:,.0f}" if total >= 100 or lane.unit == "%" else f"{total:.3g}"
                marks.write(axes, (at_x, foot - height), figure if total else "", (0, 8), ha="center")
            ticks |= {foot: "0", foot - _BARS: f"{top:,g}{lane.unit}"}
            at = (0, foot - _BARS - 13)
            marks.write(axes, at, lane.title, xycoords=axes.get_yaxis_transform(), **marks.strong())
        marks.set_ticks(axes.yaxis, ticks, grid=True)
        named = range(0, x[-1] + 1, -(-(x[-1] + 1) // marks.room(width, 56)))
        marks.set_ticks(axes.xaxis, {n: f"{days[0].date + timedelta(days=n):%d %b}" for n in named})
        axes.set(xlim=(-0.6, x[-1] + 0.6), ylim=(_LANE * len(lanes), 10), xlabel="day (UTC)")

    keys = [marks.key(kind, colour) for kind, colour in zip(kinds, marks.GROUP_COLOURS, strict=False)]
    notes = ["A day counts only the hours that the log covers."]
    if not has_incidents:
        notes.append("No incident began on these days.")
    if len(paced) > 1:
        notes.append("A day's pace is of the kind of proof that took most of its time, which varies here.")
    return Chart(
        title="Day by day",
        draw=draw,
        height=_LANE * len(lanes) - 10,
        legends={"": [*keys, *marks.estimate_key(is_loss_estimated)]},
        notes=notes,
    )


def _proofs_by_kind(days: Sequence[Day]) -> dict[str, list[float]]:
    """The commonest first. Kinds for which no colour is left are summed."""
    totals = Counter[str]()
    for day in days:
        totals.update(day.proofs)
    ranked, most = [kind for kind, _ in totals.most_common()], len(marks.GROUP_COLOURS) - 1
    groups = {kind: [kind] for kind in ranked[:most]} | ({"others": ranked[most:]} if ranked[most:] else {})
    return {
        label: [sum(day.proofs.get(kind, 0) for kind in kinds) for day in days]
        for label, kinds in groups.items()
    }


def _round_up(value: float, least_step: float) -> float:
    step = marks.round_ticks(max(value, least_step), 10, least_step)[1]
    return step * max(float(np.ceil(value / step)), 1)
