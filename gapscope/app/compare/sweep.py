"""Any number of runs: each against the first, and against the best."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from gapscope.app.compare.comparison import (
    NO_CLOCK,
    Comparison,
    Row,
    cause_rows,
    compare,
    field_rows,
    phase_rows,
)
from gapscope.app.compare.likeness import different_work
from gapscope.app.compare.side import Measure, Side, in_one_measure, side_effects
from gapscope.app.compare.statistics import confidence_among
from gapscope.app.compare.trouble import Trouble, faults, trouble_in
from gapscope.model.history import varied_settings

# tied: it cannot be told from the best. unranked: no other run of its work can be ranked.
Standing = Literal["best", "tied", "slower", "sick", "too short", "unranked"]
_EXTENSION = re.compile(r"(\.(log|out|err|txt|json))?(\.(gz|xz|zstd?|bz2))?(?=( run \d+)?$)")
_ROWS: tuple[Callable[..., list[Row]], ...] = (cause_rows, phase_rows, field_rows)
_RUN = re.compile(r", (run \d+)$")


class LeftOut(NamedTuple):
    name: str
    why: str

    @property
    def sentence(self) -> str:
        return f"Left out: {self.why}" if self.name in self.why else f"Left out {self.name}: {self.why}"


@dataclass(frozen=True, eq=False)
class Entry:
    side: Side
    label: str  # its name, shortened
    group: int  # from 0; runs are set only against those that did the same work
    against_first: Comparison | None  # of its group; None for that run itself
    against_best: Comparison | None  # None for the best, and for a run that is not ranked
    standing: Standing
    trouble: Trouble | None


class Cell(NamedTuple):
    value: float
    row: Row | None  # against the first run of its group that has a value; None for that run itself


class Moved(NamedTuple):
    """A cause, a phase or a user's field, across the runs."""

    name: str
    side: Side  # one that has it, and so can name it
    is_estimated: bool
    cells: list[Cell | None]  # for each run; None where its log does not tell

    @property
    def is_clear(self) -> bool:
        return any(cell and cell.row and cell.row.is_clear for cell in self.cells)


@dataclass(frozen=True)
class Sweep:
    entries: list[Entry]  # in the order given
    confidence: float  # of each comparison
    varied: list[str]  # the settings that differ
    side_effects: dict[str, list[str | None]]
    # These hold only what is clearly different in some run, and the fields that some run lacks.
    causes: list[Moved]  # in GPU-seconds a proof, the largest change first
    phases: list[Moved]
    fields: list[Moved]
    left_out: Sequence[LeftOut]
    pair: Comparison | None  # where just two runs were given

    @property
    def measure(self) -> Measure:
        return self.entries[0].side.measure

    @property
    def groups(self) -> list[list[Entry]]:
        return [
            [entry for entry in self.entries if entry.group == group]
            for group in dict.fromkeys(entry.group for entry in self.entries)
        ]

    @property
    def warnings(self) -> list[str]:
        warnings = [each.sentence for each in self.left_out]
        warnings += [f"{entry.label} {doubt}" for entry in self.entries for doubt in entry.side.doubts]
        return warnings if self.measure == "seconds_per_proof" else [*warnings, NO_CLOCK]


def sweep_of(sides: Sequence[Side], left_out: Sequence[LeftOut] = ()) -> Sweep:
    sides, labels = in_one_measure(sides), _labels([side.name for side in sides])
    groups = _group_by_work(sides)
    confidence = confidence_among([len(group) for group in groups])
    entries: dict[int, Entry] = {}
    for number, group in enumerate(groups):
        ranked = _rank([sides[n] for n in group], [labels[n] for n in group], number, confidence)
        entries.update(zip(group, ranked, strict=True))
    causes, phases, fields = (_across(sides, groups, partial(rows, confidence=confidence)) for rows in _ROWS)
    return Sweep(
        entries=[entries[n] for n in range(len(sides))],
        confidence=confidence,
        varied=varied_settings([side.settings for side in sides]),
        side_effects=side_effects(sides),
        causes=sorted((each for each in causes if each.is_clear), key=_largest_change, reverse=True),
        phases=[each for each in phases if each.is_clear],
        fields=[each for each in fields if each.is_clear or None in each.cells],
        left_out=left_out,
        pair=compare(sides[0], sides[1]) if len(sides) == 2 and not left_out else None,
    )


