"""Rules on a free lock with work at hand.

pickup   GPU_START        lock      unlock         next pickup
  |-tracker-|-- pinning --|== lock ==|-- freeing --|
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.core.arrays import Floats, or_zero, quantile
from gapscope.core.text import duration
from gapscope.findings.case import Case
from gapscope.findings.finding import NotChecked, Outcome, Remedy, RuledOut
from gapscope.findings.remedies import RELEASE, second_worker


def _pinning_ms(case: Case) -> Floats:
    if case.setup.dialect not in ("prestage", "split"):
        return np.zeros(len(case.chosen))
    return case.free_time_during("handoff", case.column("entry_at_ms"), case.column("lock_request_at_ms"))


def _tracker_ms(case: Case) -> Floats:
    start_ms = case.column("start_at_ms")
    return case.free_time_during("handoff", start_ms - or_zero(case.column("tracker_wait_ms")), start_ms)


def pinning_every_call(case: Case) -> Iterator[Outcome]:
    rule = ("pinning-every-call", "Every call pins a/b/c afresh before it takes the lock")
    if case.setup.dialect not in ("prestage", "split"):
        if case.setup.dialect:
            yield RuledOut(rule[0], "pinning on every call", "This build does not pin a/b/c call by call.")
        return
    if not case.setup.has_clock:
        yield NotChecked(rule[0], "pinning on every call", "TIMELINE lines (stderr)")
        return
    lost_ms = _pinning_ms(case)
    if not case.is_costly("handoff", lost_ms.sum()):
        yield RuledOut(
            rule[0], "pinning on every call", f"Other work hides all but {case.amount(lost_ms.sum())} of it."
        )
        return
    typical_ms = quantile((case.column("lock_request_at_ms") - case.column("entry_at_ms"))[case.chosen], 0.5)
    evidence = [
        f"About {duration(typical_ms)} a call passes before the lock. No line times it; prep's end dates it."
    ]
    remedies = [
        Remedy("upgrade", f"Move to {RELEASE}, which pins a pool of buffers once."),
        *second_worker(case, "the other's pinning"),
    ]
    yield case.finding(
        rule, "handoff", lost_ms.sum(), evidence, remedies, case.worst_calls(lost_ms, "prestage_setup")
    )


def tracker_lock(case: Case) -> Iterator[Outcome]:
    rule = ("tracker-lock", "Workers wait for the job tracker's lock")
    suspect = "tracker lock and malloc_trim"
    if not case.logs("tracker_wait_ms"):
        yield NotChecked(rule[0], suspect, "GPU_TIMING and FIN_TIMING lines (stdout, lock-timed dialect)")
        return
    lost_ms, longest_ms = _tracker_ms(case), quantile(case.column("tracker_wait_ms")[case.chosen], 1)
    evidence = [f"Between pickup and GPU_START, workers waited up to {duration(longest_ms)} for it."]
    for name, holder in (("malloc_trim_ms", "malloc_trim"), ("finalizer_process_ms", "The finalizer")):
        if case.logs(name):
            values_ms = case.column(name)[case.chosen]
            evidence.append(
                f"{holder} holds it {duration(quantile(values_ms, 0.5))}, at most "
                f"{duration(quantile(values_ms, 1))}."
            )
    if not case.is_costly("handoff", lost_ms.sum()):
        yield RuledOut(
            rule[0], suspect, f"{' '.join(evidence)} That idles the GPU {case.amount(lost_ms.sum())}."
        )
        return
    remedies = [
        *second_worker(case, "the other's wait"),
        Remedy("code change", "Call malloc_trim and the PoRep self-check after dropping the tracker lock."),
    ]
    yield case.finding(
        rule, "handoff", lost_ms.sum(), evidence, remedies, case.worst_calls(lost_ms, "hot_path")
    )


def slow_handoff(case: Case) -> Iterator[Outcome]:
    rule = ("handoff", "The lock is free while work is queued")
    if not (case.setup.has_clock and case.logs("lock_at_ms")):
        yield NotChecked(
            rule[0], "hand-off between calls", "CUZK_TIMING and TIMELINE lines together (stderr)"
        )
        return
    total_ms = case.total_ms("handoff")
    if not case.matters("handoff"):
        yield RuledOut(
            rule[0],
            "hand-off between calls",
            f"The lock is free with work at hand only {case.amount(total_ms)}.",
        )
        return
    lost_ms = total_ms - _pinning_ms(case).sum() - _tracker_ms(case).sum()
    if not case.is_costly("handoff", lost_ms):
        return
    after_ms = case.free_time_during("handoff", case.column("unlock_at_ms"), case.column("free_at_ms")).sum()
    after_ms = min(after_ms, lost_ms)
    evidence = [
        f"{duration(after_ms)} of it falls after a call's unlock, until its worker is back: "
        "unpinning, freeing "
        "a/b/c and assembly. Neither prep nor b_g2 explains that.",
        f"{duration(lost_ms - after_ms)} of it falls before a call's lock: dispatch, thread "
        "start and set-up.",
    ]
    remedies = [
        *second_worker(case, "the other's hand-off"),
        Remedy(
            "code change", "Free a/b/c on another thread, so that the worker can take the next partition."
        ),
    ]
    evidence = evidence if after_ms >= lost_ms / 2 else evidence[::-1]
    yield case.finding(
        rule, "handoff", lost_ms, evidence, remedies, case.worst_gaps(pl.col("cause") == "handoff")
    )
