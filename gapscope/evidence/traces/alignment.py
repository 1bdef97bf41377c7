"""Putting a trace on a log's clock and GPU numbers, or saying why it is not of that run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import inf

import polars as pl

from gapscope.evidence.placement import ZONES_MS, Clock, Match, Placement, choose, match_cards, zone_name
from gapscope.evidence.traces.clock_search import search
from gapscope.evidence.traces.fit import Fit, Logged, Recorded, calls_within, fit_of
from gapscope.evidence.traces.records import Activity, Alignment
from gapscope.evidence.traces.vectors import with_vectors_named
from gapscope.model.run import Run
from gapscope.util.arrays import floats
from gapscope.util.errors import GapscopeError
from gapscope.util.intervals import Intervals
from gapscope.util.text import clock as written
from gapscope.util.text import counted, duration

_WALL_CLOCK_DOUBT_MS = 2000  # a journal may give whole seconds
_LEAST_CALLS = {"wall clock": 1, "log's clock": 5, "phases": 8}  # fewer could agree by chance
_MOST_CHANCE = 0.01
_LEAST_INSIDE_SHARE = 0.97
_RIVAL_SHARE = 0.9  # of the agreeing calls of the best offset, or of the best card
_ALONE = "Give the trace and the log of one run, or diagnose either alone."


class MisfitError(GapscopeError):
    """The trace cannot be shown to be of this run."""


def align_to_runs(activity: Activity, runs: Sequence[Run]) -> list[Activity | None]:
    """For each start of the prover, the trace on its clock; None where it shows none of that run."""
    placements, aligned, misfits = [], {}, []
    for run in runs:
        try:
            pairing = _Pairing(activity, run)
            placements.append(pairing.place())
            aligned[run.number] = pairing.aligned(placements[-1])
        except MisfitError as misfit:
            misfits.append(misfit)
    if len(runs) == len(misfits) == 1:
        raise misfits[0]
    if not placements:
        raise MisfitError(
            f"{activity.path} fits none of the log's {len(runs)} starts of the daemon. "
            "With --run N, the message says why."
        )
    chosen, _ = choose(placements, lead=inf, apart_ms=0)
    if not chosen:
        raise MisfitError(
            f"{activity.path} fits {len(placements)} starts of the daemon in this log, and each has its own "
            "clock. Say which one it belongs to with --run N."
        )
    return [aligned[run.number] if any(each.run is run for each in chosen) else None for run in runs]


def _check_by_calls(activity: Activity, run: Run) -> None:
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


class _Pairing:
    def __init__(self, activity: Activity, run: Run) -> None:
        self.activity, self.run = activity, run
        used = run.calls["gpu"].drop_nulls().unique().sort()
        self.logged = {gpu: each for gpu in used if len((each := Logged.of(run, gpu)).lock_ms)}
        counts = activity.records.lazy().group_by("gpu").len().collect(engine="streaming")
        busiest_first = counts.sort("len", "gpu", descending=[True, False])["gpu"].head(64)
        self.recorded = {gpu: Recorded.of(activity.records, gpu) for gpu in busiest_first}
        self.work = "kernels" if any(each.has_kernels for each in self.recorded.values()) else "copies"
        # The same number first, since that is the usual case.
        self.pairs = sorted(((a, b) for b in self.recorded for a in self.logged), key=lambda p: p[0] != p[1])
        epoch, origin_ns = run.setup.epoch, activity.origin_unix_ns
        self.wall_zero_ms = None
        if epoch is not None and origin_ns is not None:
            self.wall_zero_ms = origin_ns / 1e6 - 1000 * epoch.replace(tzinfo=UTC).timestamp()

    def place(self) -> Placement[Fit]:
        """It has no matches where the log times no lock, so that only the calls could be checked."""
        if not self.run.setup.has_clock:
            raise MisfitError(
                f"this log has no {self.run.vocabulary.busy_source} lines, so its calls have no times to "
                f"match {self.activity.path} to. Give the whole log, or diagnose either alone."
            )
        if self.activity.clock == "log" and not self.run.calls["lock_at_ms"].count():
            _check_by_calls(self.activity, self.run)
            return Placement(self.run, Clock(0), [])
        if not self.logged:
            raise MisfitError(
                f"this log times no call under the GPU's lock, so {self.activity.path} cannot be checked "
                "against it. Give the whole log, or diagnose either alone."
            )
        if self.activity.clock == "log":
            clock = self._on_the_logs_clock()
        else:
            clock = self._by_phases() if self.wall_zero_ms is None else self._by_wall_clock(self.wall_zero_ms)
        fits = self._fits(clock)
        lead = (1 - _RIVAL_SHARE) * _best(fits).agreeing
        if not (matches := match_cards(fits, lead, {gpu: gpu for gpu in fits})):
            raise MisfitError(f"several GPUs of {self.activity.path} fit this log's calls alike. {_ALONE}")
        return Placement(self.run, clock, matches)

    def _is_enough(self, fit: Fit, gpu: int, method: str) -> bool:
        most_strain = 0.5 if method == "phases" else 1  # among so many offsets, some fit roughly
        is_telling = fit.calls >= _LEAST_CALLS[method] and fit.chance_share**fit.calls < _MOST_CHANCE
        is_whole = fit.calls == len(self.logged[gpu].lock_ms)
        return fit.strain <= most_strain and (is_telling or is_whole or method == "wall clock")

    def _on_the_logs_clock(self) -> Clock:
        for a, b in self.pairs:
            if self._is_enough(fit_of(self.logged[a], self.recorded[b], Clock(0)), a, "log's clock"):
                return Clock(0)
        if not (fit := _best(self._fits(Clock(0)))).calls:
            raise MisfitError(
                f"{self.activity.path} has no kernel or upload inside this log's window, or no whole call. "
                "Its times must be microseconds on the TIMELINE clock of the same run."
            )
        raise self._misfit(fit)

    def _by_wall_clock(self, zero_ms: float) -> Clock:
        for zone_ms in ZONES_MS:  # a log may be in local time
            near_ms = zero_ms + zone_ms - _WALL_CLOCK_DOUBT_MS, zero_ms + zone_ms + _WALL_CLOCK_DOUBT_MS
            for a, b in self.pairs:
                found = search(self.logged[a], self.recorded[b], near_ms)
                for clock, fit in sorted(found, key=lambda each: abs(each[0].zero_at_ms - zero_ms - zone_ms)):
                    is_best = fit.agreeing >= _RIVAL_SHARE * found[0][1].agreeing
                    if is_best and self._is_enough(fit, a, "phases" if zone_ms else "wall clock"):
                        return clock._replace(zone_ms=zone_ms)
        if (fit := _best(self._fits(Clock(zero_ms)))).calls:
            raise self._misfit(fit)
        traced_ms = _hull([each.extent_ms for each in self.recorded.values()])
        logged_ms = _hull([each.extent_ms for each in self.logged.values()])
        raise MisfitError(
            f"{self.activity.path} holds no whole call of this log: it runs "
            f"{self._dates(traced_ms, zero_ms)}, and the log's calls {self._dates(logged_ms, 0)}. {_ALONE}"
        )

    def _by_phases(self) -> Clock:
        for a, b in self.pairs:
            found = [
                Placement(self.run, clock, [Match(a, b, fit, "work")])
                for clock, fit in search(self.logged[a], self.recorded[b])
                if self._is_enough(fit, a, "phases") and not self._works_too_soon(b, clock)
            ]
            if chosen := choose(found, lead=1, apart_ms=0)[0]:
                return chosen[0].clock
            if found:
                raise MisfitError(
                    f"{self.activity.path} fits this log in several places, and {self._no_wall_clock} to "
                    "choose by. Trace for longer, or give a form with a wall clock."
                )
        raise MisfitError(
            f"{self.activity.path} does not fit this log: {self._no_wall_clock}, and at no offset do its "
            f"{self.work} keep to the logged phases. It is of another run, or holds under "
            f"{_LEAST_CALLS['phases']} calls of this one. {_ALONE}"
        )

    def _works_too_soon(self, gpu: int, clock: Clock) -> bool:
        """In a steady run any call is like the next, but nothing runs just before the prover's first."""
        calls = self.run.calls
        if not calls["cold"].any():
            return False
        first_ms = floats(calls.select(pl.coalesce("start_at_ms", "lock_at_ms").min()), "start_at_ms") - 5
        return bool(self.recorded[gpu].kernels.touches(*map(clock.from_log, (0.75 * first_ms, first_ms)))[0])

    @property
    def _no_wall_clock(self) -> str:
        return "the trace has no wall clock" if self.run.setup.epoch else "the log has no timestamps"

    def _fits(self, clock: Clock) -> dict[int, dict[int, Fit]]:
        return {
            gpu: {card: fit_of(logged, recorded, clock) for card, recorded in self.recorded.items()}
            for gpu, logged in self.logged.items()
        }

    def _misfit(self, fit: Fit) -> MisfitError:
        path, calls = self.activity.path, counted(fit.calls, "call")
        if fit.holds:
            return MisfitError(
                f"{path} covers only {calls} of this log, too few to tell it from another run's. "
                "Record for longer, or diagnose either alone."
            )
        doubt = (
            f"{path} does not fit this log: its {self.work} keep to the logged phases in only "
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

    def aligned(self, placement: Placement[Fit]) -> Activity:
        """The records of the GPUs that fit, on the log's clock, with a/b/c uploads named."""
        activity, (run, clock, matches) = self.activity, placement
        if not matches:
            note = (
                f"This log times no phase, so {activity.path} was checked only against its calls' starts and "
                "ends. Another busy run's file could pass that check."
            )
            return replace(activity, notes=(*activity.notes, note))
        numbers, records = {match.card: match.gpu for match in matches}, activity.records
        left_out = sorted(self.recorded.keys() - numbers.keys())
        covered_ms, notes = self._coverage(clock, numbers)
        if left_out or any(card != gpu for card, gpu in numbers.items()):
            renumbered = pl.col("gpu").replace_strict(numbers, default=-1, return_dtype=pl.Int32)
            records = records.with_columns(renumbered)  # -1 is no log's GPU; a filter would copy every column
        alignment = Alignment(
            "log's clock" if activity.clock == "log" else "phases" if clock.zone_ms is None else "wall clock",
            clock.zero_at_ms,
            list(numbers.values()),
            list(numbers),
            sum(match.fit.calls for match in matches),
            sum(match.fit.agreeing for match in matches),
        )
        cards = {numbers[gpu]: card for gpu, card in activity.gpus.items() if gpu in numbers}
        aligned = replace(activity, records=records, gpus=cards)
        if activity.clock != "log":
            aligned = aligned.on_log_clock(clock.zero_at_ms, clock.rate)
        return replace(
            aligned,
            records=with_vectors_named(aligned.records, run),
            covered_ms=covered_ms,
            notes=(*activity.notes, *notes, *_notes(alignment, clock, left_out)),
            alignment=alignment,
        )

    def _coverage(self, clock: Clock, numbers: dict[int, int]) -> tuple[tuple[float, float], list[str]]:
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


def _best(fits: dict[int, dict[int, Fit]]) -> Fit:
    return max(
        (fit for of in fits.values() for fit in of.values()), key=lambda fit: (fit.agreeing, fit.calls)
    )


def _hull(stretches_ms: list[tuple[float, float]]) -> tuple[float, float]:
    return min(first for first, _ in stretches_ms), max(last for _, last in stretches_ms)


def _notes(alignment: Alignment, clock: Clock, left_out: list[int]) -> Iterator[str]:
    if clock.zone_ms:
        yield f"The trace fits once the log's times are taken as {zone_name(clock.zone_ms)}."
    pairs = zip(alignment.gpus, alignment.trace_gpus, strict=True)
    if moved := [f"its GPU {theirs} is the log's GPU {ours}" for ours, theirs in pairs if ours != theirs]:
        yield f"The trace numbers the GPUs differently. Judged by their calls, {', and '.join(moved)}."
    if left_out:
        yield f"The trace's GPU {', '.join(map(str, left_out))} fits no GPU of the log, and is left out."
    if (faulty := alignment.calls - alignment.agreeing_calls) > alignment.calls / 10:
        yield (
            f"In {faulty:,} of {counted(alignment.calls, 'call')}, the trace's records are missing or do not "
            "keep to the logged phases."
        )
