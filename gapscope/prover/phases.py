"""The device's share of a proof, phase by phase. Only the holder of the GPU lock may use a `Workbench`."""

from gapscope.prover.bls import FR_BYTES, G1
from gapscope.prover.circuit import Circuit
from gapscope.prover.device import Device, Stream
from gapscope.prover.keys import ProvingKey
from gapscope.prover.memory import Memory
from gapscope.prover.msm import OnesSum, Pippenger, Terms
from gapscope.prover.multiples import Multiples
from gapscope.prover.srs import SrsFeed
from gapscope.prover.witness import DeviceInputs, Slot


class Transfer:
    """Uploads one partition, each piece at most once: ahead of the lock, or else when a phase asks."""

    def __init__(self, circuit: Circuit, slot: Slot, inputs: DeviceInputs, stream: Stream) -> None:
        self._circuit, self._stream = circuit, stream
        self.slot, self.inputs = slot, inputs
        self._sent: set[int] = set()

    def vector(self, index: int) -> int:
        return self._send(self.inputs.vectors[index], self.slot.vectors[index], self._circuit.vector_bytes)

    def ones(self, selection: str) -> int:
        target, source = self.inputs.splits[selection], self.slot.splits[selection]
        return self._send(target.ones, source.ones, source.tail_scalars - source.ones)

    def tail(self, selection: str) -> tuple[int, int, int]:
        """The points, the scalars and their count."""
        target, source = self.inputs.splits[selection], self.slot.splits[selection]
        count = self.slot.tail_counts[selection]
        points = self._send(target.tail_points, source.tail_points, count * G1.affine_bytes)
        return points, self._send(target.tail_scalars, source.tail_scalars, count * FR_BYTES), count

    def _send(self, target: int, source: int, size: int) -> int:
        if target not in self._sent:
            self._sent.add(target)
            self._stream.upload(target, source, size)
        return target


class Workbench:
    def __init__(
        self, memory: Memory, device: Device, key: ProvingKey, resident_limit_bytes: int, precompute: bool
    ) -> None:
        self._key = key
        self.srs = SrsFeed(memory, key.srs, resident_limit_bytes)
        self.copies, self._kernels = device.stream(), device.stream()
        h = key.srs.queries["h"]
        self.multiples = Multiples(memory, h.count) if precompute else None
        self._h = Pippenger(memory, h.count, h.count if precompute else h.chunk_points, precompute)
        self._ones: dict[str, OnesSum] = {}
        self._tails: dict[str, Pippenger] = {}
        # The last steps of a sum are too small to fill the card, so each query finishes on its own stream.
        self._sides: dict[str, Stream] = {}
        for name, query in key.srs.queries.items():
            if query.selection:
                self._sides[name] = device.stream()
                self._ones[name] = OnesSum(memory, query.group, query.chunk_points, device.multiprocessors)
                if query.group is G1:
                    large = key.circuit.selections[query.selection].large
                    self._tails[name] = Pippenger(memory, large, large)

    def load(self) -> None:
        """Fill what stays on the device from one proof to the next."""
        self.srs.load(self.copies)
        if self.multiples:
            self.multiples.load(self.copies, self._key.srs.queries["h"].host)

    def transform_vectors(self, transfer: Transfer) -> None:
        """Issue each vector's upload and transforms, and the product of a and b. Does not wait."""
        ntt, kernels = self._key.ntt, self._kernels
        for index, name in enumerate("abc"):
            vector = transfer.vector(index)
            kernels.follow(self.copies)
            ntt.inverse(kernels, vector, filled=self._key.circuit.constraints)
            if name != "c":
                ntt.forward(kernels, vector, coset=True)
            if name == "b":
                ntt.multiply(kernels, transfer.inputs.vectors[0], vector)

    def finish_quotient(self, transfer: Transfer) -> None:
        a, _, c = transfer.inputs.vectors
        self._key.ntt.quotient(self._kernels, a, c)
        self._kernels.sync()

    def h_msm(self, transfer: Transfer) -> Terms:
        query, quotient = self._key.srs.queries["h"], transfer.inputs.vectors[0]
        if self.multiples:
            self._h.add(self._kernels, self.multiples.address, quotient, query.count, fresh=True)
        else:
            for chunk, points in self.srs.feed(query, self.copies, self._kernels):
                scalars = quotient + chunk.first * FR_BYTES
                self._h.add(self._kernels, points, scalars, chunk.count, fresh=chunk.first == 0)
        self._h.reduce(self._kernels)
        return self._h.result(self._kernels)

    def batch_add(self, transfer: Transfer) -> dict[str, Terms]:
        for name, total in self._ones.items():
            query = self._key.srs.queries[name]
            bitmap = transfer.ones(name[0])
            self._kernels.follow(self.copies)
            for chunk, points in self.srs.feed(query, self.copies, self._kernels):
                total.add(
                    self._kernels, points, bitmap + chunk.first // 8, chunk.count, fresh=chunk.first == 0
                )
            self._sides[name].follow(self._kernels)
            total.reduce(self._sides[name])
        return {name: total.result(self._sides[name]) for name, total in self._ones.items()}

    def tail_msms(self, transfer: Transfer) -> dict[str, Terms]:
        for name, msm in self._tails.items():
            stream = self._sides[name]
            inputs = transfer.tail(name[0])
            stream.follow(self.copies)
            msm.add(stream, *inputs, fresh=True)
            msm.reduce(stream)
        return {name: msm.result(self._sides[name]) for name, msm in self._tails.items()}
