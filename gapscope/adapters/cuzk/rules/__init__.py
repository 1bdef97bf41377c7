"""causes -> findings: named rules, each of which finds, rules out, or says what it would need."""

from collections.abc import Callable, Iterator

from gapscope.adapters.cuzk.rules import (
    configuration,
    contention,
    demand,
    handoff,
    health,
    link,
    lock,
    post,
    supply,
    uploads,
)
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.model.findings import Outcome

RULES: tuple[Callable[[CuzkContext], Iterator[Outcome]], ...] = (
    uploads.pageable_upload,
    uploads.pool_fallback,
    uploads.exposed_upload,
    uploads.srs_streaming,
    link.narrow_link,
    lock.barrier_wait,
    lock.b_g2_critical_path,
    lock.whole_call_lock,
    lock.host_work_under_lock,
    supply.starvation,
    demand.no_work,
    handoff.pinning_every_call,
    handoff.tracker_lock,
    handoff.slow_handoff,
    health.failed_proofs,
    health.lost_jobs,
    post.post_waited,
    configuration.configuration,
    health.unused_gpu,
    health.cold_start,
    contention.memory_contention,
    health.missing_lines,
)
