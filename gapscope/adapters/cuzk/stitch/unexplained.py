"""Time under the lock that no known line explains, and the new fields that match it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from gapscope.adapters.cuzk.stitch.new_columns import NewColumns, ms_in, own_lines
from gapscope.adapters.cuzk.stitch.runs import RunLog
from gapscope.adapters.cuzk.stitch.sections import ROUNDING_MS, residual_ms
from gapscope.util.arrays import Columns, Floats, first_known, known, or_zero, quantile
from gapscope.util.text import counted, duration, listed

_SLACK_MS = 2 * ROUNDING_MS
_AGREEING_SHARE = 0.9  # of the calls
_UNWAITED_SHARE = 0.25  # without a barrier line: of the calls, those that a field must leave no wait
_MOST_TRIED, _MOST_SUMMED = 8, 3  # fields
_PHASES = {"ntt_msm_h": "ntt_msm_h_ms", "batch_add": "batch_add_ms", "tail_msm": "tail_msm_ms"}


@dataclass
class Unexplained:
    ms: Floats  # of each call, beyond what missing lines leave unknown
    matching: list[str] = field(default_factory=list)  # the new columns that add up to it
    phases_ms: Columns = field(default_factory=dict)  # those that a user's grammar gives a cause, by column
    barrier_ms: Floats | None = None  # what they leave of a wait that no line logs
    notes: list[str] = field(default_factory=list)


def allow_for_new_phases(lines: dict[str, Columns], log: RunLog) -> None:
    """Give the sections the range of what a new phase adds to gpu_total_ms, so that they still add up.

    This comes before any line has a call, so it goes by the means.
    """
    tails = lines["tail_msm"]
    parts = [lines[kind][name] for kind, name in (_PHASES | {"barrier_wait": "barrier_wait_ms"}).items()]
    if not log.events.new_lines.lines or not all(map(len, parts)):
        return
    spare_ms = float(tails["gpu_total_ms"].mean() - sum(part.mean() for part in parts))
    if not spare_ms > ROUNDING_MS:
        return
    low_ms, high_ms = 0.0, 4 * spare_ms
    for each_ms in _new_times_ms(log):
        if len(each_ms) and abs(each_ms.sum() / len(parts[0]) - spare_ms) <= ROUNDING_MS:
            is_once = abs(len(each_ms) - len(parts[0])) <= 1
            low_ms, high_ms = (
                (each_ms.min(), each_ms.max()) if is_once else (0.0, max(high_ms, each_ms.max()))
            )
    count = len(tails["gpu_total_ms"])
    tails["spare_low_ms"], tails["spare_high_ms"] = np.full(count, low_ms), np.full(count, high_ms)


def _new_times_ms(log: RunLog) -> Iterator[Floats]:
    for line in log.events.new_lines.lines:
        for new in line.fields.values():
            if size := ms_in(new.unit):
                values = new.values(own_lines(log, line))
                yield values[known(values)] * size


def find_unexplained(calls: Columns, new: NewColumns, has_barrier_lines: bool) -> Unexplained:
    found = Unexplained(residual_ms(calls) - calls["barrier_wait_ms"])
    found.ms = np.where(found.ms > _SLACK_MS, found.ms - 1, 0)  # roundings down leave about 1 ms over
    if new.about:
        _match_new_fields(found, calls, new, has_barrier_lines)
    left_ms = found.ms - sum(map(or_zero, found.phases_ms.values()))
    if not found.matching and (count := np.count_nonzero(left_ms > _SLACK_MS)):
        found.notes.append(
            f"The phases of {counted(int(count), 'call')} fall short of gpu_total_ms, usually by "
            f"{duration(quantile(left_ms[left_ms > _SLACK_MS], 0.5))}. No line explains that time, so its "
            "cause is unknown."
        )
    return found


def _match_new_fields(found: Unexplained, calls: Columns, new: NewColumns, has_barrier_lines: bool) -> None:
    inside_ms = calls["gpu_total_ms"] - sum(
        or_zero(calls[name]) for name in (*_PHASES.values(), "barrier_wait_ms")
    )
    outside_ms = calls["mutex_held_ms"] - calls["gpu_total_ms"] - or_zero(calls["prestage_ms"])
    room_ms = inside_ms + or_zero(outside_ms)
    times_ms = {}
    for name, about in new.about.items():
        each_ms = new.values[name] * about.ms_each if about.is_locked and about.ms_each else None
        fits = each_ms is not None and _share(each_ms - room_ms, -np.inf, _SLACK_MS) >= _AGREEING_SHARE
        if about.cause and each_ms is not None and fits:
            found.phases_ms[name] = each_ms
            room_ms = room_ms - or_zero(each_ms)
        elif about.cause:
            found.notes.append(
                f"{name} keeps no cause of its own: {_why_no_phase(about.ms_each, about.is_locked)}"
            )
        elif each_ms is not None and fits and np.nansum(each_ms) > 0:
            times_ms[name] = each_ms

    declared_ms = sum(map(or_zero, found.phases_ms.values()))
    least_share = (
        _AGREEING_SHARE if has_barrier_lines or np.isnan(residual_ms(calls)).all() else _UNWAITED_SHARE
    )
    for target_ms in (inside_ms - declared_ms, outside_ms, room_ms):
        if found.matching or not known(target_ms).any():
            continue
        found.matching = _adding_up_to(target_ms, times_ms, least_share)
        if found.matching and target_ms is outside_ms:
            found.ms = found.ms + sum(or_zero(times_ms[name]) for name in found.matching)
        elif found.matching and target_ms is room_ms:
            found.ms = found.ms + or_zero(outside_ms)
    matching_ms = sum((or_zero(times_ms[name]) for name in found.matching), np.zeros(len(room_ms)))
    if not has_barrier_lines and (found.matching or found.phases_ms):
        found.ms = np.clip(matching_ms + declared_ms, 0, np.maximum(or_zero(residual_ms(calls)), 0))
        waited_ms = residual_ms(calls) - found.ms
        found.barrier_ms = np.where(waited_ms <= ROUNDING_MS, 0, np.floor(waited_ms) - 1)
    if found.matching:
        found.notes.append(
            f"No known line explains {duration(quantile(matching_ms[matching_ms > 0], 0.5))} of a usual "
            f"call under the lock, so the cause is unknown. It matches the new {' + '.join(found.matching)}. "
            f"To give {'it' if len(found.matching) == 1 else 'them'} a cause, declare "
            f"{listed([new.about[name].logged_name for name in found.matching])} in a file for --grammar."
        )
    elif not has_barrier_lines and (
        unsure := [n for n, ms in times_ms.items() if quantile(ms, 0.5) > _SLACK_MS]
    ):
        found.notes.append(
            f"No line times the wait for CPU prep, so it is what the known phases leave. If {listed(unsure)} "
            "lies outside them, it counts as that wait until --grammar gives it a cause."
        )


def _why_no_phase(ms_each: float | None, is_locked: bool) -> str:
    if not ms_each:
        return 'nothing says that it is a time. Give it a unit in the grammar, such as unit = "ms".'
    if not is_locked:
        return "it is not printed under the lock."
    return "the known phases leave no room for it, so it is a part of one of them."


def _share(values_ms: Floats, low_ms: float, high_ms: float) -> float:
    values_ms = values_ms[known(values_ms)]
    return float(((values_ms >= low_ms) & (values_ms <= high_ms)).mean()) if len(values_ms) else 0.0


def _adding_up_to(target_ms: Floats, times_ms: Columns, least_share: float) -> list[str]:
    """The fewest fields that do, on the calls where there is more to explain than rounding."""
    largest = sorted(times_ms, key=lambda name: -np.nansum(times_ms[name]))[:_MOST_TRIED]
    for count in range(1, _MOST_SUMMED + 1):
        for names in combinations(largest, count):
            sum_ms = first_known(sum(or_zero(times_ms[name]) for name in names), 0)  # type: ignore[arg-type]
            telling = sum_ms > _SLACK_MS
            is_most = sum_ms.sum() > np.nansum(target_ms[target_ms > _SLACK_MS]) / 2
            if _share((target_ms - sum_ms)[telling], -ROUNDING_MS, _SLACK_MS) >= least_share and (
                is_most or least_share == _UNWAITED_SHARE
            ):
                return list(names)
    return []
