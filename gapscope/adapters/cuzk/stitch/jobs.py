"""A row for each attempt at a proof: when it arrived, how it ended, and where its time went."""

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch.circuits import proof_kinds
from gapscope.adapters.cuzk.stitch.failures import PANICKED
from gapscope.adapters.cuzk.stitch.stages import (
    latency_parts,
    running_syntheses,
    skipped_at_ms,
    stages_of,
)
from gapscope.adapters.cuzk.stitch.stamps import Stamps
from gapscope.adapters.cuzk.stitch.timeline import Timeline
from gapscope.model.run import JOB_STATUS, JOBS
from gapscope.util.arrays import Columns, Floats, Indices, Mask, first_known, floats, invert, known, take
from gapscope.util.tables import as_frame

_OVERDUE_FACTOR = 2  # a synthesis this much longer than the run's longest has lost its end line
_ROUNDING_MS = 2  # between a timestamp and an offset
_LONGEST_DELIVERY_MS = 240_000  # after its last call; a later timestamp comes from a stepped clock
_BESIDE_MS = 5000  # lines that tell of one event, on stderr and on stdout, are no further apart
_RACING_PICKUPS = 2  # whole jobs go first, so hardly any pickup can pass one that is queued
_FATAL = r"(?i)failed|panicked|NOT be returned"
# The errors that end a job without naming it. The service's `prove failed` only repeats one.
_FATAL_UNNAMED = r"(synthesis|proving|load|proof|PoRep C2.*) failed|task panicked|failed to split"
_BATCHED_KINDS = ("porep-c2", "snap-update")


def synthesis_end(syntheses: pl.DataFrame, log_end_ms: float) -> pl.Series:
    """When each synthesis stopped: at its end, its failure, its pickup, or the end of the log."""
    start = pl.col("start_at_ms")
    took = pl.col("end_at_ms") - start
    overdue = log_end_ms - start > _OVERDUE_FACTOR * took.max()
    assumed = pl.when(overdue).then(start + took.median()).otherwise(log_end_ms)
    return syntheses.select(pl.coalesce("end_at_ms", "failed_at_ms", "pickup_at_ms", assumed)).to_series()


