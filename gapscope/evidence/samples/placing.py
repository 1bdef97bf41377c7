"""Placing files of samples on the clocks of a log's runs, and each sampled card on one of its GPUs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.evidence.cards import plain_bus, plain_uuid
from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.numbering import card_of
from gapscope.evidence.recognise import Form
from gapscope.evidence.samples import clocks
from gapscope.evidence.samples.busy import Busy, expected_busy
from gapscope.evidence.samples.fit import Fit, fit_cards
from gapscope.evidence.samples.reading import Samples
from gapscope.evidence.samples.sampling import Sampling, Series
from gapscope.model.run import Run
from gapscope.util.arrays import Floats, floats
from gapscope.util.text import percent

_MOST_COMPARED = 1000  # samples, spread over a file, in each trial of a zone
_CLEAR_LEAD = 2.0  # standard errors by which the best zone or card must beat the next
_EDGE_MS = 1000  # samples this long after the last call may still speak of it


class Placed(NamedTuple):
    runs: list[Sampling]  # for each run
    unused: dict[str, str]  # by path: a sentence on why no run has a use for the file


@dataclass(frozen=True)
class _Candidate:
    run: Run

    @cached_property
    def busy(self) -> dict[int, Busy]:
        gpus = self.run.calls["gpu"].drop_nulls().unique().sort()
        curves = {gpu: expected_busy(self.run, gpu) for gpu in gpus}
        return {gpu: busy for gpu, busy in curves.items() if busy.total_ms[-1] > 0}


@dataclass(frozen=True)
class _File:
    samples: Samples

    @cached_property
    def is_coarse(self) -> bool:
        return clocks.is_coarse(self.samples)

    @cached_property
    def cards(self) -> list[pl.DataFrame]:
        """Each card's samples in time order, with `file_ms`."""
        table = self.samples.table
        if not self.is_coarse:  # copies that overlap repeat a sample
            table = table.unique(["card", "local_time"], keep="first", maintain_order=True)
        cards = table.sort("card", "local_time", "tick").partition_by("card")
        return [card.with_columns(file_ms=clocks.file_times_ms(card, self.is_coarse)) for card in cards]

    @cached_property
    def times_ms(self) -> Floats:
        return floats(max(self.cards, key=len), "file_ms")

    @cached_property
    def utilisation(self) -> Floats:
        """A row for each card, at `times_ms`: nvidia-smi reads all its cards at once. NaN if it has none."""
        rows = np.full((len(self.cards), len(self.times_ms)), np.nan)
        for row, card in zip(rows, self.cards, strict=True):
            if len(read := card.drop_nulls("utilisation_share")):
                row[:] = np.interp(self.times_ms, floats(read, "file_ms"), floats(read, "utilisation_share"))
        return rows


class _Match(NamedTuple):
    gpu: int
    card: int
    fit: Fit
    matched_by: str


class _Trial(NamedTuple):
    """One file at one shift on one run."""

    run: int
    shift: clocks.Shift
    matches: list[_Match]
    fault: str | None  # why a GPU has no card

    @property
    def strength(self) -> float:
        return max((match.fit.strength * match.fit.is_confirmed for match in self.matches), default=-1)


def place_samples(files: Sequence[Samples], runs: Sequence[Run], facts: HostFacts | None) -> Placed:
    tried = [_Candidate(run) for run in runs]
    series: list[list[Series]] = [[] for _ in tried]
    notes: list[dict[str, list[str]]] = [{} for _ in tried]  # the files of which each sentence holds
    unused, likely_zone_ms = {}, 0.0
    # A query's times are exact, so it goes first and tells the host's zone.
    for samples in sorted(files, key=lambda each: each.form != Form.QUERY):
        file = _File(samples)
        try:
            trials, is_sure = _choose(file, tried, facts, likely_zone_ms, any(series))
        except _Unplaced as why:
            unused[str(samples.path)] = f"Set aside {samples.path.name}, which changes no figure: {why}"
            continue
        for trial in trials:
            likely_zone_ms = trial.shift.utc_offset_ms or 0.0
            series[trial.run] += [_series(file, tried[trial.run], trial, m, is_sure) for m in trial.matches]
            for sentence in (*_account(file, trial, is_sure), *samples.notes):
                notes[trial.run].setdefault(sentence, []).append(samples.path.name)
    return Placed(
        [
            Sampling(
                tuple(own), tuple(text.replace("{files}", _listed(names)) for text, names in said.items())
            )
            for own, said in zip(series, notes, strict=True)
        ],
        unused,
    )


class _Unplaced(Exception):
    """Its text completes "Set aside FILE: "."""


