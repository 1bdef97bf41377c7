"""Remedies that several rules share. Each names only what the run's own dialect has."""

from dataclasses import replace

from gapscope.findings.case import Case
from gapscope.findings.finding import Finding, Remedy

RELEASE = "Curio v1.28.0-rc1 or later"


def second_worker(case: Case, hides: str) -> list[Remedy]:
    if not case.setup.is_at_least("narrow-lock"):
        return [Remedy("upgrade", f"Move to {RELEASE}, whose second GPU worker hides {hides}.")]
    if case.setup.workers_per_gpu == 1:
        return [
            Remedy(
                "setting",
                f"Set gpus.gpu_workers_per_device = 2, so that one worker's GPU work hides {hides}.",
            )
        ]
    if case.setup.workers_per_gpu is None:
        return [
            Remedy("setting", f"Check that gpus.gpu_workers_per_device is 2 or more: that hides {hides}.")
        ]
    return []


def synthesis_setting(case: Case) -> str:
    """The key that bounds how many partitions are synthesised at once."""
    if case.log.last("dispatcher_start", "partition_workers") or not case.setup.is_at_least("ntt-detail"):
        return "synthesis.partition_workers"
    if case.setup.dialect == "lock-timed" or case.log.last("pipeline_start", "synth_worker_count"):
        return "pipeline.max_parallel_synthesis"
    if case.log.has("memory_budget"):
        return "memory.total_budget"
    return "synthesis.partition_workers (or memory.total_budget, if the daemon logs a memory budget)"


def b_g2_threads(case: Case) -> list[Remedy]:
    threads = case.log.last("gpu_threads", "gpu_threads")
    if threads:
        return [Remedy("setting", f"Try gpus.gpu_threads above {threads}: b_g2 runs on that many threads.")]
    if case.setup.is_at_least("prestage"):
        return [
            Remedy(
                "setting", "Try gpus.gpu_threads = 32 on a large host, so that b_g2 leaves cores to the rest."
            )
        ]
    return []


_PROVER_SWITCHES = {
    "pageable-upload": "--upload pinned",
    "exposed-upload": "--upload overlapped",
    "srs-streaming": "--srs resident",
    "barrier-wait": "more --prep-threads or --gpu-workers, or --upload overlapped",
    "b-g2-critical-path": "--lock narrow --b-g2 split",
    "whole-call-lock": "--lock narrow",
    "handoff": "more --gpu-workers",
    "starved-synthesis": "more --synthesis-workers",
    "memory-contention": "fewer --synthesis-workers or --contention-threads",
    "no-work": "more --partitions, so that the last b_g2 counts for less",
    "host-work-under-lock": "a larger --log-domain, so that launches and syncs count for less",
}


def for_reference_prover(finding: Finding) -> Finding:
    """It has switches where cuzk has settings and upgrades."""
    if switch := _PROVER_SWITCHES.get(finding.id):
        return replace(finding, remedies=(Remedy("setting", f"Run `gapscope prove` with {switch}."),))
    return finding
