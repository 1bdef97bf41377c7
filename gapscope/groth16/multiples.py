"""Precomputed multiples: a copy of the points for each window, already weighed by that window's power of two.

All windows can then share one set of buckets, which leaves fewer to weigh and so makes wider windows pay.
"""

from gapscope.groth16.bls import G1
from gapscope.groth16.device import Stream
from gapscope.groth16.keys import INVERSION_BATCH
from gapscope.groth16.memory import Memory
from gapscope.groth16.msm import Windows

MAX_POINTS = 1 << 27  # a sorted entry has 31 bits for its point, and there are 11 multiples of each


class Multiples:
    def __init__(self, memory: Memory, points: int, windows: Windows) -> None:
        self.windows = windows
        self._points = points
        self.size = windows.count * points * G1.affine_bytes
        self.address = memory.on_device(self.size)

    def load(self, stream: Stream, host_points: int) -> None:
        copy, copy_bytes = self.address, self._points * G1.affine_bytes
        stream.upload(copy, host_points, copy_bytes)
        for width in self.windows.widths[:-1]:
            batches = -(-self._points // INVERSION_BATCH)
            stream.launch("setup_multiples", batches, copy + copy_bytes, copy, width, self._points)
            copy += copy_bytes
        stream.sync()
