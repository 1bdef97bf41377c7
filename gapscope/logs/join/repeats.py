"""Drop the lines that a shipper, a syslog loop, `cat` or a rotation put into a log more than once.

Only a line with a clock can be known for the same line twice. A line without one, of which many are
honestly alike, is a repeat if it stands beside repeats as its original stands beside theirs.

    A x B y | A x B y | C        a stretch again: x and y lie as far from their originals as A and B do
    A A x x x x B B              everything twice: half of the x stay
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gapscope.logs.join.segment import INVERSION_MS, Segment, Seqs
from gapscope.logs.parse.grammar import CLOCKS, LAYOUT, NUMBER_COLUMNS, kinds
from gapscope.logs.read.blocks import Indexes
from gapscope.util.arrays import Mask

Marks = NDArray[np.uint64]

# So many different lines, each printed equally often, are no accident even without a clock.
_MIN_UNCLOCKED_LINES = 10


class Fingerprints(NamedTuple):
    """Of all the events, in order. Lines that say the same have the same mark, in any file."""

    seqs: Seqs
    marks: Marks
    kind_numbers: NDArray[np.uint16]

    def at(self, rows: Indexes) -> "Fingerprints":
        return Fingerprints(self.seqs[rows], self.marks[rows], self.kind_numbers[rows])

    def are(self, names: list[str]) -> Mask:
        return np.array([name in names for name in kinds()])[self.kind_numbers]

    def have(self, *columns: str) -> Mask:
        return self.are([name for name, kind in kinds().items() if kind.fields.keys() & columns])


def fingerprints(segment: Segment) -> Fingerprints:
    found = []
    for name, table in segment.tables.items():
        number = list(kinds()).index(name)
        marks = np.full(table.height, number + 1, np.uint64)
        for place, column in enumerate(NUMBER_COLUMNS[: table.width]):
            if column in table:  # A file may lack a column that would be all null.
                values = table[column].cast(pl.Float64)
                marks += values.hash(place).to_numpy() * values.is_not_null().to_numpy()
        for column, dtype in {**kinds()[name].columns, LAYOUT: pl.String()}.items():
            marks *= np.uint64(0x9E3779B97F4A7C15)
            if column in table:
                values = table[column].cast(dtype)  # a fraction in one file must not change a mark
                hashes = values.to_frame().hash_rows().to_numpy()  # a quarter of `hash`'s fixed cost
                marks += hashes * values.is_not_null().to_numpy() if values.has_nulls() else hashes
        found.append((table["seq"].to_numpy(), marks, np.full(table.height, number, np.uint16)))
    lines = Fingerprints(*map(np.concatenate, zip(*found, strict=True)))
    return lines.at(np.argsort(lines.seqs, kind="stable"))


def without_repeats(segment: Segment) -> Segment:
    if not any(clock in table for table in segment.tables.values() for clock in CLOCKS):
        return _without_unclocked_repeats(segment)
    if not any(kinds()[name].is_timing and _has_duplicates(table) for name, table in segment.tables.items()):
        return segment
    lines = fingerprints(segment)
    is_clocked = lines.have(*CLOCKS)
    clocked = np.flatnonzero(is_clocked)
    originals = _originals(segment, lines.at(clocked))
    shifts = np.zeros(len(is_clocked), np.intp)  # from each repeat back to its original
    shifts[clocked] = np.where(originals < 0, 0, clocked - clocked[originals])
    if not shifts[lines.are([name for name, kind in kinds().items() if kind.is_timing])].any():
        return segment
    _extend(shifts, lines.marks, is_clocked)
    return segment.without(lines.seqs[(shifts > 0) | _among_multiples(lines, shifts, is_clocked)])


def without_overlaps(ordered: Sequence[Segment]) -> list[Segment]:
    """Where a segment begins by repeating the end of the one before, keep those lines once."""
    kept = list(ordered[:1])
    for segment in ordered[1:]:
        shared = repeat_of(kept[-1], segment) if _may_overlap(kept[-1], segment) else None
        if shared is None:
            kept.append(segment)
        elif shared[1]:
            kept[-1:] = [kept[-1].between(0, shared[0]), segment]
    return [segment for segment in kept if segment.tables]


def _may_overlap(a: Segment, b: Segment) -> bool:
    if a.times and b.times and (b.times[0] - a.times[1]).total_seconds() <= 0:
        return True
    return bool(
        a.offsets and b.offsets and b.offsets[0] <= a.offsets[1] + INVERSION_MS and b.first_job in a.jobs
    )


def repeat_of(a: Segment, b: Segment) -> tuple[int, bool] | None:
    """If b repeats a from some `seq` on: that `seq`, and whether b goes at least as far as a."""
    ours, theirs = fingerprints(a), fingerprints(b)
    # Only a line with a clock is the same line twice rather than a like one.
    has_clock = theirs.have(*CLOCKS)
    if not has_clock.any():
        return None
    anchor = int(has_clock.argmax())
    for place in np.flatnonzero(ours.marks == theirs.marks[anchor])[:8].tolist():
        lead = min(place, anchor)
        ours_on, theirs_on = ours.marks[place - lead :], theirs.marks[anchor - lead :]
        # The last line of a copy taken while the daemon wrote may be cut short.
        count = min(len(ours_on), len(theirs_on)) - 1
        if np.array_equal(ours_on[:count], theirs_on[:count]):
            return int(ours.seqs[place - lead]), len(theirs_on) >= len(ours_on)
    return None


def _has_duplicates(table: pl.DataFrame) -> bool:
    clock = next((table[name].to_numpy() for name in CLOCKS if name in table), None)
    if clock is None or (clock[1:] > clock[:-1]).all():
        return False
    hashes = np.sort(table.drop("seq", "slot", "source", strict=False).hash_rows().to_numpy())
    return bool((hashes[1:] == hashes[:-1]).any())


def _without_unclocked_repeats(segment: Segment) -> Segment:
    if segment.count < _MIN_UNCLOCKED_LINES:
        return segment
    lines = fingerprints(segment)
    firsts = np.flatnonzero(np.concatenate(([True], lines.marks[1:] != lines.marks[:-1])))
    counts = np.diff(firsts, append=len(lines.marks))
    times = np.gcd.reduce(counts[1:-1]) if len(counts) >= _MIN_UNCLOCKED_LINES else 1
    places = np.arange(len(lines.marks)) - firsts.repeat(counts)
    return segment.without(lines.seqs[places % times > 0])


def _originals(segment: Segment, lines: Fingerprints) -> Indexes:
    """For each clocked line, the one that it repeats, or -1. Another run may print a line afresh."""
    here, order = np.arange(len(lines.marks)), np.argsort(lines.marks, kind="stable")
    originals = np.full(len(here), -1)
    is_same = lines.marks[order[1:]] == lines.marks[order[:-1]]
    originals[order[1:][is_same]] = order[:-1][is_same]
    has_time = lines.have("time")
    is_start = lines.are([name for name, kind in kinds().items() if kind.starts_run])

    # Offsets recur after a new start, unless the times beside them do too.
    shifts = np.where(originals < 0, 0, here - originals)
    witnesses = np.where(is_start, 0, shifts)
    is_vouched = has_time.copy()
    for nearest in (_previous(has_time), _next(has_time)):
        is_vouched |= (nearest >= 0) & (witnesses[nearest] == shifts)
    originals[(originals < _previous(is_start & (originals < 0))) & ~is_vouched] = -1

    is_new = originals < 0
    is_first = is_start | (here == 0)  # of a run
    falls = []
    for clock, per_ms in CLOCKS.items():
        rows, values = np.flatnonzero(lines.have(clock)), segment.readings(clock)[1] // per_ms
        if not is_start.any():
            is_first[rows[(np.diff(values, prepend=np.inf) < -INVERSION_MS) | (values < INVERSION_MS)]] = True
        rows, values = rows[is_new[rows]], values[is_new[rows]]
        fell = np.flatnonzero(np.diff(values) < -INVERSION_MS)
        falls.append((rows[fell], rows[fell + 1]))
    begins_again = ~is_new & is_first[originals]

    # After a repeat the clocks carry on. If they fall back instead, this was a start with like lines.
    is_restart = np.zeros(len(here), bool)
    last_start, again = _previous(is_start & is_new), _next(begins_again)
    for before, after in falls:
        before, after = (each[last_start[after] <= before] for each in (before, after))
        firsts = again[before + 1]
        is_restart[np.where((firsts >= 0) & (firsts < after), firsts, after)] = True
    originals[originals < _previous(is_restart)] = -1

    # A whole run with nothing after it cannot be told from a restart under a fixed clock.
    is_timing, next_new = lines.are([name for name, kind in kinds().items() if kind.is_timing]), _next(is_new)
    for first in np.flatnonzero(begins_again[1:] & is_new[:-1]) + 1:
        end = next_new[first] if next_new[first] >= 0 else len(here)
        is_whole = lines.marks[end - 1] == lines.marks[first - 1] or not has_time[first:end].any()
        if is_whole and end > first + 1 and is_timing[first:end].any() and is_start[end : end + 1].all():
            originals[first:end] = -1
    return originals


def _extend(shifts: Indexes, marks: Marks, is_clocked: Mask) -> None:
    """Give a repeat's shift to the lines on either side of it, as far as they match at that distance."""
    here = np.arange(len(marks))
    for nearest in (_previous, _next):
        anchors = nearest(is_clocked)
        tried = np.where(anchors < 0, 0, shifts[anchors])
        fits = (tried > 0) & (tried <= here) & (marks == marks[np.maximum(here - tried, 0)])
        is_reached = nearest(is_clocked | ~fits) == anchors
        np.copyto(shifts, tried, where=fits & is_reached & (shifts == 0))
    # In `x A x | A x`, both later x match, but the stretch is repeated only once.
    firsts = np.flatnonzero(np.diff(shifts, prepend=-1))
    counts = np.diff(firsts, append=len(shifts))
    surplus = np.where(counts > shifts[firsts], counts % np.maximum(shifts[firsts], 1), 0)
    surplus[(shifts[firsts - 1] > 0) | (_next(is_clocked)[firsts] < firsts + surplus)] = 0
    shifts[here < (firsts + surplus).repeat(counts)] = 0


