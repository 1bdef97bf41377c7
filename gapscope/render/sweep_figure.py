"""A sweep, or two runs, as a chart. Importing this imports matplotlib."""

from dataclasses import replace

from gapscope.app.compare import Entry, Side, Sweep
from gapscope.render import compare
from gapscope.render.figures.chart import Chart
from gapscope.render.figures.sweep import CauseSeconds, SweepRun, sweep_chart
from gapscope.render.sweep import group_name, headline, sweep_alerts, warnings

UNITS = {"seconds_per_proof": "seconds a proof", "lock_seconds_per_call": "seconds a call under the lock"}
_MOST_NOTES = 4


def chart_of(sweep: Sweep) -> Chart:
    """A pasted figure stands alone, so it carries the verdict and what went wrong."""
    notes = [f"{alert.label}: {alert.sentence}" for alert in sweep_alerts(sweep)]
    notes = [*notes, *warnings(sweep)]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = ["The comparison's text has more warnings."]
    notes += filter(None, [gpus_note(sweep)])
    runs = [_bar(entry, sweep) for entry in sweep.entries]
    chart = sweep_chart(runs, UNITS[sweep.measure], compare.INTERVAL, notes)
    return replace(chart, title=headline(sweep).removesuffix("."))


def gpus_note(sweep: Sweep) -> str:
    if len({_strips(entry.side) for entry in sweep.entries}) == 1:
        return ""
    return "Each strip is a GPU, and shows the mean of them, so a cause's area is its GPU-seconds a proof."


def _strips(side: Side) -> int:
    """A call's time under the lock is one GPU's, however many there are."""
    return side.gpus if side.pace else 1


def _bar(entry: Entry, sweep: Sweep) -> SweepRun:
    side, margin = entry.side, entry.side.total.margin
    marks = [f"group {group_name(entry)}"] if len(sweep.groups) > 1 else []
    if entry.trouble:
        marks.append(entry.trouble.word)
    return SweepRun(
        name=f"{entry.label} ({', '.join(marks)})" if marks else entry.label,
        settings={name: side.settings[name] for name in sweep.varied if name in side.settings},
        seconds=side.total.value,
        gpus=_strips(side),
        low_seconds=None if margin is None else max(side.total.value - margin, 0),
        high_seconds=None if margin is None else side.total.value + margin,
        causes=_causes(side),
        standing=entry.standing if not sweep.pair and entry.standing in ("best", "tied") else None,
    )


def _causes(side: Side) -> list[CauseSeconds]:
    if not side.pace:
        return []
    words, estimated = side.vocabulary, side.estimated_causes
    return [
        CauseSeconds(
            name, words.causes[name].label, side.pace.causes[name].value / side.gpus, name in estimated
        )
        for name in words.cause_order
    ]
