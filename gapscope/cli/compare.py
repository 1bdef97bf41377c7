import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gapscope.cli import options
from gapscope.cli.hosts import HostTargets
from gapscope.cli.whatif import read_host
from gapscope.util.errors import GapscopeError
from gapscope.util.files import write_text
from gapscope.util.text import json_text

if TYPE_CHECKING:
    from gapscope.app.compare import Side
    from gapscope.app.reading import Request

_LOG_FORMS = "a file, a folder, - for stdin, or user@host[:path]"
_NARROWING = "Narrow the window"
Split = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Compare one log until and since this time (as --since), or `half`."),
]
BeforeRun = Annotated[
    int | None,
    typer.Option(metavar="N", rich_help_panel=_NARROWING, help="Which start of the daemon is the before."),
]
AfterRun = Annotated[
    int | None,
    typer.Option(metavar="N", rich_help_panel=_NARROWING, help="Which start of the daemon is the after."),
]


def compare(
    before: Annotated[str, typer.Argument(help=f"The log before the change: {_LOG_FORMS}.")],
    after: Annotated[
        str | None, typer.Argument(help="The log after it. Without one, BEFORE's last two runs are compared.")
    ] = None,
    split: Split = None,
    fail_if_slower: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT", help="Exit with status 1 if the after is this much slower, stalls or fails."
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail a result too noisy to clear that limit.")
    ] = False,
    as_json: options.Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print it to paste into an issue.")] = False,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Also write an HTML page.")
    ] = None,
    samples: options.Samples = None,
    since: options.Since = None,
    until: options.Until = None,
    gpu: options.Gpu = None,
    skip_warmup: options.SkipWarmup = False,
    before_run: BeforeRun = None,
    after_run: AfterRun = None,
) -> None:
    """Measure what a change did: better, worse or within noise, and where."""
    from gapscope.analysis.window import Selection
    from gapscope.app import compare as comparing
    from gapscope.app.reading import Request
    from gapscope.render.compare import comparison_data, comparison_document
    from gapscope.render.console import console, plain
    from gapscope.render.markdown import to_markdown
    from gapscope.render.terminal import print_document

    if as_json and markdown:
        raise GapscopeError("--json and --markdown both print to standard output. Choose one.")
    if fail_if_slower is not None and not 0 <= fail_if_slower < math.inf:
        raise GapscopeError("--fail-if-slower takes a percentage of 0 or more, such as 5.")
    if strict and fail_if_slower is None:
        raise GapscopeError("--strict needs a limit. Add --fail-if-slower PERCENT.")
    if split is not None and (after is not None or after_run is not None):
        raise GapscopeError("--split divides one run of one log. Leave out the second log and --after-run.")
    if before == after == "-":
        raise GapscopeError("standard input can be read only once. Save one of the two logs to a file.")
    request = Request(Selection.parse(since, until, None, gpu or (), skip_warmup), samples=samples or ())
    logs = [HostTargets().paths([log]) for log in (before, after) if log is not None]

    comparison = comparing.compare(*_read_sides(logs, request, split, (before_run, after_run)))
    gate = None if fail_if_slower is None else comparing.judge_gate(comparison, fail_if_slower, strict)
    if output:
        from gapscope.render.compare_html import render_comparison_page

        write_text(output, render_comparison_page(comparison, gate))
    if as_json:
        print(json_text(comparison_data(comparison, gate)))
    elif markdown:
        print(to_markdown(comparison_document(comparison, gate)))
    else:
        print_document(console(), comparison_document(comparison, gate))
        if output:
            console().print(plain(f"Report: {output}"), soft_wrap=True)
    if gate and not gate.passed:
        raise typer.Exit(1)


def _read_sides(
    logs: list[list[Path]], request: "Request", split: str | None, runs: tuple[int | None, int | None]
) -> "list[Side]":
    from gapscope.app.compare.sides import parse_split, pick_runs, side_of, split_run

    if len(logs) == 1 and split is None:
        log = read_host(logs[0], request)
        by_number = {each.run.number: each for each in log.runs}
        pair = {number: by_number[number] for number in pick_runs(list(by_number), *runs)}
        sides = [side_of(f"{logs[0][0]}, run {number}", log, each, [each]) for number, each in pair.items()]
        return _noting_samples(sides, [log.unused_samples])
    at = None if split is None else parse_split(split)
    sides, unused = [], []
    for paths, number in zip(logs, runs, strict=False):
        log = read_host(paths, replace(request, run=number))
        unused.append(log.unused_samples)
        main, is_one_of_several = log.main_run, len(log.runs) > 1 or number is not None
        name = f"{paths[0]}, run {main.run.number}" if is_one_of_several else str(paths[0])
        sides.append(side_of(name, log, main, log.runs))
    _noting_samples(sides, unused)
    if split is None:
        return sides
    parts = [replace(main, window=part.window) for part in split_run(main.analysis, at)]
    return [side_of(name, log, part, [part]) for part in parts]


def _noting_samples(sides: "list[Side]", unused: list[dict[str, str]]) -> "list[Side]":
    """Each file of samples goes to the log that it fits, so only one that fits none is worth a warning."""
    from gapscope.render.console import console, plain

    used = {str(series.path) for side in sides for series in side.analysis.evidence.samples.series}
    notes = [why for each in unused for path, why in each.items() if path not in used]
    notes += [f"{side.name}: {note}" for side in sides for note in side.analysis.evidence.samples.notes]
    for note in dict.fromkeys(notes):
        console(stderr=True).print(plain(f"Note: {note}", "yellow"))
    return sides
