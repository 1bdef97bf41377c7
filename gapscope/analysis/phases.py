"""calls -> spans: each call cut into consecutive phases, and the model fitted to them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from gapscope.analysis import model
from gapscope.analysis.hardware import Hardware, Parameters, central_parameters
from gapscope.analysis.vocabulary import PHASE, PHASES
from gapscope.core.arrays import Columns, Floats, Indices, first_known, floats, or_zero, unknown
from gapscope.core.intervals import Intervals
from gapscope.stitch import Run
from gapscope.stitch.circuits import rows_by_kind

SPLIT_PHASES = ("upload_ntt", "h_msm", "batch_add", "tail_msm")
LOCKED_PHASES = tuple(PHASES)[2:-1]
_MODEL_INPUTS = (
    *(
        "circuits",
        "constraints",
        "pinned",
        "ntt_msm_h_ms",
        "msm_invoke_ms",
        "ntt_kernels_ms",
        "coset_intt_sync_ms",
    ),
    *("batch_add_ms", "tail_msm_ms"),
)
BREAKDOWN = pl.Schema(
    {
        "call": pl.UInt32(),
        **{f"{phase}_ms": pl.Int32() for phase in PHASES},
        "h_msm_is_estimated": pl.Boolean(),  # no CUZK_NTT_H line divides it from the upload and NTT
    }
)
SPANS = pl.Schema(
    {
        "call": pl.UInt32(),
        "gpu": pl.Int32(),
        "worker": pl.Int32(),
        "phase": PHASE,
        "start_at_ms": pl.Float64(),
        "end_at_ms": pl.Float64(),
    }
)


@dataclass(frozen=True)
class Group:
    """The calls of one circuit on one GPU, and what the model makes of them."""

    gpu: int
    proof_kind: str | None
    rows: Indices
    inputs: Columns
    hardware: Hardware
    floors: model.Floors

    def kernels(self, parameters: Parameters | None = None) -> model.Kernels:
        return model.find_kernels(self.floors, self.hardware, parameters or central_parameters(self.hardware))


@dataclass(frozen=True)
class Phases:
    """`start` and `end` give each locked phase's place for every call; NaN for a call with no lock."""

    groups: list[Group]
    start: Columns
    end: Columns
    hardware: Callable[[int], Hardware]

    def duration_ms(self, phase: str) -> Floats:
        return self.end[phase] - self.start[phase]

    def split(self, group: Group, parameters: Parameters) -> dict[str, model.Split]:
        durations = {name: or_zero(self.duration_ms(name)[group.rows]) for name in SPLIT_PHASES}
        return model.split_phases(group.inputs, durations, group.kernels(parameters), parameters)


def cut_phases(run: Run, hardware_of: Callable[[int], Hardware]) -> Phases:
    def column(name: str) -> Floats:
        return floats(run.calls, name)

    groups = list(_groups(run, hardware_of))
    estimated_msm_ms = unknown(len(run.calls))
    for group in groups:
        parameters = central_parameters(group.hardware)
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
    return Phases(groups, start, end, hardware_of)


def _move_unknown_to_front(start: Columns, end: Columns, front: np.ndarray) -> None:
    """Where the missing line is ntt_msm_h, the unknown stretch comes before the phases that were logged."""
    if not front.any():
        return
    unknown_ms = np.where(front, end["unknown"] - start["unknown"], 0)
    start["unknown"] = np.where(front, end["lock_setup"], start["unknown"])
    end["unknown"] = np.where(front, end["lock_setup"] + unknown_ms, end["unknown"])
    for phase in ("barrier", "batch_add", "tail_msm"):
        start[phase], end[phase] = start[phase] + unknown_ms, end[phase] + unknown_ms


