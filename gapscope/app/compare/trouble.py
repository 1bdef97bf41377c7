"""What rules a run out, however fast it was while it worked."""

from typing import NamedTuple

import numpy as np

from gapscope.app.compare.side import Side
from gapscope.app.compare.statistics import CONFIDENCE


class Trouble(NamedTuple):
    word: str  # such as `stalled`
    what: str  # a clause
    is_new: bool  # the other run has nothing of the kind


def trouble_in(side: Side, other: Side) -> Trouble | None:
    """A stall always counts. Failures count if there are clearly more than in the other run."""
    known = {each.finding or each.kind for each in other.incidents}
    known |= {problem.id for problem in other.problems}
    for incident in sorted(side.critical_incidents, key=lambda each: each.gravity, reverse=True):
        if incident.kind != "failures":
            is_new = (incident.finding or incident.kind) not in known
            return Trouble(incident.type.state, incident.what, is_new)
        if _fails_more(side, other, incident.finding):
            return Trouble(incident.type.state, incident.what, True)
    for problem in side.problems:
        if problem.id == "stalled" or problem.id not in known:
            what = f"the log ends in a critical state. {problem.sentence.removesuffix('.')}"
            return Trouble(problem.word, what, problem.id not in known)
    return None


def faults(side: Side, finding: str | None = None) -> int:
    """Jobs that failed or were lost: in that way, or in any."""
    return sum(
        each.counts.get("failed_jobs", 0) + each.counts.get("lost_jobs", 0) or 1
        for each in side.critical_incidents
        if each.kind == "failures" and finding in (None, each.finding)
    )


def _fails_more(side: Side, other: Side, finding: str | None) -> bool:
    """Any failure is new beside a clean run. Beside one that failed alike, the rise must be beyond chance."""
    counts = [faults(other, finding), faults(side, finding)]
    if not counts[0]:
        return True
    from scipy.stats import fisher_exact

    table = np.array([counts, [round(other.proofs), round(side.proofs)]])
    return bool(fisher_exact(table, alternative="less").pvalue < 1 - CONFIDENCE)
