"""The device's share of a proof, phase by phase. Only the holder of the GPU lock may use `GpuPhases`."""

from gapscope.groth16.batch_add import BatchAdder
from gapscope.groth16.bls import FR_BYTES, G1
from gapscope.groth16.device import Device
from gapscope.groth16.keys import ProvingKey
from gapscope.groth16.memory import Memory, MemoryPlan
from gapscope.groth16.msm import Pippenger, Terms
from gapscope.groth16.multiples import Multiples
from gapscope.groth16.srs import Chunk, ResidentPoints
from gapscope.groth16.uploads import CopyQueue, Ring, Sent, SplitUploads, VectorUploads
from gapscope.groth16.witness import Split

_BATCH_ADD_BUFFERS = 2
_A, _B, _C = range(3)


class GpuPhases:
    def __init__(self, memory: Memory, device: Device, key: ProvingKey, plan: MemoryPlan) -> None:
        self._key, self._plan = key, plan
        srs, h = key.srs, key.srs.queries["h"]
        self.copies, self._kernels = CopyQueue(device.stream()), device.stream()
        self.resident = ResidentPoints(memory, srs, plan.resident_limit_bytes)

        def ring(count: int) -> Ring:
            return Ring([memory.on_device(srs.chunk_bytes) for _ in range(count)], self.copies.stream)

        self._h_ring = ring(plan.point_buffers if self.resident.size < srs.size else 0)
        self._h_streamed = [chunk for chunk in h.chunks() if chunk not in self.resident.addresses]
        self._h_prefetched: dict[Chunk, Sent] = {}
        self._h = Pippenger(memory, device, h.count, h.chunk_points, plan.precompute)
        self.multiples = Multiples(memory, h.count, self._h.windows) if plan.precompute else None
        batch_ring = ring(_BATCH_ADD_BUFFERS) if plan.prefetch else self._h_ring
        self.batch_adder = BatchAdder(
            memory, device, srs, self.resident, self.copies, batch_ring, plan.pack_threads
        )
        selections = key.circuit.selections
        self.splits = {
            name: Split.at(memory.on_device(Split.size(selection)), selection)
            for name, selection in selections.items()
        }
        # A tail MSM is too small to fill the card, so each has its own stream.
        self._tails = {
            name: (Pippenger(memory, device, large, large), device.stream())
            for name, query in srs.queries.items()
            if query.selection and query.group is G1 and (large := selections[query.selection].large)
        }

    def load(self) -> None:
        """Fill what stays on the device from one proof to the next."""
        self.resident.load(self.copies.stream)
        if self.multiples:
            self.multiples.load(self.copies.stream, self._key.srs.queries["h"].host)

    def issue_transforms(self, vectors: VectorUploads) -> None:
        """Each vector's upload and transforms, and the quotient. Waits only for a buffer for c."""
        ntt, kernels = self._key.ntt, self._kernels

        def coefficients(index: int) -> int:
            address, arrival = vectors.send(index)
            kernels.wait(arrival)
            ntt.inverse(kernels, address, filled=self._key.circuit.constraints)
            return address

        ntt.forward(kernels, a := coefficients(_A), coset=True)
        ntt.forward(kernels, b := coefficients(_B), coset=True)
        ntt.multiply(kernels, a, b)
        vectors.release(_B, kernels.mark())
        if self._plan.vector_buffers == 2:  # c has to wait for b's buffer, so the card needs other work
            ntt.inverse(kernels, a, coset=True)
        c = coefficients(_C)
        if self._plan.vector_buffers > 2:
            ntt.inverse(kernels, a, coset=True)
        ntt.quotient(kernels, a, c)
        vectors.release(_C, kernels.mark())

    def finish_transforms(self) -> None:
        first_chunks = self._h_streamed[: len(self._h_ring)] if self._plan.prefetch else []
        self._h_prefetched = {chunk: self._send_h(chunk) for chunk in first_chunks}
        self._kernels.sync()

    def issue_h_msm(self, vectors: VectorUploads) -> None:
        """Returns once the last point is in the copy queue."""
        quotient, kernels = vectors.send(_A).address, self._kernels
        for chunk in self._key.srs.queries["h"].chunks():
            terms = (quotient + chunk.first * FR_BYTES, chunk.count, chunk.first == 0)
            if self.multiples:
                self._h.add(kernels, self.multiples.address + chunk.first * G1.affine_bytes, *terms)
            elif chunk in self.resident.addresses:
                self._h.add(kernels, self.resident.addresses[chunk], *terms)
            else:
                points, arrival = self._h_prefetched.get(chunk) or self._send_h(chunk)
                kernels.wait(arrival)
                self._h.add(kernels, points, *terms)
                self._h_ring.release(points, kernels.mark())
        vectors.release(_A, kernels.mark())
        self._h.reduce(kernels)

    def h_msm_result(self) -> Terms:
        return self._h.result(self._kernels)

    def tail_msms(self, splits: SplitUploads) -> dict[str, Terms]:
        for name, (msm, stream) in self._tails.items():
            points, scalars = splits.tail(name[0])
            stream.wait(scalars.arrival)
            msm.add(stream, points.address, scalars.address, splits.slot.tail_counts[name[0]], fresh=True)
            msm.reduce(stream)
        return {name: msm.result(stream) for name, (msm, stream) in self._tails.items()}

    def _send_h(self, chunk: Chunk) -> Sent:
        return self.copies.send(self._h_ring.take(), chunk.host, chunk.size)
