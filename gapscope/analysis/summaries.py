"""Figures over the selected calls: throughput, each phase's spread, where a call's time goes, uploads."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gapscope.analysis.hardware import central_parameters
from gapscope.analysis.phases import Phases
from gapscope.core.arrays import Floats, floats, known, quantile
from gapscope.evidence.activity import Activity
from gapscope.stitch import Run
from gapscope.stitch.circuits import PROOF_KINDS, VECTOR_BYTES_PER_CONSTRAINT

LOGGED_PHASES = (
    *(
        "synth_ms",
        "gpu_ms",
        "prove_start_ms",
        "mutex_wait_ms",
        "mutex_held_ms",
        "gpu_total_ms",
        "prestage_ms",
    ),
    *("ntt_msm_h_ms", "ntt_kernels_ms", "coset_intt_sync_ms", "msm_invoke_ms", "barrier_wait_ms"),
    *("batch_add_ms", "tail_msm_ms", "prep_msm_ms", "b_g2_msm_ms"),
)
_UNMATCHED_KINDS = {"prep_msm_ms": "prep_msm", "b_g2_msm_ms": "b_g2_msm"}


@dataclass(frozen=True)
class Spread:
    count: int
    min_ms: float
    median_ms: float
    mean_ms: float
    p95_ms: float
    max_ms: float
    iqr_ms: float  # the width of the middle half

    @classmethod
    def of(cls, values_ms: Floats) -> "Spread | None":
        values_ms = values_ms[known(values_ms)]
        if not len(values_ms):
            return None
        least, lower, median, upper, p95, most = np.quantile(
            values_ms, [0, 0.25, 0.5, 0.75, 0.95, 1]
        ).tolist()
        return cls(len(values_ms), least, median, float(values_ms.mean()), p95, most, upper - lower)


@dataclass(frozen=True)
class CallTime:
    """Where the mean call's gpu_ms goes. Prep overlaps the rest, so it shows only as `barrier_ms`."""

    gpu_ms: float
    before_lock_ms: float
    lock_wait_ms: float
    gpu_total_ms: float
    barrier_ms: float  # part of gpu_total_ms
    b_g2_wait_ms: float  # b_g2 that outlasts the GPU phases
    other_ms: float  # set-up under the lock, then teardown, unpinning, freeing and assembly


@dataclass(frozen=True)
class Upload:
    """The a/b/c vectors of one kind of call. The rate is None where nothing separates upload from kernels."""

    proof_kind: str | None
    pinned: bool | None
    calls: int
    bytes_per_call: int | None
    gbps: float | None
    slowest_gbps: float | None
    basis: str


def phase_values_ms(run: Run, calls: pl.DataFrame, name: str) -> Floats:
    """With no clock, prep and b_g2 lines belong to no call, but their spread still tells."""
    if not run.setup.has_clock and name in _UNMATCHED_KINDS:
        return run.log.numbers(_UNMATCHED_KINDS[name], name)
    return floats(calls, name)


def phase_spreads(run: Run, calls: pl.DataFrame) -> dict[str, Spread]:
    spreads = {name: Spread.of(phase_values_ms(run, calls, name)) for name in LOGGED_PHASES}
    return {name: spread for name, spread in spreads.items() if spread}


def proof_shares(run: Run) -> pl.Series:
    """For each call, the share of a proof that it makes: a tenth for a PoRep partition."""
    usual = {name: kind.partitions for name, kind in PROOF_KINDS.items()}
    partitions = pl.max_horizontal(
        pl.col("partition").max().over("proof_kind") + 1,
        pl.col("proof_kind").replace_strict(usual, default=1, return_dtype=pl.Int32),
    )
    whole = pl.col("partition").is_null() | (run.setup.prover is not None)  # its every call is a proof
    share = pl.when(whole).then("circuits").otherwise(1 / partitions)
    return run.calls.select(pl.when(pl.col("end_at_ms").is_not_null()).then(share).otherwise(0.0)).to_series()


def call_time(calls: pl.DataFrame) -> CallTime | None:
    def at(name: str) -> pl.Expr:
        return pl.col(f"{name}_at_ms")

    parts = {
        "gpu_ms": pl.col("gpu_ms"),
        "before_lock_ms": at("lock_request") - at("start"),
        "lock_wait_ms": at("lock") - at("lock_request"),
        "gpu_total_ms": pl.col("gpu_total_ms"),
        "barrier_ms": pl.col("barrier_wait_ms").fill_null(0),
        "b_g2_wait_ms": (at("b_g2_end") - at("phases_end")).clip(lower_bound=0).fill_null(0),
    }
    whole = calls.select(**parts).drop_nulls()
    if whole.is_empty():
        return None
    means = whole.mean().row(0, named=True)
    explained_ms = sum(
        means[name] for name in ("before_lock_ms", "lock_wait_ms", "gpu_total_ms", "b_g2_wait_ms")
    )
    return CallTime(**means, other_ms=max(means["gpu_ms"] - explained_ms, 0.0))


def upload_times_ms(run: Run, phases: Phases) -> Floats:
    """How long each call's a/b/c took to cross: its phase, less the NTTs that follow the last vector."""
    times_ms = np.full(len(run.calls), np.nan)
    for group in phases.groups:
        if not group.hardware.uploads_under_lock:
            continue
        last_ntts_ms = central_parameters(group.hardware).last_ntts_share * group.kernels().ntt
        times_ms[group.rows] = (
            phases.duration_ms("upload_ntt")[group.rows] - last_ntts_ms * group.inputs["circuits"]
        )
    return np.where(times_ms > 0, times_ms, np.nan)


def upload_inventory(run: Run, phases: Phases, chosen: pl.Series, activity: Activity | None) -> list[Upload]:
    calls = run.calls.select(
        "proof_kind",
        "pinned",
        "gpu",
        "lock_at_ms",
        size=pl.col("constraints") * pl.col("circuits") * VECTOR_BYTES_PER_CONSTRAINT,
        ms=pl.Series(upload_times_ms(run, phases)),
    ).filter(chosen & run.calls["lock_at_ms"].is_not_null())
    inventory = []
    for (kind, pinned), alike in calls.sort("proof_kind", "pinned").group_by(
        "proof_kind", "pinned", maintain_order=True
    ):
        rates = floats(alike, "size") / floats(alike, "ms") / 1e6
        measured = _measured_rates_gbps(activity, pinned) if activity else np.empty(0)
        rates, basis = (measured, "measured") if len(measured) else (rates, "estimated")
        size = quantile(floats(alike, "size"), 0.5)
        typical, slowest = (
            None if np.isnan(gbps) else gbps for gbps in (quantile(rates, 0.5), quantile(rates, 0))
        )
        inventory.append(
            Upload(kind, pinned, len(alike), None if np.isnan(size) else int(size), typical, slowest, basis)
        )
    return inventory


def _measured_rates_gbps(activity: Activity, pinned: bool | None) -> Floats:
    copies = activity.records.filter(
        pl.col("kind") == "h2d",
        pl.col("name") == "vector",
        pl.col("host_memory") == ("pinned" if pinned else "pageable"),
        pl.col("end_at_ms") > pl.col("start_at_ms"),
    ).drop_nulls("bytes")
    return floats(copies, "bytes") / (floats(copies, "end_at_ms") - floats(copies, "start_at_ms")) / 1e6
