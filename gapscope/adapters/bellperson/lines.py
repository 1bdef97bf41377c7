"""The prover's lines in one sequence, divided into runs."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl

from gapscope.logs import Events
from gapscope.logs.parse.grammar import DROPPED, kinds

Version = tuple[int, ...]

_STEP_BACK_MS = 60_000  # a clock that falls back further was set, as at the end of summer time
_CHILDS_TIME = r'"timestamp": ?"[^"]*",? ?'
_ENDS = ("batch_proved", "proof_edge")


class Line(NamedTuple):
    seq: int
    kind: str
    at_ms: float
    task: str | None  # Curio's keys: lines with different ones are of different processes
    thread: str | None
    fields: dict[str, Any]


@dataclass(frozen=True)
class RunLog:
    """The lines of one process, or of Curio's children, under one version and one clock."""

    events: Events
    lines: list[Line]  # at_ms counts from the first
    epoch: datetime
    is_local_time: bool
    is_over: bool  # another run follows it

    @cached_property
    def _by_kind(self) -> dict[str, list[Line]]:
        found: dict[str, list[Line]] = {name: [] for name in kinds()}
        for line in self.lines:
            found[line.kind].append(line)
        return found

    def of(self, kind: str) -> list[Line]:
        return self._by_kind[kind]

    def values(self, kind: str, name: str) -> list[Any]:
        """The different values of a field, in order of appearance."""
        return list(dict.fromkeys(v for line in self.of(kind) if (v := line.fields[name]) is not None))

    @cached_property
    def version_text(self) -> str | None:
        return next(iter(self.values("batch_start", "version")), None)

    @cached_property
    def version(self) -> Version | None:
        """Major and minor."""
        return tuple(map(int, self.version_text.split(".")[:2])) if self.version_text else None

    @cached_property
    def is_supraseal(self) -> bool:
        modules = self.values("batch_proved", "module")
        return bool(self.values("batch_start", "backend")) or any("supraseal" in name for name in modules)

    @cached_property
    def is_curio(self) -> bool:
        return any(line.task is not None for line in self.lines)

    @cached_property
    def has_whole_seconds(self) -> bool:
        return not self.epoch.microsecond and all(line.at_ms % 1000 == 0 for line in self.lines)

    @property
    def has_one_lock(self) -> bool:
        """Whether the proofs of this log take turns on the GPU."""
        return not self.is_curio and not self.of("lock_per_card")

    @property
    def locks_after_setup(self) -> bool:
        return self.version in ((0, 20), (0, 22), (0, 23), (0, 24))

    @property
    def end_at_ms(self) -> float:
        return self.lines[-1].at_ms


def split_runs(events: Events) -> list[RunLog]:
    """No line announces a start, so a run ends only with its process's lines, its version or its clock."""
    lines = _all_lines(events)
    seqs = [line.seq for line in lines]
    firsts = [bisect_left(seqs, daemon.first_seq) for daemon in events.daemons]
    runs = []
    for first, end in pairwise(sorted({0, *firsts, len(lines)})):
        own = _with_a_time(lines[first:end])
        cuts = sorted({0, *_clock_steps(own), *_upgrades(own), len(own)})
        runs += [_run(events, own[a:b], is_over=b < len(own)) for a, b in pairwise(cuts)]
    return runs


def _all_lines(events: Events) -> list[Line]:
    """at_ms counts from 1970, and is None on a line without a time."""
    tables = {
        name: events.table(name)
        for name, kind in kinds().items()
        if (kind.grammar.prover == "bellperson" or name == DROPPED) and events.count(name)
    }
    # Two proofs can print one line in one millisecond, but not one duration to the nanosecond.
    has_repeats = any(
        table.select("time", "took_ms").is_duplicated().any()
        for table in tables.values()
        if "took_ms" in table
    )
    lines = []
    for name, table in tables.items():
        if "time" not in table:
            lines += [Line(row["seq"], name, float("nan"), None, None, row) for row in table.to_dicts()]
            continue
        if has_repeats:
            table = table.unique(list(kinds()[name].columns), keep="first", maintain_order=True)
        heads = table.select(
            "seq",
            pl.col("time").dt.epoch("us") / 1000,
            pl.col("task").str.replace(_CHILDS_TIME, ""),
            "thread",
        )
        fields = table.drop("seq", "source", "line", "time", "task", "thread", "extra").to_dicts()
        lines += [
            Line(seq, name, at_ms, task, thread, own)
            for (seq, at_ms, task, thread), own in zip(heads.rows(), fields, strict=True)
        ]
    return sorted(lines, key=lambda line: line.seq)


def _with_a_time(lines: list[Line]) -> list[Line]:
    """The rest of an error, or a notice of lost lines, takes the time of the line before it."""
    timed = list[Line]()
    for line in lines:
        if line.at_ms == line.at_ms:
            timed.append(line)
        elif timed:
            timed.append(line._replace(at_ms=timed[-1].at_ms, task=timed[-1].task))
    return timed


def _clock_steps(lines: list[Line]) -> list[int]:
    return [n for n in range(1, len(lines)) if lines[n].at_ms < lines[n - 1].at_ms - _STEP_BACK_MS]


def _upgrades(lines: list[Line]) -> list[int]:
    """Where one build gives way to another for good: after the last line that ends any of its work."""
    starts = [
        (n, (line.fields["version"], line.fields["backend"]))
        for n, line in enumerate(lines)
        if line.kind == "batch_start"
    ]
    last_of = {build: n for n, build in starts}
    cuts, lasts_until = [], -1
    for (before, build), (after, _) in pairwise(starts):
        lasts_until = max(lasts_until, last_of[build])
        if lasts_until < after:
            ends = (n for n in range(after - 1, before, -1) if _is_an_end(lines[n]))
            cuts.append(next(ends, after - 1) + 1)
    return cuts


def _is_an_end(line: Line) -> bool:
    return line.kind in _ENDS and not line.fields.get("edge", "").endswith("start")


def _run(events: Events, lines: list[Line], is_over: bool) -> RunLog:
    # A log that opens in mid-proof begins where that proof's duration points back to.
    zero_ms = min(line.at_ms - (line.fields.get("took_ms") or 0) for line in lines)
    is_coarse = all(line.at_ms % 1000 == 0 for line in lines)
    zero_ms = zero_ms // 1000 * 1000 if is_coarse else zero_ms // 1
    moved, latest_ms = [], 0.0
    for line in lines:  # threads print a little out of order
        latest_ms = max(latest_ms, round(line.at_ms - zero_ms, 3))
        moved.append(line._replace(at_ms=latest_ms))
    epoch = datetime(1970, 1, 1) + timedelta(milliseconds=zero_ms)
    return RunLog(events, moved, epoch, lines[0].fields.get("zone") is None, is_over)
