"""Where the prover's process ended and another began. No line of the prover's says so."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from gapscope.adapters.bellperson.lines import Line, RunLog, by_seq

_OPENING_MS = 5000  # from a proof's start to its look for the parameters


class Restart(NamedTuple):
    seq: int  # the old process printed nothing from here on
    at_ms: float  # of the new one's first line, or else of the log's last
    exit: str | None = None  # how systemd saw the old one end


def find_restarts(log: RunLog) -> list[Restart]:
    """In order. Curio starts a process for each proof, so there only its unit's exit counts."""
    found = [
        Restart(line.seq, next_time_ms(log, line), line.fields["error"])
        for line in log.of("unit_exit")
        if _is_the_provers(log, line)
    ]
    exit_seqs, sought = [restart.seq for restart in found], log.of("parameters_sought")
    for line in () if log.is_curio else log.reloads:
        before = sought[bisect_left(sought, line.seq, key=by_seq) - 1]
        if bisect_left(exit_seqs, before.seq) == bisect_left(exit_seqs, line.seq):
            first = _opening_line(log, line)
            found.append(Restart(first.seq, first.at_ms))
    return sorted(found, key=by_seq)


def next_time_ms(log: RunLog, notice: Line) -> float:
    """A notice has the time of the line before it, and happened no later than this."""
    lines = log.lines
    later = range(bisect_right(lines, notice.seq, key=by_seq), len(lines))
    return next((lines[row].at_ms for row in later if "zone" in lines[row].fields), log.end_at_ms)


def _is_the_provers(log: RunLog, exit_line: Line) -> bool:
    """A journal may also hold the units of the chain's daemon and of other workers."""
    if log.program and not exit_line.fields["unit"].startswith(log.program):
        return False
    sought = log.of("parameters_sought")
    after = bisect_left(sought, exit_line.seq, key=by_seq)
    return after == len(sought) or sought[after].fields["outcome"] == "no"


def _opening_line(log: RunLog, load: Line) -> Line:
    """The start of the proof that loads the parameters."""
    lines, row = log.lines, bisect_left(log.lines, load.seq, key=by_seq)
    while (
        row
        and lines[row - 1].kind == "proof_edge"
        and lines[row - 1].fields["edge"].endswith("start")
        and load.at_ms - lines[row - 1].at_ms <= _OPENING_MS
    ):
        row -= 1
    return lines[row]