def list_jobs(
    stamps: Stamps, syntheses: pl.DataFrame, calls: pl.DataFrame, failures: pl.DataFrame
) -> pl.DataFrame:
    """Row n is attempt n. Those that never began follow the others."""
    timeline = stamps.timeline
    jobs = _begun(timeline, syntheses, calls)
    jobs = _with_arrivals(jobs, stamps)
    job = pl.Series(jobs["job"], nan_to_null=True).cast(pl.UInt32)
    kinds = proof_kinds(timeline.log, timeline.job_ids).gather(job)
    leader = _batch_leaders(jobs, kinds, timeline)

    is_whole = _is_whole(jobs, kinds, stamps)
    done_ms = _first_of_each(jobs, _lines(stamps, "job_done"))
    done_ms = np.where(done_ms > jobs["last_at_ms"] + _LONGEST_DELIVERY_MS, jobs["last_at_ms"], done_ms)
    _add_unnamed_deliveries(done_ms, jobs, stamps)
    is_proved = is_whole & (jobs["ended"] >= jobs["partitions"])
    jobs["lacks_closing"] = _lacks_closing(jobs, done_ms, stamps).astype(np.float64)
    proved_ms = np.where(is_proved & (jobs["lacks_closing"] == 0), jobs["last_at_ms"], np.nan)
    lost_ms = _overwritten_at_ms(jobs, calls, timeline)[leader]
    finished_ms = first_known(done_ms, proved_ms[leader], lost_ms)
    failure = _failure_of_each(jobs, failures, timeline, finished_ms, leader)
    _add_lone_panics(failure, np.isnan(finished_ms), failures, syntheses, calls)
    failed = (failure >= 0) | (jobs["failed"] > 0)
    finished_ms = np.where(failed, take(floats(failures, "at_ms"), failure), finished_ms)

    skipped_ms = np.where(failed | known(finished_ms), np.nan, skipped_at_ms(len(job), syntheses, timeline))
    failed, finished_ms = failed | known(skipped_ms), first_known(finished_ms, skipped_ms)

    arrived = known(jobs["arrived_at_ms"])
    # A log without the scheduler's lines has a job's start if it has that of every partition.
    has_start = arrived if arrived.any() else is_whole & (jobs["started"] >= jobs["partitions"])
    complete = known(finished_ms) & (has_start | is_whole)
    status = np.select([failed, known(lost_ms), complete], [1, 2, 0], 3)
    accepted_ms = np.fmin(jobs["arrived_at_ms"], jobs["begun_at_ms"])
    stage, is_queued = stages_of(jobs, leader, ~failed & np.isnan(finished_ms), syntheses, calls)
    open_until_ms = np.where(stage.is_not_null().to_numpy(), stamps.end_ms, np.nan)
    jobs |= {"accepted_at_ms": accepted_ms, "finished_at_ms": finished_ms, "open_until_ms": open_until_ms}
    parts = latency_parts(jobs, leader, kinds, stamps, syntheses, calls)
    parts["start_wait_ms"][~arrived] = np.nan
    errors = failures.select(pl.concat_str("message", "error", separator=": ", ignore_nulls=True)).to_series()
    return as_frame(
        JOBS,
        {
            "attempt": np.arange(len(job)),
            "leader": leader,
            "job_id": timeline.job_ids.gather(job),
            "proof_kind": kinds,
            "status": pl.Series(JOB_STATUS.categories, dtype=JOB_STATUS).gather(status),
            "failed": failed,
            "error": errors.gather(pl.Series(failure).replace(-1, None)),
            "accepted_at_ms": accepted_ms,
            "synthesised_at_ms": first_known(jobs["synthesised_at_ms"], jobs["begun_at_ms"])[leader],
            "last_at_ms": np.fmax(jobs["last_at_ms"][leader], accepted_ms),
            "finished_at_ms": finished_ms,
            "stage": stage,
            "is_queued": is_queued,
            "stall_after_ms": None,
            "total_ms": np.where(has_start, np.maximum(finished_ms - accepted_ms, 0), np.nan),
            **parts,
            "start_seq": jobs["start_seq"],
        },
    )


class _ByAttempt:
    """Sums up a frame's rows for each attempt."""

    def __init__(self, frame: pl.DataFrame, count: int) -> None:
        attempt = floats(frame, "attempt")
        self.frame, self.count = frame, count
        self.order = np.argsort(attempt, kind="stable")[: np.count_nonzero(known(attempt))]
        self.firsts = np.flatnonzero(np.diff(attempt[self.order], prepend=-1))
        self.attempts = attempt[self.order[self.firsts]].astype(np.int64)

    def _each(self, how: np.ufunc, values: Floats, otherwise: float = np.nan) -> Floats:
        found = np.full(self.count, otherwise)
        found[self.attempts] = how.reduceat(values[self.order], self.firsts)
        return found

    def least(self, name: str) -> Floats:
        return self._each(np.fmin, floats(self.frame, name))

    def most(self, name: str) -> Floats:
        return self._each(np.fmax, floats(self.frame, name))

    def rows(self, where: Mask) -> Floats:
        return self._each(np.add, where.astype(np.float64), 0.0)

    def job(self, timeline: Timeline) -> Floats:
        found = np.full(self.count, np.nan)
        found[self.attempts] = _job_numbers(self.frame[["job_id"]][self.order[self.firsts]], timeline)
        return found


