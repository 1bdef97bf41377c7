"""Rebuilding sections when several locks print at once, so that order alone does not tell them apart.

Each tail_msm line founds a section. The mutex lines join it by their sums, which dates it once it has a
call. The inner lines then join by their brackets and by summing to gpu_total_ms.
"""

import numpy as np

from gapscope.adapters.cuzk.stitch.matching import Misfit, Owners, match_lines
from gapscope.adapters.cuzk.stitch.sections import (
    FIELDS,
    SWAP_LINES,
    line_doubts_ms,
    line_offsets_ms,
    pick,
    sum_misfit_ms,
)
from gapscope.adapters.cuzk.stitch.timeline import Clock
from gapscope.util.arrays import Columns, Floats, Indices, first_known, known, or_zero, outside, take, unknown

_REACH_SECTIONS = 24  # how many other sections may end while one is open: eight GPUs, unevenly fast
_SLACK_MS = 2
_INNER_KINDS = ("batch_add", "barrier_wait", "ntt_msm_h")
_SUMMED = ("ntt_msm_h_ms", "barrier_wait_ms", "batch_add_ms", "tail_msm_ms", "gpu_total_ms")
_SPARE = ("spare_low_ms", "spare_high_ms")


def found_sections(lines: dict[str, Columns], clock: Clock) -> Columns:
    """Sections of a tail_msm line and, where logged, the two mutex lines."""
    count = len(lines["tail_msm"]["tail_msm_seq"])
    sections: Columns = {"doubtful": np.zeros(count)}
    for kind in FIELDS:
        sections |= pick(lines[kind], np.arange(count) if kind == "tail_msm" else np.full(count, -1))
    tail_seq, total_ms = sections["tail_msm_seq"], sections["gpu_total_ms"]
    tail_low_ms, tail_high_ms = clock.bracket(tail_seq)

    released = lines["lock_released"]
    released_low_ms, _ = clock.bracket(released["lock_released_seq"])

    def released_misfit(section: Indices, line: Indices) -> Floats:
        teardown_ms = released["mutex_held_ms"][line] - total_ms[section]
        late_ms = outside(released_low_ms[line] - teardown_ms, -np.inf, tail_high_ms[section] + _SLACK_MS)
        return 10 * outside(teardown_ms, 0, np.inf) + 0.1 * or_zero(abs(teardown_ms)) + late_ms

    owners = Owners(tail_seq - SWAP_LINES, _other_tail_seq(tail_seq, _REACH_SECTIONS // 3), tail_seq)
    _attach(sections, released, owners, released["total_start_fn_ms"], released_misfit)

    earliest_ms = tail_low_ms - first_known(sections["mutex_held_ms"], total_ms)
    _attach_lock_taken(sections, lines["lock_taken"], clock, earliest_ms, tail_high_ms - total_ms)
    # Many such lines read alike, so which of them it was is settled only once the section has a date.
    sections["lock_taken_seq"] = unknown(count)
    return sections


def _attach_lock_taken(
    sections: Columns, taken: Columns, clock: Clock, earliest_ms: Floats, latest_ms: Floats
) -> None:
    tail_seq = sections["tail_msm_seq"]
    before_lock_ms = taken["pre_lock_cpu_ms"] + taken["mutex_wait_ms"]
    low_ms, high_ms = clock.bracket(taken["lock_taken_seq"])
    wanted_ms = sections["total_start_fn_ms"] - sections["mutex_held_ms"]

    def misfit(section: Indices, line: Indices) -> Floats:
        return (
            outside(wanted_ms[section] - before_lock_ms[line], -1, 2)
            + outside(low_ms[line], -np.inf, latest_ms[section] + _SLACK_MS)
            + outside(high_ms[line], earliest_ms[section] - _SLACK_MS, np.inf)
        )

    order_seq = first_known(clock.seq_at(latest_ms), tail_seq)
    owners = Owners(_other_tail_seq(tail_seq, -_REACH_SECTIONS), tail_seq, order_seq)
    _attach(sections, taken, owners, before_lock_ms, misfit)


def fill_sections(
    sections: Columns, lines: dict[str, Columns], clock: Clock, earliest_ms: Floats, latest_ms: Floats
) -> None:
    """Add the inner lines, given bounds on when each section's GPU phases began."""
    _attach_lock_taken(sections, lines["lock_taken"], clock, earliest_ms, latest_ms)
    tail_seq = sections["tail_msm_seq"]
    after_seq = np.fmax(_other_tail_seq(tail_seq, -_REACH_SECTIONS), sections["lock_taken_seq"])

    def attach(kind: str, before_seq: Floats, with_sum: bool, after_seq: Floats = after_seq) -> None:
        low_ms, high_ms = clock.bracket(lines[kind][f"{kind}_seq"])
        values = lines[kind][next(iter(FIELDS[kind]))]
        offset_ms = line_offsets_ms(sections)[kind]
        earlier_ms, later_ms = line_doubts_ms(sections, kind)
        soonest_ms, last_ms = earliest_ms - earlier_ms, latest_ms + later_ms

        def misfit(section: Indices, line: Indices) -> Floats:
            printed_ms = values[line] if kind == "ntt_msm_h" else offset_ms[section]
            total = outside(soonest_ms[section] + printed_ms, -np.inf, high_ms[line] + _SLACK_MS)
            total += outside(last_ms[section] + printed_ms, low_ms[line] - _SLACK_MS, np.inf)
            if with_sum:
                trial = {name: sections[name][section] for name in _SUMMED + _SPARE if name in sections}
                trial[f"{kind}_ms"] = values[line]
                total += sum_misfit_ms(trial)
            return total

        by_rest_ms = line_offsets_ms(sections)["barrier_wait"] - or_zero(sections["barrier_wait_ms"])
        expected_ms = latest_ms + first_known(offset_ms, by_rest_ms, sections["gpu_total_ms"] / 2)
        owners = Owners(after_seq, before_seq, first_known(clock.seq_at(expected_ms), before_seq))
        _attach(sections, lines[kind], owners, values, misfit, trusted=not with_sum)

    # The first round goes backwards from the tail; the second mends what the sums then show to be wrong.
    for first_round in (True, False):
        before_seq = tail_seq
        for kind in _INNER_KINDS:
            attach(kind, before_seq, with_sum=not first_round or kind == "ntt_msm_h")
            if kind != "barrier_wait":  # most of these read 0, so their places are the least sure
                before_seq = first_known(sections[f"{kind}_seq"], before_seq)
        if not sum_misfit_ms(sections).any():
            break
    batch_add_seq = first_known(sections["batch_add_seq"], tail_seq)
    attach("barrier_wait", batch_add_seq, True, first_known(sections["ntt_msm_h_seq"] - 2, after_seq))
    attach("prestage_setup", before_seq, with_sum=False)
    _attach_ntt_detail(sections, lines["ntt_h"], after_seq)


def _attach_ntt_detail(sections: Columns, ntt_h: Columns, after_seq: Floats) -> None:
    phase_seq, phase_ms = sections["ntt_msm_h_seq"], sections["ntt_msm_h_ms"]

    def misfit(section: Indices, line: Indices) -> Floats:
        allocation_ms = phase_ms[section] - ntt_h["ntt_h_total_ms"][line]
        lines_between = abs(phase_seq[section] - ntt_h["ntt_h_seq"][line] - 1)
        return 10 * outside(allocation_ms, -2, np.inf) + 0.02 * or_zero(abs(allocation_ms)) + lines_between

    owners = Owners(after_seq, phase_seq + SWAP_LINES, phase_seq)
    _attach(sections, ntt_h, owners, ntt_h["ntt_kernels_ms"], misfit, trusted=True)
    sections["ntt_h_lines"] = np.where(known(sections["ntt_h_seq"]), 1.0, np.nan)


def _other_tail_seq(tail_seq: Floats, sections_away: int) -> Floats:
    rows = np.arange(len(tail_seq)) + sections_away
    return first_known(take(tail_seq, rows), np.inf if sections_away > 0 else -1)


def _attach(
    sections: Columns, lines: Columns, owners: Owners, values: Floats, misfit: Misfit, trusted: bool = False
) -> None:
    match = match_lines(owners, next(iter(lines.values())), values, misfit)
    sections |= pick(lines, match.line)
    sections[f"{next(iter(lines))}_tied"] = match.is_tied.astype(np.float64)
    if not trusted:
        sections["doubtful"] = np.maximum(sections["doubtful"], match.doubtful)
