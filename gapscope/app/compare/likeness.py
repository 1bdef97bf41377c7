"""Whether runs did the same work."""

from collections.abc import Iterator
from dataclasses import dataclass

from gapscope.analysis import Analysis
from gapscope.analysis.pace import are_of_one_size
from gapscope.model.run import CircuitSize
from gapscope.util.text import percent

_MIX_TOLERANCE = 0.15  # of the time under the lock


@dataclass(frozen=True)
class Workload:
    """What a run's "proof" is."""

    prover: str | None
    kinds: dict[str, float]  # each one's share of the time under the lock, the largest first
    size: CircuitSize | None  # of the first

    @classmethod
    def of(cls, analysis: Analysis) -> "Workload":
        work, sizes = analysis.work, analysis.run.sizes
        held_ms = {kind: each.held_ms for kind, each in work.by_kind.items() if kind and each.held_ms}
        kinds = {kind: ms / sum(held_ms.values()) for kind, ms in held_ms.items()}
        return cls(analysis.setup.prover, kinds, sizes.get(work.main_kind))

    @property
    def main_kind(self) -> str | None:
        return next(iter(self.kinds), None)

    @property
    def mix(self) -> str:
        if len(self.kinds) == 1:
            return next(iter(self.kinds))
        return " and ".join(f"{percent(share)} {kind}" for kind, share in self.kinds.items())


def different_work(before: Workload, after: Workload) -> Iterator[str]:
    """Reasons why a proof on one side is not a proof on the other."""
    if before.prover != after.prover:
        yield f"The provers are {before.prover} and {after.prover}, so the proofs are not alike."
    if _are_other_kinds(before, after):
        yield f"The runs prove different kinds of proof: {before.mix} before, {after.mix} after."
    elif before.size and after.size and not are_of_one_size(before.size, after.size):
        sizes = f"{before.size.constraints:,.0f} constraints before, {after.size.constraints:,.0f} after"
        if guess := before.size.guessed_from or after.size.guessed_from:
            yield f"The circuits seem to differ in size, going by {guess}: about {sizes}."
        else:
            yield f"The circuits differ in size: {sizes}."


def _are_other_kinds(before: Workload, after: Workload) -> bool:
    was, now = before.kinds, after.kinds
    if not was or not now:
        return False
    shift = max(abs(was.get(kind, 0) - now.get(kind, 0)) for kind in was | now)
    return before.main_kind != after.main_kind or shift > _MIX_TOLERANCE
