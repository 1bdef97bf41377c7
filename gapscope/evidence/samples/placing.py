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
from gapscope.evidence.placement import Clock, Match, Placement, choose, match_cards, zone_name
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
        """Of each GPU for which the log says when it worked."""
        if not self.run.setup.has_clock or self.run.setup.proves_on_cpu:
            return {}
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


class _Trial(NamedTuple):
    """One file under one clock on one run."""

    placement: Placement[Fit]
    fault: str | None  # why a GPU has no card


class _UnplacedError(Exception):
    """Its text completes "Set aside FILE: "."""


def place_samples(files: Sequence[Samples], runs: Sequence[Run], facts: HostFacts | None) -> Placed:
    candidates = [_Candidate(run) for run in runs]
    placed: list[tuple[_File, _Trial, bool]] = []
    unused = {}
    # A query's times are exact, so it goes first and tells the host's zone.
    for file in map(_File, sorted(files, key=lambda each: each.form != Form.QUERY)):
        zone_ms = (placed[-1][1].placement.clock.zone_ms or 0.0) if placed else None
        try:
            trials, is_sure = _place(file, candidates, facts, zone_ms)
            placed += [(file, trial, is_sure) for trial in trials]
        except _UnplacedError as why:
            path = file.samples.path
            unused[str(path)] = f"Set aside {path.name}, which changes no figure: {why}"
    return Placed(
        [_sampling([each for each in placed if each[1].placement.run is run]) for run in runs], unused
    )


def _sampling(placed: list[tuple[_File, _Trial, bool]]) -> Sampling:
    series: list[Series] = []
    notes: dict[str, list[str]] = {}  # the files of which each sentence holds
    for file, trial, is_sure in placed:
        series += [_series(file, trial.placement, match, is_sure) for match in trial.placement.matches]
        for sentence in (*_account(file, trial, is_sure), *file.samples.notes):
            notes.setdefault(sentence, []).append(file.samples.path.name)
    return Sampling(tuple(series), tuple(text.replace("{files}", _listed(of)) for text, of in notes.items()))


def _place(
    file: _File, runs: list[_Candidate], facts: HostFacts | None, known_zone_ms: float | None
) -> tuple[list[_Trial], bool]:
    """The file's place on each run that it covers, and whether its time is sure."""
    samples, likely_zone_ms = file.samples, known_zone_ms or 0.0
    if samples.dating == "none":
        mean = samples.table.select(pl.mean("utilisation_share")).item()
        remedy = "`-o DT` to dmon" if samples.form == Form.DMON else "`timestamp` to --query-gpu"
        shown = "" if mean is None else f" Its mean utilisation is {percent(mean)}."
        raise _UnplacedError(f"it has no times to place it by.{shown} Add {remedy}.")
    if not any(run.busy for run in runs):
        raise _UnplacedError("the log does not say when a GPU worked.")
    trials = [
        trial for run in runs for clock in _clocks(file, run) if (trial := _try(file, run, clock, facts))
    ]
    fitting = [trial.placement for trial in trials if trial.placement.matches]
    is_dated = any(run.run.setup.epoch for run in runs)
    chosen, is_sure = choose(fitting, _CLEAR_LEAD if is_dated else 2 * _CLEAR_LEAD, _EDGE_MS, likely_zone_ms)
    if not is_dated and not (chosen and chosen[0].strength):
        raise _UnplacedError(
            "the log has no dates, and its calls match the samples at no single time. Keep the prover's "
            "standard output in the log too."
        )
    if not trials:
        raise _UnplacedError(_why_no_overlap(file, runs))
    if not fitting:
        nearest = min(trials, key=lambda trial: abs((trial.placement.clock.zone_ms or 0) - likely_zone_ms))
        raise _UnplacedError(f"{nearest.fault}. Is it from this host and this run?")
    if not chosen:
        raise _UnplacedError("it fits the log at several times. Run nvidia-smi with TZ=UTC, and with dates.")
    if not is_sure:
        is_sure = known_zone_ms is not None
    elif not chosen[0].strength and chosen[0].clock.zone_ms != likely_zone_ms:
        is_sure = False  # any hour's samples meet a short run in some zone
    return [trial for trial in trials if any(trial.placement is each for each in chosen)], is_sure


