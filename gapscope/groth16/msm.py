"""Issuing multi-scalar multiplications: Pippenger's method, and the sum of the ones' points."""

import ctypes
from dataclasses import dataclass
from itertools import accumulate

from gapscope.groth16.bls import G1, G2, Group, plain
from gapscope.groth16.build import HostLibrary
from gapscope.groth16.device import BLOCK_THREADS, Device, Stream
from gapscope.groth16.memory import Memory

# A result is left as (scalar, XYZZ point) pairs, and `combine` adds them up on the CPU, outside the lock.
Terms = list[tuple[int, bytes]]

_WORD = 4
_SCHEDULE_BUCKETS = 4096  # as in native/sort.cu
_SCATTER_DEPTH = 4  # likewise
_ADDITIONS_PER_BUCKET = 3  # weighing a bucket takes two full additions, which cost about three mixed ones
_ADDITIONS_PER_VISIT = 0.35  # each chunk loads and stores every bucket, and its warps finish unevenly
_BACKGROUND_SORT_BLOCKS = 1  # on each multiprocessor. More slow the additions by more than they gain.
_REDUCTION_THREADS = 1 << 17  # enough to fill a large card a few times over


@dataclass(frozen=True)
class Windows:
    """How scalars are cut into signed digits; native/digits.hpp does the cutting."""

    count: int
    share_buckets: bool = False  # possible where each window has its own multiple of every point

    @classmethod
    def best_for(cls, points: int, chunks: int = 1, share_buckets: bool = False) -> "Windows":
        choices = (cls(count, share_buckets) for count in range(11, 65))
        return min(choices, key=lambda windows: windows.additions(points, chunks))

    @property
    def widths(self) -> list[int]:
        return [256 // self.count + (window < 256 % self.count) for window in range(self.count)]

    @property
    def bucket_bits(self) -> int:
        return self.widths[0] - 1

    @property
    def bucket_sets(self) -> int:
        return 1 if self.share_buckets else self.count

    @property
    def used_buckets(self) -> int:
        return sum(1 << (width - 1) for width in self.widths[: self.bucket_sets])

    def additions(self, points: int, chunks: int) -> float:
        per_bucket = _ADDITIONS_PER_BUCKET + _ADDITIONS_PER_VISIT * (chunks - 1)
        return self.count * points + per_bucket * self.used_buckets

    def terms(self, sums: bytes) -> Terms:
        size = len(sums) // self.bucket_sets
        shifts = accumulate(self.widths[: self.bucket_sets - 1], initial=0)
        return [(1 << shift, sums[size * index : size * (index + 1)]) for index, shift in enumerate(shifts)]


class _SortedChunk:
    """A chunk's points, listed by bucket."""

    def __init__(self, memory: Memory, entries: int, buckets: int) -> None:
        self.entries = memory.on_device(entries * _WORD)
        self.sizes, self.order, self.cursors = (memory.on_device((buckets + 1) * _WORD) for _ in range(3))
        self.last_read: object = None


class Pippenger:
    """A G1 MSM whose points arrive in chunks. Nothing waits for the device until `result`.

    Each chunk is sorted on a second stream, beside the additions of the chunk before it, because the sort
    waits for the cache and the additions for the multiplier.
    """

    def __init__(
        self, memory: Memory, device: Device, points: int, chunk_points: int, share_buckets: bool = False
    ) -> None:
        chunks = -(-points // chunk_points) if points else 1
        self.windows = Windows.best_for(points, chunks, share_buckets)
        self._strides = (0, points) if share_buckets else (1 << self.windows.bucket_bits, 0)
        self._count = self.windows.bucket_sets << self.windows.bucket_bits
        # Long runs do the least work, short ones have the least latency. Only the leaves are many.
        self._leaf_bits = min(max((self._count // _REDUCTION_THREADS).bit_length() - 1, 2), 5)
        self._buckets = memory.on_device(self._count * G1.xyzz_bytes)
        level_bytes = (self._count >> self._leaf_bits) * G1.xyzz_bytes
        self._levels = [(memory.on_device(level_bytes), memory.on_device(level_bytes)) for _ in range(2)]
        entries = self.windows.count * chunk_points
        self._digits = memory.on_device(entries * _WORD)
        self._sorted = [_SortedChunk(memory, entries, self._count) for _ in range(min(chunks, 2))]
        self._sort_stream = device.stream(high_priority=True) if chunks > 1 else None
        self._background_blocks = device.multiprocessors * _BACKGROUND_SORT_BLOCKS
        self._window_sums = 0

    def add(self, stream: Stream, points: int, scalars: int, count: int, fresh: bool) -> None:
        """Add a chunk of points and plain scalars. `fresh` starts a new sum, whose scalars are all ready.

        With shared buckets, a point's multiples lie the whole MSM's number of points apart.
        """
        self._sorted.reverse()
        chunk, sorter = self._sorted[0], self._sort_stream or stream
        if fresh:
            sorter.follow(stream)
        elif chunk.last_read:
            sorter.wait(chunk.last_read)
        self._sort(sorter, chunk, scalars, count, in_background=not fresh)
        stream.follow(sorter)
        lists = (chunk.entries, chunk.order, chunk.cursors, chunk.sizes)
        stream.launch("msm_accumulate", self._count, self._buckets, points, *lists, self._count, int(fresh))
        chunk.last_read = stream.mark()

    def _sort(
        self, stream: Stream, chunk: _SortedChunk, scalars: int, count: int, in_background: bool
    ) -> None:
        windows, buckets = self.windows.count, self._count

        def launch(kernel: str, blocks: int, *arguments: int) -> None:
            grid = min(blocks, self._background_blocks) if in_background else blocks
            stream.launch_blocks(kernel, grid, *arguments, grid)

        stream.launch("clear_words", buckets + 1, chunk.sizes, buckets + 1)
        blocks = -(-count // BLOCK_THREADS)
        launch("msm_digits", blocks, self._digits, chunk.sizes, scalars, count, windows, self._strides[0])
        blocks = -(-buckets // _SCHEDULE_BUCKETS)
        stream.launch_blocks("msm_schedule", blocks, chunk.order, chunk.cursors, chunk.sizes, buckets)
        blocks = windows * -(-count // (BLOCK_THREADS * _SCATTER_DEPTH))
        launch(
            "msm_scatter", blocks, chunk.entries, chunk.cursors, self._digits, count, windows, *self._strides
        )

    def reduce(self, stream: Stream) -> None:
        level, bits_left, run_bits = (self._buckets, self._buckets), self.windows.bucket_bits, self._leaf_bits
        while bits_left:
            bits_left -= run_bits
            runs = self.windows.bucket_sets << bits_left
            self._levels.reverse()
            stream.launch("msm_reduce", runs, *self._levels[0], *level, runs, run_bits)
            level, run_bits = self._levels[0], min(2, bits_left)
        self._window_sums = level[1]

    def result(self, stream: Stream) -> Terms:
        return self.windows.terms(stream.read(self._window_sums, self.windows.bucket_sets * G1.xyzz_bytes))


class OnesSum:
    """The sum of the points that a bitmap picks, chunk by chunk. A bitmap at address 0 picks them all."""

    def __init__(self, memory: Memory, group: Group, chunk_points: int, multiprocessors: int) -> None:
        self._group = group
        blocks_each = 3 if group is G1 else 2  # what the kernels' registers allow: a single full wave
        self._lanes = min(multiprocessors * blocks_each * BLOCK_THREADS, max(chunk_points // 8, 1))
        self._sums = memory.on_device(self._lanes * group.xyzz_bytes)
        self._indices = memory.on_device(chunk_points * _WORD)
        self._listed = memory.on_device(_WORD)

    def add(self, stream: Stream, points: int, bitmap: int, count: int, fresh: bool) -> None:
        stream.launch("clear_words", 1, self._listed, 1)
        stream.launch("ones_list", -(-count // 32), self._indices, self._listed, bitmap, count)
        arguments = (self._sums, points, self._indices, self._listed, self._lanes, int(fresh))
        stream.launch(f"ones_add_{self._group.name}", self._lanes, *arguments)

    def reduce(self, stream: Stream) -> None:
        count = self._lanes
        while count > 1:
            kept = -(-count // 3)
            stream.launch(f"ones_fold_{self._group.name}", kept, self._sums, count, kept)
            count = kept

    def result(self, stream: Stream) -> Terms:
        return [(1, stream.read(self._sums, self._group.xyzz_bytes))]


def host_msm_g2(host: HostLibrary, points: int, scalars: int, count: int, threads: int) -> Terms:
    windows = Windows.best_for(count)
    sums = ctypes.create_string_buffer(windows.count * G2.xyzz_bytes)
    host.call("msm_g2", sums, points, scalars, count, windows.count, windows.bucket_bits, threads)
    return windows.terms(sums.raw)


def combine(host: HostLibrary, group: Group, terms: Terms) -> bytes:
    """The terms' sum, as an affine point."""
    result = ctypes.create_string_buffer(group.affine_bytes)
    points = b"".join(point for _, point in terms)
    host.call(f"combine_{group.name}", result, points, plain(scalar for scalar, _ in terms), len(terms))
    return result.raw
