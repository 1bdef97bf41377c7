"""Stalls: the prover holds work, and for far longer than any step takes, all or part of it does not move.

jobs held   =========      ==================================
calls end    | | | |        | | |                        | |
                                 ^------- stall ---------^
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.analysis.ledger import PATIENCE, in_hand, killed, silent_since_ms, stall_after_ms, stalls_at_ms
from gapscope.analysis.rules import RuleContext
from gapscope.model.actions import remedy
from gapscope.model.incident import Incident
from gapscope.model.run import Run
from gapscope.util.arrays import Floats, Indices, Mask, first_known, floats, known, neighbour_in_group, take
from gapscope.util.intervals import Intervals
from gapscope.util.text import counted, duration, listed, shown


def find_stalls(context: RuleContext, now_ms: float | None = None) -> Iterator[Incident]:
    """`now_ms` says that the log is complete up to then, though its last line is older."""
    run = context.run
    now_ms = run.end_at_ms if run.is_over else max(now_ms or 0, run.last_line_at_ms)
    if not run.setup.has_clock and len(run.calls):
        return
    accepted_ms = floats(run.jobs, "accepted_at_ms")
    least_ms = np.nanmin(floats(run.jobs, "stall_after_ms"), initial=run.least_stall_ms)
    if not now_ms - np.nanmin(accepted_ms, initial=np.inf) > least_ms:
        return
    limit_ms, until_ms = stall_after_ms(run), _held_until_ms(run, now_ms)
    silences = _silences(run, Intervals.covering(accepted_ms, until_ms), limit_ms)
    start_ms, gone_ms = floats(run.calls, "start_at_ms"), _busy_until_ms(run, now_ms)
    stuck = np.flatnonzero(gone_ms - start_ms > limit_ms)
    stuck = stuck[run.holes.overlap(start_ms[stuck], gone_ms[stuck]) == 0]

    # A GPU can hang while the others work on. Its stall begins when it last finished a call.
    gpus, end_ms = floats(run.calls, "gpu"), floats(run.calls, "end_at_ms")
    stalls = silences
    for gpu in np.unique(gpus[stuck]):
        own, ends_ms = stuck[gpus[stuck] == gpu], end_ms[gpus == gpu]
        stalls |= _longer_than(_cut_at(Intervals.covering(start_ms[own], gone_ms[own]), ends_ms), limit_ms)
    alone = stuck[stalls.overlap(start_ms[stuck], gone_ms[stuck]) == 0]  # one worker, beside a sound one
    stalls |= Intervals.covering(start_ms[alone], gone_ms[alone])

    # The ledger alone says whether a stall goes on. A job can hang by itself, while the others finish.
    is_stalled = stalls_at_ms(run) < now_ms
    since_ms = silent_since_ms(run)[is_stalled]
    if len(stalls) and stalls.end[-1] >= now_ms:
        if not is_stalled.any() and not run.is_over:
            stalls = Intervals(stalls.start[:-1], stalls.end[:-1])
        else:
            since_ms = since_ms[since_ms < stalls.start[-1] - limit_ms]
    stalls |= Intervals.covering(since_ms, np.full(len(since_ms), now_ms))

    for first_ms, last_ms in zip(stalls.start.tolist(), stalls.end.tolist(), strict=True):
        middle_ms, is_open = (first_ms + last_ms) / 2, last_ms >= now_ms and not run.is_over
        is_held = (accepted_ms < last_ms + (last_ms >= now_ms)) & (until_ms >= last_ms - 1)
        is_stuck = (start_ms[stuck] < last_ms) & (gone_ms[stuck] > middle_ms)
        yield _described(context, first_ms, last_ms, is_open, stuck[is_stuck], is_held, is_stalled & is_open)


def _held_until_ms(run: Run, now_ms: float) -> Floats:
    """A job that is cut counts only as far as its lines go."""
    jobs = run.jobs
    last_ms = first_known(floats(jobs, "last_at_ms"), floats(jobs, "accepted_at_ms"))
    return first_known(floats(jobs, "finished_at_ms"), np.where(in_hand(run), now_ms, last_ms))


def _busy_until_ms(run: Run, now_ms: float) -> Floats:
    """A call with no end still runs if its job is unfinished and its worker has done nothing since."""
    calls = run.calls
    end_ms = floats(calls, "end_at_ms")
    if known(end_ms).all():
        return end_ms
    is_unfinished = in_hand(run) | (killed(run.jobs) & (floats(run.jobs, "finished_at_ms") >= now_ms))
    runs = np.isin(floats(calls, "attempt"), floats(run.jobs, "attempt")[is_unfinished])
    is_last = neighbour_in_group(floats(calls, "worker"), floats(calls, "start_at_ms"), 1) < 0
    is_last &= known(floats(calls, "worker"))
    return first_known(end_ms, np.where(runs & is_last, now_ms, np.nan))


def _silences(run: Run, held: Intervals, limit_ms: float) -> Intervals:
    end_ms = floats(run.calls, "end_at_ms")
    progress_ms = np.append(end_ms, floats(run.jobs, "finished_at_ms"))
    silent = _longer_than(_cut_at(held - run.holes, progress_ms), limit_ms)
    # A call that ends, and was never seen to start, shows that the lines before it are missing.
    unseen_ms = end_ms[np.isnan(floats(run.calls, "start_seq"))]
    real = ~np.isin(silent.end, unseen_ms)
    # The first call also waits for the parameters to load.
    is_first = silent.start < np.nanmin(end_ms, initial=np.inf)
    real &= ~is_first | (silent.end - silent.start > PATIENCE * run.least_stall_ms)
    return Intervals(silent.start[real], silent.end[real])


def _cut_at(whole: Intervals, cuts_ms: Floats) -> Intervals:
    edges_ms = np.unique(np.concatenate([whole.start, whole.end, cuts_ms[known(cuts_ms)]]))
    start_ms, end_ms = edges_ms[:-1], edges_ms[1:]
    inside = start_ms < take(whole.end, np.searchsorted(whole.start, start_ms, side="right") - 1)
    return Intervals(start_ms[inside], end_ms[inside])


def _longer_than(pieces: Intervals, limit_ms: float) -> Intervals:
    long = pieces.end - pieces.start > limit_ms
    return Intervals(pieces.start[long], pieces.end[long])


def _described(
    context: RuleContext,
    first_ms: float,
    last_ms: float,
    is_open: bool,
    calls: Indices,
    is_held: Mask,
    is_stalled: Mask,
) -> Incident:
    run = context.run
    end_ms, gpus = floats(run.calls, "end_at_ms"), floats(run.calls, "gpu")
    meanwhile = (end_ms > first_ms) & (end_ms < last_ms)
    working = set(gpus[meanwhile].tolist())
    # The call that holds the lock comes first: the others only wait for it.
    waits = np.isin(floats(run.calls, "attempt")[calls], floats(run.jobs.filter("is_queued"), "attempt"))
    calls = calls[np.lexsort((first_known(floats(run.calls, "lock_at_ms")[calls], np.inf), waits))]
    hung = sorted({int(gpu) for gpu in gpus[calls] if gpu == gpu})
    is_stuck = run.jobs["attempt"].is_in(run.calls["attempt"].gather(calls).implode())
    jobs = np.flatnonzero((is_stalled if working and is_open else is_held) | is_stuck.to_numpy())
    waiting = [job_id or "a job" for job_id in run.jobs["job_id"].gather(jobs)]
    took, has = duration(last_ms - first_ms), "has " if is_open else ""
    if not working:
        what = f"nothing {has}finished for {took}, with {counted(len(jobs), 'job')} waiting"
    elif idle := [str(gpu) for gpu in hung if gpu not in working]:
        what = f"GPU {listed(idle)} {has}finished nothing for {took}, while the others worked on"
    elif len(calls):
        what = f"a call {'has run' if is_open else 'ran'} for {took}, while others finished"
    else:
        what = f"{counted(len(jobs), 'job')} stopped moving, while others finished"
    places = [_place(context, int(call), first_ms, last_ms, len(calls) == 1) for call in calls[:3]]
    details = [sentence for sentence, _ in places]
    rows: list[tuple[str, float | None, int | None, int | None]] = [
        (context.label(int(call)), None, int(call), seq)
        for call, (_, seq) in zip(calls, places, strict=False)
    ]
    if len(calls):
        what += f"; {shown(context.label(int(calls[0])), 80)} {'is' if is_open else 'was'} stuck"
    elif not working:
        details.append(_before_the_gpu(run, first_ms, last_ms))
    if not len(calls) and is_stalled.any():
        stalled = run.jobs.filter(is_stalled).with_columns(pl.col("job_id").fill_null("one"))
        oldest = stalled.sort("is_queued", "last_at_ms")["job_id", "stage", "last_at_ms", "start_seq"].rows()
        job_id, stage, moved_ms, _ = oldest[0]
        what += f"; {shown(job_id, 80)} is {stage}, and last moved {duration(last_ms - moved_ms)} ago"
        rows = [(job_id, last_ms - moved_ms, None, seq) for job_id, _, moved_ms, seq in oldest]
    if waiting:
        details.append(f"Waiting: {listed([shown(job_id, 80) for job_id in waiting])}.")
    return Incident(
        kind="stall",
        finding="stalled",
        run=run.number,
        epoch=run.setup.epoch,
        start_at_ms=first_ms,
        last_at_ms=last_ms,
        is_open=is_open,
        what=what,
        details=tuple(details),
        remedies=(remedy("examine-stall"),),
        instances=context.instances(rows),
        counts={"waiting_jobs": len(jobs), "stuck_calls": len(calls), "working_gpus": len(working)},
        job_ids=tuple(waiting),
        stuck_calls=tuple(calls.tolist()),
        gpus=tuple(hung) if working else (),
    )


def _place(
    context: RuleContext, call: int, first_ms: float, last_ms: float, is_alone: bool
) -> tuple[str, int | None]:
    """A sentence on how far a stuck call got, and its last line."""
    run = context.run
    row, phases = run.calls.row(call, named=True), run.vocabulary.placed("call")
    spans = [span for span in run.spans if span.phase in phases and span.phase != "unknown"]
    name = f"{shown(context.label(call), 80)}, on GPU {row['gpu']},"
    lines = run.records.lines.get("all")
    seq = row["start_seq"] if lines is None else max(filter(None, lines.row(call)), default=None)
    for span in spans:
        if span.end_ms[call] - span.start_ms[call] > (last_ms - first_ms) / 2:
            return f"{name} spent that time in the phase '{phases[span.phase].label}'.", seq
    done = [span for span in spans if span.end_ms[call] > span.start_ms[call]]
    done = [span for span in done if not phases[span.phase].is_rare]
    if done:
        last = max(done, key=lambda span: span.end_ms[call])
        took_lock = last.end_ms[call] <= (row["lock_at_ms"] or -np.inf)
        place = (
            "just after it took the GPU's lock"
            if took_lock
            else f"after the phase '{phases[last.phase].label}'"
        )
        # Where no line times the lock, two calls that wait together cannot be told apart.
        is_sure = not row["doubt"] and (is_alone or run.logged_causes)
        return f"{name} {'went' if is_sure else 'or a call beside it, went'} silent {place}.", seq
    stage = run.jobs.filter(attempt=row["attempt"])["stage"].first() if row["attempt"] is not None else None
    if stage and any(span.end_ms[call] > span.start_ms[call] for span in spans):
        return f"{name} is {stage!s}.", seq
    return f"{name} started, and no later line can be tied to it.", seq


def _before_the_gpu(run: Run, first_ms: float, last_ms: float) -> str:
    middle_ms = (first_ms + last_ms) / 2
    start_ms, end_ms = (floats(run.syntheses, name) for name in ("start_at_ms", "end_at_ms"))
    if run.queue.queued.overlap(np.array([middle_ms]), np.array([last_ms]))[0] > 0:
        return "Synthesised work was queued, and no GPU worker took it."
    running = (start_ms < middle_ms) & (
        first_known(end_ms, floats(run.syntheses, "failed_at_ms"), np.inf) > middle_ms
    )
    if count := int(running.sum()):
        return f"No call was on a GPU. {counted(count, 'synthesis', 'syntheses')} had begun and not ended."
    return "The log shows no call on a GPU and no synthesis running."
