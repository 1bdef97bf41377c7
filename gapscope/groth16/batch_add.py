"""The batch additions: for L, A and B, the sum of the points whose scalar is one."""

import ctypes
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from gapscope.groth16.device import Device
from gapscope.groth16.memory import Memory
from gapscope.groth16.msm import OnesSum, Terms
from gapscope.groth16.srs import Chunk, ResidentPoints, Srs
from gapscope.groth16.uploads import CopyQueue, Ring, Sent, SplitUploads
from gapscope.groth16.witness import Slot

_PACK_BUFFERS = 3  # one being filled, and two in the copy queue


class _PackedChunk(NamedTuple):
    chunk: Chunk
    host: int
    points: int


class _SentChunk(NamedTuple):
    """A chunk on its way to the card: all its points, or `packed_count` of them that are all to be added."""

    chunk: Chunk
    sent: Sent
    packed_count: int | None


class BatchAdder:
    def __init__(
        self,
        memory: Memory,
        device: Device,
        srs: Srs,
        resident: ResidentPoints,
        copies: CopyQueue,
        ring: Ring,
        pack_threads: int,
    ) -> None:
        self._device, self._resident, self._copies, self._ring = device, resident, copies, ring
        self._queries = {name: query for name, query in srs.queries.items() if query.selection}
        self._chunks = [chunk for query in self._queries.values() for chunk in query.chunks()]
        self._sums = {
            name: OnesSum(memory, query.group, query.chunk_points, device.multiprocessors)
            for name, query in self._queries.items()
        }
        # These short kernels free the ring's buffers, so they must not queue behind the H MSM's long ones.
        self._kernels = device.stream(high_priority=True)
        # The last steps of a sum are too small to fill the card, so each query finishes on its own stream.
        self._reductions = {name: device.stream(high_priority=True) for name in self._queries}
        self._pack_threads = pack_threads
        buffers = [memory.on_host(srs.chunk_bytes, pinned=True) for _ in range(_PACK_BUFFERS) if pack_threads]
        self._pack_ring = Ring(buffers, copies.stream)

    def issue(self, splits: SplitUploads) -> None:
        """Returns once the last point is in the copy queue."""
        total = Counter(chunk.query for chunk in self._chunks)
        added: Counter[str] = Counter()
        bitmaps = {name: splits.bitmap(name[0]) for name in self._queries}
        for bitmap in bitmaps.values():
            self._kernels.wait(bitmap.arrival)

        def add(chunk: Chunk, points: int, packed_count: int | None = None) -> None:
            name = chunk.query
            bitmap = bitmaps[name].address + chunk.first // 8
            picked = (bitmap, chunk.count) if packed_count is None else (0, packed_count)
            self._sums[name].add(self._kernels, points, *picked, fresh=not added[name])
            added[name] += 1
            if added[name] == total[name]:
                self._reductions[name].follow(self._kernels)
                self._sums[name].reduce(self._reductions[name])

        resident = self._resident.addresses
        for chunk in self._chunks:
            if chunk in resident:
                add(chunk, resident[chunk])
        streamed = deque(chunk for chunk in self._chunks if chunk not in resident)
        for chunk, sent, packed_count in self._send(streamed, splits.slot):
            self._kernels.wait(sent.arrival)
            add(chunk, sent.address, packed_count)
            self._ring.release(sent.address, self._kernels.mark())

    def results(self) -> dict[str, Terms]:
        return {name: total.result(self._reductions[name]) for name, total in self._sums.items()}

    def _send(self, chunks: deque[Chunk], slot: Slot) -> Iterator[_SentChunk]:
        """The link never waits for packing: while no packed chunk is ready, it gets a whole one."""
        with ThreadPoolExecutor(1) as packer:

            def pack_next() -> Future[_PackedChunk] | None:
                if self._pack_threads and chunks:
                    return packer.submit(self._pack, chunks.popleft(), slot)
                return None

            packing = pack_next()
            while chunks or packing:
                target = self._ring.take()
                if packing and (packing.done() or not chunks):
                    chunk, host, count = packing.result()
                    size = count * self._queries[chunk.query].group.affine_bytes
                    sent = self._copies.send(target, host, size)
                    self._pack_ring.release(host, sent.arrival)
                    packing = pack_next()
                    yield _SentChunk(chunk, sent, count)
                else:
                    chunk = chunks.popleft()
                    yield _SentChunk(chunk, self._copies.send(target, chunk.host, chunk.size), None)

    def _pack(self, chunk: Chunk, slot: Slot) -> _PackedChunk:
        target, found = self._pack_ring.take(), ctypes.c_uint64()
        points = (chunk.host, self._queries[chunk.query].group.affine_bytes)
        picked = (slot.splits[chunk.query[0]].ones + chunk.first // 8, chunk.count)
        with self._device.named_range("pack_points"):
            arguments = (target, ctypes.addressof(found), *points, *picked, self._pack_threads)
            self._device.host.call("pack_points", *arguments)
        return _PackedChunk(chunk, target, found.value)
