"""The reference prover's entry in the registry. Its starts are those that open with its line of settings."""

from functools import partial

from gapscope.adapters.adapter import Start
from gapscope.adapters.cuzk import prover as cuzk
from gapscope.adapters.cuzk.stitch.runs import split_runs
from gapscope.adapters.reference.adapter import ReferenceAdapter
from gapscope.evidence.sources import Evidence
from gapscope.logs import Events

CAUSES = cuzk.CAUSES
PROOF_KINDS = cuzk.PROOF_KINDS


def starts(events: Events, evidence: Evidence) -> list[Start]:
    logs = [log for log in split_runs(events) if log.has("prover_settings")]
    return [Start(log.seqs, partial(ReferenceAdapter, log, evidence=evidence)) for log in logs]
