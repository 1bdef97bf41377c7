import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gapscope.adapters.cuzk.stitch.matching import Owners, match_lines


def match(misfit_ms, values=None):
    misfit_ms = np.array(misfit_ms, dtype=float)
    owners, lines = misfit_ms.shape
    everywhere = Owners(np.full(owners, -1.0), np.full(owners, np.inf), np.arange(owners, dtype=float))
    values = np.arange(lines) * 100.0 if values is None else np.array(values, dtype=float)
    return match_lines(everywhere, np.arange(lines, dtype=float), values, lambda o, n: misfit_ms[o, n])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.integers(0, 90), min_size=4, max_size=4), min_size=4, max_size=4))
def test_the_match_is_as_good_as_the_best_permutation(misfit_ms):
    cost = np.log2(1 + np.array(misfit_ms))
    best = min(cost[range(4), order].sum() for order in itertools.permutations(range(4)))
    assert cost[range(4), match(misfit_ms).line].sum() <= best + 0.2


def test_a_tie_goes_in_order_and_is_doubtful_unless_the_lines_agree():
    tie = match([[0, 0], [0, 0]])
    assert (tie.line.tolist(), tie.doubtful.tolist()) == ([0, 1], [True, True])
    assert not match([[0, 0], [0, 0]], values=[400, 401]).doubtful.any()


def test_a_contest_that_runs_through_many_blocks():
    count = 500
    owners = Owners(np.arange(count) - 1.5, np.arange(count) + 0.5, np.arange(count) - 1.0)
    found = match_lines(owners, np.arange(count, dtype=float), np.zeros(count), lambda o, n: np.zeros(len(o)))
    assert len(set(found.line.tolist()) - {-1}) == np.count_nonzero(found.line >= 0) >= count - 1
