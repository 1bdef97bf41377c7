"""A time with its doubt, and what a prover's model must give for the analysis to estimate one."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from gapscope.util.arrays import Columns

DeviceTime = Mapping[str, Columns]  # {phase: {device cause: ms for each call}}; the rest is host work


class TimeEstimate(NamedTuple):
    ms: float
    low_ms: float
    high_ms: float
    basis: str  # measured, derived or estimated


class PhaseModel(Protocol):
    """Divides the phases of a GPU's calls into kernels and uploads."""

    def estimate(self, gpu: int) -> DeviceTime: ...

    def busy(self, gpu: int) -> Columns:
        """For each phase, the ms of each call that nvidia-smi's utilisation counts."""

    def extremes(self, gpu: int) -> Iterator[DeviceTime]:
        """The corners of what is unknown. An estimate's range spans them."""
