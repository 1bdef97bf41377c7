"""The remedies whose choice or values depend on the run. Rules and predictions share them."""

from gapscope.adapters.cuzk.host import NEWEST_GENERATION, PARTITION_GIB, Host, Link
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.model.actions import Remedy, remedy
from gapscope.util.text import listed

RELEASE = "Curio v1.28.0-rc1 or later"
MORE_RAM = remedy("more-ram", partition_gib=PARTITION_GIB)


def is_outdated(stitched: StitchedRun) -> bool:
    return stitched.setup.prover == "cuzk" and not stitched.setup.is_at_least("lock-timed")


def upgrade(stitched: StitchedRun) -> Remedy:
    """One upgrade brings all of these, so every finding names the same one."""
    setup = stitched.setup
    gains = {
        "uploads a/b/c from a pool of pinned memory": True,
        "locks a GPU only while it works": setup.lock_scope == "whole",
        "runs two workers for each GPU": setup.enters_under_lock,
        "finishes b_g2 without holding up a worker": setup.b_g2_joined,
        "uses every GPU": len(setup.gpus) > 1 and not setup.is_at_least("ntt-detail"),
    }
    brings = listed([gain for gain, is_new in gains.items() if is_new])
    if workers := stitched.log.last("dispatcher_start", "partition_workers"):
        return remedy("upgrade-and-rename-workers", release=RELEASE, brings=brings, workers=workers)
    return remedy("upgrade", release=RELEASE, brings=brings)


def second_worker(stitched: StitchedRun, hides: str) -> list[Remedy]:
    if not stitched.setup.is_at_least("narrow-lock"):
        return [upgrade(stitched)]
    if stitched.setup.workers_per_gpu is None:
        return [remedy("check-second-worker", hides=hides)]
    return [remedy("second-worker", hides=hides)] if stitched.setup.workers_per_gpu == 1 else []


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
    return remedy("fewer-syntheses", key=synthesis_setting(stitched), why=why)


def larger_budget(host: Host) -> list[Remedy]:
    if host.most_budget_gib and host.budget_gib and host.most_budget_gib < host.budget_gib + PARTITION_GIB:
        return [MORE_RAM]
    limit = f"to at most {host.most_budget_gib} GiB" if host.ram_gib else "if the host has RAM to spare"
    return [remedy("raise-budget", limit=limit), MORE_RAM]


def feed_the_pool(stitched: StitchedRun, host: Host) -> Remedy:
    """For a build that has the pinned pool, and yet uploads from pageable memory."""
    if host.has_automatic_budget:
        lever = "raise memory.safety_margin, since the budget is automatic"
    else:
        lever = "lower memory.total_budget" + (f" from {host.budget_gib:.0f} GiB" if host.budget_gib else "")
    if stitched.log.has("pool_fallback", "pool_alloc_failed"):
        return remedy("leave-ram-for-pool", lever=lever)
    return remedy("examine-pool", lever=lever)


def faster_link(host: Host) -> tuple[Link | None, Remedy] | None:
    """The next step up and how to get it; no link if the present one is unknown. None if there is no step."""
    link, newest = host.link, host.card_generation
    if full := host.full_link:
        return full, remedy("reseat-card", link=link, full=full)
    if link is None:
        return None, remedy("faster-link")
    if link.generation >= (newest or NEWEST_GENERATION):
        return None
    newer = Link(newest or link.generation + 1, link.width)
    return newer, remedy("newer-slots" if newest else "newer-slots-if-supported", newer=newer, link=link)


def link_remedies(host: Host) -> list[Remedy]:
    return [step[1]] if (step := faster_link(host)) else []


def b_g2_threads(stitched: StitchedRun) -> list[Remedy]:
    if threads := stitched.log.last("gpu_threads", "gpu_threads"):
        return [remedy("more-b-g2-threads", threads=threads)]
    return []
