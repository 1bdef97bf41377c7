"""The remedies whose choice or values depend on the run. Rules and predictions share them."""

import math

from gapscope.adapters.cuzk.host import (
    KEPT_GIB,
    NEWEST_GENERATION,
    PARTITION_GIB,
    Host,
    Link,
    most_synthesis_workers,
)
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.model.actions import Remedy, Setting, remedy
from gapscope.util.arrays import floats, known
from gapscope.util.intervals import most_at_once
from gapscope.util.text import counted, listed

RELEASE = "Curio v1.28.1 or later"
MORE_RAM = remedy("more-ram", partition_gib=PARTITION_GIB)
NO_BATCHES = remedy("no-batches", setting=Setting("scheduler", "max_batch_size", 1))
PACER_OFF = remedy("looser-pacer", setting=Setting("pipeline", "max_gpu_queue_depth", 0))


def is_outdated(stitched: StitchedRun) -> bool:
    return stitched.setup.prover == "cuzk" and not stitched.setup.is_at_least("lock-timed")


def upgrade(stitched: StitchedRun, keeps_workers: bool = True) -> Remedy:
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
    if keeps_workers and (workers := stitched.log.last("dispatcher_start", "partition_workers")):
        setting = Setting("pipeline", "max_parallel_synthesis", workers)
        return remedy("upgrade-and-rename-workers", release=RELEASE, brings=brings, setting=setting)
    return remedy("upgrade", release=RELEASE, brings=brings)


def second_worker(stitched: StitchedRun, hides: str) -> list[Remedy]:
    if not stitched.setup.is_at_least("narrow-lock"):
        return [upgrade(stitched)]
    name = {None: "check-second-worker", 1: "second-worker"}.get(stitched.setup.workers_per_gpu)
    return [remedy(name, hides=hides, setting=Setting("gpus", "gpu_workers_per_device", 2))] if name else []


def synthesis_setting(stitched: StitchedRun) -> str:
    """The key that bounds how many partitions are synthesised at once."""
    if stitched.log.last("dispatcher_start", "partition_workers") or not stitched.setup.is_at_least(
        "ntt-detail"
    ):
        return "synthesis.partition_workers"
    if stitched.setup.dialect == "lock-timed" or stitched.log.last("pipeline_start", "synth_worker_count"):
        return "pipeline.max_parallel_synthesis"
    return "memory.total_budget" if stitched.log.has("memory_budget") else "synthesis.partition_workers"


def syntheses_at_once(stitched: StitchedRun) -> int:
    """As many as the daemon allows, or else the most that the log shows."""
    start_ms, end_ms = (floats(stitched.syntheses, f"{name}_at_ms") for name in ("start", "end"))
    is_timed = known(start_ms + end_ms)
    if stitched.setup.synthesis_workers or not is_timed.any():
        return stitched.setup.synthesis_workers or 0
    return most_at_once(start_ms[is_timed], end_ms[is_timed])


def _syntheses_setting(stitched: StitchedRun, host: Host, count: int) -> Setting:
    key = synthesis_setting(stitched)
    if key != "memory.total_budget":
        return Setting.named(key, count)
    size_gib = (host.budget_gib or 0) + (count - syntheses_at_once(stitched)) * PARTITION_GIB
    return budget_setting(min(max(size_gib, KEPT_GIB + PARTITION_GIB), host.most_budget_gib or math.inf))


def fewer_syntheses(stitched: StitchedRun, host: Host, needed: float, why: str) -> list[Remedy]:
    """A third fewer, but no fewer than are `needed` to keep up, which is NaN where it is unknown."""
    was = syntheses_at_once(stitched)
    count = math.ceil(max(was * 2 / 3, needed if needed > 0 else 0, 2))
    if count >= was:
        return []
    return [remedy("fewer-syntheses", setting=_syntheses_setting(stitched, host, count), why=why)]


def more_syntheses(stitched: StitchedRun, host: Host, needed: float) -> list[Remedy]:
    was, budget_gib = syntheses_at_once(stitched), host.usable_budget_gib or host.most_budget_gib
    wanted = _wanted_syntheses(was, needed)
    if host.cores and host.cores <= was:
        return []
    has_own_limit = synthesis_setting(stitched) != "memory.total_budget"
    most = most_synthesis_workers(budget_gib) if budget_gib else wanted
    if not has_own_limit or most <= was:
        return larger_budget(stitched, host, needed)
    count = min(wanted, most, host.cores or wanted)
    return [remedy("more-syntheses", setting=_syntheses_setting(stitched, host, count))]


def _wanted_syntheses(was: int, needed: float) -> int:
    """Half as many again, where the pace does not say how many more it takes."""
    return math.ceil(needed if needed > was else max(1.5 * was, 2))


def budget_setting(size_gib: float) -> Setting:
    """The daemon reads a fraction as 50 GiB, so the size is rounded down."""
    return Setting("memory", "total_budget", f"{math.floor(size_gib)}GiB")


def larger_budget(stitched: StitchedRun, host: Host, needed: float) -> list[Remedy]:
    if not host.most_budget_gib:
        was = syntheses_at_once(stitched)
        added_gib = (_wanted_syntheses(was, needed) - was) * PARTITION_GIB
        size_gib = math.ceil((host.budget_gib or KEPT_GIB + was * PARTITION_GIB) + added_gib)
        ram_gib = host.ram_for_gib(size_gib)
        return [remedy("raise-budget-if-ram", ram_gib=ram_gib, setting=budget_setting(size_gib)), MORE_RAM]
    if host.budget_gib and host.most_budget_gib < host.budget_gib + PARTITION_GIB:
        return [MORE_RAM]
    return [remedy("raise-budget-to", setting=budget_setting(host.most_budget_gib)), MORE_RAM]


def jobs_in_hand(stitched: StitchedRun) -> int:
    """Enough to fill every synthesis worker and GPU worker, and one more to follow."""
    setup, syntheses = stitched.setup, stitched.syntheses
    partitions_a_job = max(syntheses["partition"].drop_nulls().n_unique(), 1)
    workers = (setup.synthesis_workers or partitions_a_job) + len(setup.gpus) * (setup.workers_per_gpu or 1)
    return math.ceil(workers / partitions_a_job) + 1


def more_jobs(stitched: StitchedRun) -> Remedy:
    return remedy("more-jobs", jobs=counted(jobs_in_hand(stitched), "job"))


def examine_pool(stitched: StitchedRun) -> Remedy:
    """For a build that has the pinned pool, and yet uploads from pageable memory."""
    log = stitched.log
    if log.has("pool_fallback", "pool_alloc_failed"):
        held_gib = log.last("pool_fallback", "pool_total_gib")
        held = f" once the pool held {held_gib:.0f} GiB" if held_gib else ""
        return remedy("examine-refused-pinning", held=held)
    if log.has("synthesis_complete", "hot_path", "engine_start"):
        return remedy("examine-pool", release=RELEASE)
    return remedy("capture-pool-warnings")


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


def b_g2_threads(stitched: StitchedRun, host: Host) -> list[Remedy]:
    threads = stitched.log.last("gpu_threads", "gpu_threads") or 0
    more = min(2 * threads, host.installed_cores or host.cores or 2 * threads)
    if more <= threads:
        return []
    return [remedy("more-b-g2-threads", threads=threads, setting=Setting("gpus", "gpu_threads", more))]
