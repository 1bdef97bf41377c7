"""Put rotated files in order by what they hold."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import permutations

import numpy as np
import polars as pl

from gapscope.logs.join.segment import INVERSION_MS, Segment

_MIN_STEPS = 10


def forwards(segment: Segment) -> Segment:
    """Turn a log round if it has its newest line first, as from `journalctl -r`."""
    clock, edges = ("offset_ms", segment.offsets) if segment.offsets else ("time", segment.times)
    if not edges or edges[0] <= edges[1]:  # type: ignore[operator]
        return segment
    steps = np.diff(segment.readings(clock)[1])
    if (steps < 0).sum() < _MIN_STEPS * max((steps > 0).sum(), 1):
        return segment
    turned = (segment.end - 1 - pl.col("seq")).cast(pl.UInt32).alias("seq")
    tables = {name: table.reverse().with_columns(turned) for name, table in segment.tables.items()}
    return replace(segment, tables=tables)


def in_order(segments: Sequence[Segment]) -> list[Segment]:
    """By time where they have one, else by whose offsets carry on from whose, else as given."""
    after, before = dict[Segment, Segment](), dict[Segment, Segment]()

    def chain_from(first: Segment) -> list[Segment]:
        chain = [first]
        while chain[-1] in after:
            chain.append(after[chain[-1]])
        return chain

    pairs = [(a, b) for a, b in permutations(segments, 2) if not (a.times and b.times) or b.carries_on(a)]
    links = [(distance, a, b) for a, b in pairs if (distance := _distance(a, b))]
    for _, a, b in sorted(links, key=lambda link: link[0]):
        if a not in after and b not in before and chain_from(b)[-1] is not a:
            after[a], before[b] = b, a
    chains = [chain_from(first) for first in segments if first not in before]
    # One without a time of its own stays beside its neighbour in the chain.
    keyed = []
    for chain in chains:
        time = next((segment.times[0] for segment in chain if segment.times), datetime.max)
        for segment in chain:
            is_stepped = segment in before and segment.carries_on(before[segment])  # if its time is earlier
            if segment.times and not (is_stepped and segment.times[0] < time):
                time = segment.times[0]
            keyed.append((time, segment))
    return [segment for _, segment in sorted(keyed, key=lambda pair: pair[0])]


def _distance(a: Segment, b: Segment) -> tuple[bool, int] | None:
    """How far b is from carrying on where a ends; None if it cannot."""
    if not a.offsets or not b.offsets or b.begins_a_run:
        return None
    gap_ms, shares_a_job = b.offsets[0] - a.offsets[1], b.first_job in a.jobs
    # Offsets alone could be of two different runs, so they do not overrule the files' names.
    if not shares_a_job and a.name_rank and b.name_rank and a.name_rank > b.name_rank:
        return None
    if b.offsets < a.offsets and b.offsets[0] <= a.offsets[0] <= a.offsets[1]:
        return None
    if gap_ms < -INVERSION_MS and not (shares_a_job and b.offsets[0] >= a.offsets[0]):
        return None
    return not shares_a_job, abs(gap_ms)
