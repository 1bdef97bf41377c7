"""causes -> findings: named rules, each of which finds, rules out, or says what it would need."""

from collections.abc import Callable, Iterator

from gapscope.analysis import Analysis
from gapscope.findings import contention, handoff, health, lock, supply, uploads
from gapscope.findings.case import Case
from gapscope.findings.finding import Finding, Findings, NotChecked, Outcome, RuledOut
from gapscope.findings.remedies import for_reference_prover

__all__ = ["Findings", "apply_rules"]

RULES: tuple[Callable[[Case], Iterator[Outcome]], ...] = (
    uploads.pageable_upload,
    uploads.pool_fallback,
    uploads.exposed_upload,
    uploads.unhidden_upload,
    uploads.srs_streaming,
    uploads.narrow_link,
    lock.barrier_wait,
    lock.b_g2_critical_path,
    lock.whole_call_lock,
    lock.host_work_under_lock,
    supply.starvation,
    supply.no_work,
    handoff.pinning_every_call,
    handoff.tracker_lock,
    handoff.slow_handoff,
    health.failed_proofs,
    health.unused_gpu,
    health.cold_start,
    contention.memory_contention,
    health.missing_lines,
)


def apply_rules(analysis: Analysis) -> Findings:
    case = Case(analysis)
    outcomes = [
        outcome
        for rule in (RULES if analysis.window_ms else [health.failed_proofs])
        for outcome in rule(case)
    ]
    found = [outcome for outcome in outcomes if isinstance(outcome, Finding)]
    if case.setup.prover is not None:
        found = [for_reference_prover(finding) for finding in found]
    # The sort is stable, so findings about no cause keep the order of the rules.
    found.sort(key=lambda f: (-case.total_ms(f.cause), -(f.lost_ms or 0)) if f.cause else (0, 0))
    return Findings(
        found,
        [outcome for outcome in outcomes if isinstance(outcome, RuledOut)],
        [outcome for outcome in outcomes if isinstance(outcome, NotChecked)],
    )
