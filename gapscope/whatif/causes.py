"""A replay's time, divided into causes by the same model and the same rules as a log's."""

from dataclasses import replace

import numpy as np
import polars as pl

from gapscope.analysis import model
from gapscope.analysis.hardware import central_parameters
from gapscope.analysis.idle import Supply, explain_free_time
from gapscope.analysis.vocabulary import CAUSES, DEVICE_CAUSES
from gapscope.core.arrays import Columns, Floats, Mask, first_known, floats, or_zero
from gapscope.core.intervals import Intervals
from gapscope.stitch import Run
from gapscope.whatif.pipeline import Layout
from gapscope.whatif.stretch import Stretch

_PHASE_EDGES = {
    "upload_ntt": ("upload_start", "h_msm_start"),
    "h_msm": ("h_msm_start", "barrier_start"),
    "batch_add": ("batch_add_start", "tail_start"),
    "tail_msm": ("tail_start", "phases_end"),
}
_MOST_GPUS = 2  # GPUs that share a queue fare alike, so a few speak for all
_NEGLIGIBLE_SHARE = 0.05

Replayed = tuple[Stretch, Columns, Mask]  # with its moments, and which of its uploads were pageable


def replayed_causes(run: Run, layout: Layout, replays: list[Replayed]) -> dict[str, float]:
    """Each cause's share of the replayed time."""
    totals = dict.fromkeys(CAUSES, 0.0)
    gpus = range(min(layout.gpus, _MOST_GPUS))
    windows: list[tuple[float, float]] = []
    weights, shifted = [], []
    for stretch, at, pageable in replays:
        # The stretches are laid end to end, so that the idle rules run once for all of them.
        shift_ms = (windows[-1][1] + 1 if windows else 0) - np.nanmin(
            first_known(at["synth_start"], at["queued"])
        )
        at = {name: values + (name != "gpu") * shift_ms for name, values in at.items()}
        windows.append(stretch.window(at))
        weights.append(stretch.weight / stretch.window_ms(stretch.at))
        shifted.append(at | _job_spans(stretch, at))
        for cause, ms in _locked_ms(stretch, layout, at, pageable, at["gpu"] < len(gpus)).items():
            totals[cause] += weights[-1] * ms

    at = {name: np.concatenate([each[name] for each in shifted]) for name in shifted[0]}
    supply, (starts_ms, ends_ms) = Supply(_as_run(run, layout, at)), np.array(windows).T
    for gpu in gpus:
        own = at["gpu"] == gpu
        free = Intervals.covering(starts_ms, ends_ms) - Intervals.covering(at["lock"][own], at["unlock"][own])
        free &= Intervals.between(at["start"][own].min(initial=np.inf), at["end"][own].max(initial=-np.inf))
        for cause, _, idle in explain_free_time(supply, gpu, free):
            totals[cause] += float(idle.overlap(starts_ms, ends_ms) @ weights)
            free -= idle
            if cause == "no_work":  # the rest is starved, and the replay has no lines to say why
                totals["starved"] += float(free.overlap(starts_ms, ends_ms) @ weights)
                break
    whole = sum(totals.values()) or 1.0
    return {cause: ms / whole for cause, ms in totals.items()}


def bottleneck(shares: dict[str, float]) -> str:
    """The largest loss; or the kernels themselves, once no loss matters."""
    largest = max((cause for cause in shares if cause != "compute"), key=lambda cause: shares[cause])
    return largest if shares[largest] >= _NEGLIGIBLE_SHARE else "compute"


def _locked_ms(
    stretch: Stretch, layout: Layout, at: Columns, pageable: Mask, counted: Mask
) -> dict[str, float]:
    start_ms, end_ms = stretch.window(at)

    def inside_ms(start: Floats, end: Floats) -> Floats:
        return np.where(counted, np.maximum(np.minimum(end, end_ms) - np.maximum(start, start_ms), 0), 0)

    totals = dict.fromkeys(DEVICE_CAUSES, 0.0)
    for group in stretch.groups:
        edges = {phase: (at[a][group.rows], at[b][group.rows]) for phase, (a, b) in _PHASE_EDGES.items()}
        durations_ms = {phase: end - start for phase, (start, end) in edges.items()}
        inputs = group.inputs | {"pinned": np.where(pageable[group.rows], 0.0, 1.0)}
        splits = model.split_phases(inputs, durations_ms, group.kernels(), central_parameters(group.hardware))
        for phase, (a, b) in _PHASE_EDGES.items():
            share = inside_ms(at[a], at[b])[group.rows] / np.maximum(durations_ms[phase], 1e-9)
            for cause, values_ms in zip(DEVICE_CAUSES, splits[phase], strict=True):
                totals[cause] += float(or_zero(values_ms) @ share)
    totals["barrier_wait"] = float(inside_ms(at["barrier_start"], at["batch_add_start"]).sum())
    if layout.whole_lock and layout.b_g2_joined:
        totals["cpu_msm"] = float(inside_ms(at["phases_end"], at["b_g2_end"]).sum())
    totals["lock_overhead"] = max(float(inside_ms(at["lock"], at["unlock"]).sum()) - sum(totals.values()), 0)
    return totals


def _job_spans(stretch: Stretch, at: Columns) -> Columns:
    """For each partition, from when it counted as accepted. A job waits as long for its start as it did."""
    began_ms = first_known(at["synth_start"], at["queued"])
    logged_ms = first_known(stretch.at["synth_start"], stretch.at["queued"])
    _, job = np.unique(floats(stretch.calls, "attempt"), return_inverse=True)
    first_ms, logged_first_ms = np.full((2, job.max() + 1), np.inf)
    np.minimum.at(first_ms, job, began_ms)
    np.minimum.at(logged_first_ms, job, logged_ms)
    waited_ms = np.maximum(or_zero(logged_first_ms[job] - stretch.at["accepted"]), 0)
    return {"accepted": np.maximum(first_ms[job] - waited_ms, began_ms.min())}


def _as_run(run: Run, layout: Layout, at: Columns) -> Run:
    """As much of a run as the idle rules read."""
    moments = pl.DataFrame({f"{name}_at_ms": values for name, values in at.items() if name != "gpu"})
    held_ms = pl.col("unlock_at_ms") - pl.col("lock_at_ms")
    no_job = pl.lit(0, pl.UInt32)
    return replace(
        run,
        setup=replace(
            run.setup,
            gpus=tuple(range(layout.gpus)),
            workers_per_gpu=layout.gpu_workers,
            b_g2_joined=layout.b_g2_joined,
        ),
        calls=moments.with_columns(gpu=pl.Series(at["gpu"]), gpu_total_ms=held_ms, mutex_held_ms=held_ms),
        syntheses=moments.select("pickup_at_ms", end_at_ms="queued_at_ms", attempt=no_job),
        jobs=moments.select("accepted_at_ms", synthesised_at_ms="queued_at_ms", attempt=no_job, failed=False),
        end_at_ms=float(at["end"].max()),
        holes_at_ms=(np.empty(0), np.empty(0)),
    )
