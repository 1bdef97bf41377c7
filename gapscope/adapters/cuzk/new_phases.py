"""Make room under the lock for the time that no known line explains, and for a user's own phases."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gapscope.adapters.cuzk.estimate.phases import Phases
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.adapters.cuzk.stitch.renamed import alias_notes, renamed_fields
from gapscope.adapters.cuzk.stitch.sections import ROUNDING_MS
from gapscope.model.estimate import DeviceTime
from gapscope.model.vocabulary import DEVICE_CAUSES, Phase, Vocabulary
from gapscope.util.arrays import Columns, or_zero

# A timer is printed at its end, so its phase precedes that of the known line which follows it.
_PHASE_OF_LINE = {
    **dict.fromkeys(("lock_taken", "prestage_setup"), "lock_setup"),
    **dict.fromkeys(("ntt_h", "ntt_msm_h"), "upload_ntt"),
    **{"barrier_wait": "barrier", "batch_add": "batch_add", "tail_msm": "tail_msm"},
}


def phase_name(column: str) -> str:
    return column.removesuffix("_ms")


def phase_edges(stitched: StitchedRun, phases: Phases) -> tuple[Columns, Columns]:
    """When each phase under the lock starts and ends, in their order."""
    start, end, unexplained = dict(phases.start), dict(phases.end), stitched.unexplained
    if unexplained.ms.any():
        start["lock_rest"] = np.minimum(start["lock_rest"] + unexplained.ms, end["lock_rest"])
        end["unknown"] = end["unknown"] + (start["lock_rest"] - phases.start["lock_rest"])
    if not unexplained.matching and not unexplained.phases_ms:
        return start, end

    durations = {phase: end[phase] - start[phase] for phase in start}
    for column, each_ms in unexplained.phases_ms.items():
        wanted_ms, durations[phase_name(column)] = or_zero(each_ms), np.zeros(len(each_ms))
        for donor in ("unknown", "lock_rest"):
            given_ms = np.clip(wanted_ms - durations[phase_name(column)], 0, durations[donor])
            durations[donor] = durations[donor] - given_ms
            durations[phase_name(column)] += given_ms
    rounding_ms = np.where(durations["unknown"] <= ROUNDING_MS, durations["unknown"], 0)
    durations["unknown"], durations["lock_rest"] = (
        durations["unknown"] - rounding_ms,
        durations["lock_rest"] + rounding_ms,
    )
    cursor_ms, start, end = start["lock_setup"], {}, {}
    for phase in _in_order(stitched, list(phases.start)):
        start[phase] = cursor_ms
        end[phase] = cursor_ms = cursor_ms + durations[phase]
    return start, end


def _in_order(stitched: StitchedRun, known_phases: list[str]) -> list[str]:
    def following(column: str) -> str:
        return _PHASE_OF_LINE.get(stitched.new.printed_before[column], "lock_rest")

    order, unexplained = list(known_phases), stitched.unexplained
    for column in unexplained.matching[:1]:
        order.remove("unknown")
        order.insert(order.index(following(column)), "unknown")
    for column in unexplained.phases_ms:
        order.insert(order.index(following(column)), phase_name(column))
    return order


def field_notes(stitched: StitchedRun) -> list[str]:
    """A field that looks renamed needs an alias, not a cause."""
    matching = [stitched.new.about[name].logged_name for name in stitched.unexplained.matching]
    aliases = renamed_fields(stitched.log, matching)
    is_renamed = bool(matching) and aliases.keys() >= set(matching)
    return [
        *alias_notes(stitched.log, aliases),
        *([] if is_renamed else stitched.unexplained.notes),
        *stitched.new.notes,
    ]


def own_causes(stitched: StitchedRun) -> dict[str, str]:
    """The cause that the user's grammar gives each of its phases."""
    return {phase_name(name): str(stitched.new.about[name].cause) for name in stitched.unexplained.phases_ms}


def with_new_fields(vocabulary: Vocabulary, stitched: StitchedRun) -> Vocabulary:
    about = stitched.new.about
    if not about:
        return vocabulary
    own = {
        phase_name(name): Phase(
            about[name].label,
            about[name].meaning or f"The time logged as {name}.",
            str(about[name].cause),
            timings=(name,),
            host_work=about[name].label,
            has_kernels=about[name].cause in DEVICE_CAUSES,
        )
        for name in stitched.unexplained.phases_ms
    }
    names = list(vocabulary.phases)
    locked = names[names.index("lock_setup") : names.index("lock_rest") + 1]
    first = names.index("lock_setup")
    names[first : first + len(locked)] = _in_order(stitched, locked)
    timings = {
        name: phase_name(name) if phase_name(name) in own else None
        for name, each in about.items()
        if each.ms_each == 1
    }
    apart = {*stitched.unexplained.matching, *stitched.unexplained.phases_ms}
    return replace(
        vocabulary,
        phases={name: own.get(name) or vocabulary.phases[name] for name in names},
        timings={**vocabulary.timings, **timings},
        partition_keys=(*vocabulary.partition_keys, *about),
        new_columns={name: each._replace(is_phase=name in apart) for name, each in about.items()},
    )


@dataclass(frozen=True)
class WithOwnPhases:
    """The model, and the phases that the user's grammar gives wholly to kernels or to an upload."""

    model: Phases
    own: DeviceTime

    def estimate(self, gpu: int) -> DeviceTime:
        return {**self.model.estimate(gpu), **self.own}

    def busy(self, gpu: int) -> Columns:
        own_ms = {phase: ms for phase, by_cause in self.own.items() for ms in by_cause.values()}
        return self.model.busy(gpu) | own_ms

    def extremes(self, gpu: int) -> Iterator[DeviceTime]:
        return ({**corner, **self.own} for corner in self.model.extremes(gpu))
