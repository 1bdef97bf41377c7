"""What the terminal's verdict opens with: the incidents, and the story of the job that --job names."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gapscope.model.findings import Finding
from gapscope.model.result import Result, RunResult
from gapscope.render import incidents
from gapscope.render.console import labelled, plain
from gapscope.util.text import counted, duration

_INDENT = (0, 0, 0, 3)


def opening(result: Result, most: int, sentences: int) -> Iterator[RenderableType]:
    """So many incidents, each with so many sentences of detail."""
    told, left_out = incidents.leading_incidents(result, most)
    for each in told:
        colour = "yellow" if each.incident.kind == "slowdown" else "red"
        yield plain(f"{each.label}. ", f"bold {colour}") + plain(each.sentence, "bold")
        if details := each.details[:sentences]:
            yield Padding(plain(" ".join(details)), _INDENT, expand=False)
        for remedy in each.remedies[: max(sentences - 2, 1) if sentences > 1 or len(told) == 1 else 0]:
            yield Padding(labelled(remedy.takes.capitalize(), remedy.text, "cyan"), _INDENT, expand=False)
    if left_out:
        yield plain(f"And {counted(left_out, 'more incident')}. See the report, or --verbose.", "bold")
    if scope := incidents.scope(result):
        yield plain(scope)
    stories = incidents.stories(result)
    for story in stories:
        yield plain(story.outcome, "bold")
        if story.reasons:
            yield plain(" ".join(story.reasons))
        parts = [part for part in story.parts if max(part.ms, part.usual_ms or 0) >= 0.5]
        if story is stories[-1] and parts:
            table = Table.grid(padding=(0, 2))
            for _ in range(3):
                table.add_column(no_wrap=True)
            for part in parts:
                usual = "" if part.usual_ms is None else f"usually {duration(part.usual_ms)}"
                table.add_row(part.label, Text(duration(part.ms), justify="right"), Text(usual, "dim"))
            yield Padding(table, (0, 0, 0, 2), expand=False)
    if told or stories:
        yield Text()


def unsaid(run: RunResult) -> list[Finding]:
    """The findings, less those about no cause that an incident has already given."""
    told = {incident.finding for incident in run.incidents}
    return [finding for finding in run.findings.found if finding.cause or finding.id not in told]


def jobs_line(run: RunResult) -> Iterator[RenderableType]:
    if len(run.jobs) and run.analysis.selection.job is None:
        text = f"{incidents.job_counts(run.jobs)}. {incidents.latencies(run.jobs)}"
        yield labelled("Jobs", text.strip())
