"""The rows of the partition table and of the gap lists."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.device_work import records_beside
from gapscope.analysis.gaps import SHORTEST_GAP_MS, longest
from gapscope.model.result import RunResult
from gapscope.model.vocabulary import NewColumn
from gapscope.render.html.excerpt import Excerpt
from gapscope.render.incidents import stuck_calls
from gapscope.render.labels import call_marks
from gapscope.util.text import call_label, job_label

_MOST_BETWEEN_JOBS = 50
_MOST_GAPS = 300
_MOST_PIECES = 50  # of one gap
_NOTABLE_SHARE = 0.01
_STUCK = ("stuck", "It did not move during a stall. It is timed from its start to its end, or the stall's.")
Row = dict[str, Any]


@dataclass(frozen=True)
class PartitionTable:
    phases: list[str]  # the columns that sum to gpu_ms
    beside: list[str]  # those that overlap them
    known: set[str]  # the other columns that this log can fill
    marks: dict[str, str]  # the marks in use, and what they mean
    rows: list[Row]
    new: dict[str, NewColumn]  # the fields that gapscope does not know, unless they are among the phases


def partition_table(run: RunResult, excerpt: Excerpt) -> PartitionTable:
    analysis, stuck = run.analysis, stuck_calls(run)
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
    batched = _batched_jobs(analysis, calls)
    rows = [
        {
            **call,
            "label": call_label(call),
            "marks": [_STUCK] if call["call"] in stuck else call_marks(call),
            "stuck": stuck.get(call["call"]),
            "batched": batched.get(call["attempt"], []),
            "estimated": [name for name, flag in flags.items() if call[flag]],
        }
        for call in calls.to_dicts()
    ]
    marks = {word: meaning for row in rows for word, meaning in row["marks"]}
    if "doubtful" in marks:
        marks["doubtful"] = "Some of its lines may belong to another call."
    return PartitionTable(phases, list(beside), known, marks, rows, new)


def _batched_jobs(analysis: Analysis, calls: pl.DataFrame) -> dict[int, list[str]]:
    """By the attempt that these calls name, the other jobs that they prove."""
    leader, batched = pl.col("leader"), defaultdict(list)
    jobs = analysis.run.jobs.select("attempt", "leader", "job_id").drop_nulls()
    for _, first, job_id in jobs.filter(
        leader != pl.col("attempt"), leader.is_in(calls["attempt"].implode())
    ).rows():
        batched[first].append(job_label(job_id, None))
    return batched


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
    return GapList(len(gaps), float(gaps["duration_ms"].sum()), gap_rows(analysis, listed))


def gap_rows(analysis: Analysis, gaps: pl.DataFrame) -> list[Row]:
    """With what lies `before` and `after` each, its `pieces` in order, and its `parts`, the longest first.

    A piece is (cause, start, end), and a part (cause, what starved it, ms).
    """
    activity, reasons = analysis.evidence.activity, analysis.vocabulary.reasons
    if activity and not analysis.setup.has_log:
        gaps = records_beside(activity, gaps)
    else:
        gaps = gaps.with_columns(
            before=_call_labels(analysis, gaps["call_before"]),
            after=_call_labels(analysis, gaps["call_after"]),
        )
    rows: dict[int, Row] = {
        gap["gap"]: gap | {"pieces": [], "parts": defaultdict(float)} for gap in gaps.to_dicts()
    }
    pieces = analysis.gap_pieces.filter(pl.col("gap").is_in(gaps["gap"].implode())).sort("start_at_ms")
    for cause, reason, start_ms, end_ms, gap in pieces.rows():
        rows[gap]["parts"][cause, reasons.get(reason)] += end_ms - start_ms
        if len(own := rows[gap]["pieces"]) < _MOST_PIECES:
            own.append((cause, round(start_ms, 1), round(end_ms, 1)))
    for row in rows.values():
        parts = [(cause, reason, round(ms, 1)) for (cause, reason), ms in row["parts"].items()]
        row["parts"] = sorted(parts, key=lambda part: -part[2])
        row["causes"] = _notable_causes(row["parts"], row["duration_ms"])
    return list(rows.values())


def _notable_causes(parts: list[tuple[str, str | None, float]], whole_ms: float) -> dict[str, float]:
    """A hand-off of a millisecond ends most gaps, and is no second cause."""
    causes: dict[str, float] = defaultdict(float)
    for cause, _, ms in parts:
        causes[cause] += ms
    ranked = sorted(causes.items(), key=lambda each: -each[1])
    least_ms = max(SHORTEST_GAP_MS, _NOTABLE_SHARE * whole_ms)
    return dict(ranked[:1] + [each for each in ranked[1:] if each[1] >= least_ms])


def _call_labels(analysis: Analysis, numbers: pl.Series) -> pl.Series:
    calls = analysis.run.calls.select(pl.col("call", "job_id", "partition").gather(numbers)).to_dicts()
    return pl.Series([None if call["call"] is None else call_label(call) for call in calls], dtype=pl.String)
