"""One host's diagnosis as a document. To add a section, write its function and list it in `_SECTIONS`."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rich.console import Console

from gapscope.model.actions import Remedy
from gapscope.model.findings import Finding
from gapscope.model.health import State
from gapscope.model.result import Result, RunResult
from gapscope.render import incidents, run_tables, verdict
from gapscope.render.advice import advice_blocks, settings_blocks
from gapscope.render.device_work import work_blocks
from gapscope.render.document import Block, Emphasis, Heading, Item, Paragraph, Span, note, paragraph
from gapscope.render.fields import field_blocks
from gapscope.render.history import are_worth_a_table, days_table, restart_sentence
from gapscope.render.labels import narrowing
from gapscope.render.markdown import to_markdown
from gapscope.render.terminal import print_document, print_fitting
from gapscope.util.text import counted, duration, percent


class Detail(NamedTuple):
    """How much a document says."""

    findings: int  # with evidence and a remedy; the rest are named
    incidents: int
    evidence: int  # sentences for each
    caveats: int
    lists: bool = True  # of the other findings and of the jobs
    hints: bool = True  # on a call's parts, what to capture next, and what the names mean
    remedies: int = 1
    instances: int = 0
    level: Literal["screen", "page", "everything"] = "screen"


EVERYTHING = Detail(
    findings=99, incidents=99, evidence=99, caveats=99, remedies=99, instances=99, level="everything"
)
PAGE = Detail(findings=3, incidents=8, evidence=2, caveats=99, remedies=2, instances=1, level="page")
_SCREENS = (
    Detail(findings=1, incidents=4, evidence=2, caveats=4),
    Detail(findings=1, incidents=3, evidence=1, caveats=3),
    Detail(findings=1, incidents=2, evidence=1, caveats=1),
    Detail(findings=1, incidents=2, evidence=1, caveats=1, lists=False),
    Detail(findings=1, incidents=2, evidence=0, caveats=1, lists=False),
    Detail(findings=1, incidents=2, evidence=0, caveats=1, lists=False, remedies=0),
    Detail(findings=1, incidents=1, evidence=0, caveats=1, lists=False, remedies=0, hints=False),
)
_HEALTH_EMPHASIS: dict[State, Emphasis] = {
    State.OK: "success",
    State.WARNING: "warning",
    State.CRITICAL: "alarm",
    State.UNKNOWN: "unknown",
}
_NAMED_FINDINGS = 3
_DAYS_A_SCREEN = 14


def print_verdict(screen: Console, result: Result, lines_after: int = 0, *, verbose: bool = False) -> None:
    if verbose:
        print_document(screen, diagnosis_document(result, EVERYTHING))
        return
    if are_worth_a_table(result.days):  # first, so that it is this and not the verdict that scrolls away
        print_document(screen, [days_table(result.days[-_DAYS_A_SCREEN:]), paragraph("")])
    print_fitting(screen, (diagnosis_document(result, detail) for detail in _SCREENS), lines_after)


def render_markdown(result: Result) -> str:
    return to_markdown(diagnosis_document(result, PAGE), result.name)


def diagnosis_document(result: Result, detail: Detail) -> Iterator[Block]:
    yield from health_paragraphs(result)
    yield from _incidents(result, detail)
    if result.restart:
        yield paragraph(restart_sentence(result.restart, result.main_run.spans_days), "strong")
    for run in result.runs if detail.level == "everything" else [result.main_run]:
        for section in _SECTIONS:
            yield from section(result, run, detail)
        if detail.level == "everything":
            yield paragraph("")


def health_paragraphs(result: Result) -> Iterator[Paragraph]:
    """A problem that is an incident is told with the incidents, which follow."""
    health = result.health
    if not result.main_run.analysis.setup.has_log:
        return
    told = {incident.finding or incident.kind for incident in result.incidents}
    sentences = [problem.sentence for problem in health.problems if problem.id not in told]
    state = Span(health.state.name, _HEALTH_EMPHASIS[health.state])
    if not health.problems and health.complete_jobs:
        sentences = [f"{counted(health.complete_jobs, 'job')} finished in its last hour."]
    rest = " ".join(sentences) if health.problems or sentences else health.sentence
    yield Paragraph([Span("Health at the log's end: ", "strong"), state, Span(f". {rest}".rstrip())])


def _incidents(result: Result, detail: Detail) -> Iterator[Block]:
    listed, left_out = incidents.leading_incidents(result, detail.incidents)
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
    if losses := verdict.losses(run):
        yield paragraph(losses, "strong")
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


def _first_step(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    if run.advice:
        yield paragraph(run.advice.verdict, "strong")
        yield from settings_blocks(run.advice.settings)


def _findings(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    if detail.level == "screen":
        yield from _leading_finding(run, detail)
        return
    if run.findings.found and detail.level == "page":
        yield Heading("Findings")
    for number, finding in enumerate(run.findings.found, start=1):
        points = _points(finding, detail) if number <= detail.findings else ()
        yield Item(Paragraph(_title(run, finding)), points, number)
        if points and detail.level == "everything":
            for remedy in finding.remedies:
                yield from settings_blocks(remedy.settings, reminds=False)


def _leading_finding(run: RunResult, detail: Detail) -> Iterator[Block]:
    """The one behind the first step, else one that makes the host sick, else the costliest."""
    told = {incident.finding for incident in run.incidents}
    found = [finding for finding in run.findings.found if finding.cause or finding.id not in told]
    behind = next((each for each in found if run.advice and each.id in run.advice.answers), None)
    sick = next((each for each in found if each.severity in ("warning", "critical")), None)
    first = behind or sick or (None if run.advice and run.advice.answers else next(iter(found), None))
    if first:
        said = run.advice.verdict if run.advice else ""
        evidence = "".join(f" {each}" for each in first.evidence[: detail.evidence] if each not in said)
        label = Span("Why: " if behind else "Finding: ", "strong")
        yield Paragraph([label, *_title(run, first), Span(f".{evidence}")])
        # The first step is already the remedy of the finding behind it.
        for remedy in first.remedies[: 0 if behind else detail.remedies]:
            yield _remedy(remedy)
            yield from settings_blocks(remedy.settings)
    others = []
    for finding in sorted(
        (each for each in found if each is not first), key=lambda each: -(each.lost_ms or 0)
    ):
        if finding.severity in ("notice", "warning"):
            yield note("Warning", f"{finding.title}: {finding.evidence[0]}", "warning")
        else:
            share = f" ({percent(run.analysis.share(finding.lost_ms))})" if finding.lost_ms else ""
            others.append(f"{finding.title}{share}.")
    if others and detail.lists:
        more = f" And {len(others) - _NAMED_FINDINGS} more." if len(others) > _NAMED_FINDINGS else ""
        yield note("Also", f"{' '.join(others[:_NAMED_FINDINGS])}{more} See the report, or --verbose.")


def _title(run: RunResult, finding: Finding) -> list[Span]:
    cost = verdict.cost(run.analysis, finding)
    return [Span(finding.title, "strong"), Span(f": {cost}" if cost else "")]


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
    if are_worth_a_table(result.days) and run is result.main_run and detail.level != "screen":
        yield days_table(result.days)


def _jobs(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    if detail.level != "screen":
        yield from run_tables.paces(run.analysis)
    if len(run.jobs) and run.analysis.selection.job is None:
        if detail.level == "page":
            yield run_tables.latencies(run.jobs)
        elif detail.level == "everything" or (detail.lists and not (run.jobs["status"] == "complete").all()):
            yield note("Jobs", f"{incidents.job_counts(run.jobs)}. {incidents.latencies(run.jobs)}".strip())
    if run.call_time and (detail.level == "everything" or (run.call_time.is_notable and detail.hints)):
        yield note(run.analysis.vocabulary.call_noun[1].capitalize(), run.call_time.sentence)


def _checks(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    ruled_out, not_checked = run.findings.ruled_out, run.findings.not_checked
    if detail.level == "everything":
        yield from (note("Ruled out", f"{check.title}. {check.why}", "good") for check in ruled_out)
        yield from (note("Unchecked", f"{check.title}. It needs {check.needs}.") for check in not_checked)
    elif ruled_out and detail.level == "page":
        yield note("Ruled out", ", ".join(check.title for check in ruled_out) + ".", "good")


def _tables(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    analysis = run.analysis
    if detail.level == "everything":
        yield from run_tables.uploads(analysis)
        yield from (run_tables.phases(analysis), *field_blocks(run))
        yield from (*work_blocks(analysis), run_tables.worst_gaps(analysis))
    elif detail.level == "page":
        if analysis.calls.is_empty():  # then the device's work is all that is known
            yield from work_blocks(analysis)
        if run.advice:
            yield from advice_blocks(run.advice)


def _caveats(result: Result, run: RunResult, detail: Detail) -> Iterator[Block]:
    caveats = result.caveats + run.caveats + (run.doubts if detail.level != "screen" else [])
    if caveats and detail.level == "page":
        yield Heading("Caveats")
    for number, caveat in enumerate(caveats[: detail.caveats], start=1):
        more = f" (+{len(caveats) - number} more)" if number == detail.caveats < len(caveats) else ""
        yield note("Note", caveat + more, "caution")
    if not detail.hints:
        return
    if run.analysis.next_step:
        yield note("Next", run.analysis.next_step)
    if run is result.main_run and run.analysis.window_ms and (glossary := run.analysis.vocabulary.glossary):
        yield paragraph(glossary, "faint")


_SECTIONS = (_headline, _time, _first_step, _findings, _days, _jobs, _checks, _tables, _caveats)
