"""The fleet's index: the hosts by rank and the GPUs by share lost, each linked to its report."""

from urllib.parse import quote

from gapscope.app.fleet import Fleet
from gapscope.model.estimate import TimeEstimate
from gapscope.model.vocabulary import ESTIMATED_CAUSES
from gapscope.render import fleet as words
from gapscope.render.history import days_table
from gapscope.render.pages import render_page
from gapscope.render.slices import Share, shares

_MOST_GPUS = 20


def render_index(fleet: Fleet) -> str:
    gpus = sorted(
        ((host, gpu) for host in fleet.hosts for gpu in host.gpus),
        key=lambda p: -p[1].lost_ms / (p[1].window_ms or 1),
    )
    days = [(host.name, day) for host in fleet.ranked for day in host.days]
    has_days = len({day.date for _, day in days}) > 1
    return render_page(
        "index.html.j2",
        styles=("report.css", "print.css"),
        scripts=("sorting.js", "printing.js"),
        fleet=fleet,
        words=words,
        CAUSES=fleet.causes,
        whole=_shares({cause: sum(host.causes_ms[cause] for host in fleet.hosts) for cause in fleet.causes}),
        gpu_count=len(gpus),
        worst_gpus=gpus[:_MOST_GPUS],
        shares=_shares,
        days=days_table([day for _, day in days], [name for name, _ in days]) if has_days else None,
        link=lambda path: quote(path, errors="surrogateescape"),
    )


def _shares(causes_ms: dict[str, float]) -> list[Share]:
    """An activity file belongs to one log, so in a fleet these causes are always estimates."""
    return shares(
        {
            cause: TimeEstimate(ms, ms, ms, "estimated" if cause in ESTIMATED_CAUSES else "derived")
            for cause, ms in causes_ms.items()
        }
    )
