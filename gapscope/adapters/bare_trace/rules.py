"""What kernels and copies alone say about lost time."""

from collections.abc import Iterator

from gapscope.adapters.bare_trace.migrations import Migrations, migrations_in
from gapscope.analysis.device_work import Transfer, records_beside
from gapscope.analysis.gaps import SHORTEST_GAP_MS, longest
from gapscope.analysis.program import IDLE
from gapscope.analysis.rules import RuleContext
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome, ruled_out
from gapscope.util.text import clock, counted, duration, fine_duration, percent, size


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
        yield ruled_out("idle", f"The GPU is idle for {context.amount(idle_ms)}.")
        return
    gaps = analysis.gaps
    gaps_ms = float(gaps["duration_ms"].sum())
    if len(gaps) and context.is_costly(IDLE, gaps_ms):
        assert analysis.evidence.activity is not None
        sided = records_beside(analysis.evidence.activity, longest(gaps, 5))
        worst = sided.select("gpu", "start_at_ms", "duration_ms", "before", "after").rows()
        evidence = [
            f"No kernel or copy runs in {counted(len(gaps), 'gap')} of {SHORTEST_GAP_MS} ms or more. "
            f"The longest lasts {duration(worst[0][2])}, from {clock(worst[0][1])}."
        ]
        instances = context.instances(
            [(f"GPU {gpu} at {clock(at)}{_between(*sides)}", ms, None, None) for gpu, at, ms, *sides in worst]
        )
        yield context.finding("long-gaps", IDLE, gaps_ms, evidence, [remedy("profile-the-host")], instances)
    if migrations.count and context.is_costly(IDLE, migrations.pauses_ms):
        evidence = [
            f"The driver moved pages of managed memory {counted(migrations.count, 'time')}, as it does "
            "after a page fault. The mean pause before each is "
            f"{fine_duration(migrations.pauses_ms / migrations.count)}."
        ]
        if migrations.includes_prefetches:
            evidence.append("The CSV cannot tell these from the program's own prefetches.")
        yield context.finding(
            "page-faults", IDLE, migrations.pauses_ms, evidence, [remedy("prefetch-managed-memory")]
        )
    pauses_ms = idle_ms - gaps_ms - migrations.pauses_ms
    if context.is_costly(IDLE, pauses_ms) and (work := analysis.device_work):
        records = max(work.records - migrations.count, 1)
        copies = sum(each.copies for each in work.transfers) - migrations.count
        evidence = [
            f"Outside its gaps the GPU pauses for {fine_duration(pauses_ms / records)} on "
            f"average after each of {counted(records, 'kernel or copy', 'kernels and copies')}."
        ]
        remedies = (
            [remedy("copy-less"), remedy("launch-less")] if copies > records / 2 else [remedy("launch-less")]
        )
        yield context.finding("short-pauses", IDLE, pauses_ms, evidence, remedies)


def _between(before: str | None, after: str | None) -> str:
    return "".join(f", {word} {name}" for word, name in (("after", before), ("before", after)) if name)


def _copies(context: RuleContext, cause: str, transfers: list[Transfer], managed_ms: float) -> Outcome:
    name, lost_ms = cause.replace("_", "-"), context.total_ms(cause)
    if not context.matters(cause):
        return ruled_out(f"exposed-{name}", f"They keep the GPU waiting for {context.amount(lost_ms)}.")
    all_ms = sum(each.ms for each in transfers)
    hidden = 1 - lost_ms / max(all_ms, lost_ms)
    evidence = [
        " ".join(_described(each) for each in transfers),
        f"Other work on the GPU hides {percent(hidden) if hidden >= 0.01 else 'none'} of their time.",
    ]
    if cause != "device_copy" and sum(each.ms for each in transfers if each.pinned is False) > all_ms / 2:
        return context.finding(
            f"pageable-{name}",
            cause,
            lost_ms,
            evidence,
            [remedy("pin-host-buffers"), remedy("overlap-copies")],
            variant="any_program",
        )
    how = remedy("work-in-place" if cause == "device_copy" else "overlap-copies")
    if managed_ms > all_ms / 2:
        evidence.append("Most of that time is managed memory that the driver moves, as after a page fault.")
        how = remedy("prefetch-managed-memory")
    return context.finding(f"exposed-{name}", cause, lost_ms, evidence, [how], variant="any_program")


def _described(transfer: Transfer) -> str:
    memory = {True: "pinned ", False: "pageable ", None: ""}[transfer.pinned]
    copies = counted(transfer.copies, f"{memory}copy", f"{memory}copies")
    moved = (
        f", for {size(transfer.bytes)} at {transfer.gbps:.1f} GB/s"
        if transfer.bytes and transfer.gbps
        else ""
    )
    return f"{copies} took {fine_duration(transfer.ms)}{moved}."
