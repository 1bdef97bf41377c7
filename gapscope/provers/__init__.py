"""events -> Traces. Each prover has a package here, and nothing outside them knows its lines."""

from gapscope.evidence.sources import Evidence
from gapscope.parse import Events
from gapscope.provers.adapter import Adapter
from gapscope.provers.cuzk.adapter import CuzkAdapter
from gapscope.provers.cuzk.stitch.circuits import PROOF_KINDS
from gapscope.provers.cuzk.stitch.runs import split_runs
from gapscope.provers.cuzk.vocabulary import VOCABULARY
from gapscope.provers.reference.adapter import ReferenceAdapter

__all__ = ["CAUSES", "PROOF_KINDS", "Adapter", "adapt"]

CAUSES = VOCABULARY.causes  # of every prover, for a fleet


def adapt(events: Events, evidence: Evidence) -> list[Adapter]:
    """An adapter for each start of a prover in the log, numbered from 1. None does any work until asked."""
    return [
        (ReferenceAdapter if log.has("prover_settings") else CuzkAdapter)(log, number, evidence)
        for number, log in enumerate(split_runs(events), start=1)
    ]
