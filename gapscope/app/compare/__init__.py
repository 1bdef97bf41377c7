"""The measured effect of a change, from a log before it and a log after it."""

from gapscope.app.compare.comparison import Comparison, Row, Side, compare
from gapscope.app.compare.gate import Gate, judge_gate

__all__ = ["Comparison", "Gate", "Row", "Side", "compare", "judge_gate"]
