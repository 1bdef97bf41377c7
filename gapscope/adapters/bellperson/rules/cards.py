"""Work that did not run on the cards as it should have."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gapscope.adapters.bellperson.context import BUSY_HOST, BellpersonContext, more_lines, phase_ms
from gapscope.adapters.bellperson.stages import Call, Piece
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome, not_checked, ruled_out
from gapscope.util.text import counted, duration, listed, percent, shown

_SLOW_SETUP_MS = 5000  # 0.02 to 1.8 s is usual
_SLOW_FFT_MS = 900_000
_SETUP_PHASES = ("kernel_setup", "wait_or_setup")
_LONGEST_ERROR = 120


def _errors(context: BellpersonContext, *kinds: str) -> list[str]:
    errors = Counter(line.fields["error"] for kind in kinds for line in context.lines(kind))
    return [shown(error.strip(" :."), _LONGEST_ERROR) for error, _ in errors.most_common() if error][:1]


def never_had_a_kernel(call: Call) -> bool:
    holds = call.batch.holds if call.batch else []
    has_failed = any(hold.has_failed for hold in holds) or (not holds and "cpu_proving" in call.phases_ms)
    return has_failed and not any(hold.ready for hold in holds)


def _failed_setups(call: Call) -> int:
    return sum(hold.has_failed for hold in call.batch.holds) if call.batch else 0


def fell_back(call: Call) -> bool:
    return bool(call.count("cpu_fallback") or _failed_setups(call)) and not never_had_a_kernel(call)


def no_gpu(context: BellpersonContext) -> Iterator[Outcome]:
    calls = [call for call in context.calls if never_had_a_kernel(call)]
    if not calls:
        if ready := context.lines("kernel_ready"):
            yield ruled_out("no-gpu", f"Kernels were set up {counted(len(ready), 'time')}.")
        return
    if failures := sum(map(_failed_setups, calls)):
        why = "".join(f" ({error})" for error in _errors(context, "kernel_failed"))
        evidence = [
            f"Kernel set-up failed {counted(failures, 'time')}{why}, so {context.some_of(calls)} ran on the "
            "CPU.",
            '"GPU is available" only says that no PoSt is in the way.',
        ]
        remedies = [remedy("check-card-is-visible")]
    else:
        evidence = [
            f'No "GPU is available" line was printed for {context.some_of(calls)}. Unless the lines of '
            "bellperson::gpu were filtered out, the GPU is switched off or not built in."
        ]
        even_zero = {
            True: ": in this version even 0 switches the GPU off",
            None: ": before 0.25 even 0 counts",
        }
        remedies = [
            remedy("unset-no-gpu", even_zero=even_zero.get(context.is_before((0, 25)), "")),
            remedy("build-with-gpu"),
        ]
    costs = [(call, call.phases_ms.get("cpu_proving")) for call in calls]
    yield context.finding(
        "no-gpu",
        None,
        None,
        evidence,
        remedies,
        context.cases(costs, "kernel_failed", "batch_proved"),
    )


def cpu_fallback(context: BellpersonContext) -> Iterator[Outcome]:
    calls = [call for call in context.calls if fell_back(call)]
    locked = sum((call.count("cpu_fallback") for call in calls), Counter[str]())
    unlocked = sum(map(_failed_setups, calls))
    if not calls:
        if context.has_a_whole_batch:
            yield ruled_out("cpu-fallback", "No line says that an operation failed.")
        return
    operations = [counted(count, "FFT" if stage == "FFT" else "multiexp") for stage, count in locked.items()]
    errors = _errors(context, "opencl_error") or _errors(context, "cpu_fallback", "kernel_failed")
    evidence = []
    if locked:
        evidence.append(
            f"In {context.some_of(calls)}, {listed(operations)} failed on the GPU and ran on the CPU, with "
            "the GPU's lock still held."
        )
    if unlocked:
        evidence.append(
            f"Kernel set-up failed {counted(unlocked, 'time')}, and each time the CPU did the work."
        )
    evidence += [f"The error is {error}." for error in errors]
    if any("MEM" in error.upper() for error in errors):
        evidence[-1] = f"The card ran out of memory ({errors[0]})."
        remedies = [remedy("free-card-memory"), remedy("larger-card")]
    else:
        remedies = [remedy("examine-gpu-error"), remedy("free-card-memory")]
    yield context.finding(
        "cpu-fallback",
        None,
        None,
        evidence,
        remedies,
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
        and (piece.end_ms < call.until_ms or call.has_ended)
        and (piece.phase == "kernel_setup" or not context.holders(piece, but=call))
    ]


def slow_setup(context: BellpersonContext) -> Iterator[Outcome]:
    slow = {call: pieces for call in context.calls if (pieces := _slow_setups(context, call))}
    pieces = [piece for own in slow.values() for piece in own]
    if not slow:
        if context.has_a_whole_batch and context.lines("kernel_ready"):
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
        if (ms := call.phases_ms.get("fft", 0)) > _SLOW_FFT_MS and not call.count("cpu_fallback")
        if call.has_ended or call.count("stage_start")["Multiexp"]
    ]
    if slow and context.matters("locked_work"):
        call, ms = max(slow, key=lambda each: each[1])
        evidence = [
            f"The FFT stage of {call.proof.job_id} took {duration(ms)}. A 32 GiB C2's takes 4 to 5 min on an "
            "RTX 2080 Ti.",
            "The log cannot say why. The stage needs the CPU and much RAM between its FFTs.",
        ]
        yield context.finding(
            "slow-fft", "locked_work", None, evidence, BUSY_HOST, context.cases(slow, "kernel_ready")
        )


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
        why = "".join(f" ({error})" for error in _errors(context, "card_failed"))
        evidence.append(
            f"A card ({shown(failed[0].fields['card'], 60)}) could not be set up, and was left out{why}."
        )
        remedies.append(remedy("check-card-is-visible"))
    elif most["Multiexp"] and present > used and context.log.has_one_lock:
        evidence.append(f"The host has {present} cards, and this prover selected {used}.")
        remedies.append(remedy("check-visible-devices"))
    if 0 < most["FFT"] < most["Multiexp"]:
        fft_ms, held_ms = phase_ms(context.calls, "fft"), context.total_ms("locked_work")
        evidence.append(
            f"The FFTs ran on {most['FFT']} of {used} cards with all of them locked, for {duration(fft_ms)} "
            f"({percent(min(fft_ms / (held_ms or 1), 1))} of the time under the lock)."
        )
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
