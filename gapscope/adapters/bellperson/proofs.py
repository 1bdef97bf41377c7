"""Proofs: what rust-fil-proofs was asked for, and which batches each one took.

A proof that fails just stops printing. So a line with no id goes to the proof that printed last among those
that it fits, and a dead one, which sinks to the bottom, takes no lines of later ones.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from gapscope.adapters.bellperson.batches import LONGEST_SILENCE_MS, Batch, swap_starts
from gapscope.adapters.bellperson.lines import Line, RunLog, by_seq

# By a word in the function's name, or in the parameters' name.
_KINDS = {
    "commit": "porep-c2",
    "stacked": "porep-c2",
    "winning": "winning-post",
    "window": "window-post",
    "update": "snap-update",
}
_WRAPPER, _FUNCTION, _INNER = range(3)  # the pairs of lines around one proof, the outermost first
_CLOSING_MS = 60_000  # from a proof's last batch to its last line; seen: 3 s
_WINNING_READ_MS = 30_000
_MOST_OPEN = 64  # no process runs so many proofs at once, so the oldest have died
_by_last_line = attrgetter("last_seq")


@dataclass(slots=True)
class Stage:
    start: Line
    end_ms: float | None = None


class Failure(NamedTuple):
    message: str
    line: Line  # the proof's last, or the panic
    error: str | None = None  # as logged


@dataclass(eq=False, slots=True)
class Proof:
    kind: str | None
    task: str | None
    thread: str | None
    lines: list[Line] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    opened: dict[int, Line] = field(default_factory=dict)
    closed: dict[int, Line] = field(default_factory=dict)
    sector: int | None = None
    circuit: str | None = None
    parameters: Stage | None = None  # only if they had to be loaded
    ready_ms: float | None = None  # it has its parameters
    vanilla: Stage | None = None
    rivals: list["Proof"] = field(default_factory=list)  # of its kind, that read their sectors with it
    check: Line | None = None  # it has its proof, and verifies it
    fault: Line | None = None  # it has met a faulty sector
    failure: Failure | None = None
    gone_ms: float | None = None  # when it is known to have failed by
    job_id: str = ""

    @property
    def first_ms(self) -> float:
        if not self.batches:
            return self.lines[0].at_ms
        return min(self.lines[0].at_ms, self.batches[0].first_ms) if self.lines else self.batches[0].first_ms

    @property
    def last_line(self) -> Line:
        if not self.batches:
            return self.lines[-1]
        last = self.batches[-1].lines[-1]
        return self.lines[-1] if self.lines and self.lines[-1].seq > last.seq else last

    @property
    def last_ms(self) -> float:
        return self.last_line.at_ms

    @property
    def last_seq(self) -> int:
        return self.last_line.seq

    @property
    def has_ended(self) -> bool:
        """By its outermost closing line. Where the log lacks its start, by any, or with its batch."""
        if self.opened:
            return min(self.opened) in self.closed or _FUNCTION in self.closed
        return bool(self.closed) or (not self.lines and self.batches[-1].end is not None)

    @property
    def has_returned_an_error(self) -> bool:
        """The wrapper prints its last line whatever happens, and the function only on success."""
        return _WRAPPER in self.closed and not self.opened.keys() <= self.closed.keys()

    @property
    def has_both_ends(self) -> bool:
        return bool(self.opened) and min(self.opened) in self.closed

    @property
    def is_confused(self) -> bool:
        """Whether its start may be another's, since both went on from reading their sectors together."""
        return any(rival.batches for rival in self.rivals)

    @property
    def total_ms(self) -> float | None:
        if not self.has_both_ends or self.is_confused:
            return None
        return self.closed[outer := min(self.opened)].at_ms - self.opened[outer].at_ms

    @property
    def reads_sectors(self) -> bool:
        """Whether it is a PoSt that is not given its vanilla proofs."""
        return self.kind in ("window-post", "winning-post") and (
            self.vanilla is not None
            or any(not line.fields["function"].endswith("vanilla") for line in self.opened.values())
        )

    def is_proving(self, line: Line) -> bool:
        return bool(self.batches) and self.batches[-1].gone_seq > line.seq

    def is_known_to_go_on(self, line: Line) -> bool:
        return bool(self.batches) and self.batches[-1].lines[-1].seq > line.seq


