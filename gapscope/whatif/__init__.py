"""Predicting what a change would gain, by replaying a log's partitions through a model of the pipeline."""

from gapscope.analysis import Analysis
from gapscope.core.errors import GapscopeError
from gapscope.whatif.advice import Advice, Answer, Baseline, Prediction, Unranked
from gapscope.whatif.change import Change
from gapscope.whatif.predict import Predictor
from gapscope.whatif.ranking import rank_changes
from gapscope.whatif.replay import Replay

__all__ = ["Advice", "Answer", "Baseline", "Change", "Prediction", "Unranked", "advise", "ask"]

# The most calls to replay. A ranking replays them some thirty times.
_CALLS_IN_A_DIAGNOSIS = 180
_CALLS_ON_REQUEST = 2000


def advise(analysis: Analysis) -> Advice | None:
    """The ranking, quickly enough for every diagnosis. None where the log cannot be replayed."""
    try:
        return rank_changes(Predictor(Replay(analysis, _CALLS_IN_A_DIAGNOSIS)))
    except GapscopeError:
        return None


def ask(analysis: Analysis, change: Change, cost_per_hour: float | None = None) -> Answer | Advice:
    """What a change would do, or the ranking for an empty one. Raises GapscopeError where it cannot say."""
    predictor = Predictor(Replay(analysis, _CALLS_ON_REQUEST), cost_per_hour)
    return predictor.answer(change) if change else rank_changes(predictor)
