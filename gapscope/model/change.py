"""A change to the pipeline, as the command line asks for it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from gapscope.util.errors import GapscopeError

MAX_WORKERS = 256
MAX_FACTOR = 1000.0
_MAX_CORES = 4096
_MAX_BUDGET_GIB = 100_000
_H2D_GBPS_RANGE = (0.1, 1000.0)

# What --faster accepts, and the steps of the replay that each name covers.
PHASE_STEPS = {
    **{
        name: (name,)
        for name in (
            "synthesis",
            "prep",
            "lock_setup",
            "upload_ntt",
            "h_msm",
            "batch_add",
            "tail_msm",
        )
    },
    "b_g2": ("b_g2", "b_g2_rest"),
    "ntt_msm_h": ("upload_ntt", "h_msm"),
    "handoff": ("tracker", "finalize", "enter", "pre_lock", "rejoin"),
}
_LOGGED_NAMES = {"synth": "synthesis", "prep_msm": "prep", "b_g2_msm": "b_g2", "msm_invoke": "h_msm"}
_WAITS = {"barrier": "prep", "barrier_wait": "prep", "lock_wait": "h_msm", "mutex_wait": "h_msm"}


@dataclass(frozen=True)
class Change:
    """Each field is named after its flag. False, None and () leave things as the log has them."""

    upgrade: bool = False
    pinned: bool = False
    narrow_lock: bool = False
    split_finalize: bool = False
    gpu_workers: int | None = None
    synthesis_workers: int | None = None
    memory_budget_gib: float | None = None
    gpu_queue_depth: int | None = None
    keep_queued: bool = False
    cores: int | None = None
    gpus: int | None = None
    resident_srs: bool = False
    prefetch_srs: bool = False
    h2d_gbps: float | None = None
    faster: tuple[tuple[str, float], ...] = ()

    def __post_init__(self) -> None:
        for name in ("gpu_workers", "synthesis_workers", "gpus"):
            count = getattr(self, name)
            if count is not None and not 1 <= count <= MAX_WORKERS:
                raise GapscopeError(f"--{_dashed(name)} {count} cannot run. Give 1 to {MAX_WORKERS}.")
        if self.cores is not None and not 1 <= self.cores <= _MAX_CORES:
            raise GapscopeError(f"--cores {self.cores} is no host's. Give 1 to {_MAX_CORES}.")
        if self.gpu_queue_depth is not None and not 0 <= self.gpu_queue_depth <= MAX_WORKERS:
            raise GapscopeError(
                f"--gpu-queue-depth {self.gpu_queue_depth} cannot run. Give 1 to {MAX_WORKERS}, or 0 to "
                "turn the pacer off."
            )
        if self.memory_budget_gib is not None and not 1 <= self.memory_budget_gib <= _MAX_BUDGET_GIB:
            raise GapscopeError(
                f"--memory-budget-gib {self.memory_budget_gib:g} is no budget. Give GiB, from 1 to "
                f"{_MAX_BUDGET_GIB:,}."
            )
        slowest, fastest = _H2D_GBPS_RANGE
        if self.h2d_gbps is not None and not slowest <= self.h2d_gbps <= fastest:
            raise GapscopeError(
                f"--h2d-gbps {self.h2d_gbps:g} is no link's rate. Give GB/s, from {slowest:g} to "
                f"{fastest:g}: PCIe x16 reaches about 13 in generation 3, 25 in 4 and 50 in 5."
            )

    def __bool__(self) -> bool:
        return any(self.parts())

    def __or__(self, other: "Change") -> "Change":
        return replace(self, **{name: getattr(other, name) for name in other.parts()})

    def parts(self) -> Iterator[str]:
        """The names of the fields that ask for something."""
        return (name for name, value in vars(self).items() if value is not False and value not in (None, ()))

    @property
    def alters_supply(self) -> bool:
        """Whether it can change how many syntheses start at once."""
        return bool(self.synthesis_workers or self.memory_budget_gib) or self.gpu_queue_depth is not None

    @property
    def rests_on_estimates(self) -> bool:
        """Whether it changes a part of a phase that no line times."""
        return bool(self.upgrade or self.pinned or self.resident_srs or self.prefetch_srs or self.h2d_gbps)

    def only(self, part: str) -> "Change":
        return Change(**{part: getattr(self, part)})

    def without(self, part: str) -> "Change":
        return replace(self, **{part: getattr(Change, part)})

    @property
    def id(self) -> str:
        return "+".join(map(_dashed, self.parts()))

    @property
    def flags(self) -> str:
        words = []
        for name in self.parts():
            value = getattr(self, name)
            if name == "faster":
                words += [f"--faster {phase}={factor:g}" for phase, factor in self.faster]
            else:
                words.append(f"--{_dashed(name)}" + ("" if value is True else f" {value:g}"))
        return " ".join(words)


def parse_speedups(texts: Iterable[str]) -> tuple[tuple[str, float], ...]:
    """`prep=2` makes prep twice as fast. A phase may be named as the log does: `prep_msm_ms=2`."""
    speedups: dict[str, float] = {}
    for text in texts:
        given, _, number = text.partition("=")
        phase = given.strip().lower().replace("-", "_").removesuffix("_ms")
        phase = _LOGGED_NAMES.get(phase, phase)
        if phase in _WAITS:
            raise GapscopeError(
                f"--faster {text}: {given} is a wait, not work, so the replay works out its length. "
                f"Speed up what is waited for, such as --faster {_WAITS[phase]}=2."
            )
        if phase not in PHASE_STEPS:
            raise GapscopeError(f"--faster {text}: no such phase. Name one of {', '.join(PHASE_STEPS)}.")
        try:
            factor = float(number.strip().removesuffix("x"))
        except ValueError:
            factor = math.nan
        if not 1 / MAX_FACTOR <= factor <= MAX_FACTOR:
            raise GapscopeError(
                f"--faster {text}: give a factor from {1 / MAX_FACTOR:g} to {MAX_FACTOR:g}, as in "
                f"{phase}=2 for twice as fast or {phase}=0.5 for half."
            )
        if phase in speedups:
            raise GapscopeError(f"--faster names {phase} twice. Give each phase one factor.")
        speedups[phase] = factor
    return tuple(speedups.items())


def _dashed(name: str) -> str:
    return name.replace("_", "-")
