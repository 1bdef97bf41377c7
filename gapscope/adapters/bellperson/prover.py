"""The entry in the registry for bellperson and SupraSeal."""

from functools import partial

from gapscope.adapters.adapter import Start
from gapscope.adapters.bellperson.adapter import BellpersonAdapter
from gapscope.adapters.bellperson.lines import split_runs
from gapscope.adapters.bellperson.vocabulary import KINDS, VOCABULARY
from gapscope.evidence.sources import Evidence
from gapscope.logs import Events

CAUSES = VOCABULARY.causes
PROOF_KINDS = tuple(KINDS)


def starts(events: Events, evidence: Evidence) -> list[Start]:
    return [
        Start(range(log.lines[0].seq, log.lines[-1].seq + 1), partial(BellpersonAdapter, log))
        for log in split_runs(events)
    ]