def _groups(run: Run, hardware_of: Callable[[int], Hardware]) -> Iterator[Group]:
    calls = run.calls
    inputs = {name: floats(calls, name) for name in _MODEL_INPUTS}
    gpus = floats(calls, "gpu")
    inputs["b_g2_overlap"] = _tail_share_beside_b_g2(calls, gpus)
    for kind, of_kind in rows_by_kind(calls["proof_kind"]).items():
        for gpu in np.unique(gpus[of_kind]):
            rows = np.flatnonzero(of_kind & (gpus == gpu))
            own = {name: values[rows] for name, values in inputs.items()}
            hardware = hardware_of(int(gpu))
            parameters = central_parameters(hardware)
            if np.isnan(own["pinned"]).any():
                own["pinned"] = model.assume_pinning(
                    own, model.find_floors(own, hardware, parameters), hardware, parameters
                )
            yield Group(int(gpu), kind, rows, own, hardware, model.find_floors(own, hardware, parameters))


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


def breakdown_table(run: Run, phases: Phases) -> pl.DataFrame:
    """Whole milliseconds per phase. They sum to gpu_ms wherever that is logged."""
    calls = run.calls
    gpu_ms, start_ms, lock_ms = (floats(calls, name) for name in ("gpu_ms", "start_at_ms", "lock_at_ms"))
    request_ms = floats(calls, "lock_request_at_ms")
    wait_ms = first_known(floats(calls, "mutex_wait_ms"), np.round(lock_ms - request_ms))
    durations = {
        "before_lock": first_known(
            np.maximum(np.floor(lock_ms - start_ms - wait_ms), 0), floats(calls, "pre_lock_cpu_ms")
        ),
        "lock_wait": wait_ms,
        **{phase: np.round(phases.duration_ms(phase)) for phase in LOCKED_PHASES},
    }
    left_ms = gpu_ms
    for phase, duration_ms in durations.items():
        durations[phase] = np.where(duration_ms > left_ms, left_ms, duration_ms)
        left_ms = left_ms - or_zero(durations[phase])
    whole = ~np.isnan(floats(calls, "gpu_total_ms"))
    durations["after_lock"] = np.where(whole, left_ms, np.nan)
    durations["unknown"] = np.where(
        whole | np.isnan(left_ms), durations["unknown"], or_zero(durations["unknown"]) + left_ms
    )
    return pl.DataFrame(
        {
            "call": calls["call"],
            **{f"{phase}_ms": pl.Series(durations[phase], nan_to_null=True) for phase in PHASES},
            "h_msm_is_estimated": calls["msm_invoke_ms"].is_null() & calls["ntt_msm_h_ms"].is_not_null(),
        }
    ).cast(BREAKDOWN, strict=False)


def span_table(run: Run, phases: Phases, rows: Indices) -> pl.DataFrame:
    """The phases of these calls on the run's clock, with synthesis, queue, prep and b_g2 beside them."""
    calls = run.calls[rows]
    between = {
        "synthesis": ("synth_start", "queued"),
        "queue": ("queued", "pickup"),
        "before_lock": ("start", "lock_request"),
        "lock_wait": ("lock_request", "lock"),
        "after_lock": ("unlock", "end"),
        "prep": ("entry", "prep_end"),
        "b_g2": ("prep_end", "b_g2_end"),
    }
    edges = [
        (phase, floats(calls, f"{a}_at_ms"), floats(calls, f"{b}_at_ms")) for phase, (a, b) in between.items()
    ]
    edges += [(phase, phases.start[phase][rows], phases.end[phase][rows]) for phase in LOCKED_PHASES]
    no_lock = np.where(calls["lock_at_ms"].is_null().to_numpy(), 0, np.nan)
    edges.append(("unknown", floats(calls, "start_at_ms") + no_lock, floats(calls, "end_at_ms")))
    return (
        pl.concat(
            calls.select(
                "call",
                "gpu",
                "worker",
                phase=pl.lit(phase, PHASE),
                start_at_ms=pl.Series(start),
                end_at_ms=pl.Series(end),
            ).filter(pl.Series(end > start))
            for phase, start, end in edges
        )
        .sort("call", "start_at_ms", maintain_order=True)
        .select(SPANS.names())
    )