def _choose(
    file: _File, runs: list[_Candidate], facts: HostFacts | None, likely_zone_ms: float, zone_is_known: bool
) -> tuple[list[_Trial], bool]:
    """The best trial, with those of other runs at the same time of day; and whether that time is sure."""
    samples = file.samples
    if samples.dating == "none":
        mean = samples.table.select(pl.mean("utilisation_share")).item()
        remedy = "`-o DT` to dmon" if samples.form == Form.DMON else "`timestamp` to --query-gpu"
        shown = "" if mean is None else f" Its mean utilisation is {percent(mean)}."
        raise _Unplaced(f"it has no times to place it by.{shown} Add {remedy}.")
    if not any(run.run.setup.has_clock and not run.run.setup.proves_on_cpu for run in runs):
        raise _Unplaced("the log does not say when a GPU worked.")
    trials = [
        trial
        for number, run in enumerate(runs)
        for shift in _shifts(file, run)
        if (trial := _try(file, number, run, shift, facts))
    ]
    fitting = [trial for trial in trials if trial.matches]
    if not any(run.run.setup.epoch for run in runs):
        return [_by_pattern_alone(fitting)], True
    if not trials:
        raise _Unplaced(_why_no_overlap(file, runs))
    if not fitting:
        nearest = min(trials, key=lambda trial: abs((trial.shift.utc_offset_ms or 0) - likely_zone_ms))
        raise _Unplaced(f"{nearest.fault}. Is it from this host and this run?")
    best = max(fitting, key=lambda trial: trial.strength)
    close = [trial for trial in fitting if trial.strength > best.strength - _CLEAR_LEAD]
    is_sure = len({_moment(trial, runs) for trial in close}) == 1
    if not is_sure:
        likely = [trial for trial in close if trial.shift.utc_offset_ms == likely_zone_ms]
        if len({_moment(trial, runs) for trial in likely}) != 1:
            raise _Unplaced("it fits the log at several times. Run nvidia-smi with TZ=UTC, and with dates.")
        best, is_sure = likely[0], zone_is_known
    elif not best.strength and best.shift.utc_offset_ms != likely_zone_ms:
        is_sure = False  # any hour's samples meet a short run in some zone
    return [trial for trial in fitting if _moment(trial, runs) == _moment(best, runs)], is_sure


def _moment(trial: _Trial, runs: list[_Candidate]) -> tuple[int, ...]:
    """The same for two runs' trials that put a file at the same time of day."""
    epoch = runs[trial.run].run.setup.epoch
    if epoch is None:
        return trial.run, round(trial.shift.ms)
    return (round((epoch - epoch.min) / timedelta(minutes=1) + trial.shift.ms / 60_000),)


def _shifts(file: _File, run: _Candidate) -> list[clocks.Shift]:
    setup = run.run.setup
    if not setup.has_clock or setup.proves_on_cpu:
        return []
    if setup.epoch:
        return clocks.shifts_by_zone(file.samples, file.times_ms, setup.epoch, run.run.end_at_ms)
    busy = max(run.busy.values(), key=lambda busy: busy.total_ms[-1], default=None)
    rows = file.utilisation if busy else ()
    return [shift for row in rows for shift in clocks.shifts_by_pattern(file.times_ms, row, busy)]  # type: ignore[arg-type]


def _by_pattern_alone(fitting: list[_Trial]) -> _Trial:
    ranked = sorted(fitting, key=lambda trial: -trial.strength)
    if ranked and ranked[0].strength > 0:
        best = ranked[0]
        rivals = [t for t in ranked if t.run != best.run or abs(t.shift.ms - best.shift.ms) > _EDGE_MS]
        if not rivals or rivals[0].strength < best.strength - 2 * _CLEAR_LEAD:
            return best
    raise _Unplaced(
        "the log has no dates, and its calls match the samples at no single time. Keep the prover's "
        "standard output in the log too."
    )


def _why_no_overlap(file: _File, runs: list[_Candidate]) -> str:
    form = "%Y-%m-%d %H:%M:%S" if file.samples.dating == "date" else "%H:%M:%S"
    first, last = file.samples.table.select(first=pl.min("local_time"), last=pl.max("local_time")).row(0)
    dated = [(run.run.setup.epoch, run.run.end_at_ms) for run in runs if run.run.setup.epoch]
    start, end = dated[0][0], dated[-1][0] + timedelta(milliseconds=dated[-1][1])
    zones = "" if file.samples.is_utc else ", in any time zone"
    return (
        f"it runs from {first:{form}} to {last:{form}}, when no GPU worked in the log{zones}. The log runs "
        f"from {start:%Y-%m-%d %H:%M:%S} to {end:%Y-%m-%d %H:%M:%S} UTC."
    )


