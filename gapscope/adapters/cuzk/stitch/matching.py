"""One-to-one matching of anonymous lines to the calls that could have printed them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapscope.util.arrays import Floats, Indices, Mask, first_known, invert

Misfit = Callable[[Indices, Indices], Floats]  # (owners, lines) -> ms by which the evidence disagrees

_MAX_CANDIDATES = 512  # lines per owner; bounds the work for a call that never ends
_PAIRS_PER_PASS = 100_000
_HOPELESS_MS = 100  # a line this much worse than an owner's best is no candidate
_DOUBT_MISFIT_MS = 25
_DOUBT_COST_MARGIN = 0.5
_SAME_VALUE_MS = 3  # mixing up lines this alike changes nothing
_MAX_COST, _UNMATCHED_COST, _FORBIDDEN_COST = 12.0, 14.0, 1e3
_NEAR_COST = 4  # an owner may give way to another for a line that costs it this much more
_BLOCK, _LOOKAHEAD = 96, 48


@dataclass(frozen=True)
class Owners:
    """Each owner's line stands between two places in the log."""

    after_seq: Floats
    before_seq: Floats
    order_seq: Floats  # among equally good matches, owners get lines in this order


class Match(NamedTuple):
    line: Indices  # per owner
    doubtful: Mask
    is_tied: Mask  # another line would fit as well, though its value may be the same


def match_lines(owners: Owners, line_seq: Floats, line_values: Floats, misfit: Misfit) -> Match:
    """The assignment with the least total misfit. Doubtful: a poor fit, or a swap would fit as well."""
    count = len(owners.after_seq)
    by_order = np.argsort(owners.order_seq, kind="stable")
    rank, line, misfit_ms = _candidates(owners, by_order, line_seq, misfit)
    if not len(rank):
        return Match(np.full(count, -1), np.zeros(count, dtype=bool), np.zeros(count, dtype=bool))
    # The logarithm lets one absurd line fit badly without dragging its neighbours out of place.
    cost = np.minimum(np.log2(1 + misfit_ms), _MAX_COST)
    distance = np.abs(line_seq[line] - owners.order_seq[by_order][rank])
    distance[~np.isfinite(distance)] = 0
    in_order = 0.05 * (distance / max(distance.max(), 1)) ** 2  # convex, so that crossing costs more
    chosen = _assign(rank, line, cost + in_order, count, len(line_seq))

    doubtful, is_tied = _swappable(rank, line, cost, chosen, line_values)
    doubtful[rank[(chosen[rank] == line) & (misfit_ms > _DOUBT_MISFIT_MS)]] = True
    back = invert(by_order, count)
    return Match(chosen[back], doubtful[back], is_tied[back])


