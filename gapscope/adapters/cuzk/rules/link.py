"""Whether a GPU's PCIe link runs below what its card can do, under load: an idle card may lower it."""

from collections.abc import Iterator
from typing import NamedTuple

from gapscope.adapters.cuzk.estimate.hardware import line_rate_gbps
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.evidence.hostfacts import GpuFacts
from gapscope.evidence.numbering import card_of
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome, not_checked, ruled_out

_USUAL_WIDTH = 16


class _Link(NamedTuple):
    share: float | None  # of the most that the card can do; None if it was seen only while perhaps idle
    sentence: str = ""


def narrow_link(context: CuzkContext) -> Iterator[Outcome]:
    gpus = {gpu.gpu: gpu for gpu in context.analysis.used_gpus}
    links = {gpu: link for gpu in gpus if (link := _sampled(context, gpu) or _fetched(context, gpu))}
    narrow = {gpu: link for gpu, link in links.items() if link.share is not None and link.share < 1}
    if narrow:
        lost_ms = sum(gpus[gpu].causes["h2d_points"].ms * (1 - (n.share or 0)) for gpu, n in narrow.items())
        cause = "h2d_points" if context.is_costly("h2d_points", lost_ms) else None
        yield context.finding(
            "narrow-link",
            cause,
            lost_ms,
            [link.sentence for link in narrow.values()],
            [remedy("full-width-slot")],
        )
    elif any(link.share is None for link in links.values()):
        yield not_checked("narrow-link", "samples of the link under load (`gapscope fetch --sample`)")
    elif links:
        yield ruled_out("narrow-link", " ".join(link.sentence for link in links.values()))


def _sampled(context: CuzkContext, gpu: int) -> _Link | None:
    evidence = context.analysis.evidence
    samples, card = evidence.samples.sure, card_of(evidence.facts, gpu).card or GpuFacts(gpu)
    width, generation = (samples.median(gpu, f"link_{n}", under_load=True) for n in ("width", "generation"))
    # No card is wider than x16, so that width needs no maximum to be full.
    most_width = samples.median(gpu, "link_width_max") or card.pcie_width or (width == _USUAL_WIDTH and width)
    most_generation = samples.median(gpu, "link_generation_max") or card.pcie_generation
    if not width or not most_width:
        return None
    runs = f"Under load GPU {gpu} runs at {f'PCIe {generation:.0f} ' if generation else ''}x{width:.0f}"
    if generation and most_generation and generation < most_generation:
        share = 2 ** (generation - most_generation) * min(width / most_width, 1)
        return _Link(share, f"{runs}; it can do PCIe {most_generation:.0f} x{most_width:.0f}.")
    if width < most_width:
        return _Link(width / most_width, f"{runs}; the card can do x{most_width:.0f}.")
    return _Link(1, f"{runs}, its full width.")


def _fetched(context: CuzkContext, gpu: int) -> _Link | None:
    """The host's facts are from one moment, so the log's own rate must bear a narrow link out."""
    card = card_of(context.analysis.evidence.facts, gpu).card
    if not card or not (width := card.pcie_width_now) or not card.pcie_width:
        return None
    if width >= card.pcie_width:
        return _Link(1, f"GPU {gpu} has its full width, x{width}.")
    groups = [
        group for group in context.phases.groups if group.gpu == gpu and group.hardware.streamed_share == 1
    ]
    line_gbps = line_rate_gbps(card.pcie_generation, width)
    if not groups or not line_gbps or not context.logs("constraints") or not context.logs("batch_add_ms"):
        return _Link(None)
    rate_gbps = max(groups, key=lambda group: len(group.rows)).floors.link_gbps
    if rate_gbps > line_gbps:
        return _Link(1, f"GPU {gpu} was at x{width} when fetched, but uploads faster than that allows.")
    return _Link(
        width / card.pcie_width,
        f"GPU {gpu} runs at x{width}; the card can do x{card.pcie_width}. Its uploads, at about "
        f"{rate_gbps:.0f} GB/s, bear that out under load.",
    )
