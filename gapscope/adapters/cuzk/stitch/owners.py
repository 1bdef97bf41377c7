"""Deciding which call printed each section, prep line, b_g2 line and epilogue line."""

from collections.abc import Iterable

import numpy as np

from gapscope.adapters.cuzk.stitch.matching import Match, Owners, match_lines
from gapscope.adapters.cuzk.stitch.runs import RunLog
from gapscope.adapters.cuzk.stitch.sections import ROUNDING_MS, SWAP_LINES, pick, residual_ms, seq_range
from gapscope.adapters.cuzk.stitch.timeline import Clock
from gapscope.logs.parse.grammar import kind_named
from gapscope.util.arrays import (
    Columns,
    Floats,
    Indices,
    first_known,
    known,
    or_zero,
    outside,
    quantile,
    unknown,
)
from gapscope.util.intervals import Intervals

Brackets = dict[str, tuple[Floats, Floats]]
_SLACK_MS = 2
_HINT_MS = 8  # the most that evidence built on another uncertain match may weigh
_AFTER_PREP = ("barrier_wait_seq", "batch_add_seq", "tail_msm_seq")


class Unlocks:
    """When each GPU's lock was released, going by an earlier match."""

    def __init__(self, gpus: Floats, unlock_ms: Floats) -> None:
        self._shift_ms = gpus * 2.0**40  # so that one sorted list serves all the GPUs
        self._sorted_ms = np.sort(
            np.append((unlock_ms + self._shift_ms)[known(unlock_ms + gpus)], [-np.inf, np.inf])
        )

    def distance_ms(self, call: Indices, at_ms: Floats) -> Floats:
        """From each moment to the nearest release on that call's GPU; NaN where either is unknown."""
        shifted_ms = at_ms + self._shift_ms[call]
        after = np.clip(np.searchsorted(self._sorted_ms, shifted_ms), 1, len(self._sorted_ms) - 1)
        return np.minimum(self._sorted_ms[after] - shifted_ms, shifted_ms - self._sorted_ms[after - 1])


def barrier_end_offset_ms(sections: Columns) -> Floats:
    """For sections that waited at the barrier: when their prep ended, from the start of the GPU phases."""
    wait_ms = first_known(sections["barrier_wait_ms"], residual_ms(sections))
    return np.where(wait_ms > ROUNDING_MS, sections["ntt_msm_h_ms"] + wait_ms, np.nan)


def match_sections(
    calls: Columns, sections: Columns, earliest_ms: Floats, latest_ms: Floats, unlocks: Unlocks | None = None
) -> Match:
    # Its first and last lines may share a millisecond with its call's, and so stand on either side of them.
    first_seq, last_seq = seq_range(sections)
    first_seq = first_known(sections["ntt_msm_h_seq"], first_seq)
    entry_ms, free_ms = calls["entry_at_ms"], calls["free_at_ms"] + 1
    length_ms = first_known(sections["mutex_held_ms"], sections["gpu_total_ms"], 0.0)
    before_lock_ms = first_known(
        sections["pre_lock_cpu_ms"] + sections["mutex_wait_ms"],
        sections["total_start_fn_ms"] - sections["mutex_held_ms"],
    )
    barrier_end_ms = barrier_end_offset_ms(sections)
    prep_end_ms = entry_ms + calls["prep_msm_ms"]
    # A call that outlived its own CPU work was kept by the lock, so it ends soon after its section.
    cpu_end_ms = prep_end_ms + calls["b_g2_msm_ms"] + or_zero(calls["epilogue_ms"])
    kept_until_ms = np.where(calls["end_at_ms"] - cpu_end_ms > 10, free_ms, np.nan)
    # prove_start_ms is total_start_fn_ms plus the freeing of a/b/c, and its line names its call.
    usual_freeing_ms = quantile(calls["prove_start_ms"], 0.5) - quantile(sections["total_start_fn_ms"], 0.5)
    usual_freeing_ms = float(np.fmax(usual_freeing_ms, 0))
    dated = known(before_lock_ms).all()

    def misfit(call: Indices, section: Indices) -> Floats:
        lock_ms = entry_ms[call] + before_lock_ms[section]
        low_ms = np.fmax(np.fmax(earliest_ms[section], entry_ms[call]), lock_ms)
        high_ms = np.fmin(np.fmin(latest_ms[section], free_ms[call] - length_ms[section]), lock_ms + 4)
        total = outside(low_ms - high_ms, -np.inf, _SLACK_MS)
        total += 1e4 * (first_seq[section] < calls["open_seq"][call])
        freeing_ms = calls["prove_start_ms"][call] - sections["total_start_fn_ms"][section]
        unusual = or_zero(abs(freeing_ms - usual_freeing_ms)) / (2 + usual_freeing_ms)
        total += outside(freeing_ms, -1, np.inf) + np.minimum(unusual, _HINT_MS)
        if unlocks:  # a call that waited gets the lock the moment that its GPU's holder drops it
            waited = sections["mutex_wait_ms"][section] > ROUNDING_MS
            off_ms = outside(unlocks.distance_ms(call, lock_ms), -np.inf, ROUNDING_MS)
            total += waited * np.minimum(off_ms, 2 * _HINT_MS)
        if not dated:
            by_prep_ms = prep_end_ms[call] - barrier_end_ms[section]
            total += np.minimum(outside(by_prep_ms, low_ms - ROUNDING_MS, high_ms + ROUNDING_MS), _HINT_MS)
            lag_ms = outside(kept_until_ms[call] - high_ms - length_ms[section], -np.inf, 10)
            total += np.minimum(0.05 * lag_ms, _HINT_MS / 4)
        return total

    owners = Owners(
        calls["open_seq"], calls["close_seq"] + SWAP_LINES, np.minimum(calls["close_seq"], 2.0**32)
    )
    return match_lines(owners, last_seq, sections["gpu_total_ms"], misfit)


