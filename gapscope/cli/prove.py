"""`gapscope prove`: run the reference prover under instrumentation."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gapscope.groth16.log import PROVER_MARK
from gapscope.groth16.settings import (
    BG2,
    MAX_LOG_DOMAIN,
    MIN_LOG_DOMAIN,
    PRESETS,
    DeviceKind,
    Lock,
    Recorder,
    Scenario,
    SrsPlace,
    Synthesis,
    Upload,
)
from gapscope.util.errors import GapscopeError
from gapscope.util.files import default_output
from gapscope.util.text import counted, printable

LOG, ACTIVITY, REPORT = "run.log", "run.gpu.csv.gz", "run.html"
_SWITCHES = "Switches (each overrides the scenario)"
_MAX_THREADS = 256

LogDomain = Annotated[
    int | None,
    typer.Option(
        min=MIN_LOG_DOMAIN, max=MAX_LOG_DOMAIN, metavar="N", help="Domain 2^N. The default suits the device."
    ),
]


def _switch(*names: str, text: str) -> typer.models.OptionInfo:
    return typer.Option(*names, help=text, rich_help_panel=_SWITCHES)  # type: ignore[no-any-return]


def _count(text: str, least: int = 1, most: int | None = _MAX_THREADS) -> typer.models.OptionInfo:
    return typer.Option(min=least, max=most, metavar="N", help=text, rich_help_panel=_SWITCHES)  # type: ignore[no-any-return]


def prove(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Folder for the run's files.")
    ] = None,
    scenario: Annotated[Scenario, typer.Option(help="A preset of the switches.")] = Scenario.PINNED,
    log_domain: LogDomain = None,
    partitions: Annotated[int, typer.Option(min=1, metavar="N", help="Proofs to make.")] = 20,
    device: Annotated[DeviceKind, typer.Option(help="auto is the GPU, if there is one.")] = DeviceKind.AUTO,
    recorder: Annotated[
        Recorder, typer.Option(help="How GPU activity is recorded. auto is CUPTI, or else CUDA events.")
    ] = Recorder.AUTO,
    no_report: Annotated[
        bool, typer.Option("--no-report", metavar="", help="Write only the log and the activity.")
    ] = False,
    upload: Annotated[Upload | None, _switch(text="How a, b and c reach the card.")] = None,
    srs: Annotated[
        SrsPlace | None,
        _switch(
            text="prefetched streams the points behind the kernels; resident keeps as many as fit on the "
            "card; precomputed is the fastest mix that fits."
        ),
    ] = None,
    resident_limit_mib: Annotated[int | None, _count("Keep no more of the SRS than this.", 0, None)] = None,
    memory_limit_mib: Annotated[
        int | None, _count("Take no more than this on the card, in all.", 1, None)
    ] = None,
    pack_threads: Annotated[
        int | None, _count("Threads that leave unneeded points out of a prefetch.", 0)
    ] = None,
    lock: Annotated[
        Lock | None, _switch(text="The GPU lock covers the GPU phases, or the whole call.")
    ] = None,
    b_g2: Annotated[BG2 | None, _switch("--b-g2", text="Whether the GPU worker waits for b_g2.")] = None,
    gpu_workers: Annotated[int | None, _count("Workers that share the GPU lock.")] = None,
    synthesis: Annotated[Synthesis | None, _switch(text="evaluated is slower: all in the field.")] = None,
    synthesis_workers: Annotated[int | None, _count("Partitions synthesised at once.")] = None,
    prep_threads: Annotated[int | None, _count("Threads of each prep scan.")] = None,
    b_g2_threads: Annotated[int | None, _count("Threads of each b_g2; 0 is all cores.", 0)] = None,
    contention_threads: Annotated[int | None, _count("Threads that use up memory bandwidth.", 0)] = None,
) -> None:
    """Run the bundled Groth16 prover, record what the GPU did, and diagnose the run."""
    from gapscope.groth16.budget import MemoryBudget
    from gapscope.groth16.circuit import Circuit
    from gapscope.groth16.session import default_log_domain, driver_errors, open_device, open_session

    settings = PRESETS[scenario].changed(
        upload=upload,
        srs=srs,
        resident_limit_mib=resident_limit_mib,
        memory_limit_mib=memory_limit_mib,
        pack_threads=pack_threads,
        lock=lock,
        b_g2=b_g2,
        gpu_workers=gpu_workers,
        synthesis=synthesis,
        synthesis_workers=synthesis_workers,
        prep_threads=prep_threads,
        b_g2_threads=b_g2_threads,
        contention_threads=contention_threads,
    )
    if not no_report:
        _require_analyser()
    prover_device, why_not_gpu = open_device(device)
    if why_not_gpu:
        print(f"Proving on the CPU: {printable(why_not_gpu)}", file=sys.stderr)
    if prover_device.kind == "cpu" and recorder in (Recorder.CUPTI, Recorder.EVENTS):
        raise GapscopeError(f"--recorder {recorder} records a GPU, and this run has none. Leave it out.")
    with driver_errors(prover_device):
        budget = MemoryBudget.on(prover_device)
        log_domain = log_domain or default_log_domain(budget, settings)
        plan = budget.plan(Circuit(log_domain), settings, partitions)
    if settings.srs is SrsPlace.PRECOMPUTED and plan.prefetch:
        print("The SRS does not fit on the card, so what is left over is prefetched.", file=sys.stderr)
    elif settings.srs is SrsPlace.PRECOMPUTED and not plan.precompute:
        print("No room for precomputed multiples at this size, so this is --srs resident.", file=sys.stderr)
    if pack_threads and not plan.prefetch:
        print("No points are prefetched in this run, so --pack-threads has no effect.", file=sys.stderr)
    folder = _prepare_folder(output)
    with open_session(budget, log_domain) as session:
        outcome = session.run(settings, partitions, folder / LOG, folder / ACTIVITY, recorder)

    activity = folder / ACTIVITY if outcome.activities else None
    place = "the CPU" if prover_device.kind == "cpu" else prover_device.name
    print(f"{counted(len(outcome.proofs), 'proof')} at domain 2^{log_domain} on {place}, all verified.")
    print("The keys are for tests only: they are not secure.")
    if prover_device.kind == "cpu":
        print("No GPU was measured: the log's GPU phases ran on the CPU.")
    elif outcome.why_no_activity:
        print(printable(outcome.why_no_activity))
        print("No activity was kept, so the report is an estimate from the log. Try --recorder events.")
    elif outcome.recorder is Recorder.EVENTS:
        print("Activity comes from CUDA events, which overstate short kernels. CUPTI is exact.")
        if outcome.why_not_cupti:
            print(printable(f"CUPTI was not used. {outcome.why_not_cupti}"))
    print(printable(f"Wrote {folder / LOG}" + (f" and {activity}" if activity else "")))
    (folder / REPORT).unlink(missing_ok=True)  # an earlier run's
    if outcome.interrupted:
        print("Interrupted. `gapscope diagnose` reads the log as it is.", file=sys.stderr)
        raise typer.Exit(130)
    if not no_report:
        from gapscope.cli.presenting import report_on

        report_on(folder / LOG, activity, folder / REPORT)


def _require_analyser() -> None:
    from importlib.util import find_spec

    for name in ("polars", "jinja2"):
        if not find_spec(name):
            raise GapscopeError(
                f"the report needs {name}. Install it, or use --no-report and diagnose elsewhere."
            )


def _is_safe_to_overwrite(folder: Path) -> bool:
    """Whether a run may be written here without destroying anything but an earlier run."""
    try:
        with (folder / LOG).open("rb") as log:
            return log.read(len(PROVER_MARK)) == PROVER_MARK.encode()
    except OSError:
        return folder.is_dir() and not any(os.path.lexists(folder / name) for name in (LOG, ACTIVITY, REPORT))


def _prepare_folder(asked: Path | None) -> Path:
    folder = asked or default_output(Path("gapscope-run"), _is_safe_to_overwrite)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise GapscopeError(
            f"cannot make the folder {folder}: {problem.strerror}. Choose another."
        ) from problem
    if not os.access(folder, os.W_OK):
        raise GapscopeError(f"cannot write to {folder}. Choose another folder.")
    if not _is_safe_to_overwrite(folder):
        raise GapscopeError(f"{folder} holds run files that the prover did not write. Choose another folder.")
    return folder
