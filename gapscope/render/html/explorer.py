"""What the report's script draws and shows: the timeline's lanes, and each call's and gap's details."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC
from typing import Any

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.gaps import longest
from gapscope.analysis.stretches import cause_ms
from gapscope.render.html.excerpt import LEFT_AT_MS, MOST_CALLS, MOST_GAPS, Excerpt
from gapscope.render.html.quotes import quote_lines
from gapscope.render.html.sample_lanes import sample_bars
from gapscope.render.html.tables import GapList, PartitionTable, Row, gap_rows
from gapscope.render.lanes import pack_rows
from gapscope.render.slices import Slices
from gapscope.util.arrays import floats
from gapscope.util.intervals import Intervals
from gapscope.util.text import duration, job_label

_MOST_PIECES = 16 * MOST_CALLS  # of one lane; a log can hold any number with no call among them
_CALL_KEYS = ("call", "label", "marks", "gpu", "worker", "pinned", "gpu_ms")
_STRETCHES_A_STEP = 8  # where there are no calls, the timeline counts so many stretches as one


def explorer_data(
    analysis: Analysis,
    excerpt: Excerpt,
    slices: Slices | None,
    table: PartitionTable,
    lists: dict[str, GapList],
) -> dict[str, Any]:
    calls, gaps = _calls(analysis, excerpt, table), _gaps(analysis, excerpt, lists)
    words, epoch = analysis.vocabulary, analysis.setup.epoch
    return {
        "causes": {
            cause: {**words.causes[cause]._asdict(), "estimated": analysis.causes[cause].basis == "estimated"}
            for cause in words.cause_order
        },
        "phases": {
            name: {key: getattr(each, key) for key in ("label", "meaning", "colour", "place")}
            for name, each in words.phases.items()
        },
        "epoch_ms": epoch and epoch.replace(tzinfo=UTC).timestamp() * 1000,
        "zone": analysis.setup.zone,
        "is_excerpt": excerpt.windows is not None,
        "call_noun": words.call_noun,
        "call_total": words.call_total,
        "calls": calls,
        "gaps": gaps,
        "lines": quote_lines(analysis.run.lines, [seq for each in calls + gaps for seq in each["lines"]]),
        "timeline": slices and _timeline(analysis, excerpt, slices),
    }


def _calls(analysis: Analysis, excerpt: Excerpt, table: PartitionTable) -> list[Row]:
    numbers = excerpt.calls["call"]
    spans = defaultdict(list)
    placed = analysis.spans(numbers.to_numpy().astype(np.int64))
    for call, *span in placed.select("call", "phase", pl.col("start_at_ms", "end_at_ms").round(1)).rows():
        spans[call].append(span)
    edges = excerpt.calls.select(pl.coalesce("start_at_ms", "lock_at_ms"), LEFT_AT_MS, "lock_at_ms")
    return [
        {
            **{name: row[name] for name in _CALL_KEYS},
            "start": start_ms,
            "end": row["stuck"][1] if row["stuck"] else end_ms,
            "is_stuck": bool(row["stuck"]),
            "holds": [] if lock_ms is None else _holds(analysis, row["call"]),
            "estimated": row["estimated"],
            "ms": {phase: ms for phase in analysis.vocabulary.phases if (ms := row.get(f"{phase}_ms"))},
            "spans": spans[row["call"]],
            "lines": lines,
        }
        for row, (start_ms, end_ms, lock_ms), lines in zip(
            table.rows, edges.rows(), _lines(analysis, numbers, "all"), strict=True
        )
    ]


def _holds(analysis: Analysis, call: int) -> list[list[float]]:
    """Each stretch for which a call has the lock."""
    spans = [(span.start_ms[call], span.end_ms[call]) for span in analysis.run.locked_spans]
    edges_ms = np.array(spans).reshape(-1, 2)
    held = Intervals.covering(edges_ms[:, 0], edges_ms[:, 1])
    return np.column_stack([held.start, held.end]).round(1).tolist()  # type: ignore[no-any-return]


def _lines(analysis: Analysis, numbers: pl.Series, role: str) -> list[list[int]]:
    """For each call, its lines of that role in the log's order."""
    seqs = analysis.run.records.lines.get(role)
    rows = [()] * len(numbers) if seqs is None else seqs.select(pl.all().gather(numbers)).rows()
    return [sorted({seq for seq in row if seq is not None}) for row in rows]


