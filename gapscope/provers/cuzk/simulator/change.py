"""A change to the pipeline, as the command line asks for it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace

from gapscope.core.errors import GapscopeError

MAX_WORKERS = 256
MAX_FACTOR = 1000.0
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
    "handoff": ("tracker", "enter", "pre_lock", "rejoin"),
}
_LOGGED_NAMES = {"synth": "synthesis", "prep_msm": "prep", "b_g2_msm": "b_g2", "msm_invoke": "h_msm"}
_WAITS = {"barrier": "prep", "barrier_wait": "prep", "lock_wait": "h_msm", "mutex_wait": "h_msm"}


@dataclass(frozen=True)
class Change:
    """Each field is named after its flag. False, None and () leave things as the log has them."""

    pinned: bool = False
    narrow_lock: bool = False
    split_finalize: bool = False
    gpu_workers: int | None = None
    synthesis_workers: int | None = None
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
        slowest, fastest = _H2D_GBPS_RANGE
        if self.h2d_gbps is not None and not slowest <= self.h2d_gbps <= fastest:
            raise GapscopeError(
                f"--h2d-gbps {self.h2d_gbps:g} is no link's rate. Give GB/s, from {slowest:g} to "
                f"{fastest:g}: PCIe x16 reaches about 12 in generation 3, 25 in 4 and 50 in 5."
            )

    def __bool__(self) -> bool:
        return any(self.parts())

    def __or__(self, other: "Change") -> "Change":
        return replace(self, **{name: getattr(other, name) for name in other.parts()})

    def parts(self) -> Iterator[str]:
        """The names of the fields that ask for something."""
        return (field.name for field in fields(self) if getattr(self, field.name))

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
