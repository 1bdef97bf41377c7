"""The one piece of advice to lead with. The first of these that there is:

trouble that lasts -> a change with a predicted gain -> a setting that a finding names -> hardware
"""

from collections.abc import Sequence
from dataclasses import replace

from gapscope.analysis import Analysis
from gapscope.model.actions import Setting
from gapscope.model.advice import Advice, Prediction
from gapscope.model.findings import Findings
from gapscope.model.incident import Incident
from gapscope.util.text import listed, percent

_TROUBLE_FIRST = {
    "stall": "Fix first: the stall. Nothing else is worth changing while work stands still.",
    "failures": "Fix first: the failures. The other findings may change once jobs stop failing.",
    "slowdown": "Fix first: the slowdown. It lasts to the log's end, so the host is not at its usual pace.",
}
_LEADING_SHARE = 0.5  # of the largest gain. A simpler or surer change leads if it gains this much


def pressing(incidents: Sequence[Incident], jobs: int) -> Incident | None:
    """The gravest that lasts to the log's end, or else failures that took most of the run's jobs."""
    lasting = [each for each in incidents if each.is_open]
    failures = [each for each in incidents if each.kind == "failures"]
    failed = sum(each.counts.get("failed_jobs", 0) + each.counts.get("lost_jobs", 0) for each in failures)
    return max(
        lasting or (failures if 2 * failed > jobs else []), key=lambda each: each.gravity, default=None
    )


def with_verdict(
    advice: Advice, analysis: Analysis, findings: Findings, incidents: Sequence[Incident]
) -> Advice:
    def leading(sentence: str, answers: Sequence[str], settings: tuple[Setting, ...] = ()) -> Advice:
        return replace(
            advice, verdict=sentence, first_fix=sentence, answers=tuple(answers), settings=settings
        )

    if trouble := pressing(incidents, len(analysis.run.jobs)):
        first_step = leading(_TROUBLE_FIRST[trouble.kind], [trouble.finding or trouble.kind])
        return replace(first_step, host_is_sick=True)
    if first := _first_change(advice):
        return replace(
            leading(_first_fix(first), first.answers, first.settings), best_is_first=first is advice.best
        )
    for finding in findings.found:
        if named := next((each for each in advice.untried(finding) if each.settings), None):
            step = _uncapitalised(named.text)
            if finding.id == "configuration":
                hardware = _on_hardware(advice, analysis, findings, incidents)
                return leading(
                    f"Correct first: {step} {finding.evidence[0]}{hardware}", [finding.id], named.settings
                )
            return leading(
                f"Try first: {step} A replay cannot predict what that gains.", [finding.id], named.settings
            )
    nothing = "In a replay of this log, no setting or upgrade gains much."
    return replace(advice, verdict=nothing + _on_hardware(advice, analysis, findings, incidents))


def _first_change(advice: Advice) -> Prediction | None:
    """One change goes before several, a sure one before a trial, and a step before a search."""
    singles = [each for each in advice.fixes if each.takes != "code change"]
    # A trial that could lose more than it is expected to gain is not worth a restart.
    changes = [each for each in (*singles, advice.best) if each and each.gain_share > -each.low_gain_share]
    most_share = max((each.gain_share for each in changes), default=0)
    large = [each for each in changes if each.gain_share >= _LEADING_SHARE * most_share]
    return min(large, key=lambda each: (not each.is_step, each.is_trial), default=None)


def _first_fix(first: Prediction) -> str:
    gain = f"about {percent(first.gain_share)} less time a proof"
    if not first.is_step:
        return f"Find out first: {_uncapitalised(first.how)} A cure means {gain}."
    settings = f" ({', '.join(map(str, first.settings))})" if first.settings else ""
    step = f"{_uncapitalised(first.label)}{settings}"
    sentence = f"Fix first: {step}, for {gain}."
    if first.is_trial:
        loss = percent(-first.low_gain_share)
        sentence = f"Try first: {step}. It is a trial: expect {gain}, but it could take {loss} more."
    if any(each.id == "budget-within-ram" for each in first.steps):
        sentence += " The fixed budget keeps the daemon within its RAM, and may lessen that gain."
    if first.needs:
        sentence += f" That needs {listed(first.needs)}, and the log does not say what the host has."
    return sentence


def _on_hardware(
    advice: Advice, analysis: Analysis, findings: Findings, incidents: Sequence[Incident]
) -> str:
    if any(each.kind == "slowdown" for each in incidents):
        return " Find the slowdown's cause before you buy hardware."
    bought = [each for each in advice.ranking if each.is_purchase]
    cold_ms = next((each.lost_ms for each in findings.found if each.id == "cold-start" and each.cause), None)
    if cold_ms:  # only a loss larger than the cold start shows what the warm daemon lacks
        larger = {each.id for each in findings.found if each.cause and (each.lost_ms or 0) > cold_ms}
        bought = [each for each in bought if larger & set(each.answers)]
        if not bought:
            share = percent(analysis.share(cold_ms))
            return f" The cold start cost about {share} and is paid once, so judge hardware on a longer run."
    if not bought:
        return ""
    first = min(bought, key=lambda each: "+" in each.id)  # one thing, if one is enough to help
    step, gain = _uncapitalised(first.label), f"about {percent(first.gain_share)} less time a proof"
    if first.is_trial:
        return f" Hardware might: {step}, for {gain}, though the range includes a loss."
    return f" Hardware would: {step}, for {gain}."


def _uncapitalised(text: str) -> str:
    return text[0].lower() + text[1:]
