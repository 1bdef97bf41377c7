"""What varies, and with what: the fields behind the spread in time under the lock, and their companions.

A field's share is its covariance with that time over the time's variance, so the shares of a total's parts
sum to one. A companion goes by the correlation of ranks, which one wild call cannot make.
"""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.model.variation import Swing, Variation
from gapscope.model.vocabulary import Vocabulary
from gapscope.util.arrays import Columns, Floats, Indices, floats, known
from gapscope.util.text import counted, duration, percent

_LEAST_CALLS = 12
_MOST_CALLS = 2000  # drawn at random; enough to tell a correlation to within 0.05
_LEAST_SPREAD_MS, _LEAST_SPREAD_SHARE = 5, 0.02  # between the percentiles; less is rounding, or no matter
_LEAST_SHARE = 0.1
_MOST_SWINGS = 3
_LEAST_CORRELATION = 0.4
_FALSE_ALARMS = 0.01  # of runs, over all the pairs that are tried
_LEAST_UNUSUAL = 4  # calls that differ from a column's commonest value; fewer can coincide
_CONDITIONS = {  # and how a field that rises with it, or falls, is said to go
    "pinned": ("longer where a/b/c are pinned", "longer where a/b/c are pageable"),
    "syntheses_running": ("longer with more syntheses running", "longer with fewer syntheses running"),
    "queue_depth": ("longer with more partitions queued", "longer with fewer partitions queued"),
}


def find_variation(analysis: Analysis) -> Variation | None:
    """None where the time under the lock is steady, or no field can be shown to move it."""
    words = analysis.vocabulary
    if words.lock_total is None or len(rows := _alike_calls(analysis)) < _LEAST_CALLS:
        return None
    calls, logged = analysis.calls[rows], analysis.logged[rows]
    held_ms = floats(logged, words.lock_total)
    if not known(held_ms).all():
        held_ms = floats(calls, "unlock_at_ms") - floats(calls, "lock_at_ms")
    low_ms, high_ms = np.quantile(held_ms, [0.05, 0.95]).tolist()
    if high_ms - low_ms < max(_LEAST_SPREAD_MS, _LEAST_SPREAD_SHARE * low_ms):
        return None
    # A wait for the lock is the last holder's time under it, and so no companion.
    timings = [name for name, phase in words.timings.items() if phase != "lock_wait"]
    locked = [name for name in words.part_of if words.lock_total in _totals(name, words.part_of)]
    columns = {name: floats(logged, name) for name in (*_CONDITIONS, *timings, *locked) if name in logged}
    for name, new in words.new_columns.items():
        columns[name] = analysis.new_values(name)[rows] * (new.ms_each or 1)
    if not (swings := rank_swings(held_ms, columns, words)):
        return None
    kind = calls["proof_kind"][0]
    sentence = (
        f"Time under the lock runs from {duration(low_ms)} to {duration(high_ms)} in nine tenths of "
        f"{counted(len(rows), f'{kind} call' if kind else 'call')}."
    )
    return Variation(kind, len(rows), low_ms, high_ms, swings, sentence)


