"""A verdict to paste into an issue."""

from gapscope.analysis import Analysis
from gapscope.model.findings import Finding
from gapscope.model.result import Result, RunResult
from gapscope.model.vocabulary import is_lost
from gapscope.render import markdown_incidents, verdict
from gapscope.render.advice import advice_blocks
from gapscope.render.device_work import work_tables
from gapscope.render.labels import narrowing
from gapscope.render.markdown_blocks import as_text, bullets, document, table, titled
from gapscope.util.text import duration, percent

_FULL_FINDINGS = 3  # the rest get a line each


def render_markdown(result: Result) -> str:
    run = result.main_run
    analysis = run.analysis
    facts = verdict.describe_run(analysis) + verdict.describe_host(result.facts)
    if len(result.runs) > 1:
        facts.insert(0, f"run {analysis.run.number}, the longest of {len(result.runs)}")
    if flags := narrowing(analysis.selection):
        facts.append(f"narrowed by {flags}")
    findings = (_finding(run, finding, rank) for rank, finding in enumerate(run.findings.found, start=1))
    ruled_out = "; ".join(check.title for check in run.findings.ruled_out)
    return document(
        f"## gapscope: {as_text(result.name)}",
        *markdown_incidents.opening(result),
        " ".join([f"**{as_text(verdict.headline(run))}**", *map(as_text, verdict.lead(run))]),
        as_text(" · ".join(facts)),
        _causes(analysis),
        _gpus(analysis),
        markdown_incidents.latency_table(run),
        titled("Findings", "\n\n".join(findings)),
        *_device_work(analysis),
        *advice_blocks(run.advice),
        ruled_out and f"**Ruled out:** {as_text(ruled_out)}.",
        titled("Caveats", bullets(result.caveats + run.caveats)),
        f"**Next:** {as_text(analysis.next_step)}" if analysis.next_step else "",
    )


def _causes(analysis: Analysis) -> str:
    rows = [
        [
            analysis.vocabulary.causes[cause].label,
            percent(analysis.share(figure.ms)),
            duration(figure.ms),
            verdict.share_range(analysis.window_ms, figure) if figure.basis == "estimated" else "",
            figure.basis,
        ]
        for cause, figure in sorted(analysis.causes.items(), key=lambda pair: -pair[1].ms)
        if analysis.share(figure.ms) >= 0.001
    ]
    return table(["Cause", "Share", "Time", "Range", "Basis"], "lrrrl", rows)


def _gpus(analysis: Analysis) -> str:
    rows = []
    for gpu in analysis.gpus if len(analysis.gpus) > 1 else []:
        worst = max(filter(is_lost, gpu.causes), key=gpu.share)
        about = "about " if gpu.causes["compute"].basis == "estimated" else ""
        figures = [
            about + percent(gpu.share("compute")),
            f"{analysis.vocabulary.causes[worst].label}, {percent(gpu.share(worst))}",
        ]
        rows.append([str(gpu.gpu), *(figures if gpu.window_ms else ["no calls", ""])])
    return table(["GPU", "Computing", "Biggest loss"], "lrl", rows)


def _device_work(analysis: Analysis) -> list[str]:
    """Where they are all that is known."""
    tables = [] if analysis.setup.has_log else work_tables(analysis)
    return [titled(each.title, table(each.headings, each.align, each.rows)) for each in tables]


def _finding(run: RunResult, finding: Finding, rank: int) -> str:
    cost = verdict.cost(run.analysis, finding)
    title = f"{rank}. **{as_text(finding.title)}**" + (f" ({cost})" if cost else "")
    if rank > _FULL_FINDINGS:
        return title
    points = [
        *finding.evidence[:2],
        *(f"Remedy ({each.takes}): {each.text}" for each in finding.remedies[:2]),
    ]
    if worst := next((case for case in finding.instances if case.line), None):
        points.append(f"Worst: {worst.label}, at line {worst.line}.")
    return "\n".join([title, *(f"   - {as_text(point)}" for point in points)])
