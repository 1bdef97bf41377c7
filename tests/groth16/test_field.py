import random
from itertools import product

import pytest

from gapscope.groth16.bls import FP_BYTES, FR_BYTES, P, R, from_plain


def awkward_values(prime, size):
    """As stored, so that the limbs themselves are extreme, not what they stand for."""
    rng = random.Random(prime)
    limb_patterns = [
        sum(rng.choice([0, 1, 2**31, 2**32 - 1]) << 32 * limb for limb in range(size // 4)) for _ in range(12)
    ]
    edges = [0, 1, 2, -1, -2, prime // 2, prime // 2 + 1, 2 ** (8 * size), 2 ** (prime.bit_length() - 1) - 1]
    cut = [pattern % 2 ** (prime.bit_length() - 1) for pattern in limb_patterns]
    return [value % prime for value in edges + cut + [rng.getrandbits(400) for _ in range(6)]]


def apply(scratch, kernel, stored, size, pairs):
    data = b"".join(value.to_bytes(size, "little") for value in stored)
    results = scratch.memory.on_device(3 * len(data))
    scratch.stream.launch(kernel, pairs, results, scratch.put(data), pairs)
    return from_plain(scratch.stream.read(results, 3 * len(data)), size)


@pytest.mark.parametrize(
    ("kernel", "prime", "size"), [("probe_fr", R, FR_BYTES), ("probe_fp", P, FP_BYTES)], ids=["fr", "fp"]
)
def test_prime_field_matches_integers(scratch, kernel, prime, size):
    pairs = list(product(awkward_values(prime, size), repeat=2))
    scale = 2 ** (8 * size)
    unscale = pow(scale, -1, prime)
    expected = []
    for a, b in pairs:
        inverse = pow(a, -1, prime) * scale**2 if a else 0
        expected += [value % prime for value in (a + b, a - b, -a, a * b * unscale, a * a * unscale, inverse)]
    assert apply(scratch, kernel, [value for pair in pairs for value in pair], size, len(pairs)) == expected


def test_quadratic_extension_matches_integers(scratch):
    values, rng = awkward_values(P, FP_BYTES), random.Random(1)
    quads = [[rng.choice(values) for _ in range(4)] for _ in range(500)] + [
        [0] * 4,
        [P - 1] * 4,
        [P - 1, 1] * 2,
    ]
    scale = 2 ** (8 * FP_BYTES)
    unscale = pow(scale, -1, P)
    expected = []
    for a, b, c, d in quads:
        over_norm = pow(a * a + b * b, -1, P) * scale**2 if a or b else 0
        products = [value * unscale for value in (a * c - b * d, a * d + b * c, a * a - b * b, 2 * a * b)]
        expected += [a + c, b + d, a - c, b - d, -a, -b, *products, a * over_norm, -b * over_norm]
    results = apply(scratch, "probe_fp2", [value for quad in quads for value in quad], FP_BYTES, len(quads))
    assert results == [value % P for value in expected]
