"""Which fields make the time under the lock vary, and what each goes with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Swing:
    field: str  # a column of the calls
    share: float  # of the variance of the time under the lock
    low_ms: float  # the field's 5th and 95th percentiles
    high_ms: float
    companion: str | None  # a column too; None where chance explains every one
    correlation: float | None  # with the companion, of ranks
    sentence: str


@dataclass(frozen=True)
class Variation:
    """Among calls of one kind and size, after the warm-up."""

    proof_kind: str | None
    calls: int
    low_ms: float  # the 5th and 95th percentiles of the time under the lock
    high_ms: float
    swings: list[Swing]  # largest share first; never empty
    sentence: str
