"""The Result as plain data. docs/output.md lists the keys."""

from dataclasses import asdict
from datetime import date
from typing import Any

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.attribution import GpuTime
from gapscope.analysis.gaps import gap_histogram, longest
from gapscope.analysis.incidents import Incident
from gapscope.analysis.jobs import latency_by_kind
from gapscope.app.fleet import Fleet
from gapscope.model.findings import Finding
from gapscope.model.history import Restart
from gapscope.model.result import Result, RunResult
from gapscope.render.check import health_data

SCHEMA = 1
_WORST_GAPS = 10
_PARTITION_KEYS = (
    *("call", "job_id", "partition", "proof_kind", "circuits", "gpu", "worker", "status", "doubt", "pinned"),
    *("cold", "start_at_ms", "end_at_ms"),
)


def diagnosis_data(result: Result, *, partitions: bool = True) -> dict[str, Any]:
    notes = result.events.notes
    return {
        "schema": SCHEMA,
        "host": asdict(result.facts) if result.facts else None,
        "health": health_data(result.health),
        "days": _rounded([asdict(day) for day in result.days]),
        "restart": _restart(result.restart) if result.restart else None,
        "input": {
            "files": result.events.sources,
            "lines": notes.lines_read,
            "torn_lines_repaired": notes.torn_repaired,
            "unreadable_lines": notes.unreadable,
            "unreadable_examples": [example._asdict() for example in notes.examples],
        },
        "caveats": result.caveats,
        "runs": [{"name": result.name} | _run(run, partitions) for run in result.runs],
    }


def fleet_data(fleet: Fleet) -> dict[str, Any]:
    ranks = {host.name: host.rank for host in fleet.ranked if not host.is_diagnosed}
    return {
        "hosts": [_rounded(asdict(host)) | {"health": health_data(host.health)} for host in fleet.hosts],
        "failures": [{"log": log, "error": error, "rank": ranks[log]} for log, error in fleet.failures],
        "shared_findings": list(fleet.shared),
    }


def _run(run: RunResult, partitions: bool) -> dict[str, Any]:
    analysis, setup = run.analysis, run.analysis.setup
    data = {
        "run": analysis.run.number,
        "incidents": [incident_data(incident) for incident in run.incidents],
        "prover": setup.prover,
        "settings": dict(analysis.run.settings),
        "dialect": setup.dialect,
        "dialect_is_certain": setup.dialect_is_certain,
        "started_at": f"{setup.epoch.isoformat()}Z" if setup.epoch else None,
        "has_clock": setup.has_clock,
        "workers_per_gpu": setup.workers_per_gpu,
        "calls": len(analysis.calls),
        "proofs": analysis.proofs if setup.has_clock and setup.has_log else None,
        "seconds_per_proof": analysis.seconds_per_proof,
        "pace_by_kind": [each._asdict() for each in analysis.work.paces(analysis.seconds_per_proof)],
        "gpus": [_gpu(gpu, setup.has_clock) for gpu in analysis.gpus],
        "findings": [_finding(finding, run) for finding in run.findings.found],
        "ruled_out": [asdict(check) for check in run.findings.ruled_out],
        "not_checked": [asdict(check) for check in run.findings.not_checked],
        "caveats": [*run.caveats, *run.doubts],
        "phases": {name: asdict(spread) for name, spread in analysis.spreads.items()},
        "variation": asdict(run.variation) if run.variation else None,
        "call_time": run.call_time.parts_ms if run.call_time else None,
        "uploads": [asdict(upload) for upload in analysis.uploads],
        "activity": _activity(analysis),
        "samples": _samples(analysis),
        "next_step": analysis.next_step,
        "gaps": _gaps(analysis),
        "latency": latency_by_kind(run.jobs).to_dicts(),
        "job_stories": [asdict(story) for story in run.job_stories],
        "whatif": run.advice.to_json() if run.advice else None,
    }
    rows = {"jobs": _jobs(run), "partitions": _partitions(analysis)} if partitions else {}
    # A new field may be in seconds, so it is not rounded.
    return {**_rounded(data), "new_fields": [asdict(field) for field in analysis.new_fields], **rows}


