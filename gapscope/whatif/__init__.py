"""Predicting what a change would gain, by replaying a log's partitions through a model of the pipeline."""

from gapscope.analysis import Analysis
from gapscope.whatif.advice import Advice, Baseline, Prediction, Unranked

__all__ = ["Advice", "Baseline", "Prediction", "Unranked", "advise"]


def advise(analysis: Analysis) -> Advice | None:
    return None
