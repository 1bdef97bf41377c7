"""events -> Runs. Each prover has a package here, and nothing outside them knows its lines."""

from gapscope.adapters.adapter import Adapter
from gapscope.adapters.bellperson.vocabulary import VOCABULARY as BELLPERSON_VOCABULARY
from gapscope.adapters.cuzk.adapter import CuzkAdapter
from gapscope.adapters.cuzk.stitch.circuits import PROOF_KINDS
from gapscope.adapters.cuzk.stitch.runs import RunLog, split_runs
from gapscope.adapters.cuzk.vocabulary import VOCABULARY
from gapscope.adapters.reference.adapter import ReferenceAdapter
from gapscope.evidence.sources import Evidence
from gapscope.logs import Events

__all__ = ["CAUSES", "PROOF_KINDS", "Adapter", "adapt"]

CAUSES = {**BELLPERSON_VOCABULARY.causes, **VOCABULARY.causes}  # of every prover, for a fleet


def adapt(events: Events, evidence: Evidence) -> list[Adapter]:
    """An adapter for each start of a prover in the log, numbered from 1. None does any work until asked."""
    if "bellperson" not in events.provers:
        return _cuzk_adapters(split_runs(events), evidence)
    # Imported here, so that a cuzk log does not wait for them.
    from gapscope.adapters.bellperson import lines
    from gapscope.adapters.bellperson.adapter import BellpersonAdapter

    logs = lines.split_runs(events)
    theirs = [log.lines[0].seq for log in logs]
    others = [log for log in split_runs(events) if not any(seq in log.seqs for seq in theirs)]
    adapters = _cuzk_adapters(others if len(events.provers) > 1 or not logs else [], evidence)
    return adapters + [BellpersonAdapter(log, number) for number, log in enumerate(logs, len(adapters) + 1)]


def _cuzk_adapters(logs: list[RunLog], evidence: Evidence) -> list[Adapter]:
    return [
        (ReferenceAdapter if log.has("prover_settings") else CuzkAdapter)(log, number, evidence)
        for number, log in enumerate(logs, start=1)
    ]
