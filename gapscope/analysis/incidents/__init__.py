"""What went wrong in a run, and when. Incidents are found on the whole run, then narrowed to the window."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.incidents.failures import find_failures
from gapscope.analysis.incidents.restarts import CrashLoop, crash_loop_incident
from gapscope.analysis.incidents.signals import too_short_to_judge
from gapscope.analysis.incidents.slowdowns import find_slowdowns
from gapscope.analysis.incidents.stalls import find_stalls
from gapscope.analysis.ledger import stall_after_ms
from gapscope.analysis.rules import RuleContext
from gapscope.model.findings import Finding, Findings, finding_types, not_checked
from gapscope.model.incident import Incident
from gapscope.model.run import Run

__all__ = ["Incident", "find_incidents", "stall_after_ms", "with_incidents"]

_MOST_SENTENCES = 5


def find_incidents(
    analysis: Analysis,
    diagnose: Callable[[Analysis], Findings],
    loops: Iterable[CrashLoop] = (),
    now_ms: float | None = None,
    own: Iterable[Incident] = (),
) -> list[Incident]:
    """In time order. `diagnose` applies the prover's rules to any stretch of the run.

    `now_ms` is a moment on the run's clock after the log's end, up to which the prover has been silent.
    `own` are those that the prover's adapter found.
    """
    context = RuleContext(analysis)
    now_ms = max(now_ms or 0, analysis.run.last_line_at_ms)
    found = [
        *find_stalls(context, now_ms),
        *find_failures(context),
        *(crash_loop_incident(context, loop, now_ms) for loop in loops),
        *own,
    ]
    found += find_slowdowns(context, diagnose, tuple(found))
    return sorted(_selected(found, analysis), key=lambda incident: incident.start_at_ms)


def _selected(incidents: list[Incident], analysis: Analysis) -> Iterable[Incident]:
    window, selection = analysis.window, analysis.selection
    since_ms, until_ms = window.since_ms, window.until_ms
    if selection.job is not None and incidents:
        jobs = analysis.run.jobs.filter(pl.col("job_id") == selection.job)
        since_ms = max(since_ms, min(jobs["accepted_at_ms"].drop_nulls(), default=float("inf")))
        until_ms = min(until_ms, max(jobs["finished_at_ms"].fill_null(float("inf")), default=since_ms))
    for incident in incidents:
        is_anothers = selection.job is not None and incident.job_ids and selection.job not in incident.job_ids
        if is_anothers and incident.kind == "failures":
            continue
        if selection.gpus and incident.gpus and not set(selection.gpus) & set(incident.gpus):
            continue
        is_in_time = incident.last_at_ms >= since_ms or (incident.is_open and incident.kind != "failures")
        if is_in_time and incident.start_at_ms <= until_ms:
            yield incident


def with_incidents(findings: Findings, incidents: Sequence[Incident], run: Run) -> Findings:
    """Adds a finding for each sort of incident that the prover's rules do not cover."""
    found = list(findings.found)
    for name, kind in finding_types().items():
        if kind.severity not in ("critical", "warning") or any(each.id == name for each in found):
            continue
        if own := sorted((each for each in incidents if each.finding == name), key=lambda i: -i.duration_ms):
            evidence = (own[0].sentence, *own[0].details, *(each.sentence for each in own[1:_MOST_SENTENCES]))
            found.append(
                Finding(
                    name,
                    kind.title,
                    None,
                    None,
                    evidence,
                    own[0].remedies,
                    own[0].instances,
                    severity=kind.severity,
                )
            )
    disproved = {each.id for each in found[len(findings.found) :]}
    if any(incident.kind == "failures" for incident in incidents):
        disproved.add("failed-proofs")
    ruled_out = [check for check in findings.ruled_out if check.id not in disproved]
    unchecked = list(findings.not_checked)
    if all(each.kind != "slowdown" for each in incidents) and (needs := too_short_to_judge(run)):
        unchecked.append(not_checked("slowdown", needs))
    return replace(findings, found=found, ruled_out=ruled_out, not_checked=unchecked)
