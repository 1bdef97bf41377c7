"""The size of the test circuit, and which variables each MSM reads. native/circuit.hpp has its gates."""

from dataclasses import dataclass

from gapscope.groth16.bls import FR_BYTES

INPUTS = 64  # the first variables are public, and the very first is the constant one
_GROUP_SIZE = 4
_GADGET_SIZE = 400
_DOMAIN_USED_PERCENT = 97  # as in a 32 GiB PoRep partition


@dataclass(frozen=True)
class Selection:
    """Variables first, first + stride, and so on. At most `large` of them are neither zero nor one."""

    first: int
    stride: int
    count: int
    large: int


@dataclass(frozen=True)
class Circuit:
    log_domain: int

    @property
    def domain(self) -> int:
        return 1 << self.log_domain

    @property
    def constraints(self) -> int:
        """Also the number of variables."""
        return self.domain * _DOMAIN_USED_PERCENT // 100 // INPUTS * INPUTS

    @property
    def vector_bytes(self) -> int:
        return self.constraints * FR_BYTES

    @property
    def selections(self) -> dict[str, Selection]:
        variables = self.constraints
        gadgets = -(-variables // _GADGET_SIZE)
        return {
            "a": Selection(0, 1, variables, gadgets * _GROUP_SIZE),
            "l": Selection(INPUTS, 1, variables - INPUTS, gadgets * _GROUP_SIZE),
            "b": Selection(0, _GROUP_SIZE, variables // _GROUP_SIZE, gadgets),
        }