def _begun(timeline: Timeline, syntheses: pl.DataFrame, calls: pl.DataFrame) -> Columns:
    """What its syntheses and calls say of each attempt."""
    count = int(max(np.nanmax(floats(frame, "attempt"), initial=-1) for frame in (syntheses, calls))) + 1
    made, called = _ByAttempt(syntheses, count), _ByAttempt(calls, count)
    has_failed = np.isnan(floats(syntheses, "end_at_ms")) & known(floats(syntheses, "failed_at_ms"))
    moments_ms = [each.most(name) for each in (made, called) for name in ("start_at_ms", "end_at_ms")]
    return {
        "job": first_known(made.job(timeline), called.job(timeline)),
        "begun_at_ms": np.fmin(made.least("start_at_ms"), called.least("start_at_ms")),
        "start_seq": np.fmin(made.least("start_seq"), called.least("start_seq")),
        "last_at_ms": np.fmax.reduce(moments_ms),
        "synthesised_at_ms": made.most("stopped_at_ms"),
        "queued_at_ms": made.most("end_at_ms"),
        "pickup_at_ms": made.least("pickup_at_ms"),
        "last_partition": np.fmax(made.most("partition"), called.most("partition")),
        "started": made.rows(known(floats(syntheses, "start_seq"))),
        "called": called.rows(np.ones(len(calls), dtype=bool)),
        "ended": called.rows(known(floats(calls, "end_at_ms"))),
        "failed": made.rows(has_failed) + called.rows((calls["status"] == "failed").to_numpy()),
    }


def _job_numbers(lines: pl.DataFrame, timeline: Timeline) -> Floats:
    return floats(lines.select(job=timeline.job_number), "job")


def _lines(stamps: Stamps, kind: str) -> Columns:
    table = stamps.timeline.log.table(kind)
    return {
        "job": _job_numbers(table, stamps.timeline),
        "at_ms": stamps.at_ms(table, begins_work=kind != "job_done"),
        "seq": floats(table, "seq"),
    }


def _nearest(job: Floats, at_ms: Floats, jobs_job: Floats, jobs_ms: Floats, *, after: bool) -> Indices:
    """For each line, the row with its job number that is the next after it, or the last before it."""
    if not len(job) or not len(jobs_job):
        return np.full(len(job), -1)
    rows = np.flatnonzero(known(jobs_job + jobs_ms))
    # Complex numbers sort by their real part first, so these sort by job and then by time.
    keys = jobs_job[rows] + 1j * jobs_ms[rows]
    order = np.argsort(keys, kind="stable")
    place = np.searchsorted(keys[order], job + 1j * at_ms, side="left" if after else "right") - (not after)
    found = np.append(rows[order], -1)[place]
    return np.where((take(jobs_job, found) == job) & known(at_ms), found, -1)


def _with_arrivals(jobs: Columns, stamps: Stamps) -> Columns:
    """An attempt arrived with the last `job enqueued` before it. Any other is an attempt that never began."""
    lines = _lines(stamps, "job_enqueued" if stamps.timeline.log.has("job_enqueued") else "job_dispatched")
    begun_ms = jobs["begun_at_ms"] + _ROUNDING_MS
    line = invert(_nearest(lines["job"], lines["at_ms"], jobs["job"], begun_ms, after=True), len(begun_ms))
    jobs["arrived_at_ms"] = take(lines["at_ms"], line)
    jobs["start_seq"] = first_known(take(lines["seq"], line), jobs["start_seq"])
    unbegun = (invert(line, len(lines["job"])) < 0) & known(lines["job"] + lines["at_ms"])
    more = {"job": lines["job"], "arrived_at_ms": lines["at_ms"], "start_seq": lines["seq"]}
    nothing = np.full(len(unbegun), np.nan)
    return {name: np.append(values, more.get(name, nothing)[unbegun]) for name, values in jobs.items()}


def _attempt_of(jobs: Columns, lines: Columns) -> Indices:
    """The attempt that was under way at each line. A retry that only waits is not yet."""
    attempt = _nearest(lines["job"], lines["at_ms"], jobs["job"], jobs["begun_at_ms"], after=False)
    unbegun_ms = np.where(known(jobs["begun_at_ms"]), np.nan, jobs["arrived_at_ms"])
    unbegun = _nearest(lines["job"], lines["at_ms"], jobs["job"], unbegun_ms, after=False)
    is_later = take(unbegun_ms, unbegun) > first_known(take(jobs["last_at_ms"], attempt), -np.inf)
    return np.where(is_later, unbegun, attempt)


def _first_of_each(jobs: Columns, lines: Columns) -> Floats:
    return take(lines["at_ms"][::-1].copy(), invert(_attempt_of(jobs, lines)[::-1], len(jobs["job"])))


