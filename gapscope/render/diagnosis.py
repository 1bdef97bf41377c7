"""One host's diagnosis as a document. To add a section, write its function and list it in `_SECTIONS`."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rich.console import Console

from gapscope.model.actions import Remedy
from gapscope.model.findings import Finding
from gapscope.model.result import Result, RunResult
from gapscope.render import incidents, run_tables, verdict
from gapscope.render.advice import advice_blocks
from gapscope.render.device_work import work_blocks
from gapscope.render.document import Block, Heading, Item, Paragraph, Span, note, paragraph
from gapscope.render.history import days_table
from gapscope.render.labels import narrowing
from gapscope.render.markdown import to_markdown
from gapscope.render.terminal import print_document, print_fitting
from gapscope.util.text import counted, duration, percent


class Detail(NamedTuple):
    """How much a document says."""

    findings: int  # with evidence and a remedy; the rest are named
    evidence: int  # sentences for each
    caveats: int
    lists: bool = True  # of the other findings and of what is ruled out
    remedies: int = 1
    instances: int = 0
    level: Literal["screen", "page", "everything"] = "screen"


EVERYTHING = Detail(findings=99, evidence=99, caveats=99, remedies=99, instances=99, level="everything")
PAGE = Detail(findings=3, evidence=2, caveats=99, remedies=2, instances=1, level="page")
_SCREENS = (
    *(Detail(3, 2, 4), Detail(3, 1, 3), Detail(2, 1, 3), Detail(1, 2, 3)),
    *(Detail(1, 1, 2), Detail(1, 1, 1), Detail(1, 0, 1), Detail(1, 0, 1, lists=False)),
)
_INCIDENTS_A_PAGE = 8
_DAYS_A_SCREEN = 7


def print_verdict(screen: Console, result: Result, lines_after: int = 0, *, verbose: bool = False) -> None:
    if verbose:
        print_document(screen, diagnosis_document(result, EVERYTHING))
    else:
        print_fitting(screen, (diagnosis_document(result, detail) for detail in _SCREENS), lines_after)


def render_markdown(result: Result) -> str:
    return to_markdown(diagnosis_document(result, PAGE), result.name)


def diagnosis_document(result: Result, detail: Detail) -> Iterator[Block]:
    yield from _incidents(result, detail)
    for run in result.runs if detail.level == "everything" else [result.main_run]:
        for section in _SECTIONS:
            yield from section(result, run, detail)
        if detail.level == "everything":
            yield paragraph("")


def _incidents(result: Result, detail: Detail) -> Iterator[Block]:
    most = _INCIDENTS_A_PAGE if detail.level == "page" else detail.findings + 1
    listed, left_out = incidents.leading_incidents(result, most)
    for each in listed:
        label = Span(f"{each.label}. ", "warning" if each.incident.kind == "slowdown" else "alarm")
        remedies = each.remedies[: max(detail.evidence - 1, 1)] if detail.evidence or len(listed) == 1 else ()
        points = [*_sentences(each.details[: detail.evidence + 1]), *map(_remedy, remedies)]
        yield Item(Paragraph([label, Span(each.sentence, "strong")]), points)
    if left_out:
        more = f"And {counted(left_out, 'more incident')}. See the report, or --verbose."
        yield Item(paragraph(more, "strong"))
    if scope := incidents.scope(result):
        yield paragraph(scope)
    stories = incidents.stories(result)
    for story in stories:
        yield Item(paragraph(story.outcome, "strong"), _sentences(story.reasons))
        if story is stories[-1] or detail.level != "screen":
            yield run_tables.job_parts(story)


def _headline(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    analysis = run.analysis
    yield paragraph(verdict.headline(run), "strong")
    if lead := verdict.lead(run):
        yield paragraph(" ".join(lead), "strong")
    facts = verdict.describe_run(analysis) + verdict.describe_host(result.facts)
    if len(result.runs) > 1:
        which = "" if detail.level == "everything" else " (see --run)"
        facts.insert(0, f"run {analysis.run.number} of {result.runs[-1].analysis.run.number}{which}")
    if detail.level == "page" and (flags := narrowing(analysis.selection)):
        facts.append(f"narrowed by {flags}")
    yield paragraph(" | ".join(facts), "faint")


def _time(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    analysis, is_page = run.analysis, detail.level == "page"
    yield run_tables.causes(analysis, least_share=0.001 if is_page else 0.01)
    if len(analysis.gpus) > 1 and is_page:
        yield run_tables.gpus(analysis)
    elif len(analysis.gpus) > 1:
        shares = (
            f"GPU {g.gpu} {percent(g.share('compute')) if g.window_ms else 'unused'}" for g in analysis.gpus
        )
        yield note("Computing", ", ".join(shares) + ".")


def _findings(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    found = run.findings.found
    if detail.level == "screen":
        said = {incident.finding for incident in run.incidents}
        found = [finding for finding in found if finding.cause or finding.id not in said]
    if found and detail.level == "page":
        yield Heading("Findings")
    for number, finding in enumerate(found[: detail.findings if detail.level == "screen" else None], start=1):
        cost = verdict.cost(run.analysis, finding)
        title = Paragraph([Span(finding.title, "strong"), Span(f": {cost}" if cost else "")])
        yield Item(title, _points(finding, detail) if number <= detail.findings else (), number)
    others = []
    for finding in found[detail.findings :] if detail.level == "screen" else ():
        if finding.severity in ("notice", "warning"):
            yield note("Warning", f"{finding.title}: {finding.evidence[0]}", "warning")
        else:
            share = f" {percent(run.analysis.share(finding.lost_ms))}" if finding.lost_ms else ""
            others.append(finding.id + share)
    if others and detail.lists:
        yield note("Also", ", ".join(others) + ". See the report, or --verbose.")


def _points(finding: Finding, detail: Detail) -> list[Paragraph]:
    points = _sentences(finding.evidence[: detail.evidence])
    points += map(_remedy, finding.remedies[: detail.remedies])
    for instance in finding.instances[: detail.instances]:
        took = f": {duration(instance.ms)}" if instance.ms else ""
        # A page is for pasting in public, so it does not give the log's path.
        source = "line " if detail.level == "page" else f"{instance.source}:"
        place = f" ({source}{instance.line})" if instance.line else ""
        worst = "Worst: " if detail.instances == 1 else ""
        points.append(paragraph(f"{worst}{instance.label}{took}{place}", "faint"))
    return points


def _sentences(sentences: Sequence[str]) -> list[Paragraph]:
    """As one paragraph, or none. Each is a span, since Markdown bounds a span's length."""
    spans = [Span(f" {each}" if number else each) for number, each in enumerate(sentences)]
    return [Paragraph(spans)] if spans else []


