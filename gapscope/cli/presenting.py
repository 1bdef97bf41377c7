"""What `diagnose` prints and writes, for one host or a fleet."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gapscope.app.diagnosis import LogDiagnosis, Request
from gapscope.app.fleet import Fleet, HostSummary, rank_fleet, summarise_host
from gapscope.app.inputs import diagnose_input
from gapscope.cli.outputs import is_our_page, stem_of
from gapscope.render.console import console, plain, reading_progress
from gapscope.render.fleet import print_fleet, render_fleet_markdown
from gapscope.render.json_report import SCHEMA, diagnosis_data, fleet_data
from gapscope.render.terminal import print_verdict
from gapscope.util.errors import GapscopeError
from gapscope.util.files import default_output, write_text
from gapscope.util.text import json_text

_INDEX = "index.html"


@dataclass(frozen=True)
class Wanted:
    printed: Literal["verdict", "verbose", "json", "markdown"] = "verdict"
    report: bool = True
    output: Path | None = None
    trace: Path | None = None
    partitions: bool = True


def present_host(paths: list[Path], request: Request, wanted: Wanted) -> None:
    """The verdict comes first, so that nobody waits for the report to read it."""
    diagnosis, report = _diagnose(paths, request, wanted), None
    if wanted.report:
        report = wanted.output or default_output(
            Path(f"{stem_of(Path(diagnosis.name).name)}.html"), is_our_page
        )
    if wanted.printed == "json":
        print(json_text(diagnosis_data(diagnosis, partitions=wanted.partitions)))
    elif wanted.printed == "markdown":
        from gapscope.render.markdown import render_markdown

        print(render_markdown(diagnosis))
    else:
        print_verdict(
            console(), diagnosis, bool(report) + bool(wanted.trace), verbose=wanted.printed == "verbose"
        )
    sys.stdout.flush()
    written = []
    if report:
        _write_report(diagnosis, report)
        written.append(f"Report: {report}")
    if wanted.trace:
        from gapscope.render.perfetto import write_trace

        if notice := write_trace(diagnosis, wanted.trace):
            console(stderr=True).print(plain(f"Note: {notice}", "yellow"))
        written.append(f"Trace: {wanted.trace} (open it at ui.perfetto.dev)")
    for line in written if wanted.printed in ("verdict", "verbose") else ():
        console().print(plain(line), soft_wrap=True)


def report_on(log: Path, activity: Path | None, output: Path) -> None:
    """Print the verdict on one log and write its report."""
    present_host([log], Request(activity=activity), Wanted(output=output))


def present_fleet(
    hosts: list[list[Path]], request: Request, wanted: Wanted, unreached: list[tuple[str, str]]
) -> Fleet:
    """One host at a time, each let go before the next is read. One host's failure does not stop the rest."""
    if request.activity or request.samples or wanted.trace:
        raise GapscopeError(
            f"these logs come from {len(hosts)} hosts, and --activity, --samples and --trace are for one. "
            "Give one host's log."
        )
    folder = wanted.output or default_output(Path("gapscope-fleet"), lambda path: is_our_page(path / _INDEX))
    if wanted.report and (folder / _INDEX).exists() and not is_our_page(folder / _INDEX):
        raise GapscopeError(
            f"{folder / _INDEX} exists, and gapscope did not write it. Choose another folder with -o."
        )
    summaries: list[HostSummary] = []
    failures = list(unreached)
    if wanted.printed == "json":
        print(f'{{"schema": {SCHEMA}, "runs": [', end="")
    for paths in hosts:
        try:
            summaries.append(_present_member(paths, request, wanted, folder, summaries))
        except GapscopeError as problem:
            failures.append((str(paths[0]), str(problem)))
            console(stderr=True).print(plain(f"gapscope: {paths[0]}: {problem}"), soft_wrap=True)

    fleet, written = rank_fleet(summaries, failures), []
    if wanted.report and summaries:
        from gapscope.render.html import render_index

        write_text(folder / _INDEX, render_index(fleet))
        written.append(f"Reports: {folder / _INDEX}")
    if wanted.printed == "json":
        print(f'], "fleet": {json_text(fleet_data(fleet))}}}')
    elif wanted.printed == "markdown":
        print(render_fleet_markdown(fleet))
    else:
        print_fleet(console(), fleet, written)
    return fleet


def _present_member(
    paths: list[Path], request: Request, wanted: Wanted, folder: Path, earlier: list[HostSummary]
) -> HostSummary:
    diagnosis, report = _diagnose(paths, request, wanted), None
    if wanted.report:
        taken = {_INDEX, *(host.report for host in earlier)}
        report = default_output(folder / f"{stem_of(diagnosis.name)}.html", is_our_page, taken).name
        _write_report(diagnosis, folder / report, _INDEX)
    if wanted.printed == "json":
        runs = diagnosis_data(diagnosis, partitions=wanted.partitions)["runs"]
        sys.stdout.write(", " * bool(earlier) + ", ".join(json_text(run) for run in runs))
    return summarise_host(diagnosis, report)


def _diagnose(paths: list[Path], request: Request, wanted: Wanted) -> LogDiagnosis:
    every_run = wanted.printed != "verdict" or wanted.trace is not None
    request = replace(request, every_run=every_run, keep_text=wanted.report)
    with reading_progress(paths[0].name) as on_progress:
        return diagnose_input(paths, request, on_progress)


def _write_report(diagnosis: LogDiagnosis, path: Path, index: str | None = None) -> None:
    from gapscope.render.html import render_report

    write_text(path, render_report(diagnosis, index))