def _gaps(analysis: Analysis, excerpt: Excerpt, lists: dict[str, GapList]) -> list[Row]:
    every = analysis.gaps.with_row_index("gap")
    drawn = longest(_inside(every, excerpt), MOST_GAPS)["gap"].to_list()
    listed = [row["gap"] for each in lists.values() for row in each.rows]
    gaps = every.filter(pl.col("gap").is_in(drawn + listed)).sort("start_at_ms", "gpu")
    before, after = gaps["call_before"], gaps["call_after"]
    return [
        {
            **{name: gap[name] for name in ("gap", "gpu", "cause", "job_ends", "parts")},
            "start": gap["start_at_ms"],
            "end": gap["end_at_ms"],
            "length": duration(gap["duration_ms"]),
            "pieces": gap["pieces"] if len(gap["causes"]) > 1 else [],
            "before": [gap["call_before"], gap["before"]],
            "after": [gap["call_after"], gap["after"]],
            "lines": at_barrier if gap["cause"] == "barrier_wait" else sorted({*leaving, *arriving}),
        }
        for gap, leaving, arriving, at_barrier in zip(
            gap_rows(analysis, gaps),
            _lines(analysis, before, "leaving"),
            _lines(analysis, after, "arriving"),
            _lines(analysis, after, "waiting"),
            strict=True,
        )
    ]


def _inside(frame: pl.DataFrame, excerpt: Excerpt) -> pl.DataFrame:
    windows = excerpt.windows
    if windows is None or frame.is_empty():
        return frame
    return pl.concat(
        chunk.filter(windows.overlap(floats(chunk, "start_at_ms"), floats(chunk, "end_at_ms")) > 0)
        for chunk in frame.iter_slices(200_000)
    )


def _timeline(analysis: Analysis, excerpt: Excerpt, slices: Slices) -> dict[str, Any]:
    windows = excerpt.windows
    stretches = _inside(analysis.stretches, excerpt).sort("start_at_ms")
    steps = len(analysis.calls) or len(analysis.stretches) / _STRETCHES_A_STEP
    return {
        "start": slices.edges_ms[0],
        "end": slices.edges_ms[-1],
        "limits": [max(analysis.window.since_ms, -1e300), min(analysis.window.until_ms, 1e300)],
        "calls_a_gpu": max(steps / len(slices.causes_ms), 1),
        "most_calls": MOST_CALLS if len(analysis.calls) else MOST_GAPS / _STRETCHES_A_STEP,
        "windows": None if windows is None else np.column_stack([windows.start, windows.end]).tolist(),
        "syntheses": _syntheses(analysis, excerpt, slices),
        "gpus": [
            {
                "gpu": gpu,
                "workers": excerpt.calls.filter(gpu=gpu)["worker"].unique().sort(nulls_last=True).to_list(),
                "slices": _thousandths(np.column_stack(list(causes_ms.values())) / slices.width_ms),
                "samples": sample_bars(analysis, gpu),
                "stretches": _stretches(stretches.filter(pl.col("gpu") == gpu).head(_MOST_PIECES), causes_ms),
            }
            for gpu, causes_ms in slices.causes_ms.items()
        ],
    }


def _thousandths(shares: np.ndarray) -> list[list[int]]:
    return np.rint(1000 * shares).astype(int).tolist()  # type: ignore[no-any-return]


def _stretches(stretches: pl.DataFrame, causes: Iterable[str]) -> list[tuple[Any, ...]]:
    """(start, end, call, phase, each cause's thousandths)."""
    length_ms = (pl.col("end_at_ms") - pl.col("start_at_ms")).clip(lower_bound=1e-9)
    shares = stretches.select(cause_ms(cause) / length_ms for cause in causes).to_numpy()
    places = stretches.select(pl.col("start_at_ms", "end_at_ms").round(1), "call", "phase").rows()
    return [(*place, share) for place, share in zip(places, _thousandths(shares), strict=True)]


def _syntheses(analysis: Analysis, excerpt: Excerpt, slices: Slices) -> list[Row]:
    done_ms = pl.coalesce("stopped_at_ms", "start_at_ms")
    syntheses = analysis.run.syntheses.select(
        "job_id",
        "partition",
        "call",
        "start_at_ms",
        done_ms=done_ms,
        end_at_ms=pl.max_horizontal("pickup_at_ms", done_ms),
    ).drop_nulls("start_at_ms")
    in_view = pl.col("end_at_ms") >= slices.edges_ms[0], pl.col("start_at_ms") <= slices.edges_ms[-1]
    syntheses = _inside(syntheses.filter(*in_view), excerpt).sort("start_at_ms").head(4 * MOST_CALLS)
    rows = pack_rows(syntheses["start_at_ms"], syntheses["end_at_ms"])
    return [
        {
            "label": job_label(job_id or "", partition),
            "call": call,
            "start": start,
            "done": done,
            "end": end,
            "row": row,
        }
        for (job_id, partition, call, start, done, end), row in zip(syntheses.rows(), rows, strict=True)
    ]
