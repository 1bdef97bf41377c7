"""What `diagnose` prints and writes, for one host or a fleet."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gapscope.app import anonymous
from gapscope.app.fleet import Fleet, HostSummary, rank_fleet, summarise_host
from gapscope.app.inputs import diagnose_input
from gapscope.app.reading import Request
from gapscope.cli.outputs import is_our_page, output_for, stem_of
from gapscope.logs.anonymize.stand_ins import current_stand_ins
from gapscope.model.result import Result
from gapscope.render.console import console, plain, reading_progress
from gapscope.render.diagnosis import print_verdict, render_markdown
from gapscope.render.fleet import fleet_document
from gapscope.render.json_report import SCHEMA, diagnosis_data, fleet_data
from gapscope.render.markdown import to_markdown
from gapscope.render.terminal import print_document
from gapscope.util.errors import GapscopeError
from gapscope.util.files import default_output, write_text
from gapscope.util.text import counted, json_text

_INDEX = "index.html"


@dataclass(frozen=True)
class OutputOptions:
    printed: Literal["verdict", "verbose", "json", "markdown"] = "verdict"
    report: bool = True
    output: Path | None = None
    trace: Path | None = None
    partitions: bool = True


def present_host(paths: list[Path], request: Request, outputs: OutputOptions) -> None:
    """The verdict comes first, so that nobody waits for the report to read it."""
    result, report = _diagnose(paths, request, outputs), None
    if outputs.report:
        report = outputs.output or output_for(Path(f"{stem_of(Path(result.name).name)}.html"), is_our_page)
    if outputs.printed == "json":
        print(json_text(diagnosis_data(result, partitions=outputs.partitions)))
    elif outputs.printed == "markdown":
        print(render_markdown(result))
    else:
        print_verdict(
            console(), result, bool(report) + bool(outputs.trace), verbose=outputs.printed == "verbose"
        )
    sys.stdout.flush()
    written = []
    if report:
        _write_report(result, report, [*paths, *request.files])
        written.append(f"Report: {report}")
    if outputs.trace:
        from gapscope.render.perfetto import write_trace

        if notice := write_trace(result, outputs.trace):
            console(stderr=True).print(plain(f"Note: {notice}", "yellow"))
        written.append(f"Trace: {outputs.trace} (open it at ui.perfetto.dev)")
    for line in written if outputs.printed in ("verdict", "verbose") else ():
        console().print(plain(line), soft_wrap=True)


def report_on(log: Path, activity: Path | None, output: Path) -> None:
    """Print the verdict on one log and write its report."""
    present_host([log], Request(activity=activity), OutputOptions(output=output))


def present_fleet(
    hosts: list[list[Path]], request: Request, outputs: OutputOptions, unreached: list[tuple[str, str]]
) -> Fleet:
    """One host at a time, each let go before the next is read. One host's failure does not stop the rest."""
    if request.activity or request.samples or outputs.trace:
        raise GapscopeError(
            f"these logs come from {len(hosts)} hosts, and --activity, --samples and --trace are for one. "
            "Give one host's log."
        )
    folder = outputs.output or output_for(Path("gapscope-fleet"), lambda path: is_our_page(path / _INDEX))
    if outputs.report and (folder / _INDEX).exists() and not is_our_page(folder / _INDEX):
        raise GapscopeError(
            f"{folder / _INDEX} exists, and gapscope did not write it. Choose another folder with -o."
        )
    summaries: list[HostSummary] = []
    failures = [(anonymous.message(log), anonymous.message(why)) for log, why in unreached]
    files = [*(path for paths in hosts for path in paths), *request.files]
    if outputs.printed == "json":
        print(f'{{"schema": {SCHEMA}, "runs": [', end="")
    for paths, name in [(paths, anonymous.file_name(paths[0])) for paths in hosts]:
        try:
            summaries.append(_present_member(paths, request, outputs, folder, summaries, files))
        except GapscopeError as problem:
            failures.append((name, anonymous.message(str(problem))))
            console(stderr=True).print(plain(f"gapscope: {paths[0]}: {problem}"), soft_wrap=True)

    fleet, written = rank_fleet(summaries, failures), []
    if outputs.report and summaries:
        from gapscope.render.html import render_index
        from gapscope.render.html.folders import without_folders

        named = [*files, *(log for log, _ in failures)]
        write_text(folder / _INDEX, without_folders(render_index(fleet), named))
        _warn_of_other_files(folder, summaries)
        written.append(f"Reports: {folder / _INDEX}")
    if outputs.printed == "json":
        print(f'], "fleet": {json_text(fleet_data(fleet))}}}')
    elif outputs.printed == "markdown":
        print(to_markdown(fleet_document(fleet), counted(len(fleet.ranked), "host")))
    else:
        print_document(console(), fleet_document(fleet))
        for line in written:
            console().print(plain(line), soft_wrap=True)
    return fleet


def _warn_of_other_files(folder: Path, summaries: list[HostSummary]) -> None:
    own = {_INDEX, *(host.report for host in summaries)}
    if current_stand_ins() and (others := sum(path.name not in own for path in folder.iterdir())):
        note = f"Note: the reports' folder also holds {counted(others, 'file')} that may have real names."
        console(stderr=True).print(plain(note, "yellow"))


def _present_member(
    paths: list[Path],
    request: Request,
    outputs: OutputOptions,
    folder: Path,
    earlier: list[HostSummary],
    fleet_files: list[Path],
) -> HostSummary:
    result, report = _diagnose(paths, request, outputs), None
    if outputs.report:
        from gapscope.render.html.folders import short_names

        name = short_names(fleet_files).get(result.name, result.name)
        taken = {_INDEX, *(host.report for host in earlier)}
        report = default_output(folder / f"{stem_of(name)}.html", is_our_page, taken).name
        _write_report(result, folder / report, fleet_files, _INDEX)
    if outputs.printed == "json":
        runs = diagnosis_data(result, partitions=outputs.partitions)["runs"]
        sys.stdout.write((", " if earlier else "") + ", ".join(json_text(run) for run in runs))
    return summarise_host(result, report)


def _diagnose(paths: list[Path], request: Request, outputs: OutputOptions) -> Result:
    every_run = outputs.printed != "verdict" or outputs.trace is not None
    request = replace(request, every_run=every_run, keep_text=outputs.report)
    with reading_progress(paths[0].name) as on_progress:
        return diagnose_input(paths, request, on_progress)


def _write_report(result: Result, path: Path, inputs: list[Path], index: str | None = None) -> None:
    from gapscope.render.html import render_report
    from gapscope.render.html.folders import without_folders

    series = (each for run in result.runs for each in run.analysis.evidence.samples.series)
    files = [*inputs, *result.events.sources, *result.unused_samples, *(each.path for each in series)]
    write_text(path, without_folders(render_report(result, index), files))
