import random

import pytest

from gapscope.groth16.bls import FR_BYTES, R, from_montgomery, from_plain, montgomery, root_of_unity
from gapscope.groth16.ntt import Ntt
from tests.groth16.conftest import with_native_limbs


def evaluate(coefficients, x):
    value = 0
    for coefficient in reversed(coefficients):
        value = (value * x + coefficient) % R
    return value


def point(index, log_size, coset):
    exponent = 2 * int(f"{index:0{log_size}b}"[::-1], 2) + coset
    return pow(root_of_unity(2 << log_size), exponent, R)


def loaded(scratch, log_size, table_bits=24):
    ntt = Ntt(scratch.memory, log_size, table_bits)
    ntt.load(scratch.stream)
    return ntt


@pytest.mark.parametrize("coset", [False, True])
@pytest.mark.parametrize(
    ("log_size", "table_bits"), [*((bits, 24) for bits in range(2, 12)), (4, 1), (7, 6), (11, 8)]
)
def test_forward_evaluates_and_inverse_undoes_it(scratch, log_size, table_bits, coset):
    check_round_trip(scratch, log_size, table_bits, coset)


@with_native_limbs
@pytest.mark.parametrize("coset", [False, True])
@pytest.mark.parametrize(("log_size", "table_bits"), [(12, 24), (13, 24), (14, 24), (12, 5)])
def test_larger_transforms_do_too(scratch, log_size, table_bits, coset):
    check_round_trip(scratch, log_size, table_bits, coset)


def check_round_trip(scratch, log_size, table_bits, coset):
    rng, ntt = random.Random(log_size), loaded(scratch, log_size, table_bits)
    coefficients = [0, 1, R - 1] + [rng.randrange(R) for _ in range(ntt.size - 3)]
    data = scratch.put(montgomery(coefficients))
    ntt.forward(scratch.stream, data, coset)
    values = from_montgomery(scratch.stream.read(data, ntt.size * FR_BYTES))
    checked = range(ntt.size) if log_size < 8 else [0, 1, ntt.size - 1, *rng.sample(range(ntt.size), 8)]
    for index in checked:
        assert values[index] == evaluate(coefficients, point(index, log_size, coset))
    ntt.inverse(scratch.stream, data, coset)
    restored = from_montgomery(scratch.stream.read(data, ntt.size * FR_BYTES))
    assert restored == [coefficient * ntt.size % R for coefficient in coefficients]


@with_native_limbs
def test_three_passes(scratch):
    log_size = 19
    rng, ntt = random.Random(0), loaded(scratch, log_size)
    terms = {rng.randrange(ntt.size): rng.randrange(R) for _ in range(20)}
    stored = bytearray(ntt.size * FR_BYTES)
    for degree, coefficient in terms.items():
        stored[degree * FR_BYTES : (degree + 1) * FR_BYTES] = montgomery([coefficient])
    data = scratch.put(bytes(stored))
    ntt.forward(scratch.stream, data, coset=True)
    for index in rng.sample(range(ntt.size), 20):
        x = point(index, log_size, coset=True)
        expected = sum(coefficient * pow(x, degree, R) for degree, coefficient in terms.items()) % R
        assert from_montgomery(scratch.stream.read(data + index * FR_BYTES, FR_BYTES)) == [expected]


def test_quotient_divides_by_the_vanishing_polynomial_and_ignores_the_padding(scratch):
    rng, ntt, stream, filled = random.Random(2), loaded(scratch, 10), scratch.stream, 1000
    a, b = ([rng.randrange(R) for _ in range(filled)] for _ in "ab")
    rows = [a, b, [x * y for x, y in zip(a, b, strict=True)]]
    vectors = [scratch.put(montgomery(row + [5] * (ntt.size - filled))) for row in rows]
    for vector in vectors:
        ntt.inverse(stream, vector, filled=filled)
    for vector in vectors[:2]:
        ntt.forward(stream, vector, coset=True)
    ntt.multiply(stream, vectors[0], vectors[1])
    ntt.inverse(stream, vectors[0], coset=True)
    ntt.quotient(stream, vectors[0], vectors[2])
    h = from_plain(stream.read(vectors[0], ntt.size * FR_BYTES))

    x = rng.randrange(R)
    vanishing = pow(x, ntt.size, R) - 1
    roots = [point(index, 10, coset=False) for index in range(filled)]
    lagrange = [vanishing * root * pow(ntt.size * (x - root), -1, R) for root in roots]
    at_a, at_b, at_c = (sum(map(int.__mul__, row, lagrange)) for row in rows)
    assert (at_a * at_b - at_c) % R == evaluate(h, x) * vanishing % R
