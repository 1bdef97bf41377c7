"""A run's pace, causes and phases, each with its doubt."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.app.compare.statistics import Estimate, block_edges, estimate_rate
from gapscope.util.arrays import Floats, Mask, first_known, floats, known


@dataclass(frozen=True)
class Pace:
    total: Estimate  # seconds a proof
    causes: dict[str, Estimate]  # GPU-seconds a proof, which sum to the total times the GPUs
    blocks: list[float]  # the total in each block, in order
    partition_share: float | None  # of a proof of the main kind; None if it has no partitions

    def with_partition_share(self, share: float) -> "Pace":
        factor = (self.partition_share or share) / share
        causes = {cause: each.times(factor) for cause, each in self.causes.items()}
        return Pace(self.total.times(factor), causes, [block * factor for block in self.blocks], share)


def measure_pace(analysis: Analysis) -> Pace | None:
    """None if no call was finished.

    Time runs from one call's unlock to the next. Each GPU's first call only starts the clock, so that filling
    and draining the pipeline do not count against the shorter run.
    """
    calls, gpus, shares = analysis.calls, analysis.used_gpus, _proof_shares(analysis)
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
    causes_s = {cause: ms / 1000 for cause, ms in analysis.causes_between(edges_ms).items()}
    # Outside its own window a GPU has no work.
    causes_s["no_work"] += np.maximum(took_s * len(gpus) - sum(causes_s.values()), 0)
    total, *causes = (estimate_rate(amounts, proofs, elapsed_ms) for amounts in (took_s, *causes_s.values()))
    partitions = shares[counted & _is_main_kind(analysis) & known(floats(calls, "partition"))]
    return Pace(
        total,
        dict(zip(causes_s, causes, strict=True)),
        (took_s / proofs).tolist(),
        float(partitions.min()) if len(partitions) else None,
    )


def measure_phases(analysis: Analysis) -> dict[str, Estimate]:
    """Mean milliseconds a call, for each phase that the log times."""
    timed = analysis.calls["is_timed"].to_numpy()
    means = {}
    for name, phase in analysis.vocabulary.phases.items():
        if phase.place == "call":
            values_ms = np.where(timed | ~timed.any(), floats(analysis.breakdown, f"{name}_ms"), np.nan)
        elif phase.timings:
            values_ms = analysis.timing_ms(phase.timings[0])
        else:
            start_ms, end_ms = analysis.run.extent(name)
            values_ms = np.maximum(end_ms - start_ms, 0)[analysis.window.chosen.to_numpy()]
        means[name] = _mean(values_ms, analysis)
    return {phase: mean for phase, mean in means.items() if mean}


def measure_fields(analysis: Analysis) -> dict[str, Estimate]:
    """The mean for a call of each column that the user's own lines give, in its own unit."""
    means = {}
    for name, column in analysis.vocabulary.new_columns.items():
        if mean := _mean(analysis.new_values(name), analysis):
            is_time = column.is_moment or column.ms_each is not None
            # A count or a size that never varies does not drift with the host's speed.
            means[name] = mean if is_time or mean.variance else mean._replace(drift_variance=0.0)
    return means


def measure_lock_time(analysis: Analysis) -> Estimate | None:
    """Mean seconds a call under the lock: all that a log with no clock can tell of its pace."""
    held_ms = floats(analysis.calls, "unlock_at_ms") - floats(analysis.calls, "lock_at_ms")
    return _mean(np.where(held_ms > 0, held_ms / 1000, np.nan), analysis)


def _proof_shares(analysis: Analysis) -> Floats:
    """What each call makes, in proofs of the main kind.

    A kind's partitions count alike, though the log may hold only the start of its last job.
    """
    share, whole_job = pl.col("proof_share"), pl.col("partition").is_null()
    least = share.filter(share > 0).min().over("proof_kind", whole_job)
    weights = {kind: analysis.work.weight(kind) for kind in analysis.work.by_kind if kind}
    weight = pl.col("proof_kind").replace_strict(weights, default=1.0, return_dtype=pl.Float64)
    alike = pl.when(whole_job | (share == 0)).then(share).otherwise(least)
    return analysis.calls.select(alike * weight).to_series().to_numpy()


def _is_main_kind(analysis: Analysis) -> Mask:
    """A call that names no kind cannot be told from the main one."""
    kinds, main = analysis.calls["proof_kind"], analysis.work.main_kind
    return (kinds == main).fill_null(True).to_numpy() if main else np.full(len(kinds), True)


def _mean(values: Floats, analysis: Analysis) -> Estimate | None:
    """Over the calls of the main kind, so that a few small proofs do not seem to shorten every phase."""
    if len(values) == len(analysis.calls):  # otherwise they belong to no known call
        values = values[_is_main_kind(analysis)]
    values = values[known(values)]
    if not len(values):
        return None
    edges = block_edges(len(values))
    counts = np.diff(edges).astype(np.float64)
    return estimate_rate(np.add.reduceat(values, edges[:-1]), counts, analysis.elapsed_ms)
