"""Proofs that returned an error."""

from collections.abc import Iterator

from gapscope.adapters.bellperson.context import BellpersonContext
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome


def failed_proofs(context: BellpersonContext) -> Iterator[Outcome]:
    if failed := [calls[-1] for calls in context.by_proof if calls[-1].proof.has_failed]:
        yield context.finding(
            "failed-proofs",
            None,
            None,
            [
                f"The prover returned from {context.some_of(failed)} without its line of success.",
                "The error is in the lines that Lotus, Curio or damocles printed next.",
            ],
            [remedy("read-errors")],
            context.instances([(c.proof.job_id, None, None, c.proof.lines[-1].seq) for c in failed]),
        )
