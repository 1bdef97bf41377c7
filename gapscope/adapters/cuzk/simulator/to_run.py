"""A replay as a Run, whose time the analysis divides into causes as it does a log's."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.estimate.phases import Group, Phases, locked_spans
from gapscope.adapters.cuzk.simulator.block import Block
from gapscope.adapters.cuzk.simulator.pipeline import MOMENTS, Layout
from gapscope.adapters.cuzk.vocabulary import VOCABULARY
from gapscope.analysis import analyse
from gapscope.analysis.window import Window
from gapscope.evidence.sources import Evidence
from gapscope.model.run import CALL_MOMENTS, CALLS, QueueState, Run, Setup
from gapscope.util.arrays import Columns, Floats, Indices, first_known, floats, or_zero
from gapscope.util.intervals import Intervals
from gapscope.util.tables import as_frame

_LOCKED_PHASES = ("lock_setup", "upload_ntt", "h_msm", "barrier", "batch_add", "tail_msm", "lock_rest")
_LOCKED_EDGES = MOMENTS[MOMENTS.index("lock") : MOMENTS.index("unlock") + 1]
_MOST_GPUS = 2  # GPUs that share a queue fare alike, so a few speak for all
_NEGLIGIBLE_SHARE = 0.05

Replayed = tuple[Block, Columns]  # with its moments


def replayed_run(replays: list[tuple[Layout, Replayed]]) -> tuple[Run, list[Columns]]:
    """The blocks laid end to end, and each one's moments on that clock."""
    moments: list[Columns] = []
    members: dict[int, tuple[Group, list[Indices]]] = {}
    rows, clock_ms = 0, 0.0
    for layout, (block, at) in replays:
        shift_ms = clock_ms - np.nanmin(first_known(at["synth_start"], at["queued"]))
        at = at | {name: at[name] + shift_ms for name in MOMENTS}
        at["accepted"], clock_ms = _accepted_ms(block, at), float(np.max([at["end"], at["free"]])) + 1
        at["b_g2_waited"] = at["b_g2_end"] + (0 if layout.b_g2_joined else np.nan)
        at["b_g2_held"] = at["b_g2_end"] if layout.b_g2_joined and layout.whole_lock else at["phases_end"]
        moments.append(at)
        for group in block.groups:
            members.setdefault(id(group), (group, []))[1].append(group.rows + rows)
        rows += len(at["end"])
    at = {name: np.concatenate([each[name] for each in moments]) for name in moments[0]}
    groups = []
    for group, copies in members.values():
        inputs = {name: np.tile(values, len(copies)) for name, values in group.inputs.items()}
        inputs["pinned"] = 1 - at["pageable"][np.concatenate(copies)]
        groups.append(replace(group, gpu=None, rows=np.concatenate(copies), inputs=inputs))
    start, end = (
        dict(zip(_LOCKED_PHASES, edges, strict=True))
        for edges in zip(*pairwise(at[n] for n in _LOCKED_EDGES), strict=True)
    )
    timed = {
        **{f"{name}_at_ms": at[name] for name in CALL_MOMENTS},
        **{"call": np.arange(rows), "gpu": at["gpu"], "is_timed": np.ones(rows, dtype=bool)},
        **{"cpu_wait_at_ms": at["phases_end"], "cpu_done_at_ms": at["b_g2_waited"]},
    }
    gpus = tuple(range(max(layout.gpus for layout, _ in replays)))
    accepted = Intervals.covering(at["accepted"], at["queued"])
    run = Run(
        setup=Setup(gpus=gpus),
        vocabulary=VOCABULARY,
        end_at_ms=clock_ms,
        calls=as_frame(CALLS, dict.fromkeys(CALLS) | timed),  # a replay has no ids, lines or sizes
        spans=locked_spans(start, end, at["b_g2_held"]),
        queue=QueueState(
            Intervals.covering(at["queued"], at["pickup"]),
            is_shared=not any(layout.keeps_gpus for layout, _ in replays),
            accepted=dict.fromkeys(gpus, accepted),
        ),
        model=Phases(groups, start, end, with_ranges=False),
    )
    return run, moments


def replayed_causes(outcomes: list[tuple[Layout, list[Replayed]]]) -> list[dict[str, float]]:
    """Each cause's share of each outcome's time. One analysis of them all costs no more than that of one."""
    replays = [(layout, each) for layout, own in outcomes for each in own]
    run, moments = replayed_run(replays)
    gpus = run.setup.gpus[:_MOST_GPUS]
    chosen = pl.Series(floats(run.calls, "gpu") < len(gpus))
    analysis = analyse(run, Evidence(), Window(dict.fromkeys(gpus, (0.0, run.end_at_ms)), chosen))
    blocks = [block for _, (block, _) in replays]
    causes_ms = np.zeros((len(VOCABULARY.causes), len(replays)))
    for gpu in gpus:
        edges_ms = np.concatenate([_window_ms(*each, gpu) for each in zip(blocks, moments, strict=True)])
        between_ms = analysis.causes_between(edges_ms, gpu)
        causes_ms += [between_ms[cause][::2] for cause in VOCABULARY.causes]
    causes_ms *= [block.weight / block.window_ms(block.at) for block in blocks]
    firsts = np.cumsum([0, *(len(own) for _, own in outcomes[:-1])])
    return [
        dict(zip(VOCABULARY.causes, (totals / (totals.sum() or 1.0)).tolist(), strict=True))
        for totals in np.add.reduceat(causes_ms, firsts, axis=1).T
    ]


def _window_ms(block: Block, at: Columns, gpu: int) -> Floats:
    """The part of a block's window from a GPU's first call to its last; empty if it has none."""
    own, (start_ms, end_ms) = at["gpu"] == gpu, block.window(at)
    edges_ms = [at["start"][own].min(), at["end"][own].max()] if own.any() else [end_ms, end_ms]
    return np.clip(edges_ms, start_ms, end_ms)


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
