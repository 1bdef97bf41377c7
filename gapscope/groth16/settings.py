"""The pipeline's switches, and the presets that set them. Light enough for the command line to import."""

from dataclasses import dataclass, replace
from enum import StrEnum

from gapscope.util.errors import GapscopeError

MIN_LOG_DOMAIN = 8
MAX_LOG_DOMAIN = 28  # indices within the kernels have 32 bits


class Upload(StrEnum):
    PAGEABLE = "pageable"
    PINNED = "pinned"
    OVERLAPPED = "overlapped"


class Lock(StrEnum):
    NARROW = "narrow"
    WHOLE = "whole"


class BG2(StrEnum):
    SPLIT = "split"
    JOINED = "joined"


class SrsPlace(StrEnum):
    STREAMED = "streamed"
    PREFETCHED = "prefetched"  # streamed while the NTTs and the H MSM compute
    RESIDENT = "resident"
    PRECOMPUTED = "precomputed"  # resident, with multiples of H if they fit; what does not fit is prefetched


class Synthesis(StrEnum):
    LOOKUP = "lookup"
    EVALUATED = "evaluated"


class DeviceKind(StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


class Recorder(StrEnum):
    AUTO = "auto"
    CUPTI = "cupti"
    EVENTS = "events"
    NONE = "none"


class Scenario(StrEnum):
    PINNED = "pinned"
    PAGEABLE = "pageable"
    BARRIER = "barrier"
    CPU_MSM = "cpu-msm"
    STARVED = "starved"
    TUNED = "tuned"


@dataclass(frozen=True)
class Settings:
    """By default the lock, b_g2, the SRS and the upload are as in cuzk's release."""

    upload: Upload = Upload.PINNED
    lock: Lock = Lock.NARROW
    b_g2: BG2 = BG2.SPLIT
    srs: SrsPlace = SrsPlace.STREAMED
    resident_limit_mib: int | None = None
    memory_limit_mib: int | None = None
    pack_threads: int = 0
    synthesis: Synthesis = Synthesis.LOOKUP
    gpu_workers: int = 2
    synthesis_workers: int = 4
    prep_threads: int = 1
    b_g2_threads: int = 0  # 0 is one for each core
    contention_threads: int = 0

    def __post_init__(self) -> None:
        if self.upload is Upload.OVERLAPPED and self.lock is Lock.WHOLE:
            raise GapscopeError(
                "an overlapped upload runs outside the lock, which --lock whole forbids. "
                "Use --lock narrow or --upload pinned."
            )
        if self.resident_limit_mib is not None and self.srs is SrsPlace.STREAMED:
            raise GapscopeError("--resident-limit-mib limits a resident SRS. Add --srs resident.")

    def changed(self, **switches: object) -> "Settings":
        """A copy with every switch that is not None applied."""
        given = {name: value for name, value in switches.items() if value is not None}
        return replace(self, **given)  # type: ignore[arg-type]


PRESETS = {
    Scenario.PINNED: Settings(),
    Scenario.PAGEABLE: Settings(upload=Upload.PAGEABLE),
    Scenario.BARRIER: Settings(gpu_workers=1, contention_threads=12),
    Scenario.CPU_MSM: Settings(lock=Lock.WHOLE, b_g2=BG2.JOINED, gpu_workers=1, b_g2_threads=2),
    Scenario.STARVED: Settings(synthesis=Synthesis.EVALUATED, synthesis_workers=1),
    Scenario.TUNED: Settings(
        upload=Upload.OVERLAPPED,
        srs=SrsPlace.PRECOMPUTED,
        gpu_workers=3,
        synthesis_workers=5,
        prep_threads=4,
        pack_threads=6,
    ),
}
