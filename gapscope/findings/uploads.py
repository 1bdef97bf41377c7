"""Rules on what crosses PCIe.

pageable   host [stage a][stage b][stage c]      the host blocks, and it shows in ntt_kernels
           GPU         [ntt]    [ntt]    [ntt..]
pinned     GPU  [a][b][c]                        the host returns at once; coset_intt_sync waits
                   [ntt][ntt][ntt..]
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.analysis.summaries import upload_times_ms
from gapscope.core.arrays import Mask, known, quantile
from gapscope.core.text import counted, duration
from gapscope.findings.case import LEAST_SHARE, Case
from gapscope.findings.finding import NotChecked, Outcome, Remedy, RuledOut
from gapscope.findings.remedies import RELEASE, synthesis_setting
from gapscope.stitch.circuits import VECTOR_BYTES_PER_CONSTRAINT


class Unpinned(NamedTuple):
    """Why each unpinned call was so."""

    cold: Mask  # synthesised before the daemon knew the buffer size: expected, and no fallback
    fallback: Mask  # its fellows were pinned
    always: Mask


def unpinned_calls(case: Case) -> Unpinned:
    unpinned, pinned = case.pinned == 0, case.pinned == 1
    nobody = np.zeros(len(unpinned), dtype=bool)
    if case.setup.dialect in ("prestage", "split"):
        single = case.column("circuits") == 1
        return Unpinned(nobody, unpinned & single, unpinned & ~single)
    pooled = (case.column("circuits") == 1) & (known(case.column("partition")) | (not case.setup.has_clock))
    cold = case.column("cold") == 1
    if not case.setup.has_queue:  # nothing says when they were synthesised, but the first calls come first
        cold |= (np.cumsum(pinned) == 0) & pinned.any()
    pool_works = pinned.any() or case.log.has("pool_fallback", "pool_alloc_failed")
    only_cold = case.setup.dialect == "lock-timed" and not case.setup.prover and not (pooled & ~cold).any()
    excused = unpinned & pooled & cold & (pool_works or only_cold)
    fallback = unpinned & pooled & ~cold & pool_works
    return Unpinned(excused, fallback, unpinned & ~excused & ~fallback)


def _has_upload_phase(case: Case) -> bool:
    return case.logs("ntt_msm_h_ms") or case.logs("ntt_kernels_ms")


def _describe_upload(case: Case, calls: Mask) -> str:
    calls = calls & case.chosen
    took_ms = upload_times_ms(case.run, case.analysis.phases)[calls]
    size_bytes = (case.column("constraints") * case.column("circuits") * VECTOR_BYTES_PER_CONSTRAINT)[calls]
    typical_ms, gbps = quantile(took_ms, 0.5), quantile(size_bytes / took_ms / 1e6, 0.5)
    if np.isnan(typical_ms):
        return ""
    rate = "" if np.isnan(gbps) else f" for {quantile(size_bytes, 0.5) / 1e9:.1f} GB ({gbps:.1f} GB/s)"
    return f", at about {duration(typical_ms)} a call{rate}"


def pageable_upload(case: Case) -> Iterator[Outcome]:
    rule = ("pageable-upload", "a/b/c are uploaded from pageable memory, under the lock")
    if not _has_upload_phase(case):
        yield NotChecked(rule[0], "pageable upload", "CUZK_TIMING or CUZK_NTT_H lines (stderr)")
        return
    always = unpinned_calls(case).always
    lost_ms = case.per_call_ms("h2d_vectors") * always
    count = np.count_nonzero(always & case.chosen)
    if not case.is_costly("h2d_vectors", lost_ms.sum()):
        if count:
            yield RuledOut(rule[0], "pageable upload", f"It costs only {case.amount(lost_ms.sum())}.")
        elif (case.pinned[case.chosen] != 0).all():
            yield RuledOut(rule[0], "pageable upload", "Every call's a/b/c were pinned.")
        return

    assumed = "" if case.logs("pinned") else "Going by their length, "
    evidence = [
        f"{assumed}{count:,} of {counted(len(case.analysis.calls), 'call')} upload a/b/c unpinned "
        "inside ntt_msm_h"
        f"{_describe_upload(case, always)}."
    ]
    if case.logs("ntt_kernels_ms"):
        evidence.append(
            f"{case.typical('ntt_kernels_ms')} is the host blocked on the copy, not kernels; "
            f"beside it stands {case.typical('msm_invoke_ms')}."
        )
    elif case.logs("batch_add_ms"):
        evidence.append(f"{case.typical('ntt_msm_h_ms')} stands against {case.typical('batch_add_ms')}.")
    instances = case.worst_calls(lost_ms, "ntt_h", "ntt_msm_h")
    yield case.finding(
        rule, "h2d_vectors", lost_ms.sum(), evidence, _pinning_remedies(case, always), instances
    )


def _pinning_remedies(case: Case, always: Mask) -> list[Remedy]:
    calmer = Remedy(
        "setting", f"Until then, a lower {synthesis_setting(case)} leaves the copy more memory bandwidth."
    )
    if case.setup.dialect != "lock-timed":
        return [
            Remedy("upgrade", f"Move to {RELEASE} (fd51df1a), which pins a/b/c. No setting does."),
            calmer,
        ]
    remedies = []
    if (always & (case.column("circuits") > 1)).any():
        remedies.append(
            Remedy("setting", "Set scheduler.max_batch_size = 1: batches bypass the pinned pool.")
        )
    if case.setup.has_clock and np.isnan(case.column("partition")[always]).all():
        return [
            *remedies,
            Remedy("code change", "Use the pinned pool for whole-job proofs (PoSt, batches) too."),
        ]
    return [
        *remedies,
        Remedy(
            "investigation",
            "This build has the pinned pool, yet pinned nothing. Look for its `pinned pool` "
            "warnings on stdout, "
            "and leave it RAM: raise memory.safety_margin.",
        ),
        calmer,
    ]


def pool_fallback(case: Case) -> Iterator[Outcome]:
    rule = ("pool-fallback", "Some partitions fell back from pinned to pageable memory")
    fallback = unpinned_calls(case).fallback
    lost_ms = case.per_call_ms("h2d_vectors") * fallback
    count = int(np.count_nonzero(fallback & case.chosen))
    if not case.is_costly("h2d_vectors", lost_ms.sum()):
        if (case.pinned == 1).any():
            why = f"{counted(count, 'call')} fell back, at a cost of {case.amount(lost_ms.sum())}."
            yield RuledOut(rule[0], "pinned-pool fallback", why if count else "No warm call was unpinned.")
        return
    evidence = [
        f"{count:,} of {counted(len(case.analysis.calls), 'call')} fell "
        f"back{_describe_upload(case, fallback)}."
    ]
    if (case.pinned[case.chosen] == 1).any():
        evidence.append(f"The others were pinned{_describe_upload(case, case.pinned == 1)}.")
    gpus = np.unique(case.column("gpu")[fallback & case.chosen])
    if len(gpus) == 1 < len(case.analysis.gpus):
        evidence.append(f"All that fell back ran on GPU {gpus[0]:.0f}.")
    for kind, message in (
        ("pool_fallback", "pinned pool checkout FAILED"),
        ("pool_alloc_failed", "cudaHostAlloc failed"),
    ):
        if warnings := len(case.log.table(kind)):
            evidence.append(f"The daemon warned `{message}` {counted(warnings, 'time')}.")
    if case.setup.dialect in ("prestage", "split"):
        remedies = [
            Remedy(
                "upgrade", f"Move to {RELEASE}: its pinned pool needs no spare VRAM and no pinning per call."
            ),
            Remedy(
                "hardware",
                "prestage_setup=skip_vram means too little free VRAM: free some, or use a larger card.",
            ),
        ]
    else:
        remedies = [
            Remedy(
                "setting",
                f"Lower {synthesis_setting(case)}, or raise memory.safety_margin, so the pool can grow.",
            ),
            Remedy(
                "setting",
                "Set pipeline.max_gpu_queue_depth (0 is off): pacing lets the pool reuse its buffers.",
            ),
            Remedy("hardware", "Add RAM."),
        ]
    instances = case.worst_calls(lost_ms, "ntt_h", "ntt_msm_h")
    yield case.finding(rule, "h2d_vectors", lost_ms.sum(), evidence, remedies, instances)


def exposed_upload(case: Case) -> Iterator[Outcome]:
    rule = ("exposed-upload", "Even pinned, a/b/c are uploaded while the lock is held")
    if _uploads_ahead(case):
        return
    pinned = case.pinned == 1
    lost_ms = case.per_call_ms("h2d_vectors") * pinned
    # What a pinned upload adds is a small difference of two estimates, so it must be clearly there.
    clear_share = 2 * LEAST_SHARE if case.analysis.causes["h2d_vectors"].basis == "estimated" else LEAST_SHARE
    if case.matters("h2d_vectors") and case.analysis.share(lost_ms.sum()) >= clear_share:
        evidence = [
            f"The NTTs wait for their vectors{_describe_upload(case, pinned)}, part of it hidden by kernels."
        ]
        remedies = [
            Remedy("code change", "Upload the next partition's vectors while the present one's kernels run.")
        ]
        instances = case.worst_calls(lost_ms, "ntt_h", "ntt_msm_h")
        yield case.finding(rule, "h2d_vectors", lost_ms.sum(), evidence, remedies, instances)


def _uploads_ahead(case: Case) -> bool:
    return any(group.hardware.uploads_ahead for group in case.analysis.phases.groups)


def unhidden_upload(case: Case) -> Iterator[Outcome]:
    rule = ("unhidden-upload", "Some overlapped uploads have no kernels to hide behind")
    if _uploads_ahead(case) and case.matters("h2d_vectors"):
        lost_ms = case.total_ms("h2d_vectors")
        free_ms = lost_ms - case.per_call_ms("h2d_vectors").sum()
        evidence = [
            f"{duration(free_ms)} of it falls while the lock is free: before the first call, or when the "
            "workers have run dry."
        ]
        remedy = "Run `gapscope prove` with more --partitions, so that the start counts for less."
        instances = case.worst_gaps(pl.col("cause") == "handoff")
        yield case.finding(rule, "h2d_vectors", lost_ms, evidence, [Remedy("setting", remedy)], instances)


def srs_streaming(case: Case) -> Iterator[Outcome]:
    rule = ("srs-streaming", "Every call streams the whole SRS over PCIe")
    if not case.matters("h2d_points"):
        if case.logs("batch_add_ms"):
            yield RuledOut(
                rule[0], "SRS streaming", f"It costs only {case.amount(case.total_ms('h2d_points'))}."
            )
        else:
            yield NotChecked(rule[0], "SRS streaming", "CUZK_TIMING batch_add_ms lines (stderr)")
        return
    group = max(case.analysis.phases.groups, key=lambda group: len(group.rows))
    floors, sized = group.floors, case.logs("constraints")
    srs_gb = floors.srs_bytes / 1e9
    evidence = []
    if case.logs("batch_add_ms"):
        evidence.append(
            f"{case.typical('batch_add_ms')} is mostly a wait on PCIe inside the lock, not compute."
        )
        if sized:
            evidence.append(
                f"Each call uploads about {srs_gb:.1f} GB of points, at about {floors.link_gbps:.0f} GB/s."
            )
    if group.kernels().h_msm_is_link_bound:
        evidence.append("The link is so slow that the H MSM waits for its points too.")
    size = f"about {srs_gb:.0f} GB of GPU memory" if sized else "47 GB of GPU memory for PoRep"
    remedies = [
        Remedy(
            "code change", f"Keep the SRS on the card between calls. No cuzk does; all of it takes {size}."
        ),
        Remedy("hardware", "Use a faster link: PCIe 5 x16 moves twice what PCIe 4 x16 or 5 x8 does."),
    ]
    yield case.finding(
        rule,
        "h2d_points",
        case.total_ms("h2d_points"),
        evidence or ["The H MSM waits for its first points."],
        remedies[::-1] if sized and floors.link_gbps < 30 else remedies,
        case.worst_calls(case.per_call_ms("h2d_points"), "batch_add"),
    )


def narrow_link(case: Case) -> Iterator[Outcome]:
    rule = ("narrow-link", "A GPU's PCIe link is narrower than the card's")
    facts, used = case.analysis.evidence.facts, {gpu.gpu: gpu for gpu in case.analysis.gpus}
    widths = {
        card.index: (card.pcie_width_now, card.pcie_width)
        for card in (facts.gpus if facts else ())
        if card.index in used and card.pcie_width_now and card.pcie_width
    }
    narrow = {gpu: (now, most) for gpu, (now, most) in widths.items() if now < most}
    if not narrow:
        if widths:
            yield RuledOut(
                rule[0], "narrow PCIe link", "Every link has its full width. Its idle speed is no fault."
            )
        return
    lost_ms = sum(used[gpu].causes["h2d_points"].ms * (1 - now / most) for gpu, (now, most) in narrow.items())
    evidence = [f"GPU {gpu} runs at x{now}; the card can do x{most}." for gpu, (now, most) in narrow.items()]
    remedies = [
        Remedy("hardware", "Use a full-width slot with no riser or bifurcation, or rent another host.")
    ]
    costly = case.is_costly("h2d_points", lost_ms)
    yield case.finding(rule, "h2d_points" if costly else None, lost_ms, evidence, remedies)