def incident_data(incident: Incident) -> dict[str, Any]:
    started, ended = (incident.utc(at_ms) for at_ms in (incident.start_at_ms, incident.end_at_ms))
    return {
        "kind": incident.kind,
        "finding": incident.finding,
        "start_at_ms": incident.start_at_ms,
        "end_at_ms": incident.end_at_ms,
        "started_at": started and f"{started.isoformat()}Z",
        "ended_at": ended and f"{ended.isoformat()}Z",
        "summary": incident.sentence,
        "details": list(incident.details),
        "counts": dict(incident.counts),
        "slower_by": incident.slower_by,
        "gpus": list(incident.gpus),
        "job_ids": list(incident.job_ids),
    }


def _restart(restart: Restart) -> dict[str, Any]:
    at = f"{restart.at.isoformat()}Z" if restart.at else None
    return {**_rounded(asdict(restart)), "at": at, "settings": [each._asdict() for each in restart.settings]}


def _jobs(run: RunResult) -> list[dict[str, Any]]:
    return run.jobs.drop("start_seq").with_columns(pl.col(pl.Float64).round(3)).to_dicts()


def _gpu(gpu: GpuTime, has_clock: bool) -> dict[str, Any]:
    return {
        "gpu": gpu.gpu,
        "window_ms": gpu.window_ms,
        "start_at_ms": gpu.start_at_ms if has_clock and gpu.window_ms else None,
        "timeline_busy_ms": gpu.timeline_busy_ms,
        "causes": {cause: figure._asdict() for cause, figure in gpu.causes.items()},
    }


def _samples(analysis: Analysis) -> list[dict[str, Any]]:
    keys = ("utc_offset_ms", "matched_by", "is_sure", "correlation")
    return [
        asdict(gpu)
        | {
            "files": [
                {"path": str(each.path), "samples": len(each.table)}
                | {key: getattr(each, key) for key in keys}
                for each in analysis.evidence.samples.of(gpu.gpu)
            ]
        }
        for gpu in analysis.sampled
    ]


def _finding(finding: Finding, run: RunResult) -> dict[str, Any]:
    data = asdict(finding)
    for instance in data["instances"]:
        del instance["seq"]
    gain = run.advice.gain_for(finding.id) if run.advice else None
    return data | {"predicted_gain": gain.to_json() if gain else None}


def _activity(analysis: Analysis) -> dict[str, Any] | None:
    activity, work = analysis.evidence.activity, analysis.device_work
    if not activity or not work:
        return None
    return {
        "file": str(activity.path),
        "form": activity.form.name.lower(),
        "covered_ms": activity.covered_ms,
        "dropped_records": activity.dropped,
        "alignment": asdict(activity.alignment) if activity.alignment else None,
        "cards": [{"gpu": gpu, **asdict(card)} for gpu, card in sorted(activity.gpus.items())],
        **asdict(work),
    }


def _gaps(analysis: Analysis) -> dict[str, Any]:
    def summary(gaps: pl.DataFrame) -> dict[str, Any]:
        worst = longest(gaps, _WORST_GAPS)
        return {"count": len(gaps), "total_ms": gaps["duration_ms"].sum(), "worst": worst.to_dicts()}

    gaps = analysis.gaps
    return summary(gaps) | {
        "histogram": gap_histogram(gaps),
        "between_jobs": summary(gaps.filter("job_ends")),
    }


def _partitions(analysis: Analysis) -> list[dict[str, Any]]:
    if not analysis.setup.has_log:
        return []
    calls = analysis.calls.select(_PARTITION_KEYS).hstack(
        analysis.logged.select(analysis.vocabulary.partition_keys)
    )
    calls = calls.with_columns(pl.col(pl.Float64).exclude(list(analysis.vocabulary.new_columns)).round(3))
    if not analysis.setup.has_clock:
        calls = calls.with_columns(gpu=None)
    return calls.with_columns(breakdown=analysis.breakdown.drop("call").to_struct()).to_dicts()


def _rounded(value: Any) -> Any:
    """A microsecond is finer than any log, and JSON has no NaN."""
    if isinstance(value, float):
        return round(float(value), 3) if abs(value) < float("inf") else None
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, dict):
        return {key: _rounded(inner) for key, inner in value.items()}
    return [_rounded(inner) for inner in value] if isinstance(value, list | tuple) else value
