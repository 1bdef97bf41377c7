"""Work that did not run on the cards as it should have."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gapscope.adapters.bellperson.context import (
    BUSY_HOST,
    LONGEST_ERROR,
    BellpersonContext,
    more_lines,
    phase_ms,
)
from gapscope.adapters.bellperson.gpu_errors import Fault, fault_in
from gapscope.adapters.bellperson.stages import Call, Piece, StitchedRun
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome, not_checked, ruled_out
from gapscope.util.text import counted, duration, listed, percent, shown

_SLOW_SETUP_MS = 5000  # 0.02 to 1.8 s is usual
_SLOW_FFT_MS = 900_000
_SETUP_PHASES = ("kernel_setup", "wait_or_setup")
_ERROR_SENTENCES: dict[Fault | None, str] = {
    "memory": "The card ran out of memory ({}).",
    "unlisted card": "bellperson does not list this card ({}).",
    "no code": "The build has no code for this card ({}).",
}


def _failed_setups(stitched: StitchedRun, call: Call) -> int:
    if call.is_mixed:
        return len(stitched.seen(call, "kernel_failed"))
    return sum([hold.has_failed for hold in call.batch.holds]) if call.batch else 0


def never_had_a_kernel(stitched: StitchedRun, call: Call) -> bool:
    has_failed = "cpu_proving" in call.phases_ms or _failed_setups(stitched, call) > 0
    return has_failed and not stitched.seen(call, "kernel_ready")


def fell_back(stitched: StitchedRun, call: Call) -> bool:
    has_failed = stitched.seen(call, "cpu_fallback") or _failed_setups(stitched, call)
    return bool(has_failed) and not never_had_a_kernel(stitched, call)


def _setup_failures(context: BellpersonContext, calls: list[Call]) -> int:
    shared = context.lines_of((call for call in calls if call.is_mixed), "kernel_failed")
    return len(shared) + sum(_failed_setups(context.stitched, call) for call in calls if not call.is_mixed)


def no_gpu(context: BellpersonContext) -> Iterator[Outcome]:
    calls = [call for call in context.calls if never_had_a_kernel(context.stitched, call)]
    if not calls:
        if ready := context.lines("kernel_ready"):
            yield ruled_out("no-gpu", f"Kernels were set up {counted(len(ready), 'time')}.")
        return
    if failures := _setup_failures(context, calls):
        fault, error = fault_in(context.gpu_errors(calls))
        why = f" ({error})" if error else ""
        evidence = [
            f"Kernel set-up failed {counted(failures, 'time')}{why}, so {context.some_of(calls)} ran on the "
            "CPU.",
            '"GPU is available" only says that no PoSt is in the way.',
        ]
        remedies = context.remedies_for(fault or "no card")
    else:
        evidence = [
            f'No "GPU is available" line was printed for {context.some_of(calls)}. Unless the lines of '
            "bellperson::gpu were filtered out, the GPU is switched off or not built in."
        ]
        remedies = context.switch_the_gpu_on()
    costs = [(call, call.phases_ms.get("cpu_proving")) for call in calls]
    yield context.finding(
        "no-gpu", None, None, evidence, remedies, context.cases(costs, "kernel_failed", "batch_proved")
    )


def cpu_fallback(context: BellpersonContext) -> Iterator[Outcome]:
    calls = [call for call in context.calls if fell_back(context.stitched, call)]
    if not calls:
        if context.has_a_whole_batch and not context.lines("kernel_failed"):
            yield ruled_out("cpu-fallback", "No line says that an operation failed.")
        return
    locked = Counter(line.fields["stage"] for line in context.lines_of(calls, "cpu_fallback"))
    operations = [counted(count, "FFT" if stage == "FFT" else "multiexp") for stage, count in locked.items()]
    evidence = []
    if locked:
        evidence.append(
            f"In {context.some_or_beside(calls)}, {listed(operations)} failed on the GPU and ran on the CPU, "
            "with the GPU's lock still held."
        )
    if unlocked := _setup_failures(context, calls):
        evidence.append(
            f"Kernel set-up failed {counted(unlocked, 'time')}, and each time the CPU did the work."
        )
    fault, error = fault_in(context.gpu_errors(calls))
    if error:
        evidence.append(_ERROR_SENTENCES.get(fault, "The error is {}.").format(error))
    yield context.finding(
        "cpu-fallback",
        None,
        None,
        evidence,
        context.remedies_for(fault),
        context.cases([(call, None) for call in calls], "cpu_fallback", "kernel_failed"),
    )


def cpu_share(context: BellpersonContext) -> Iterator[Outcome]:
    lines = [line for line in context.lines("cards_selected") if line.fields["cpu_share"] is not None]
    if shared := [line for line in lines if line.fields["cpu_share"]]:
        share = shared[-1].fields["cpu_share"]
        yield context.finding(
            "cpu-share",
            "locked_work" if context.matters("locked_work") else None,
            None,
            [f'"CPU utilization: {share:g}" gives {100 * share:g}% of each multiexp to the CPU.'],
            [remedy("unset-cpu-share")],
            context.quoted("the setting", shared[-1:]),
        )
    elif lines:
        yield ruled_out("cpu-share", "The CPU's share is 0.")


def _slow_setups(context: BellpersonContext, call: Call) -> list[Piece]:
    """One that the log ends in, or that another proof works through, may be a wait of any length."""
    return [
        piece
        for piece in call.pieces
        if piece.phase in _SETUP_PHASES
        and piece.end_ms - piece.start_ms > _SLOW_SETUP_MS
        and call.is_timed(piece)
        and (piece.phase == "kernel_setup" or not context.holders(piece, but=call))
    ]


def slow_setup(context: BellpersonContext) -> Iterator[Outcome]:
    slow = {call: pieces for call in context.calls if (pieces := _slow_setups(context, call))}
    pieces = [piece for own in slow.values() for piece in own]
    if not slow:
        is_mixed = any(call.is_mixed for call in context.calls)
        if context.has_a_whole_batch and context.lines("kernel_ready") and not is_mixed:
            yield ruled_out("slow-kernel-setup", f"None took over {duration(_SLOW_SETUP_MS)}.")
        return
    longest_ms = max(piece.end_ms - piece.start_ms for piece in pieces)
    is_sure = any(piece.phase == "kernel_setup" for piece in pieces)
    took = f"took {'up to ' if len(pieces) > 1 else ''}{duration(longest_ms)} in {context.some_of(slow)}"
    evidence = [f"Kernel set-up {took}, where under 2 s is usual."]
    frameworks, remedies = context.log.values("kernel_framework", "framework"), []
    if not is_sure:
        evidence = [
            f"Getting a kernel ready {took}, where under 2 s is usual. At INFO this may also be a wait for a "
            "proof in another process."
        ]
    if frameworks == ["CUDA"]:
        remedies.append(remedy("check-busy-host"))
    else:
        remedies.append(remedy("keep-opencl-cache" if frameworks else "keep-cache-if-opencl"))
        if context.is_before((0, 17)) is not False and not frameworks:
            remedies.append(remedy("build-with-cuda"))
        elif context.is_before((0, 20)) or context.log.version == (0, 21):
            remedies.append(remedy("choose-cuda", variable="BELLMAN_GPU_FRAMEWORK"))
        else:
            remedies.append(remedy("choose-cuda", variable="EC_GPU_FRAMEWORK"))
    if not is_sure:
        remedies.append(remedy("time-the-lock", setting=more_lines(context.log)))
    locked_ms = sum(piece.end_ms - piece.start_ms for piece in pieces if piece.is_locked)
    has_cause = bool(locked_ms) and context.matters("locked_work")
    yield context.finding(
        "slow-kernel-setup",
        "locked_work" if has_cause else None,
        locked_ms if has_cause else None,
        evidence,
        remedies,
        context.cases(
            [(c, sum(p.end_ms - p.start_ms for p in own)) for c, own in slow.items()], "kernel_ready"
        ),
        variant=None if is_sure else "or_wait",
    )


def slow_fft(context: BellpersonContext) -> Iterator[Outcome]:
    slow = [
        (call, ms)
        for call in context.calls
        if call.phases_ms.get("fft", 0) > _SLOW_FFT_MS and not context.stitched.seen(call, "cpu_fallback")
        if (ms := sum(p.end_ms - p.start_ms for p in call.pieces if p.phase == "fft" and call.is_timed(p)))
        > _SLOW_FFT_MS
    ]
    turns = [turn for turn in context.mixed_turns("FFT") if turn.ms > _SLOW_FFT_MS]
    if context.lines("cpu_fallback"):
        turns = []
    if not (slow or turns) or not context.matters("locked_work"):
        return
    named = [(ms, call.proof.job_id) for call, ms in slow] + [(turn.ms, "one proof") for turn in turns]
    ms, name = max(named)
    evidence = [
        f"The FFT stage of {name} took {duration(ms)}. A 32 GiB C2's takes 4 to 5 min on an RTX 2080 Ti.",
        "The log cannot say why. The stage needs the CPU and much RAM between its FFTs.",
    ]
    instances = context.cases(slow, "kernel_ready") or context.quoted("the stage", [turns[0].ready])
    yield context.finding("slow-fft", "locked_work", None, evidence, BUSY_HOST, instances)


def unused_cards(context: BellpersonContext) -> Iterator[Outcome]:
    selected = [line for line in context.lines("cards_selected") if line.fields["cards"]]
    if not selected:
        if context.log.is_supraseal:
            yield not_checked("unused-gpu", "nvidia-smi: SupraSeal's lines name no card")
        return
    most = {
        stage: max((line.fields["cards"] for line in selected if line.fields["stage"] == stage), default=0)
        for stage in ("FFT", "Multiexp")
    }
    used, facts = max(most.values()), context.analysis.evidence.facts
    present, evidence, remedies = len(facts.gpus) if facts else 0, [], []
    if failed := context.lines("card_failed"):
        fault, error = fault_in([line.fields["error"] for line in failed if line.fields["error"]])
        why = f" ({shown(error, LONGEST_ERROR)})" if error else ""
        evidence.append(
            f"A card ({shown(failed[0].fields['card'], 60)}) could not be set up, and was left out{why}."
        )
        remedies += context.remedies_for(fault or "no card")
    elif most["Multiexp"] and present > used and context.log.has_one_lock:
        evidence.append(f"The host has {present} cards, and this prover selected {used}.")
        remedies.append(remedy("check-visible-devices"))
    if 0 < most["FFT"] < most["Multiexp"]:
        fft_ms = phase_ms(context.calls, "fft") + sum(turn.ms for turn in context.mixed_turns("FFT"))
        share = percent(min(fft_ms / (context.total_ms("locked_work") or 1), 1))
        took = f", for {duration(fft_ms)} ({share} of the time under the lock)" if fft_ms else ""
        evidence.append(f"The FFTs ran on {most['FFT']} of {used} cards with all of them locked{took}.")
        remedies.append(remedy("process-for-each-card"))
        if context.is_before((0, 17)):
            remedies.append(remedy("fft-on-every-card"))
    if evidence:
        instances = context.quoted("the cards", failed or selected)
        finding = context.finding("unused-gpu", None, None, evidence, remedies, instances, "cards")
        yield replace(finding, severity="notice")  # they may serve other processes


def unknown_cores(context: BellpersonContext) -> Iterator[Outcome]:
    if lines := context.lines("cores_unknown"):
        card = shown(lines[0].fields["card"], 60)
        name = "name-the-card-in-old-build" if context.is_before((0, 17)) else "name-the-card"
        yield context.finding(
            "unknown-card",
            None,
            None,
            [f"It lacks the number of cores of the {card}, so it cuts each multiexp into smaller chunks."],
            [remedy(name, card=card)],
            context.quoted("the warning", lines),
        )
