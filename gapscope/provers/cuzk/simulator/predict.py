"""From replays to figures: seconds and cost per proof, their range, and what to say of the replay."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_
from typing import get_args

import numpy as np

from gapscope.analysis.advice import Answer, Baseline, Prediction
from gapscope.analysis.findings import Takes
from gapscope.core.errors import GapscopeError
from gapscope.core.text import percent
from gapscope.provers.cuzk.simulator.actions import Action, AlreadySoError
from gapscope.provers.cuzk.simulator.change import Change
from gapscope.provers.cuzk.simulator.replay import Replay
from gapscope.provers.cuzk.simulator.tracing import bottleneck

LEAST_GAIN_SHARE = 0.02
_GOOD_MATCH_SHARE = 0.03
# Beyond what the outlooks vary, a range allows for a host that drifts and for a model that is only a model.
_DRIFT_SHARE = 0.04
_DOUBT_PER_GAIN = 0.1


@dataclass(frozen=True)
class Predictor:
    replay: Replay
    action_for: Callable[[Replay, Change], Action]
    cost_per_hour: float | None = None

    def __post_init__(self) -> None:
        if self.cost_per_hour is not None and not 0 < self.cost_per_hour < math.inf:
            raise GapscopeError("--cost-per-hour must be above 0. Give what the host costs, such as 2.50.")

    @cached_property
    def baseline(self) -> Baseline:
        replay, analysis = self.replay, self.replay.analysis
        ratio, causes = replay.baseline.ratio, replay.causes(Change())
        seconds = (analysis.seconds_per_proof or 0) * ratio
        return Baseline(
            logged_ms=analysis.elapsed_ms,
            replayed_ms=analysis.elapsed_ms * ratio,
            error_share=ratio - 1,
            free_error_share=replay.outcome(Change()).ratio - 1,
            seconds_per_proof=seconds,
            calls=replay.calls,
            replayed_calls=replay.replayed_calls,
            bottleneck=bottleneck(causes),
            causes=causes,
            cost_per_proof=self._cost(seconds),
        )

    def answer(self, change: Change) -> Answer:
        """A part that is already so is set aside with a note, unless nothing else is asked."""
        actions, needless = [], []
        for part in change.parts():
            single = replace(Change(), **{part: getattr(change, part)})
            try:
                actions.append(self.action_for(self.replay, single))
            except AlreadySoError as problem:
                needless.append(f"{single.flags} changes nothing: {problem}.")
            except GapscopeError as problem:
                raise GapscopeError(f"{single.flags} makes no sense for this log: {problem}.") from None
        if not actions:
            raise GapscopeError(
                f"{' '.join(needless)} Run `gapscope whatif` with no change to see what would help."
            )
        return Answer(self.baseline, self.predict(actions), (*needless, *self.notes()))

    def predict(self, actions: Sequence[Action]) -> Prediction:
        replay, baseline, change = self.replay, self.baseline, combined(actions)
        ratio, *others = (
            replay.ratio(change, outlook) for outlook in ("central", "optimistic", "pessimistic")
        )
        doubt = _DRIFT_SHARE + abs(baseline.error_share) + _DOUBT_PER_GAIN * min(abs(1 - ratio), 1)
        doubt += self._sampling_doubt(change)
        low, high = min(ratio, *others) / (1 + doubt), max(ratio, *others) * (1 + doubt)
        causes = replay.causes(change)
        labels = [actions[0].label, *(action.label[0].lower() + action.label[1:] for action in actions[1:])]
        seconds = baseline.seconds_per_proof
        return Prediction(
            id=change.id,
            label=" and ".join(filter(None, [", ".join(labels[:-1]), labels[-1]])),
            flags=change.flags,
            takes=max((action.remedy.takes for action in actions), key=get_args(Takes).index),
            how=" ".join(action.remedy.text for action in actions),
            window_ms=baseline.replayed_ms * ratio,
            seconds_per_proof=seconds * ratio,
            low_seconds_per_proof=seconds * low,
            high_seconds_per_proof=seconds * high,
            gain_share=1 - ratio,
            low_gain_share=1 - high,
            high_gain_share=1 - low,
            gains_nothing=1 - ratio < LEAST_GAIN_SHARE,
            next_bottleneck=bottleneck(causes),
            causes=causes,
            extrapolations=tuple(dict.fromkeys(text for action in actions for text in action.extrapolations)),
            notes=tuple(text for action in actions for text in action.notes),
            answers=tuple(dict.fromkeys(finding for action in actions for finding in action.answers)),
            cost_per_proof=self._cost(seconds * ratio * math.prod(action.price_factor for action in actions)),
        )

    def notes(self) -> Iterator[str]:
        replay, baseline = self.replay, self.baseline
        if baseline.is_sample:
            yield (
                f"The sample is {len(replay.blocks)} of the log's stretches, chosen from the quick to "
                "the slow by the time that they took. Its result is scaled to the whole."
            )
        if abs(baseline.error_share) > _GOOD_MATCH_SHARE:
            yield (
                f"The unchanged replay misses the log by {percent(abs(baseline.error_share))}, so the "
                "model lacks something that happened in it, such as failed calls. Treat the gains as rough."
            )
        if any(demand.has_pauses for demand in replay.demands):
            yield (
                "At times the daemon waited for a job. Those jobs keep their arrival times, so a faster "
                "pipeline finishes each one sooner but cannot make many more proofs."
            )
        if replay.run.log.has("pacer_enabled", "pacer_status"):
            yield "The pacer is taken to dispatch sooner whenever the queue runs shorter than it did."
        if replay.analysis.selection.gpus:
            yield "The GPUs share one queue and one host, so the replay covers all of them."

    def _sampling_doubt(self, change: Change) -> float:
        """Two standard errors of the gain between blocks."""
        ratios = self.replay.outcome(change).ratios / self.replay.outcome(Change()).ratios
        return (
            2 * float(np.std(ratios, ddof=1) / ratios.mean()) / len(ratios) ** 0.5 if len(ratios) > 1 else 0.0
        )

    def _cost(self, seconds: float) -> float | None:
        return None if self.cost_per_hour is None else self.cost_per_hour * seconds / 3600


def combined(actions: Sequence[Action]) -> Change:
    return reduce(or_, (action.change for action in actions), Change())
