"""How many proofs a run made, where they are not all of one kind.

The pace is of the kind that took most GPU time. A proof of another kind counts as its share of one, by its
time under the lock, so a WinningPoSt of a second does not count as a PoRep of half a minute.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from gapscope.model.run import CircuitSize

_SIZE_TOLERANCE = 1.02
_GUESSED_SIZE_TOLERANCE = 1.8  # a size guessed from an upload's time also moves with the link
_HELD_MS = pl.coalesce(pl.col("unlock_at_ms") - pl.col("lock_at_ms"), "gpu_ms")


class KindWork(NamedTuple):
    """The finished calls of one kind of proof."""

    proofs: float  # a partition counts as its share of one
    held_ms: float  # under the lock

    @property
    def held_ms_a_proof(self) -> float:
        return self.held_ms / self.proofs


class KindPace(NamedTuple):
    proof_kind: str | None
    proofs: float
    seconds_per_proof: float  # its share of the run's time, idle time included
    lock_seconds_per_proof: float


@dataclass(frozen=True)
class Work:
    by_kind: dict[str | None, KindWork]  # the most GPU time first

    @classmethod
    def of(cls, calls: pl.DataFrame | pl.LazyFrame) -> "Work":
        finished = calls.lazy().filter(pl.col("proof_share") > 0).with_columns(held_ms=_HELD_MS)
        # The mean stands in for a call whose lock is not timed.
        sums = finished.group_by("proof_kind").agg(
            pl.sum("proof_share"), (pl.mean("held_ms") * pl.len()).fill_null(0)
        )
        return cls.total(cls({kind: KindWork(*work)}) for kind, *work in sums.collect().rows())

    @classmethod
    def total(cls, parts: Iterable["Work"]) -> "Work":
        sums: dict[str | None, KindWork] = {}
        for kind, work in (each for part in parts for each in part.by_kind.items()):
            proofs, held_ms = sums.get(kind, (0.0, 0.0))
            sums[kind] = KindWork(proofs + work.proofs, held_ms + work.held_ms)
        return cls(dict(sorted(sums.items(), key=lambda each: (-each[1].held_ms, each[0] or ""))))

    @property
    def main_kind(self) -> str | None:
        return next(iter(self.by_kind), None)

    def weight(self, kind: str | None) -> float:
        """What a proof of that kind counts as. Calls that name no kind cannot be told from the main one."""
        main, own = self.by_kind.get(self.main_kind), self.by_kind.get(kind)
        if kind is None or not main or not own or not main.held_ms:
            return 1.0
        return own.held_ms_a_proof / main.held_ms_a_proof

    @property
    def equivalent_proofs(self) -> float:
        """In proofs of the main kind."""
        return sum(work.proofs * self.weight(kind) for kind, work in self.by_kind.items())

    def paces(self, seconds_per_proof: float | None) -> list[KindPace]:
        """Of each kind, given that of the main one. Times their proofs, they sum to the run's time."""
        if seconds_per_proof is None:
            return []
        return [
            KindPace(kind, work.proofs, seconds_per_proof * self.weight(kind), work.held_ms_a_proof / 1000)
            for kind, work in self.by_kind.items()
        ]


def are_of_one_size(one: CircuitSize, other: CircuitSize) -> bool:
    tolerance = _GUESSED_SIZE_TOLERANCE if one.guessed_from or other.guessed_from else _SIZE_TOLERANCE
    return max(one.constraints / other.constraints, other.constraints / one.constraints) <= tolerance
