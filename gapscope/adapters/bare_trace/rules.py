"""What kernels and copies alone say about lost time."""

from collections.abc import Iterator

from gapscope.adapters.bare_trace.migrations import Migrations, migrations_in
from gapscope.analysis.device_work import Transfer
from gapscope.analysis.gaps import SHORTEST_GAP_MS, longest
from gapscope.analysis.program import IDLE
from gapscope.analysis.rules import RuleContext
from gapscope.model.findings import Outcome, Remedy, RuledOut
from gapscope.util.text import clock, counted, duration, fine_duration, percent, size

_LOOK_AT_THE_HOST = Remedy(
    "investigation",
    "Find what the host does in the longest gaps, with a CPU profiler or `nsys profile --trace=cuda,osrt`. "
    "Then prepare the next piece of work while the GPU runs the last.",
)
_LAUNCH_LESS = Remedy(
    "code change",
    "Queue more work before each synchronisation, or launch fewer and larger kernels, or use a CUDA graph.",
)
_COPY_LESS = Remedy("code change", "Gather small copies into fewer and larger ones.")
_PREFETCH = Remedy(
    "code change",
    "Move managed memory in bulk with `cudaMemPrefetchAsync` before the GPU or the host touches it, or "
    "allocate with `cudaMalloc` and copy it yourself.",
)
_PIN = Remedy(
    "code change",
    "Allocate the host buffers once with `cudaHostAlloc`, or pin them with `cudaHostRegister`, and "
    "reuse them.",
)
_OVERLAP = Remedy(
    "code change",
    "Copy with `cudaMemcpyAsync` and pinned memory on a stream of its own while kernels run, or keep the "
    "data on the GPU.",
)
_IN_PLACE = Remedy(
    "code change", "Work on the data in place, or copy on a stream of its own while kernels run."
)


def outcomes(context: RuleContext) -> Iterator[Outcome]:
    migrations = migrations_in(context.analysis)
    yield from _idle(context, migrations)
    work = context.analysis.device_work
    for cause, direction in (
        ("upload", "upload"),
        ("download", "download"),
        ("device_copy", "on the device"),
    ):
        if transfers := [each for each in (work.transfers if work else ()) if each.direction == direction]:
            yield _copies(context, cause, transfers, migrations.moving_ms.get(cause, 0.0))


def _idle(context: RuleContext, migrations: Migrations) -> Iterator[Outcome]:
    analysis, idle_ms = context.analysis, context.total_ms(IDLE)
    if not context.matters(IDLE):
        yield RuledOut("idle", "idle time", f"The GPU is idle for {context.amount(idle_ms)}.")
        return
    gaps = analysis.gaps
    gaps_ms = float(gaps["duration_ms"].sum())
    if len(gaps) and context.is_costly(IDLE, gaps_ms):
        worst = longest(gaps, 5).select("gpu", "start_at_ms", "duration_ms").rows()
        evidence = [
            f"No kernel or copy runs in {counted(len(gaps), 'gap')} of {SHORTEST_GAP_MS} ms or more. "
            f"The longest lasts {duration(worst[0][2])}, from {clock(worst[0][1])}."
        ]
        instances = context.instances(
            [(f"GPU {gpu} at {clock(at)}", ms, None, None) for gpu, at, ms in worst]
        )
        rule = ("long-gaps", "The program leaves the GPU idle in gaps")
        yield context.finding(rule, IDLE, gaps_ms, evidence, [_LOOK_AT_THE_HOST], instances)
    if migrations.count and context.is_costly(IDLE, migrations.pauses_ms):
        evidence = [
            f"The driver moved pages of managed memory {counted(migrations.count, 'time')}, as it does "
            "after a page fault. The mean pause before each is "
            f"{fine_duration(migrations.pauses_ms / migrations.count)}."
        ]
        if migrations.includes_prefetches:
            evidence.append("The CSV cannot tell these from the program's own prefetches.")
        rule = ("page-faults", "The GPU waits between page faults on managed memory")
        yield context.finding(rule, IDLE, migrations.pauses_ms, evidence, [_PREFETCH])
    pauses_ms = idle_ms - gaps_ms - migrations.pauses_ms
    if context.is_costly(IDLE, pauses_ms) and (work := analysis.device_work):
        records = max(work.records - migrations.count, 1)
        copies = sum(each.copies for each in work.transfers) - migrations.count
        evidence = [
            f"Outside its gaps the GPU pauses for {fine_duration(pauses_ms / records)} on "
            f"average after each of {counted(records, 'kernel or copy', 'kernels and copies')}."
        ]
        rule = ("short-pauses", "Short pauses between kernels and copies add up")
        remedies = [_COPY_LESS, _LAUNCH_LESS] if copies > records / 2 else [_LAUNCH_LESS]
        yield context.finding(rule, IDLE, pauses_ms, evidence, remedies)


def _copies(context: RuleContext, cause: str, transfers: list[Transfer], managed_ms: float) -> Outcome:
    noun = "copies on the GPU" if cause == "device_copy" else f"{cause}s"
    name, lost_ms = cause.replace("_", "-"), context.total_ms(cause)
    if not context.matters(cause):
        return RuledOut(f"exposed-{name}", noun, f"They keep the GPU waiting for {context.amount(lost_ms)}.")
    all_ms = sum(each.ms for each in transfers)
    hidden = 1 - lost_ms / max(all_ms, lost_ms)
    evidence = [
        " ".join(_described(each) for each in transfers),
        f"Other work on the GPU hides {percent(hidden) if hidden >= 0.01 else 'none'} of their time.",
    ]
    if sum(each.ms for each in transfers if each.pinned is False) > all_ms / 2:
        rule = (f"pageable-{name}", f"{noun.capitalize()} keep the GPU waiting, mostly on pageable memory")
        return context.finding(rule, cause, lost_ms, evidence, [_PIN, _OVERLAP])
    rule = (f"exposed-{name}", f"No kernel runs during some {noun}")
    if managed_ms > all_ms / 2:
        evidence.append("Most of that time is managed memory that the driver moves, as after a page fault.")
        return context.finding(rule, cause, lost_ms, evidence, [_PREFETCH])
    return context.finding(
        rule, cause, lost_ms, evidence, [_IN_PLACE if cause == "device_copy" else _OVERLAP]
    )


def _described(transfer: Transfer) -> str:
    memory = {True: "pinned ", False: "pageable ", None: ""}[transfer.pinned]
    copies = counted(transfer.copies, f"{memory}copy", f"{memory}copies")
    moved = (
        f", for {size(transfer.bytes)} at {transfer.gbps:.1f} GB/s"
        if transfer.bytes and transfer.gbps
        else ""
    )
    return f"{copies} took {fine_duration(transfer.ms)}{moved}."
