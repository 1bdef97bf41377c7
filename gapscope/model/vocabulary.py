"""The names that a prover gives its causes and phases, and what to call them in front of a reader."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import polars as pl


class Term(NamedTuple):
    label: str
    meaning: str


# In order of precedence: an instant gets the first that applies. A prover may word them its own way.
CAUSES = {
    "unattributed": Term("unknown", "Lines are missing or not understood, so the cause is unknown."),
    "compute": Term("computing", "A kernel or a memset runs on the GPU."),
    "h2d_vectors": Term(
        "uploading a/b/c", "The GPU waits for a partition's a, b and c vectors to cross PCIe."
    ),
    "h2d_points": Term(
        "uploading SRS points", "The GPU waits for SRS points or tail MSM inputs to cross PCIe."
    ),
    "barrier_wait": Term("waiting for CPU prep", "The lock holder waits for its CPU scan of the witness."),
    "cpu_msm": Term(
        "waiting for a CPU MSM", "A worker waits for an MSM on the CPU while the GPU could work."
    ),
    "lock_overhead": Term(
        "host work under the lock", "The lock is held for allocation, syncs, downloads or CPU bucket sums."
    ),
    "handoff": Term("hand-off", "The lock is free, and a partition is queued or on its way to it."),
    "starved": Term(
        "starved", "Nothing is queued, though an accepted job has partitions still to synthesise."
    ),
    "no_work": Term("no work", "No accepted job has anything left for the GPU."),
}
# Takes the place of the estimated causes, for a prover whose log cannot divide the time under the lock.
LOCKED_WORK = {
    "locked_work": Term(
        "held by a proof",
        "A proof holds the GPU. The log cannot tell its kernels from its CPU work and waits; those in a "
        "recording count as computing instead.",
    )
}
DEVICE_CAUSES = ("compute", "h2d_vectors", "h2d_points")  # what a GPU activity file records
COPY_CAUSES = ("upload", "download", "device_copy")  # what it records of a program that has no log
ESTIMATED_CAUSES = (*DEVICE_CAUSES, "lock_overhead")
LOCKED_CAUSES = (*ESTIMATED_CAUSES, "barrier_wait", "cpu_msm")  # what can take time under the lock


def is_lost(cause: str) -> bool:
    """Time is lost when the GPU is known not to compute."""
    return cause not in ("compute", "locked_work", "unattributed")


class Phase(NamedTuple):
    label: str
    meaning: str
    colour: str  # in the palette: that of the cause that fills it, or that it becomes when the GPU waits
    # The phases of a call follow one another and sum to its gpu_ms. The others are never added to them.
    place: Literal["before", "call", "beside"] = "call"
    timings: tuple[str, ...] = ()  # logged durations that give it; with none of them it is blank, not 0
    host_work: str = ""  # what the CPU does in it under the lock
    has_kernels: bool = False
    is_rare: bool = False  # shown only where it takes time
    estimated_if: str | None = None  # the breakdown's column that marks its length as an estimate


class NewColumn(NamedTuple):
    """A column of the calls from a field or an event that gapscope does not know."""

    logged_name: str
    label: str
    origin: str  # its line, and where that stands among the known ones
    unit: str | None
    meaning: str | None = None  # this and the cause come from a user's grammar
    cause: str | None = None
    ms_each: float | None = None  # of its unit, if it is a duration
    is_locked: bool = False  # printed under the lock
    is_phase: bool = False  # it takes time there that no known phase does
    is_moment: bool = False  # on the run's clock


@dataclass(frozen=True, eq=False)
class Vocabulary:
    causes: Mapping[str, Term] = field(default_factory=lambda: CAUSES)
    phases: Mapping[str, Phase] = field(default_factory=dict)
    reasons: Mapping[str, str] = field(default_factory=dict)  # what can starve a GPU, and its label
    timings: Mapping[str, str | None] = field(default_factory=dict)  # logged durations, and their phases
    part_of: Mapping[str, str] = field(
        default_factory=dict
    )  # logged durations, and the totals that hold them
    lock_total: str | None = None  # the one of those totals that is the time under the lock
    new_columns: Mapping[str, NewColumn] = field(default_factory=dict)
    partition_keys: tuple[str, ...] = ()  # the logged columns that the JSON gives for each call
    device_causes: tuple[str, ...] = DEVICE_CAUSES  # each has a column in the stretches
    upload_phase: str | None = None  # the one in which a/b/c cross
    kernel_phase: str | None = None  # the one that is nearly all kernels, and so shows a slower card
    link_phase: str | None = None  # the one that mostly waits for PCIe, and so shows a slower link
    busy_source: str = "The log"  # what makes the GPU look busy whenever a call is in flight
    glossary: str = ""  # a few words for a newcomer, on the names that a verdict cannot do without
    why_estimated: str = ""  # a sentence on the phases with `estimated_if`
    call_noun: tuple[str, str] = ("call", "calls")
    row_noun: tuple[str, str] = ("partition", "partitions")  # a call, as a row of a table
    call_total: str = "gpu_ms"  # the name of a call's whole time
    gap_meaning: str = "nobody holds the GPU's lock, or the holder waits for its CPU prep"
    phase_advice: str = (
        "A circuit's kernels take the same time on every call. A phase that swings is waiting for something "
        "else: PCIe, the CPU or memory."
    )

    def placed(self, place: str) -> dict[str, Phase]:
        return {name: phase for name, phase in self.phases.items() if phase.place == place}

    @cached_property
    def cause_order(self) -> tuple[str, ...]:
        """For bars and charts: work first, so that what is lost lies together."""
        return tuple(sorted(self.causes, key=lambda cause: cause == "unattributed"))

    @cached_property
    def types(self) -> dict[str, pl.Enum]:
        """Of the columns `cause`, `phase` and `reason`."""
        names = {"cause": self.causes, "phase": self.phases, "reason": self.reasons}
        return {column: pl.Enum(list(values)) for column, values in names.items()}
