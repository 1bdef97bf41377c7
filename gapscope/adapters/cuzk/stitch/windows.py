"""Deciding which call printed each line of a kind that no grammar places.

One thread prints a call's lines in a fixed order, so a new line stands between the same two known lines in
every call: its window. The window is learnt from the log. It is the narrowest that gives every line a call.

    barrier_wait A   barrier_wait B   new   batch_add A   new   batch_add B
    |---------------- window of A ------------------|
                     |----------------- window of B -----------------|
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from gapscope.adapters.cuzk.stitch.sections import FIELDS
from gapscope.util.arrays import Columns, Floats, Indices, Mask, first_known, known, neighbour_in_group, take

LOCKED = tuple(FIELDS)
PREP_THREAD = ("prep_msm", "b_g2_msm")
_MAIN_THREAD = (
    *("synth_start", "synth_end", "pickup", "start", *LOCKED),
    *("epilogue", "prove_start", "end", "finalizer"),
)
_IN_THE_PROVER = ("start", *LOCKED, *PREP_THREAD)
_END_SEQ = 2.0**32
_SAMPLE_LINES = 200  # at each end of the run, where the pipeline fills and drains and patterns break
_SAMPLE_PAIRS = 5000
_NEAR_CALLS = 128
_ADJACENT_SHARE = 0.9
_MOST_MISFITS = 0.1  # of the lines
_CLEAR_ODDS = 50
_MOST_CANDIDATES = 64
_MOST_ROUNDS = 40
_ON_TIME_SHARE = 0.97

# From a window's first kind, calls and lines, to whether each line can be its call's, by its time.
IsOnTime = Callable[[str, Indices, Indices], Iterator[Mask]]


@dataclass(frozen=True)
class Window:
    """For each call, the places between which it prints the line. NaN for a call that never got there."""

    after: str
    before: str
    open_seq: Floats
    close_seq: Floats
    is_cut: Mask  # the log's edge hides one of the two, so the call may not have printed the line

    @property
    def is_locked(self) -> bool:
        return self.before in LOCKED[1:] or (self.after in LOCKED[:-1])


@dataclass(frozen=True)
class Placing:
    """The window is None if none fits."""

    window: Window | None
    call: Indices  # for each line
    unsure_calls: Indices  # those that may have printed a line which could be given to none


def keyed_seq(seq: Floats, key: Floats | float) -> Floats:
    """Places such that each key's lines follow those of the key before, and so meet only its own calls."""
    return np.clip(seq, 0, _END_SEQ - 1) + key * _END_SEQ


def place_lines(
    anchors: Columns,
    seq: Floats,
    keys: tuple[Floats, Floats],
    *,
    is_locked: bool,
    likeness: Floats,
    is_on_time: IsOnTime,
) -> Placing:
    """`anchors` has the calls' seqs by kind, and `keys` a number for each call and each line.

    Lines of equal `likeness` say the same, so it does not matter which is whose.
    """
    call_key, line_key = keys
    sample = _sample(anchors, seq, line_key)
    nowhere = Placing(None, np.full(len(seq), -1), np.zeros(0, np.int64))
    if not len(sample):
        return nowhere
    near = _calls_near(anchors, seq[sample])
    near_anchors = {kind: seqs[near] for kind, seqs in anchors.items()}
    sample_seq = np.sort(keyed_seq(seq[sample], line_key[sample]))
    each = _lines_a_call(len(seq), len(call_key))
    marks = np.sort(np.concatenate([keyed_seq(seqs, call_key[near]) for seqs in near_anchors.values()]))
    scores = {}
    for ends in _window_ends(anchors):
        window = _window(near_anchors, call_key[near], *ends)
        if window.is_locked or not is_locked:
            # The engine's lines say whose they are, so one that does not is more likely the C++ prover's.
            is_unlikely = not call_key.any() and ends[0] not in _IN_THE_PROVER
            scores[ends] = _misfits(window, sample_seq, each), is_unlikely, _width(window, sample_seq, marks)
    if not scores or (best := min(scores.values()))[0] > _MOST_MISFITS * len(sample) + 1:
        return nowhere

    chosen, *rivals = (
        _assign(_window(anchors, call_key, *ends), keyed_seq(seq, line_key), each, likeness, is_on_time)
        for ends, (misfits, is_unlikely, width) in sorted(scores.items(), key=lambda item: item[1])
        if (misfits, is_unlikely) == best[:2] and len(sample) * np.log(width / best[2]) < np.log(_CLEAR_ODDS)
    )
    disputed = np.zeros(len(seq), bool)
    for rival in rivals:
        disputed |= (rival.call >= 0) & (rival.call != chosen.call)
    return replace(
        chosen,
        call=np.where(disputed, -1, chosen.call),
        unsure_calls=np.append(chosen.unsure_calls, chosen.call[disputed & (chosen.call >= 0)]),
    )


