"""Issuing transforms. native/ntt.cu explains the orders and the coset."""

from gapscope.groth16.bls import FR_BYTES, R, montgomery, plain, root_of_unity
from gapscope.groth16.device import Stream
from gapscope.groth16.memory import Memory

_TILE_BITS = 9  # as in native/ntt.cu
_MAX_TABLE_BITS = 24  # 512 MiB. At 2^27 a full table takes 4 GiB, to save a product in 3 stages of 27.


class Ntt:
    def __init__(self, memory: Memory, log_size: int, max_table_bits: int = _MAX_TABLE_BITS) -> None:
        self.log_size = log_size
        self.size = 1 << log_size
        self.table_bits = min(log_size, max_table_bits)  # native/twiddles.hpp has the table's layout
        self.twiddles = memory.on_device(((1 << self.table_bits) + (self.size >> self.table_bits)) * FR_BYTES)
        self._factors = memory.on_device((log_size + 1) * FR_BYTES)
        self._weights = memory.on_device(2 * FR_BYTES)
        count = -(-log_size // _TILE_BITS)
        edges = [log_size * index // count for index in range(count + 1)]
        self._passes = [(edges[index], edges[index + 1] - edges[index]) for index in range(count)]

    def load(self, stream: Stream) -> None:
        root = root_of_unity(2 * self.size)
        powers = [pow(root, 1 << bit, R) for bit in reversed(range(self.log_size))]
        part = self.twiddles
        for factors in (powers[: self.table_bits], powers[self.table_bits :]):
            count = 1 << len(factors)
            stream.write(self._factors, montgomery([1, *factors]))
            stream.launch("bit_products", count, part, self._factors, count)
            part += count * FR_BYTES
        # Each inverse transform leaves a factor of the size, and x^size - 1 is -2 on the coset.
        stream.write(self._weights, plain([pow(-2 * self.size**3, -1, R), pow(2 * self.size, -1, R)]))

    def forward(self, stream: Stream, data: int, coset: bool = False) -> None:
        for bits in reversed(self._passes):
            self._pass(stream, "ntt_forward", data, coset, self.size, bits)

    def inverse(self, stream: Stream, data: int, coset: bool = False, filled: int | None = None) -> None:
        """Gives the coefficients times the size. Evaluations from `filled` on count as zero."""
        for bits in self._passes:
            self._pass(stream, "ntt_inverse", data, coset, filled or self.size, bits)
            filled = None

    def multiply(self, stream: Stream, a: int, b: int) -> None:
        stream.launch("ntt_multiply", self.size, a, b, self.size)

    def quotient(self, stream: Stream, product: int, c: int) -> None:
        """From A * B, transformed back from the coset, and C's coefficients to H's plain ones, in `product`.

        A * B = C + H * (x^size - 1), and the last factor is constant on the coset. So C can be taken off
        after the way back, which spares it the trip to the coset: six transforms where cuzk has seven.
        """
        stream.launch("ntt_weighted_sum", self.size, product, c, self._weights, self.size)

    def _pass(
        self, stream: Stream, kernel: str, data: int, coset: bool, filled: int, bits: tuple[int, int]
    ) -> None:
        tile_bits = min(_TILE_BITS, self.log_size)
        origin = self.size if coset else 0
        if (origin + self.size) >> (bits[0] + 1) > 1 << self.table_bits:
            kernel += "_factored"
        table = (self.twiddles, self.table_bits)
        stream.launch_blocks(kernel, self.size >> tile_bits, data, *table, origin, filled, tile_bits, *bits)
