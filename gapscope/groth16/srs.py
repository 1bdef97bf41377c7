"""The proving key's points: all in pinned host memory, some also resident on the device."""

from collections.abc import Iterator
from dataclasses import dataclass

from gapscope.groth16.bls import G1, G2, Group
from gapscope.groth16.circuit import Circuit
from gapscope.groth16.device import Stream
from gapscope.groth16.memory import Memory

_MIN_CHUNKS = 4  # of the H query, so that its upload overlaps its kernels
_MAX_CHUNK_POINTS = 1 << 22  # 384 MiB: the sort of one window stays within the cache, and a ring stays small


def chunk_points(domain: int) -> int:
    return min(domain // _MIN_CHUNKS, _MAX_CHUNK_POINTS)


@dataclass(frozen=True)
class Chunk:
    query: str
    first: int
    count: int
    host: int
    size: int


@dataclass(frozen=True)
class Query:
    """The points of one MSM."""

    name: str
    group: Group
    selection: str | None  # the circuit's variables that are its scalars; H has none
    count: int
    host: int
    chunk_points: int

    def chunks(self) -> Iterator[Chunk]:
        each = self.group.affine_bytes
        for first in range(0, self.count, self.chunk_points):
            count = min(self.chunk_points, self.count - first)
            yield Chunk(self.name, first, count, self.host + first * each, count * each)


class Srs:
    def __init__(self, memory: Memory, circuit: Circuit) -> None:
        # Smaller than a vector at every size, which is how a vector's upload is told from a chunk's.
        self.chunk_bytes = chunk_points(circuit.domain) * G1.affine_bytes

        def query(name: str, group: Group, selection: str | None) -> Query:
            count = circuit.selections[selection].count if selection else circuit.domain
            host = memory.on_host(count * group.affine_bytes, pinned=True)
            return Query(name, group, selection, count, host, self.chunk_bytes // group.affine_bytes)

        # In order of what residence saves: H's kernels take long enough to hide most of its upload.
        shapes = (("b_g2", G2, "b"), ("b_g1", G1, "b"), ("l", G1, "l"), ("a", G1, "a"), ("h", G1, None))
        self.queries = {shape[0]: query(*shape) for shape in shapes}
        self.size = sum(query.count * query.group.affine_bytes for query in self.queries.values())


class ResidentPoints:
    """The chunks that stay on the device from one proof to the next."""

    def __init__(self, memory: Memory, srs: Srs, limit_bytes: int) -> None:
        self.size = 0
        self.addresses: dict[Chunk, int] = {}
        for query in srs.queries.values():
            for chunk in query.chunks():
                if self.size + chunk.size <= limit_bytes:
                    self.addresses[chunk] = memory.on_device(chunk.size)
                    self.size += chunk.size

    def load(self, stream: Stream) -> None:
        for chunk, address in self.addresses.items():
            stream.upload(address, chunk.host, chunk.size)
        stream.sync()
