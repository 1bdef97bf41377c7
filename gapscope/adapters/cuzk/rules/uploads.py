"""Rules on what crosses PCIe.

pageable   host [stage a][stage b][stage c]      the host blocks, and it shows in ntt_kernels
           GPU         [ntt]    [ntt]    [ntt..]
pinned     GPU  [a][b][c]                        the host returns at once; coset_intt_sync waits
                   [ntt][ntt][ntt..]
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gapscope.adapters.cuzk.estimate.srs import is_known_to_fit
from gapscope.adapters.cuzk.remedies import (
    NO_BATCHES,
    examine_pool,
    link_remedies,
    upgrade,
)
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.analysis.rules import LEAST_SHARE
from gapscope.model.actions import Remedy, remedy
from gapscope.model.findings import Outcome, not_checked, ruled_out
from gapscope.util.arrays import Mask, floats, known, quantile
from gapscope.util.text import counted, duration


class Unpinned(NamedTuple):
    """Why each unpinned call was so."""

    cold: Mask  # synthesised before the daemon knew the buffer size: expected, and no fallback
    fallback: Mask  # its fellows were pinned
    always: Mask


def unpinned_calls(context: CuzkContext) -> Unpinned:
    unpinned, pinned = context.pinned == 0, context.pinned == 1
    nobody = np.zeros(len(unpinned), dtype=bool)
    if context.setup.dialect in ("prestage", "split"):
        single = context.column("circuits") == 1
        return Unpinned(nobody, unpinned & single, unpinned & ~single)
    pooled = (context.column("circuits") == 1) & (
        known(context.column("partition")) | (not context.setup.has_clock)
    )
    cold = context.column("cold") == 1
    if not context.setup.has_queue:  # nothing says when they were synthesised, but the first calls come first
        cold |= (np.cumsum(pinned) == 0) & pinned.any()
    pool_works = pinned.any() or context.log.has("pool_fallback", "pool_alloc_failed")
    only_cold = context.setup.has_pool and not (pooled & ~cold).any()
    excused = unpinned & pooled & cold & (pool_works or only_cold)
    fallback = unpinned & pooled & ~cold & pool_works
    return Unpinned(excused, fallback, unpinned & ~excused & ~fallback)


def _describe_upload(context: CuzkContext, calls: Mask) -> str:
    calls = calls & context.chosen
    took_ms = floats(context.run.calls, "upload_ms")[calls]
    size_bytes = floats(context.run.calls, "upload_bytes")[calls]
    typical_ms, gbps = quantile(took_ms, 0.5), quantile(size_bytes / took_ms / 1e6, 0.5)
    if np.isnan(typical_ms):
        return ""
    rate = "" if np.isnan(gbps) else f" for {quantile(size_bytes, 0.5) / 1e9:.1f} GB ({gbps:.1f} GB/s)"
    return f", at about {duration(typical_ms)} a call{rate}"


def pageable_upload(context: CuzkContext) -> Iterator[Outcome]:
    if not (context.logs("ntt_msm_h_ms") or context.logs("ntt_kernels_ms")):
        yield not_checked("pageable-upload", "CUZK_TIMING or CUZK_NTT_H lines (stderr)")
        return
    always = unpinned_calls(context).always
    lost_ms = context.per_call_ms("h2d_vectors") * always
    count = np.count_nonzero(always & context.chosen)
    if not context.is_costly("h2d_vectors", lost_ms.sum()):
        if count:
            yield ruled_out("pageable-upload", f"It costs only {context.amount(lost_ms.sum())}.")
        elif (context.pinned[context.chosen] != 0).all():
            yield ruled_out("pageable-upload", "Every call's a/b/c were pinned.")
        return

    assumed = "" if context.logs("pinned") else "Going by their length, "
    evidence = [
        f"{assumed}{count:,} of {counted(len(context.analysis.calls), 'call')} upload a/b/c unpinned "
        "inside ntt_msm_h"
        f"{_describe_upload(context, always)}."
    ]
    if context.logs("ntt_kernels_ms"):
        evidence.append(
            f"{context.typical('ntt_kernels_ms', always)} is the host blocked on the copy, not kernels. The "
            f"H MSM takes {context.typical('msm_invoke_ms', always)}."
        )
    elif context.logs("batch_add_ms"):
        evidence.append(
            f"The log gives {context.typical('ntt_msm_h_ms')}, but only {context.typical('batch_add_ms')}."
        )
    instances = context.worst_calls(lost_ms, "ntt_h", "ntt_msm_h")
    yield context.finding(
        "pageable-upload",
        "h2d_vectors",
        lost_ms.sum(),
        evidence,
        _pinning_remedies(context, always),
        instances,
    )


def _pinning_remedies(context: CuzkContext, always: Mask) -> list[Remedy]:
    calmer = context.fewer_syntheses("leaves the copy more memory bandwidth")
    if context.setup.dialect != "lock-timed":
        return [upgrade(context.stitched), *calmer]
    whole_jobs = [NO_BATCHES] if (always & (context.column("circuits") > 1)).any() else []
    if context.setup.has_clock and np.isnan(context.column("partition")[always]).all():
        return [*whole_jobs, remedy("pool-for-whole-jobs")]
    return [*whole_jobs, examine_pool(context.stitched), *calmer]


def pool_fallback(context: CuzkContext) -> Iterator[Outcome]:
    fallback = unpinned_calls(context).fallback
    lost_ms = context.per_call_ms("h2d_vectors") * fallback
    count = int(np.count_nonzero(fallback & context.chosen))
    if not context.is_costly("h2d_vectors", lost_ms.sum()):
        if (context.pinned == 1).any():
            why = f"{counted(count, 'call')} fell back, at a cost of {context.amount(lost_ms.sum())}."
            yield ruled_out("pool-fallback", why if count else "No warm call was unpinned.")
        return
    evidence = [
        f"{count:,} of {counted(len(context.analysis.calls), 'call')} fell "
        f"back{_describe_upload(context, fallback)}."
    ]
    if (context.pinned[context.chosen] == 1).any():
        evidence.append(f"The others were pinned{_describe_upload(context, context.pinned == 1)}.")
    gpus = np.unique(context.column("gpu")[fallback & context.chosen])
    if len(gpus) == 1 < len(context.analysis.gpus):
        evidence.append(f"All that fell back ran on GPU {gpus[0]:.0f}.")
    for kind, message in (
        ("pool_fallback", "pinned pool checkout FAILED"),
        ("pool_alloc_failed", "cudaHostAlloc failed"),
    ):
        if warnings := len(context.log.table(kind)):
            evidence.append(f"The daemon warned `{message}` {counted(warnings, 'time')}.")
    if context.setup.dialect in ("prestage", "split"):
        remedies = [upgrade(context.stitched), remedy("free-card-memory-for-prestage")]
    else:
        remedies = [examine_pool(context.stitched)]
    instances = context.worst_calls(lost_ms, "ntt_h", "ntt_msm_h")
    yield context.finding("pool-fallback", "h2d_vectors", lost_ms.sum(), evidence, remedies, instances)


def exposed_upload(context: CuzkContext) -> Iterator[Outcome]:
    if context.run.early_uploads:
        return
    pinned = context.pinned == 1
    lost_ms = context.per_call_ms("h2d_vectors") * pinned
    # What a pinned upload adds is a small difference of two estimates, so it must be clearly there.
    clear_share = (
        2 * LEAST_SHARE if context.analysis.causes["h2d_vectors"].basis == "estimated" else LEAST_SHARE
    )
    if context.matters("h2d_vectors") and context.analysis.share(lost_ms.sum()) >= clear_share:
        evidence = [
            f"The NTTs wait for their vectors{_describe_upload(context, pinned)}, part of it "
            "hidden by kernels."
        ]
        remedies = [remedy("overlap-upload")]
        instances = context.worst_calls(lost_ms, "ntt_h", "ntt_msm_h")
        yield context.finding("exposed-upload", "h2d_vectors", lost_ms.sum(), evidence, remedies, instances)


def srs_streaming(context: CuzkContext) -> Iterator[Outcome]:
    if not context.matters("h2d_points"):
        if context.logs("batch_add_ms"):
            yield ruled_out(
                "srs-streaming", f"It costs only {context.amount(context.total_ms('h2d_points'))}."
            )
        else:
            yield not_checked("srs-streaming", "CUZK_TIMING batch_add_ms lines (stderr)")
        return
    group = max(context.phases.groups, key=lambda group: len(group.rows))
    floors, sized = group.floors, context.logs("constraints")
    srs_gb = floors.srs_bytes * group.hardware.streamed_share / 1e9
    evidence = []
    if context.logs("batch_add_ms"):
        evidence.append(
            f"{context.typical('batch_add_ms')} is mostly a wait on PCIe inside the lock, not compute."
        )
        if sized:
            evidence.append(
                f"Each call uploads about {srs_gb:.1f} GB of points, at about {floors.link_gbps:.0f} GB/s."
            )
    if group.kernels().h_msm_is_link_bound:
        evidence.append("The link is so slow that the H MSM waits for its points too.")
    remedies = [
        remedy("resident-srs")
        if sized and is_known_to_fit(context.phases.groups)
        else remedy("prefetch-srs"),
        *link_remedies(context.host),
    ]
    yield context.finding(
        "srs-streaming",
        "h2d_points",
        context.total_ms("h2d_points"),
        evidence or ["The H MSM waits for its first points."],
        remedies[::-1] if sized and floors.link_gbps < 30 else remedies,
        context.worst_calls(context.per_call_ms("h2d_points"), "batch_add"),
    )
