"""BLS12-381's constants, and the byte layouts that the native code uses for its elements."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from py_arkworks_bls12381 import G1Point, G2Point

R = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001
P = 0x1A0111EA397FE69A4B1BA7B6434BACD764774B84F38512BF6730D2A0F6B0F6241EABFFFEB153FFFFB9FEFFFFFFFFAAAB
FR_BYTES = 32
FP_BYTES = 48
_FR_GENERATOR = 7


def root_of_unity(order: int) -> int:
    return pow(_FR_GENERATOR, (R - 1) // order, R)


def seeded_scalar(*labels: object) -> int:
    return int.from_bytes(hashlib.sha512(repr(labels).encode()).digest(), "little") % R


def plain(scalars: Iterable[int]) -> bytes:
    return b"".join((scalar % R).to_bytes(FR_BYTES, "little") for scalar in scalars)


def montgomery(scalars: Iterable[int]) -> bytes:
    return plain(scalar << 8 * FR_BYTES for scalar in scalars)


def from_plain(data: bytes, size: int = FR_BYTES) -> list[int]:
    return [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]


def from_montgomery(data: bytes) -> list[int]:
    unscale = pow(2, -8 * FR_BYTES, R)
    return [value * unscale % R for value in from_plain(data)]


def _rescaled(coordinates: bytes, bits: int) -> bytes:
    scale = pow(2, bits, P)
    return b"".join((x * scale % P).to_bytes(FP_BYTES, "little") for x in from_plain(coordinates, FP_BYTES))


@dataclass(frozen=True)
class Group:
    """G1 or G2. Native points are in Montgomery form, and all zeros at infinity."""

    name: str
    coordinate_bytes: int
    library: Any  # the pairing library's class; called with no arguments it gives the generator

    @property
    def affine_bytes(self) -> int:
        return 2 * self.coordinate_bytes

    @property
    def xyzz_bytes(self) -> int:
        return 4 * self.coordinate_bytes

    def encode(self, point: Any) -> bytes:
        if point == self.library.identity():
            return bytes(self.affine_bytes)
        return _rescaled(point.to_xy_bytes_le(), 8 * FP_BYTES)

    def decode(self, affine: bytes) -> Any:
        """Raises ValueError unless the point is on the curve and in the group."""
        if not any(affine):
            return self.library.identity()
        return self.library.from_xy_bytes_le(_rescaled(affine, -8 * FP_BYTES))

    def to_xyzz(self, affine: bytes) -> bytes:
        z = (2 ** (8 * FP_BYTES) % P if any(affine) else 0).to_bytes(self.coordinate_bytes, "little")
        return affine + z + z


G1 = Group("g1", FP_BYTES, G1Point)
G2 = Group("g2", 2 * FP_BYTES, G2Point)
