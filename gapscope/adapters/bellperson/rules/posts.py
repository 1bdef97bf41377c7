"""What makes a PoSt late, and what a PoSt costs the proofs that give way to it."""

from collections.abc import Iterator

from gapscope.adapters.bellperson.context import BellpersonContext, more_lines, phase_ms, stages_in_words
from gapscope.adapters.bellperson.proofs import Proof
from gapscope.adapters.bellperson.stages import Call
from gapscope.adapters.bellperson.vocabulary import KINDS, PHASES
from gapscope.model.actions import Remedy, remedy
from gapscope.model.findings import Outcome, finding_types, not_checked, ruled_out
from gapscope.model.run import DEADLINES_MS
from gapscope.util.text import counted, duration, listed, percent

# The chain's limits. The proof has less, since the block or the message must also travel.
_LIMITS = {
    "winning-post": (DEADLINES_MS["winning-post"], "epoch"),
    "window-post": (DEADLINES_MS["window-post"], "deadline"),
}
_NEAR_SHARE = 0.5
_WAIT_SHARE = 1 / 30  # of the limit: 1 s for a WinningPoSt
_READ_SHARE = 0.1
_BY_PHASE = {
    "sector_open": remedy("check-storage"),
    "vanilla": remedy("check-storage"),
    "parameters": remedy("parameters-on-nvme"),
    "synthesis": remedy("cores-for-posts"),
    "cpu_steps": remedy("cores-for-posts"),
}
_FINDINGS = {
    "kernel_setup": "slow-kernel-setup",
    "wait_or_setup": "slow-kernel-setup",
    "cpu_proving": "no-gpu",
}


def _posts(context: BellpersonContext, kind: str) -> list[list[Call]]:
    return [calls for calls in context.by_proof if calls[0].proof.kind == kind]


def _took_ms(calls: list[Call]) -> float:
    """Of a cut proof, what its own lines span."""
    proof = calls[0].proof
    return proof.total_ms or proof.last_ms - proof.first_ms


def is_late(call: Call) -> bool:
    kind = call.proof.kind
    return kind in _LIMITS and not call.proof.failure and _took_ms([call]) >= _NEAR_SHARE * _LIMITS[kind][0]


def late_posts(context: BellpersonContext) -> Iterator[Outcome]:
    for kind, (limit_ms, limit) in _LIMITS.items():
        posts, name = [calls for calls in _posts(context, kind) if not calls[0].proof.failure], KINDS[kind]
        if not posts:
            continue
        worst = max(posts, key=_took_ms)
        late = [calls for calls in posts if is_late(calls[0])]
        span = f"{duration(limit_ms).replace('.0', '')} {limit}"
        if not late:
            if all(calls[0].proof.total_ms is not None for calls in posts):
                why = f"The slowest of {len(posts):,} took {duration(_took_ms(worst))}, of a {span}."
                yield ruled_out(f"late-{kind}", why)
            continue
        proof = worst[0].proof
        at_least = "at least " if proof.total_ms is None else ""
        evidence = [f"{proof.job_id} took {at_least}{duration(_took_ms(worst))}: {stages_in_words(worst)}."]
        if len(posts) > 1:
            evidence.append(f"{len(late):,} of {counted(len(posts), name)} took half of the {span} or more.")
        phase = max((name for name in PHASES if name != "unknown"), key=lambda name: phase_ms(worst, name))
        yield context.finding(
            f"late-{kind}",
            None,
            None,
            evidence,
            _remedies_for(context, phase),
            context.cases([(calls[0], _took_ms(calls)) for calls in late]),
            variant=None if _took_ms(worst) > limit_ms else "near",
        )


def _remedies_for(context: BellpersonContext, phase: str) -> list[Remedy]:
    if phase in _BY_PHASE:
        return [_BY_PHASE[phase]]
    if phase in _FINDINGS:
        title = finding_types()[_FINDINGS[phase]].title
        return [remedy("start-with-longest-stage", stage=PHASES[phase].label, finding=title)]
    if phase in ("lock_wait", "shared"):
        return context.own_card()
    return [remedy("check-card-is-shared")]


