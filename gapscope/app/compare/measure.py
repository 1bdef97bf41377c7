"""One side of a comparison: its pace, its causes and its phases, each with its doubt."""

from dataclasses import dataclass

import numpy as np

from gapscope.analysis import Analysis
from gapscope.app.compare.statistics import Estimate, block_edges, estimate_rate
from gapscope.util.arrays import Floats, first_known, floats, known


@dataclass(frozen=True)
class Pace:
    """In seconds a proof. The causes sum to the total."""

    total: Estimate
    causes: dict[str, Estimate]
    blocks: list[float]  # the total in each block, in order


def measure_pace(analysis: Analysis, shares: Floats) -> Pace | None:
    """`shares` says how much of a proof each selected call makes. None if none was finished.

    Time runs from one call's unlock to the next. Each GPU's first call only starts the clock, so that filling
    and draining the pipeline do not count against the shorter run.
    """
    calls, gpus = analysis.calls, analysis.used_gpus
    done_ms = first_known(floats(calls, "unlock_at_ms"), floats(calls, "end_at_ms"))
    counted = known(done_ms) & (shares > 0)
    order = np.flatnonzero(counted)[np.argsort(done_ms[counted], kind="stable")]
    if not len(order) or not gpus:
        return None
    skipped = len(gpus) if len(order) > len(gpus) else 0
    start_ms = done_ms[order[skipped - 1]] if skipped else min(gpu.start_at_ms for gpu in gpus)
    order = order[skipped:]
    edges = block_edges(len(order))
    edges_ms = np.append(start_ms, done_ms[order])[edges]
    proofs, elapsed_ms = np.add.reduceat(shares[order], edges[:-1]), float(edges_ms[-1] - edges_ms[0])
    if elapsed_ms <= 0:
        return None

    took_s = np.diff(edges_ms) / 1000
    causes_s = {cause: ms / 1000 / len(gpus) for cause, ms in analysis.causes_between(edges_ms).items()}
    causes_s["no_work"] += np.maximum(took_s - sum(causes_s.values()), 0)  # outside a GPU's own window
    total, *causes = (estimate_rate(amounts, proofs, elapsed_ms) for amounts in (took_s, *causes_s.values()))
    return Pace(total, dict(zip(causes_s, causes, strict=True)), (took_s / proofs).tolist())


def measure_phases(analysis: Analysis) -> dict[str, Estimate]:
    """Mean milliseconds a call, for each phase that the log times."""
    timed = analysis.calls["is_timed"].to_numpy()
    values_ms = {}
    for name, phase in analysis.vocabulary.phases.items():
        if phase.place == "call":
            values_ms[name] = np.where(timed | ~timed.any(), floats(analysis.breakdown, f"{name}_ms"), np.nan)
        elif phase.timings:
            values_ms[name] = analysis.timing_ms(phase.timings[0])
        else:
            start_ms, end_ms = analysis.run.extent(name)
            values_ms[name] = np.maximum(end_ms - start_ms, 0)[analysis.window.chosen.to_numpy()]
    means = {phase: _mean(values, analysis) for phase, values in values_ms.items()}
    return {phase: mean for phase, mean in means.items() if mean}


def measure_lock_time(analysis: Analysis) -> Estimate | None:
    """Mean seconds a call under the lock: all that a log with no clock can tell of its pace."""
    held_ms = floats(analysis.calls, "unlock_at_ms") - floats(analysis.calls, "lock_at_ms")
    return _mean(np.where(held_ms > 0, held_ms / 1000, np.nan), analysis)


def _mean(values: Floats, analysis: Analysis) -> Estimate | None:
    values = values[known(values)]
    if not len(values):
        return None
    edges = block_edges(len(values))
    counts = np.diff(edges).astype(np.float64)
    return estimate_rate(np.add.reduceat(values, edges[:-1]), counts, analysis.elapsed_ms)