def gather_proofs(log: RunLog, batches: list[Batch], restart_seqs: list[int]) -> list[Proof]:
    """Each batch gets its proof's kind."""
    gatherer, restarts = _Gatherer(), restart_seqs[::-1]
    starting = {batch.lines[0].seq: batch for batch in batches}
    readers = {
        "proof_edge": gatherer.edge,
        "parameters_sought": gatherer.sought,
        "parameters_read": gatherer.loaded,
        "vanilla_edge": gatherer.vanilla,
        "seal_check": gatherer.check,
        "sector_faulty": gatherer.fault,
    }
    for line in sorted(log.in_order(*readers) + [batch.lines[0] for batch in batches], key=by_seq):
        while restarts and restarts[-1] <= line.seq:
            restarts.pop()
            gatherer.restart(line)
        if line.seq in starting:
            gatherer.add_batch(line, starting[line.seq])
        elif proof := readers[line.kind](line):
            proof.lines.append(line)
    for proof in gatherer.proofs:
        for batch in proof.batches:
            batch.proof_kind = proof.kind
    return gatherer.proofs


def name_proofs(proofs: list[Proof]) -> None:
    """Only a C2's lines have an id. The others are numbered by kind."""
    counts = Counter[str]()
    for proof in proofs:
        if proof.sector is None:
            counts[kind := proof.kind or "proof"] += 1
            proof.job_id = f"{kind}-{counts[kind]}"
        else:
            proof.job_id = f"sector-{proof.sector}"


@cache
def _kind_in(name: str) -> str | None:
    return next((kind for word, kind in _KINDS.items() if word in name.lower()), None)