def _sample(anchors: Columns, seq: Floats, key: Floats) -> Indices:
    """Lines to learn from. Where the log begins or ends among calls, a line's own may be missing."""
    start_seq, end_seq = anchors["start"], anchors["end"]
    after = np.nanmax(end_seq[:_NEAR_CALLS][np.isnan(start_seq[:_NEAR_CALLS])], initial=-1)
    before = np.nanmin(start_seq[-_NEAR_CALLS:][np.isnan(end_seq[-_NEAR_CALLS:])], initial=np.inf)
    rows = np.flatnonzero(known(key) & (seq > after) & (seq < before))
    if len(rows) < len(seq) / 4:
        rows = np.flatnonzero(known(key))
    return np.union1d(rows[:_SAMPLE_LINES], rows[-_SAMPLE_LINES:])


def _calls_near(anchors: Columns, seq: Floats) -> Indices:
    start_seq = np.fmax.accumulate(first_known(anchors["start"], -1))
    rows = np.unique(np.searchsorted(start_seq, seq))[:, None] + np.arange(-_NEAR_CALLS, _NEAR_CALLS)
    return np.unique(rows.clip(0, len(start_seq) - 1))


def _lines_a_call(lines: int, calls: int) -> int | None:
    """None if it varies, and is often more than one."""
    each = max(round(lines / calls), 1)
    return each if lines <= 1.05 * calls + 2 or abs(lines / calls - each) < 0.05 else None


def _window_ends(anchors: Columns) -> list[tuple[str, str]]:
    """`earlier` and `later` stand for the neighbouring call's first and last line."""
    main = [kind for kind in _MAIN_THREAD if kind in anchors]
    locked = [kind for kind in LOCKED if kind in anchors]
    prep = [kind for kind in ("start", *PREP_THREAD, "end") if kind in anchors]
    first = "pickup" if "pickup" in anchors else "start"
    wide = [(locked[0], locked[-1])] if len(locked) > 1 else []
    wide += [("start", "end"), (first, main[-1]), (main[-1], "later"), ("earlier", first)]
    return list(dict.fromkeys([*pairwise(main), *pairwise(prep), *wide]))


def _window(anchors: Columns, key: Floats, after: str, before: str) -> Window:
    """Where a call lacks one of the two lines, its window reaches to its next known line."""
    is_cut = np.zeros(len(key), bool)
    if after == "earlier":
        close_seq = anchors[before]
        open_seq = first_known(take(close_seq, neighbour_in_group(key, close_seq, -1)), 0)
    elif before == "later":
        open_seq = anchors[after]
        close_seq = first_known(take(open_seq, neighbour_in_group(key, open_seq, 1)), np.inf)
    else:
        open_seq, close_seq = anchors[after], anchors[before]
        if np.isnan(open_seq + close_seq).any():
            thread = ("start", *PREP_THREAD, "end") if {after, before} & {*PREP_THREAD} else _MAIN_THREAD
            seqs = [anchors[kind] for kind in thread if kind in anchors]
            kinds = [kind for kind in thread if kind in anchors]
            is_cut = np.isnan(open_seq + close_seq) & np.isnan(anchors["start"] + anchors["end"])
            never = np.where(known(open_seq) | known(close_seq) | is_cut, 0, np.nan)
            open_seq = first_known(*seqs[kinds.index(after) :: -1], 0) + never
            close_seq = first_known(*seqs[kinds.index(before) :], np.inf) + never
    return Window(after, before, keyed_seq(open_seq, key), keyed_seq(close_seq, key), is_cut)


def _misfits(window: Window, seq: Floats, each: int | None) -> int:
    """How many lines are left over when each takes the first window that holds it and has room."""
    real = window.close_seq > window.open_seq
    opened, closed = (
        np.searchsorted(np.sort(edges[real]), seq) for edges in (window.open_seq, window.close_seq)
    )
    if each is None:
        return int((opened <= closed).sum())
    misfits = taken = 0
    for room, gone in zip((opened * each).tolist(), (closed * each).tolist(), strict=True):
        taken = max(taken, gone)
        if taken < room:
            taken += 1
        else:
            misfits += 1
    return misfits


