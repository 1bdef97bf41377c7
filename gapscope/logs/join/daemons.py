"""Tell apart the daemons whose lines share a file, by the names that prefixes and labels give them.

Two names need not be two daemons: a restart changes the PID, and a label may name a stream or a thread.
They are two if one starts while the other works on, or if they print the same kinds of line over the same
time with offsets or jobs of their own.
"""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.logs.join.repeats import fingerprints
from gapscope.logs.join.segment import OVERLAP_SECONDS, Numbers, Segment, Seqs, numbers
from gapscope.logs.parse.grammar import CLOCKS, kinds, start_kinds
from gapscope.logs.parse.writers import Writers

_MIN_LINES = 5
_MIN_STEPS = 20
_JITTER_MS = 100
# More names at one time than this are not daemons.
_MAX_DAEMONS = 64
_SAMPLE_SLOTS = 40_000
_MAX_DOUBTFUL = 60

_Offsets = tuple[Seqs, Numbers]


class DaemonLines(NamedTuple):
    name: str
    segments: list[Segment]


@dataclass
class _Sample:
    lines: Segment

    @cached_property
    def marks(self) -> dict[str, set[int]]:
        """Of the lines with each clock."""
        found = fingerprints(self.lines)
        return {clock: set(found.marks[found.have(clock)].tolist()) for clock in CLOCKS}

    @cached_property
    def steps(self) -> set[object]:
        return {
            (name, *step)
            for name, table in self.lines.tables.items()
            if "job_id" in table and "partition" in table
            for step in zip(table["job_id"], table["partition"], strict=True)
        }