class _Gatherer:
    def __init__(self) -> None:
        self.proofs, self._open = list[Proof](), list[Proof]()

    def _own(self, line: Line, kind: str | None = None) -> list[Proof]:
        own = [p for p in self._open if p.task == line.task and (kind is None or p.kind in (None, kind))]
        return (line.thread and [proof for proof in own if proof.thread == line.thread]) or own

    def _new(self, line: Line, kind: str | None = None) -> Proof:
        # Where the log lacks a proof's start, it may lack its end too.
        self._open = [
            proof
            for proof in self._open[-_MOST_OPEN:]
            if proof.opened or not (proof.has_ended and line.at_ms - proof.last_ms > _CLOSING_MS)
        ]
        self.proofs.append(proof := Proof(kind, line.task, line.thread))
        self._open.append(proof)
        return proof

    def restart(self, line: Line) -> None:
        self._open = [proof for proof in self._open if proof.is_known_to_go_on(line)]

    def add_batch(self, line: Line, batch: Batch) -> None:
        free = [
            proof
            for proof in self._own(line)
            if proof.lines
            and not (proof.closed or proof.check or proof.is_proving(line))
            and not (proof.vanilla and proof.vanilla.end_ms is None)
            and line.at_ms - proof.last_ms <= LONGEST_SILENCE_MS
        ]
        if free and batch.start:
            # A C2 is nearly always one batch.
            proof = max(free, key=lambda p: (not (p.batches and p.kind == "porep-c2"), p.last_seq))
        else:
            proof = self._new(line)
        proof.batches.append(batch)

    def edge(self, line: Line) -> Proof:
        function, edge, sector = line.fields["function"], line.fields["edge"], line.fields["sector"]
        layer = _WRAPPER if " " in edge else _INNER if function.endswith("circuit_proofs") else _FUNCTION
        kind = _kind_in(function)
        own = [p for p in self._own(line, kind) if sector is None or p.sector in (None, sector)]
        if edge.endswith("start"):
            around = [p for p in own if p.opened and max(p.opened) < layer and not p.batches and not p.closed]
            proof = around[-1] if around else self._new(line, kind)
            proof.opened[layer] = line
        else:
            own = [p for p in own if not p.closed or min(p.closed) > layer]
            proof = self._finishing(line, own) or self._new(line, kind)
            proof.closed[layer] = line
            if layer == _INNER:
                proof.check = line
            if layer == _WRAPPER or (layer == _FUNCTION and proof.has_both_ends):
                self._open.remove(proof)
        proof.kind = kind
        if sector is not None:
            proof.sector = sector
        return proof

    def _finishing(self, line: Line, own: list[Proof]) -> Proof | None:
        sector = line.fields["sector"]
        own = [proof for proof in own if sector is not None and proof.sector == sector] or own
        own = (
            [proof for proof in own if not proof.is_proving(line)]
            or [proof for proof in own if proof.opened and not proof.is_known_to_go_on(line)]
            or [proof for proof in own if proof.opened]
        )
        proof = max(own, key=_by_last_line, default=None)
        if proof and proof.is_proving(line) and not proof.closed and " " not in line.fields["edge"]:
            self._swap(proof, line)
        return proof

    def _swap(self, proof: Proof, finish: Line) -> None:
        """A proof that finishes before its batch was given another's, which has just ended."""
        done = [
            other
            for other in self._own(finish)
            if other.opened
            and other.batches
            and not (other.check or other.closed or other.is_proving(finish))
        ]
        for other in sorted(done, key=_by_last_line, reverse=True):
            ours, theirs = proof.batches[-1], other.batches[-1]
            if ours.rivals and theirs.rivals and swap_starts(ours, theirs):
                proof.batches[-1], other.batches[-1] = theirs, ours
                return
            if other.batches[0].first_ms >= proof.first_ms and proof.batches[0].first_ms >= other.first_ms:
                proof.batches, other.batches = other.batches, proof.batches
                return

    def sought(self, line: Line) -> Proof | None:
        circuit = line.fields["circuit_id"]
        kind = _kind_in(circuit)
        own = [proof for proof in self._own(line, kind) if proof.circuit is None and not proof.batches]
        if not own and any(proof.opened for proof in self._open):
            return None
        proof = own[-1] if own else self._new(line, kind)
        proof.circuit = circuit
        if line.fields["outcome"] == "no":
            proof.parameters = Stage(line)
        else:
            proof.ready_ms = line.at_ms
        return proof

    def loaded(self, line: Line) -> Proof | None:
        own = [p for p in self._own(line) if p.parameters and p.ready_ms is None and not p.batches]
        proof = _likeliest(line, own)
        if proof and proof.parameters:
            proof.parameters.end_ms = proof.ready_ms = line.at_ms
        return proof

    def vanilla(self, line: Line) -> Proof | None:
        own = [proof for proof in self._own(line) if not proof.batches and proof.kind != "porep-c2"]
        if line.fields["edge"] == ":start":
            starting = _likeliest(line, [proof for proof in own if not proof.vanilla]) or self._new(line)
            starting.vanilla = Stage(line)
            return starting
        own = [proof for proof in own if proof.vanilla and proof.vanilla.end_ms is None]
        proof = _likeliest(line, own)
        if proof and proof.vanilla:
            proof.vanilla.end_ms = line.at_ms
            for rival in own:
                if rival is not proof and rival.kind == proof.kind:
                    proof.rivals.append(rival)
                    rival.rivals.append(proof)
        return proof

    def check(self, line: Line) -> Proof | None:
        own = [proof for proof in self._own(line) if proof.sector == line.fields["sector"] and proof.batches]
        proof = self._finishing(line, own)
        if proof is None or proof.is_proving(line) or line.at_ms - proof.last_ms > _CLOSING_MS:
            return None  # a caller verifies an earlier proof of the sector
        proof.check = line
        return proof

    def fault(self, line: Line) -> Proof | None:
        own = [p for p in self._own(line) if p.kind in ("window-post", "winning-post") and not p.batches]
        if proof := _likeliest(line, own):
            proof.fault = line
        return proof


def _likeliest(line: Line, proofs: list[Proof]) -> Proof | None:
    """A WinningPoSt has a small circuit and one sector, so it is done before one that began just after."""
    return max(
        proofs,
        key=lambda p: (p.kind == "winning-post" and line.at_ms - p.last_ms < _WINNING_READ_MS, p.last_seq),
        default=None,
    )
