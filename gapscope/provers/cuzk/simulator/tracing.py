"""A replay as a Trace, whose time the analysis divides into causes as it does a log's."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from gapscope.analysis import analyse
from gapscope.analysis.window import Window
from gapscope.core.arrays import Columns, Floats, Mask, first_known, floats, or_zero
from gapscope.core.intervals import Intervals
from gapscope.core.tables import as_frame
from gapscope.core.trace import CALL_MOMENTS, CALLS, QueueState, Setup, Trace
from gapscope.evidence.sources import Evidence
from gapscope.provers.cuzk.model.phases import Phases, locked_spans
from gapscope.provers.cuzk.simulator.block import Block
from gapscope.provers.cuzk.simulator.pipeline import Layout
from gapscope.provers.cuzk.vocabulary import VOCABULARY

_LOCKED_PHASES = ("lock_setup", "upload_ntt", "h_msm", "barrier", "batch_add", "tail_msm", "lock_rest")
_LOCKED_EDGES = (
    "lock",
    "upload_start",
    "h_msm_start",
    "barrier_start",
    "batch_add_start",
    "tail_start",
    "phases_end",
    "unlock",
)
_MOST_GPUS = 2  # GPUs that share a queue fare alike, so a few speak for all
_NEGLIGIBLE_SHARE = 0.05

Replayed = tuple[Block, Columns, Mask]  # with its moments, and which of its uploads were pageable


def replayed_trace(layout: Layout, replays: list[Replayed]) -> tuple[Trace, Floats]:
    """The blocks laid end to end, and the start and the end of the part of each that counts."""
    edges_ms: list[float] = []
    moments, groups, rows = [], [], 0
    for block, at, pageable in replays:
        shift_ms = (edges_ms[-1] + 1 if edges_ms else 0) - np.nanmin(
            first_known(at["synth_start"], at["queued"])
        )
        at = {name: values + (name != "gpu") * shift_ms for name, values in at.items()}
        edges_ms += block.window(at)
        moments.append(at | {"accepted": _accepted_ms(block, at)})
        for group in block.groups:
            inputs = group.inputs | {"pinned": np.where(pageable[group.rows], 0.0, 1.0)}
            groups.append(replace(group, gpu=None, rows=group.rows + rows, inputs=inputs))
        rows += len(pageable)
    at = {name: np.concatenate([each[name] for each in moments]) for name in moments[0]}
    start, end = (
        dict(zip(_LOCKED_PHASES, edges, strict=True))
        for edges in zip(*pairwise(at[n] for n in _LOCKED_EDGES), strict=True)
    )
    timed = {
        **{f"{name}_at_ms": at[name] for name in CALL_MOMENTS},
        **{"call": np.arange(rows), "gpu": at["gpu"], "is_timed": np.ones(rows, dtype=bool)},
        **(
            {"cpu_wait_at_ms": at["phases_end"], "cpu_done_at_ms": at["b_g2_end"]}
            if layout.b_g2_joined
            else {}
        ),
    }
    gpus, accepted = tuple(range(layout.gpus)), Intervals.covering(at["accepted"], at["queued"])
    trace = Trace(
        setup=Setup(gpus=gpus, workers_per_gpu=layout.gpu_workers),
        vocabulary=VOCABULARY,
        end_at_ms=float(at["end"].max()),
        calls=as_frame(CALLS, dict.fromkeys(CALLS) | timed),  # a replay has no ids, lines or sizes
        spans=locked_spans(start, end, at["b_g2_end"] if layout.whole_lock and layout.b_g2_joined else None),
        queue=QueueState(
            Intervals.covering(at["queued"], at["pickup"]), accepted=dict.fromkeys(gpus, accepted)
        ),
        model=Phases(groups, start, end, with_ranges=False),
    )
    return trace, np.array(edges_ms)


def replayed_causes(layout: Layout, replays: list[Replayed]) -> dict[str, float]:
    """Each cause's share of the replayed time."""
    trace, edges_ms = replayed_trace(layout, replays)
    gpus, start_ms, end_ms = (floats(trace.calls, name) for name in ("gpu", "start_at_ms", "end_at_ms"))
    worked = [gpu for gpu in trace.setup.gpus if (gpus == gpu).any()][:_MOST_GPUS]
    windows = {gpu: (start_ms[gpus == gpu].min(), end_ms[gpus == gpu].max()) for gpu in worked}
    causes_ms = analyse(trace, Evidence(), Window(windows, pl.Series(np.isin(gpus, worked)))).causes_between(
        edges_ms
    )
    weights = [block.weight / block.window_ms(block.at) for block, _, _ in replays]
    totals = {cause: float(causes_ms[cause][::2] @ weights) for cause in VOCABULARY.causes}
    return {cause: ms / (sum(totals.values()) or 1.0) for cause, ms in totals.items()}


def bottleneck(shares: dict[str, float]) -> str:
    """The largest loss; or the kernels themselves, once no loss matters."""
    largest = max((cause for cause in shares if cause != "compute"), key=lambda cause: shares[cause])
    return largest if shares[largest] >= _NEGLIGIBLE_SHARE else "compute"


def _accepted_ms(block: Block, at: Columns) -> Floats:
    """For each partition, from when it counted as accepted. A job waits as long for its start as it did."""
    began_ms = first_known(at["synth_start"], at["queued"])
    logged_ms = first_known(block.at["synth_start"], block.at["queued"])
    _, job = np.unique(floats(block.calls, "attempt"), return_inverse=True)
    first_ms, logged_first_ms = np.full((2, job.max() + 1), np.inf)
    np.minimum.at(first_ms, job, began_ms)
    np.minimum.at(logged_first_ms, job, logged_ms)
    waited_ms = np.maximum(or_zero(logged_first_ms[job] - block.at["accepted"]), 0)
    return np.asarray(np.maximum(first_ms[job] - waited_ms, began_ms.min()))