def _alike_calls(analysis: Analysis) -> Indices:
    """Another circuit's calls, and a daemon's first, differ for reasons that are known."""
    calls = analysis.calls.select("proof_kind", "circuits", "cold", "is_timed", "lock_at_ms", "unlock_at_ms")
    step = -(-len(calls) // _MOST_CALLS)
    # An even step could keep to one partition or one worker.
    rows = np.flatnonzero(np.random.default_rng(0).random(len(calls)) * step < 1)
    calls = (
        calls[rows].with_columns(row=rows).filter("is_timed", pl.col("unlock_at_ms") > pl.col("lock_at_ms"))
    )
    if len(warm := calls.filter(~pl.col("cold").fill_null(False))) >= _LEAST_CALLS:
        calls = warm
    groups = calls.partition_by("proof_kind", "circuits")
    most = max(groups, key=lambda each: (each["unlock_at_ms"] - each["lock_at_ms"]).sum(), default=calls)
    return most["row"].to_numpy().astype(np.int64)


def rank_swings(held_ms: Floats, columns: Columns, words: Vocabulary) -> list[Swing]:
    """`columns` has the fields and the conditions of the same calls. Durations are in ms."""
    columns = {name: values for name, values in columns.items() if known(values).sum() >= _LEAST_CALLS}
    totals = {total for name in columns for total in _totals(name, words.part_of)}
    columns = {name: values for name, values in columns.items() if name not in totals}
    new_locked = {name for name, new in words.new_columns.items() if new.is_locked and new.ms_each}
    locked = [
        name for name in columns if name in new_locked or words.lock_total in _totals(name, words.part_of)
    ]
    shares = {name: _share(columns[name], held_ms) for name in locked}
    leaders = [
        name
        for name in sorted(shares, key=shares.__getitem__, reverse=True)
        if shares[name] >= _LEAST_SHARE and _correlation(columns[name], held_ms, len(locked))
    ][:_MOST_SWINGS]
    swings, inner = [], {name for name in new_locked if not words.new_columns[name].is_phase}
    for name in leaders:
        # A new timer may lie in any known phase, or span it, so neither may be the other's companion.
        kin = set(locked) if name in inner else inner | {name}
        if phase := words.timings.get(name):  # Its other fields only take over its time.
            kin |= {other for other, own in words.timings.items() if own == phase}
        others = [other for other in columns if other not in kin]
        found = {
            other: strength
            for other in others
            if (strength := _correlation(columns[name], columns[other], len(others) * len(leaders)))
        }
        companion = max(found, key=lambda other: abs(found[other]), default=None)
        swings.append(_swing(name, shares[name], columns[name], companion, found.get(companion or "")))
    return swings


def _swing(
    name: str, share: float, values_ms: Floats, companion: str | None, strength: float | None
) -> Swing:
    low_ms, high_ms = np.nanquantile(values_ms, [0.05, 0.95]).tolist()
    amount = percent(share) if share <= 1 else "all"  # more, where another field makes up for some of it
    sentence = f"{name} makes {amount} of the spread, from {duration(low_ms)} to {duration(high_ms)}."
    if companion and strength:
        ways = _CONDITIONS.get(companion) or [
            f"longer where {companion} is {way}" for way in ("higher", "lower")
        ]
        sentence += f" It is {ways[strength < 0]} (rank correlation {strength:+.2f})."
    return Swing(name, share, low_ms, high_ms, companion, strength, sentence)


def _totals(name: str, part_of: Mapping[str, str]) -> list[str]:
    return [part_of[name], *_totals(part_of[name], part_of)] if name in part_of else []


def _share(values_ms: Floats, held_ms: Floats) -> float:
    values_ms, held_ms = values_ms[known(values_ms)], held_ms[known(values_ms)]
    return float(np.cov(values_ms, held_ms)[0, 1] / held_ms.var(ddof=1)) if held_ms.var() else 0.0


def _correlation(a: Floats, b: Floats, tries: int) -> float | None:
    """Of their ranks. None where it is weak, or where chance could give as much in that many tries."""
    both = known(a) & known(b)
    if both.sum() < _LEAST_CALLS:
        return None
    ranks = []
    for values in (a[both], b[both]):
        _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(values) - counts.max() < _LEAST_UNUSUAL:
            return None
        centred = (np.cumsum(counts) - counts / 2)[which] - len(values) / 2
        ranks.append(centred / np.linalg.norm(centred))
    strength = float(ranks[0] @ ranks[1])
    # Neighbouring calls are alike, so two columns that drift, or alternate, hold fewer independent values.
    memory = float(np.clip((ranks[0][1:] @ ranks[0][:-1]) * (ranks[1][1:] @ ranks[1][:-1]), 0, 0.99))
    independent = both.sum() * (1 - memory) / (1 + memory)
    least_z = NormalDist().inv_cdf(1 - _FALSE_ALARMS / tries / 2)
    z = np.arctanh(min(abs(strength), 0.999)) * np.sqrt(max(independent - 3, 0) / 1.06)  # Fisher's, for ranks
    return strength if abs(strength) >= _LEAST_CORRELATION and z >= least_z else None
