"""Is a host well? One judgement of its recent past, for every command."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol

import polars as pl

from gapscope.analysis import Analysis, analyse
from gapscope.analysis.incidents import stall_after_ms
from gapscope.analysis.jobs import most_failed
from gapscope.analysis.pace import Work
from gapscope.analysis.window import Window
from gapscope.evidence.sources import Evidence
from gapscope.model.findings import Finding
from gapscope.model.health import Health, Limits, Problem, State
from gapscope.model.incident import Incident
from gapscope.model.run import Run, zero_ms
from gapscope.util.text import counted, duration, percent, shown

_RESTART_MS = 300_000  # a prover that stopped this long ago is not merely being restarted


class JudgedRun(Protocol):
    """A whole run, with no selection."""

    @property
    def run(self) -> Run: ...

    @property
    def evidence(self) -> Evidence: ...

    def incidents_at(self, now_ms: float) -> list[Incident]: ...

    def alarms(self, analysis: Analysis) -> list[Finding]: ...


class _Recent(NamedTuple):
    """A run, with the recent past on its clock."""

    judged: JudgedRun
    since_ms: float
    now_ms: float
    analysis: Analysis
    jobs: pl.DataFrame  # that finished in it


def judge(name: str, runs: Sequence[JudgedRun], now: datetime | timedelta, limits: Limits) -> Health:
    """`now` is a moment in UTC, or how long the log has been silent since its last line."""
    last = runs[-1].run
    if not last.setup.has_log:
        return Health.unknown(name, "A trace does not show what became of the jobs. Give the prover's log.")
    if not last.setup.has_clock and len(last.calls):
        why = "No line has a clock, so the recent past is unknown. Keep the daemon's whole output (2>&1)."
        return Health.unknown(name, why)
    epoch = last.setup.epoch
    if isinstance(now, timedelta):
        now_ms = last.end_at_ms + now.total_seconds() * 1000
    elif epoch is None:
        why = "The log has no timestamps to set a date against. Keep the daemon's stdout, or give --now end."
        return Health.unknown(name, why)
    else:
        now_ms = (now - epoch).total_seconds() * 1000
    recent = list(_recent_runs(runs, now_ms, limits.last_ms))
    if not recent:
        return Health.unknown(name, "The log begins after that time. Give a later --now.")

    jobs = pl.concat(each.jobs.select("status") for each in recent)
    complete, failed, lost = map(jobs["status"].to_list().count, ("complete", "failed", "lost"))
    is_failing = most_failed(jobs)
    seconds, computing = _pace([each.analysis for each in recent])
    problems = [
        *(problem for each in recent for problem in _incidents(each, is_failing)),
        *_idle_hardware(recent[-1]),
        *_beyond_limits(recent, seconds, computing, limits),
    ]
    until = epoch and epoch + timedelta(milliseconds=now_ms)
    return Health(
        name,
        tuple(sorted(problems, key=lambda problem: -problem.state.urgency)),
        since=until and until - timedelta(milliseconds=limits.last_ms),
        until=until,
        complete_jobs=complete,
        failed_jobs=failed,
        lost_jobs=lost,
        seconds_per_proof=seconds,
        computing_share=computing,
        last_line_age_s=max(now_ms - last.end_at_ms, 0) / 1000,
    )


def _recent_runs(judged: Sequence[JudgedRun], now_ms: float, last_ms: float) -> Iterator[_Recent]:
    """Those with a line in the recent past, and the one under way. `now_ms` is on the last one's clock."""
    runs = [each.run for each in judged]
    own_nows_ms = (now_ms - zero_ms(runs[number:]) for number in range(len(runs)))
    begun = [(each, ms) for each, ms in zip(judged, own_nows_ms, strict=True) if ms >= 0]
    for each, own_now_ms in begun:
        run, since_ms = each.run, own_now_ms - last_ms
        if run.end_at_ms >= since_ms or not run.is_over or each is begun[-1][0]:
            end_ms = min(own_now_ms, run.end_at_ms)
            first_ms = min(run.calls["start_at_ms"].drop_nulls(), default=end_ms)
            window = Window.between(run, min(max(since_ms, first_ms), end_ms), end_ms)
            jobs = run.jobs.filter(pl.col("finished_at_ms").is_between(since_ms, own_now_ms))
            yield _Recent(each, since_ms, own_now_ms, analyse(run, each.evidence, window), jobs)


