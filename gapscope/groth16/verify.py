"""Checking proofs with arkworks, which shares no code with the prover."""

from dataclasses import dataclass

from py_arkworks_bls12381 import GT, G1Point, G2Point, Scalar

from gapscope.groth16.bls import G1, G2


@dataclass(frozen=True)
class Proof:
    """Three affine points as the prover left them, and the public inputs after the constant one."""

    a: bytes
    b: bytes
    c: bytes
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class VerifyingKey:
    alpha: G1Point
    beta: G2Point
    gamma: G2Point
    delta: G2Point
    inputs: list[G1Point]

    def accepts(self, proof: Proof) -> bool:
        try:
            a, b, c = G1.decode(proof.a), G2.decode(proof.b), G1.decode(proof.c)
        except ValueError:
            return False
        scalars = [Scalar(value) for value in (1, *proof.inputs)]
        if len(scalars) != len(self.inputs):
            return False
        public = G1Point.multiexp_unchecked(self.inputs, scalars)
        return GT.pairing_check([-a, self.alpha, public, c], [b, self.beta, self.gamma, self.delta])
