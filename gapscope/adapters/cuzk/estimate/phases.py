"""calls -> spans: each call cut into consecutive phases, and the model fitted to them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.estimate import kernels as model
from gapscope.adapters.cuzk.estimate.floors import Floors, assume_pinning, checked_card, find_floors
from gapscope.adapters.cuzk.estimate.hardware import Hardware
from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.adapters.cuzk.estimate.slowdown import find_slowdown
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.adapters.cuzk.stitch.circuits import rows_by_kind
from gapscope.model.estimate import DeviceTime
from gapscope.model.run import Span
from gapscope.model.vocabulary import DEVICE_CAUSES
from gapscope.util.arrays import Columns, Floats, Indices, Mask, first_known, floats, or_zero, take, unknown
from gapscope.util.intervals import Intervals

SPLIT_PHASES = ("upload_ntt", "h_msm", "batch_add", "tail_msm")
_PHASE_CAUSES = {"barrier": "barrier_wait", "unknown": "unattributed"}  # the others' rest is host work
_MODEL_INPUTS = (
    *("circuits", "constraints", "pinned", "ntt_msm_h_ms", "msm_invoke_ms", "ntt_kernels_ms"),
    *("coset_intt_sync_ms", "batch_add_ms", "tail_msm_ms"),
)


@dataclass(frozen=True)
class Group:
    """The calls of one circuit on one GPU, and what the model makes of them."""

    gpu: int | None  # None in a replay, where any GPU may take any call
    proof_kind: str | None
    rows: Indices
    inputs: Columns
    hardware: Hardware
    floors: Floors

    def kernels(self, parameters: Parameters | None = None) -> model.Kernels:
        return model.find_kernels(self.floors, self.hardware, parameters or self.hardware.parameters)

    def split(self, durations_ms: Columns, parameters: Parameters) -> dict[str, model.Split]:
        return model.split_phases(self.inputs, durations_ms, self.kernels(parameters), parameters)

    def busy_ms(self, phase: str, split: model.Split) -> Floats:
        """As nvidia-smi counts it: of pageable a/b/c, only the time that pinned ones would take."""
        on_link_ms = self.floors.pinned_vectors_ms * self.inputs["circuits"] if phase == "upload_ntt" else 0
        pageable_ms = np.minimum(split.h2d_vectors, on_link_ms)
        vectors_ms = np.where(self.inputs["pinned"] == 1, split.h2d_vectors, pageable_ms)
        return np.asarray(split.compute + split.h2d_points + vectors_ms)

    def only(self, kept: Indices | Mask | slice) -> "Group":
        return replace(self, rows=self.rows[kept], inputs={name: v[kept] for name, v in self.inputs.items()})


@dataclass(frozen=True)
class Phases:
    """`start` and `end` give each locked phase's place for every call; NaN for a call with no lock."""

    groups: list[Group]
    start: Columns
    end: Columns
    with_ranges: bool = True

    def duration_ms(self, phase: str) -> Floats:
        return self.end[phase] - self.start[phase]

    def estimate(self, gpu: int, corner: int | None = None) -> DeviceTime:
        count = len(self.start["lock_rest"])
        # Reading a cause that a phase lacks gives zeros.
        device_ms = {phase: defaultdict[str, Floats](lambda: np.zeros(count)) for phase in SPLIT_PHASES}
        for group in self._groups_on(gpu):
            assumed = (
                group.hardware.parameters if corner is None else group.hardware.extreme_parameters()[corner]
            )
            for phase, split in self._split(group, assumed).items():
                for cause, values_ms in zip(DEVICE_CAUSES, split, strict=True):
                    if not values_ms.any():
                        continue
                    if len(group.rows) == count:  # memory: no copy
                        device_ms[phase][cause] = values_ms
                    else:
                        device_ms[phase][cause][group.rows] = values_ms
        return device_ms

    def extremes(self, gpu: int) -> Iterator[DeviceTime]:
        for group in self._groups_on(gpu)[:1] if self.with_ranges else ():
            yield from (self.estimate(gpu, n) for n in range(len(group.hardware.extreme_parameters())))

    def busy(self, gpu: int) -> Columns:
        busy_ms = {phase: np.zeros(len(self.start[phase])) for phase in SPLIT_PHASES}
        for group in self._groups_on(gpu):
            for phase, split in self._split(group, group.hardware.parameters).items():
                busy_ms[phase][group.rows] = group.busy_ms(phase, split)
        return busy_ms

    def _split(self, group: Group, assumed: Parameters) -> dict[str, model.Split]:
        return group.split({p: or_zero(self.duration_ms(p)[group.rows]) for p in SPLIT_PHASES}, assumed)

    def _groups_on(self, gpu: int) -> list[Group]:
        return [group for group in self.groups if group.gpu in (gpu, None)]

    def upload_times_ms(self) -> Floats:
        """How long each call's a/b/c took to cross: its phase, less the NTTs that follow the last vector."""
        times_ms = unknown(len(self.start["upload_ntt"]))
        for group in self.groups:
            if group.hardware.uploads_under_lock:
                last_ntts_ms = (
                    group.hardware.parameters.last_ntts_share * group.kernels().ntt * group.inputs["circuits"]
                )
                times_ms[group.rows] = self.duration_ms("upload_ntt")[group.rows] - last_ntts_ms
        return np.where(times_ms > 0, times_ms, np.nan)


