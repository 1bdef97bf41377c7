"""The fleet's index: hosts and GPUs by time lost, each linked to its report."""

from urllib.parse import quote

from gapscope.analysis.attribution import Figure
from gapscope.analysis.vocabulary import CAUSES, ESTIMATED_CAUSES
from gapscope.fleet import Fleet
from gapscope.render.html.overview import Segment, segments
from gapscope.render.pages import render_page

_MOST_GPUS = 20


def render_index(fleet: Fleet) -> str:
    gpus = sorted(((host, gpu) for host in fleet.hosts for gpu in host.gpus), key=lambda p: -p[1].lost_ms)
    return render_page(
        "index.html.j2",
        styles=("report.css",),
        fleet=fleet,
        window_ms=sum(host.window_ms for host in fleet.hosts),
        lost_ms=sum(host.lost_ms for host in fleet.hosts),
        whole=_segments({cause: sum(host.causes_ms[cause] for host in fleet.hosts) for cause in CAUSES}),
        gpu_count=len(gpus),
        worst_gpus=gpus[:_MOST_GPUS],
        unused_gpus=[(host, gpu) for host, gpu in gpus if not gpu.window_ms],
        segments=_segments,
        link=lambda path: quote(path, errors="surrogateescape"),
    )


def _segments(causes_ms: dict[str, float]) -> list[Segment]:
    """An activity file belongs to one log, so in a fleet these causes are always estimates."""
    return segments(
        {
            cause: Figure(ms, ms, ms, "estimated" if cause in ESTIMATED_CAUSES else "derived")
            for cause, ms in causes_ms.items()
        }
    )
