"""Rules on a free lock with work at hand.

pickup   GPU_START        lock      unlock         next pickup
  |-tracker-|-- pinning --|== lock ==|-- freeing --|
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.remedies import second_worker, upgrade
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome, not_checked, ruled_out
from gapscope.util.arrays import Floats, or_zero, quantile
from gapscope.util.text import duration


def _pinning_ms(context: CuzkContext) -> Floats:
    if context.setup.dialect not in ("prestage", "split"):
        return np.zeros(len(context.chosen))
    return context.free_time_during(
        "handoff", context.column("entry_at_ms"), context.column("lock_request_at_ms")
    )


def _tracker_ms(context: CuzkContext) -> Floats:
    start_ms = context.column("start_at_ms")
    return context.free_time_during(
        "handoff", start_ms - or_zero(context.column("tracker_wait_ms")), start_ms
    )


def pinning_every_call(context: CuzkContext) -> Iterator[Outcome]:
    if context.setup.dialect not in ("prestage", "split"):
        if context.setup.dialect:
            yield ruled_out("pinning-every-call", "This build does not pin a/b/c call by call.")
        return
    if not context.setup.has_clock:
        yield not_checked("pinning-every-call", "TIMELINE lines (stderr)")
        return
    lost_ms = _pinning_ms(context)
    if not context.is_costly("handoff", lost_ms.sum()):
        yield ruled_out(
            "pinning-every-call", f"Other work hides all but {context.amount(lost_ms.sum())} of it."
        )
        return
    typical_ms = quantile(
        (context.column("lock_request_at_ms") - context.column("entry_at_ms"))[context.chosen], 0.5
    )
    evidence = [
        f"About {duration(typical_ms)} a call passes before the lock. No line times it; prep's end dates it."
    ]
    remedies = [
        upgrade(context.stitched),
        *second_worker(context.stitched, "the other's pinning"),
    ]
    yield context.finding(
        "pinning-every-call",
        "handoff",
        lost_ms.sum(),
        evidence,
        remedies,
        context.worst_calls(lost_ms, "prestage_setup"),
    )


def tracker_lock(context: CuzkContext) -> Iterator[Outcome]:
    if not context.logs("tracker_wait_ms"):
        yield not_checked("tracker-lock", "GPU_TIMING and FIN_TIMING lines (stdout, from Curio v1.28.1)")
        return
    lost_ms, longest_ms = _tracker_ms(context), quantile(context.column("tracker_wait_ms")[context.chosen], 1)
    evidence = [f"Between pickup and GPU_START, workers waited up to {duration(longest_ms)} for it."]
    for name, holder in (("malloc_trim_ms", "malloc_trim"), ("finalizer_process_ms", "The finalizer")):
        if context.logs(name):
            values_ms = context.column(name)[context.chosen]
            evidence.append(
                f"{holder} holds it {duration(quantile(values_ms, 0.5))}, at most "
                f"{duration(quantile(values_ms, 1))}."
            )
    if not context.is_costly("handoff", lost_ms.sum()):
        yield ruled_out(
            "tracker-lock", f"{' '.join(evidence)} That idles the GPU {context.amount(lost_ms.sum())}."
        )
        return
    remedies = [
        *second_worker(context.stitched, "the other's wait"),
        remedy("trim-outside-tracker-lock"),
    ]
    yield context.finding(
        "tracker-lock", "handoff", lost_ms.sum(), evidence, remedies, context.worst_calls(lost_ms, "hot_path")
    )


def slow_handoff(context: CuzkContext) -> Iterator[Outcome]:
    if not (context.setup.has_clock and context.logs("lock_at_ms")):
        yield not_checked("handoff", "CUZK_TIMING and TIMELINE lines together (stderr)")
        return
    total_ms = context.total_ms("handoff")
    if not context.matters("handoff"):
        yield ruled_out("handoff", f"The lock is free with work at hand only {context.amount(total_ms)}.")
        return
    lost_ms = total_ms - _pinning_ms(context).sum() - _tracker_ms(context).sum()
    if not context.is_costly("handoff", lost_ms):
        return
    after_ms = context.free_time_during(
        "handoff", context.column("unlock_at_ms"), context.column("free_at_ms")
    ).sum()
    after_ms = min(after_ms, lost_ms)
    evidence = [
        f"{duration(after_ms)} of it falls after a call's unlock, until its worker is back: "
        "unpinning, freeing "
        "a/b/c and assembly. Neither prep nor b_g2 explains that.",
        f"{duration(lost_ms - after_ms)} of it falls before a call's lock: dispatch, thread "
        "start and set-up.",
    ]
    remedies = [
        *second_worker(context.stitched, "the other's hand-off"),
        remedy("free-on-another-thread"),
    ]
    evidence = evidence if after_ms >= lost_ms / 2 else evidence[::-1]
    yield context.finding(
        "handoff", "handoff", lost_ms, evidence, remedies, context.worst_gaps(pl.col("cause") == "handoff")
    )
