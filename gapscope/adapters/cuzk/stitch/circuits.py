"""What each call proved: its proof kind and size, and whether it ran on a cold daemon."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch.runs import RunLog
from gapscope.adapters.cuzk.stitch.sections import seq_range
from gapscope.util.arrays import Columns, Floats, first_known, floats, known, neighbour_in_group, quantile

SCALAR_BYTES = 32
VECTOR_BYTES_PER_CONSTRAINT = 3 * SCALAR_BYTES  # a, b and c
G1_BYTES = 96
# L and A have a G1 point per variable; B has a G1 and a G2 point for about a quarter of them.
BATCH_ADD_BYTES_PER_CONSTRAINT = 2 * G1_BYTES + (G1_BYTES + 2 * G1_BYTES) // 4
_FASTEST_LINK_GBPS = 70  # above PCIe 5 x16
_DOMAIN_USE = 0.97  # constraints per domain element, as in PoRep


class ProofKind(NamedTuple):
    job_prefix: str
    circuit_prefix: str
    partitions: int
    constraints: int  # for 32 GiB sectors


PROOF_KINDS = {
    "porep-c2": ProofKind("porep", "porep", 10, 130_278_869),
    "snap-update": ProofKind("snap", "snap", 16, 81_000_000),
    "window-post": ProofKind("wdpost", "wpost", 1, 125_000_000),
    "winning-post": ProofKind("winpost", "winning", 1, 3_500_000),
}


def proof_kinds(log: RunLog, job_ids: pl.Series) -> pl.Series:
    """For each id: the kind that the daemon logged, else the one that Curio's naming implies."""
    logged = pl.concat(
        log.table(kind, "job_id", "proof_kind").drop_nulls().unique("job_id")
        for kind in ("hot_path", "synth_start", "job_enqueued")
    ).unique("job_id", keep="first")
    prefixes = {kind.job_prefix: name for name, kind in PROOF_KINDS.items()}
    implied = pl.col("job_id").str.extract(r"^(?:ps-)?([a-z]+)-").replace_strict(prefixes, default=None)
    joined = pl.DataFrame({"job_id": job_ids}).join(logged, on="job_id", how="left", maintain_order="left")
    return joined.select(pl.coalesce("proof_kind", implied.cast(pl.String))).to_series()


def rows_by_kind(kinds: pl.Series) -> dict[str | None, np.ndarray]:
    return {kind: kinds.eq_missing(kind).to_numpy() for kind in kinds.unique().sort()}


def constraints(log: RunLog, calls: Columns, kinds: pl.Series) -> Floats:
    """From the capacity hint, else the size of the device buffer, else the kind's usual size."""
    sizes = np.full(len(kinds), np.nan)
    hints = log.table("capacity_hint").select("circuit_id", "num_constraints").drop_nulls().rows()
    domains = np.concatenate(
        [log.numbers("d_a_cache", "size_mib") * 2**20 / SCALAR_BYTES, log.numbers("prestage_setup", "domain")]
    )
    domains = np.unique(domains[domains > 0])
    groups = rows_by_kind(kinds)
    for name, rows in groups.items():
        kind = PROOF_KINDS.get(name or "")
        hinted = [n for circuit, n in hints if str(circuit).startswith(kind.circuit_prefix)] if kind else []
        if len(groups) == 1 and len({n for _, n in hints}) == 1 and not kind:
            hinted = [hints[0][1]]
        usual = kind.constraints if kind else np.nan
        if hinted and hinted[-1] > 0:
            sizes[rows] = hinted[-1]
        elif len(groups) == 1 and len(domains) == 1:
            sizes[rows] = usual if domains[0] / 2 < usual <= domains[0] else int(_DOMAIN_USE * domains[0])
        else:
            # A test circuit can carry a production id. Its points would have had to outrun the link.
            batch_add_ms = quantile(calls["batch_add_ms"][rows] / calls["circuits"][rows], 0.5)
            too_fast = usual * BATCH_ADD_BYTES_PER_CONSTRAINT > _FASTEST_LINK_GBPS * 1e6 * batch_add_ms
            sizes[rows] = np.nan if too_fast else usual
    return sizes


def is_cold(log: RunLog, calls: Columns, kinds: pl.Series, saw_start: bool) -> Floats:
    """Calls that paid for a first allocation, or whose synthesis began before any of its kind ended."""
    _, last_seq = seq_range(calls)
    cold = np.zeros(len(kinds), dtype=bool)
    first_use_seq = floats(log.table("pool_threshold"), "seq")
    if saw_start or len(first_use_seq):
        cold |= known(last_seq) & (neighbour_in_group(calls["lock"], last_seq, -1) < 0)
    if saw_start:
        for rows in rows_by_kind(kinds).values():
            first_done_ms = first_known(calls["queued_at_ms"][rows], np.inf).min()
            cold |= rows & (calls["synth_start_at_ms"] < first_done_ms)
    return cold.astype(np.float64)
