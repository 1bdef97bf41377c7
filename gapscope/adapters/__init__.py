"""events -> Runs. Each prover has a package here, and other code reaches it only through this registry."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from gapscope.adapters.adapter import Adapter, Start
from gapscope.evidence.sources import Evidence
from gapscope.logs import Events
from gapscope.model.vocabulary import Term

__all__ = ["Adapter", "adapt", "all_causes", "all_proof_kinds"]

# By the `prover` of its grammars in parsers/, the module that finds its starts. A log loads only those that
# it needs. Where two provers find a start in the same lines, the earlier in this list has it.
_REGISTRY = {
    "bellperson": "gapscope.adapters.bellperson.prover",
    "reference": "gapscope.adapters.reference.prover",
    "cuzk": "gapscope.adapters.cuzk.prover",
}
_DEFAULT = "cuzk"  # for a log with only the lines that any prover may print, such as a panic


class Prover(Protocol):
    """What a module in the registry has."""

    CAUSES: Mapping[str, Term]
    PROOF_KINDS: tuple[str, ...]

    def starts(self, events: Events, evidence: Evidence) -> list[Start]: ...


def adapt(events: Events, evidence: Evidence) -> list[Adapter]:
    """An adapter for each start of a prover in the log, numbered from 1. None does any work until asked."""
    starts: list[Start] = []
    for name in [name for name in _REGISTRY if name in events.provers]:
        found = _prover(name).starts(events, evidence)
        starts += [start for start in found if not any(other.seqs.start in start.seqs for other in starts)]
    starts = starts or _prover(_DEFAULT).starts(events, evidence)
    starts.sort(key=lambda start: start.seqs.start)
    return [start.adapter(number) for number, start in enumerate(starts, start=1)]


@cache
def all_causes() -> Mapping[str, Term]:
    """This loads every prover, so only a fleet asks for it."""
    return {cause: term for name in _REGISTRY for cause, term in _prover(name).CAUSES.items()}


def all_proof_kinds() -> list[str]:
    return list(dict.fromkeys(kind for name in reversed(_REGISTRY) for kind in _prover(name).PROOF_KINDS))


def _prover(name: str) -> Prover:
    return cast(Prover, import_module(_REGISTRY[name]))
