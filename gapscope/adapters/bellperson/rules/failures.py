"""Proofs that failed."""

from collections import Counter
from collections.abc import Iterator

from gapscope.adapters.bellperson import fates
from gapscope.adapters.bellperson.context import LONGEST_ERROR, BellpersonContext
from gapscope.adapters.bellperson.gpu_errors import fault_in
from gapscope.adapters.bellperson.proofs import Failure
from gapscope.analysis.ledger import ENDED_IN_HAND
from gapscope.model.actions import Remedy, remedy
from gapscope.model.findings import Outcome
from gapscope.util.text import shown

_REMEDIES = {
    fates.FAILED_CHECK: "examine-failed-check",
    fates.FAULTY_SECTOR: "examine-faulty-sector",
    ENDED_IN_HAND: "find-what-kills",
}


def failed_proofs(context: BellpersonContext) -> Iterator[Outcome]:
    failed = {calls[-1]: failure for calls in context.by_proof if (failure := calls[-1].proof.failure)}
    if not failed:
        return
    evidence, remedies = [], list[Remedy]()
    for message, _ in Counter(failure.message for failure in failed.values()).most_common():
        own = {call: failure for call, failure in failed.items() if failure.message == message}
        _, error = fault_in(_errors(list(own.values())))
        why = f" ({shown(error, LONGEST_ERROR)})" if error else ""
        evidence.append(f"In {context.some_of(own)}, {message}{why}.")
        remedies += _remedies(context, list(own.values()))
    yield context.finding(
        "failed-proofs",
        None,
        None,
        evidence,
        list(dict.fromkeys(remedies)),
        context.instances([(c.proof.job_id, None, None, failure.line.seq) for c, failure in failed.items()]),
    )


def _errors(failures: list[Failure]) -> list[str]:
    return [error for error, _ in Counter(f.error for f in failures).most_common() if error]


def _remedies(context: BellpersonContext, alike: list[Failure]) -> list[Remedy]:
    if alike[0].message != fates.PANICKED:
        return [remedy(_REMEDIES.get(alike[0].message, "read-callers-error"))]
    fault, error = fault_in(_errors(alike))
    if fault is None and "cuda" not in (error or "").lower():
        return [remedy("read-the-panic")]
    return context.remedies_for(fault)
