import ctypes
import random
from functools import cache

import pytest
from py_arkworks_bls12381 import Scalar

from gapscope.groth16.bls import FR_BYTES, G1, G2, R, plain
from gapscope.groth16.keys import GeneratorTable
from gapscope.groth16.msm import OnesSum, Pippenger, Windows, combine, host_msm_g2
from gapscope.groth16.multiples import MAX_POINTS, Multiples
from tests.groth16.conftest import with_native_limbs

EDGE_SCALARS = [0, 1, 2, R - 1, R - 2, R // 2, 2**254, 2**254 - 1, *(2**bit for bit in range(1, 24))]
on_the_host = pytest.mark.parametrize("device", ["cpu"], indirect=True)
groups = pytest.mark.parametrize("group", [G1, G2], ids=["g1", "g2"])


@cache
def some_points(group, count):
    point, stride = (group.library() * Scalar(scalar) for scalar in (3**100, 5**100))
    return [point := point + stride for _ in range(count)]


@cache
def case(group, name):
    """Points and scalars."""
    rng = random.Random(name)
    points, scalars = some_points(group, 300), [rng.randrange(R) for _ in range(300)]
    infinity = group.library.identity()
    return {
        "random": (points, scalars),
        "none": ([], []),
        "single": (points[:1], scalars[:1]),
        "edge scalars": (points[: len(EDGE_SCALARS)], EDGE_SCALARS),
        "one bucket": (points, scalars[:1] * 300),
        "repeated point": (points[:1] * 300, scalars),
        "repeated term": (points[:1] * 300, scalars[:1] * 300),
        "cancelling": ([points[0], -points[0]] * 150, scalars[:1] * 300),
        "infinity": ([infinity, *points[:50], infinity, infinity], scalars[:53]),
    }[name]


cases = pytest.mark.parametrize(
    "name",
    [
        "random",
        "none",
        "single",
        "edge scalars",
        "one bucket",
        "repeated point",
        "repeated term",
        "cancelling",
        "infinity",
    ],
)


def library_sum(group, points, scalars):
    return group.library.multiexp_unchecked(points, [Scalar(scalar) for scalar in scalars])


def encoded(group, points):
    return b"".join(map(group.encode, points))


def on_host(scratch, data):
    address = scratch.memory.on_host(max(len(data), 1), pinned=False)
    ctypes.memmove(address, data, len(data))
    return address


def total(scratch, group, terms):
    return group.decode(combine(scratch.device.host, group, terms))


def add_twice(scratch, msm, points, scalars, chunk):
    """The second sum must not see what the first left in the buckets."""
    stored = scratch.put(plain(scalars))
    for first in 2 * [*range(0, max(len(scalars), 1), chunk)]:
        addresses = (points + first * G1.affine_bytes, stored + first * FR_BYTES)
        msm.add(scratch.stream, *addresses, min(chunk, len(scalars) - first), fresh=first == 0)


@cases
@pytest.mark.parametrize("chunk", [300, 128])
def test_g1_msm_matches_the_library(scratch, name, chunk):
    points, scalars = case(G1, name)
    msm = Pippenger(scratch.memory, scratch.device, len(points), chunk)
    add_twice(scratch, msm, scratch.put(encoded(G1, points)), scalars, chunk)
    msm.reduce(scratch.stream)
    assert total(scratch, G1, msm.result(scratch.stream)) == library_sum(G1, points, scalars)


@cases
def test_g1_msm_over_precomputed_multiples_matches_the_library(scratch, name):
    # Making the multiples is slow on the host, so there are just enough points for a second chunk.
    points, scalars = (column[:132] for column in case(G1, name))
    msm = Pippenger(scratch.memory, scratch.device, len(points), 128, share_buckets=True)
    multiples = Multiples(scratch.memory, len(points), msm.windows)
    multiples.load(scratch.stream, on_host(scratch, encoded(G1, points)))
    add_twice(scratch, msm, multiples.address, scalars, 128)
    msm.reduce(scratch.stream)
    assert total(scratch, G1, msm.result(scratch.stream)) == library_sum(G1, points, scalars)


def test_every_multiple_has_an_index_that_fits_a_sorted_entry():
    assert Windows.best_for(MAX_POINTS, 32, share_buckets=True).count * MAX_POINTS <= 2**31


@with_native_limbs
def test_g1_msm_with_the_wide_windows_of_a_large_domain(scratch):
    points, scalars = case(G1, "edge scalars")
    msm = Pippenger(scratch.memory, scratch.device, 1 << 20, 1 << 18)
    assert msm.windows.bucket_bits >= 15
    msm.add(
        scratch.stream, scratch.put(encoded(G1, points)), scratch.put(plain(scalars)), len(points), fresh=True
    )
    msm.reduce(scratch.stream)
    assert total(scratch, G1, msm.result(scratch.stream)) == library_sum(G1, points, scalars)


@cases
@on_the_host
def test_host_g2_msm_matches_the_library(scratch, name):
    check_host_g2_msm(scratch, *case(G2, name))


@on_the_host
def test_host_g2_msm_over_several_batches_of_inversions(scratch):
    rng = random.Random(3)
    check_host_g2_msm(scratch, some_points(G2, 400) * 10, [rng.randrange(R) for _ in range(4000)])


def check_host_g2_msm(scratch, points, scalars):
    addresses = on_host(scratch, encoded(G2, points)), on_host(scratch, plain(scalars))
    terms = host_msm_g2(scratch.device.host, *addresses, len(points), threads=2)
    assert total(scratch, G2, terms) == library_sum(G2, points, scalars)


@groups
@pytest.mark.parametrize("name", ["random", "single", "repeated point", "cancelling", "infinity"])
def test_ones_sum_matches_the_library(scratch, group, name):
    points, _ = case(group, name)
    bitmap = (
        random.Random(name).getrandbits(320) | 1 | -1 << len(points) & 2**320 - 1
    )  # stray bits at the end
    ones = OnesSum(scratch.memory, group, 128, scratch.device.multiprocessors)
    stored_points, stored_bits = (
        scratch.put(encoded(group, points)),
        scratch.put(bitmap.to_bytes(40, "little")),
    )
    for first in range(0, len(points), 128):
        addresses = (stored_points + first * group.affine_bytes, stored_bits + first // 8)
        ones.add(scratch.stream, *addresses, min(128, len(points) - first), fresh=first == 0)
    ones.reduce(scratch.stream)
    bits = [bitmap >> index & 1 for index in range(len(points))]
    assert total(scratch, group, ones.result(scratch.stream)) == library_sum(group, points, bits)


@groups
@pytest.mark.parametrize("count", [1, 31, 32, 20_003])
@on_the_host
def test_packing_keeps_exactly_the_picked_points(scratch, group, count):
    rng, size = random.Random(count), group.affine_bytes
    points, bitmap = [rng.randbytes(size) for _ in range(count)], rng.getrandbits(count) | 7 << count
    packed, found = on_host(scratch, bytes(count * size)), ctypes.c_uint64(9)
    sources = (
        on_host(scratch, b"".join(points)),
        size,
        on_host(scratch, bitmap.to_bytes(count // 8 + 4, "little")),
    )
    scratch.device.host.call("pack_points", packed, ctypes.addressof(found), *sources, count, 3)
    kept = [ctypes.string_at(packed + index * size, size) for index in range(found.value)]
    assert sorted(kept) == sorted(point for index, point in enumerate(points) if bitmap >> index & 1)


@groups
def test_generator_multiples_match_the_library(scratch, group):
    scalars = [*EDGE_SCALARS, 0, 7**90 % R]
    size = group.affine_bytes
    points = scratch.memory.on_device(len(scalars) * size)
    GeneratorTable(scratch.memory, scratch.stream, group, 8).multiply(
        points, scratch.put(plain(scalars)), len(scalars)
    )
    expected = encoded(group, [group.library() * Scalar(scalar) for scalar in scalars])
    assert scratch.stream.read(points, len(scalars) * size) == expected


@pytest.mark.parametrize("log_points", range(29))
def test_windows_cover_a_scalar_with_even_widths(log_points):
    widths = Windows.best_for(1 << log_points).widths
    assert sum(widths) == 256
    assert 4 <= widths[-1] <= widths[0] <= min(widths[-1] + 1, 24)
