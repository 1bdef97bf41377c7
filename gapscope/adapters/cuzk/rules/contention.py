"""The rule on memory bandwidth: do uploads, prep or b_g2 slow down while more syntheses run?"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.remedies import upgrade
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome, not_checked, ruled_out
from gapscope.util.arrays import Floats, Mask, floats, known, or_zero, quantile

_LEAST_CALLS = 10
_LEAST_VARIATION = 0.75  # in concurrent syntheses, between the quiet calls and the busy ones
_LEAST_SLOWDOWN = 1.15
_LEAST_CORRELATION = 0.4
_LEAST_SIGMAS = 2.6  # of the rank correlation: chance gives this under 1 time in 200
_MOST_CALLS = 20_000  # more adds time, not certainty


class _Slowdown(NamedTuple):
    what: str
    cause: str
    is_real: bool
    sentence: str
    lost_ms: Floats


def memory_contention(context: CuzkContext) -> Iterator[Outcome]:
    if not (context.setup.has_queue and context.setup.has_clock):
        yield not_checked("memory-contention", "TIMELINE lines (stderr)")
        return
    slowdowns = list(_slowdowns(context))
    real = sorted(
        (slowdown for slowdown in slowdowns if slowdown.is_real), key=lambda slowdown: -slowdown.lost_ms.sum()
    )
    if not slowdowns:
        needs = f"{_LEAST_CALLS} or more timed calls, with a varying number of partitions in synthesis"
        yield not_checked("memory-contention", needs)
    elif not real:
        checked = ", ".join(slowdown.what.lower() for slowdown in slowdowns)
        yield ruled_out(
            "memory-contention", f"Not clearly slower while more partitions are synthesised: {checked}."
        )
    else:
        worst = real[0]
        costly = context.is_costly(worst.cause, worst.lost_ms.sum())
        evidence = [slowdown.sentence for slowdown in real]
        evidence += [] if costly else ["Other work hides this for now, so it costs the GPU little."]
        remedies = context.fewer_syntheses("leaves the rest more memory bandwidth")
        if worst.cause == "h2d_vectors" and context.setup.dialect != "lock-timed":
            remedies.append(upgrade(context.stitched))
        remedies.append(remedy("fill-memory-channels"))
        instances = context.worst_calls(
            worst.lost_ms, "ntt_h" if worst.cause == "h2d_vectors" else "prep_msm"
        )
        blamed, lost_ms = (worst.cause, worst.lost_ms.sum()) if costly else (None, None)
        yield context.finding("memory-contention", blamed, lost_ms, evidence, remedies, instances)


def _slowdowns(context: CuzkContext) -> Iterator[_Slowdown]:
    phases = context.phases
    kinds = context.analysis.calls["proof_kind"]
    # One kind of call at a time, or a mix of sizes would pass for a slowdown.
    alike = (
        context.chosen
        & context.stitched.calls["proof_kind"].eq_missing(kinds.mode().sort().first()).to_numpy()
    )
    alike &= context.column("circuits") == quantile(context.column("circuits")[alike], 0.5)
    entry_ms, prep_end_ms, b_g2_end_ms = (
        context.column(f"{n}_at_ms") for n in ("entry", "prep_end", "b_g2_end")
    )
    pageable = alike & (context.pinned == 0)
    uploading = pageable if pageable.sum() >= _LEAST_CALLS else alike & (context.pinned == 1)
    upload_ms = floats(context.run.calls, "upload_ms")
    for what, cause, calls, took_ms, start_ms, end_ms in (
        (
            "The upload",
            "h2d_vectors",
            uploading,
            upload_ms,
            phases.start["upload_ntt"],
            phases.end["upload_ntt"],
        ),
        ("Prep", "barrier_wait", alike, context.column("prep_msm_ms"), entry_ms, prep_end_ms),
        ("b_g2", "cpu_msm", alike, context.column("b_g2_msm_ms"), prep_end_ms, b_g2_end_ms),
    ):
        calls = calls & known(took_ms + start_ms + end_ms)
        if calls.sum() < _LEAST_CALLS:
            continue
        if cause == "cpu_msm":
            exposed_ms = context.per_call_ms(cause) + context.free_time_during(cause, start_ms, end_ms)
        else:
            exposed_ms = context.per_call_ms(cause)
        if slowdown := _slowdown(
            what, cause, calls, took_ms, context.analysis.syntheses_beside(start_ms, end_ms), exposed_ms
        ):
            yield slowdown


def _slowdown(
    what: str, cause: str, calls: Mask, took_ms: Floats, beside: Floats, exposed_ms: Floats
) -> _Slowdown | None:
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
        f"{what} takes {busy_ms:.0f} ms while about {many:.0f} partitions are being synthesised, and "
        f"{quiet_ms:.0f} ms with {'none' if few < 0.5 else f'about {few:.0f}'} (rank correlation "
        f"{correlation:.2f}, {len(sample):,} calls)."
    )
    lost_ms = np.minimum(np.maximum(or_zero(took_ms - quiet_ms), 0) * calls, exposed_ms)
    return _Slowdown(
        what, cause, correlation >= least and busy_ms >= _LEAST_SLOWDOWN * quiet_ms, sentence, lost_ms
    )
