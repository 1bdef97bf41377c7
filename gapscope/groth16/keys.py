"""A Groth16 set-up for tests. Its secrets follow from the seed, so anyone can forge proofs under it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from py_arkworks_bls12381 import Scalar

from gapscope.groth16.bls import FR_BYTES, G1, G2, Group, R, from_plain, montgomery, plain, seeded_scalar
from gapscope.groth16.circuit import INPUTS, Circuit, Selection
from gapscope.groth16.device import Device, Stream
from gapscope.groth16.memory import Arena, Memory
from gapscope.groth16.ntt import Ntt
from gapscope.groth16.srs import Srs
from gapscope.groth16.verify import VerifyingKey

INVERSION_BATCH = 8  # as in native/setup.cu


def _times_generator(group: Group, scalar: int) -> Any:
    return group.library() * Scalar(scalar % R)


def _table_width(circuit: Circuit) -> int:
    return 16 if circuit.log_domain >= 21 else 8


class GeneratorTable:
    """Multiplies a group's generator by many scalars, on the device."""

    def __init__(self, memory: Memory, stream: Stream, group: Group, width: int) -> None:
        self._stream, self._group = stream, group
        # The table of single bits is small enough to make here. It then makes the wide one.
        power, powers = group.library(), b""
        for _ in range(256):
            powers += bytes(group.affine_bytes) + group.encode(power)
            power += power
        self._table, self._width = memory.on_device(len(powers)), 1
        stream.write(self._table, powers)

        windows = 256 // width
        digits = np.zeros((windows, 1 << width, windows), dtype=f"<u{width // 8}")
        for window in range(windows):
            digits[window, :, window] = np.arange(1 << width)
        count = windows << width
        scalars, table = memory.on_device(digits.nbytes), memory.on_device(count * group.affine_bytes)
        stream.write(scalars, digits.tobytes())
        self.multiply(table, scalars, count)
        self._table, self._width = table, width

    def multiply(self, points: int, scalars: int, count: int) -> None:
        kernel, batches = f"setup_points_{self._group.name}", -(-count // INVERSION_BATCH)
        self._stream.launch(kernel, batches, points, scalars, self._table, self._width, count)


class ProvingKey:
    verifying_key: VerifyingKey

    def __init__(self, memory: Memory, circuit: Circuit, seed: int) -> None:
        self.circuit = circuit
        self.seed = seed
        self.ntt = Ntt(memory, circuit.log_domain)
        self.srs = Srs(memory, circuit)
        self.fixed_points: dict[str, bytes] = {}  # in XYZZ form

    @property
    def scratch_bytes(self) -> int:
        """At most what `generate` allocates on the device."""
        width = _table_width(self.circuit)
        tables = (256 // width << width) * (2 * FR_BYTES + G1.affine_bytes + G2.affine_bytes)
        return self.circuit.vector_bytes + 2 * self.srs.chunk_bytes + tables + (1 << 20)

    def generate(self, device: Device, on_progress: Callable[[float], None]) -> None:
        stream = device.stream()
        self.ntt.load(stream)
        with Arena(device) as scratch:
            scalars = _Scalars(scratch, stream, self)
            width = _table_width(self.circuit)
            tables = {group: GeneratorTable(scratch, stream, group, width) for group in (G1, G2)}
            points, done = scratch.on_device(self.srs.chunk_bytes), 0
            for name, query in self.srs.queries.items():
                for chunk in query.chunks():
                    tables[query.group].multiply(
                        points, scalars.of(name, chunk.first, chunk.count), chunk.count
                    )
                    stream.download(chunk.host, points, chunk.size)
                    stream.sync()
                    done += chunk.size
                    on_progress(done / self.srs.size)
            inputs = from_plain(stream.read(scalars.of_inputs(), INPUTS * FR_BYTES))
        device.free_stacks()

        secret = scalars.secret
        for name in ("alpha_g1", "beta_g1", "delta_g1", "beta_g2", "delta_g2"):
            group = G1 if name.endswith("g1") else G2
            self.fixed_points[name] = group.to_xyzz(group.encode(_times_generator(group, secret[name[:-3]])))
        self.verifying_key = VerifyingKey(
            _times_generator(G1, secret["alpha"]),
            _times_generator(G2, secret["beta"]),
            _times_generator(G2, secret["gamma"]),
            _times_generator(G2, secret["delta"]),
            [_times_generator(G1, scalar) for scalar in inputs],
        )


class _Scalars:
    """The discrete logarithms of the key's points, worked out on the device a chunk at a time."""

    def __init__(self, memory: Memory, stream: Stream, key: ProvingKey) -> None:
        self.secret = {
            name: seeded_scalar(key.seed, name) for name in ("tau", "alpha", "beta", "gamma", "delta")
        }
        self._stream, self._circuit = stream, key.circuit
        domain, constraints, tau = key.circuit.domain, key.circuit.constraints, self.secret["tau"]
        self._vanishing = pow(tau, domain, R) - 1
        self._constants = memory.on_device((key.circuit.log_domain + 1) * FR_BYTES)
        self._lagrange = memory.on_device(key.circuit.vector_bytes)
        self._scalars = memory.on_device(max(key.srs.queries["h"].chunk_points, INPUTS) * FR_BYTES)
        stream.write(self._constants, montgomery([tau, self._vanishing * pow(domain, -1, R)]))
        table = (key.ntt.twiddles, key.ntt.table_bits)
        stream.launch("setup_lagrange", constraints, self._lagrange, *table, self._constants, constraints)

    def of(self, query: str, first: int, count: int) -> int:
        if query == "h":
            return self._powers(first, count)
        selection = self._circuit.selections[query[0]]
        weights = {"a": [1, 0, 0], "b": [0, 1, 0], "l": self._mixed_over("delta")}[query[0]]
        return self._columns(weights, selection, first, count)

    def of_inputs(self) -> int:
        return self._columns(self._mixed_over("gamma"), self._circuit.selections["a"], 0, INPUTS)

    def _mixed_over(self, divisor: str) -> list[int]:
        return [
            weight * pow(self.secret[divisor], -1, R)
            for weight in (self.secret["beta"], self.secret["alpha"], 1)
        ]

    def _columns(self, weights: list[int], selection: Selection, first: int, count: int) -> int:
        self._stream.write(self._constants, plain(weights))
        variables = (selection.first + first * selection.stride, selection.stride, count)
        inputs = (self._lagrange, self._constants, self._circuit.constraints)
        self._stream.launch("setup_columns", count, self._scalars, *inputs, *variables)
        return self._scalars

    def _powers(self, first: int, count: int) -> int:
        tau = self.secret["tau"]
        start = pow(tau, first, R) * self._vanishing * pow(self.secret["delta"], -1, R)
        squares = (pow(tau, 1 << bit, R) for bit in range(self._circuit.log_domain))
        self._stream.write(self._constants, plain([start]) + montgomery(squares))
        self._stream.launch("bit_products", count, self._scalars, self._constants, count)
        return self._scalars
