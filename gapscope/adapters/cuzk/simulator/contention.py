"""How CPU work slows other CPU work.

A logged duration holds the delay caused by whatever ran beside it. The replay takes that delay out, which
leaves the step's own work, and puts back the delay of whatever runs beside it after the change.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.util.arrays import Floats, known

Span = tuple[Floats, Floats]  # starts and ends


class Sensitivity(NamedTuple):
    """Natural logarithms of the factors by which a step lengthens."""

    per_synthesis: float
    beside_b_g2: float  # which takes every core, so a second adds nothing, except for another b_g2

    def with_b_g2_delay(self, factor: float) -> "Sensitivity":
        return self._replace(beside_b_g2=math.log1p(factor * math.expm1(self.beside_b_g2)))


# What is assumed until the log shows otherwise. upload_ntt is sensitive only from pageable memory.
_PRIORS = {
    "synthesis": Sensitivity(0.015, 0.0),
    "prep": Sensitivity(0.02, math.log(1.8)),
    "b_g2": Sensitivity(0.02, math.log(1.6)),
    "upload_ntt": Sensitivity(0.02, math.log(1.1)),
    "batch_add": Sensitivity(0.0, math.log(1.1)),
    "tail_msm": Sensitivity(0.0, math.log(Parameters.tail_slowdown)),
}
SENSITIVE_STEPS = tuple(_PRIORS)
_CPU_STEPS = ("synthesis", "prep", "b_g2")
CORES_PER_GPU = 2  # for a call's prep and the thread that drives the card; a synthesis takes one
AMPLE_CORES = 16  # the priors were measured with so many. With fewer, a pool's threads crowd the others out
_COUNTS_AT_ONCE = 32
_USUAL_B_G2_CORE_SHARE = 1 / 3  # where gpu_threads is set: the 32 of cuzk's example, on its 96 cores
_PRIOR_DOUBT = np.array([0.02, 0.3])  # standard deviations
_MOST = np.array([0.08, math.log(4)])  # unless more is assumed
_CALLS_PER_INDEPENDENT_SAMPLE = 4  # neighbours share their noise
PUBLISHED_PER_SYNTHESIS = 0.04  # cuzk's PoRep synthesis took 30, 34 and 37 s at 2, 5 and 7 at once


@dataclass(frozen=True)
class Load:
    """What ran on the CPU in a block of calls."""

    syntheses: Span
    b_g2s: Span

    @cached_property
    def _steps(self) -> tuple[Floats, Floats, Floats]:
        """The moments at which the load changes, and the two counts from each moment to the next."""
        spans = [(start[end > start], end[end > start]) for start, end in (self.syntheses, self.b_g2s)]
        edges = np.unique(np.concatenate([[-1e12, 1e13], *spans[0], *spans[1]]))
        syntheses, b_g2s = (
            np.searchsorted(np.sort(start), edges[:-1], "right")
            - np.searchsorted(np.sort(end), edges[:-1], "right")
            for start, end in spans
        )
        return edges, syntheses.astype(np.float64), b_g2s.astype(np.float64)

    def _integral(self, values: Floats, during: Span) -> Floats:
        edges = self._steps[0]
        area = np.append(0, np.cumsum(values * np.diff(edges)))
        return np.asarray(np.interp(during[1], edges, area) - np.interp(during[0], edges, area))

    def beside(self, step: str, during: Span) -> Floats:
        """For each span, the two means that a Sensitivity multiplies."""
        _, syntheses, b_g2s = self._steps
        rivals = np.maximum(b_g2s - 1, 0) if step == "b_g2" else np.minimum(b_g2s, 1)
        length_ms = np.maximum(during[1] - during[0], 1e-9)
        return np.column_stack([self._integral(count, during) / length_ms for count in (syntheses, rivals)])

    def work_ms(self, step: str, during: Span, contention: "Contention") -> Floats:
        """How long each span would have taken on an idle host."""
        _, syntheses, b_g2s = self._steps
        speeds = 1 / contention.slowdown(step, syntheses, b_g2s)
        return np.maximum(during[1] - during[0] - self._integral(1 - speeds, during), 0)


@dataclass(frozen=True)
class Contention:
    sensitivities: Mapping[str, Sensitivity]
    cores: float | None = None  # None where unknown, and then taken to be enough
    gpus: int = 1

    def crowding(self, step: str, syntheses: Floats) -> Floats:
        """Once there are more busy threads than cores, they take turns."""
        if not self.cores or step not in _CPU_STEPS:
            return np.ones_like(syntheses)
        return np.maximum((syntheses + CORES_PER_GPU * self.gpus) / self.cores, 1)

    def slowdown(self, step: str, syntheses: Floats, b_g2s: Floats) -> Floats:
        per_synthesis, beside_b_g2 = self.sensitivities[step]
        rivals = np.maximum(b_g2s - 1, 0) if step == "b_g2" else np.minimum(b_g2s, 1)
        sharing = np.exp(per_synthesis * syntheses) * (1 + math.expm1(beside_b_g2) * rivals)
        return np.asarray(sharing * self.crowding(step, syntheses))

    @cached_property
    def _slowdowns(self) -> dict[tuple[int, int], dict[str | None, float]]:
        return {}

    def slowdowns(self, syntheses: int, b_g2s: int) -> dict[str | None, float]:
        """Every sensitive step's, remembered: the replay asks at each change of load."""
        try:
            return self._slowdowns[syntheses, b_g2s]
        except KeyError:
            first = syntheses - syntheses % _COUNTS_AT_ONCE
            counts = np.arange(first, first + _COUNTS_AT_ONCE, dtype=np.float64)
            steps = [self.slowdown(step, counts, np.array(b_g2s)).tolist() for step in SENSITIVE_STEPS]
            for count, factors in enumerate(zip(*steps, strict=True), start=first):
                self._slowdowns[count, b_g2s] = {
                    None: 1.0,
                    **dict(zip(SENSITIVE_STEPS, factors, strict=True)),
                }
            return self._slowdowns[syntheses, b_g2s]

    def scaled(self, factor: float, least_per_synthesis: float = 0.0) -> "Contention":
        """`least_per_synthesis` is a floor for what syntheses do to each other."""
        scaled = {step: Sensitivity(a * factor, b * factor) for step, (a, b) in self.sensitivities.items()}
        scaled["synthesis"] = Sensitivity(max(scaled["synthesis"].per_synthesis, least_per_synthesis), 0.0)
        return replace(self, sensitivities=scaled)

    def on_cpus(self, before: float, after: float) -> "Contention":
        """Prep is one thread among b_g2's many, so its share of the CPUs grows with their number."""
        prep = self.sensitivities["prep"].with_b_g2_delay(scarcity(after) / scarcity(before))
        return replace(self, sensitivities={**self.sensitivities, "prep": prep})


