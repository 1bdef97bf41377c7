from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gapscope.cli import options
from gapscope.cli.hosts import HostTargets
from gapscope.remote.target import is_remote
from gapscope.util.errors import GapscopeError
from gapscope.util.text import json_text

if TYPE_CHECKING:
    from gapscope.app.examined import ExaminedLog
    from gapscope.app.reading import Request


def _change(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Changes", show_default=False, **settings)


Logs = Annotated[
    list[str] | None,
    typer.Argument(metavar="LOG", hidden=True),
]
Faster = Annotated[
    list[str] | None,
    _change(
        "--faster",
        metavar="PHASE=FACTOR",
        help="Speed up synthesis, prep, b_g2, lock_setup, upload_ntt, h_msm, ntt_msm_h, batch_add, tail_msm "
        "or handoff; may be repeated.",
    ),
]


def whatif(
    reach: HostTargets,
    logs: Logs = None,
    upgrade: Annotated[
        bool, _change("--upgrade", metavar="", help="All that the newest cuzk brings.")
    ] = False,
    pinned: Annotated[
        bool, _change("--pinned", metavar="", help="Upload a/b/c from a pool of pinned memory.")
    ] = False,
    gpu_workers: Annotated[int | None, _change(metavar="N", help="Workers for each GPU.")] = None,
    synthesis_workers: Annotated[int | None, _change(metavar="N", help="Partitions made at once.")] = None,
    memory_budget_gib: Annotated[
        float | None, _change(metavar="GIB", help="The daemon's memory.total_budget.")
    ] = None,
    gpu_queue_depth: Annotated[
        int | None, _change(metavar="N", help="The queue that the pacer aims at; 0 turns it off.")
    ] = None,
    keep_queued: Annotated[
        bool, _change("--keep-queued", metavar="", help="The next job is always waiting.")
    ] = False,
    cores: Annotated[int | None, _change(metavar="N", help="CPU cores in all, each like the log's.")] = None,
    gpus: Annotated[int | None, _change(metavar="N", help="GPUs in all, each like the log's.")] = None,
    narrow_lock: Annotated[
        bool, _change("--narrow-lock", metavar="", help="Lock only the GPU phases.")
    ] = False,
    split_finalize: Annotated[
        bool, _change("--split-finalize", metavar="", help="No worker waits for b_g2.")
    ] = False,
    resident_srs: Annotated[
        bool, _change("--resident-srs", metavar="", help="Keep the SRS in GPU memory.")
    ] = False,
    prefetch_srs: Annotated[
        bool, _change("--prefetch-srs", metavar="", help="Stream the SRS behind the kernels.")
    ] = False,
    h2d_gbps: Annotated[float | None, _change(metavar="X", help="The link's pinned rate, in GB/s.")] = None,
    faster: Faster = None,
    cost_per_hour: Annotated[
        float | None, typer.Option(metavar="PRICE", help="What the host costs; gives the cost of a proof.")
    ] = None,
    config: options.Config = None,
    write_config: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Write a copy of cuzk.toml with the best settings, or those given."
        ),
    ] = None,
    as_json: options.Json = False,
    samples: options.Samples = None,
    profile: options.Profile = None,
    alias: options.Aliases = None,
    grammar: options.Grammars = None,
    since: options.Since = None,
    until: options.Until = None,
    job: options.Job = None,
    skip_warmup: options.SkipWarmup = False,
    run: options.RunNumber = None,
) -> None:
    """Predict what a change would gain, by replaying the log. With no change, rank them all.

    LOG: One host's files or folder, - for stdin, or user@host[:path].
    """
    from gapscope.analysis.window import Selection
    from gapscope.app.reading import Request
    from gapscope.app.whatif import predict_log, with_config_written
    from gapscope.model.change import Change, parse_speedups
    from gapscope.render.console import console
    from gapscope.render.terminal import print_document
    from gapscope.render.whatif import whatif_data, whatif_document

    if write_config and is_remote(write_config):
        raise GapscopeError(
            f"--write-config {write_config} names a host, and gapscope never writes there. Name a local file."
        )
    change = Change(
        upgrade=upgrade, memory_budget_gib=memory_budget_gib, gpu_queue_depth=gpu_queue_depth,
        keep_queued=keep_queued, cores=cores,
        pinned=pinned, narrow_lock=narrow_lock, split_finalize=split_finalize, gpu_workers=gpu_workers,
        synthesis_workers=synthesis_workers, gpus=gpus, resident_srs=resident_srs, h2d_gbps=h2d_gbps,
        prefetch_srs=prefetch_srs, faster=parse_speedups(faster or ()),
    )  # fmt: skip
    selection = Selection.parse(since, until, job, (), skip_warmup)
    request = Request(
        selection, run, profile=profile, samples=samples or (), config=config, cost_per_hour=cost_per_hour,
        aliases=alias or (), grammars=grammar or (),
    )  # fmt: skip
    log = read_host(reach.paths(logs or []), request)
    forecast = predict_log(log, change, cost_per_hour)
    if write_config:
        forecast = with_config_written(forecast, log, Path(write_config))
    if as_json:
        print(json_text(whatif_data(forecast)))
    else:
        print_document(console(), whatif_document(forecast))


def read_host(paths: list[Path], request: "Request") -> "ExaminedLog":
    from gapscope.app.reading import examine_log
    from gapscope.logs import group_by_host
    from gapscope.render.console import reading_progress

    if len(hosts := group_by_host(paths)) > 1:
        raise GapscopeError(f"these logs come from {len(hosts)} hosts. Give one host's log at a time.")
    with reading_progress(paths[0].name) as on_progress:
        return examine_log(paths, request, on_progress)
