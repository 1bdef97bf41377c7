from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from gapscope.render.lanes import pack_rows


@settings(derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9)), min_size=1))
def test_rows_never_overlap_and_are_as_few_as_can_be(pairs):
    intervals = sorted((start, start + length) for start, length in pairs)
    rows = list(pack_rows(*zip(*intervals, strict=True)))
    for (first, row), (second, other) in combinations(zip(intervals, rows, strict=True), 2):
        assert row != other or first[1] <= second[0]
    assert max(rows) + 1 == max(sum(start <= at < end for start, end in intervals) for at in range(40))