def _group_by_work(sides: Sequence[Side]) -> list[list[int]]:
    groups: list[list[int]] = []
    for number, side in enumerate(sides):
        for group in groups:
            if not any(any(different_work(sides[n].workload, side.workload)) for n in group):
                group.append(number)
                break
        else:
            groups.append([number])
    return groups


def _rank(sides: list[Side], labels: list[str], group: int, confidence: float) -> Iterator[Entry]:
    """Of runs that did the same work."""
    soundest = min(sides, key=lambda side: faults(side) / max(side.proofs, 1))
    troubles = [trouble_in(side, soundest) for side in sides]
    sound = [side for side, trouble in zip(sides, troubles, strict=True) if not trouble and not side.is_thin]
    best = min(sound, key=lambda side: side.total.value) if len(sound) > 1 else None
    for side, label, trouble in zip(sides, labels, troubles, strict=True):
        against_first = None if side is sides[0] else compare(sides[0], side, confidence)
        against_best = None
        standing: Standing
        if trouble:
            standing = "sick"
        elif side.is_thin:
            standing = "too short"
        elif best is None:
            standing = "unranked"
        elif side is best:
            standing = "best"
        else:
            against_best = compare(best, side, confidence)
            standing = "slower" if against_best.pace_verdict == "worse" else "tied"
        yield Entry(side, label, group, against_first, against_best, standing, trouble)


def _across(
    sides: Sequence[Side], groups: list[list[int]], rows_of: Callable[[Side, Side], list[Row]]
) -> list[Moved]:
    cells: dict[str, list[Cell | None]] = {}
    owners: dict[str, Side] = {}
    estimated = set()
    for group in groups:
        firsts: dict[str, int] = {}
        for n in group:
            own = rows_of(sides[n], sides[n])
            bases = {firsts.setdefault(row.name, n) for row in own} - {n}
            rows = {base: {row.name: row for row in rows_of(sides[base], sides[n])} for base in bases}
            for row in own:
                change = rows.get(firsts[row.name], {}).get(row.name)
                cells.setdefault(row.name, [None] * len(sides))[n] = Cell(row.difference.after, change)
                owners.setdefault(row.name, sides[n])
                if row.is_estimated:
                    estimated.add(row.name)
    return [Moved(name, owners[name], name in estimated, own) for name, own in cells.items()]


def _largest_change(moved: Moved) -> float:
    return max(abs(cell.row.difference.change) for cell in moved.cells if cell and cell.row)


def _labels(names: list[str]) -> list[str]:
    """As little of the end of each path as tells them apart, and without extensions unless those differ."""
    runs = [_RUN.search(name) for name in names]
    if len({_RUN.sub("", name) for name in names}) == 1 and len(set(names)) == len(names) and all(runs):
        return [run[1] for run in runs if run]
    paths = [Path(_RUN.sub(r" \1", name)).parts or (name,) for name in names]
    if len({path[-1] for path in paths}) == 1 < len(set(paths)) and min(map(len, paths)) > 1:
        paths = [path[:-1] for path in paths]  # each run has a folder, with a log of the same name
    for depth in range(1, max(map(len, paths)) + 1):
        ends = [str(Path(*path[-depth:])) for path in paths]
        for labels in ([_EXTENSION.sub("", end) for end in ends], ends):
            if len(set(labels)) == len(names) and all(labels):
                return labels
    return [f"{path[-1]} ({number})" for number, path in enumerate(paths, 1)]
