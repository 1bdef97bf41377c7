"""Proofs: what rust-fil-proofs was asked for, and which batches each one took."""

from collections import Counter
from dataclasses import dataclass, field

from gapscope.adapters.bellperson.batches import Batch, may_be_alive, swap_starts
from gapscope.adapters.bellperson.lines import Line, RunLog

# By a word in the function's name, or in the parameters' name.
_KINDS = {"commit": "porep-c2", "winning": "winning-post", "window": "window-post", "update": "snap-update"}
_CIRCUITS = {"stacked": "porep-c2", **_KINDS}
_WRAPPER, _FUNCTION, _INNER = range(3)  # the pairs of lines around one proof, the outermost first
_TOGETHER_MS = 5000


@dataclass
class Stage:
    start: Line
    end_ms: float | None = None


@dataclass(eq=False)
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
    vanilla: Stage | None = None
    has_failed: bool = False
    has_died: bool = False  # it has no end, and the prover has restarted or finished later proofs since
    job_id: str = ""

    @property
    def first_ms(self) -> float:
        return min([line.at_ms for line in self.lines[:1]] + [batch.first_ms for batch in self.batches[:1]])

    @property
    def last_ms(self) -> float:
        own_ms = self.lines[-1].at_ms if self.lines else 0.0
        return max(own_ms, self.batches[-1].last_ms) if self.batches else own_ms

    @property
    def has_ended(self) -> bool:
        """Without a line of its own, it ends with its batch."""
        return bool(self.closed) or (not self.lines and self.batches[-1].end is not None)

    @property
    def total_ms(self) -> float | None:
        both = sorted(self.opened.keys() & self.closed.keys())
        return self.closed[both[0]].at_ms - self.opened[both[0]].at_ms if both else None

    def is_proving(self, line: Line) -> bool:
        return bool(self.batches) and not (self.batches[-1].end and self.batches[-1].end.seq < line.seq)


def gather_proofs(log: RunLog, batches: list[Batch], restarts_ms: list[float]) -> list[Proof]:
    """In order of their start. Each batch gets its proof's kind."""
    gatherer = _Gatherer(restarts_ms)
    starting = {batch.lines[0].seq: batch for batch in batches}
    for line in log.lines:
        if batch := starting.get(line.seq):
            gatherer.add_batch(line, batch)
        elif line.kind in ("proof_edge", "vanilla_edge", "parameters_sought", "parameters_read"):
            gatherer.add_line(line)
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


def _kind_in(name: str, words: dict[str, str]) -> str | None:
    return next((kind for word, kind in words.items() if word in name.lower()), None)


