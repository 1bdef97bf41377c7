"""Fitting the estimate's open factors to what nvidia-smi sampled.

Utilisation counts kernels and pinned copies alike, so it measures what is left: host work. The factors
describe the card and the host, and so hold for the calls that were not sampled too.

Power is no clue. A card draws more for some kernels than for others, and its samples can be scaled to kernel
time only by the estimate that they are meant to check.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gapscope.adapters.cuzk.estimate.parameters import Fitting, Parameters, Ranges
from gapscope.adapters.cuzk.estimate.phases import SPLIT_PHASES, Group, Phases
from gapscope.evidence.samples.busy import Busy
from gapscope.evidence.samples.sampling import Readings, Sampling
from gapscope.util.arrays import Floats, known, or_zero
from gapscope.util.intervals import Intervals
from gapscope.util.text import duration, percent

_LEAST_SAMPLES = 20
_MOST_CALLS = 2000  # of a circuit, spread over the run, that show which factors move each cause
_BLOCKS = 10  # of samples, whose means give their scatter
_MARGIN_MS = 1500.0  # a sample may speak of work this long before it


class _Prediction(NamedTuple):
    busy: Busy  # as utilisation counts it
    kernels: Busy
    causes_ms: Floats  # compute, h2d_vectors, h2d_points and host work


class _Clue(NamedTuple):
    """A sampled figure, and the model's value for each of its readings."""

    readings: Readings
    predict: Callable[[_Prediction, Readings], Floats]
    error: float  # its standard error with any number of samples


def fit_to_samples(phases: Phases, sampling: Sampling) -> tuple[Phases, list[str]]:
    """With sentences on what the samples did to the estimate."""
    groups, notes = list(phases.groups), []
    for gpu in sorted({each.gpu for each in sampling.series}):
        numbers = [number for number, group in enumerate(groups) if group.gpu == gpu]
        own = [_with_clocks(groups[number], phases, sampling, gpu) for number in numbers]
        own, why_not = _fit(own, phases, sampling, gpu)
        for number, group in zip(numbers, own, strict=True):
            groups[number] = group
        notes += [f"The samples of GPU {gpu} do not narrow its estimate: {why_not}."] if why_not else []
    return replace(phases, groups=groups), notes


def _with_clocks(group: Group, phases: Phases, sampling: Sampling, gpu: int) -> Group:
    """A lower SM clock shows a slowdown too slight or too short for the log to be sure of."""
    clock = sampling.readings(gpu, "sm_clock_hz", under_load=True)
    if not len(clock) or not clock.values.min() > 0 or not (kernels_ms := group.kernels().h_msm) > 0:
        return group
    start_ms, end_ms = phases.start["h_msm"][group.rows], phases.end["h_msm"][group.rows]
    sampled = sampling.covered(gpu).overlap(start_ms, end_ms) > 0
    by_clock = np.quantile(clock.values, 1 - group.hardware.parameters.floor_quantile) / np.interp(
        (start_ms + end_ms) / 2, clock.end_ms, clock.values
    )
    excess_ms = group.inputs["msm_invoke_ms"] / group.inputs["circuits"] - group.floors.msm_invoke
    excess = excess_ms / kernels_ms
    seen = sampled & known(excess)
    by_clock = 1 + (by_clock - 1) * _clock_effect(by_clock[seen], excess[seen])
    slowdown = np.fmax(group.inputs["slowdown"], np.where(seen, np.minimum(by_clock, 1 + excess), 1))
    return replace(group, inputs=group.inputs | {"slowdown": slowdown})


def _clock_effect(by_clock: Floats, excess: Floats) -> float:
    """The least share of a fall in its clock that this card's calls show in their times, from 0 to 1."""
    if len(by_clock) < _BLOCKS or not np.ptp(by_clock):
        return 0.0
    spread = by_clock - by_clock.mean()
    slope = spread @ excess / (spread @ spread)
    error = np.std(excess - slope * spread, ddof=2) / np.linalg.norm(spread)
    return float(np.clip(slope - Ranges.range_errors * error, 0, 1))


@dataclass(frozen=True)
class _Model:
    """Some calls of one GPU, as a function of the logarithms of the open factors."""

    groups: list[Group]
    phases: Phases

    def parameters(self, logs: Floats) -> Parameters:
        hardware = self.groups[0].hardware
        factors = dict(zip(hardware.open_factors(), np.exp(logs).tolist(), strict=True))
        return replace(hardware.parameters, **factors)

    def predict(self, logs: Floats) -> _Prediction:
        assumed, busy, kernels, causes_ms = self.parameters(logs), [], [], np.zeros(3)
        for group in self.groups:
            edges = {
                p: (self.phases.start[p][group.rows], self.phases.end[p][group.rows]) for p in SPLIT_PHASES
            }
            durations = {phase: or_zero(end - start) for phase, (start, end) in edges.items()}
            for phase, split in group.split(durations, assumed).items():
                busy.append((*edges[phase], group.busy_ms(phase, split)))
                kernels.append((*edges[phase], split.compute))
                causes_ms += np.nansum(split, axis=1)
        return _Prediction(
            Busy.of_phases(busy), Busy.of_phases(kernels), np.append(causes_ms, -causes_ms.sum())
        )


