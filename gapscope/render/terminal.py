"""The verdict on the terminal: the answer first, and as much more as fits one screen."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gapscope.analysis import Analysis
from gapscope.model.findings import Finding
from gapscope.model.result import Result, RunResult
from gapscope.render import terminal_incidents, verdict
from gapscope.render.console import labelled, plain
from gapscope.render.device_work import how_aligned, work_tables
from gapscope.util.text import clock, counted, duration, percent

_BAR_CELLS = 24
_LEAST_SHARE_SHOWN = 0.01
_SCREEN_LINES = 24  # where the output is no terminal, and the least that any is taken to have
_PROMPT_LINES = 1


class Detail(NamedTuple):
    findings: int  # with evidence and a remedy; the rest are named
    evidence: int  # sentences for each
    caveats: int
    lists: bool = True  # of the other findings and of what is ruled out


_EVERYTHING = Detail(findings=99, evidence=99, caveats=99)
_FULLEST_FIRST = (
    *(Detail(3, 2, 4), Detail(3, 1, 3), Detail(2, 1, 3), Detail(1, 2, 3)),
    *(Detail(1, 1, 2), Detail(1, 1, 1), Detail(1, 0, 1), Detail(1, 0, 1, lists=False)),
)


def print_verdict(screen: Console, result: Result, lines_after: int = 0, *, verbose: bool = False) -> None:
    if verbose:
        screen.print(Group(*terminal_incidents.opening(result, _EVERYTHING.findings, _EVERYTHING.evidence)))
        for run in result.runs:
            screen.print(Group(*_verdict(result, run, _EVERYTHING), Text()))
    else:
        height = max(screen.height if screen.is_terminal else 0, _SCREEN_LINES) - _PROMPT_LINES - lines_after
        for detail in _FULLEST_FIRST:
            opening = terminal_incidents.opening(result, detail.findings + 1, detail.evidence + 1)
            page = Group(*opening, *_verdict(result, result.main_run, detail))
            if len(screen.render_lines(page)) <= height:
                break
        screen.print(page)


def _verdict(result: Result, run: RunResult, detail: Detail) -> Iterator[RenderableType]:
    analysis, findings, full = run.analysis, run.findings, detail == _EVERYTHING
    findings = findings if full else replace(findings, found=terminal_incidents.unsaid(run))
    yield plain(verdict.headline(run), "bold")
    if lead := verdict.lead(run):
        yield plain(" ".join(lead), "bold")
    facts = verdict.describe_run(analysis) + verdict.describe_host(result.facts)
    if len(result.runs) > 1:
        which = "" if full else ", the longest (see --run)"
        facts.insert(0, f"run {analysis.run.number} of {result.runs[-1].analysis.run.number}{which}")
    yield plain(" | ".join(facts), "dim")
    if analysis.window_ms:
        yield Padding(_causes(analysis), (1, 0, 1, 2), expand=False)
    if len(analysis.gpus) > 1:
        shares = [
            f"GPU {g.gpu} {percent(g.share('compute')) if g.window_ms else 'unused'}" for g in analysis.gpus
        ]
        yield labelled("Computing", ", ".join(shares) + ".")

    for number, finding in enumerate(findings.found[: detail.findings], start=1):
        yield from _finding(number, finding, run, detail)
    if rest := findings.found[detail.findings :]:
        alarming = [finding for finding in rest if finding.severity in ("notice", "warning")]
        for finding in alarming:
            yield labelled("Warning", f"{finding.title}: {finding.evidence[0]}", "bold yellow")
        if others := [finding for finding in rest if finding not in alarming and detail.lists]:
            named = (f.id + (f" {percent(analysis.share(f.lost_ms))}" if f.lost_ms else "") for f in others)
            yield labelled("Also", ", ".join(named) + ". See the report, or --verbose.")
    if detail.lists:
        yield from terminal_incidents.jobs_line(run)
    if run.call_time and (full or run.call_time.is_notable):
        yield labelled(analysis.vocabulary.call_noun[1].capitalize(), run.call_time.sentence)

    if full:
        yield from (
            labelled("Ruled out", f"{check.title}. {check.why}", "green") for check in findings.ruled_out
        )
        yield from (
            labelled("Unchecked", f"{check.title}. It needs {check.needs}.") for check in findings.not_checked
        )
        yield from _figures(analysis)
    elif findings.ruled_out and detail.lists:
        yield labelled("Ruled out", ", ".join(check.title for check in findings.ruled_out) + ".", "green")
    caveats = result.caveats + run.caveats
    for number, caveat in enumerate(caveats[: detail.caveats], start=1):
        more = f" (+{len(caveats) - number} more)" if number == detail.caveats < len(caveats) else ""
        yield labelled("Note", caveat + more, "yellow")
    if analysis.next_step:
        yield labelled("Next", analysis.next_step)


def _causes(analysis: Analysis) -> Table:
    table = Table.grid(padding=(0, 2))
    for justify in ("left", "left", "right", "right", "left"):
        table.add_column(justify=justify, no_wrap=True)
    for cause, figure in sorted(
        analysis.causes.items(), key=lambda item: (item[0] != analysis.work_cause, -item[1].ms)
    ):
        share = analysis.share(figure.ms)
        if share >= _LEAST_SHARE_SHOWN:
            estimated = figure.basis == "estimated"
            bar = ("▒" if estimated else "█") * max(round(share * _BAR_CELLS), 1)
            doubt = f" {verdict.share_range(analysis.window_ms, figure)}" if estimated else ""
            table.add_row(
                analysis.vocabulary.causes[cause].label,
                Text(bar, {"compute": "green", "locked_work": "blue"}.get(cause, "yellow")),
                percent(share),
                duration(figure.ms),
                Text(figure.basis + doubt, "dim"),
            )
    return table


def _finding(number: int, finding: Finding, run: RunResult, detail: Detail) -> Iterator[RenderableType]:
    full = detail == _EVERYTHING
    cost = verdict.cost(run.analysis, finding)
    yield _hanging(
        plain(f"{number}.", "bold"), plain(finding.title, "bold") + plain(f": {cost}" if cost else "")
    )
    lines = [plain(" ".join(finding.evidence[: detail.evidence]))] if detail.evidence else []
    lines += [labelled(r.takes.capitalize(), r.text, "cyan") for r in finding.remedies[: None if full else 1]]
    for instance in finding.instances if full else ():
        took = f": {duration(instance.ms)}" if instance.ms else ""
        place = f" ({instance.source}:{instance.line})" if instance.line else ""
        lines.append(plain(f"{instance.label}{took}{place}", "dim"))
    yield from (_hanging(Text(), line) for line in lines)


def _figures(analysis: Analysis) -> Iterator[RenderableType]:
    for upload in analysis.uploads:
        memory = {True: "pinned", False: "pageable", None: "pinned or not (unknown)"}[upload.pinned]
        size = f", {upload.bytes_per_call / 1e9:.2f} GB each" if upload.bytes_per_call else ""
        rate = f", {upload.gbps:.1f} GB/s ({upload.basis})" if upload.gbps else ""
        yield labelled("Uploads", f"{counted(upload.calls, 'call')} {memory}{size}{rate}.")
    phases = Table("ms", "lines", "median", "p95", "least", "most", box=None, header_style="dim")
    for name, spread in analysis.spreads.items():
        values = (spread.count, spread.median_ms, spread.p95_ms, spread.min_ms, spread.max_ms)
        phases.add_row(
            name.removesuffix("_ms"), *(Text(f"{value:,.0f}", justify="right") for value in values)
        )
    if analysis.spreads:
        yield Padding(phases, (1, 0, 0, 0), expand=False)
    yield from _device_work(analysis)
    if len(analysis.gaps):
        gaps = Table("worst gaps", "GPU", "at", "cause", "", box=None, header_style="dim")
        for gap in analysis.gaps.sort("duration_ms", descending=True).head(10).to_dicts():
            at = clock(gap["start_at_ms"]) if analysis.setup.has_clock else ""
            between = "between jobs" if gap["job_ends"] else ""
            gaps.add_row(
                duration(gap["duration_ms"]),
                str(gap["gpu"]),
                at,
                analysis.vocabulary.causes[gap["cause"]].label,
                between,
            )
        yield Padding(gaps, (1, 0, 0, 0), expand=False)


def _device_work(analysis: Analysis) -> Iterator[RenderableType]:
    if aligned := how_aligned(analysis):
        yield Padding(labelled("Trace", aligned), (1, 0, 0, 0))
    for each in work_tables(analysis):
        table = Table(box=None, header_style="dim")
        for heading, side in zip(each.headings, each.align, strict=True):
            table.add_column(heading, justify="left" if side == "l" else "right", overflow="fold")
        for row in each.rows:
            table.add_row(*map(plain, row))
        yield Padding(labelled(each.title, each.note), (1, 0, 0, 0))
        yield table


def _hanging(marker: Text, body: Text) -> Table:
    row = Table.grid()
    row.add_column(width=3)
    row.add_column(overflow="fold")
    row.add_row(marker, body)
    return row
