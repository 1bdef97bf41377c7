import math
import mimetypes
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gapscope.cli import options
from gapscope.cli.hosts import HostTargets
from gapscope.util.errors import GapscopeError
from gapscope.util.files import write_text
from gapscope.util.text import json_text

if TYPE_CHECKING:
    from gapscope.app.compare import Gate, Sweep
    from gapscope.app.examined import ExaminedLog
    from gapscope.app.reading import Request

_NARROWING = "Narrow the window"
Logs = Annotated[
    list[str],
    typer.Argument(metavar="LOG", hidden=True),
]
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
    logs: Logs,
    split: Split = None,
    all_runs: Annotated[
        bool,
        typer.Option("--all-runs", metavar="", help="Take each start of the daemon as a run of its own."),
    ] = False,
    fail_if_slower: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT",
            help="Exit with status 1 if any run is this much slower than the first, stalls or fails.",
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", metavar="", help="Also fail a result too noisy to clear that limit.")
    ] = False,
    as_json: options.Json = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", metavar="", help="Print it to paste into an issue.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="Also write a page (.html) or a figure (.png, .svg, .pdf)."
        ),
    ] = None,
    samples: options.Samples = None,
    alias: options.Aliases = None,
    grammar: options.Grammars = None,
    since: options.Since = None,
    until: options.Until = None,
    gpu: options.Gpu = None,
    skip_warmup: options.SkipWarmup = False,
    before_run: BeforeRun = None,
    after_run: AfterRun = None,
) -> None:
    """Measure what a change did: better, worse or within noise, and where. Or rank a sweep.

    LOG: The log before the change, then any number after it: each a file, a folder, - for stdin, or
    user@host[:path]. Or a folder of runs. Of a single log, the last two runs are compared.
    """
    from gapscope.analysis.window import Selection
    from gapscope.app.compare import Choice, compare_logs, judge_gate
    from gapscope.app.reading import Request
    from gapscope.render.console import console, plain
    from gapscope.render.markdown import to_markdown
    from gapscope.render.sweep import sweep_document
    from gapscope.render.sweep_data import sweep_data
    from gapscope.render.terminal import print_document

    if as_json and markdown:
        raise GapscopeError("--json and --markdown both print to standard output. Choose one.")
    if fail_if_slower is not None and not 0 <= fail_if_slower < math.inf:
        raise GapscopeError("--fail-if-slower takes a percentage of 0 or more, such as 5.")
    if strict and fail_if_slower is None:
        raise GapscopeError("--strict needs a limit. Add --fail-if-slower PERCENT.")
    is_figure = output is not None and _is_figure(output)
    selection = Selection.parse(since, until, None, gpu or (), skip_warmup)
    request = Request(selection, samples=samples or (), aliases=alias or (), grammars=grammar or ())
    paths = [path for log in logs for path in HostTargets().paths([log])]

    sweep, notes = compare_logs(paths, request, Choice(split, before_run, after_run, all_runs), _examine)
    gate = None if fail_if_slower is None else judge_gate(sweep, fail_if_slower, strict)
    for note in notes:
        console(stderr=True).print(plain(f"Note: {note}", "yellow"))
    if as_json:
        print(json_text(sweep_data(sweep, gate)))
    elif markdown:
        print(to_markdown(sweep_document(sweep, gate)))
    else:
        print_document(console(), sweep_document(sweep, gate, console().width))
    if output and is_figure:
        _write_figure(output, sweep)
    elif output:
        _write_page(output, sweep, gate, paths)
    if output and not as_json and not markdown:
        console().print(plain(f"{'Figure' if is_figure else 'Report'}: {output}"), soft_wrap=True)
    if gate and not gate.passed:
        raise typer.Exit(1)


def _examine(paths: Sequence[Path], request: "Request") -> "ExaminedLog":
    from gapscope.app.reading import examine_log
    from gapscope.render.console import reading_progress

    with reading_progress(paths[0].name) as on_progress:
        return examine_log(paths, request, on_progress)


def _write_page(output: Path, sweep: "Sweep", gate: "Gate | None", logs: list[Path]) -> None:
    from gapscope.render.compare_html import render_sweep_page
    from gapscope.render.html.folders import without_folders

    write_text(output, without_folders(render_sweep_page(sweep, gate), logs))


def _write_figure(output: Path, sweep: "Sweep") -> None:
    from gapscope.render.figures.output import save_chart
    from gapscope.render.sweep_figure import chart_of

    save_chart(chart_of(sweep), output)


def _is_figure(output: Path) -> bool:
    """Any other name gets the page, unless it promises a picture that we cannot draw."""
    from gapscope.render.figures import SUFFIXES, figure_format

    kind, _ = mimetypes.guess_type(output.name)
    if output.suffix.lower() in SUFFIXES or (kind or "").startswith("image/"):
        return bool(figure_format(output))
    return False
