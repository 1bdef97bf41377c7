"""The incidents and the jobs, as blocks of Markdown."""

from collections.abc import Iterator

from gapscope.analysis.jobs import latency_by_kind
from gapscope.model.result import Result, RunResult
from gapscope.render import incidents
from gapscope.render.markdown_blocks import as_text, table
from gapscope.util.text import counted, duration

_MOST_INCIDENTS = 8


def opening(result: Result) -> Iterator[str]:
    told, left_out = incidents.leading_incidents(result, _MOST_INCIDENTS)
    for each in told:
        points = [*each.details[:3], *(f"Remedy ({r.takes}): {r.text}" for r in each.remedies[:1])]
        title = f"- **{each.label}. {as_text(each.sentence)}**"
        yield "\n".join([title, *(f"  - {as_text(point)}" for point in points)])
    if left_out:
        yield f"And {counted(left_out, 'more incident')}."
    yield incidents.scope(result) or ""
    for story in incidents.stories(result):
        yield " ".join([f"**{as_text(story.outcome)}**", *map(as_text, story.reasons)])
        rows = [[part.label, duration(part.ms), _time(part.usual_ms)] for part in story.parts]
        yield table(["Part", "Time", "Usually"], "lrr", rows)


def latency_table(run: RunResult) -> str:
    rows = [
        [
            kind["proof_kind"] or "unknown",
            *(f"{kind[status]:,}" for status in ("complete", "failed", "lost")),
            *(_time(kind[name]) for name in ("p50_ms", "p95_ms")),
        ]
        for kind in latency_by_kind(run.jobs).to_dicts()
    ]
    header = ["Jobs", "Complete", "Failed", "Lost", "Latency, p50", "p95"]
    return table(header, "lrrrrr", rows if run.analysis.selection.job is None else [])


def _time(ms: float | None) -> str:
    return "" if ms is None else duration(ms)