@dataclass(eq=False)
class _Writer:
    """One name in one file."""

    name: str
    code: int
    file: Segment
    codes: np.ndarray
    all_offsets: _Offsets  # the file's
    kinds: set[str] = field(default_factory=set)
    lines: int = 0
    start_slot: int | None = None  # of its first start-up line
    slots: tuple[int, int] = (2**32, 0)
    times_us: tuple[int, int] = (2**63, 0)
    _samples: dict[int, _Sample] = field(default_factory=dict)

    def sample_from(self, slot: int) -> _Sample:
        """From a little earlier, so that one sample serves all the writers that begin near each other."""
        slot -= slot % (_SAMPLE_SLOTS // 10)
        if slot not in self._samples:
            self._samples[slot] = _Sample(self.lines_from(slot))
        return self._samples[slot]

    def lines_from(self, slot: int) -> Segment:
        """A sample of its lines."""
        tables = {}
        for name in self.kinds:
            table = self.file.tables[name]
            first, end = np.searchsorted(table["slot"].to_numpy(), [slot, slot + _SAMPLE_SLOTS])
            near = table.slice(first, end - first)
            tables[name] = near.filter(self.codes[near["slot"].to_numpy() // 2] == self.code)
        return Segment({name: table for name, table in tables.items() if table.height})

    @cached_property
    def offsets(self) -> _Offsets:
        slots, offsets = self.all_offsets
        is_own = self.codes[slots // 2] == self.code
        return slots[is_own], offsets[is_own]

    def offsets_from(self, slot: int) -> _Offsets:
        slots, offsets = self.offsets
        sample = slice(*slots.searchsorted(np.array([slot, slot + _SAMPLE_SLOTS], np.uint32)))
        return slots[sample], offsets[sample]

    @cached_property
    def work(self) -> frozenset[object]:
        """What it has in common with the same daemon's other stream."""
        lines = self.lines_from(self.slots[0])
        return lines.twin_keys | lines.jobs


def by_daemon(files: list[Segment], writers: list[Writers]) -> list[DaemonLines]:
    """Each file's lines, divided among the daemons. The name is empty if there is just one."""
    codes = [each.of_lines() for each in writers]
    found = [
        [] if own is None else _writers_in(file, own, each.names)
        for file, each, own in zip(files, writers, codes, strict=True)
    ]
    files = [_without_strangers_panics(file, own) for file, own in zip(files, found, strict=True)]
    rivals = _rivals([pair for own in found for pair in _side_by_side(own)])
    if not rivals:
        return [DaemonLines("", files)]
    groups = _grouped([writer for own in found for writer in own], rivals)
    daemons = [DaemonLines(name, []) for name in _short_names([group[0].name for group in groups])]
    for file, each, own in zip(files, writers, codes, strict=True):
        number_of = np.array([_likest(name, groups) for name in each.names])
        if own is None:
            daemons[number_of[each.commonest]].segments.append(file)
            continue
        owners = {name: number_of[own[table["slot"].to_numpy() // 2]] for name, table in file.tables.items()}
        for number, daemon in enumerate(daemons):
            tables = {name: table.filter(owners[name] == number) for name, table in file.tables.items()}
            if tables := {name: table for name, table in tables.items() if table.height}:
                daemon.segments.append(replace(file, tables=tables))
    return [daemon for daemon in daemons if daemon.segments]


def _without_strangers_panics(file: Segment, provers: list[_Writer]) -> Segment:
    """A panic names no program, so only its prefix can show that it is another's."""
    unsigned = [table["seq", "slot"] for name, table in file.tables.items() if kinds()[name].is_anyones]
    if not unsigned or not any(writer.lines >= _MIN_LINES for writer in provers):
        return file
    panics = pl.concat(unsigned, how="vertical_relaxed")
    is_own = np.isin(provers[0].codes[panics["slot"].to_numpy() // 2], [writer.code for writer in provers])
    return file.without(panics["seq"].to_numpy()[~is_own])


def _writers_in(file: Segment, codes: np.ndarray, names: list[str]) -> list[_Writer]:
    found, offsets = dict[int, _Writer](), file.readings("offset_ms")
    for name, table in file.tables.items():
        if not kinds()[name].grammar.prover:
            continue
        slots = table["slot"].to_numpy()
        own, firsts, counts = np.unique(codes[slots // 2], return_index=True, return_counts=True)
        lasts = len(slots) - 1 - np.unique(codes[slots[::-1] // 2], return_index=True)[1]
        times_us = numbers(table["time"]) if "time" in table else None
        for code, first, last, count in zip(own.tolist(), firsts, lasts, counts.tolist(), strict=True):
            writer = found.setdefault(code, _Writer(names[code], code, file, codes, offsets))
            writer.kinds.add(name)
            writer.lines += count
            if name in start_kinds():
                writer.start_slot = min(int(slots[first]), writer.start_slot or 2**32)
            writer.slots = _widened(writer.slots, slots[[first, last]].tolist())
            if times_us is not None:
                writer.times_us = _widened(writer.times_us, times_us[[first, last]].tolist())
    return sorted(
        (writer for writer in found.values() if writer.lines >= _MIN_LINES or writer.start_slot),
        key=lambda each: each.slots,
    )


def _widened(span: tuple[int, int], values: list[int]) -> tuple[int, int]:
    return min(span[0], *values), max(span[1], *values)


def _side_by_side(writers: list[_Writer]) -> list[tuple[_Writer, _Writer]]:
    """Pairs whose lines are interleaved, or cover the same time in blocks, as from `kubectl logs -l`."""
    pairs, live = list[tuple[_Writer, _Writer]](), list[_Writer]()
    for writer in writers:
        live = [other for other in live if other.slots[1] > writer.slots[0]]
        if len(live) > _MAX_DAEMONS:
            return []
        pairs += [(other, writer) for other in live]
        live.append(writer)
    for a, b in combinations(writers, 2) if len(writers) <= _MAX_DAEMONS else ():
        shared_us = min(a.times_us[1], b.times_us[1]) - max(a.times_us[0], b.times_us[0])
        if a.slots[1] < b.slots[0] and shared_us > OVERLAP_SECONDS * 1e6 and not _carries_on(a, b):
            pairs.append((a, b))
    return pairs


def _carries_on(a: _Writer, b: _Writer) -> bool:
    return b.lines_from(b.slots[0]).carries_on(a.lines_from(max(a.slots[1] - _SAMPLE_SLOTS + 1, 0)))


def _rivals(pairs: list[tuple[_Writer, _Writer]]) -> set[frozenset[str]]:
    """The pairs of names that are two daemons. In each pair given, the first begins first."""
    found, doubtful = set[frozenset[str]](), []
    for a, b in pairs:
        is_full = bool(a.kinds & b.kinds) and min(a.lines, b.lines) >= _MIN_LINES
        ours, theirs = (each.offsets_from(b.slots[0]) for each in (a, b))
        may_be_copies = _shared(set(ours[1].tolist()), set(theirs[1].tolist())) > 0.5
        if not may_be_copies and (_starts_during(a, b) or (is_full and _disagree(ours, theirs))):
            found.add(frozenset((a.name, b.name)))
        elif is_full:
            doubtful.append((a, b))
    return found | {frozenset((a.name, b.name)) for a, b in doubtful[:_MAX_DOUBTFUL] if _work_apart(a, b)}


def _starts_during(a: _Writer, b: _Writer) -> bool:
    """Whether a's offsets carry on past b's start, which they would not past its own restart."""
    slots, offsets = a.offsets
    after = int(slots.searchsorted(np.uint32(b.slots[0])))
    return b.start_slot == b.slots[0] and 0 < after < len(slots) and offsets[after] >= offsets[after - 1] > 0


def _disagree(ours: _Offsets, theirs: _Offsets) -> bool:
    offsets = np.concatenate((ours[1], theirs[1]))[np.argsort(np.concatenate((ours[0], theirs[0])))]
    return bool(np.count_nonzero(np.diff(offsets) < -_JITTER_MS) >= max(3, len(offsets) / 20))


def _work_apart(a: _Writer, b: _Writer) -> bool:
    """Daemons that started together have like offsets. One daemon's threads share jobs, but not steps."""
    is_interleaved = b.slots[0] < a.slots[1]
    ours, theirs = a.sample_from((b if is_interleaved else a).slots[0]), b.sample_from(b.slots[0])
    if not ours.lines.tables:
        return True
    clock = "time" if ours.lines.times and theirs.lines.times else "offset_ms"
    if _shared(ours.marks[clock], theirs.marks[clock]) > 0.5:  # the same lines, as from a syslog loop
        return False
    if not is_interleaved or (b.start_slot == b.slots[0] and a.kinds & b.kinds & set(start_kinds())):
        return True
    if min(len(ours.steps), len(theirs.steps)) < _MIN_STEPS:
        has_jobs = ours.lines.jobs or theirs.lines.jobs
        return not has_jobs and min(ours.lines.count, theirs.lines.count) >= _MIN_STEPS
    return _shared(ours.lines.jobs, theirs.lines.jobs) <= 0.5 or _shared(ours.steps, theirs.steps) > 0.2


def _shared(a: Set[object], b: Set[object]) -> float:
    return len(a & b) / max(min(len(a), len(b)), 1)


def _grouped(writers: list[_Writer], rivals: set[frozenset[str]]) -> list[list[_Writer]]:
    """A name joins the likest daemon that has no rival of it. Those with times found the daemons."""
    groups, seen = list[list[_Writer]](), set[str]()
    for writer in sorted(writers, key=lambda each: not each.times_us[1]):
        if writer.name in seen:
            continue
        seen.add(writer.name)
        free = [
            group
            for group in groups
            if not any(frozenset((writer.name, other.name)) in rivals for other in group)
        ]
        if len(free) > 1:
            free.sort(key=lambda group: (-len(writer.work & group[-1].work), -_likeness(writer.name, group)))
        if free:
            free[0].append(writer)
        else:
            groups.append([writer])
    return sorted(groups, key=lambda group: (len(group[0].name), group[0].name))


def _likest(name: str, groups: list[list[_Writer]]) -> int:
    own = (number for number, group in enumerate(groups) if any(writer.name == name for writer in group))
    if (number := next(own, None)) is not None:
        return number
    return max(range(len(groups)), key=lambda number: _likeness(name, groups[number]))


def _likeness(name: str, group: list[_Writer]) -> float:
    return SequenceMatcher(None, name, group[-1].name).ratio()


def _short_names(names: list[str]) -> list[str]:
    """Without the words that all have."""
    common = set.intersection(*(set(name.split()) for name in names))
    return [
        " ".join(word for word in name.split() if word not in common) or name or "no name" for name in names
    ]
