import ctypes
import random

import pytest
from py_arkworks_bls12381 import Scalar

from gapscope.prover.bls import FR_BYTES, G1, G2, R, plain
from gapscope.prover.keys import GeneratorTable
from gapscope.prover.msm import OnesSum, Pippenger, Windows, combine, host_msm_g2
from gapscope.prover.multiples import MAX_POINTS, Multiples

EDGE_SCALARS = [0, 1, 2, R - 1, R - 2, R // 2, 2**254, 2**254 - 1, *(2**bit for bit in range(1, 24))]
groups = pytest.mark.parametrize("group", [G1, G2], ids=["g1", "g2"])


def some_points(group, count):
    point, stride = (group.library() * Scalar(scalar) for scalar in (3**100, 5**100))
    return [point := point + stride for _ in range(count)]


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


def on_host(desk, data):
    address = desk.memory.on_host(max(len(data), 1), pinned=False)
    ctypes.memmove(address, data, len(data))
    return address


def total(desk, group, terms):
    return group.decode(combine(desk.device.host, group, terms))


@cases
@pytest.mark.parametrize("chunk", [300, 128])
def test_g1_msm_matches_the_library(desk, name, chunk):
    points, scalars = case(G1, name)
    msm = Pippenger(desk.memory, len(points), chunk)
    stored_points, stored_scalars = desk.put(encoded(G1, points)), desk.put(plain(scalars))
    for _ in range(2):  # the second sum must not see what the first left in the buckets
        for first in range(0, max(len(points), 1), chunk):
            addresses = (stored_points + first * G1.affine_bytes, stored_scalars + first * FR_BYTES)
            msm.add(desk.stream, *addresses, min(chunk, len(points) - first), fresh=first == 0)
    msm.reduce(desk.stream)
    assert total(desk, G1, msm.result(desk.stream)) == library_sum(G1, points, scalars)


@cases
def test_g1_msm_over_precomputed_multiples_matches_the_library(desk, name):
    points, scalars = case(G1, name)
    multiples = Multiples(desk.memory, len(points))
    multiples.load(desk.stream, on_host(desk, encoded(G1, points)))
    msm = Pippenger(desk.memory, len(points), len(points), share_buckets=True)
    for _ in range(2):
        msm.add(desk.stream, multiples.address, desk.put(plain(scalars)), len(points), fresh=True)
    msm.reduce(desk.stream)
    assert total(desk, G1, msm.result(desk.stream)) == library_sum(G1, points, scalars)


def test_every_multiple_has_an_index_that_fits_a_sorted_entry():
    assert Windows.best_for(MAX_POINTS, share_buckets=True).count * MAX_POINTS <= 2**31


def test_g1_msm_with_the_wide_windows_of_a_large_domain(desk):
    points, scalars = case(G1, "edge scalars")
    msm = Pippenger(desk.memory, 1 << 20, len(points))
    assert msm.windows.bucket_bits >= 15
    msm.add(desk.stream, desk.put(encoded(G1, points)), desk.put(plain(scalars)), len(points), fresh=True)
    msm.reduce(desk.stream)
    assert total(desk, G1, msm.result(desk.stream)) == library_sum(G1, points, scalars)


@cases
def test_host_g2_msm_matches_the_library(desk, name):
    check_host_g2_msm(desk, *case(G2, name))


def test_host_g2_msm_over_several_batches_of_inversions(desk):
    rng = random.Random(3)
    check_host_g2_msm(desk, some_points(G2, 400) * 10, [rng.randrange(R) for _ in range(4000)])


def check_host_g2_msm(desk, points, scalars):
    addresses = on_host(desk, encoded(G2, points)), on_host(desk, plain(scalars))
    terms = host_msm_g2(desk.device.host, *addresses, len(points), threads=2)
    assert total(desk, G2, terms) == library_sum(G2, points, scalars)


@groups
@pytest.mark.parametrize("name", ["random", "single", "repeated point", "cancelling", "infinity"])
def test_ones_sum_matches_the_library(desk, group, name):
    points, _ = case(group, name)
    bitmap = (
        random.Random(name).getrandbits(320) | 1 | -1 << len(points) & 2**320 - 1
    )  # stray bits at the end
    ones = OnesSum(desk.memory, group, 128, desk.device.multiprocessors)
    stored_points, stored_bits = desk.put(encoded(group, points)), desk.put(bitmap.to_bytes(40, "little"))
    for first in range(0, len(points), 128):
        addresses = (stored_points + first * group.affine_bytes, stored_bits + first // 8)
        ones.add(desk.stream, *addresses, min(128, len(points) - first), fresh=first == 0)
    ones.reduce(desk.stream)
    bits = [bitmap >> index & 1 for index in range(len(points))]
    assert total(desk, group, ones.result(desk.stream)) == library_sum(group, points, bits)


@groups
def test_generator_multiples_match_the_library(desk, group):
    scalars = [*EDGE_SCALARS, 0, 7**90 % R]
    size = group.affine_bytes
    points = desk.memory.on_device(len(scalars) * size)
    GeneratorTable(desk.memory, desk.stream, group, 8).multiply(
        points, desk.put(plain(scalars)), len(scalars)
    )
    expected = encoded(group, [group.library() * Scalar(scalar) for scalar in scalars])
    assert desk.stream.read(points, len(scalars) * size) == expected


@pytest.mark.parametrize("log_points", range(29))
def test_windows_cover_a_scalar_with_even_widths(log_points):
    widths = Windows.best_for(1 << log_points).widths
    assert sum(widths) == 256
    assert 4 <= widths[-1] <= widths[0] <= min(widths[-1] + 1, 24)