def scarcity(cpus: float | None) -> float:
    """How many times fewer they are than ample; 1 if they are ample or unknown."""
    return max(AMPLE_CORES / cpus, 1) if cpus else 1


def assumed_sensitivity(step: str, stitched: StitchedRun, cpus: float | None) -> Sensitivity:
    """A b_g2 that is confined to some of the cores disturbs the rest of the host that much less."""
    threads = stitched.log.last("gpu_threads", "gpu_threads")
    prior = _PRIORS[step].with_b_g2_delay(scarcity(cpus)) if step == "prep" else _PRIORS[step]
    if not threads or (step == "b_g2" and stitched.setup.shares_b_g2_threads):
        return prior
    return prior.with_b_g2_delay(min(threads / cpus, 1) if cpus else _USUAL_B_G2_CORE_SHARE)


def fit_sensitivity(assumed: Sensitivity, samples: Iterable[tuple[Floats, Floats]]) -> Sensitivity:
    """Move what was assumed as far as the log's evidence warrants.

    Each sample is (durations, Load.beside) for calls that did the same work.
    """
    prior = np.array(assumed)
    centred = []
    for durations_ms, beside in samples:
        usable = known(durations_ms) & (durations_ms >= 1)
        if np.count_nonzero(usable) > 1:
            rows = np.column_stack([np.log(durations_ms[usable]), beside[usable]])
            centred.append(rows - rows.mean(0))
    freedom = sum(len(rows) - 1 for rows in centred) - len(prior)
    if freedom < 3:
        return assumed
    table = np.concatenate(centred)
    loads, surprise = table[:, 1:] * (prior > 0), table[:, 0] - table[:, 1:] @ prior
    residual = surprise - loads @ np.linalg.lstsq(loads, surprise)[0]
    variance = max(residual @ residual / freedom, 1e-4) * _CALLS_PER_INDEPENDENT_SAMPLE
    shift = np.linalg.solve(loads.T @ loads + np.diag(variance / _PRIOR_DOUBT**2), loads.T @ surprise)
    return Sensitivity(*np.clip(prior + shift, 0, np.maximum(_MOST, prior)).tolist())
