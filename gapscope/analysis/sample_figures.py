"""What the samples say of a window, to show beside the analysis. Utilisation is never taken for computing."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gapscope.evidence.samples.fit import LEAST_SAMPLES
from gapscope.util.intervals import Intervals

if TYPE_CHECKING:
    from gapscope.analysis import Analysis
    from gapscope.analysis.attribution import GpuTime

_WHOLE_SHARE = 0.9  # of the window: samples that cover this much speak for all of it


@dataclass(frozen=True)
class SampledGpu:
    """Means over the sampled part of a GPU's window. None where the samples do not say."""

    gpu: int
    covered_ms: float
    utilisation_share: float | None  # kernels and copies alike, and other processes too
    # The same, as a share of the time under the lock: the most of that time that kernels can have taken.
    locked_utilisation_share: float | None
    sm_activity_share: float | None
    power_watts: float | None
    # These three are medians under load, since an idle card lowers them.
    sm_clock_hz: float | None
    link_generation: float | None
    link_width: float | None


@dataclass(frozen=True)
class Utilisation:
    share: float
    sampled_ms: float | None  # None where the samples cover the whole window
    is_sure: bool  # that they are of these GPUs and this time


def sampled_gpus(analysis: "Analysis") -> list[SampledGpu]:
    found = (_sampled(analysis, gpu) for gpu in analysis.used_gpus if analysis.evidence.samples.of(gpu.gpu))
    return [each for each in found if each.covered_ms > 0]


def _sampled(analysis: "Analysis", gpu: "GpuTime") -> SampledGpu:
    samples, window = analysis.evidence.samples, Intervals.between(gpu.start_at_ms, gpu.end_at_ms)
    covered = samples.covered(gpu.gpu) & window
    locked = analysis.run.held(gpu.gpu) & covered

    def under_load(column: str) -> float | None:
        values = samples.readings(gpu.gpu, column, under_load=True).during(window).values
        return float(np.quantile(values, 0.5, method="higher")) if len(values) else None

    def mean(column: str) -> float | None:
        values = samples.readings(gpu.gpu, column).during(window).values
        return float(values.mean()) if len(values) else None

    utilisation = mean("utilisation_share")
    return SampledGpu(
        gpu.gpu,
        covered.total,
        utilisation,
        None
        if utilisation is None or not len(locked)
        else min(utilisation * covered.total / locked.total, 1),
        *map(mean, ("sm_activity_share", "power_watts")),
        *map(under_load, ("sm_clock_hz", "link_generation", "link_width")),
    )


def utilisation(analysis: "Analysis") -> Utilisation | None:
    """Over all the sampled GPUs."""
    read = [(g.utilisation_share, g.covered_ms) for g in analysis.sampled if g.utilisation_share is not None]
    if not read:
        return None
    shares, covered_ms = zip(*read, strict=True)
    is_sure = all(each.is_sure for each in analysis.evidence.samples.series)
    is_whole = sum(covered_ms) >= _WHOLE_SHARE * analysis.window_ms
    return Utilisation(
        float(np.average(shares, weights=covered_ms)), None if is_whole else max(covered_ms), is_sure
    )


def next_step(analysis: "Analysis") -> str | None:
    """The next step up from the evidence in hand: the log, then samples, then a trace."""
    if not analysis.window_ms or analysis.setup.proves_on_cpu:
        return None
    compute = analysis.causes.get("compute")
    if compute and compute.basis == "measured":
        return None
    if not analysis.setup.has_clock or not analysis.run.calls["is_timed"].any():
        return "keep the prover's whole log, which samples and traces build on."
    if analysis.evidence.activity:
        return "record for longer, to measure the rest of the run."
    sure = analysis.evidence.samples.sure
    if any(len(sure.readings(gpu.gpu, "utilisation_share")) >= LEAST_SAMPLES for gpu in analysis.sampled):
        return "to measure it, trace the prover: `gapscope record -- COMMAND`."
    return "to be surer, sample the GPU: `gapscope fetch HOST --sample 60s`."