def _fit(groups: list[Group], phases: Phases, sampling: Sampling, gpu: int) -> tuple[list[Group], str | None]:
    """Weighted least squares on the model made linear, with each factor's range as its prior."""
    if not groups:
        return groups, None
    covered = sampling.covered(gpu)
    model = _Model([_during(group, phases, covered) for group in groups], phases)
    whole = _Model([g.only(slice(None, None, len(g.rows) // _MOST_CALLS + 1)) for g in groups], phases)
    steady = _steady_time(groups, phases)
    sampled = covered & steady
    bounds = np.log(list(groups[0].hardware.open_factors().values()))
    centre = model.predict(np.zeros(len(bounds)))
    clues = list(_clues(sampling, gpu, steady, centre, max(groups, key=lambda group: len(group.rows))))
    if not clues:
        return groups, f"too few give its utilisation during steady work ({duration(sampled.total)})"

    def figures(logs: Floats) -> Floats:
        sampled, overall = model.predict(logs), whole.predict(logs)
        return np.array(
            [*(clue.predict(sampled, clue.readings).mean() for clue in clues), *overall.causes_ms]
        )

    # Each factor's effect from one end of its range to the other, and so for a step of one standard error.
    ends = [[figures(np.eye(len(bounds))[n] * end) for end in own] for n, own in enumerate(bounds)]
    effects = np.array([(high - low) / (2 * Ranges.range_errors) for low, high in ends]).T
    of_clues, of_causes = effects[: len(clues)], effects[len(clues) :]
    misses = [clue.readings.values - clue.predict(centre, clue.readings) for clue in clues]
    miss = np.array([each.mean() for each in misses])
    carried = Fitting.carry_error * (1 - sampled.total / steady.total)
    errors = np.hypot(np.hypot([_standard_error(each) for each in misses], [c.error for c in clues]), carried)

    doubt = np.hypot(np.linalg.norm(of_clues, axis=1), errors)
    believed = (abs(miss) <= Fitting.most_miss_errors * doubt) & (errors <= Fitting.most_error)
    if abs(miss[0]) > Fitting.most_miss_errors * doubt[0]:
        measured = float(clues[0].readings.values.mean())
        return groups, (
            f"they read {percent(measured)} where the estimate implies {percent(measured - miss[0])}, so "
            + (
                "another process may share the card"
                if miss[0] > 0
                else "the estimate may overstate computing"
            )
        )
    if not believed.any():
        return groups, "they scatter too much. Sample for longer, or with --query-gpu and -lms 200"
    weighted = of_clues[believed] / errors[believed, None]
    covariance = np.linalg.inv(np.eye(len(bounds)) + weighted.T @ weighted)
    steps = covariance @ weighted.T @ (miss / errors)[believed]

    def at(steps: Floats) -> Parameters:
        return model.parameters(np.clip(steps * np.diff(bounds)[:, 0] / (2 * Ranges.range_errors), *limits))

    limits = bounds.T * Fitting.most_stretch
    reaches = [
        Ranges.range_errors * covariance @ each / max(np.sqrt(each @ covariance @ each), 1e-9)
        for each in of_causes
    ]
    corners = (*(at(steps - reach) for reach in reaches), *(at(steps + reach) for reach in reaches[::-1]))
    hardware = replace(groups[0].hardware, parameters=at(steps), fitted_corners=corners)
    return [replace(group, hardware=hardware) for group in groups], None


def _during(group: Group, phases: Phases, covered: Intervals) -> Group:
    start_ms, end_ms = phases.start["upload_ntt"][group.rows], phases.end["tail_msm"][group.rows]
    return group.only(covered.overlap(start_ms - _MARGIN_MS, end_ms + _MARGIN_MS) > 0)


def _steady_time(groups: list[Group], phases: Phases) -> Intervals:
    """From the first call to the last, less calls with missing lines and those that a neighbour may slow."""
    rows = np.concatenate([group.rows for group in groups])
    start_ms, end_ms = phases.start["lock_setup"][rows], phases.end["lock_rest"][rows]
    held = Intervals.covering(start_ms, end_ms)
    if not len(held):
        return held
    slowdown = np.concatenate([group.inputs["slowdown"] for group in groups])
    odd = (slowdown > Fitting.most_slowdown) | (phases.end["unknown"][rows] > phases.start["unknown"][rows])
    around = Intervals.covering(start_ms[odd] - _MARGIN_MS, end_ms[odd] + _MARGIN_MS)
    return Intervals.between(held.start[0], held.end[-1]) - around


def _clues(
    sampling: Sampling, gpu: int, steady: Intervals, centre: _Prediction, group: Group
) -> Iterator[_Clue]:
    """Utilisation first. Without it there is none, since it alone shows that nothing else ran."""
    utilisation = sampling.readings(gpu, "utilisation_share").during(steady)
    if len(utilisation) < _LEAST_SAMPLES or not centre.busy.total_ms[-1]:
        return
    yield _Clue(utilisation, lambda p, r: p.busy.share(r.start_ms, r.end_ms), Fitting.utilisation_error)

    def kernels(prediction: _Prediction, readings: Readings) -> Floats:
        return prediction.kernels.share(readings.start_ms, readings.end_ms)

    model = group.hardware.parameters
    activity = sampling.readings(gpu, "sm_activity_share").during(steady)
    if len(activity) >= _LEAST_SAMPLES:
        activity = replace(activity, values=activity.values / model.sm_activity_share)
        yield _Clue(activity, kernels, model.sm_activity_error * float(activity.values.mean()))


def _standard_error(misses: Floats) -> float:
    """Of their mean. Neighbours overlap, so it is taken from the means of runs of them."""
    means = [each.mean() for each in np.array_split(misses, _BLOCKS)]
    return float(np.std(means, ddof=1) / np.sqrt(len(means)))
