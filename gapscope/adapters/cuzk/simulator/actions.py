"""Each change as it applies to one log: whether it makes sense, what it takes and where it extrapolates."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from gapscope.adapters.cuzk import remedies
from gapscope.adapters.cuzk.estimate import srs
from gapscope.adapters.cuzk.estimate.phases import Group
from gapscope.adapters.cuzk.host import NEWEST_GENERATION, PARTITION_GIB, Link
from gapscope.adapters.cuzk.simulator import supply_actions
from gapscope.adapters.cuzk.simulator.action import (
    Action,
    AlreadySoError,
    RuledOutError,
    as_setting,
    combined,
)
from gapscope.adapters.cuzk.simulator.replay import Replay
from gapscope.model.actions import remedy
from gapscope.model.change import Change
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted

_PINNING_ANSWERS = ("pageable-upload", "pool-fallback", "memory-contention", "pinning-every-call")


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


def together(replay: Replay, actions: Sequence[Action]) -> list[Action]:
    """The actions as they bear on each other. Raises GapscopeError where one lacks another."""
    change, setup = combined(actions), replay.stitched.setup
    if remedies.is_outdated(replay.stitched) and not change.upgrade:
        if change.gpus and not setup.is_at_least("ntt-detail"):
            raise RuledOutError(
                "this build runs every partition on device 0, however many GPUs there are. Add --upgrade"
            )
        if change.gpu_queue_depth and not replay.is_paced:
            raise RuledOutError("this build has no pacer. Add --upgrade")
    running = replay.spelt_out(change).synthesis_workers or replay.layout.synthesis_workers
    adjusted = []
    for action in actions:
        if action.change.upgrade and change.synthesis_workers:
            action = replace(action, remedy=remedies.upgrade(replay.stitched, keeps_workers=False))
        if count := action.change.synthesis_workers:
            if change.upgrade:
                action = as_setting(action, "pipeline.max_parallel_synthesis", count)
            if count > running:
                clamp = (
                    f"The daemon would run only {running}: one for each {PARTITION_GIB} GiB of its budget."
                )
                action = replace(action, notes=(clamp, *action.notes))
            cores = change.cores or replay.host.cores
            if cores and running > cores:
                action = replace(action, notes=(*action.notes, f"They would share {counted(cores, 'core')}."))
        adjusted.append(action)
    return [*adjusted, *filter(None, [supply_actions.within_ram(replay, change)])]


def _upgrade(replay: Replay, change: Change) -> Action:
    if not remedies.is_outdated(replay.stitched):
        raise AlreadySoError("no newer build is known to gapscope")
    answers: tuple[str, ...] = (*_PINNING_ANSWERS, "whole-call-lock", "b-g2-critical-path", "unused-gpu")
    if replay.stitched.setup.enters_under_lock:
        answers += ("barrier-wait", "handoff")
    label = f"Upgrade to {remedies.RELEASE}"
    return Action(change, label, remedies.upgrade(replay.stitched), answers, _size_doubt(replay))


def _part_of_the_upgrade(replay: Replay, change: Change, label: str, answers: tuple[str, ...]) -> Action:
    note = "This is one part of that upgrade. `gapscope whatif --upgrade` predicts the whole."
    notes = (note,) if remedies.is_outdated(replay.stitched) else ()
    return Action(change, label, remedies.upgrade(replay.stitched), answers, notes=notes)


def _pinned(replay: Replay, change: Change) -> Action:
    calls = _calls(replay, "partition", "circuits", "prestage_setup_seq")
    if not any(each.pinnable.any() for each in replay.blocks) and not calls["prestage_setup_seq"].count():
        if replay.replayed_calls < replay.calls and _has_warm_pageable_partitions(replay):
            raise GapscopeError(
                "so few calls were pageable that the replayed sample holds none. Select a stretch with some, "
                "by --since and --until"
            )
        if any((each.pageable & ~each.cold).any() for each in replay.blocks):
            raise GapscopeError("the pageable calls are whole-job proofs, which no version of cuzk pins")
        if any(each.pageable.any() for each in replay.blocks):
            raise AlreadySoError("only a cold daemon's first calls were pageable")
        raise AlreadySoError("every call already uploads a/b/c from pinned memory")
    action = _part_of_the_upgrade(replay, change, "Pin the a/b/c buffers", _PINNING_ANSWERS)
    action = replace(action, extrapolations=_size_doubt(replay))
    if not calls["partition"].count():
        return replace(action, remedy=remedy("pool-for-whole-jobs"), notes=())
    if remedies.is_outdated(replay.stitched):
        return action
    return replace(action, remedy=remedies.examine_pool(replay.stitched))


def _has_warm_pageable_partitions(replay: Replay) -> bool:
    pageable = ~pl.col("pinned") & ~pl.col("cold") & pl.col("partition").is_not_null()
    return bool(replay.analysis.calls.select(pageable.any()).item())


def _narrow_lock(replay: Replay, change: Change) -> Action:
    if not replay.layout.whole_lock:
        raise AlreadySoError("the lock already covers only the GPU phases")
    return _part_of_the_upgrade(replay, change, "Narrow the lock", ("whole-call-lock", "b-g2-critical-path"))


def _split_finalize(replay: Replay, change: Change) -> Action:
    if not replay.layout.b_g2_joined:
        raise AlreadySoError("a finalizer already waits for b_g2, and no worker does")
    return _part_of_the_upgrade(replay, change, "Split off the finalizer", ("b-g2-critical-path",))


def _gpu_workers(replay: Replay, change: Change) -> Action:
    was, count = replay.layout.gpu_workers, change.gpu_workers or 0
    if count == was:
        raise AlreadySoError(f"each GPU already has {counted(was, 'worker')}")
    answers = ("barrier-wait", "b-g2-critical-path", "handoff", "tracker-lock", "pinning-every-call")
    action = _part_of_the_upgrade(
        replay, change, f"Run {counted(count, 'worker')} a GPU", answers if count > was else ()
    )
    if replay.stitched.setup.enters_under_lock and count == 2:
        return action
    notes = (
        ("This build has no such setting, so it needs an upgrade.",)
        if replay.stitched.setup.enters_under_lock
        else ()
    )
    beyond = "cuzk's authors measured no gain from more than 2 workers a GPU, on a host that 2 kept busy."
    action = replace(action, notes=notes, extrapolations=(beyond,) if count > max(was, 2) else ())
    return as_setting(action, "gpus.gpu_workers_per_device", count)


def _resident_srs(replay: Replay, change: Change) -> Action:
    needed, card_bytes = srs_memory_bytes(replay), card_memory_bytes(replay)
    need = "It needs GPU memory for the whole SRS (47 GB for PoRep), and no line tells this circuit's size"
    if needed:
        need = f"It needs {_gb(needed[0])} of GPU memory for the SRS, beside {_gb(needed[1])} for a/b/c"
    if needed and card_bytes and sum(needed) > card_bytes:
        raise RuledOutError(f"i{need[1:]}, and the card has {_gb(card_bytes)}")
    has = f"The card has {_gb(card_bytes)}." if card_bytes else "The log does not say what the card has."
    return Action(
        change,
        "Keep the SRS on the GPU",
        remedy("resident-srs"),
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
        remedy("prefetch-srs"),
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
    rate_gbps, step = change.h2d_gbps or 0, remedies.faster_link(replay.host)
    beyond = "The present link's rate is an estimate, from how long the SRS takes to cross."
    how = remedy("link-of-rate", rate_gbps=rate_gbps)
    action = Action(change, f"Upload at {rate_gbps:g} GB/s", how, (), (beyond, *_size_doubt(replay)))
    if rate_gbps <= link_gbps(replay):
        return action
    action = replace(
        action,
        answers=("narrow-link", "srs-streaming", "exposed-upload", "unhidden-upload"),
        price_factor=None,
    )
    if step and step[0] and rate_gbps <= step[0].gbps:
        if replay.host.full_link:
            label = f"Get the card's link up to {step[0]}"
            return replace(action, label=label, remedy=step[1], price_factor=1.0)
        return replace(action, label=f"Get {step[0]} slots", remedy=step[1])
    if step and not step[0]:
        how = remedy("faster-link-of-rate", rate_gbps=rate_gbps)
        action = replace(action, label=f"Get a link of {rate_gbps:g} GB/s", remedy=how)
    best = Link(replay.host.card_generation or NEWEST_GENERATION, 16)
    subject = "This card's best link" if replay.host.card_generation else "The best link of today's cards"
    note = f"{subject}, {best}, carries about {best.gbps:g} GB/s."
    return replace(action, notes=(note,) if rate_gbps > best.gbps else ())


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
        remedy("assume-speed-up"),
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
    "upgrade": _upgrade,
    "pinned": _pinned,
    "narrow_lock": _narrow_lock,
    "split_finalize": _split_finalize,
    "gpu_workers": _gpu_workers,
    "synthesis_workers": supply_actions.synthesis_workers,
    "memory_budget_gib": supply_actions.memory_budget,
    "gpu_queue_depth": supply_actions.gpu_queue_depth,
    "keep_queued": supply_actions.keep_queued,
    "cores": supply_actions.cores,
    "gpus": supply_actions.gpus,
    "resident_srs": _resident_srs,
    "prefetch_srs": _prefetch_srs,
    "h2d_gbps": _h2d_gbps,
    "faster": _faster,
}
