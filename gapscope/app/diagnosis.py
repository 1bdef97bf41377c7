"""From a log to its Result. All the rules, replays and judgements have run when this returns."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from gapscope.analysis.caveats import run_caveats
from gapscope.analysis.days import days_of
from gapscope.analysis.deadlines import with_late_posts
from gapscope.analysis.health import judge
from gapscope.analysis.incidents import with_incidents
from gapscope.analysis.job_story import job_stories
from gapscope.analysis.jobs import job_table
from gapscope.analysis.variation import find_variation
from gapscope.app.examined import ExaminedLog, ExaminedRun
from gapscope.app.reading import Progress, Request, examine_log
from gapscope.app.restart import last_restart
from gapscope.model.findings import Findings
from gapscope.model.health import Health, Limits
from gapscope.model.incident import Incident
from gapscope.model.result import Result, RunResult

_REPLAYED_RUNS = 3  # of a log with many restarts, the latest that have enough calls


def diagnose_log(paths: Sequence[Path], request: Request, on_progress: Progress | None = None) -> Result:
    return conclude(examine_log(paths, request, on_progress), request)


def conclude(log: ExaminedLog, request: Request) -> Result:
    shown = _REPLAYED_RUNS if request.every_run else 1  # otherwise only the main run's advice is read
    replayed = log.telling_runs[-shown:] if request.replays else []
    results = {run: conclude_run(run, run in replayed) for run in log.runs}
    health, main = health_at_end(log), results[log.main_run]
    if main.advice and log.main_run in log.whole_runs:
        advice = main.advice.after_mending(health)
        results[log.main_run] = replace(main, advice=advice, findings=advice.without_purchases(main.findings))
    incidents = [incident for run in log.runs for incident in run.incidents]
    return Result(
        name=log.name,
        events=log.events,
        facts=log.facts,
        runs=list(results.values()),
        main_run=results[log.main_run],
        health=health,
        days=days_of([run.analysis for run in log.runs], incidents, request.cost_per_hour),
        restart=last_restart(log, request.replays),
        caveats=log.caveats,
        unused_samples=log.unused_samples,
    )


def health_at_end(log: ExaminedLog) -> Health:
    """As `check --now end` gives it."""
    return judge(log.name, log.whole_runs, timedelta(), Limits())


def conclude_run(examined: ExaminedRun, is_replayed: bool = True) -> RunResult:
    adapter, analysis = examined.adapter, examined.analysis
    findings, jobs = adapter.findings(analysis), job_table(analysis)
    advice = adapter.advise(analysis, examined.incidents) if is_replayed else None
    findings = with_incidents(
        advice.applied_to(findings) if advice else findings, examined.incidents, analysis.run
    )
    findings = with_late_posts(findings, analysis, adapter.why_late)
    return RunResult(
        analysis=analysis,
        findings=findings,
        incidents=[_advised(incident, findings) for incident in examined.incidents],
        jobs=jobs,
        job_stories=[] if analysis.selection.job is None else job_stories(analysis.run, jobs),
        caveats=[*analysis.evidence.samples.notes, *adapter.caveats(analysis), *run_caveats(analysis)],
        doubts=adapter.doubts(analysis),
        advice=advice,
        call_time=adapter.call_time(analysis),
        variation=find_variation(analysis),
        spans_days=examined.spans_days,
    )


def _advised(incident: Incident, findings: Findings) -> Incident:
    """Where the run has the incident's finding, that finding's advice holds, so that no two places differ."""
    finding = next((each for each in findings.found if each.id == incident.finding), None)
    if finding is None:
        return incident
    # The first sentence of lost jobs' evidence is the incident's own, and the rest explains it.
    details = finding.evidence[1:] if finding.id == "lost-jobs" else incident.details
    return replace(incident, details=details, remedies=finding.remedies)
