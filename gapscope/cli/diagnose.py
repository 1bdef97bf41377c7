from pathlib import Path
from typing import Annotated

import typer

from gapscope.cli import options
from gapscope.cli.hosts import HostTargets
from gapscope.util.errors import GapscopeError

Logs = Annotated[
    list[str] | None,
    typer.Argument(metavar="LOG", hidden=True),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "-o", "--output", metavar="PATH", help="The HTML report, or a fleet's folder. Default: LOG.html."
    ),
]


def diagnose(
    reach: HostTargets,
    logs: Logs = None,
    output: Output = None,
    no_report: Annotated[bool, typer.Option("--no-report", metavar="", help="Write no HTML report.")] = False,
    verbose: Annotated[
        bool, typer.Option("-v", "--verbose", metavar="", help="Print every run, finding and figure.")
    ] = False,
    as_json: options.Json = False,
    no_partitions: Annotated[
        bool, typer.Option("--no-partitions", metavar="", help="Leave them out of the JSON.")
    ] = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", metavar="", help="Print the verdict to paste into an issue.")
    ] = False,
    trace: Annotated[
        Path | None, typer.Option("--trace", metavar="FILE", help="Write a Perfetto trace.")
    ] = None,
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
    """Say where the GPU's time went and what to change, and write an HTML report.

    LOG: Files, folders, - for stdin, or user@host[:path] to fetch first. Several hosts' logs make a fleet.
    Or one trace, of any CUDA program.
    """
    from gapscope.analysis.window import Selection
    from gapscope.app.reading import Request
    from gapscope.cli.presenting import OutputOptions, present_fleet, present_host

    if as_json and markdown:
        raise GapscopeError("--json and --markdown both print to standard output. Choose one.")
    outputs = OutputOptions(
        printed="json" if as_json else "markdown" if markdown else "verbose" if verbose else "verdict",
        report=not no_report and (output is not None or not (as_json or markdown)),
        output=output,
        trace=trace,
        partitions=not no_partitions,
    )
    selection = Selection.parse(since, until, job, gpu or (), skip_warmup)
    request = Request(
        selection, run, activity, profile, samples=samples or (), config=config, cost_per_hour=cost_per_hour,
        aliases=alias or (), grammars=grammar or (),
    )  # fmt: skip
    found = reach.host_logs(logs or [])
    hosts, failures = found.files, list[tuple[str, str]](found.failures)
    if len(hosts) == 1 and not any(Path(name).is_file() for name, _ in failures):  # or a dead host's log
        present_host(hosts[0], request, outputs)
    elif hosts:
        failures = present_fleet(hosts, request, outputs, failures).failures
    if failures:
        raise typer.Exit(1)
