"""Whether a slowdown is the card's own, and why a card slows."""

import numpy as np

from gapscope.analysis import Analysis
from gapscope.analysis.incidents.signals import KERNEL_FACTOR, phase_ms
from gapscope.analysis.slow_card import why_slow
from gapscope.model.actions import Remedy, remedy
from gapscope.model.run import Run
from gapscope.util.arrays import Indices, quantile
from gapscope.util.intervals import Intervals
from gapscope.util.text import duration

# A slower link holds the kernel phase up by less than this share of what it adds to the link phase.
_LINK_SHARE = 0.5


def slower_kernels(run: Run, slow: Indices, normal: Indices) -> str | None:
    """The evidence for that, in a sentence, if the logged phases of these calls give any."""
    words = run.vocabulary
    if words.kernel_phase is None or words.link_phase is None:
        return None
    kernel, link = words.phases[words.kernel_phase], words.phases[words.link_phase]
    if kernel.estimated_if and np.mean(run.records.breakdown[kernel.estimated_if].to_numpy()[slow]) > 0.5:
        return None
    (was_ms, is_ms), (link_was_ms, link_is_ms) = (
        [quantile(phase_ms(run, phase, calls), 0.5) for calls in (normal, slow)]
        for phase in (words.kernel_phase, words.link_phase)
    )
    is_slower = is_ms > (1 + (KERNEL_FACTOR - 1) / 2) * was_ms
    if not (is_slower and is_ms - was_ms > _LINK_SHARE * (link_is_ms - link_was_ms)):
        return None
    return (
        f"The {kernel.label}, which is nearly all kernels, took {duration(is_ms)} instead of "
        f"{duration(was_ms)}. The {link.label}, which follows the PCIe link, took {duration(link_is_ms)} "
        f"against {duration(link_was_ms)}."
    )


def why_kernels_slowed(
    analysis: Analysis, gpus: tuple[int, ...], start_ms: float, end_ms: float
) -> tuple[str, Remedy]:
    """A sentence on the reason, and what to do about it."""
    slow = Intervals.between(start_ms, end_ms)
    told = [reason for gpu in gpus or analysis.setup.gpus if (reason := why_slow(analysis, gpu, slow))]
    for reason in told:
        if reason.remedy:
            return reason.sentence, reason.remedy
    return (
        told[0].sentence
        if told
        else "Heat, a power cap or another process on the card does that. The log cannot tell which.",
        remedy("query-card"),
    )