def _try(
    file: _File, number: int, run: _Candidate, shift: clocks.Shift, facts: HostFacts | None
) -> _Trial | None:
    """None where the file meets no GPU's calls."""
    options: list[_Match] = []
    faults = []
    for gpu, busy in run.busy.items():
        first, last = np.searchsorted(file.times_ms, busy.at_ms[[0, -1]] - shift.ms).tolist()
        if last <= first:
            continue
        rows = slice(first, last, -((first - last) // _MOST_COMPARED))
        fits = fit_cards(
            file.times_ms[rows] + shift.ms,
            file.utilisation[:, rows],
            busy,
            file.is_coarse,
            not run.run.model,
        )
        cards, is_identified = _cards_for(file, gpu, facts)
        sound = sorted(
            (card for card in cards if not fits[card].fault), key=lambda card: -fits[card].strength
        )
        if not sound:
            fault = max((fits[card] for card in cards), key=lambda fit: fit.strength).fault if cards else None
            faults.append((gpu, fault or "it holds no samples of the card that the prover used"))
            continue
        best, *others = (fits[card] for card in sound)
        if is_identified or len(file.cards) == len(run.busy) == 1:
            options.append(_Match(gpu, sound[0], best, "identity"))
        elif best.is_confirmed and all(other.strength < best.strength - _CLEAR_LEAD for other in others):
            options.append(_Match(gpu, sound[0], best, "work"))
        elif same := [card for card in sound if _index(file, card) == _likely_index(gpu, facts)]:
            options.append(_Match(gpu, same[0], fits[same[0]], "number"))
        else:
            faults.append((gpu, "no sampled card can be told to be the one that the prover used"))
    if not options and not faults:
        return None
    matches: dict[int, _Match] = {}  # by card
    for match in sorted(options, key=lambda match: (match.matched_by == "number", -match.fit.strength)):
        matches.setdefault(match.card, match)
    named = [f"on GPU {gpu}, {fault}" if len(run.busy) > 1 else fault for gpu, fault in faults]
    return _Trial(
        number, shift, sorted(matches.values(), key=lambda match: match.gpu), next(iter(named), None)
    )


def _cards_for(file: _File, gpu: int, facts: HostFacts | None) -> tuple[list[int], bool]:
    """The sampled cards that this GPU may be, and whether the host's facts have settled it."""
    own, is_sure = card_of(facts, gpu)
    if own and is_sure:
        names = {"uuid": plain_uuid(own.uuid or ""), "bus": plain_bus(own.bus_id or ""), "index": own.index}
        for column, name in names.items():
            written = [card[column].drop_nulls().first() for card in file.cards]
            if name is not None and None not in written:
                return [card for card, each in enumerate(written) if each == name], True
    return list(range(len(file.cards))), False


def _index(file: _File, card: int) -> int:
    return int(next(iter(file.cards[card]["index"].drop_nulls()), card))


def _likely_index(gpu: int, facts: HostFacts | None) -> int:
    card = card_of(facts, gpu).card
    return card.index if card else gpu


def _series(file: _File, run: _Candidate, trial: _Trial, match: _Match, is_sure: bool) -> Series:
    table = file.cards[match.card].with_columns(at_ms=pl.col("file_ms") + trial.shift.ms).drop("file_ms")
    fit = match.fit
    return Series(
        path=file.samples.path,
        gpu=match.gpu,
        table=table.filter(pl.col("at_ms").is_between(0, run.run.end_at_ms + _EDGE_MS)),
        utc_offset_ms=trial.shift.utc_offset_ms,
        matched_by=match.matched_by,
        is_sure=is_sure and match.matched_by != "number",
        correlation=fit.correlation if fit.spread > 0 else None,
        mean_over_ms=fit.mean_over_ms,
        lag_ms=fit.lag_ms,
    )


def _account(file: _File, trial: _Trial, is_sure: bool) -> Iterator[str]:
    """Sentences in which `{files}` stands for the names of all the files of which they hold."""
    zone_ms = trial.shift.utc_offset_ms
    if zone_ms is None:
        yield "The log has no dates, so {files} went where utilisation follows its calls."
    elif not is_sure:
        yield (
            f"The times in {{files}} were taken as {clocks.zone_name(zone_ms)}, which the calls do not "
            "confirm, so these samples change no figure."
        )
    elif not file.samples.is_utc:
        day = " on the log's day" * (file.samples.dating == "time")
        yield f"The times in {{files}} were taken as {clocks.zone_name(zone_ms)}{day}."
    if unsure := [str(match.gpu) for match in trial.matches if match.matched_by == "number"]:
        yield (
            f"It is unsure which card in {{files}} is GPU {', '.join(unsure)}, since CUDA_VISIBLE_DEVICES "
            "may renumber them, so those samples change no figure. `gapscope fetch --sample` settles it."
        )
    for gpu, card, _, matched_by in trial.matches:
        if matched_by != "number" and (index := _index(file, card)) != gpu:
            how = ", by its pattern of work" * (matched_by == "work")
            yield f"The prover's GPU {gpu} is nvidia-smi's GPU {index}{how}."
    if trial.fault:
        yield f"Part of {{files}} went unused: {trial.fault}."


def _listed(names: list[str]) -> str:
    return " and ".join(names) if len(names) <= 2 else f"{len(names)} files of samples"
