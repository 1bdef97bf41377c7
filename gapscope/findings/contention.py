"""The rule on memory bandwidth: do uploads, prep or b_g2 slow down while more syntheses run?"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.analysis.summaries import upload_times_ms
from gapscope.core.arrays import Floats, Mask, known, or_zero, quantile
from gapscope.findings.case import Case
from gapscope.findings.finding import NotChecked, Outcome, Remedy, RuledOut
from gapscope.findings.remedies import RELEASE, synthesis_setting

_LEAST_CALLS = 10
_LEAST_VARIATION = 0.75  # in concurrent syntheses, between the quiet calls and the busy ones
_LEAST_SLOWDOWN = 1.15
_LEAST_CORRELATION = 0.4
_LEAST_SIGMAS = 2.6  # of the rank correlation: chance gives this under 1 time in 200
_MOST_CALLS = 20_000  # more adds time, not certainty


class _Swing(NamedTuple):
    what: str
    cause: str
    is_real: bool
    sentence: str
    lost_ms: Floats


def memory_contention(case: Case) -> Iterator[Outcome]:
    rule = ("memory-contention", "Synthesis takes memory bandwidth from the GPU's feed")
    if not (case.setup.has_queue and case.setup.has_clock):
        yield NotChecked(rule[0], "memory-bandwidth contention", "TIMELINE lines (stderr)")
        return
    swings = list(_swings(case))
    real = sorted((swing for swing in swings if swing.is_real), key=lambda swing: -swing.lost_ms.sum())
    if not swings:
        needs = f"{_LEAST_CALLS} or more timed calls, beside a varying number of syntheses"
        yield NotChecked(rule[0], "memory-bandwidth contention", needs)
    elif not real:
        checked = ", ".join(swing.what.lower() for swing in swings)
        yield RuledOut(
            rule[0], "memory-bandwidth contention", f"Not clearly slower beside more syntheses: {checked}."
        )
    else:
        worst = real[0]
        costly = case.is_costly(worst.cause, worst.lost_ms.sum())
        evidence = [swing.sentence for swing in real]
        evidence += [] if costly else ["Other work hides this for now, so it costs the GPU little."]
        remedies = [
            Remedy("setting", f"Lower {synthesis_setting(case)}, as far as keeps the GPU from starving.")
        ]
        if worst.cause == "h2d_vectors" and case.setup.dialect != "lock-timed":
            remedies.append(
                Remedy("upgrade", f"Move to {RELEASE}: a pinned upload needs no copy on the host.")
            )
        remedies.append(
            Remedy("hardware", "Fill every memory channel, and keep the daemon on the GPU's NUMA node.")
        )
        instances = case.worst_calls(worst.lost_ms, "ntt_h" if worst.cause == "h2d_vectors" else "prep_msm")
        blamed, lost_ms = (worst.cause, worst.lost_ms.sum()) if costly else (None, None)
        yield case.finding(rule, blamed, lost_ms, evidence, remedies, instances)


def _swings(case: Case) -> Iterator[_Swing]:
    phases = case.analysis.phases
    kinds = case.analysis.calls["proof_kind"]
    # One kind of call at a time, or a mix of sizes would pass for a swing.
    alike = case.chosen & case.run.calls["proof_kind"].eq_missing(kinds.mode().sort().first()).to_numpy()
    alike &= case.column("circuits") == quantile(case.column("circuits")[alike], 0.5)
    entry_ms, prep_end_ms, b_g2_end_ms = (
        case.column(f"{n}_at_ms") for n in ("entry", "prep_end", "b_g2_end")
    )
    pageable = alike & (case.pinned == 0)
    uploading = pageable if pageable.sum() >= _LEAST_CALLS else alike & (case.pinned == 1)
    upload_ms = upload_times_ms(case.run, phases)
    for what, cause, calls, took_ms, start_ms, end_ms in (
        (
            "The upload",
            "h2d_vectors",
            uploading,
            upload_ms,
            phases.start["upload_ntt"],
            phases.end["upload_ntt"],
        ),
        ("Prep", "barrier_wait", alike, case.column("prep_msm_ms"), entry_ms, prep_end_ms),
        ("b_g2", "cpu_msm", alike, case.column("b_g2_msm_ms"), prep_end_ms, b_g2_end_ms),
    ):
        calls = calls & known(took_ms + start_ms + end_ms)
        if calls.sum() < _LEAST_CALLS:
            continue
        if cause == "cpu_msm":
            exposed_ms = case.per_call_ms(cause) + case.free_time_during(cause, start_ms, end_ms)
        else:
            exposed_ms = case.per_call_ms(cause)
        if swing := _swing(
            what, cause, calls, took_ms, case.analysis.syntheses_beside(start_ms, end_ms), exposed_ms
        ):
            yield swing


def _swing(
    what: str, cause: str, calls: Mask, took_ms: Floats, beside: Floats, exposed_ms: Floats
) -> _Swing | None:
    rows = np.flatnonzero(calls)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_CALLS)).astype(np.int64)]
    sample = pl.DataFrame({"beside": beside[rows].round(2), "took_ms": took_ms[rows]}).sort(
        "beside", maintain_order=True
    )
    quarter = max(len(sample) // 4, 3)
    (few, quiet_ms), (many, busy_ms) = (
        part.median().row(0) for part in (sample.head(quarter), sample.tail(quarter))
    )
    if many - few < _LEAST_VARIATION:
        return None
    correlation = sample.select(pl.corr("beside", "took_ms", method="spearman")).item() or 0.0
    least = max(_LEAST_CORRELATION, _LEAST_SIGMAS / math.sqrt(len(sample) - 1))
    sentence = (
        f"{what} takes {quiet_ms:.0f} ms beside {few:.1f} syntheses "
        f"and {busy_ms:.0f} ms beside {many:.1f} (rank correlation {correlation:.2f}, {len(sample):,} calls)."
    )
    lost_ms = np.minimum(np.maximum(or_zero(took_ms - quiet_ms), 0) * calls, exposed_ms)
    return _Swing(
        what, cause, correlation >= least and busy_ms >= _LEAST_SLOWDOWN * quiet_ms, sentence, lost_ms
    )
