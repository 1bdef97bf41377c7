"""Putting a trace on a log's clock and GPU numbers, or saying why it is not of that run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import polars as pl

from gapscope.evidence.traces.clock_search import search
from gapscope.evidence.traces.fit import Clock, Fit, Logged, Recorded, calls_within, fit_of
from gapscope.evidence.traces.records import Activity, Alignment
from gapscope.evidence.traces.vectors import with_vectors_named
from gapscope.model.run import Run
from gapscope.util.arrays import floats
from gapscope.util.errors import GapscopeError
from gapscope.util.intervals import Intervals
from gapscope.util.text import clock as written
from gapscope.util.text import counted, duration

_WALL_CLOCK_DOUBT_MS = 2000  # a journal may give whole seconds
_QUARTER_HOUR_MS = 900_000
_ZONES_MS = sorted(range(-56 * _QUARTER_HOUR_MS, 57 * _QUARTER_HOUR_MS, _QUARTER_HOUR_MS), key=abs)
_LEAST_CALLS = {"wall clock": 1, "log's clock": 5, "phases": 8}  # fewer could agree by chance
_MOST_CHANCE = 0.01
_LEAST_INSIDE_SHARE = 0.97
_RIVAL_SHARE = 0.9  # of the best offset's agreeing calls
_ALONE = "Give the trace and the log of one run, or diagnose either alone."


class MisfitError(GapscopeError):
    """The trace cannot be shown to be of this run."""


class _Placing(NamedTuple):
    clock: Clock
    method: str
    zone_ms: int = 0


def align_to_runs(activity: Activity, runs: Sequence[Run]) -> list[Activity | None]:
    """For each start of the prover, the trace on its clock; None where it shows none of that run."""
    aligned: list[Activity | None] = []
    misfits = []
    for run in runs:
        try:
            aligned.append(align(activity, run))
        except MisfitError as misfit:
            aligned.append(None)
            misfits.append(str(misfit))
    methods = [each.alignment and each.alignment.method for each in aligned if each]
    if not methods and len(runs) == 1:
        raise MisfitError(misfits[0])
    if not methods:
        raise MisfitError(
            f"{activity.path} fits none of the log's {len(runs)} starts of the daemon. "
            "With --run N, the message says why."
        )
    if len(methods) > 1 and set(methods) != {"wall clock"}:
        raise MisfitError(
            f"{activity.path} fits {len(methods)} starts of the daemon in this log, and each has its own "
            "clock. Say which one it belongs to with --run N."
        )
    return aligned


def align(activity: Activity, run: Run) -> Activity:
    """The records of the GPUs that fit, on the log's clock, with a/b/c uploads named."""
    if not run.setup.has_clock:
        raise MisfitError(
            f"this log has no {run.vocabulary.busy_source} lines, so its calls have no times to match "
            f"{activity.path} to. Give the whole log, or diagnose either alone."
        )
    if activity.clock == "log" and not run.calls["lock_at_ms"].count():
        return _checked_by_calls(activity, run)
    pairing = _Pairing(activity, run)
    placing = pairing.place()
    fits = pairing.match_gpus(placing.clock)
    numbers = {recorded: logged for logged, (recorded, _) in fits.items()}
    clock, records = placing.clock, activity.records
    if numbers != {gpu: gpu for gpu in pairing.recorded}:
        renumbered = pl.col("gpu").replace_strict(numbers, default=-1, return_dtype=pl.Int32)
        records = records.with_columns(renumbered)  # -1 is no log's GPU; a filter would copy every column
    alignment = Alignment(
        placing.method,
        clock.zero_at_ms,
        sorted(fits),
        [fits[gpu][0] for gpu in sorted(fits)],
        sum(fit.calls for _, fit in fits.values()),
        sum(fit.agreeing for _, fit in fits.values()),
    )
    covered_ms, notes = pairing.coverage(clock, numbers)
    notes += _notes(alignment, placing, sorted(pairing.recorded.keys() - numbers.keys()))
    del pairing  # memory
    cards = {numbers[gpu]: card for gpu, card in activity.gpus.items() if gpu in numbers}
    aligned = replace(activity, records=records, gpus=cards)
    if activity.clock != "log":
        aligned = aligned.on_log_clock(*clock)
    return replace(
        aligned,
        records=with_vectors_named(aligned.records, run),
        covered_ms=covered_ms,
        notes=(*activity.notes, *notes),
        alignment=alignment,
    )


def _checked_by_calls(activity: Activity, run: Run) -> Activity:
    """With no phases to go by, all that can be asked is that kernels run while a call is in flight."""
    inside_ms = total_ms = 0.0
    for (gpu,), calls in run.calls.drop_nulls("gpu").group_by("gpu"):
        in_flight = Intervals.covering(floats(calls, "start_at_ms"), floats(calls, "end_at_ms"))
        if len(in_flight):
            kernels = activity.busy(gpu)["compute"] & Intervals.between(in_flight.start[0], in_flight.end[-1])
            inside_ms, total_ms = inside_ms + (kernels & in_flight).total, total_ms + kernels.total
    if not inside_ms > _LEAST_INSIDE_SHARE * total_ms:
        raise MisfitError(
            f"{activity.path} does not fit this log: its kernels run outside the calls. {_ALONE}"
        )
    note = (
        f"This log times no phase, so {activity.path} was checked only against its calls' starts and ends. "
        "Another busy run's file could pass that check."
    )
    return replace(activity, notes=(*activity.notes, note))


