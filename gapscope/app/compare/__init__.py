"""The measured effect of a change, from a log before it and one or more logs after it."""

from gapscope.app.compare.comparison import Comparison, Row, compare
from gapscope.app.compare.gate import Gate, judge_gate
from gapscope.app.compare.reading import Choice, compare_logs
from gapscope.app.compare.side import Side, measure_side
from gapscope.app.compare.sweep import Entry, Sweep, sweep_of

__all__ = [
    "Choice", "Comparison", "Entry", "Gate", "Row", "Side", "Sweep", "compare", "compare_logs", "judge_gate",
    "measure_side", "sweep_of",
]  # fmt: skip
