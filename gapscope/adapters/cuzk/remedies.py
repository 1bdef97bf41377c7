"""Remedies that rules and predictions share, each worded once.

A remedy's `action` is the id under which the ranking tries it. Where it does, the ranking has the last word.
"""

from gapscope.adapters.cuzk.host import NEWEST_GENERATION, PARTITION_GIB, Host, Link
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.model.findings import Remedy
from gapscope.util.text import listed

RELEASE = "Curio v1.28.0-rc1 or later"
POOL_FOR_WHOLE_JOBS = Remedy(
    "code change",
    "cuzk would have to use its pinned pool for whole-job proofs (PoSt and batches) too.",
)
NO_BATCHES = Remedy("setting", "Set scheduler.max_batch_size = 1, because batches bypass the pinned pool.")
RESIDENT_SRS = Remedy(
    "code change",
    "cuzk would have to keep the SRS on the card between calls. No version does.",
    "resident-srs",
)
PREFETCH_SRS = Remedy(
    "code change",
    "cuzk would have to upload the batch additions' points while the NTTs and the H MSM compute. No version "
    "does.",
    "prefetch-srs",
)
MORE_JOBS = Remedy(
    "setting",
    "Send this daemon more jobs, so that the next is always queued. In Curio, [Cuzk] MaxPending caps how "
    "many may wait.",
    "keep-queued",
)
MORE_CORES = Remedy("hardware", "Move to a host with more cores and memory channels for each GPU.", "cores")
MORE_RAM = Remedy(
    "hardware",
    f"Add RAM, since each PoRep partition in flight takes {PARTITION_GIB} GiB.",
    "memory-budget-gib",
)
LOOSER_PACER = Remedy(
    "setting", "Raise pipeline.max_gpu_queue_depth, or set it to 0 to turn the pacer off.", "gpu-queue-depth"
)


def is_outdated(stitched: StitchedRun) -> bool:
    return stitched.setup.prover == "cuzk" and not stitched.setup.is_at_least("lock-timed")


def upgrade(stitched: StitchedRun) -> Remedy:
    """One upgrade brings all of these, so every finding names the same one."""
    setup = stitched.setup
    brings = [
        "uploads a/b/c from a pool of pinned memory",
        *["locks a GPU only while it works"] * (setup.lock_scope == "whole"),
        *["runs two workers for each GPU"] * setup.enters_under_lock,
        *["finishes b_g2 without holding up a worker"] * setup.b_g2_joined,
        *["uses every GPU"] * (len(setup.gpus) > 1 and not setup.is_at_least("ntt-detail")),
    ]
    text = f"Move to {RELEASE}, which {listed(brings)}."
    if slots := stitched.log.last("dispatcher_start", "partition_workers"):
        text += (
            f" It ignores synthesis.partition_workers = {slots}, and reads pipeline.max_parallel_synthesis."
        )
    return Remedy("upgrade", text, "upgrade")


def second_worker(stitched: StitchedRun, hides: str) -> list[Remedy]:
    if not stitched.setup.is_at_least("narrow-lock"):
        return [upgrade(stitched)]
    text = {
        1: f"Set gpus.gpu_workers_per_device = 2, so that one worker's GPU work hides {hides}.",
        None: f"Check that gpus.gpu_workers_per_device is 2 or more, so that one worker hides {hides}.",
    }.get(stitched.setup.workers_per_gpu)
    return [Remedy("setting", text, "gpu-workers")] if text else []


def synthesis_setting(stitched: StitchedRun) -> str:
    """The key that bounds how many partitions are synthesised at once."""
    if stitched.log.last("dispatcher_start", "partition_workers") or not stitched.setup.is_at_least(
        "ntt-detail"
    ):
        return "synthesis.partition_workers"
    if stitched.setup.dialect == "lock-timed" or stitched.log.last("pipeline_start", "synth_worker_count"):
        return "pipeline.max_parallel_synthesis"
    return "memory.total_budget" if stitched.log.has("memory_budget") else "synthesis.partition_workers"


def fewer_syntheses(stitched: StitchedRun, why: str) -> Remedy:
    text = f"Lower {synthesis_setting(stitched)} as far as the GPU stays fed, which {why}."
    return Remedy("setting", text, "synthesis-workers")


def larger_budget(host: Host) -> list[Remedy]:
    if host.most_budget_gib and host.budget_gib and host.most_budget_gib < host.budget_gib + PARTITION_GIB:
        return [MORE_RAM]
    limit = f"to at most {host.most_budget_gib} GiB" if host.ram_gib else "if the host has RAM to spare"
    return [Remedy("setting", f"Raise memory.total_budget, {limit}.", "memory-budget-gib"), MORE_RAM]


def feed_the_pool(stitched: StitchedRun, host: Host) -> Remedy:
    """For a build that has the pinned pool, and yet uploads from pageable memory."""
    if host.has_automatic_budget:
        lever = "raise memory.safety_margin, since the budget is automatic"
    else:
        lever = "lower memory.total_budget" + (f" from {host.budget_gib:.0f} GiB" if host.budget_gib else "")
    if stitched.log.has("pool_fallback", "pool_alloc_failed"):
        text = f"The daemon could not get enough pinned memory. To leave the host more RAM, {lever}."
        return Remedy("setting", text, "pinned")
    text = (
        "This build has a pool of pinned memory, so look for `pinned pool` warnings in the log to "
        f"learn why it goes unused. If it is short of RAM, {lever}."
    )
    return Remedy("investigation", text, "pinned")


def faster_link(host: Host) -> tuple[Link | None, Remedy] | None:
    """The next step up and how to get it; no link if the present one is unknown. None if there is no step."""
    link, newest = host.link, host.card_generation
    if full := host.full_link:
        text = (
            f"The card runs at {link} and can do {full}. Reseat it, or move it to a slot with all its lanes "
            "and no riser."
        )
        return full, Remedy("hardware", text, "h2d-gbps")
    if link is None:
        text = (
            "Use a faster link if there is one: `nvidia-smi -q` shows the card's PCIe lanes and generation."
        )
        return None, Remedy("hardware", text, "h2d-gbps")
    if link.generation >= (newest or NEWEST_GENERATION):
        return None
    newer = Link(newest or link.generation + 1, link.width)
    text = f"Move to a host with {newer} slots, since the card now runs at {link}."
    unsure = " Check first that the card itself supports that."
    return newer, Remedy("hardware", text + unsure * (newest is None), "h2d-gbps")


def link_remedies(host: Host) -> list[Remedy]:
    return [step[1]] if (step := faster_link(host)) else []


def b_g2_threads(stitched: StitchedRun) -> list[Remedy]:
    if threads := stitched.log.last("gpu_threads", "gpu_threads"):
        return [Remedy("setting", f"Try gpus.gpu_threads above {threads}, the threads that b_g2 runs on.")]
    return []
