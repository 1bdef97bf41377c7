"""Whether a comparison lets a build through."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gapscope.app.compare.comparison import Comparison, Side
from gapscope.app.compare.statistics import CONFIDENCE

Outcome = Literal["passed", "inconclusive", "failed"]


@dataclass(frozen=True)
class Gate:
    limit_percent: float
    passed: bool  # the exit status is 0
    reason: str
    outcome: Outcome


def judge_gate(comparison: Comparison, limit_percent: float, strict: bool = False) -> Gate:
    """Noise alone fails only a strict gate, and runs that cannot be judged never excuse a build."""
    outcome, reason = _outcome(comparison, limit_percent)
    return Gate(
        limit_percent, outcome == "passed" or (outcome == "inconclusive" and not strict), reason, outcome
    )


def _outcome(comparison: Comparison, limit_percent: float) -> tuple[Outcome, str]:
    if trouble := _new_trouble(comparison.before, comparison.after):
        return "failed", trouble
    if comparison.different_work:
        return "failed", "the runs did different work, so they show nothing either way"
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


def _new_trouble(before: Side, after: Side) -> str | None:
    for incident in after.incidents:
        if incident.type.severity == "critical" and (
            incident.kind != "failures" or _fails_more(before, after)
        ):
            return f"in the after run, {incident.what}"
    return None


def _fails_more(before: Side, after: Side) -> bool:
    """Any failure is new beside a clean run. Beside one that failed too, the rise must be beyond chance."""
    faults = [
        sum(
            each.counts.get("failed_jobs", 0) + each.counts.get("lost_jobs", 0) or 1
            for each in side.incidents
            if each.kind == "failures"
        )
        for side in (before, after)
    ]
    if not faults[0]:
        return True
    from scipy.stats import fisher_exact

    proofs = [round(side.analysis.proofs) for side in (before, after)]
    return bool(fisher_exact(np.array([faults, proofs]), alternative="less").pvalue < 1 - CONFIDENCE)
