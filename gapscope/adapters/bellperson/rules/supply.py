"""Why no proof held the GPU."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from gapscope.adapters.bellperson.context import BUSY_HOST, BellpersonContext
from gapscope.adapters.bellperson.jobs import held_ms
from gapscope.adapters.bellperson.stages import Call
from gapscope.analysis.rules import LEAST_SHARE
from gapscope.analysis.stretches import cause_ms
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome, ruled_out
from gapscope.util.intervals import most_at_once
from gapscope.util.text import counted, duration

_LEAST_RELOADS = 2
_SLOW_STEP_MS = 60_000  # seen in sound C2s: 2 to 10 s


def _starved_ms(context: BellpersonContext, reason: str) -> float:
    own = context.analysis.stretches.filter(pl.col("reason") == reason)
    return float(own.select(cause_ms("starved").sum()).item())


def _sealing(context: BellpersonContext) -> list[Call]:
    """A PoSt comes when the chain asks for it, so an idle GPU between PoSts is no loss."""
    return [call for call in context.calls if call.batch and not call.batch.is_post]


def parameters(context: BellpersonContext) -> Iterator[Outcome]:
    proofs = [calls[0] for calls in context.by_proof if calls[0].proof.circuit]
    loads = [(call, call.phases_ms.get("parameters", 0.0)) for call in proofs if call.proof.parameters]
    loaded, used = Counter(c.proof.circuit for c, _ in loads), Counter(c.proof.circuit for c in proofs)
    always = {
        circuit for circuit, count in loaded.items() if count >= max(_LEAST_RELOADS, 0.8 * used[circuit])
    }
    if not always:
        if len(proofs) > len(loads):
            why = f"{len(proofs) - len(loads):,} of {counted(len(proofs), 'proof')} found them in memory."
            yield ruled_out("parameters-reloaded", why)
        return
    loads = [(call, ms) for call, ms in loads if call.proof.circuit in always]
    lost_ms = _starved_ms(context, "parameters")
    is_costly = context.analysis.share(lost_ms) >= LEAST_SHARE
    remedies = [remedy("parameters-on-nvme")]
    if context.log.is_curio:
        why = "Curio starts a process for each proof."
        remedies.append(remedy("prove-through-cuzk"))
    else:
        why = "A process loads them once, so the prover is started anew each time."
        remedies.insert(0, remedy("examine-restarts"))
    mean_ms = sum(ms for _, ms in loads) / len(loads)
    yield context.finding(
        "parameters-reloaded",
        "starved" if is_costly else None,
        lost_ms if is_costly else None,
        [f"{counted(len(loads), 'proof')} loaded their parameters, for {duration(mean_ms)} each.", why],
        remedies,
        context.cases(loads, "parameters_sought"),
    )


def idle_in_synthesis(context: BellpersonContext) -> Iterator[Outcome]:
    calls = [call for call in _sealing(context) if "synthesis" in call.phases_ms]
    lost_ms = _starved_ms(context, "synthesis")
    # Without a sign of sealing, the lines may be a PoSt's.
    is_sealing = any(call.proof.kind for call in calls)
    if not calls or context.analysis.share(lost_ms) < LEAST_SHARE or not context.total_ms("locked_work"):
        return
    costs = [(call, call.phases_ms["synthesis"]) for call in calls]
    at_once = most_at_once(np.array([c.start_ms for c in calls]), np.array([c.until_ms for c in calls]))
    evidence = [
        f"Synthesis takes {duration(sum(ms for _, ms in costs) / len(calls))} a batch, and "
        + (
            "no two such proofs of this log ran at once."
            if at_once == 1
            else f"at most {at_once} such proofs ran at once."
        )
    ]
    holds_ms = [ms for call in calls if call.batch and call.batch.end and (ms := held_ms(call))]
    if holds_ms and not context.may_lack_memory:
        evidence.append(
            f"A batch holds the GPU for {duration(sum(holds_ms) / len(holds_ms))}, and another can be "
            "synthesised meanwhile. The log does not say whether the RAM allows that."
        )
    remedies = [remedy("keep-pc1-off")]
    if context.may_lack_memory:
        remedies.insert(0, remedy("mend-memory-first"))
    elif context.is_failing:
        remedies.insert(0, remedy("mend-failures-first"))
    else:
        more = "two C2s" if at_once == 1 else "one more C2"
        how = _how_to_overlap(context, calls, at_once + 1)
        remedies.insert(
            0, remedy("more-c2s-at-once" if is_sealing else "more-at-once-if-c2s", more=more, how=how)
        )
    if not context.log.is_supraseal:
        remedies.append(remedy("build-with-supraseal"))
    yield context.finding(
        "idle-in-synthesis", "starved", lost_ms, evidence, remedies, context.cases(costs, "batch_start")
    )


def _how_to_overlap(context: BellpersonContext, calls: list[Call], wanted: int) -> str:
    if context.log.is_curio:
        return "raise `HARMONY_GPU_OVERPROVISION_FACTOR`. Curio's proofs share no lock, so each needs VRAM"
    if any(call.proof.thread for call in calls):
        return "raise damocles's limit on concurrent C2s"
    # Lotus admits tasks while their shares sum to no more than its number of cards.
    cards = max(context.log.values("cards_selected", "cards"), default=1) or 1
    task = "C2_64G" if any(f"[{64 << 30}]" in (call.proof.circuit or "") for call in calls) else "C2_32G"
    if cards >= wanted:
        return f"Lotus admits one for each card, unless `{task}_MAX_CONCURRENT` or its free RAM forbids it"
    return (
        f"in Lotus, set `{task}_GPU_UTILIZATION={100 * cards // wanted / 100:g}`, each one's share of a "
        f"card, and see that no `{task}_MAX_CONCURRENT` forbids it"
    )


def slow_cpu_steps(context: BellpersonContext) -> Iterator[Outcome]:
    steps = [
        (call, piece.end_ms - piece.start_ms)
        for call in context.calls
        for piece in call.pieces
        if piece.phase == "cpu_steps" and piece.end_ms - piece.start_ms > _SLOW_STEP_MS
        if call.batch and call.batch.timer_ms is not None and call.batch.holds
        if call.batch.timer_ms <= piece.start_ms and piece.end_ms <= call.batch.holds[-1].first.at_ms
    ]
    lost_ms = sum(ms for _, ms in steps)
    if steps and context.is_costly("handoff", lost_ms):
        call, ms = max(steps, key=lambda step: step[1])
        yield context.finding(
            "slow-cpu-steps",
            "handoff",
            lost_ms,
            [
                f"{call.proof.job_id} let {duration(ms)} pass before it asked for the GPU, where seconds "
                "are usual.",
                "The log cannot say why: the CPU may be busy, the host may swap, or another process's PoSt "
                "may run.",
            ],
            BUSY_HOST,
            context.cases(steps, "stage_start"),
        )


def no_work(context: BellpersonContext) -> Iterator[Outcome]:
    if any(call.proof.kind for call in _sealing(context)) and context.matters("no_work"):
        lost_ms = context.total_ms("no_work")
        yield context.finding(
            "no-work",
            "no_work",
            lost_ms,
            [f"For {context.amount(lost_ms)}, no proof of this log was under way."],
            [remedy("mend-failures-first" if context.is_failing else "more-c2s")],
            context.worst_gaps(pl.col("cause") == "no_work"),
            variant="no_proof",
        )