def _remedy(remedy: Remedy) -> Paragraph:
    return note(remedy.takes.capitalize(), remedy.text, "action")


def _days(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    """The screen has room for only the last few."""
    if len(result.days) > 1 and run is result.main_run and detail.lists:
        yield days_table(result.days[-_DAYS_A_SCREEN:] if detail.level == "screen" else result.days)


def _jobs(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    if len(run.jobs) and run.analysis.selection.job is None:
        if detail.level == "page":
            yield run_tables.latencies(run.jobs)
        elif detail.lists:
            yield note("Jobs", f"{incidents.job_counts(run.jobs)}. {incidents.latencies(run.jobs)}".strip())
    if run.call_time and (detail.level == "everything" or run.call_time.is_notable):
        yield note(run.analysis.vocabulary.call_noun[1].capitalize(), run.call_time.sentence)


def _checks(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    ruled_out, not_checked = run.findings.ruled_out, run.findings.not_checked
    if detail.level == "everything":
        yield from (note("Ruled out", f"{check.title}. {check.why}", "good") for check in ruled_out)
        yield from (note("Unchecked", f"{check.title}. It needs {check.needs}.") for check in not_checked)
    elif ruled_out and detail.lists:
        yield note("Ruled out", ", ".join(check.title for check in ruled_out) + ".", "good")


def _tables(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    analysis = run.analysis
    if detail.level == "everything":
        yield from run_tables.uploads(analysis)
        yield from (run_tables.phases(analysis), *work_blocks(analysis), run_tables.worst_gaps(analysis))
    elif detail.level == "page":
        if analysis.calls.is_empty():  # then the device's work is all that is known
            yield from work_blocks(analysis)
        if run.advice:
            yield from advice_blocks(run.advice)


def _caveats(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    caveats = result.caveats + run.caveats
    if caveats and detail.level == "page":
        yield Heading("Caveats")
    for number, caveat in enumerate(caveats[: detail.caveats], start=1):
        more = f" (+{len(caveats) - number} more)" if number == detail.caveats < len(caveats) else ""
        yield note("Note", caveat + more, "caution")
    if run.analysis.next_step:
        yield note("Next", run.analysis.next_step)


_SECTIONS = (_headline, _time, _findings, _days, _jobs, _checks, _tables, _caveats)
