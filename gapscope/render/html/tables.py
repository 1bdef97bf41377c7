"""The rows of the partition table and of the gap lists."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.gaps import longest
from gapscope.model.vocabulary import NewColumn
from gapscope.render.html.excerpt import Excerpt
from gapscope.render.labels import call_marks
from gapscope.util.text import call_label

_MOST_BETWEEN_JOBS = 50
_MOST_GAPS = 300
Row = dict[str, Any]


@dataclass(frozen=True)
class PartitionTable:
    phases: list[str]  # the columns that sum to gpu_ms
    beside: list[str]  # those that overlap them
    known: set[str]  # the other columns that this log can fill
    marks: dict[str, str]  # the marks in use, and what they mean
    rows: list[Row]
    new: dict[str, NewColumn]  # the fields that gapscope does not know, unless they are among the phases


def partition_table(analysis: Analysis, excerpt: Excerpt) -> PartitionTable:
    own, beside = (analysis.vocabulary.placed(place) for place in ("call", "beside"))
    if excerpt.calls.is_empty():
        return PartitionTable([], [], set(), {}, [], {})
    records, numbers = analysis.run.records, excerpt.calls["call"]
    logged, breakdown = records.logged[numbers], records.breakdown[numbers]
    timed = {name for phase in own.values() for name in phase.timings}
    new = {name: column for name, column in analysis.vocabulary.new_columns.items() if name not in timed}
    calls = excerpt.calls.with_columns(
        *(logged[name] for name in new),
        *breakdown.drop("call"),
        *(logged[phase.timings[0]].alias(f"{name}_ms") for name, phase in beside.items()),
    ).with_columns(
        # A phase whose line is missing is blank, not 0.
        pl.when(logged.select(pl.coalesce(phase.timings).is_not_null()).to_series()).then(f"{name}_ms")
        for name, phase in own.items()
        if phase.timings
    )
    known = {name for name in calls.columns if calls[name].count()}
    if not analysis.setup.has_clock:
        known -= {"gpu", "start_at_ms"}
    if calls["gpu"].n_unique() < 2:
        known -= {"gpu"}
    phases = [
        phase
        for phase in own
        if f"{phase}_ms" in known and (not own[phase].is_rare or calls[f"{phase}_ms"].sum())
    ]
    flags = {name: phase.estimated_if for name, phase in own.items() if phase.estimated_if}
    rows = [
        {
            **call,
            "label": call_label(call),
            "marks": call_marks(call),
            "estimated": [name for name, flag in flags.items() if call[flag]],
        }
        for call in calls.to_dicts()
    ]
    marks = {word: meaning for row in rows for word, meaning in row["marks"]}
    if "doubtful" in marks:
        marks["doubtful"] = "Some of its lines may belong to another call."
    return PartitionTable(phases, list(beside), known, marks, rows, new)


@dataclass(frozen=True)
class GapList:
    """`rows` may be only the longest of the `count`."""

    count: int
    total_ms: float
    rows: list[Row]


def gap_lists(analysis: Analysis) -> dict[str, GapList]:
    """A row's `gap` is its place in `analysis.gaps`."""
    gaps = analysis.gaps.with_row_index("gap")
    worst, between_jobs = longest(gaps, 10), gaps.filter("job_ends")
    return {
        "worst": _gap_list(analysis, worst, worst),
        "between_jobs": _gap_list(
            analysis, between_jobs, longest(between_jobs, _MOST_BETWEEN_JOBS).sort("start_at_ms")
        ),
        "all": _gap_list(analysis, gaps, longest(gaps, _MOST_GAPS).sort("start_at_ms")),
    }


def _gap_list(analysis: Analysis, gaps: pl.DataFrame, listed: pl.DataFrame) -> GapList:
    rows = listed.with_columns(
        before=call_labels(analysis, listed["call_before"]), after=call_labels(analysis, listed["call_after"])
    )
    return GapList(len(gaps), float(gaps["duration_ms"].sum()), rows.to_dicts())


def call_labels(analysis: Analysis, numbers: pl.Series) -> pl.Series:
    calls = analysis.run.calls.select(pl.col("call", "job_id", "partition").gather(numbers)).to_dicts()
    return pl.Series([None if call["call"] is None else call_label(call) for call in calls], dtype=pl.String)
