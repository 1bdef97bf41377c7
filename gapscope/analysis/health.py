"""Is a host well? One judgement of its recent past, for every command. It is OK only on evidence."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from gapscope.analysis import Analysis, analyse
from gapscope.analysis.deadlines import late_jobs, lateness
from gapscope.analysis.jobs import most_failed
from gapscope.analysis.ledger import in_hand, jobs_at, stall_after_ms, stalls_at_ms
from gapscope.analysis.pace import Work
from gapscope.analysis.recent import JudgedRun, log_end_ms, recent_runs
from gapscope.analysis.window import Window
from gapscope.model.health import Health, Limits, Problem, State
from gapscope.model.host_status import HostStatus
from gapscope.model.incident import Incident
from gapscope.model.run import COULD_NOT_START, DEADLINES_MS, Run
from gapscope.util.text import duration, percent, shown

_RESTART_MS = 300_000  # a prover that stopped this long ago is not merely being restarted
_CLOCK_SLACK_MS = 60_000
_FAILED_IN_A_ROW = 3  # after so many, a host is not well again until a proof succeeds
NOT_RUNNING = Problem(State.CRITICAL, "not-running", "The prover is not running.")
_NO_OUTCOME = Problem(
    State.UNKNOWN,
    "unreadable",
    "The log does not show what became of any job. A whole, unfiltered one would.",
)


class _Recent(NamedTuple):
    """A run, with the recent past on its clock."""

    judged: JudgedRun
    since_ms: float
    now_ms: float
    analysis: Analysis
    incidents: list[Incident]
    jobs: pl.DataFrame  # the ledger, as of now


def judge(
    name: str, runs: Sequence[JudgedRun], now: HostStatus | datetime | timedelta, limits: Limits
) -> Health:
    """`now` is the present, a moment in UTC, or how long the log has been silent since its last line."""
    last = runs[-1].run
    if not last.setup.has_log:
        return Health.unknown(name, "A trace does not show what became of the jobs. Give the prover's log.")
    is_running = now.is_running if isinstance(now, HostStatus) else None
    if not last.setup.has_clock and len(last.calls):
        why = "No line has a clock, so the recent past is unknown. Keep the daemon's whole output (2>&1)."
        return unjudged(name, why, is_running)
    if isinstance(now, datetime) and last.setup.epoch is None:
        why = "The log has no timestamps to set a date against. Keep the daemon's stdout, or give --now end."
        return Health.unknown(name, why)
    end_ms = log_end_ms(runs)
    now_ms, notes = present_ms(last, end_ms, now)
    found = recent_runs(runs, now_ms, limits.last_ms)
    if not found.runs:
        return Health.unknown(name, "The log begins after that time. Give a later --now.")
    recent = [_examined(each, own_now_ms, limits.last_ms) for each, own_now_ms in found.runs]

    ended = pl.concat(  # on one clock
        each.jobs.select("status", "error", pl.col("finished_at_ms") - each.now_ms) for each in recent
    ).filter(pl.col("finished_at_ms").is_between(-limits.last_ms, 0))
    seconds, computing = _pace([each.analysis for each in recent])
    incidents = _incidents(recent, most_failed(ended) or _keeps_failing(recent[-1]))
    missed = dict(_missed_deadlines(recent, limits))
    problems = [
        *_is_it_alive(recent[-1], is_running, now_ms - end_ms, limits),
        *(problem for problem in incidents if problem.id.removeprefix("late-") not in missed),
        *missed.values(),
        *_beyond_limits(seconds, computing, limits),
    ]
    if isinstance(now, HostStatus) and now.lost_lines:
        problems.append(Problem(State.UNKNOWN, "lost-lines", f"Lines were lost: {now.lost_lines}."))
    if not problems and _shows_no_outcome(recent):
        problems.append(_NO_OUTCOME)
    until = last.setup.epoch and last.setup.epoch + timedelta(milliseconds=now_ms)
    zone = last.setup.zone
    if isinstance(now, HostStatus) and last.setup.is_local_time:
        until, zone = now.now, "UTC"
    counts = [ended["status"].to_list().count(status) for status in ("complete", "failed", "lost")]
    complete, failed, lost = counts if found.is_whole else (None, None, None)
    return Health(
        name,
        tuple(sorted(problems, key=lambda problem: problem.gravity, reverse=True)),
        since=until and until - timedelta(milliseconds=limits.last_ms),
        until=until,
        zone=zone,
        complete_jobs=complete,
        failed_jobs=failed,
        lost_jobs=lost,
        stalled_jobs=sum(_stalled_count(each) for each in recent),
        seconds_per_proof=seconds,
        computing_share=computing,
        last_line_age_s=max(now_ms - end_ms, 0) / 1000,
        notes=notes,
    )


def unjudged(name: str, why: str, is_running: bool | None) -> Health:
    """Of a host whose log tells nothing."""
    unknown = Health.unknown(name, why)
    return Health(name, (NOT_RUNNING, *unknown.problems)) if is_running is False else unknown


def present_ms(
    last: Run, end_ms: float, now: HostStatus | datetime | timedelta
) -> tuple[float, tuple[str, ...]]:
    """On the last run's clock, where the log ends at `end_ms`; and a sentence if that clock is wrong."""
    epoch = last.setup.epoch
    if isinstance(now, timedelta):
        return end_ms + now.total_seconds() * 1000, ()
    if isinstance(now, datetime):
        return (now - (epoch or now)).total_seconds() * 1000, ()
    age_ms = max(now.log_age_s or 0, 0) * 1000
    if last.setup.is_local_time and now.prover_line_at:
        return end_ms + max((now.now - now.prover_line_at).total_seconds() * 1000, 0), ()
    if epoch is None or last.setup.is_local_time:
        return end_ms + age_ms, ()
    # No line is newer than its file, so the file's age corrects a clock that is ahead.
    by_clock_ms = (now.now - epoch).total_seconds() * 1000
    if (ahead_ms := end_ms + age_ms - by_clock_ms) <= _CLOCK_SLACK_MS:
        return max(by_clock_ms, end_ms), ()
    return end_ms + age_ms, (f"The log's clock is {duration(ahead_ms)} ahead, which was allowed for.",)


