"""The numbers of known lines that no analysis reads. They are put on their calls only for an export."""

from collections import Counter

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch.line_calls import LineCalls
from gapscope.adapters.cuzk.stitch.new_columns import TAKEN_NAMES, sum_by_call
from gapscope.adapters.cuzk.stitch.runs import RunLog
from gapscope.adapters.cuzk.stitch.timeline import WHOLE_JOB, Timeline
from gapscope.logs.parse.grammar import CLOCKS, Kind, kinds
from gapscope.util.arrays import Columns, first_known, floats


def minor_fields(log: RunLog, calls: pl.DataFrame) -> list[pl.Series]:
    """A name that is taken, or that two lines share, is led by its line's."""
    wanted = {kind: names for kind in kinds().values() if (names := _minor_names(kind))}
    uses = Counter(name for names in wanted.values() for name in names)
    timeline, columns = Timeline(log), []
    line_calls = LineCalls(_as_stitched(calls, timeline), None, timeline)
    for kind, names in wanted.items():
        if not log.has(kind.name):
            continue
        lines = log.table(kind.name)
        values = [floats(lines, name) for name in names]
        pairs = line_calls.pairs(kind.name, lines, values, [])
        for name, each in zip(names, values, strict=True):
            is_free = uses[name] == 1 and name not in TAKEN_NAMES and name not in calls
            column = name if is_free else f"{kind.name}_{name}"
            if lines[name].count() and column not in calls:
                sums = pl.Series(column, sum_by_call(each, pairs, len(calls)), nan_to_null=True)
                columns.append(sums.cast(lines.schema[name]))
    return columns


def _minor_names(kind: Kind) -> list[str]:
    if kind.grammar.prover != "cuzk" or not kind.is_timing or kind.lasts:
        return []
    numbers = (name for name, field in kind.fields.items() if field.type == "whole" and not field.column)
    return [name for name in numbers if name not in CLOCKS]


def _as_stitched(calls: pl.DataFrame, timeline: Timeline) -> Columns:
    """What placing a line needs of the finished table."""
    keys = calls.select(
        "worker",
        "gpu",
        "circuits",
        pl.col("^.*_seq$"),
        job=timeline.job_number,
        partition=pl.col("partition").fill_null(WHOLE_JOB),
        doubtful=(pl.col("doubt") == "locked lines").cast(pl.Int8),
        cpu_doubtful=pl.col("doubt").is_not_null().cast(pl.Int8),
    )
    columns = {name: floats(keys, name) for name in keys.columns}
    begun_seq = timeline.clock.seq_at(floats(calls, "start_at_ms"))
    has_clock = np.isfinite(columns["job"])
    return columns | {"open_seq": np.where(has_clock, first_known(columns["start_seq"], begun_seq), np.nan)}
