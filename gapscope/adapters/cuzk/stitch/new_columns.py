"""Columns of the table of calls for the fields and events that no grammar knows."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch.line_calls import LineCalls, Pairs
from gapscope.adapters.cuzk.stitch.runs import RunLog
from gapscope.adapters.cuzk.stitch.schema import CALLS
from gapscope.adapters.cuzk.vocabulary import PHASES
from gapscope.logs.parse.grammar import kinds
from gapscope.logs.parse.new_fields import NewField, NewLine
from gapscope.logs.parse.quantities import UNITS, unit_in_name
from gapscope.model import run
from gapscope.model.vocabulary import NewColumn
from gapscope.util.arrays import Columns, Floats, floats, known, unknown
from gapscope.util.text import counted, listed, shown

_LINE_NAMES = {
    **{kind: kind.upper() for kind in ("synth_start", "synth_end")},
    **{kind: f"GPU_{kind.upper()}" for kind in ("pickup", "start", "end")},
    **{"lock_taken": "mutex_wait", "lock_released": "mutex_held", "ntt_h": "CUZK_NTT_H"},
}
# The names that a table of calls has, in any output.
TAKEN_NAMES = {
    *CALLS,
    *run.CALLS,
    *("run", "start_utc", "end_utc", "syntheses_running", "queue_depth"),
    *("breakdown", "h_msm_is_estimated", "label", "marks", "estimated", "at", "job"),
    *PHASES,
    *(f"{phase}_ms" for phase in PHASES),
}
_MOST_NOTES = 5  # of one sort


@dataclass
class NewColumns:
    """Each by its name in the table of calls."""

    values: Columns = field(default_factory=dict)
    about: dict[str, NewColumn] = field(default_factory=dict)
    dtypes: dict[str, pl.DataType] = field(default_factory=dict)
    printed_before: dict[str, str] = field(default_factory=dict)  # for those under the lock: which known line
    notes: list[str] = field(default_factory=list)

    def take_series(self) -> list[pl.Series]:
        """Empties `values`, so that both are never held whole."""
        return [
            pl.Series(name, self.values.pop(name), nan_to_null=True).cast(dtype, strict=False)
            for name, dtype in self.dtypes.items()
        ]


def own_lines(log: RunLog, line: NewLine) -> pl.DataFrame:
    """Of a batch spread over several threads, the first thread speaks for the call."""
    lines = line.among(log.events.stored(line.kind.name, log.rows(line.kind.name)))
    if "gpu_tid" in lines and lines["gpu_tid"].max():
        return lines.filter(pl.col("gpu_tid").fill_null(0) == 0)
    return lines


def ms_in(unit: str | None) -> float | None:
    """None for what is no time."""
    return float(UNITS[unit].size) if unit in UNITS and UNITS[unit].base == "ms" else None


def gather_declared_columns(calls: Columns, log: RunLog, line_calls: LineCalls) -> None:
    """Add the grammars' columns from the lines that the stitching has no use for."""
    for kind in kinds().values():
        if wanted := {column: name for column, name in kind.call_columns.items() if column not in calls}:
            lines = log.table(kind.name)
            values = [floats(lines, name) for name in wanted.values()]
            pairs = line_calls.pairs(kind.name, lines, values, [])
            for column, each in zip(wanted, values, strict=True):
                calls[column] = sum_by_call(each, pairs, line_calls.count)


def gather_new_columns(log: RunLog, line_calls: LineCalls) -> NewColumns:
    new_lines, columns = log.events.new_lines.lines, NewColumns()
    names, unsure, summed = _column_names(new_lines), list[str](), list[str]()
    for line in new_lines:
        if (lines := own_lines(log, line)).is_empty():
            continue
        values = {new: new.values(lines) for new in line.fields.values()}
        times_ms = [each * size for new, each in values.items() if (size := ms_in(new.unit))]
        pairs = line_calls.pairs(line.kind.name, lines, list(values.values()), times_ms)
        own = [names[line, new] for new in ([None] if line.is_event else []) + list(values)]
        if line.is_event:
            latest_ms = unknown(line_calls.count)
            np.fmax.at(latest_ms, pairs.call, floats(lines, "offset_ms")[pairs.line])
            columns.values[own[0]], columns.dtypes[own[0]] = latest_ms, pl.Float64()
            columns.about[own[0]] = NewColumn(
                str(line.head), own[0], _origin(line, pairs), "ms", is_moment=True
            )
        for new, each in values.items():
            _add_field(columns, names[line, new], new, line, pairs)
            columns.values[names[line, new]] = sum_by_call(each, pairs, line_calls.count)
        if pairs.unsure_lines or not len(pairs.line):
            unsure.append(
                f"{pairs.unsure_lines or len(lines):,} of the {counted(len(lines), 'line')} with "
                f"{listed(own, 3)} could not be tied to one call, and left nulls. "
                "To place a line for certain, print job_id and partition in it."
            )
        if line.kind.name != "ntt_h" and len(pairs.call) and np.bincount(pairs.call).max() > 1:
            summed += own
    columns.notes += [*unsure[:_MOST_NOTES], *_renamings(names, columns.about)]
    if len(unsure) > _MOST_NOTES:
        columns.notes.append(f"The same holds for {counted(len(unsure) - _MOST_NOTES, 'more new line')}.")
    if summed:
        columns.notes.append(
            f"Some calls print {listed(summed)} several times. A call has the sum of a field's values, and "
            "the last moment of an event."
        )
    return columns


