"""Two runs, their difference, and whether it is more than noise."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from gapscope.app.compare.likeness import different_work
from gapscope.app.compare.side import Measure, Side, in_one_measure, side_effects, split_phases
from gapscope.app.compare.statistics import (
    CONFIDENCE,
    Difference,
    Estimate,
    difference,
    minutes_to_tell,
    share_bounds,
)
from gapscope.app.compare.trouble import Trouble, trouble_in
from gapscope.model.history import ChangedSetting, varied_settings

Verdict = Literal["better", "worse", "within noise", "not comparable"]
NO_CLOCK = (
    "Without TIMELINE lines in every log, only the time under the lock is compared, and idle time "
    "is unknown. Capture the daemon's whole stderr for seconds per proof."
)
_LEAST_CAUSE_SHARE = 0.005  # of the slower run's time; a smaller change is never singled out
_LEAST_SHARE_TO_TELL = 0.03
_LEAST_PHASE_MS = 2.0  # the log's figures are whole milliseconds


@dataclass(frozen=True)
class Row:
    """A cause in seconds a proof, a phase in milliseconds a call, or a user's field in its own unit."""

    name: str
    difference: Difference
    is_estimated: bool
    is_clear: bool  # beyond noise, and large enough to matter


@dataclass(frozen=True)
class Comparison:
    before: Side
    after: Side
    confidence: float
    total: Difference
    share_bounds: tuple[float, float] | None  # of after / before - 1
    causes: list[Row]
    phases: list[Row]
    fields: list[Row]
    settings: list[ChangedSetting]
    side_effects: list[ChangedSetting]
    different_work: list[str]
    trouble: Trouble | None  # the after's

    @property
    def measure(self) -> Measure:
        return self.after.measure

    @property
    def in_gpu_seconds(self) -> bool:
        """Whether causes are summed over the GPUs, so that one more GPU does not seem to save computing."""
        return self.before.gpus != self.after.gpus

    @property
    def change_share(self) -> float:
        return self.total.after / self.total.before - 1

    @property
    def pace_verdict(self) -> Verdict:
        """Of the figures alone, whatever the runs proved and whatever became of them."""
        low, high = self.share_bounds or (0, 0)
        return "better" if high < 0 else "worse" if low > 0 else "within noise"

    @property
    def verdict(self) -> Verdict:
        if self.different_work:
            return "not comparable"
        if self.trouble:
            return "worse" if self.trouble.is_new else "not comparable"
        return self.pace_verdict

    @property
    def share_to_tell(self) -> float:
        """The measured change, unless that is next to nothing: a larger one may still hide in the noise."""
        return math.copysign(max(abs(self.change_share), _LEAST_SHARE_TO_TELL), self.change_share)

    @property
    def minutes_to_tell(self) -> int | None:
        """How long each run must be to show that share beyond noise. None if a day would not do."""
        sides = [(side.total, side.elapsed_ms) for side in (self.before, self.after)]
        return minutes_to_tell(sides, self.share_to_tell, self.confidence)

    @property
    def is_thin(self) -> bool:
        return self.before.is_thin or self.after.is_thin

    @property
    def is_comparable(self) -> bool:
        return self.verdict != "not comparable" and not self.is_thin

    @property
    def warnings(self) -> list[str]:
        doubts = [f"The before run {doubt}" for doubt in self.before.doubts]
        doubts += [f"The after run {doubt}" for doubt in self.after.doubts]
        return [*self.different_work, *doubts, *([] if self.after.pace else [NO_CLOCK])]


def compare(before: Side, after: Side, confidence: float = CONFIDENCE) -> Comparison:
    before, after = in_one_measure([before, after])
    varied = varied_settings([before.settings, after.settings])
    return Comparison(
        before,
        after,
        confidence,
        total=difference(before.total, after.total, confidence),
        share_bounds=share_bounds(before.total, after.total, confidence),
        causes=cause_rows(before, after, confidence, before.gpus if before.gpus == after.gpus else 1),
        phases=phase_rows(before, after, confidence),
        fields=field_rows(before, after, confidence),
        settings=[ChangedSetting(name, before.settings[name], after.settings[name]) for name in varied],
        side_effects=[
            ChangedSetting(name, str(was), str(now))
            for name, (was, now) in side_effects([before, after]).items()
        ],
        different_work=list(different_work(before.workload, after.workload)),
        trouble=trouble_in(after, before),
    )


def cause_rows(before: Side, after: Side, confidence: float, gpus: int = 1) -> list[Row]:
    """In GPU-seconds a proof, divided by `gpus`."""
    if not before.pace or not after.pace or before.pace.causes.keys() != after.pace.causes.keys():
        return []  # of two provers, the shared ones would not add up
    least = _LEAST_CAUSE_SHARE * max(side.total.value * side.gpus / gpus for side in (before, after))
    estimated = before.estimated_causes | after.estimated_causes
    was, now = before.pace.causes, after.pace.causes
    rows = [
        _row(name, was[name].times(1 / gpus), now[name].times(1 / gpus), confidence, name in estimated, least)
        for name in after.vocabulary.causes
    ]
    if split_phases(before.vocabulary) == split_phases(after.vocabulary):
        return rows
    # Splitting a phase moves the estimates by itself.
    return [replace(row, is_clear=False) if row.is_estimated else row for row in rows]


def phase_rows(before: Side, after: Side, confidence: float) -> list[Row]:
    estimated = before.estimated_phases | after.estimated_phases
    return [
        _row(name, was, after.phases[name], confidence, name in estimated, _LEAST_PHASE_MS)
        for name, was in before.phases.items()
        if name in after.phases
    ]


def field_rows(before: Side, after: Side, confidence: float) -> list[Row]:
    return [
        _row(name, was, after.fields[name], confidence, False, 0)
        for name, was in before.fields.items()
        if name in after.fields
    ]


def _row(name: str, was: Estimate, now: Estimate, confidence: float, is_estimated: bool, least: float) -> Row:
    change = difference(was, now, confidence)
    return Row(name, change, is_estimated, change.direction is not None and abs(change.change) >= least)
