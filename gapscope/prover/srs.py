"""The proving key's points: all in pinned host memory, some also resident on the device."""

from collections.abc import Iterator
from dataclasses import dataclass

from gapscope.prover.bls import G1, G2, Group
from gapscope.prover.circuit import Circuit
from gapscope.prover.device import Stream
from gapscope.prover.memory import Memory

CHUNKS = 4  # of the H query. With more, a bucket gets too few points from each to repay loading it.


@dataclass(frozen=True)
class Chunk:
    first: int
    count: int
    host: int
    size: int


@dataclass(frozen=True)
class Query:
    """The points of one MSM."""

    group: Group
    selection: str | None  # the circuit's variables that are its scalars; H has none
    count: int
    host: int
    chunk_points: int

    def chunks(self) -> Iterator[Chunk]:
        each = self.group.affine_bytes
        for first in range(0, self.count, self.chunk_points):
            count = min(self.chunk_points, self.count - first)
            yield Chunk(first, count, self.host + first * each, count * each)


class Srs:
    def __init__(self, memory: Memory, circuit: Circuit) -> None:
        # Smaller than a vector at every size, which is how a vector's upload is told from a chunk's.
        self.chunk_bytes = circuit.domain // CHUNKS * G1.affine_bytes

        def query(group: Group, selection: str | None) -> Query:
            count = circuit.selections[selection].count if selection else circuit.domain
            host = memory.on_host(count * group.affine_bytes, pinned=True)
            return Query(group, selection, count, host, self.chunk_bytes // group.affine_bytes)

        # In order of what residence saves: H's kernels take long enough to hide most of its upload.
        self.queries = {
            "b_g2": query(G2, "b"),
            "b_g1": query(G1, "b"),
            "l": query(G1, "l"),
            "a": query(G1, "a"),
            "h": query(G1, None),
        }
        self.size = sum(query.count * query.group.affine_bytes for query in self.queries.values())


class SrsFeed:
    """Puts each chunk in front of the kernels, from its resident copy or through two staging buffers."""

    def __init__(self, memory: Memory, srs: Srs, resident_limit_bytes: int) -> None:
        self.resident_bytes = 0
        self._resident: dict[Chunk, int] = {}
        for query in srs.queries.values():
            for chunk in query.chunks():
                if self.resident_bytes + chunk.size <= resident_limit_bytes:
                    self._resident[chunk] = memory.on_device(chunk.size)
                    self.resident_bytes += chunk.size
        streaming = self.resident_bytes < srs.size
        self._staging = [memory.on_device(srs.chunk_bytes) for _ in range(2 if streaming else 0)]
        self._last_read: dict[int, object] = {}

    def load(self, stream: Stream) -> None:
        for chunk, address in self._resident.items():
            stream.upload(address, chunk.host, chunk.size)
        stream.sync()

    def feed(self, query: Query, copies: Stream, kernels: Stream) -> Iterator[tuple[Chunk, int]]:
        """Each chunk and its device address, good for the kernels issued before the next is asked for."""
        for chunk in query.chunks():
            if chunk in self._resident:
                yield chunk, self._resident[chunk]
                continue
            self._staging.reverse()
            address = self._staging[0]
            if address in self._last_read:
                copies.wait(self._last_read[address])
            copies.upload(address, chunk.host, chunk.size)
            kernels.follow(copies)
            yield chunk, address
            self._last_read[address] = kernels.mark()