def _width(window: Window, seq: Floats, marks: Floats) -> float:
    """In known lines. A line that keeps next to one end is printed together with it."""
    real = (window.close_seq > window.open_seq) & ~window.is_cut
    first, end = (np.searchsorted(marks, edges[real]) for edges in (window.open_seq, window.close_seq))
    place = np.searchsorted(marks, seq)
    if window.after != "earlier" and np.isin(place - 1, first).mean() >= _ADJACENT_SHARE:
        return 1.0
    if window.before != "later" and np.isin(place, end).mean() >= _ADJACENT_SHARE:
        return 1.0
    return float(np.maximum(end - first, 1).mean()) if real.any() else np.inf


def _assign(window: Window, seq: Floats, each: int | None, likeness: Floats, is_on_time: IsOnTime) -> Placing:
    order = np.argsort(seq, kind="stable")
    first, end = (np.searchsorted(seq[order], edges) for edges in (window.open_seq, window.close_seq))
    counts = np.where(window.close_seq > window.open_seq, end - first, 0)
    if each == 1:
        counts = np.minimum(counts, _MOST_CANDIDATES)
    call = np.repeat(np.arange(len(counts)), counts)
    line = order[np.arange(len(call)) + np.repeat(first - (np.cumsum(counts) - counts), counts)]
    choices = np.bincount(line, minlength=len(seq))
    owner = np.full(len(seq), -1)
    if choices.max() <= 1:
        owner[line] = call
        return Placing(window, owner, np.zeros(0, np.int64))
    for fits in chain(_beside_an_end(window, seq, call, line, each), is_on_time(window.after, call, line)):
        if np.count_nonzero(np.bincount(line[fits])) >= _ON_TIME_SHARE * np.count_nonzero(choices):
            call, line = call[fits], line[fits]
            break
    has_all = (
        np.count_nonzero(choices) >= 0.98 * (each or np.inf) * np.count_nonzero(counts[~window.is_cut]) - 1
    )
    for _ in range(_MOST_ROUNDS):
        is_sure = np.bincount(line, minlength=len(seq))[line] == 1
        if has_all:  # A call with no more lines to choose from than it prints has them all.
            held = np.bincount(owner + 1, minlength=len(counts) + 1)[1:]
            is_needed = (np.bincount(call, minlength=len(counts)) + held)[call] == each
            is_needed &= ~window.is_cut[call]
            is_sure |= is_needed & (np.bincount(line[is_needed], minlength=len(seq))[line] == 1)
        owner[line[is_sure]] = call[is_sure]
        is_full = np.bincount(owner + 1, minlength=len(counts) + 1)[1:] >= (each or np.inf)
        is_open = (owner[line] < 0) & ~is_full[call]
        call, line = call[is_open], line[is_open]
        if not is_sure.any() or not len(call):
            break
    if has_all and each == 1 and len(call):
        call = _share_alike_lines(owner, call, line, likeness)
    overfull = np.flatnonzero(np.bincount(owner + 1, minlength=2)[1:] > (each or np.inf))
    return Placing(window, owner, np.union1d(call, overfull))


def _beside_an_end(
    window: Window, seq: Floats, call: Indices, line: Indices, each: int | None
) -> Iterator[Mask]:
    """Where the line nearly always keeps one distance from an end: the pairs that this leaves possible."""
    for edge_seq in (window.open_seq, window.close_seq) if each == 1 else ():
        distance = seq[line] - edge_seq[call]
        values, counts = np.unique(distance[:_SAMPLE_PAIRS], return_counts=True)
        is_usual = distance == values[counts.argmax()]
        if np.count_nonzero(is_usual) >= _ADJACENT_SHARE * np.count_nonzero(np.bincount(line)):
            # A call with no line at that distance may have had its own pushed to another call's.
            is_served = np.bincount(call[is_usual], minlength=len(edge_seq)) > 0
            is_suspect = np.bincount(line[~is_served[call]], minlength=len(seq)) > 0
            is_served[call[is_usual & is_suspect[line]]] = False
            yield is_usual | (~is_served[call] & is_suspect[line])


def _share_alike_lines(owner: Indices, call: Indices, line: Indices, likeness: Floats) -> Indices:
    """Give a line to each call whose candidates all say the same. Returns the other calls."""
    firsts = np.flatnonzero(np.diff(call, prepend=-1))
    values = likeness[line]
    is_alike = np.minimum.reduceat(values, firsts) == np.maximum.reduceat(values, firsts)
    left = call[firsts[~is_alike]].tolist()
    for first, end in zip(firsts[is_alike], np.append(firsts[1:], len(call))[is_alike], strict=True):
        free = line[first:end][owner[line[first:end]] < 0]
        owner[free[:1]] = call[first]
    return np.array(left, np.int64)
