"""Each change as it applies to one log: whether it makes sense, what it takes and where it extrapolates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from gapscope.analysis.findings import Remedy
from gapscope.core.errors import GapscopeError
from gapscope.core.text import counted
from gapscope.provers.cuzk import remedies
from gapscope.provers.cuzk.model import srs
from gapscope.provers.cuzk.model.phases import Group
from gapscope.provers.cuzk.simulator.change import Change
from gapscope.provers.cuzk.simulator.replay import Replay


class AlreadySoError(GapscopeError):
    """The log already runs that way."""


@dataclass(frozen=True)
class Action:
    change: Change
    label: str
    remedy: Remedy
    answers: tuple[str, ...] = ()  # ids of findings
    extrapolations: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    price_factor: float = 1.0  # on the host's price an hour


def action_for(replay: Replay, change: Change) -> Action:
    """`change` has one part. Raises GapscopeError where that makes no sense for this log."""
    (part,) = change.parts()
    return _ACTIONS[part](replay, change)


def srs_memory_bytes(replay: Replay) -> tuple[float, float] | None:
    """What a resident SRS would take, and what the call needs beside it; None if no line tells the size."""
    return srs.resident_bytes(replay.phases.groups) if _sizes_are_known(replay) else None


def card_memory_bytes(replay: Replay) -> float | None:
    """Of the smallest card in use."""
    sizes_mib = [group.hardware.memory_mib for group in _groups(replay)]
    size_mib = min(size or 0 for size in sizes_mib)
    return size_mib * 2**20 or None


def link_gbps(replay: Replay) -> float:
    return float(np.median([group.floors.link_gbps for group in _groups(replay)]))


def _pinned(replay: Replay, change: Change) -> Action:
    setup, calls = replay.run.setup, _calls(replay, "partition", "prestage_setup_seq")
    if not any(each.pinnable.any() for each in replay.blocks) and not calls["prestage_setup_seq"].count():
        if replay.replayed_calls < replay.calls and _has_warm_pageable_partitions(replay):
            raise GapscopeError(
                "so few calls were pageable that the replayed sample holds none. Select a stretch with some, "
                "by --since and --until"
            )
        if any(each.pageable.any() for each in replay.blocks):
            raise AlreadySoError("only a cold daemon's first calls or whole-job proofs were pageable")
        raise AlreadySoError("every call already uploads a/b/c from pinned memory")
    if not calls["partition"].count():
        remedy = remedies.POOL_FOR_WHOLE_JOBS
    elif setup.dialect != "lock-timed":
        remedy = remedies.PINNED_POOL
    else:
        how = "This build has the pinned pool. Leave it RAM, and pace it with pipeline.max_gpu_queue_depth."
        remedy = Remedy("setting", how)
    answers = ("pageable-upload", "pool-fallback", "memory-contention", "pinning-every-call")
    return Action(change, "Pin the a/b/c buffers", remedy, answers, _size_doubt(replay))


def _has_warm_pageable_partitions(replay: Replay) -> bool:
    pageable = ~pl.col("pinned") & ~pl.col("cold") & pl.col("partition").is_not_null()
    return bool(replay.analysis.calls.select(pageable.any()).item())


def _narrow_lock(replay: Replay, change: Change) -> Action:
    if not replay.layout.whole_lock:
        raise AlreadySoError("the lock already covers only the GPU phases")
    return Action(change, "Narrow the lock", remedies.NARROW_LOCK, ("whole-call-lock", "b-g2-critical-path"))


def _split_finalize(replay: Replay, change: Change) -> Action:
    if not replay.layout.b_g2_joined:
        raise AlreadySoError("a finalizer already waits for b_g2, and no worker does")
    return Action(change, "Split off the finalizer", remedies.SPLIT_FINALIZER, ("b-g2-critical-path",))


def _gpu_workers(replay: Replay, change: Change) -> Action:
    was, count = replay.layout.gpu_workers, change.gpu_workers or 0
    if count == was:
        raise AlreadySoError(f"each GPU already has {counted(was, 'worker')}")
    label = f"Run {counted(count, 'worker')} a GPU"
    if replay.run.setup.enters_under_lock:
        return Action(
            change, label, Remedy("upgrade", "This build has one worker a GPU, and later ones have two.")
        )
    answers = ("barrier-wait", "b-g2-critical-path", "handoff", "tracker-lock") if count > was else ()
    return Action(change, label, Remedy("setting", f"Set gpus.gpu_workers_per_device = {count}."), answers)


def _synthesis_workers(replay: Replay, change: Change) -> Action:
    layout, count = replay.layout, change.synthesis_workers or 0
    was, added = layout.synthesis_workers, count - layout.synthesis_workers
    if not any(demand.gates for demand in replay.demands):
        raise GapscopeError(
            "no partition's SYNTH_START is in the log, so nothing says how long synthesis takes"
        )
    if not added:
        raise AlreadySoError(f"synthesis already has {counted(was, 'worker')}")
    label = f"Run {counted(count, 'synthesis worker')}"
    how = f"Set {remedies.synthesis_setting(replay.run)} = {count}."
    if added < 0:
        return Action(change, label, Remedy("setting", how), ("memory-contention",))
    beyond = (
        f"The log never shows more than {counted(was, 'synthesis', 'syntheses')} at once, and they compete "
        "for cores and memory. More workers have made real runs slower: 44 s a proof at 10, 60 s at 30."
    )
    return Action(
        change,
        label,
        Remedy("hardware" if layout.budget and count > layout.budget else "setting", how),
        answers=("starved-synthesis", "starved-memory-budget"),
        extrapolations=(beyond,),
        notes=(
            f"It assumes memory for {counted(added, 'more partition')} in flight (14 GiB each for PoRep).",
        ),
    )


def _gpus(replay: Replay, change: Change) -> Action:
    setup, was, count = replay.run.setup, replay.layout.gpus, change.gpus or 0
    if count == was:
        raise AlreadySoError(f"{counted(was, 'GPU')} already took calls")
    if not setup.is_at_least("ntt-detail"):
        raise GapscopeError(
            f"the {setup.dialect} dialect runs every partition on device 0, however many GPUs there are. "
            f"Move to {remedies.RELEASE} first"
        )
    installed, label = max(len(setup.gpus), was), f"Use {counted(count, 'GPU')}"
    if count < was:
        return Action(
            change, label, Remedy("setting", "Give the daemon fewer GPUs."), price_factor=count / installed
        )
    beyond = (
        "The added GPUs are taken to be like the others, each on a link of its own, fed by the same CPUs.",
    )
    if count <= installed:
        return Action(
            change, label, Remedy("setting", "Find out why a GPU takes no calls."), ("unused-gpu",), beyond
        )
    how = f"Add {counted(count - installed, 'card')} to this host."
    return Action(
        change, label, Remedy("hardware", how), extrapolations=beyond, price_factor=count / installed
    )


def _resident_srs(replay: Replay, change: Change) -> Action:
    needed, card_bytes = srs_memory_bytes(replay), card_memory_bytes(replay)
    need = "It needs GPU memory for the whole SRS (47 GB for PoRep), and no line tells this circuit's size"
    if needed:
        need = f"It needs {_gb(needed[0])} of GPU memory for the SRS, beside {_gb(needed[1])} for a/b/c"
    if needed and card_bytes and sum(needed) > card_bytes:
        raise GapscopeError(f"i{need[1:]}, and the card has {_gb(card_bytes)}")
    has = f"The card has {_gb(card_bytes)}." if card_bytes else "The log does not say what the card has."
    return Action(
        change,
        "Keep the SRS on the GPU",
        remedies.RESIDENT_SRS,
        answers=("srs-streaming",),
        extrapolations=(
            "No line times the kernels that would be left of batch_add, so they are an estimate.",
        ),
        notes=(f"{need}. {has}",),
    )


def _prefetch_srs(replay: Replay, change: Change) -> Action:
    hardware = replay.phases.groups[0].hardware
    if hardware.prefetches or not hardware.streamed_share:
        raise AlreadySoError(f"the SRS is already {'prefetched' if hardware.prefetches else 'resident'}")
    stays = _sizes_are_known(replay) and srs.is_known_to_fit(replay.phases.groups)
    return Action(
        change,
        "Prefetch the SRS",
        remedies.PREFETCH_SRS,
        answers=() if stays else ("srs-streaming",),
        extrapolations=(
            "No line times the batch additions' kernels, so they are an estimate.",
            *_size_doubt(replay),
        ),
        notes=(
            "It needs about 2 GB of GPU memory for points on their way, and helps only once prep is done.",
        ),
    )


def _h2d_gbps(replay: Replay, change: Change) -> Action:
    rate_gbps, was_gbps = change.h2d_gbps or 0, link_gbps(replay)
    beyond = f"The present link's {was_gbps:.0f} GB/s is an estimate, from how long the SRS takes to cross."
    return Action(
        change,
        f"Upload at {rate_gbps:g} GB/s",
        remedies.FASTER_LINK,
        answers=("narrow-link",) if rate_gbps > was_gbps else (),
        extrapolations=(beyond, *_size_doubt(replay)),
        notes=("A pageable upload's copy on the host stays as it is.",),
    )


def _faster(replay: Replay, change: Change) -> Action:
    if all(factor == 1 for _, factor in change.faster):
        raise AlreadySoError("a factor of 1 changes nothing")
    speeds = " and ".join(f"{phase} {factor:g}x" for phase, factor in change.faster)
    undivided = _calls(replay, "msm_invoke_ms")["msm_invoke_ms"].is_null().all()
    halves = {"upload_ntt", "h_msm"} & {phase for phase, _ in change.faster}
    beyond = "With no CUZK_NTT_H lines, how ntt_msm_h divides into upload_ntt and h_msm is an estimate."
    return Action(
        change,
        f"Run {speeds} as fast",
        Remedy("code change", "The replay takes the speed-up as given."),
        extrapolations=(beyond,) if undivided and halves else (),
    )


def _size_doubt(replay: Replay) -> tuple[str, ...]:
    if _sizes_are_known(replay):
        return ()
    return ("No line gives the circuit's size, so it is guessed from batch_add_ms and a PCIe 5 link.",)


def _sizes_are_known(replay: Replay) -> bool:
    return not _calls(replay, "constraints")["constraints"].has_nulls()


def _calls(replay: Replay, *columns: str) -> pl.DataFrame:
    return pl.concat(each.calls.select(columns) for each in replay.blocks)


def _groups(replay: Replay) -> list[Group]:
    return [group for each in replay.blocks for group in each.groups]


def _gb(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:.{0 if size_bytes >= 1e10 else 1}f} GB"


_ACTIONS: dict[str, Callable[[Replay, Change], Action]] = {
    "pinned": _pinned,
    "narrow_lock": _narrow_lock,
    "split_finalize": _split_finalize,
    "gpu_workers": _gpu_workers,
    "synthesis_workers": _synthesis_workers,
    "gpus": _gpus,
    "resident_srs": _resident_srs,
    "prefetch_srs": _prefetch_srs,
    "h2d_gbps": _h2d_gbps,
    "faster": _faster,
}