def match_epilogues(calls: Columns, log: RunLog) -> None:
    """The epilogue line comes directly before its GPU_END and repeats nearly the same duration."""
    lines = _lines(log, "epilogue")

    def misfit(call: Indices, line: Indices) -> Floats:
        rest_ms = calls["gpu_ms"][call] - lines["pre_destructor_ms"][line]
        lines_between = calls["end_seq"][call] - lines["epilogue_seq"][line] - 1
        return outside(rest_ms, -_SLACK_MS, np.inf) + 0.01 * or_zero(abs(rest_ms)) + 0.1 * lines_between

    owners = Owners(calls["open_seq"], calls["end_seq"], calls["end_seq"])
    calls |= pick(lines, match_lines(owners, lines["epilogue_seq"], lines["pre_destructor_ms"], misfit).line)


def cpu_brackets(log: RunLog, clocks: Iterable[Clock]) -> Brackets:
    """For each prep line and each b_g2 line, the narrowest bracket that these clocks give together."""
    seqs = {kind: log.numbers(kind, "seq") for kind in ("prep_msm", "b_g2_msm")}
    brackets = {kind: (unknown(len(seq)), unknown(len(seq))) for kind, seq in seqs.items()}
    for clock in clocks:
        for kind, (low_ms, high_ms) in brackets.items():
            own_low_ms, own_high_ms = clock.bracket(seqs[kind])
            np.fmax(low_ms, own_low_ms, out=low_ms)
            np.fmin(high_ms, own_high_ms, out=high_ms)
    return brackets


def match_cpu_lines(
    calls: Columns, log: RunLog, brackets: Brackets, prep_bounds_ms: tuple[Floats, Floats]
) -> None:
    """Prep starts at the call's entry and b_g2 directly after it, so each must end inside its bracket."""
    entry_ms, end_ms = calls["entry_at_ms"], calls["end_at_ms"]
    last_seq = first_known(calls["end_seq"], calls["failure_seq"], np.inf)

    preps = _lines(log, "prep_msm")
    prep_low_ms, prep_high_ms = brackets["prep_msm"]
    g2 = _lines(log, "b_g2_msm", "num_circuits")
    g2_low_ms, g2_high_ms = brackets["b_g2_msm"]
    g2_start_ms = (
        first_known(g2_low_ms, -np.inf) - g2["b_g2_msm_ms"],
        first_known(g2_high_ms, np.inf) - g2["b_g2_msm_ms"],
    )
    g2_starts = Intervals.covering(g2_start_ms[0] - ROUNDING_MS, g2_start_ms[1] + ROUNDING_MS)

    def prep_misfit(call: Indices, line: Indices) -> Floats:
        done_ms = entry_ms[call] + preps["prep_msm_ms"][line] + 1
        low_ms = np.fmax(prep_low_ms[line], prep_bounds_ms[0][call]) - _SLACK_MS
        high_ms = np.fmin(prep_high_ms[line], prep_bounds_ms[1][call]) + _SLACK_MS
        # b_g2 follows at once, so a prep that ends where no b_g2 line can have begun is another call's.
        return outside(done_ms, low_ms, high_ms) + ~g2_starts.holds(done_ms) * _SLACK_MS

    before_seq = first_known(*(calls[name] for name in _AFTER_PREP if name in calls), last_seq)
    owners = Owners(calls["open_seq"], before_seq, calls["open_seq"])
    prep = match_lines(owners, preps["prep_msm_seq"], preps["prep_msm_ms"], prep_misfit)
    calls |= pick(preps, prep.line)

    prep_end_ms = entry_ms + calls["prep_msm_ms"]

    def b_g2_misfit(call: Indices, line: Indices) -> Floats:
        done_ms = prep_end_ms[call] + g2["b_g2_msm_ms"][line] + 1.5
        high_ms = np.fmin(g2_high_ms[line], end_ms[call] + 1) + _SLACK_MS
        # With no prep line the fit cannot be checked, so any call that can check it goes first.
        return np.where(known(done_ms), outside(done_ms, g2_low_ms[line] - _SLACK_MS, high_ms), _HINT_MS)

    after_seq = first_known(calls["prep_msm_seq"], calls["open_seq"])
    b_g2 = match_lines(
        Owners(after_seq, last_seq, after_seq), g2["b_g2_msm_seq"], g2["b_g2_msm_ms"], b_g2_misfit
    )
    calls |= pick(g2, b_g2.line)
    calls["cpu_doubtful"] = (prep.doubtful | b_g2.doubtful).astype(np.float64)
    if log.events.new_lines.lines:
        calls["prep_msm_seq_tied"] = prep.is_tied.astype(np.float64)
        calls["b_g2_msm_seq_tied"] = (b_g2.is_tied | prep.is_tied).astype(np.float64)  # dated from its prep


def _lines(log: RunLog, kind: str, *own_fields: str) -> Columns:
    fields = {f"{kind}_seq": "seq", **kind_named(kind).call_columns, **{name: name for name in own_fields}}
    return {column: log.numbers(kind, name) for column, name in fields.items()}
