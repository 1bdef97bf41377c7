"""Tell apart provers whose lines share a file with no name to separate them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gapscope.logs.join.daemons import DaemonLines
from gapscope.logs.parse.grammar import kinds


def by_prover(daemons: Iterable[DaemonLines]) -> Iterator[DaemonLines]:
    """Their clocks may be hours apart, which would look like damage in one log."""
    for daemon in daemons:
        grammars = {name: kinds()[name].grammar for segment in daemon.segments for name in segment.tables}
        owners = {name: each.prover if each.runs_apart else None for name, each in grammars.items()}
        labels = {owners[name]: each.prover for name, each in grammars.items() if each.prover}
        if len(labels) < 2:
            yield daemon
            continue
        for owner in sorted(labels, key=lambda owner: owner or ""):
            segments = [
                replace(segment, tables=tables)
                for segment in daemon.segments
                if (tables := {name: own for name, own in segment.tables.items() if owners[name] == owner})
            ]
            yield DaemonLines(f"{daemon.name} {labels[owner]}".strip(), segments)
