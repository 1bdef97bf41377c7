from pathlib import Path
from typing import Annotated

import typer

from gapscope.cli import options
from gapscope.cli.hosts import HostTargets
from gapscope.render.figures import KINDS, check_choice, figure_format
from gapscope.util.errors import GapscopeError

Logs = Annotated[
    list[str] | None,
    typer.Argument(metavar="LOG", hidden=True),
]
Output = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="FILE", help="A .png, .svg or .pdf. Default: LOG-KIND.png."),
]
Kind = Annotated[
    str | None, typer.Option("--kind", metavar="KIND", help=f"One of {', '.join(KINDS)}. Default: causes.")
]
X = Annotated[
    str | None,
    typer.Option("--x", metavar="COLUMN", help="A column of the calls, or time. Alone: its distribution."),
]
Y = Annotated[
    str | None,
    typer.Option("--y", metavar="COLUMN", help="A column to draw against --x. Alone: against time."),
]


def plot(
    reach: HostTargets,
    logs: Logs = None,
    output: Output = None,
    kind: Kind = None,
    x: X = None,
    y: Y = None,
    activity: options.Activity = None,
    samples: options.Samples = None,
    profile: options.Profile = None,
    config: options.Config = None,
    cost_per_hour: options.CostPerHour = None,
    alias: options.Aliases = None,
    grammar: options.Grammars = None,
    since: options.Since = None,
    until: options.Until = None,
    job: options.Job = None,
    gpu: options.Gpu = None,
    skip_warmup: options.SkipWarmup = False,
    run: options.RunNumber = None,
) -> None:
    """Draw a figure: the causes, each partition's phases, the timeline, or any column of the calls.

    LOG: One host's files or folder, - for stdin, user@host[:path], or one trace.
    """
    from gapscope.analysis.window import Selection
    from gapscope.app.inputs import diagnose_input
    from gapscope.app.reading import Request
    from gapscope.cli.outputs import output_for, stem_of
    from gapscope.logs import group_by_host
    from gapscope.render.console import console, plain, reading_progress

    check_choice(kind, x, y)
    if output:
        figure_format(output)
    request = Request(
        Selection.parse(since, until, job, gpu or (), skip_warmup), run, activity, profile,
        samples=samples or (), config=config, cost_per_hour=cost_per_hour, replays=False, every_run=False,
        aliases=alias or (), grammars=grammar or (),
    )  # fmt: skip
    paths = reach.paths(logs or [])
    if len(hosts := group_by_host(paths)) > 1:
        raise GapscopeError(f"these logs come from {len(hosts)} hosts. Give one host's log at a time.")
    with reading_progress(paths[0].name) as on_progress:
        result = diagnose_input(paths, request, on_progress)

    from gapscope.render.figures.kinds import chart_of
    from gapscope.render.figures.output import is_our_figure, save_chart

    name = "-".join([stem_of(Path(result.name).name), *([*filter(None, [kind, y, x])] or ["causes"])])
    output = output or output_for(Path(f"{stem_of(name)}.png"), is_our_figure)
    save_chart(chart_of(result, kind, x, y), output)
    console().print(plain(f"Figure: {output}"), soft_wrap=True)
    for caveat in (*result.caveats, *result.main_run.analysis.evidence.samples.notes):
        console(stderr=True).print(plain(f"Note: {caveat}", "yellow"))