def _is_whole(jobs: Columns, kinds: pl.Series, stamps: Stamps) -> Mask:
    """Whether a call was seen for each of its partitions, whose number this puts in `jobs`."""
    lines = _lines(stamps, "job_dispatched")
    attempt = _nearest(
        lines["job"], lines["at_ms"], jobs["job"], jobs["begun_at_ms"] + _ROUNDING_MS, after=True
    )
    logged = stamps.timeline.log.numbers("job_dispatched", "num_partitions")
    seen = pl.DataFrame({"kind": kinds, "last": pl.Series(jobs["last_partition"], nan_to_null=True)})
    usual = floats(seen.select(pl.col("last").max().over("kind") + 1), "last")
    partitions = first_known(take(logged, invert(attempt, len(kinds))), usual)
    jobs["partitions"] = np.where(known(jobs["last_partition"]), partitions, 1)
    return jobs["called"] >= jobs["partitions"]


def _add_unnamed_deliveries(done_ms: Floats, jobs: Columns, stamps: Stamps) -> None:
    """A whole job's closing line has no id. Where no call names the job, the total dates its arrival."""
    unseen = np.flatnonzero(np.isnan(done_ms) & ~(jobs["called"] > 0) & known(jobs["arrived_at_ms"]))
    table = stamps.timeline.log.table("job_done")
    if not len(unseen) or not table["job_id"].has_nulls() or np.nansum(jobs["called"]):
        return
    lines = table.filter(pl.col("job_id").is_null())
    for at_ms, total_ms in zip(stamps.at_ms(lines), floats(lines, "total_ms"), strict=True):
        misses_ms = abs(jobs["arrived_at_ms"][unseen] - (at_ms - total_ms))
        if len(unseen) and misses_ms.min() < _BESIDE_MS:
            done_ms[unseen[misses_ms.argmin()]] = at_ms
            unseen = np.delete(unseen, misses_ms.argmin())


def _lacks_closing(jobs: Columns, done_ms: Floats, stamps: Stamps) -> Mask:
    """The jobs whose stdout is there, and has no line that delivers them.

    If every partition was delivered and so was a later job, only that line is missing.
    """
    lacks = known(jobs["arrived_at_ms"] + jobs["last_partition"]) & np.isnan(done_ms)
    log = stamps.timeline.log  # the reference prover has no scheduler, and delivers nothing
    if not (lacks.any() and log.has("partition_done") and log.has("job_enqueued", "job_done")):
        return np.zeros(len(lacks), dtype=bool)
    lines, last_ms = _lines(stamps, "partition_done"), jobs["last_at_ms"]
    attempt = _attempt_of(jobs, lines)
    has_all = np.bincount(attempt[attempt >= 0], minlength=len(lacks)) >= jobs["partitions"]
    is_passed = np.nanmax(done_ms, initial=-np.inf) > last_ms
    has_stdout = np.nanmax(lines["at_ms"], initial=-np.inf) > last_ms - _BESIDE_MS
    return np.asarray(lacks & has_stdout & ~(has_all & is_passed))


def _batch_leaders(jobs: Columns, kinds: pl.Series, timeline: Timeline) -> Indices:
    """Each job's own row, or that of the first of its batch: TIMELINE names no other."""
    leader = np.arange(len(kinds))
    size = timeline.log.last("dispatcher_start", "max_batch_size") or np.inf
    for kind in _BATCHED_KINDS if size > 1 else ():
        rows = np.flatnonzero(kinds.eq_missing(kind).to_numpy() & known(jobs["arrived_at_ms"]))
        rows = rows[np.argsort(jobs["arrived_at_ms"][rows], kind="stable")]
        place = np.arange(len(rows))
        begun_before = np.maximum.accumulate(np.where(known(jobs["begun_at_ms"][rows]), place, 0))
        first = rows[begun_before]
        joined = np.isnan(jobs["last_partition"][first]) & (place - begun_before < size)
        joined &= jobs["arrived_at_ms"][rows] <= jobs["begun_at_ms"][first] + _ROUNDING_MS
        leader[rows[joined]] = first[joined]
    return leader