def waiting_posts(context: BellpersonContext) -> Iterator[Outcome]:
    posts = [call for call in context.calls if call.batch and call.batch.is_post]
    waits = [
        (call, ms)
        for call in posts
        if (ms := call.phases_ms.get("lock_wait", 0))
        >= _WAIT_SHARE * _LIMITS.get(call.proof.kind or "", _LIMITS["winning-post"])[0]
    ]
    if waits:
        worst, worst_ms = max(
            waits, key=lambda wait: wait[1] * (60 if wait[0].proof.kind == "winning-post" else 1)
        )
        wait = max((p for p in worst.pieces if p.phase == "lock_wait"), key=lambda p: p.end_ms - p.start_ms)
        holders = context.holders(wait, but=worst)
        behind = listed(holders) or "a proof that is not in this log"
        evidence = [f"{worst.proof.job_id} waited {duration(worst_ms)} while {behind} had the GPU."]
        if len(waits) > 1:
            evidence.append(f"{len(waits):,} of {counted(len(posts), 'PoSt batch', 'PoSt batches')} waited.")
        if context.log.is_supraseal:
            evidence.append(
                "SupraSeal proves one batch at a time in a process, and gives a PoSt no priority."
            )
        elif worst.proof.kind == "winning-post" and any(name.startswith("window") for name in holders):
            evidence.append("A WindowPoSt has the same priority, so it never gives way to a WinningPoSt.")
        yield context.finding(
            "post-waited", None, None, evidence, context.own_card(), context.cases(waits, "priority_lock")
        )
    elif any(call.is_mixed for call in posts) and not context.log.is_curio:
        yield not_checked("post-waited", "lines that name their proof: several were in the prover at once")
    elif posts and all(map(_has_timed_waits, posts)) and not context.log.is_curio:
        worst_ms = max(call.phases_ms.get("lock_wait", 0) for call in posts)
        yield ruled_out("post-waited", f"The longest wait was {duration(worst_ms)}.")
    elif posts and not context.log.is_supraseal and not context.log.is_curio:
        yield not_checked("post-waited", f"whole PoSts, with {more_lines(context.log)}")


def _has_timed_waits(call: Call) -> bool:
    return bool(call.batch and call.batch.priority_ms and call.batch.end)


def preempted(context: BellpersonContext) -> Iterator[Outcome]:
    calls = [call for call in context.with_lines("preempted") if call.batch and not call.batch.is_post]
    if not calls:
        return
    count = len(context.lines_of(calls, "preempted"))
    waits = [(call, call.phases_ms.get("lock_wait", 0.0)) for call in calls]
    evidence = [
        f"In {context.some_or_beside(calls)}, a stage gave up the GPU {counted(count, 'time')}, and each "
        "time started the operation in hand again. The log does not say how much work that repeats."
    ]
    if not any(call.is_mixed for call in calls):
        evidence.append(f"The waits for the GPU came to {duration(sum(ms for _, ms in waits))}.")
    if not any(call.batch and call.batch.is_post for call in context.stitched.calls):
        evidence.append("No PoSt is in this log, so another process with the same TMPDIR asked for it.")
    yield context.finding(
        "preempted",
        None,
        None,
        evidence,
        context.own_card(),
        context.cases([(call, ms or None) for call, ms in waits], "preempted"),
    )


def slow_storage(context: BellpersonContext) -> Iterator[Outcome]:
    posts = [(calls, limit_ms) for kind, (limit_ms, _) in _LIMITS.items() for calls in _posts(context, kind)]
    if not posts:
        return
    reads = [
        (calls[0], phase_ms(calls, "sector_open") + phase_ms(calls, "vanilla"), limit_ms)
        for calls, limit_ms in posts
    ]
    call, ms, limit_ms = max(reads, key=lambda read: read[1] / read[2])
    slow = [(call, ms) for call, ms, limit_ms in reads if ms >= _READ_SHARE * limit_ms]
    sentence = (
        f"{call.proof.job_id} opened and read its sectors for {duration(ms)}, {percent(ms / limit_ms)} of "
        "the time that the chain allows it."
    )
    if slow:
        evidence = [sentence]
        if (open_ms := call.phases_ms.get("sector_open", 0)) > ms / 2:
            evidence.append(f"Opening their files took {duration(open_ms)} of that.")
        if len(reads) > 1:
            evidence.append(f"{len(slow):,} of {counted(len(reads), 'PoSt')} took a tenth or more.")
        cases = context.cases(slow, "vanilla_edge")
        yield context.finding("slow-storage", None, None, evidence, [remedy("check-storage")], cases)
    elif all(_has_timed_reads(call.proof) for call, _, _ in reads):
        yield ruled_out("slow-storage", f"At worst, {sentence}")
    else:
        needs = "both ends of each PoSt's reads, which `_with_vanilla` does not log"
        yield not_checked("slow-storage", needs)


def _has_timed_reads(proof: Proof) -> bool:
    return proof.ready_ms is not None and proof.vanilla is not None and proof.vanilla.end_ms is not None
