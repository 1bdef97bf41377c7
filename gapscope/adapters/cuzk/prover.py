"""cuzk's entry in the registry."""

from functools import partial

from gapscope.adapters.adapter import Start
from gapscope.adapters.cuzk.adapter import CuzkAdapter
from gapscope.adapters.cuzk.stitch import circuits
from gapscope.adapters.cuzk.stitch.runs import split_runs
from gapscope.adapters.cuzk.vocabulary import VOCABULARY
from gapscope.evidence.sources import Evidence
from gapscope.logs import Events

CAUSES = VOCABULARY.causes
PROOF_KINDS = tuple(circuits.PROOF_KINDS)


def starts(events: Events, evidence: Evidence) -> list[Start]:
    return [Start(log.seqs, partial(CuzkAdapter, log, evidence=evidence)) for log in split_runs(events)]
