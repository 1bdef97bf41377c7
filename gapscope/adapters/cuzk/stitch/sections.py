"""Sections: the lines that one call printed while it held a GPU's lock.

lock_taken  prestage  ntt_h  ntt_msm_h  barrier_wait  batch_add  tail_msm  lock_released
                     |<--------------------- gpu_total_ms ------------------>|
"""

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch.runs import RunLog
from gapscope.adapters.cuzk.stitch.timeline import Clock
from gapscope.logs.parse.grammar import kind_named
from gapscope.util.arrays import (
    Columns,
    Floats,
    Indices,
    Mask,
    first_known,
    floats,
    known,
    or_zero,
    outside,
    take,
)

# In the order printed: each kind of line, and {column: field} for what only the stitching needs of it.
_OWN_FIELDS: dict[str, dict[str, str]] = {
    "lock_taken": {},
    "prestage_setup": {"prestaged": "prestaged", "domain": "domain"},
    "ntt_h": {"ntt_h_total_ms": "total_ms"},
    **{kind: {} for kind in ("ntt_msm_h", "barrier_wait", "batch_add", "tail_msm", "lock_released")},
}
FIELDS = {kind: kind_named(kind).call_columns | own for kind, own in _OWN_FIELDS.items()}
# For each of those kinds: the moment at which it is printed, and its place among that moment's lines.
_GROUPS, _PLACES = np.array([(2, 2), (2, 3), (0, 0), (0, 1), (0, 2), (1, 0), (2, 0), (2, 1)], dtype=np.int8).T
SWAP_LINES = 16  # how far a line may stand from its place, among others of its millisecond
ROUNDING_MS = 4  # each of four phases is rounded down


def locked_lines(log: RunLog) -> dict[str, Columns]:
    """Each kind's columns. Of a batch spread over several threads, the first thread speaks for the call."""
    lines = {}
    for kind, fields in FIELDS.items():
        table = log.table(kind)
        if "gpu_tid" in table.columns:
            table = table.filter(pl.col("gpu_tid").fill_null(0) == 0)
        if kind == "prestage_setup":
            table = table.with_columns(prestaged=pl.col("status").cast(pl.String) == "ok")
        lines[kind] = {f"{kind}_seq": floats(table, "seq")} | {
            name: floats(table, field) for name, field in fields.items()
        }
    return lines


def pick(lines: Columns, rows: Indices) -> Columns:
    return {name: take(values, rows) for name, values in lines.items()}


def sections_in_order(lines: dict[str, Columns], holes_seq: Floats) -> Columns:
    """Under one lock, calls print one after another: a section ends with that order, or at a hole."""
    per_circuit = len(lines["ntt_msm_h"]["ntt_msm_h_seq"]) > 0
    kinds = [kind for kind in FIELDS if kind != "ntt_h" or not per_circuit]
    seqs = [lines[kind][f"{kind}_seq"] for kind in kinds]
    step = np.repeat(np.arange(len(kinds)), [len(seq) for seq in seqs])
    order = np.argsort(np.concatenate(seqs), kind="stable")
    order = order[_untangle_simultaneous(np.array([list(FIELDS).index(kind) for kind in kinds])[step[order]])]
    step = step[order]
    begins = np.diff(step, prepend=len(kinds)) <= 0
    if len(holes_seq):
        begins |= np.diff(np.searchsorted(holes_seq, np.concatenate(seqs)[order]), prepend=0) > 0
    section = np.cumsum(begins) - 1
    count = int(section[-1]) + 1 if len(section) else 0
    sections: Columns = {}
    for number, kind in enumerate(kinds):
        rows = np.full(count, -1)
        rows[section[step == number]] = np.arange(len(seqs[number]))
        sections |= pick(lines[kind], rows)
    if per_circuit:
        sections |= _sum_circuits(lines["ntt_h"], sections)
    return sections


def _untangle_simultaneous(kinds: Indices) -> Indices:
    """An order for a lock's lines in which those that share a millisecond stand as they were printed.

    `kinds` index FIELDS. A log store may swap the lines of a hand-over, and those around a barrier.
    """
    group, place = _GROUPS[kinds], _PLACES[kinds]
    swapped = np.flatnonzero((group[1:] == group[:-1]) & (place[1:] < place[:-1]))
    order = np.arange(len(kinds))
    if not len(swapped):
        return order
    firsts = np.flatnonzero(np.diff(group, prepend=-1))
    spell = np.cumsum(np.diff(group, prepend=-1) != 0) - 1
    # Where a kind repeats, or the phase before is not there, lines are missing rather than swapped.
    is_whole = np.add.reduceat(1 << place, firsts) == np.bitwise_or.reduceat(1 << place, firsts)
    is_whole &= np.append(False, (group[firsts[1:]] - group[firsts[:-1]]) % 3 == 1)
    return np.lexsort((np.where(is_whole[spell], place, 0), spell))


