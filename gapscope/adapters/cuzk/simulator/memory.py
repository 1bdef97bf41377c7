"""The memory budget as the daemon keeps it: what partitions take, and what else comes out of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.host import PARTITION_GIB
from gapscope.adapters.cuzk.simulator.block import Block
from gapscope.adapters.cuzk.simulator.demand import Demand
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.util.arrays import first_known, floats, known, quantile
from gapscope.util.intervals import most_at_once

_PARTITION_GIB = {"snap-update": 9.0, "winning-post": 0.5}
_SRS_GIB = {"snap-update": 28.0, "winning-post": 1.0}  # where no line gives it; in proportion to PoRep's
_POREP_SRS_GIB = 44.0
_EARLY_SHARE = 13 / 14  # a/b/c, which go back at the unlock
_EXTRACTED_PER_PARTITION = 25.7 / 14  # a precompiled circuit (PCE), in partitions' worth of memory
_EXTRACTION_MS = 47_000.0
_SAVE_MS_PER_GIB = 1000.0
_AFTER_ITS_JOB_MS = 5.0  # an extraction is spawned after its job's partitions are queued


class Extraction(NamedTuple):
    """Each job that comes before the circuit is precompiled starts to do that, with memory of its own."""

    start_ms: float
    work_ms: float
    save_ms: float
    working_gib: float
    kept_gib: float


@dataclass(frozen=True)
class Memory:
    """In GiB, or in partitions where the log gives only their number."""

    free: float  # at the start
    sizes: list[float]  # of each partition
    early_share: float = 0.0  # given back at the unlock; the rest at the call's end
    is_reserved_ahead: bool = False  # of a free synthesis worker
    extractions: tuple[Extraction, ...] = ()

    @property
    def extracting_gib(self) -> float:
        """What a cold start's extractions take, once the circuit is kept and one more is at work."""
        return max((each.kept_gib + each.working_gib for each in self.extractions), default=0.0)


def partition_gib(block: Block) -> list[float]:
    kinds, circuits = block.calls["proof_kind"].to_list(), first_known(floats(block.calls, "circuits"), 1)
    return [
        _PARTITION_GIB.get(kind, PARTITION_GIB) * n for kind, n in zip(kinds, circuits.tolist(), strict=True)
    ]


def read_memory(stitched: StitchedRun, block: Block, demand: Demand, budget_gib: float) -> Memory:
    sizes = partition_gib(block)
    size_gib, end_ms = float(np.median(sizes)), float(block.at["end"].max())
    srs_gib = srs_in_use_gib(stitched, block)
    if not block.lead_in and stitched.log.has("engine_start"):
        # The first job finds taken only what the daemon keeps: its SRS, and a circuit loaded from disk.
        available_gib = stitched.log.numbers("job_dispatched", "budget_available_gib")[:1]
        free_gib = float(np.fmin(available_gib, budget_gib - srs_gib).min(initial=budget_gib - srs_gib))
        return Memory(free_gib, sizes, _EARLY_SHARE, True, _extractions(stitched, size_gib, end_ms))
    free_gib = budget_gib - srs_gib - _EXTRACTED_PER_PARTITION * size_gib
    if demand.refilled_at:  # the log shows how many fit, whatever else holds memory
        free_gib = min(free_gib, (demand.refilled_at + 0.5) * size_gib)
    seen = most_at_once(block.at["synth_start"], first_known(block.at["unlock"], block.at["end"]))
    return Memory(max(free_gib, (seen + 0.5) * min(sizes)), sizes, _EARLY_SHARE, True)


def srs_in_use_gib(stitched: StitchedRun, block: Block) -> float:
    loads = stitched.log.table("srs_loading").group_by("circuit_id").agg(pl.max("file_size_gib")).drop_nulls()
    kinds = block.calls["proof_kind"].unique().to_list()
    if len(loads) >= len(kinds):
        return float(loads["file_size_gib"].top_k(len(kinds)).sum())
    return sum(_SRS_GIB.get(kind, _POREP_SRS_GIB) for kind in kinds)


def _extractions(stitched: StitchedRun, working_gib: float, before_ms: float) -> tuple[Extraction, ...]:
    if not stitched.log.has("pce_started"):
        return ()
    starts_ms = floats(stitched.timed("pce_started"), "at_ms") + _AFTER_ITS_JOB_MS
    took_ms = quantile(stitched.log.numbers("pce_done", "extract_ms"), 0.5)
    kept_gib = _EXTRACTED_PER_PARTITION * working_gib
    work_ms = took_ms if took_ms > 0 else _EXTRACTION_MS
    return tuple(
        Extraction(start_ms, work_ms, kept_gib * _SAVE_MS_PER_GIB, working_gib, kept_gib)
        for start_ms in starts_ms[known(starts_ms) & (starts_ms < before_ms)].tolist()
    )
