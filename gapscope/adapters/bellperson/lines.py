"""The prover's lines in one sequence, divided into runs."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import chain, pairwise
from operator import attrgetter
from sys import intern
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gapscope.adapters.bellperson.zones import read_go_lines
from gapscope.logs import Events
from gapscope.logs.parse.grammar import DROPPED, kinds
from gapscope.util.arrays import floats, or_zero

Version = tuple[int, ...]

_STEP_BACK_MS = 60_000  # a clock that falls back further was set, as at the end of summer time
_CHILDS_TIME = r'"timestamp": ?"[^"]*",? ?'
_ENDS = ("batch_proved", "proof_edge")
_NOTICES = (DROPPED, "panic", "panic_reason", "unit_exit")  # of no prover, and with no time
_PROGRAM = re.compile(r"([\w.-]+?)(?:\[\d+\]|\.service)")
_NOT_FIELDS = ("seq", "source", "line", "time", "task", "thread", "extra")
# The columns that divide the lines into runs and put them on a clock.
_HEAD_SCHEMA = pl.Schema(
    {"seq": pl.UInt32(), "time": pl.Datetime("us"), "took_ms": pl.Float64()}
    | dict.fromkeys(("kind", "task", "thread", "zone", "version", "backend", "edge"), pl.String())
)


class Line(NamedTuple):
    seq: int
    kind: str
    at_ms: float
    task: str | None  # Curio's keys: lines with different ones are of different processes
    thread: str | None
    fields: dict[str, Any]  # lines may share one, so it must not be changed


by_seq, by_time = attrgetter("seq"), attrgetter("at_ms")


@dataclass(frozen=True)
class RunLog:
    """The lines of one process, or of Curio's children, under one version and one clock."""

    events: Events
    lines: list[Line]  # at_ms counts from the first
    epoch: datetime
    is_local_time: bool
    other_line_at_ms: float  # the last of Lotus's or Curio's own
    is_over: bool  # another run follows it
    ends_at_clock_step: bool  # then its process may have gone on

    @cached_property
    def _by_kind(self) -> dict[str, list[Line]]:
        found: dict[str, list[Line]] = {name: [] for name in kinds()}
        for line in self.lines:
            found[line.kind].append(line)
        return found

    def of(self, kind: str) -> list[Line]:
        return self._by_kind[kind]

    def in_order(self, *names: str) -> list[Line]:
        return sorted(chain.from_iterable(map(self.of, names)), key=by_seq)

    def between(self, kind: str, first_seq: float, end_seq: float) -> list[Line]:
        lines = self.of(kind)
        return lines[bisect_left(lines, first_seq, key=by_seq) : bisect_left(lines, end_seq, key=by_seq)]

    def values(self, kind: str, name: str) -> list[Any]:
        """The different values of a field, in order of appearance."""
        found = dict.fromkeys([line.fields[name] for line in self.of(kind)])
        return [value for value in found if value is not None]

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
    def program(self) -> str | None:
        """As a journal's prefix names it."""
        found = _PROGRAM.search(self.events.notes.writer)
        return found[1] if found else None

    @cached_property
    def has_task_keys(self) -> bool:
        return any(line.task is not None for line in self.lines)

    @cached_property
    def reloads(self) -> list[Line]:
        """Loads of parameters that the log shows in memory. A process keeps them, so these are new ones."""
        held, loading, found = set[str](), set[str](), []
        for line in self.in_order("parameters_sought", "parameters_read"):
            if line.kind == "parameters_read":
                if len(loading) == 1:  # the line does not name its circuit
                    held |= loading
                loading = set()
            elif line.fields["outcome"] == "found":
                held.add(line.fields["circuit_id"])
            else:
                if line.fields["circuit_id"] in held:
                    found.append(line)
                    held, loading = set(), set()
                loading.add(line.fields["circuit_id"])
        return found

    @cached_property
    def is_curio(self) -> bool:
        """Whether each proof has a process of its own. Curio's systemd unit adds no keys to their lines."""
        if self.has_task_keys or self.program == "curio":
            return True
        if not self.reloads or "found" in self.values("parameters_sought", "outcome"):
            return False
        timed = self.of("batch_synthesised") + self.of("batch_proved")
        reloads_ms = [line.at_ms for line in self.reloads]
        if any(
            bisect_left(reloads_ms, line.at_ms - line.fields["took_ms"]) < bisect_left(reloads_ms, line.at_ms)
            for line in timed
        ):
            return True  # a batch outlived the start of another process
        # One proof at a time: the unit asks for JSON, and a prover that crashes finishes little.
        has_zone = any(self.values("batch_start", "zone"))
        return has_zone and len(self.reloads) >= 2 and 2 * len(self.of("batch_proved")) > len(self.reloads)

    @cached_property
    def has_whole_seconds(self) -> bool:
        return not self.epoch.microsecond and all(line.at_ms % 1000 == 0 for line in self.lines)

    @cached_property
    def has_one_lock(self) -> bool:
        """Whether the proofs of this log take turns on the GPU."""
        return not self.is_curio and not self.of("lock_per_card")

    @cached_property
    def locks_after_setup(self) -> bool:
        return self.version in ((0, 20), (0, 22), (0, 23), (0, 24))

    @property
    def end_at_ms(self) -> float:
        return self.lines[-1].at_ms