def _examined(judged: JudgedRun, now_ms: float, last_ms: float) -> _Recent:
    run, since_ms = judged.run, now_ms - last_ms
    end_ms = min(now_ms, run.end_at_ms)
    first_ms = min(run.calls["start_at_ms"].drop_nulls(), default=end_ms)
    window = Window.between(run, min(max(since_ms, first_ms), end_ms), end_ms)
    analysis, incidents = analyse(run, judged.evidence, window), judged.incidents_at(now_ms)
    return _Recent(judged, since_ms, now_ms, analysis, incidents, jobs_at(run, now_ms))


def _stalled_count(recent: _Recent) -> int:
    is_stalled = stalls_at_ms(recent.analysis.run) < recent.now_ms  # which allows for a moment in the past
    return int((recent.jobs["status"] == "stalled").filter(is_stalled).sum())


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


def _is_it_alive(
    recent: _Recent, is_running: bool | None, silent_ms: float, limits: Limits
) -> Iterator[Problem]:
    run = recent.analysis.run
    has_ended = run.is_over and recent.now_ms >= run.end_at_ms
    last_words = run.failures.filter(pl.col("message") == COULD_NOT_START)["error"]
    if has_ended and len(last_words) and not is_running:
        yield NOT_RUNNING._replace(sentence=f"The prover could not start: {shown(last_words[-1], 160)}.")
    elif is_running is False:
        yield NOT_RUNNING
    elif has_ended and (stopped_ms := recent.now_ms - run.end_at_ms) > _RESTART_MS:
        sentence = f"The prover stopped {duration(stopped_ms)} ago."
        if is_running:
            sentence += " It runs again, but writes to another log. Give that one."
        yield Problem(State.WARNING, "stopped", sentence)
    elif is_running is None and silent_ms > limits.max_silence_ms and not in_hand(run).any():
        sentence = (
            f"The log has been silent for {duration(silent_ms)}, and cannot tell an idle prover from a dead "
            "one. Check user@host, which sees the process, or raise --max-silence."
        )
        yield Problem(State.UNKNOWN, "silent", sentence)
    for finding in recent.judged.alarms(recent.analysis):
        if finding.severity == "warning":
            yield Problem(State.WARNING, finding.id, finding.evidence[0])