def sum_by_call(values: Floats, pairs: Pairs, calls: int) -> Floats:
    has_value = known(values := values[pairs.line])
    call = pairs.call[has_value]
    return np.where(
        np.bincount(call, minlength=calls) > 0, np.bincount(call, values[has_value], calls), np.nan
    )


def _add_field(columns: NewColumns, name: str, new: NewField, line: NewLine, pairs: Pairs) -> None:
    declared = new.declared
    columns.dtypes[name] = pl.Int64() if new.is_whole else pl.Float64()
    columns.about[name] = NewColumn(
        new.name,
        shown(declared.label, 60) if declared.label else name,
        _origin(line, pairs),
        new.unit,
        meaning=declared.meaning and shown(declared.meaning, 300),
        cause=declared.cause,
        ms_each=ms_in(new.unit),
        is_locked=pairs.is_locked,
    )
    if pairs.is_locked and pairs.before:
        columns.printed_before[name] = pairs.before


def _origin(line: NewLine, pairs: Pairs) -> str:
    """Where the line stands, so that its author can see whether it was placed rightly."""
    after, before = (_LINE_NAMES.get(kind or "", kind) for kind in (pairs.after, pairs.before))
    if line.head is None:
        return f"in the {_LINE_NAMES.get(line.kind.name.removeprefix('gpu_'), line.kind.name)} line"
    head = shown(line.head.removesuffix(":"), 60)
    if after is None:
        return f"{head}, by its job" if len(pairs.call) else head
    if after == "earlier" or before == "later":
        return f"{head}, " + (f"after {after}" if before == "later" else f"before {before}")
    return f"{head}, between {after} and {before}"


def _column_names(lines: list[NewLine]) -> dict[tuple[NewLine, NewField | None], str]:
    """A name that is taken, or that two lines share, is led by its line's. None is an event's moment."""
    plain: dict[tuple[NewLine, NewField | None], str] = {}
    for line in lines:
        if line.is_event:
            plain[line, None] = f"{_word(str(line.head))}_at_ms"
        for field_ in line.fields.values():
            ending = f"_{field_.unit}" if field_.unit and not unit_in_name(field_.name) else ""
            plain[line, field_] = _word(field_.name) + ending
    uses = Counter(plain.values())
    names = {key: name for key, name in plain.items() if uses[name] == 1 and name not in TAKEN_NAMES}
    used = {*TAKEN_NAMES, *names.values()}
    for (line, new), name in plain.items():
        if (line, new) not in names:
            name = f"{_line_word(line, new)}_{name}"
            while name in used:
                name = f"new_{name}"
            names[line, new] = name
            used.add(name)
    return names


def _word(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "_", text.lower())


def _line_word(line: NewLine, new: NewField | None) -> str:
    if line.head is None:
        return line.kind.name
    if line.is_event:
        return _word(line.head) if new else "event"
    marker, _, words = line.head.replace(":", " ").strip().partition(" ")
    own = words.strip() or marker.removesuffix("TIMING").removeprefix("CUZK_")
    if not own and (first := next(iter(line.fields.values()))) is not new:
        own = first.name.rpartition("_")[0] if unit_in_name(first.name) else first.name
    return _word(own[:40]).strip("_") or "new"


def _renamings(names: dict[tuple[NewLine, NewField | None], str], present: Collection[str]) -> Iterator[str]:
    renamed = [
        f"{new.name if new else line.head} is the column {name}"
        for (line, new), name in names.items()
        if name in present and not name.startswith(_word(new.name if new else str(line.head)))
    ]
    if renamed:
        yield f"To keep apart fields of one name, {listed(renamed)}."