def split_runs(events: Events) -> list[RunLog]:
    """No line announces a start, so a run ends only with its process's lines, its version or its clock."""
    lines, fields = _all_lines(events)
    runs = []
    for daemon in events.daemons:
        own = _with_a_time(lines.filter(pl.col("seq").is_between(daemon.first_seq, daemon.end_seq, "left")))
        steps = _clock_steps(own)
        for first, end in pairwise(sorted({0, *steps, *_upgrades(own), len(own)})):
            seqs = range(
                own["seq"][first] if first else daemon.first_seq,
                own["seq"][end] if end < len(own) else daemon.end_seq,
            )
            runs.append(_run(events, own[first:end], fields, seqs, end < len(own), end in steps))
    return runs


def _all_lines(events: Events) -> tuple[pl.DataFrame, list[dict[str, Any]]]:
    """A row for each line, whose `row` is its place in the list of fields. `at_ms` counts from 1970."""
    tables = {
        name: events.table(name)
        for name, kind in kinds().items()
        if (kind.grammar.prover == "bellperson" or name in _NOTICES) and events.count(name)
    }
    # Two proofs can print one line in one millisecond, but not one duration to the nanosecond.
    has_repeats = any(
        table.select("time", "took_ms").is_duplicated().any()
        for table in tables.values()
        if "took_ms" in table
    )
    heads, fields = [pl.DataFrame(schema=_HEAD_SCHEMA)], list[dict[str, Any]]()
    for name, table in tables.items():
        if has_repeats and "time" in table:
            table = table.unique(list(kinds()[name].columns), keep="first", maintain_order=True)
        head = [each for each in _HEAD_SCHEMA if each in table] if "time" in table else ["seq"]
        heads.append(table.select(*head, kind=pl.lit(name)))
        fields += _dicts(table.drop(_NOT_FIELDS) if "time" in table else table)
    lines = pl.concat(heads, how="diagonal").with_row_index("row").sort("seq")
    at_ms = pl.col("time").dt.epoch("us") / 1000
    return lines.with_columns(at_ms=at_ms), fields


def _dicts(table: pl.DataFrame) -> list[dict[str, Any]]:
    """Equal rows share one dict, since most kinds have only a few different ones."""
    places = table.with_row_index("row").select(pl.col("row").first().over(table.columns))["row"]
    firsts = places.unique()
    by_place = dict(zip(firsts.to_list(), table[firsts].to_dicts(), strict=True))
    return [by_place[place] for place in places.to_list()]


def _with_a_time(lines: pl.DataFrame) -> pl.DataFrame:
    """The rest of an error, or a notice of lost lines, takes the time of the line before it."""
    timed = pl.when(pl.col("at_ms").is_not_null()).then(pl.int_range(pl.len())).forward_fill()
    return lines.with_columns(pl.col("at_ms", "task").gather(timed)).drop_nulls("at_ms")


def _clock_steps(lines: pl.DataFrame) -> list[int]:
    return (lines["at_ms"].diff() < -_STEP_BACK_MS).arg_true().to_list()


def _upgrades(lines: pl.DataFrame) -> list[int]:
    """Where one build gives way to another for good: after the last line that ends any of its work."""
    is_start = lines["kind"] == "batch_start"
    builds = lines.filter(is_start).select("version", "backend").rows()
    starts = list(zip(is_start.arg_true().to_list(), builds, strict=True))
    last_of = {build: n for n, build in starts}
    is_end = lines["kind"].is_in(_ENDS) & ~lines["edge"].fill_null("").str.ends_with("start")
    cuts, lasts_until = [], -1
    for (before, build), (after, _) in pairwise(starts):
        lasts_until = max(lasts_until, last_of[build])
        if lasts_until < after:
            ends = is_end[before + 1 : after].arg_true()
            cuts.append(before + 2 + ends[-1] if len(ends) else after)
    return cuts


def _shared(texts: pl.Series, without: str | None = None) -> list[Any]:
    """As a list in which equal texts are one object, which is quicker to make and to compare."""
    different = texts.drop_nulls().unique()
    places = texts.cast(pl.Enum(different)).to_physical().cast(pl.UInt32).fill_null(len(different))
    objects = [*map(intern, different.str.replace(without, "") if without else different), None]
    return list(np.array(objects, dtype=object)[places.to_numpy()].tolist())


def _run(
    events: Events,
    lines: pl.DataFrame,
    fields: list[dict[str, Any]],
    own_seqs: range,
    is_over: bool,
    ends_at_clock_step: bool,
) -> RunLog:
    at_ms = floats(lines, "at_ms")
    # A log that opens in mid-proof begins where that proof's duration points back to.
    zero_ms = float((at_ms - or_zero(floats(lines, "took_ms"))).min())
    zero_ms = zero_ms // 1 if (at_ms % 1000).any() else zero_ms // 1000 * 1000
    at_ms = np.maximum.accumulate((at_ms - zero_ms).round(3))  # threads print a little out of order
    names, tasks = _shared(lines["kind"]), _shared(lines["task"], without=_CHILDS_TIME)
    own_fields = map(fields.__getitem__, lines["row"].to_list())
    seqs, threads = lines["seq"].to_list(), lines["thread"].to_list()
    moved = list(map(Line._make, zip(seqs, names, at_ms.tolist(), tasks, threads, own_fields, strict=True)))
    is_local = lines["zone"][0] is None
    zone_ms, other_ms = read_go_lines(events, own_seqs, lines["seq"].to_numpy(), at_ms + zero_ms, is_local)
    epoch_ms = zero_ms - (zone_ms or 0)
    return RunLog(
        events=events,
        lines=moved,
        epoch=datetime(1970, 1, 1) + timedelta(milliseconds=epoch_ms),
        is_local_time=zone_ms is None,
        other_line_at_ms=0.0 if other_ms is None else other_ms - epoch_ms,
        is_over=is_over,
        ends_at_clock_step=ends_at_clock_step,
    )
