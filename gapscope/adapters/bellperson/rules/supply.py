"""Why no proof held the GPU."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from gapscope.adapters.bellperson.context import BUSY_HOST, BellpersonContext
from gapscope.adapters.bellperson.stages import Call
from gapscope.analysis.rules import LEAST_SHARE
from gapscope.analysis.stretches import cause_ms
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome, ruled_out
from gapscope.util.arrays import floats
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
    chosen = context.analysis.calls
    at_once = most_at_once(floats(chosen, "start_at_ms"), floats(chosen, "free_at_ms"))
    evidence = [
        f"Synthesis takes {duration(sum(ms for _, ms in costs) / len(calls))} a batch, and "
        + (
            "no two proofs of this log ran at once."
            if at_once == 1
            else f"at most {at_once} proofs ran at once."
        )
    ]
    if whole := [call for call in calls if call.batch and call.batch.end and call.locked]:
        held_ms = sum(piece.end_ms - piece.start_ms for call in whole for piece in call.locked) / len(whole)
        evidence.append(
            f"A batch holds the GPU for {duration(held_ms)}, and another can be synthesised meanwhile. The "
            "log does not say whether the RAM allows that."
        )
    if context.log.is_curio:
        how = (
            "raise `HARMONY_GPU_OVERPROVISION_FACTOR`. Curio's proofs share no lock, so the card must fit "
            "both"
        )
    elif any(call.proof.thread for call in calls):
        how = "raise damocles's limit on concurrent C2s"
    else:
        how = "in Lotus, set `C2_32G_GPU_UTILIZATION` below 1 and raise `C2_32G_MAX_CONCURRENT`"
    more = "two C2s" if at_once == 1 else "one more C2"
    remedies = [
        remedy("more-c2s-at-once" if is_sealing else "more-at-once-if-c2s", more=more, how=how),
        remedy("keep-pc1-off"),
    ]
    if not context.log.is_supraseal:
        remedies.append(remedy("build-with-supraseal"))
    yield context.finding(
        "idle-in-synthesis", "starved", lost_ms, evidence, remedies, context.cases(costs, "batch_start")
    )


def slow_cpu_steps(context: BellpersonContext) -> Iterator[Outcome]:
    steps = [
        (call, piece.end_ms - piece.start_ms)
        for call in context.calls
        for piece in call.pieces
        if piece.phase == "cpu_steps" and piece.end_ms - piece.start_ms > _SLOW_STEP_MS
        if call.batch
        and piece.start_ms >= (call.batch.timer_ms or piece.end_ms)
        and piece.end_ms < call.until_ms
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
            [remedy("more-c2s")],
            context.worst_gaps(pl.col("cause") == "no_work"),
            variant="no_proof",
        )
