"""Fitting the estimate's open factors to what nvidia-smi sampled.

Utilisation counts kernels and pinned copies alike, so it measures what is left: host work. The factors
describe the card and the host, and so hold for the calls that were not sampled too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gapscope.adapters.cuzk.estimate.kernels import Split
from gapscope.adapters.cuzk.estimate.parameters import Fitting, Parameters
from gapscope.adapters.cuzk.estimate.phases import SPLIT_PHASES, Group, Phases
from gapscope.evidence.samples.busy import Busy
from gapscope.evidence.samples.sampling import Readings, Sampling
from gapscope.util.arrays import Floats, or_zero
from gapscope.util.intervals import Intervals
from gapscope.util.text import duration, percent

_FITTING = Fitting()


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
    by_clock = np.where(sampled, np.fmin(by_clock, 1 + excess_ms / kernels_ms), 1)
    slowdown = np.fmax(group.inputs["slowdown"], by_clock)
    return replace(group, inputs=group.inputs | {"slowdown": slowdown})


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
                busy.append((*edges[phase], _counted_ms(phase, split, durations[phase], group)))
                kernels.append((*edges[phase], split.compute))
                causes_ms += np.nansum(split, axis=1)
        return _Prediction(
            Busy.of_phases(busy), Busy.of_phases(kernels), np.append(causes_ms, -causes_ms.sum())
        )


def _counted_ms(phase: str, split: Split, duration_ms: Floats, group: Group) -> Floats:
    """Of a pageable copy, utilisation counts only the time on the link: what a pinned one would take."""
    if phase == "tail_msm":  # its inputs are pageable, and small
        return split.compute
    on_link_ms = group.floors.pinned_vectors_ms * group.inputs["circuits"]
    pageable_share = np.minimum(on_link_ms / np.maximum(duration_ms, 1), 1) * (phase == "upload_ntt")
    vectors_ms = split.h2d_vectors * np.where(group.inputs["pinned"] == 1, 1, pageable_share)
    return np.asarray(split.compute + split.h2d_points + vectors_ms)


def _fit(groups: list[Group], phases: Phases, sampling: Sampling, gpu: int) -> tuple[list[Group], str | None]:
    """Weighted least squares on the model made linear, with each factor's range as its prior."""
    if not groups:
        return groups, None
    covered = sampling.covered(gpu)
    model = _Model([_during(group, phases, covered) for group in groups], phases)
    whole = _Model(
        [g.only(slice(None, None, len(g.rows) // _FITTING.most_calls + 1)) for g in groups], phases
    )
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
    effects = np.array([(high - low) / (2 * _FITTING.range_errors) for low, high in ends]).T
    of_clues, of_causes = effects[: len(clues)], effects[len(clues) :]
    misses = [clue.readings.values - clue.predict(centre, clue.readings) for clue in clues]
    miss = np.array([each.mean() for each in misses])
    carried = _FITTING.carry_error * (1 - sampled.total / steady.total)
    errors = np.hypot(np.hypot([_standard_error(each) for each in misses], [c.error for c in clues]), carried)

    doubt = np.hypot(np.linalg.norm(of_clues, axis=1), errors)
    believed = (abs(miss) <= _FITTING.most_miss_errors * doubt) & (errors <= _FITTING.most_error)
    if abs(miss[0]) > _FITTING.most_miss_errors * doubt[0]:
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
        return model.parameters(np.clip(steps * np.diff(bounds)[:, 0] / (2 * _FITTING.range_errors), *limits))

    limits = bounds.T * _FITTING.most_stretch
    reaches = [
        _FITTING.range_errors * covariance @ each / max(np.sqrt(each @ covariance @ each), 1e-9)
        for each in of_causes
    ]
    corners = (*(at(steps - reach) for reach in reaches), *(at(steps + reach) for reach in reaches[::-1]))
    hardware = replace(groups[0].hardware, parameters=at(steps), fitted_corners=corners)
    return [replace(group, hardware=hardware) for group in groups], None


def _during(group: Group, phases: Phases, covered: Intervals) -> Group:
    margin_ms = _FITTING.margin_ms
    start_ms, end_ms = phases.start["upload_ntt"][group.rows], phases.end["tail_msm"][group.rows]
    return group.only(covered.overlap(start_ms - margin_ms, end_ms + margin_ms) > 0)


def _steady_time(groups: list[Group], phases: Phases) -> Intervals:
    """From the first call to the last, less calls with missing lines and those that a neighbour may slow."""
    rows = np.concatenate([group.rows for group in groups])
    start_ms, end_ms = phases.start["lock_setup"][rows], phases.end["lock_rest"][rows]
    held = Intervals.covering(start_ms, end_ms)
    if not len(held):
        return held
    slowdown = np.concatenate([group.inputs["slowdown"] for group in groups])
    odd = (slowdown > _FITTING.most_slowdown) | (phases.end["unknown"][rows] > phases.start["unknown"][rows])
    around = Intervals.covering(start_ms[odd] - _FITTING.margin_ms, end_ms[odd] + _FITTING.margin_ms)
    return Intervals.between(held.start[0], held.end[-1]) - around


def _clues(
    sampling: Sampling, gpu: int, steady: Intervals, centre: _Prediction, group: Group
) -> Iterator[_Clue]:
    """Utilisation first. Without it there is none, since it alone shows that nothing else ran."""
    utilisation = sampling.readings(gpu, "utilisation_share").during(steady)
    if len(utilisation) < _FITTING.least_samples or not centre.busy.total_ms[-1]:
        return
    yield _Clue(utilisation, lambda p, r: p.busy.share(r.start_ms, r.end_ms), _FITTING.utilisation_error)

    def kernels(prediction: _Prediction, readings: Readings) -> Floats:
        return prediction.kernels.share(readings.start_ms, readings.end_ms)

    model = group.hardware.parameters
    activity = sampling.readings(gpu, "sm_activity_share").during(steady)
    if len(activity) >= _FITTING.least_samples:
        activity = replace(activity, values=activity.values / group.floors.at_size(model.sm_activity_share))
        yield _Clue(activity, kernels, model.sm_activity_error * float(activity.values.mean()))
    power = sampling.readings(gpu, "power_instant_watts").during(steady)
    if shares := _as_kernel_shares(power, centre):
        yield _Clue(shares, kernels, _FITTING.power_error * float(shares.values.mean()))


def _as_kernel_shares(power: Readings, centre: _Prediction) -> Readings | None:
    """Power on a scale from its level in a call while no kernel runs to its level while nothing else does."""
    kernels, busy = (each.share(power.start_ms, power.end_ms) for each in (centre.kernels, centre.busy))
    edge = _FITTING.power_level_share
    idle, full = power.values[(kernels <= edge) & (busy > 0)], power.values[kernels >= 1 - edge]
    if min(len(idle), len(full)) < _FITTING.least_samples:
        return None
    idle_watts, full_watts = float(np.quantile(idle, edge)), float(np.median(full))
    if full_watts <= _FITTING.least_power_rise * idle_watts:
        return None
    return replace(power, values=np.maximum(power.values - idle_watts, 0) / (full_watts - idle_watts))


def _standard_error(misses: Floats) -> float:
    """Of their mean. Neighbours overlap, so it is taken from the means of runs of them."""
    means = [each.mean() for each in np.array_split(misses, _FITTING.blocks)]
    return float(np.std(means, ddof=1) / np.sqrt(len(means)))