def _sum_circuits(ntt_h: Columns, sections: Columns) -> Columns:
    """A batch prints a CUZK_NTT_H line per circuit, all before its batch_add line."""
    count = len(sections["ntt_msm_h_seq"])
    past_ntt = first_known(*(sections[f"{kind}_seq"] for kind in ("batch_add", *list(FIELDS)[3:])))
    rows = np.flatnonzero(known(past_ntt))
    section = np.append(rows, count)[np.searchsorted(past_ntt[rows], ntt_h["ntt_h_seq"])]
    if not len(section):
        return dict.fromkeys((*ntt_h, "ntt_h_lines"), np.broadcast_to(np.nan, count))
    circuits = np.bincount(section, minlength=count + 1)[:count].astype(np.float64)
    circuits[circuits == 0] = np.nan
    sums = {name: np.bincount(section, ntt_h[name], count + 1)[:count] + 0 * circuits for name in ntt_h}
    last_seq = np.full(count + 1, np.nan)
    last_seq[section] = ntt_h["ntt_h_seq"]
    return sums | {"ntt_h_seq": last_seq[:count], "ntt_h_lines": circuits}


def seq_range(sections: Columns) -> tuple[Floats, Floats]:
    seqs = [sections[f"{kind}_seq"] for kind in FIELDS]
    return np.fmin.reduce(seqs), np.fmax.reduce(seqs)


def residual_ms(sections: Columns) -> Floats:
    """gpu_total_ms less the three GPU phases: the barrier wait, give or take rounding."""
    phases_ms = sections["ntt_msm_h_ms"] + sections["batch_add_ms"] + sections["tail_msm_ms"]
    return sections["gpu_total_ms"] - phases_ms


def sum_misfit_ms(sections: Columns) -> Floats:
    barrier_ms = sections["barrier_wait_ms"]
    least_ms = or_zero(barrier_ms) + sections.get("spare_low_ms", 0) - ROUNDING_MS
    return outside(
        residual_ms(sections), least_ms, barrier_ms + sections.get("spare_high_ms", 0) + 2 * ROUNDING_MS
    )


def line_doubts_ms(sections: Columns, kind: str) -> tuple[Floats | float, Floats | float]:
    """How much earlier and later than its offset a line may be printed, where a new phase lies among them."""
    if "spare_high_ms" not in sections:
        return 0.0, 0.0
    spare_ms = or_zero(sections["spare_high_ms"])
    return (
        spare_ms if kind == "batch_add" else 0.0,
        spare_ms if kind in ("ntt_h", "ntt_msm_h", "barrier_wait") else 0.0,
    )


def is_whole(sections: Columns) -> Mask:
    return known(residual_ms(sections)) & ~(sum_misfit_ms(sections) > 0)


def line_offsets_ms(sections: Columns) -> Columns:
    """When each line was printed, counted from the start of the GPU phases."""
    zero = np.broadcast_to(0.0, len(sections["gpu_total_ms"]))
    total_ms, ntt_ms = sections["gpu_total_ms"], sections["ntt_msm_h_ms"]
    barrier_end_ms = ntt_ms + sections["barrier_wait_ms"]
    batch_end_ms = first_known(total_ms - sections["tail_msm_ms"], barrier_end_ms + sections["batch_add_ms"])
    return {
        "lock_taken": zero,
        "prestage_setup": zero,
        "ntt_h": first_known(ntt_ms, sections["ntt_h_total_ms"]),
        "ntt_msm_h": ntt_ms,
        "barrier_wait": first_known(barrier_end_ms, batch_end_ms - sections["batch_add_ms"]),
        "batch_add": batch_end_ms,
        "tail_msm": total_ms,
        "lock_released": sections["mutex_held_ms"],
    }


def start_bounds_ms(sections: Columns, clock: Clock) -> tuple[Floats, Floats]:
    """The earliest and latest start of the GPU phases that keeps every line inside its bracket."""
    earliest = latest = np.full(len(sections["gpu_total_ms"]), np.nan)
    for kind, offset_ms in line_offsets_ms(sections).items():
        if known(sections[f"{kind}_seq"]).any():
            low_ms, high_ms = clock.bracket(sections[f"{kind}_seq"])
            earlier_ms, later_ms = line_doubts_ms(sections, kind)
            earliest = np.fmax(earliest, low_ms - offset_ms - (later_ms + 1))
            latest = np.fmin(latest, high_ms - offset_ms + earlier_ms)
    return earliest, latest