def _clocks(file: _File, run: _Candidate) -> list[Clock]:
    if not run.busy:
        return []
    if epoch := run.run.setup.epoch:
        return clocks.by_zone(file.samples, file.times_ms, epoch, run.run.end_at_ms)
    busiest = max(run.busy.values(), key=lambda busy: busy.total_ms[-1])
    return [clock for row in file.utilisation for clock in clocks.by_pattern(file.times_ms, row, busiest)]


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


def _try(file: _File, run: _Candidate, clock: Clock, facts: HostFacts | None) -> _Trial | None:
    """None where the file meets no GPU's calls."""
    fits, identified = {}, []
    for gpu, busy in run.busy.items():
        first, last = np.searchsorted(file.times_ms, clock.from_log(busy.at_ms[[0, -1]])).tolist()
        if last > first:
            rows = slice(first, last, -((first - last) // _MOST_COMPARED))
            at_ms = file.times_ms[rows] + clock.zero_at_ms
            of_all = fit_cards(at_ms, file.utilisation[:, rows], busy, file.is_coarse, not run.run.model)
            cards, is_identified = _cards_for(file, gpu, facts)
            fits[gpu] = {card: of_all[card] for card in cards}
            if is_identified or len(file.cards) == len(run.busy) == 1:
                identified.append(gpu)
    if not fits:
        return None
    by_index = {_index(file, card): card for card in range(len(file.cards))}
    numbered = {gpu: by_index.get(_likely_index(gpu, facts), -1) for gpu in fits}
    placement = Placement(run.run, clock, match_cards(fits, _CLEAR_LEAD, numbered, identified))
    if (gpu := min(fits.keys() - {match.gpu for match in placement.matches}, default=-1)) < 0:
        return _Trial(placement, None)
    fault = _why_no_card(list(fits[gpu].values()))
    return _Trial(placement, f"on GPU {gpu}, {fault}" if len(run.busy) > 1 else fault)


def _why_no_card(fits: list[Fit]) -> str | None:
    if not fits:
        return "it holds no samples of the card that the prover used"
    if any(fit.holds for fit in fits):
        return "no sampled card can be told to be the one that the prover used"
    return max(fits, key=lambda fit: fit.standard_errors).fault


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


def _series(file: _File, placement: Placement[Fit], match: Match[Fit], is_sure: bool) -> Series:
    clock, fit = placement.clock, match.fit
    table = file.cards[match.card].with_columns(at_ms=pl.col("file_ms") + clock.zero_at_ms).drop("file_ms")
    return Series(
        path=file.samples.path,
        gpu=match.gpu,
        table=table.filter(pl.col("at_ms").is_between(0, placement.run.end_at_ms + _EDGE_MS)),
        utc_offset_ms=clock.zone_ms,
        matched_by=match.matched_by,
        is_sure=is_sure and match.matched_by != "number",
        correlation=fit.correlation if fit.spread > 0 else None,
        mean_over_ms=fit.mean_over_ms,
        lag_ms=fit.lag_ms,
    )


def _account(file: _File, trial: _Trial, is_sure: bool) -> Iterator[str]:
    """Sentences in which `{files}` stands for the names of all the files of which they hold."""
    zone_ms, matches = trial.placement.clock.zone_ms, trial.placement.matches
    if zone_ms is None:
        yield "The log has no dates, so {files} went where utilisation follows its calls."
    elif not is_sure:
        yield (
            f"The times in {{files}} were taken as {zone_name(zone_ms)}, which the calls do not "
            "confirm, so these samples change no figure."
        )
    elif not file.samples.is_utc:
        day = " on the log's day" if file.samples.dating == "time" else ""
        yield f"The times in {{files}} were taken as {zone_name(zone_ms)}{day}."
    if unsure := [str(match.gpu) for match in matches if match.matched_by == "number"]:
        yield (
            f"It is unsure which card in {{files}} is GPU {', '.join(unsure)}, since CUDA_VISIBLE_DEVICES "
            "may renumber them, so those samples change no figure. `gapscope fetch --sample` settles it."
        )
    for gpu, card, _, matched_by in matches:
        if matched_by != "number" and (index := _index(file, card)) != gpu:
            how = ", by its pattern of work" if matched_by == "work" else ""
            yield f"The prover's GPU {gpu} is nvidia-smi's GPU {index}{how}."
    if trial.fault:
        yield f"Part of {{files}} went unused: {trial.fault}."


def _listed(names: list[str]) -> str:
    return " and ".join(names) if len(names) <= 2 else f"{len(names)} files of samples"
