"""The rows of the partition table and of the gap lists."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.vocabulary import PHASES
from gapscope.render.html.excerpt import Excerpt, longest
from gapscope.render.labels import call_label, call_marks

_RARE_PHASES = ("lock_setup", "unknown", "lock_rest")  # shown only where they take time
_LOGGED_BY = {
    **dict.fromkeys(("upload_ntt", "h_msm"), pl.coalesce("ntt_msm_h_ms", "msm_invoke_ms")),
    "barrier": pl.col("barrier_wait_ms"),
    "batch_add": pl.col("batch_add_ms"),
    "tail_msm": pl.col("tail_msm_ms"),
}
_MOST_BETWEEN_JOBS = 50
_MOST_GAPS = 300
Row = dict[str, Any]


@dataclass(frozen=True)
class PartitionTable:
    phases: list[str]  # the columns that sum to gpu_ms
    known: set[str]  # the other columns that this log can fill
    marks: dict[str, str]  # the marks in use, and what they mean
    rows: list[Row]


def partition_table(analysis: Analysis, excerpt: Excerpt) -> PartitionTable:
    calls = excerpt.calls.select(
        *("call", "job_id", "partition", "gpu", "worker", "status", "doubt", "cold", "pinned"),
        *("start_at_ms", "gpu_ms", "prep_msm_ms", "b_g2_msm_ms"),
        **{f"has_{phase}": logged.is_not_null() for phase, logged in _LOGGED_BY.items()},
    ).join(analysis.breakdown, on="call", maintain_order="left")
    # A phase whose line is missing is blank, not 0.
    calls = calls.with_columns(pl.when(f"has_{phase}").then(f"{phase}_ms") for phase in _LOGGED_BY)
    known = {name for name in calls.columns if calls[name].count()}
    if not analysis.run.setup.has_clock:
        known -= {"gpu", "start_at_ms"}
    if calls["gpu"].n_unique() < 2:
        known -= {"gpu"}
    phases = [
        phase
        for phase in PHASES
        if f"{phase}_ms" in known and (phase not in _RARE_PHASES or calls[f"{phase}_ms"].sum())
    ]
    rows = [{**call, "label": call_label(call), "marks": call_marks(call)} for call in calls.to_dicts()]
    marks = {word: meaning for row in rows for word, meaning in row["marks"]}
    if "doubtful" in marks:
        marks["doubtful"] = "Some of its lines may belong to another call."
    return PartitionTable(phases, known, marks, rows)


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