def _shows_no_outcome(recent: list[_Recent]) -> bool:
    """Whether there was work, of which the log shows neither that it ended nor that it is in hand."""
    has_work = any(len(each.jobs) or len(each.analysis.run.calls) for each in recent)
    return has_work and all(
        (each.jobs["status"] == "cut").all() and not in_hand(each.analysis.run).any() for each in recent
    )


def _keeps_failing(recent: _Recent) -> bool:
    """Whether the last few jobs to end all failed, however long ago."""
    ended = recent.jobs.filter(pl.col("finished_at_ms") <= recent.now_ms, pl.col("status") != "cut")
    last = ended.unique("finished_at_ms").sort("finished_at_ms").tail(_FAILED_IN_A_ROW)
    return last["status"].to_list().count("failed") == _FAILED_IN_A_ROW


def _incidents(recent: list[_Recent], is_acute: bool) -> Iterator[Problem]:
    """Of several alike, as in each run of a crash loop, the latest of the gravest stands for all."""
    found = dict[str, list[Problem]]()
    for each in recent:
        for incident in each.incidents:
            if state := _state_of(incident, each, is_acute, each is recent[-1]):
                name = incident.finding or incident.kind
                found.setdefault(name, []).append(Problem(state, name, incident.sentence))
    for alike in found.values():
        worst = max(reversed(alike), key=lambda problem: problem.state.urgency)
        yield worst._replace(sentence=f"{worst.sentence} It is one of several.") if alike[1:] else worst


def _state_of(incident: Incident, recent: _Recent, is_acute: bool, is_latest: bool) -> State | None:
    """None if it plays no part in the recent past. `is_acute` says that failures outweigh the good jobs."""
    is_failure = incident.finding in ("failed-proofs", "killed")
    if is_failure:
        goes_on = is_latest and incident.is_open and _keeps_failing(recent)
    else:
        goes_on = incident.is_open or incident.last_at_ms > recent.now_ms
    if incident.start_at_ms > recent.now_ms or not (goes_on or incident.last_at_ms >= recent.since_ms):
        return None
    if is_latest and incident.finding == "not-running":
        return None  # it is the reason why the prover is not running
    run, lasted_ms = recent.analysis.run, recent.now_ms - incident.start_at_ms
    if incident.kind == "stall" and recent.now_ms < run.last_line_at_ms and lasted_ms < stall_after_ms(run):
        return None  # at that moment it was not yet one
    holds = is_acute if is_failure else goes_on or incident.finding == "lost-jobs"
    return State.CRITICAL if holds and incident.type.severity == "critical" else State.WARNING


def _missed_deadlines(recent: list[_Recent], limits: Limits) -> Iterator[tuple[str, Problem]]:
    """By kind, of the jobs that finished in the recent past, or are still under way."""
    for kind, deadline_ms in {**DEADLINES_MS, **limits.deadlines_ms}.items():
        late = [
            (took_ms, job_id, each.judged)
            for each in recent
            for job_id, took_ms, _ in late_jobs(
                each.analysis.run, kind, deadline_ms, each.since_ms, each.now_ms
            ).rows()
        ]
        if late:
            took_ms, job_id, judged = max(late, key=lambda job: job[0])
            sentences = [
                lateness(len(late), kind, deadline_ms, job_id, took_ms),
                *(judged.why_late(job_id) or ())[:1],
            ]
            yield kind, Problem(State.CRITICAL, "deadline", " ".join(sentences))


def _beyond_limits(seconds: float | None, computing: float | None, limits: Limits) -> Iterator[Problem]:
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
