"""Where the proofs' own time goes, and the stage that the verdict leads with."""

from collections import defaultdict

from gapscope.adapters.bellperson.context import BellpersonContext, phase_totals_ms, stages_in_words
from gapscope.adapters.bellperson.stages import Call
from gapscope.adapters.bellperson.vocabulary import KINDS, PHASES
from gapscope.analysis.summaries import CallTime
from gapscope.util.text import counted, duration, percent

_Proofs = list[list[Call]]


def stage_times(context: BellpersonContext) -> CallTime | None:
    """Of each kind's mean complete proof, or else of what the log has of the others."""
    is_complete = (context.run.jobs["status"] == "complete").to_list()
    every, whole = defaultdict[str | None, _Proofs](list), defaultdict[str | None, _Proofs](list)
    for calls in context.by_proof:
        every[calls[0].proof.kind].append(calls)
        if is_complete[calls[0].attempt]:
            whole[calls[0].proof.kind].append(calls)
    if not any(call.pieces for call in context.calls):
        return None
    sentences = []
    for kind, proofs in whole.items():
        took = duration(_took_ms(proofs) / len(proofs))
        subject = f"The {_name(kind)}" if len(proofs) == 1 else f"The mean of {_counted(proofs)}"
        sentences.append(f"{subject} took {took}: {stages_in_words(_calls(proofs), len(proofs))}.")
    shown = [calls for proofs in whole.values() for calls in proofs]
    if not shown:
        shown = [max(context.by_proof, key=lambda calls: _took_ms([calls]))]
        sentences.append(f"Of {shown[0][0].proof.job_id}, the log shows {stages_in_words(shown[0])}.")
    calls = _calls(shown)
    means_ms = {f"{name}_ms": ms / len(calls) for name, ms in phase_totals_ms(calls).items()}
    kind = max(every, key=lambda kind: _took_ms(every[kind]))
    cut = [calls for calls in every[kind] if not (is_complete[calls[0].attempt] or calls[0].proof.failure)]
    are_whole = _took_ms(whole[kind]) > _took_ms(cut)
    headline = _slow_stage(context, whole[kind] if are_whole else every[kind], are_whole)
    return CallTime(means_ms, " ".join(sentences), is_notable=True, headline=headline)


def _slow_stage(context: BellpersonContext, proofs: _Proofs, are_whole: bool) -> str | None:
    calls = _calls(proofs)
    ms, phase = max((ms, name) for name, ms in phase_totals_ms(calls).items() if name != "unknown")
    if not ms:
        return None
    part, total = duration(ms / len(proofs)), duration(_took_ms(proofs) / len(proofs))
    if len(calls) == 1 and len(calls[0].phases_ms) == 1:
        return f"The log shows one stage of {calls[0].proof.job_id}: {PHASES[phase].label}, for {part}."
    if len(proofs) > 1:
        of = f"{total}, in the mean of {'' if are_whole else 'what the log shows of '}{_counted(proofs)}"
    elif are_whole:
        of = f"the {total} that {calls[0].proof.job_id} took"
    else:
        of = f"the {total} that the log shows of {calls[0].proof.job_id}"
    sentence = f"The longest stage is {PHASES[phase].label}: {part} of {of}."
    return sentence + _on_the_gpu(context) if phase == "shared" else sentence


def _on_the_gpu(context: BellpersonContext) -> str:
    totals_ms = {
        PHASES[stage.lower()].label: sum(turn.ms for turn in context.mixed_turns(stage))
        for stage in ("FFT", "Multiexp")
    }
    label = max(totals_ms, key=lambda label: totals_ms[label])
    if not totals_ms[label]:
        return ""
    return (
        f" Of the GPU's stages meanwhile, {label} took {percent(totals_ms[label] / sum(totals_ms.values()))}."
    )


def _calls(proofs: _Proofs) -> list[Call]:
    return [call for calls in proofs for call in calls]


def _took_ms(proofs: _Proofs) -> float:
    return sum(calls[-1].until_ms - calls[0].start_ms for calls in proofs)


def _name(kind: str | None) -> str:
    return KINDS.get(kind or "", "proof")


def _counted(proofs: _Proofs) -> str:
    return counted(len(proofs), _name(proofs[0][0].proof.kind))