class _Gatherer:
    def __init__(self, restarts_ms: list[float]) -> None:
        self.proofs = list[Proof]()
        self._recent, self._restarts_ms = list[Proof](), restarts_ms

    def _open(self, line: Line, kind: str | None = None, *, or_just_ended: bool = False) -> list[Proof]:
        self._recent = [proof for proof in self._recent if self._is_recent(proof, line)]
        own = [
            proof
            for proof in self._recent
            if proof.task == line.task
            and (None in (kind, proof.kind) or proof.kind == kind)
            and (or_just_ended or not proof.closed)
        ]
        return [proof for proof in own if line.thread and proof.thread == line.thread] or own

    def _is_recent(self, proof: Proof, line: Line) -> bool:
        if proof.closed:
            return line.at_ms - proof.last_ms < (
                _TOGETHER_MS if proof.opened.keys() <= proof.closed.keys() else 60_000
            )
        # A new process's first proof starts just before it is seen to load its parameters.
        restarts_ms = self._restarts_ms if proof.batches or line.at_ms - proof.last_ms > _TOGETHER_MS else []
        is_known_to_go_on = bool(proof.batches) and line.at_ms <= proof.batches[-1].last_ms
        if proof.parameters and not proof.batches:
            return may_be_alive(proof.last_ms, line.at_ms, self._restarts_ms)
        return is_known_to_go_on or may_be_alive(proof.last_ms, line.at_ms, restarts_ms)

    def _new(self, line: Line, kind: str | None = None) -> Proof:
        self.proofs.append(proof := Proof(kind, line.task, line.thread))
        self._recent.append(proof)
        return proof

    def add_batch(self, line: Line, batch: Batch) -> None:
        free = [
            proof
            for proof in self._open(line)
            if proof.lines
            and not proof.is_proving(line)
            and not (proof.vanilla and proof.vanilla.end_ms is None)
        ]
        proof = max(free, key=lambda proof: proof.last_ms) if free and batch.start else self._new(line)
        proof.batches.append(batch)

    def add_line(self, line: Line) -> None:
        if line.kind == "proof_edge":
            proof = self._edge(line)
        elif line.kind == "parameters_sought":
            proof = self._sought(line)
        else:
            proof = self._stage(line)
        if proof:
            proof.lines.append(line)

    def _edge(self, line: Line) -> Proof | None:
        function, edge, sector = line.fields["function"], line.fields["edge"], line.fields["sector"]
        layer = _WRAPPER if " " in edge else _INNER if function.endswith("circuit_proofs") else _FUNCTION
        kind = _kind_in(function, _KINDS)
        own = [
            p
            for p in self._open(line, kind, or_just_ended=True)
            if None in (sector, p.sector) or sector == p.sector
        ]
        if edge.endswith("start"):
            around = [p for p in own if p.opened and max(p.opened) < layer and not p.batches and not p.closed]
            proof = around[-1] if around else self._new(line, kind)
            proof.opened[layer] = line
        else:
            proof = self._finishing(line, layer, [p for p in own if layer not in p.closed]) or self._new(
                line, kind
            )
            # The wrapper prints its last line whatever happens, and the function only on success.
            proof.has_failed = (
                layer == _WRAPPER and _FUNCTION in proof.opened and _FUNCTION not in proof.closed
            )
            proof.closed[layer] = line
        proof.kind, proof.sector = kind, proof.sector if sector is None else sector
        return proof

    def _finishing(self, line: Line, layer: int, own: list[Proof]) -> Proof | None:
        sector = line.fields["sector"]
        named = [proof for proof in own if sector is not None and proof.sector == sector]
        own = named[-1:] or [p for p in own if not p.closed or min(p.closed) > layer]
        own = [p for p in own if p.closed or not p.is_proving(line)] or [p for p in own if layer in p.opened]
        proof = max(own, key=lambda p: (bool(p.closed), bool(p.batches), p.last_ms), default=None)
        if proof and proof.is_proving(line) and not proof.closed:
            self._swap(proof, line)
        return proof

    def _swap(self, proof: Proof, finish: Line) -> None:
        """A proof that finishes before its batch was given another's, which has just ended."""
        done = [p for p in self._open(finish) if p.opened and p.batches and not p.is_proving(finish)]
        for other in sorted(done, key=lambda p: -p.last_ms):
            ours, theirs = proof.batches[-1], other.batches[-1]
            if ours.is_guessed and theirs.is_guessed and swap_starts(ours, theirs):
                proof.batches[-1], other.batches[-1] = theirs, ours
                return
            if other.batches[0].first_ms >= proof.first_ms and proof.batches[0].first_ms >= other.first_ms:
                proof.batches, other.batches = other.batches, proof.batches
                return

    def _sought(self, line: Line) -> Proof | None:
        circuit = line.fields["circuit_id"]
        kind = _kind_in(circuit, _CIRCUITS)
        own = [proof for proof in self._open(line, kind) if proof.circuit is None and not proof.batches]
        if not own and any(proof.opened for proof in self._recent):
            return None
        proof = own[-1] if own else self._new(line, kind)
        proof.circuit = circuit
        if line.fields["outcome"] == "no":
            proof.parameters = Stage(line)
        return proof

    def _stage(self, line: Line) -> Proof | None:
        own = [proof for proof in self._open(line) if not proof.batches]
        if line.fields.get("edge") == ":start":
            own = [proof for proof in own if not proof.vanilla and proof.kind != "porep-c2"]
            proof = own[-1] if own else self._new(line)
            proof.vanilla = Stage(line)
            return proof
        # A WinningPoSt reads one sector, so it is done before a WindowPoSt that began earlier.
        for proof in sorted(own, key=lambda proof: proof.kind != "winning-post"):
            stage = proof.vanilla if line.kind == "vanilla_edge" else proof.parameters
            if stage and stage.end_ms is None:
                stage.end_ms = line.at_ms
                return proof
        return None