def _pace(analyses: list[Analysis]) -> tuple[float | None, float | None]:
    """Seconds per proof, and the share of the time spent computing, while there was work."""
    busy = [
        (each, each.window_ms - each.causes["no_work"].ms)
        for each in analyses
        if each.proofs and each.window_ms
    ]
    if not (busy_ms := sum(ms for _, ms in busy)):
        return None, None
    proofs = Work.total(each.work for each, _ in busy).equivalent_proofs
    seconds = sum(ms / len(each.gpus) for each, ms in busy) / 1000 / proofs
    return seconds, sum(each.causes["compute"].ms for each, _ in busy) / busy_ms or None


def _incidents(recent: _Recent, is_failing: bool) -> Iterator[Problem]:
    for incident in recent.judged.incidents_at(recent.now_ms):
        goes_on = incident.last_at_ms >= recent.now_ms or (
            incident.is_open and incident.finding != "failed-proofs"
        )
        if incident.start_at_ms > recent.now_ms or not (goes_on or incident.last_at_ms >= recent.since_ms):
            continue
        if incident.kind == "stall" and recent.now_ms - incident.start_at_ms < stall_after_ms(
            recent.analysis.run
        ):
            continue  # at that moment it was not yet one
        if incident.kind == "failures" and incident.finding != "crash-loop":
            is_acute = is_failing or incident.finding == "lost-jobs"
        else:
            is_acute = goes_on
        state = State.CRITICAL if is_acute and incident.type.severity == "critical" else State.WARNING
        yield Problem(state, incident.finding or incident.kind, incident.sentence)


def _idle_hardware(recent: _Recent) -> Iterator[Problem]:
    run = recent.analysis.run
    if run.is_over and (stopped_ms := recent.now_ms - run.end_at_ms) > _RESTART_MS:
        yield Problem(State.WARNING, "stopped", f"The prover stopped {duration(stopped_ms)} ago.")
    for finding in recent.judged.alarms(recent.analysis):
        if finding.severity == "warning":
            yield Problem(State.WARNING, finding.id, finding.evidence[0])


def _beyond_limits(
    recent: list[_Recent], seconds: float | None, computing: float | None, limits: Limits
) -> Iterator[Problem]:
    if seconds and (most := limits.max_seconds_per_proof) and seconds > most:
        yield Problem(
            State.WARNING, "slow-proofs", f"A proof took {seconds:.1f} s, against a limit of {most:g}."
        )
    if seconds and (least := limits.min_computing_share):
        if computing is None:
            sentence = "This log does not say how long the GPU computed. Leave out --min-computing."
            yield Problem(State.UNKNOWN, "little-computing", sentence)
        elif computing < least:
            sentence = (
                f"The GPU computed about {percent(computing)} of the time, against {percent(least)} asked."
            )
            yield Problem(State.WARNING, "little-computing", sentence)
    for kind, deadline_ms in limits.deadlines_ms.items():
        if late := [job for each in recent for job in _late_jobs(each, kind, deadline_ms)]:
            took_ms, job_id = max(late)
            sentence = (
                f"{counted(len(late), f'{kind} job')} passed the deadline of {duration(deadline_ms)}; "
                f"{shown(job_id, 80)} took {duration(took_ms)} or more."
            )
            yield Problem(State.CRITICAL, "deadline", sentence)


def _late_jobs(recent: _Recent, kind: str, deadline_ms: float) -> list[tuple[float, str]]:
    """Those that finished in the recent past, or are still under way."""
    run = recent.analysis.run
    until_ms = pl.col("finished_at_ms").fill_null(run.end_at_ms if run.is_over else recent.now_ms)
    took_ms = until_ms.clip(upper_bound=recent.now_ms) - pl.col("accepted_at_ms")
    late = run.jobs.filter(pl.col("proof_kind") == kind, until_ms >= recent.since_ms, took_ms > deadline_ms)
    return late.select(took_ms, pl.col("job_id").fill_null("one")).rows()
