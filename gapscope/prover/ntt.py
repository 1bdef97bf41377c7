"""Issuing transforms. native/ntt.cu explains the orders and the coset."""

from gapscope.prover.bls import FR_BYTES, R, montgomery, plain, root_of_unity
from gapscope.prover.device import Stream
from gapscope.prover.memory import Memory

_TILE_BITS = 9  # as in native/ntt.cu


class Ntt:
    def __init__(self, memory: Memory, log_size: int) -> None:
        self.log_size = log_size
        self.size = 1 << log_size
        self.twiddles = memory.on_device(self.size * FR_BYTES)
        self._factors = memory.on_device((log_size + 1) * FR_BYTES)
        self._weights = memory.on_device(2 * FR_BYTES)
        count = -(-log_size // _TILE_BITS)
        edges = [log_size * index // count for index in range(count + 1)]
        self._passes = [(edges[index], edges[index + 1] - edges[index]) for index in range(count)]

    def load(self, stream: Stream) -> None:
        root = root_of_unity(2 * self.size)
        powers = [pow(root, 1 << bit, R) for bit in reversed(range(self.log_size))]
        stream.write(self._factors, montgomery([1, *powers]))
        stream.launch("bit_products", self.size, self.twiddles, self._factors, self.size)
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
        """From A * B on the coset and C's coefficients to the plain coefficients of H, in `product`.

        A * B = C + H * (x^size - 1), and the last factor is constant on the coset. So C can be taken off
        after the way back, which spares it the trip to the coset: six transforms where cuzk has seven.
        """
        self.inverse(stream, product, coset=True)
        stream.launch("ntt_weighted_sum", self.size, product, c, self._weights, self.size)

    def _pass(
        self, stream: Stream, kernel: str, data: int, coset: bool, filled: int, bits: tuple[int, int]
    ) -> None:
        tile_bits = min(_TILE_BITS, self.log_size)
        origin = self.size if coset else 0
        stream.launch_blocks(
            kernel, self.size >> tile_bits, data, self.twiddles, origin, filled, tile_bits, *bits
        )
