"""Two runs, their difference, and whether it is more than noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.incidents import Incident
from gapscope.app.compare.likeness import LEAST_CALLS, Setting, changed_settings, different_work, doubts
from gapscope.app.compare.measure import Pace, measure_lock_time, measure_pace, measure_phases
from gapscope.app.compare.statistics import Difference, Estimate, difference, share_bounds
from gapscope.model.health import Health
from gapscope.util.arrays import Floats
from gapscope.util.errors import GapscopeError

Verdict = Literal["better", "worse", "within noise"]
_LEAST_CAUSE_SHARE = 0.005  # of the slower run's time; a smaller change is never singled out
_LEAST_PHASE_MS = 2.0  # the log's figures are whole milliseconds


@dataclass(frozen=True)
class Side:
    name: str
    analysis: Analysis
    incidents: Sequence[Incident] = ()
    health: Health | None = None  # of its host, at the log's end


@dataclass(frozen=True)
class Row:
    """A cause in seconds a proof, or a phase in milliseconds a call."""

    name: str
    difference: Difference
    is_estimated: bool
    is_clear: bool  # beyond noise, and large enough to matter


@dataclass(frozen=True)
class Comparison:
    before: Side
    after: Side
    measure: Literal["seconds_per_proof", "lock_seconds_per_call"]  # the second where a log has no clock
    total: Difference
    share_bounds: tuple[float, float] | None  # of after / before - 1
    causes: list[Row]
    phases: list[Row]
    blocks: tuple[list[float], list[float]]  # each side's measure along its run
    settings: list[Setting]  # those that differ
    different_work: list[str]
    doubts: list[str]

    @property
    def change_share(self) -> float:
        return self.total.after / self.total.before - 1

    @property
    def verdict(self) -> Verdict:
        low, high = self.share_bounds or (0, 0)
        return "better" if high < 0 else "worse" if low > 0 else "within noise"

    @property
    def is_thin(self) -> bool:
        return min(len(side.analysis.calls) for side in (self.before, self.after)) < LEAST_CALLS

    @property
    def is_comparable(self) -> bool:
        return not self.different_work and not self.is_thin

    @property
    def warnings(self) -> list[str]:
        return self.different_work + self.doubts


def compare(before: Side, after: Side) -> Comparison:
    analyses = before.analysis, after.analysis
    warnings = [*doubts("before", before.analysis), *doubts("after", after.analysis)]
    clocked = all(analysis.setup.has_clock for analysis in analyses)
    paces: list[Pace] = []
    totals: list[Estimate] = []
    for side, shares in zip((before, after), _proof_shares(*analyses), strict=True):
        pace = measure_pace(side.analysis, shares) if clocked else None
        total = pace.total if pace else None if clocked else measure_lock_time(side.analysis)
        if total is None:
            raise GapscopeError(
                f"{side.name} has no call that was timed to its end, so there is nothing to compare. "
                "Capture a longer run, with the daemon's whole stderr."
            )
        paces += filter(None, [pace])
        totals.append(total)
    if not clocked:
        warnings.append(
            "Without TIMELINE lines on both sides, only the time under the lock is compared, and idle time "
            "is unknown. Capture the daemon's whole stderr for seconds per proof."
        )
    return Comparison(
        before,
        after,
        measure="seconds_per_proof" if clocked else "lock_seconds_per_call",
        total=difference(*totals),
        share_bounds=share_bounds(*totals),
        causes=_cause_rows(analyses, *paces) if paces else [],
        phases=_phase_rows(*analyses),
        blocks=(paces[0].blocks, paces[1].blocks) if paces else ([], []),
        settings=changed_settings(*analyses),
        different_work=list(different_work(*analyses)),
        doubts=warnings,
    )


def _proof_shares(*analyses: Analysis) -> list[Floats]:
    """For each selected call. A kind's partitions count alike, though a log may hold only a job's start."""
    frames = [
        analysis.calls.select(
            pl.col("proof_kind").fill_null(""),
            whole_job=pl.col("partition").is_null(),
            share="proof_share",
        )
        for analysis in analyses
    ]
    share = pl.col("share")
    least = share.filter(share > 0).min().over("proof_kind", "whole_job")
    alike = pl.concat(frames).select(pl.when(pl.col("whole_job") | (share == 0)).then(share).otherwise(least))
    shares = np.split(alike.to_series().to_numpy(), np.cumsum([len(frame) for frame in frames[:-1]]))
    return [own * _weights(analysis) for own, analysis in zip(shares, analyses, strict=True)]


def _weights(analysis: Analysis) -> Floats:
    """What each call's kind of proof counts as, in proofs of the main kind."""
    weights = {kind: analysis.work.weight(kind) for kind in analysis.work.by_kind if kind}
    kinds = analysis.calls["proof_kind"]
    return kinds.replace_strict(weights, default=1.0, return_dtype=pl.Float64).to_numpy()


def _cause_rows(analyses: tuple[Analysis, Analysis], before: Pace, after: Pace) -> list[Row]:
    if before.causes.keys() != after.causes.keys():  # of two provers; the shared ones would not add up
        return []
    least = _LEAST_CAUSE_SHARE * max(before.total.value, after.total.value)
    return [
        _row(
            cause,
            difference(before.causes[cause], after.causes[cause]),
            any(analysis.causes[cause].basis == "estimated" for analysis in analyses),
            least,
        )
        for cause in analyses[1].vocabulary.causes
    ]


def _phase_rows(before: Analysis, after: Analysis) -> list[Row]:
    was, now = measure_phases(before), measure_phases(after)
    return [
        _row(
            phase,
            difference(was[phase], now[phase]),
            any(_is_estimated(analysis, phase) for analysis in (before, after)),
            _LEAST_PHASE_MS,
        )
        for phase in was
        if phase in now
    ]


def _is_estimated(analysis: Analysis, phase: str) -> bool:
    flag = analysis.vocabulary.phases[phase].estimated_if
    return flag is not None and analysis.breakdown[flag].any()


def _row(name: str, change: Difference, is_estimated: bool, least: float) -> Row:
    return Row(name, change, is_estimated, change.direction is not None and abs(change.change) >= least)