def locked_spans(start: Columns, end: Columns, b_g2_end_ms: Floats | None) -> list[Span]:
    """`b_g2_end_ms` is given where the lock is kept until b_g2 ends."""
    spans = [Span(name, start[name], end[name], _PHASE_CAUSES.get(name, "lock_overhead")) for name in start]
    if b_g2_end_ms is not None:
        rest = spans.pop()
        joined_ms = np.clip(first_known(b_g2_end_ms, rest.end_ms), rest.start_ms, rest.end_ms)
        spans += [rest._replace(end_ms=joined_ms, cause="cpu_msm"), rest._replace(start_ms=joined_ms)]
    return spans


def cut_phases(stitched: StitchedRun, hardware_of: Callable[[int], Hardware]) -> Phases:
    def column(name: str) -> Floats:
        return floats(stitched.calls, name)

    groups = list(_groups(stitched, hardware_of))
    estimated_msm_ms = unknown(len(stitched.calls))
    for group in groups:
        parameters = group.hardware.parameters
        estimated_msm_ms[group.rows] = model.h_msm_phase_ms(
            group.inputs, group.floors, group.kernels(), parameters
        )

    timed_ntt_ms = column("ntt_kernels_ms") + column("coset_intt_sync_ms")
    timed_msm_ms = or_zero(column("msm_init_ms")) + column("msm_invoke_ms") + or_zero(column("msm_dtor_ms"))
    whole_ms = first_known(
        column("ntt_msm_h_ms"), or_zero(column("d_b_alloc_ms")) + timed_ntt_ms + timed_msm_ms
    )
    msm_ms = np.minimum(first_known(timed_msm_ms, estimated_msm_ms), whole_ms)
    ntt_ms = np.fmin(timed_ntt_ms, whole_ms - msm_ms)
    lock_ms, unlock_ms, phases_start_ms = (
        column(f"{name}_at_ms") for name in ("lock", "unlock", "phases_start")
    )
    durations = {
        "lock_setup": phases_start_ms - lock_ms + or_zero(whole_ms - msm_ms - ntt_ms),
        "upload_ntt": ntt_ms,
        "h_msm": msm_ms,
        "barrier": column("barrier_wait_ms"),
        "batch_add": column("batch_add_ms"),
        "tail_msm": column("tail_msm_ms"),
    }
    incomplete = np.isnan(whole_ms + durations["batch_add"] + durations["tail_msm"])
    accounted_ms = sum(or_zero(duration_ms) for duration_ms in durations.values())
    durations["unknown"] = np.where(
        incomplete, np.maximum(column("phases_end_at_ms") - lock_ms - accounted_ms, 0), 0
    )

    start: Columns = {}
    end: Columns = {}
    cursor_ms = lock_ms
    for phase, duration_ms in durations.items():
        start[phase] = cursor_ms
        end[phase] = cursor_ms = np.minimum(cursor_ms + or_zero(duration_ms), unlock_ms)
    start["lock_rest"], end["lock_rest"] = cursor_ms, unlock_ms
    _move_unknown_to_front(start, end, np.isnan(whole_ms))
    return Phases(groups, start, end)


def _move_unknown_to_front(start: Columns, end: Columns, front: np.ndarray) -> None:
    """Where the missing line is ntt_msm_h, the unknown time comes before the phases that were logged."""
    if not front.any():
        return
    unknown_ms = np.where(front, end["unknown"] - start["unknown"], 0)
    start["unknown"] = np.where(front, end["lock_setup"], start["unknown"])
    end["unknown"] = np.where(front, end["lock_setup"] + unknown_ms, end["unknown"])
    for phase in ("barrier", "batch_add", "tail_msm"):
        start[phase], end[phase] = start[phase] + unknown_ms, end[phase] + unknown_ms


def _groups(stitched: StitchedRun, hardware_of: Callable[[int], Hardware]) -> Iterator[Group]:
    calls = stitched.calls
    inputs = {name: floats(calls, name) for name in _MODEL_INPUTS}
    gpus = floats(calls, "gpu")
    inputs["b_g2_overlap"] = _tail_share_beside_b_g2(calls, gpus)
    for kind, of_kind in rows_by_kind(calls["proof_kind"]).items():
        for gpu in np.unique(gpus[of_kind]):
            rows = np.flatnonzero(of_kind & (gpus == gpu))
            own = {name: take(values, rows) for name, values in inputs.items()}
            hardware = hardware_of(int(gpu))
            if np.isnan(own["pinned"]).any():
                own["pinned"] = assume_pinning(own, hardware)
            floors = find_floors(own, hardware)
            group = Group(int(gpu), kind, rows, own, checked_card(floors, hardware), floors)
            own["slowdown"] = find_slowdown(own, group.floors, group.kernels(), hardware.parameters)
            yield group


def _tail_share_beside_b_g2(calls: pl.DataFrame, gpus: Floats) -> Floats:
    """Only a GPU's own b_g2s keep step with its tails. Another's come and go, so a floor avoids them."""
    b_g2_start_ms, b_g2_end_ms, end_ms = (
        floats(calls, f"{n}_at_ms") for n in ("prep_end", "b_g2_end", "phases_end")
    )
    tail_ms = floats(calls, "tail_msm_ms")
    beside_ms = np.zeros(len(calls))
    for gpu in np.unique(gpus):
        own = gpus == gpu
        b_g2 = Intervals.covering(b_g2_start_ms[own], b_g2_end_ms[own])
        beside_ms[own] = b_g2.overlap(end_ms[own] - tail_ms[own], end_ms[own])
    return beside_ms / np.maximum(tail_ms, 1)
