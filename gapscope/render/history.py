"""How a host fared by day and across a restart, in words that every output shares."""

from collections.abc import Sequence

from gapscope.model.history import Day, Restart
from gapscope.render.advice import decimal_places
from gapscope.render.document import Table
from gapscope.util.text import listed, percent, shown


def are_worth_a_table(days: Sequence[Day]) -> bool:
    """One day's figures are the run's own, but for its cost."""
    return len(days) > 1 or any(day.cost_per_proof for day in days)


def days_table(days: Sequence[Day], hosts: Sequence[str] = ()) -> Table:
    """`hosts` names the host of each row, in a fleet."""
    has_cost = any(day.cost_per_proof for day in days)
    headings = ["Day (UTC)", "Proofs", "Seconds a proof", "Time lost", "Incidents"]
    rows = [_day_row(day, has_cost) for day in days]
    align = "llrrr"
    if has_cost:
        headings, align = [*headings, "Cost a proof", "Cost of lost time"], f"{align}rr"
    if hosts:
        return Table(
            ["Host", *headings], f"l{align}", [[h, *row] for h, row in zip(hosts, rows, strict=True)]
        )
    return Table(headings, align, rows)


def _day_row(day: Day, has_cost: bool) -> list[str]:
    proofs = ", ".join(f"{round(count, 1):,g} {shown(kind, 40)}" for kind, count in day.proofs.items())
    row = [str(day.date), proofs, _figure(day.seconds_per_proof), percent(day.lost_share), str(day.incidents)]
    return [*row, _figure(day.cost_per_proof), _figure(day.cost_of_lost_time)] if has_cost else row


def restart_sentence(restart: Restart, spans_days: bool) -> str:
    """Such as `Since the restart at 16:33 UTC (synthesis workers 4 to 18): 85.0 to 30.1 s a proof.`"""
    when = f"that began run {restart.after_run}"
    if restart.at:
        when = f"at {restart.at:%Y-%m-%d %H:%M} UTC" if spans_days else f"at {restart.at:%H:%M} UTC"
    changed = listed(list(map(str, restart.settings)), 4)
    before, after = _figure(restart.before_seconds_per_proof), _figure(restart.after_seconds_per_proof)
    predicted = restart.predicted_seconds_per_proof
    if restart.after_seconds_per_proof is None:
        expected = f"; predicted {_figure(predicted)} s a proof, from {before}" if predicted else ""
        return (
            f"Too few calls to judge the restart {when} ({changed}){expected}. The figures and the advice "
            "here are from before it."
        )
    return f"Since the restart {when} ({changed}): {before} to {after} s a proof" + (
        f"; predicted {_figure(predicted)}." if predicted else "."
    )


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.{decimal_places(value)}f}"
