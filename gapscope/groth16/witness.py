"""One partition's buffers, on the host and on the device, and the CPU work that fills them."""

import ctypes
from dataclasses import dataclass

from gapscope.groth16.bls import FR_BYTES, G1, G2, from_montgomery, seeded_scalar
from gapscope.groth16.build import HostLibrary
from gapscope.groth16.circuit import INPUTS, Selection
from gapscope.groth16.keys import ProvingKey
from gapscope.groth16.memory import Memory
from gapscope.groth16.msm import Terms, host_msm_g2


class _Scan(ctypes.Structure):
    """As in native/witness.cpp."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in "first stride count g1 g2 ones capacity tail_scalars tail_g1 tail_g2 found".split()  # noqa: SIM905
    )


@dataclass(frozen=True)
class Split:
    """Where prep's results for one selection lie: a bitmap of the ones, then the tail MSM's inputs."""

    ones: int
    tail_scalars: int
    tail_points: int

    @classmethod
    def at(cls, address: int, selection: Selection) -> "Split":
        scalars = address + -(-selection.count // 256) * FR_BYTES
        return cls(address, scalars, scalars + selection.large * FR_BYTES)

    @classmethod
    def size(cls, selection: Selection) -> int:
        return cls.at(0, selection).tail_points + selection.large * G1.affine_bytes


class Slot:
    """Room on the host for one partition, from its synthesis to its proof."""

    def __init__(self, memory: Memory, key: ProvingKey, pinned: bool) -> None:
        self._key = key
        circuit = key.circuit
        self.partition = 0
        self.witness = memory.on_host(circuit.vector_bytes, pinned=False)
        self.vectors = [memory.on_host(circuit.vector_bytes, pinned) for _ in "abc"]
        self.splits = {
            name: Split.at(memory.on_host(Split.size(selection), pinned=True), selection)
            for name, selection in circuit.selections.items()
        }
        self.tail_counts: dict[str, int] = {}
        self._tail_g2 = memory.on_host(circuit.selections["b"].large * G2.affine_bytes, pinned=False)

    def synthesise(self, host: HostLibrary, partition: int, evaluated: bool) -> None:
        self.partition = partition
        seed = seeded_scalar(self._key.seed, "witness", partition) % 2**64
        host.call(
            "synthesise", self.witness, *self.vectors, self._key.circuit.constraints, seed, int(evaluated)
        )

    def public_inputs(self) -> tuple[int, ...]:
        return tuple(from_montgomery(ctypes.string_at(self.witness, INPUTS * FR_BYTES))[1:])

    def prep(self, host: HostLibrary, threads: int) -> None:
        circuit, queries = self._key.circuit, self._key.srs.queries
        scans = (_Scan * len(self.splits))()
        for scan, (name, selection) in zip(scans, circuit.selections.items(), strict=True):
            split = self.splits[name]
            scan.first, scan.stride, scan.count = selection.first, selection.stride, selection.count
            scan.ones, scan.capacity = split.ones, selection.large
            scan.tail_scalars, scan.tail_g1 = split.tail_scalars, split.tail_points
            scan.g1 = queries["b_g1" if name == "b" else name].host
            if name == "b":
                scan.g2, scan.tail_g2 = queries["b_g2"].host, self._tail_g2
        host.call(
            "split_witness", ctypes.addressof(scans), len(scans), self.witness, circuit.constraints, threads
        )
        if any(scan.found > scan.capacity for scan in scans):
            raise ValueError("the witness has more large scalars than the circuit allows")
        self.tail_counts = {name: scan.found for name, scan in zip(self.splits, scans, strict=True)}

    def b_g2(self, host: HostLibrary, threads: int) -> Terms:
        return host_msm_g2(host, self._tail_g2, self.splits["b"].tail_scalars, self.tail_counts["b"], threads)