def _among_multiples(lines: Fingerprints, shifts: Indexes, is_clocked: Mask) -> Mask:
    """Unclocked repeats where every line comes several times, however the copies are interleaved."""
    is_anchor = lines.have("offset_ms")  # the same stream as the unclocked lines
    is_anchor = is_anchor if is_anchor.any() else is_clocked
    _, groups = np.unique(lines.marks[is_anchor], return_inverse=True)
    repeats = np.flatnonzero(shifts)
    is_paired = shifts > 0
    is_paired[repeats - shifts[repeats]] = True
    times = np.bincount(groups) // np.bincount(groups, shifts[is_anchor] == 0).astype(np.intp).clip(1)
    times = np.where(is_paired[is_anchor], times[groups], 1)
    loose = np.flatnonzero(~is_clocked & ~is_paired)
    after = np.searchsorted(np.flatnonzero(is_anchor), loose)
    before, after = (after - 1).clip(0), after.clip(max=len(times) - 1)
    frame = pl.DataFrame(
        {
            "row": loose,
            "mark": lines.marks[loose],
            "times": np.minimum(times[before], times[after]),
            "region": np.cumsum(times == 1)[before],
        }
    ).filter(pl.col("times") > 1)
    is_repeat = np.zeros(len(shifts), bool)
    is_repeat[
        frame.filter(pl.int_range(pl.len()).over("mark", "region") % pl.col("times") > 0)["row"].to_numpy()
    ] = True
    return is_repeat


def _previous(is_wanted: Mask) -> Indexes:
    """The nearest wanted row at or before each row, or -1."""
    return np.maximum.accumulate(np.where(is_wanted, np.arange(len(is_wanted)), -1))


def _next(is_wanted: Mask) -> Indexes:
    mirrored = _previous(is_wanted[::-1])[::-1]
    return np.where(mirrored < 0, -1, len(is_wanted) - 1 - mirrored)
