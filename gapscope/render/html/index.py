"""The fleet's index: hosts and GPUs by time lost, each linked to its report."""

from urllib.parse import quote

from gapscope.analysis.slices import Share, shares
from gapscope.core.estimate import TimeEstimate
from gapscope.core.vocabulary import ESTIMATED_CAUSES
from gapscope.fleet import Fleet
from gapscope.render.pages import render_page

_MOST_GPUS = 20


def render_index(fleet: Fleet) -> str:
    gpus = sorted(((host, gpu) for host in fleet.hosts for gpu in host.gpus), key=lambda p: -p[1].lost_ms)
    return render_page(
        "index.html.j2",
        styles=("report.css",),
        fleet=fleet,
        CAUSES=fleet.causes,
        window_ms=sum(host.window_ms for host in fleet.hosts),
        lost_ms=sum(host.lost_ms for host in fleet.hosts),
        whole=_shares({cause: sum(host.causes_ms[cause] for host in fleet.hosts) for cause in fleet.causes}),
        gpu_count=len(gpus),
        worst_gpus=gpus[:_MOST_GPUS],
        unused_gpus=[(host, gpu) for host, gpu in gpus if not gpu.window_ms],
        shares=_shares,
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
