"""The tables of a diagnosis."""

from collections.abc import Iterator

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.job_story import JobStory
from gapscope.analysis.jobs import latency_by_kind
from gapscope.model.vocabulary import is_lost
from gapscope.render.document import Bar, Emphasis, Paragraph, Row, Span, Table, note
from gapscope.render.verdict import share_range
from gapscope.util.text import clock, counted, duration, percent, shown

_BAR_EMPHASIS: dict[str, Emphasis] = {"compute": "good", "locked_work": "unknown"}


def cause_bar(cause: str, share: float, is_estimated: bool) -> Bar:
    return Bar(share, _BAR_EMPHASIS.get(cause, "caution"), is_estimated)


def causes(analysis: Analysis, least_share: float) -> Table:
    rows: list[Row] = []
    ranked = sorted(analysis.causes.items(), key=lambda item: (item[0] != analysis.work_cause, -item[1].ms))
    for cause, figure in ranked:
        share, is_estimated = analysis.share(figure.ms), figure.basis == "estimated"
        if share >= least_share:
            label, bar = analysis.vocabulary.causes[cause].label, cause_bar(cause, share, is_estimated)
            doubt = f" {share_range(analysis.window_ms, figure)}" if is_estimated else ""
            rows.append(
                [label, bar, percent(share), duration(figure.ms), Span(figure.basis + doubt, "faint")]
            )
    return Table(["Cause", "", "Share", "Time", "Basis"], "llrrl", rows, is_compact=True)


def gpus(analysis: Analysis) -> Table:
    rows = []
    for gpu in analysis.gpus:
        worst = max(filter(is_lost, gpu.causes), key=gpu.share)
        about = "about " if gpu.causes["compute"].basis == "estimated" else ""
        loss = f"{analysis.vocabulary.causes[worst].label}, {percent(gpu.share(worst))}"
        cells = [about + percent(gpu.share("compute")), loss] if gpu.window_ms else ["no calls", ""]
        rows.append([str(gpu.gpu), *cells])
    return Table(["GPU", "Computing", "Biggest loss"], "lrl", rows)


def latencies(jobs: pl.DataFrame) -> Table:
    rows = [
        [
            kind["proof_kind"] or "unknown",
            *(f"{kind[status]:,}" for status in ("complete", "failed", "lost", "stalled")),
            *("" if kind[name] is None else duration(kind[name]) for name in ("p50_ms", "p95_ms")),
        ]
        for kind in latency_by_kind(jobs).to_dicts()
    ]
    return Table(["Jobs", "Complete", "Failed", "Lost", "Stalled", "Latency, p50", "p95"], "lrrrrrr", rows)


def paces(analysis: Analysis) -> Iterator[Table]:
    """Nothing where the proofs are all of one kind, since the headline gives that pace."""
    rows = [
        [
            shown(each.proof_kind or "unknown", 40),
            f"{round(each.proofs, 1):,g}",
            *(duration(1000 * seconds) for seconds in (each.seconds_per_proof, each.lock_seconds_per_proof)),
        ]
        for each in analysis.work.paces(analysis.seconds_per_proof)
    ]
    if len(rows) > 1:
        yield Table(["Kind", "Proofs", "Time a proof", "Under the lock"], "lrrr", rows)


def job_parts(story: JobStory) -> Table:
    rows: list[Row] = []
    for part in story.parts:
        if max(part.ms, part.usual_ms or 0) >= 0.5:
            usual = "" if part.usual_ms is None else f"usually {duration(part.usual_ms)}"
            rows.append([part.label, duration(part.ms), Span(usual, "faint")])
    return Table(["Part", "Time", ""], "lrl", rows, is_compact=True)


def uploads(analysis: Analysis) -> Iterator[Paragraph]:
    for upload in analysis.uploads:
        memory = {True: "pinned", False: "pageable", None: "pinned or not (unknown)"}[upload.pinned]
        size = f", {upload.bytes_per_call / 1e9:.2f} GB each" if upload.bytes_per_call else ""
        rate = f", {upload.gbps:.1f} GB/s ({upload.basis})" if upload.gbps else ""
        yield note("Uploads", f"{counted(upload.calls, 'call')} {memory}{size}{rate}.")


def phases(analysis: Analysis) -> Table:
    rows = []
    for name, spread in analysis.spreads.items():
        values = (spread.count, spread.median_ms, spread.p95_ms, spread.min_ms, spread.max_ms)
        rows.append([name.removesuffix("_ms"), *(f"{value:,.0f}" for value in values)])
    return Table(["ms", "lines", "median", "p95", "least", "most"], "lrrrrr", rows)


def worst_gaps(analysis: Analysis) -> Table:
    rows = [
        [
            duration(gap["duration_ms"]),
            str(gap["gpu"]),
            clock(gap["start_at_ms"]) if analysis.setup.has_clock else "",
            analysis.vocabulary.causes[gap["cause"]].label,
            "between jobs" if gap["job_ends"] else "",
        ]
        for gap in analysis.gaps.sort("duration_ms", descending=True).head(10).to_dicts()
    ]
    return Table(["worst gaps", "GPU", "at", "cause", ""], "lllll", rows)
