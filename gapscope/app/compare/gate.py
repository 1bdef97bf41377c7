"""Whether a comparison lets a build through."""

from dataclasses import dataclass
from typing import Literal

from gapscope.app.compare.comparison import Comparison
from gapscope.app.compare.sweep import Sweep

Outcome = Literal["passed", "inconclusive", "failed"]
_WORST_FIRST = ("failed", "inconclusive", "passed")
_DIFFERENT_WORK = "the runs did different work, so they show nothing either way"


@dataclass(frozen=True)
class Gate:
    limit_percent: float
    passed: bool  # the exit status is 0
    reason: str
    outcome: Outcome


def judge_gate(sweep: Sweep, limit_percent: float, strict: bool = False) -> Gate:
    """Every run is held against the first, and the worst outcome stands.

    Noise alone fails only a strict gate, and runs that cannot be judged never excuse a build.
    """
    if sweep.pair:
        outcome, reason = _outcome(sweep.pair, limit_percent, "the after run")
    else:
        outcome, reason = _worst_outcome(sweep, limit_percent)
    return Gate(
        limit_percent, outcome == "passed" or (outcome == "inconclusive" and not strict), reason, outcome
    )


def _worst_outcome(sweep: Sweep, limit_percent: float) -> tuple[Outcome, str]:
    if sweep.left_out:
        return "failed", f"{sweep.left_out[0].name} could not be measured"
    if len(sweep.groups) > 1:
        return "failed", _DIFFERENT_WORK
    judged = [
        (*_outcome(entry.against_first, limit_percent, "that run"), entry.label, entry.side.total.value)
        for entry in sweep.entries
        if entry.against_first
    ]
    outcome, reason, label, _ = min(judged, key=lambda each: (_WORST_FIRST.index(each[0]), -each[3]))
    first = sweep.entries[0].label
    if outcome == "passed":
        return outcome, f"no run is more than {limit_percent:g}% slower than {first}"
    return outcome, f"{label} against {first}: {reason}"


def _outcome(comparison: Comparison, limit_percent: float, after: str) -> tuple[Outcome, str]:
    if comparison.trouble:
        return "failed", f"in {after}, {comparison.trouble.what}"
    if comparison.different_work:
        return "failed", _DIFFERENT_WORK
    change, bounds = comparison.change_share, comparison.share_bounds
    if bounds and 100 * bounds[1] <= limit_percent:
        return "passed", f"not more than {limit_percent:g}% slower"
    slower = f"{abs(change):.1%} {'slower' if change > 0 else 'faster'}"
    if 100 * change > limit_percent and comparison.verdict == "worse":
        return "failed", f"{slower}, against a limit of {limit_percent:g}%"
    if 100 * change > limit_percent and comparison.is_thin:
        return "failed", f"{slower}, with too few partitions to put that down to noise"
    return (
        "inconclusive",
        f"{slower}, but too noisy to clear the limit of {limit_percent:g}%. Longer runs would tell",
    )