class _Pairing:
    def __init__(self, activity: Activity, run: Run) -> None:
        self.activity, self.run = activity, run
        used = run.calls["gpu"].drop_nulls().unique().sort()
        self.logged = {gpu: each for gpu in used if len((each := Logged.of(run, gpu)).lock_ms)}
        counts = activity.records.lazy().group_by("gpu").len().collect(engine="streaming")
        busiest_first = counts.sort("len", "gpu", descending=[True, False])["gpu"].head(64)
        self.recorded = {gpu: Recorded.of(activity.records, gpu) for gpu in busiest_first}
        # The same number first, since that is the usual case.
        self.pairs = sorted(((a, b) for b in self.recorded for a in self.logged), key=lambda p: p[0] != p[1])
        epoch, origin_ns = run.setup.epoch, activity.origin_unix_ns
        self.wall_zero_ms = None
        if epoch is not None and origin_ns is not None:
            self.wall_zero_ms = origin_ns / 1e6 - 1000 * epoch.replace(tzinfo=UTC).timestamp()

    def place(self) -> _Placing:
        if not self.logged:
            raise MisfitError(
                f"this log times no call under the GPU's lock, so {self.activity.path} cannot be checked "
                "against it. Give the whole log, or diagnose either alone."
            )
        if self.activity.clock == "log":
            return self._on_the_logs_clock()
        return self._by_phases() if self.wall_zero_ms is None else self._by_wall_clock(self.wall_zero_ms)

    def _is_enough(self, fit: Fit, gpu: int, method: str) -> bool:
        most_strain = 0.5 if method == "phases" else 1  # among so many offsets, some fit roughly
        is_telling = fit.calls >= _LEAST_CALLS[method] and fit.chance_share**fit.calls < _MOST_CHANCE
        is_whole = fit.calls == len(self.logged[gpu].lock_ms)
        return fit.strain <= most_strain and (is_telling or is_whole or method == "wall clock")

    def _on_the_logs_clock(self) -> _Placing:
        for a, b in self.pairs:
            if self._is_enough(fit_of(self.logged[a], self.recorded[b], Clock(0)), a, "log's clock"):
                return _Placing(Clock(0), "log's clock")
        if not (fit := self._best_fit(Clock(0))).calls:
            raise MisfitError(
                f"{self.activity.path} has no kernel or upload inside this log's window, or no whole call. "
                "Its times must be microseconds on the TIMELINE clock of the same run."
            )
        raise self._misfit(fit)

    def _by_wall_clock(self, zero_ms: float) -> _Placing:
        for zone_ms in _ZONES_MS:  # a log may be in local time
            near_ms = zero_ms + zone_ms - _WALL_CLOCK_DOUBT_MS, zero_ms + zone_ms + _WALL_CLOCK_DOUBT_MS
            for a, b in self.pairs:
                found = search(self.logged[a], self.recorded[b], near_ms)
                for clock, fit in sorted(found, key=lambda each: abs(each[0].zero_at_ms - zero_ms - zone_ms)):
                    is_best = fit.agreeing >= _RIVAL_SHARE * found[0][1].agreeing
                    if is_best and self._is_enough(fit, a, "phases" if zone_ms else "wall clock"):
                        return _Placing(clock, "wall clock", zone_ms)
        if (fit := self._best_fit(Clock(zero_ms))).calls:
            raise self._misfit(fit)
        traced_ms = _hull([each.extent_ms for each in self.recorded.values()])
        logged_ms = _hull([each.extent_ms for each in self.logged.values()])
        raise MisfitError(
            f"{self.activity.path} holds no whole call of this log: it runs "
            f"{self._dates(traced_ms, zero_ms)}, and the log's calls {self._dates(logged_ms, 0)}. {_ALONE}"
        )

    def _by_phases(self) -> _Placing:
        for a, b in self.pairs:
            found = search(self.logged[a], self.recorded[b])
            found = [(clock, fit) for clock, fit in found if not self._works_too_soon(b, clock)]
            if found := [(clock, fit) for clock, fit in found if self._is_enough(fit, a, "phases")]:
                if any(fit.agreeing == found[0][1].agreeing for _, fit in found[1:]):
                    raise MisfitError(
                        f"{self.activity.path} fits this log in several places, and {self._no_wall_clock} to "
                        "choose by. Trace for longer, or give a form with a wall clock."
                    )
                return _Placing(found[0][0], "phases")
        raise MisfitError(
            f"{self.activity.path} does not fit this log: {self._no_wall_clock}, and at no offset do its "
            f"kernels keep to the logged phases. It is of another run, or holds under "
            f"{_LEAST_CALLS['phases']} calls of this one. {_ALONE}"
        )

    def _works_too_soon(self, gpu: int, clock: Clock) -> bool:
        """In a steady run any call is like the next, but nothing runs just before the prover's first."""
        calls = self.run.calls
        if not calls["cold"].any():
            return False
        first_ms = floats(calls.select(pl.coalesce("start_at_ms", "lock_at_ms").min()), "start_at_ms") - 5
        return bool(self.recorded[gpu].kernels.touches(*map(clock.to_trace, (0.75 * first_ms, first_ms)))[0])

    @property
    def _no_wall_clock(self) -> str:
        return "the trace has no wall clock" if self.run.setup.epoch else "the log has no timestamps"

    def _best_fit(self, clock: Clock) -> Fit:
        fits = (fit_of(self.logged[a], self.recorded[b], clock) for a, b in self.pairs)
        return max(fits, key=lambda fit: (fit.agreeing, fit.calls))

    def _misfit(self, fit: Fit) -> MisfitError:
        path, calls = self.activity.path, counted(fit.calls, "call")
        if fit.holds:
            return MisfitError(
                f"{path} covers only {calls} of this log, too few to tell it from another run's. "
                "Record for longer, or diagnose either alone."
            )
        doubt = (
            f"{path} does not fit this log: its kernels keep to the logged phases in only "
            f"{fit.agreeing:,} of the {calls} that it covers. Is it from this run?"
        )
        return MisfitError(" ".join([doubt, *self.activity.notes, _ALONE]))

    def _dates(self, stretch_ms: tuple[float, float], zero_ms: float) -> str:
        epoch = self.run.setup.epoch or datetime.min
        try:
            first, last = (epoch + timedelta(milliseconds=zero_ms + ms) for ms in stretch_ms)
        except OverflowError:
            return "at no valid date"
        return f"from {first:%Y-%m-%d %H:%M:%S} to {last:%H:%M:%S} UTC"

    def match_gpus(self, clock: Clock) -> dict[int, tuple[int, Fit]]:
        """For each of the log's GPUs, the trace's that shows its calls."""
        matched: dict[int, tuple[int, Fit]] = {}
        for a, b in self.pairs:
            if a not in matched and all(b != taken for taken, _ in matched.values()):
                fit = fit_of(self.logged[a], self.recorded[b], clock)
                if fit.holds and (a == b or len(self.pairs) == 1 or self._is_only_fit(a, b, fit, clock)):
                    matched[a] = (b, fit)
        return matched

    def _is_only_fit(self, a: int, b: int, fit: Fit, clock: Clock) -> bool:
        rivals = (fit_of(self.logged[a], each, clock) for gpu, each in self.recorded.items() if gpu != b)
        return not any(each.holds and each.agreeing > fit.agreeing for each in rivals)

    def coverage(self, clock: Clock, numbers: dict[int, int]) -> tuple[tuple[float, float], list[str]]:
        """When the recorder was on, as far as the log bears that out."""
        first_ms, last_ms = map(clock.to_log, _hull([self.recorded[gpu].extent_ms for gpu in numbers]))
        said_ms = self.activity.covered_ms
        on_ms, off_ms = map(clock.to_log, said_ms) if said_ms else (first_ms, last_ms)
        before, after = (
            sum(
                max((calls := calls_within(self.logged[gpu], *stretch_ms)).stop - calls.start, 0)
                for gpu in numbers.values()
            )
            for stretch_ms in ((on_ms, first_ms), (last_ms, off_ms))
        )
        notes = []
        if after:
            notes.append(
                f"The trace stops at {written(last_ms)}, although the recorder ran "
                f"{duration(off_ms - last_ms)} longer and the log has {counted(after, 'more call')} in that "
                "time. Another profiler in the program "
                "may have taken CUPTI: turn it off, and record again."
            )
        return (
            first_ms if before else min(on_ms, first_ms),
            last_ms if after else max(off_ms, last_ms),
        ), notes


def _hull(stretches_ms: list[tuple[float, float]]) -> tuple[float, float]:
    return min(first for first, _ in stretches_ms), max(last for _, last in stretches_ms)


def _notes(alignment: Alignment, placing: _Placing, left_out: list[int]) -> Iterator[str]:
    if placing.zone_ms:
        hours, minutes = divmod(abs(placing.zone_ms) // 60_000, 60)
        zone = f"UTC{'+' if placing.zone_ms > 0 else '-'}{hours:02}:{minutes:02}"
        yield f"The trace fits once the log's times are taken as {zone}."
    pairs = zip(alignment.gpus, alignment.trace_gpus, strict=True)
    if moved := [f"its GPU {theirs} is the log's GPU {ours}" for ours, theirs in pairs if ours != theirs]:
        yield f"The trace numbers the GPUs differently. Judged by their calls, {', and '.join(moved)}."
    if left_out:
        yield f"The trace's GPU {', '.join(map(str, left_out))} fits no GPU of the log, and is left out."
    if (faulty := alignment.calls - alignment.agreeing_calls) > alignment.calls / 10:
        yield (
            f"In {faulty:,} of {counted(alignment.calls, 'call')}, the trace's kernels are missing or do not "
            "keep to the logged phases."
        )
