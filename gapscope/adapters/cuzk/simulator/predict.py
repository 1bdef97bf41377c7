"""From replays to figures: seconds and cost per proof, their range, and what to say of the replay."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from gapscope.adapters.cuzk.simulator.action import Action, AlreadySoError, combined
from gapscope.adapters.cuzk.simulator.actions import together
from gapscope.adapters.cuzk.simulator.replay import Replay
from gapscope.adapters.cuzk.simulator.to_run import bottleneck
from gapscope.model.actions import Takes, remedy
from gapscope.model.advice import Answer, Baseline, Prediction
from gapscope.model.change import Change
from gapscope.util.errors import GapscopeError
from gapscope.util.text import listed, percent

LEAST_GAIN_SHARE = 0.02
_GOOD_MATCH_SHARE = 0.03
# Beyond what the outlooks vary, a range allows for a host that drifts and for a model that is only a model.
_DRIFT_SHARE = 0.04
_DOUBT_PER_GAIN = 0.1
_DOUBT_PER_EXTRAPOLATED_GAIN = 0.2  # of the gain's logarithm, so that it grows with the leap
_DOUBT_PER_BARRIER_SHARE = 0.2  # a wait for prep is a small difference, which a slightly slower CPU magnifies


@dataclass(frozen=True)
class Predictor:
    replay: Replay
    action_for: Callable[[Replay, Change], Action]
    cost_per_hour: float | None = None

    def actions(self, change: Change) -> list[Action]:
        return together(self.replay, [self.action_for(self.replay, change.only(p)) for p in change.parts()])

    def answer(self, change: Change) -> Answer:
        """A part that is already so is set aside with a note, unless nothing else is asked."""
        actions, needless = [], []
        for single in map(change.only, change.parts()):
            try:
                actions.append(self.action_for(self.replay, single))
            except AlreadySoError as problem:
                if self._holds_back_workers(change, single):
                    how = remedy("keep-workers")
                    actions.append(Action(single, "Keep the workers as they are", how))
                else:
                    needless.append(f"{single.flags} changes nothing: {problem}.")
            except GapscopeError as problem:
                raise GapscopeError(f"{single.flags} makes no sense for this log: {problem}.") from None
        if not actions:
            raise GapscopeError(
                f"{' '.join(needless)} Run `gapscope whatif` with no change to see what would help."
            )
        try:
            actions = together(self.replay, actions)
        except GapscopeError as problem:
            raise GapscopeError(f"{change.flags} makes no sense for this log: {problem}.") from None
        baseline, (prediction,) = self.predict([actions])
        return Answer(baseline, prediction, (*needless, *self.notes(baseline)))

    def predict(self, plans: Sequence[Sequence[Action]]) -> tuple[Baseline, list[Prediction]]:
        """Each plan is the actions to take together."""
        unchanged, *causes = self.replay.causes([Change(), *map(combined, plans)])
        baseline = self._baseline(unchanged)
        pairs = zip(plans, causes, strict=True)
        return baseline, [self._prediction(baseline, *each, is_asked=len(plans) == 1) for each in pairs]

    def _holds_back_workers(self, change: Change, single: Change) -> bool:
        """An upgrade or a larger budget brings more of them, unless their number is given."""
        rest = self.replay.spelt_out(change.without(*single.parts()))
        return bool(
            (single.synthesis_workers and rest.synthesis_workers) or (single.gpu_workers and rest.gpu_workers)
        )

    def _baseline(self, causes: dict[str, float]) -> Baseline:
        replay, analysis = self.replay, self.replay.analysis
        ratio = replay.baseline.ratio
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

    def _prediction(
        self, baseline: Baseline, actions: Sequence[Action], causes: dict[str, float], is_asked: bool
    ) -> Prediction:
        replay, change = self.replay, combined(actions)
        ratio = replay.ratio(change)
        ratios, extrapolates = [ratio], any(action.extrapolations for action in actions)
        if is_asked or abs(1 - ratio) >= LEAST_GAIN_SHARE:  # a ranking shows no range for what gains nothing
            ratios.append(replay.ratio(change, "pessimistic"))
            if change.rests_on_estimates or extrapolates or ratio > 1:
                ratios.append(replay.ratio(change, "optimistic"))
        doubt = _DRIFT_SHARE + abs(baseline.error_share) + self._sampling_doubt(change)
        doubt += _DOUBT_PER_BARRIER_SHARE * causes["barrier_wait"]
        if extrapolates:
            doubt += _DOUBT_PER_EXTRAPOLATED_GAIN * abs(math.log(ratio))
        else:
            doubt += _DOUBT_PER_GAIN * min(abs(1 - ratio), 1)
        low, high = min(ratios) / (1 + doubt), max(ratios) * (1 + doubt)
        seconds, prices = baseline.seconds_per_proof, [action.price_factor or 0 for action in actions]
        return Prediction(
            id=change.id,
            flags=change.flags,
            **described(actions),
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
            cost_per_proof=self._cost(seconds * ratio * math.prod(prices)) or None,
        )

    def notes(self, baseline: Baseline) -> Iterator[str]:
        replay = self.replay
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
        if replay.is_paced and not replay.models_the_dispatcher:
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


def described(actions: Sequence[Action]) -> dict[str, Any]:
    """The fields of a Prediction that say what is done."""

    def once_each(texts: Iterable[str | None]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, texts)))

    labels = [
        actions[0].label,
        *(action.label[0].lower() + action.label[1:] for action in actions[1:] if action.label),
    ]
    return {
        "label": listed(labels, len(labels)),
        "takes": max((action.remedy.takes for action in actions), key=get_args(Takes).index),
        "how": " ".join(once_each(action.remedy.text for action in actions)),
        "steps": tuple(dict.fromkeys(action.remedy for action in actions)),
        "needs": once_each(action.needs for action in actions),
        "extrapolations": once_each(text for action in actions for text in action.extrapolations),
        "notes": once_each(text for action in actions for text in action.notes),
        "answers": once_each(finding for action in actions for finding in action.answers),
    }