def _overwritten_at_ms(jobs: Columns, calls: pl.DataFrame, timeline: Timeline) -> Floats:
    """The engine queues every whole job under one key, so the next one replaces any that still waits."""
    lost_ms = np.full(len(jobs["job"]), np.nan)
    rows = np.flatnonzero(np.isnan(jobs["last_partition"]) & known(jobs["queued_at_ms"]))
    if len(rows) < 2 or timeline.log.last("gpu_queue", "event") != "GPU_QUEUE":
        return lost_ms
    rows = rows[np.argsort(jobs["queued_at_ms"][rows], kind="stable")]
    queued_ms, taken = (
        jobs["queued_at_ms"][rows],
        known(jobs["pickup_at_ms"][rows]) | (jobs["called"][rows] > 0),
    )
    later_is_taken = np.logical_or.accumulate(taken[::-1])[::-1][1:]
    passed_by = np.diff(np.searchsorted(np.sort(floats(calls, "start_at_ms")), queued_ms, side="right"))
    # Its lines may be in a hole, which would lie before the next whole job's GPU_QUEUE.
    holes_ms = timeline.clock.bracket(timeline.log.numbers("dropped", "seq"))[0]
    no_hole = np.diff(np.searchsorted(np.sort(holes_ms), queued_ms)) == 0
    lost = ~taken[:-1] & later_is_taken & (passed_by <= _RACING_PICKUPS) & no_hole
    lost_ms[rows[:-1][lost]] = queued_ms[1:][lost]
    return lost_ms


def _failure_of_each(
    jobs: Columns, failures: pl.DataFrame, timeline: Timeline, finished_ms: Floats, leader: Indices
) -> Indices:
    """The first error that names it, or else the first unnamed one since its last line."""
    if failures.is_empty():
        return np.full(len(leader), -1)
    at_ms = floats(failures, "at_ms")
    attempt = _attempt_of(jobs, {"job": _job_numbers(failures, timeline), "at_ms": at_ms})
    harmless = ~failures["message"].str.contains(_FATAL).to_numpy() & known(take(finished_ms, attempt))
    attempt[harmless] = -1
    failure = invert(attempt[::-1], len(leader))
    failure = np.where(failure < 0, -1, len(failures) - 1 - failure)

    fatal = failures["job_id"].is_null() & failures["message"].str.contains(_FATAL_UNNAMED)
    last_ms = first_known(jobs["last_at_ms"], jobs["arrived_at_ms"])
    unended = (failure < 0) & np.isnan(finished_ms) & (leader == np.arange(len(leader)))
    waiting = np.flatnonzero(unended & ~(jobs["failed"] > 0))
    for error in np.flatnonzero(fatal.to_numpy()).tolist():
        silent = waiting[last_ms[waiting] <= at_ms[error] + _ROUNDING_MS]
        if len(silent):
            # One that has begun is likelier than one that waits its turn, which goes by arrival.
            begun = silent[known(jobs["begun_at_ms"][silent])]
            row = begun[np.argmax(last_ms[begun])] if len(begun) else silent[0]
            failure[row], waiting = error, waiting[waiting != row]
    return np.where((failure < 0) & np.isnan(finished_ms), failure[leader], failure)


def _add_lone_panics(
    failure: Indices, is_unended: Mask, failures: pl.DataFrame, syntheses: pl.DataFrame, calls: pl.DataFrame
) -> None:
    """With no ERROR to name its job, a panic is of the last call or synthesis to begin and never end."""
    is_panic, at_ms = (failures["message"] == PANICKED).to_numpy(), floats(failures, "at_ms")
    if not is_panic.any():
        return
    silent = pl.concat(
        rows.filter(is_running)["start_at_ms", "attempt"].drop_nulls().sort("start_at_ms")
        for rows, is_running in (
            (syntheses, running_syntheses(syntheses)),
            (calls, np.isnan(floats(calls, "end_at_ms"))),
        )
    ).rows()
    for panic in np.flatnonzero(is_panic).tolist():
        if (abs(at_ms[~is_panic] - at_ms[panic]) < _BESIDE_MS).any():
            continue
        begun = [each for each in silent if each[0] <= at_ms[panic] + _ROUNDING_MS and is_unended[each[1]]]
        if begun:
            silent.remove(begun[-1])
            if failure[attempt := begun[-1][1]] < 0:
                failure[attempt] = panic
