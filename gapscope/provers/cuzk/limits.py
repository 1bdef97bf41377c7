"""What bounds the daemon's supply of partitions, as its log and the host's facts give it."""

from dataclasses import dataclass

from gapscope.evidence.hostfacts import HostFacts
from gapscope.provers.cuzk.stitch import Run


@dataclass(frozen=True)
class Limits:
    """None means unknown, or that the daemon has no such limit."""

    slots: int | None  # syntheses at once
    budget_gib: float | None
    partitions_in_budget: int | None  # the whole budget over 14 GiB; fewer fit beside the SRS
    pacer_target: int | None  # queued partitions
    cores: int | None  # that synthesis may use


def read_limits(run: Run, facts: HostFacts | None) -> Limits:
    cores = (run.log.last("synthesis_threads", "rayon_threads"), facts.cpu_count if facts else None)
    return Limits(
        slots=run.setup.synthesis_workers,
        budget_gib=run.log.last("memory_budget", "total_budget_gib"),
        partitions_in_budget=run.setup.partitions_in_budget,
        pacer_target=run.log.last("pacer_enabled", "gpu_queue_target"),
        cores=min(filter(None, cores), default=None),
    )
