"""Remedies that rules and predictions share, each worded once."""

from gapscope.analysis.findings import Remedy
from gapscope.provers.cuzk.stitch import Run

RELEASE = "Curio v1.28.0-rc1 or later"
PINNED_POOL = Remedy(
    "upgrade", f"Move to {RELEASE}, which pins a pool of a/b/c buffers once. No setting does."
)
POOL_FOR_WHOLE_JOBS = Remedy("code change", "Use the pinned pool for whole-job proofs (PoSt, batches) too.")
NARROW_LOCK = Remedy("upgrade", f"Move to {RELEASE}, which locks only the GPU phases. No setting does.")
SPLIT_FINALIZER = Remedy("upgrade", f"Move to {RELEASE}, where a finalizer waits for b_g2 instead.")
RESIDENT_SRS = Remedy("code change", "Keep the SRS on the card between calls. No cuzk does.")
PREFETCH_SRS = Remedy(
    "code change", "Upload the batch additions' points while the NTTs and the H MSM compute. No cuzk does."
)
FASTER_LINK = Remedy("hardware", "Use a faster link: PCIe 5 x16 moves twice what PCIe 4 x16 or 5 x8 does.")


def second_worker(run: Run, hides: str) -> list[Remedy]:
    if not run.setup.is_at_least("narrow-lock"):
        return [Remedy("upgrade", f"Move to {RELEASE}, whose second GPU worker hides {hides}.")]
    if run.setup.workers_per_gpu == 1:
        return [
            Remedy(
                "setting",
                f"Set gpus.gpu_workers_per_device = 2, so that one worker's GPU work hides {hides}.",
            )
        ]
    if run.setup.workers_per_gpu is None:
        return [
            Remedy("setting", f"Check that gpus.gpu_workers_per_device is 2 or more: that hides {hides}.")
        ]
    return []


def synthesis_setting(run: Run) -> str:
    """The key that bounds how many partitions are synthesised at once."""
    if run.log.last("dispatcher_start", "partition_workers") or not run.setup.is_at_least("ntt-detail"):
        return "synthesis.partition_workers"
    if run.setup.dialect == "lock-timed" or run.log.last("pipeline_start", "synth_worker_count"):
        return "pipeline.max_parallel_synthesis"
    if run.log.has("memory_budget"):
        return "memory.total_budget"
    return "synthesis.partition_workers (or memory.total_budget, if the daemon logs a memory budget)"


def b_g2_threads(run: Run) -> list[Remedy]:
    threads = run.log.last("gpu_threads", "gpu_threads")
    if threads:
        return [Remedy("setting", f"Try gpus.gpu_threads above {threads}: b_g2 runs on that many threads.")]
    if run.setup.is_at_least("prestage"):
        return [
            Remedy(
                "setting", "Try gpus.gpu_threads = 32 on a large host, so that b_g2 leaves cores to the rest."
            )
        ]
    return []