def _candidates(
    owners: Owners, by_order: Indices, line_seq: Floats, misfit: Misfit
) -> tuple[Indices, Indices, Floats]:
    """Plausible pairs as (owner's rank, line, misfit), sorted by the first two."""
    first = np.searchsorted(line_seq, first_known(owners.after_seq, -1)[by_order], side="right")
    end = np.searchsorted(line_seq, first_known(owners.before_seq, -1)[by_order])
    counts = np.clip(end - first, 0, _MAX_CANDIDATES)
    ranks = np.flatnonzero(counts)
    passes = np.flatnonzero(np.diff(np.cumsum(counts[ranks]) // _PAIRS_PER_PASS)) + 1
    found = []
    for some in np.split(ranks, passes):
        sizes = counts[some]
        offsets = np.cumsum(sizes) - sizes
        rank = np.repeat(some, sizes)
        line = np.arange(len(rank)) + np.repeat(first[some] - offsets, sizes)
        misfit_ms = misfit(by_order[rank], line)
        keep = misfit_ms <= np.repeat(np.minimum.reduceat(misfit_ms, offsets), sizes) + _HOPELESS_MS
        found.append((rank[keep], line[keep], misfit_ms[keep]))
    rank, line, misfit_ms = (np.concatenate(column) for column in zip(*found, strict=True))
    return rank, line, misfit_ms


def _assign(rank: Indices, line: Indices, cost: Floats, count: int, line_count: int) -> Indices:
    """Give every owner its best line. Where two want the same one, settle that corner exactly."""
    firsts = np.flatnonzero(np.diff(rank, prepend=-1))
    regret = cost - np.repeat(np.minimum.reduceat(cost, firsts), np.diff(firsts, append=len(cost)))
    chosen = np.full(count, -1)
    chosen[rank[regret == 0]] = line[regret == 0]
    contested = (np.bincount(chosen + 1)[chosen + 1] > 1) & (chosen >= 0)
    if not contested.any():
        return chosen

    from scipy.sparse import coo_array, csgraph  # slow to import, and most logs never need it

    near = regret < _NEAR_COST
    links = coo_array(
        (np.ones(near.sum()), (rank[near], count + line[near])), shape=(count + line_count,) * 2
    )
    component = csgraph.connected_components(links, directed=False)[1][:count]
    involved = np.isin(component, component[contested])
    taken = np.zeros(line_count + 1, dtype=bool)
    taken[chosen[~involved]] = True
    pairs = involved[rank]
    renumbered = (np.cumsum(involved) - 1)[rank[pairs]]
    chosen[involved] = _solve_in_blocks(renumbered, line[pairs], cost[pairs], taken)
    return chosen


def _solve_in_blocks(rank: Indices, line: Indices, cost: Floats, taken: Mask) -> Indices:
    """Only owners close in order compete, so each block is solved with a look at the next, then fixed."""
    from scipy.optimize import linear_sum_assignment

    count = int(rank[-1]) + 1
    pair_bounds = np.searchsorted(rank, np.arange(count + 1))
    chosen = np.full(count, -1)
    for start in range(0, count, _BLOCK):
        stop = min(start + _BLOCK + _LOOKAHEAD, count)
        pairs = np.arange(pair_bounds[start], pair_bounds[stop])
        pairs = pairs[~taken[line[pairs]]]
        lines, column = np.unique(line[pairs], return_inverse=True)
        costs = np.full((stop - start, len(lines) + stop - start), _FORBIDDEN_COST)
        np.fill_diagonal(costs[:, len(lines) :], _UNMATCHED_COST)
        costs[rank[pairs] - start, column] = cost[pairs]
        solved = np.append(lines, -1)[np.minimum(linear_sum_assignment(costs)[1], len(lines))][:_BLOCK]
        chosen[start : start + _BLOCK] = solved
        taken[solved] = True
    return chosen


def _swappable(rank: Indices, line: Indices, cost: Floats, chosen: Indices, values: Floats) -> list[Mask]:
    """Owners that could trade their line at no real cost: for one of another value, and for any."""
    paid = np.zeros(len(chosen))
    mine = chosen[rank] == line
    paid[rank[mine]] = cost[mine]
    other = np.flatnonzero(~mine & (chosen[rank] >= 0) & (cost < paid[rank] + _DOUBT_COST_MARGIN))
    owner, wanted = rank[other], line[other]
    rival = invert(chosen, len(values))[wanted]
    pair_keys, reverse_keys = rank * len(values) + line, rival * len(values) + chosen[owner]
    reverse = np.minimum(np.searchsorted(pair_keys, reverse_keys), len(rank) - 1)
    rival_extra = np.where(pair_keys[reverse] == reverse_keys, cost[reverse] - paid[rival], np.inf)
    extra = cost[other] - paid[owner] + np.where(rival < 0, 0, rival_extra)
    is_free = extra < _DOUBT_COST_MARGIN
    masks = []
    for trade in (is_free & ~(abs(values[wanted] - values[chosen[owner]]) <= _SAME_VALUE_MS), is_free):
        masks.append(mask := np.zeros(len(chosen), dtype=bool))
        mask[owner[trade]] = True
        mask[rival[trade & (rival >= 0)]] = True
    # Three may trade in a ring, so an owner that fits the line of a tied one is no surer than that one.
    masks[1][owner[(rival >= 0) & masks[1][rival]]] = True
    return masks
