"""Each change as it applies to one log: whether it makes sense, what it takes and where it extrapolates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import numpy as np
import polars as pl

from gapscope.analysis.findings import Remedy
from gapscope.core.errors import GapscopeError
from gapscope.core.text import counted
from gapscope.provers.cuzk import remedies
from gapscope.provers.cuzk.host import NEWEST_GENERATION, PARTITION_GIB, SAFETY_MARGIN_GIB, Link
from gapscope.provers.cuzk.model import srs
from gapscope.provers.cuzk.model.phases import Group
from gapscope.provers.cuzk.simulator.change import Change
from gapscope.provers.cuzk.simulator.contention import CORES_PER_GPU
from gapscope.provers.cuzk.simulator.replay import Replay

_PINNING_ANSWERS = ("pageable-upload", "pool-fallback", "memory-contention", "pinning-every-call")
_STARVED = ("starved-synthesis", "starved-memory-budget")


class RuledOutError(GapscopeError):
    """The log or the host's facts show that it cannot be done, or cannot help."""


class AlreadySoError(RuledOutError):
    """The log already runs that way."""


@dataclass(frozen=True)
class Action:
    change: Change
    label: str
    remedy: Remedy
    answers: tuple[str, ...] = ()  # ids of findings
    extrapolations: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    price_factor: float | None = 1.0  # on the host's price an hour; None if there is no telling
    setting: str | None = None  # the line for the daemon's configuration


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
    change, setup = combined(actions), replay.run.setup
    if remedies.is_outdated(replay.run) and not change.upgrade:
        if change.gpus and not setup.is_at_least("ntt-detail"):
            raise RuledOutError(
                "this build runs every partition on device 0, however many GPUs there are. Add --upgrade"
            )
        if change.gpu_queue_depth and not replay.is_paced:
            raise RuledOutError("this build has no pacer. Add --upgrade")
    running = replay.spelt_out(change).synthesis_workers or replay.layout.synthesis_workers
    adjusted = []
    for action in actions:
        if count := action.change.synthesis_workers:
            if change.upgrade:
                action = _set(action, "pipeline.max_parallel_synthesis", count)
            if count > running:
                clamp = (
                    f"The daemon would run only {running}: one for each {PARTITION_GIB} GiB of its budget."
                )
                action = replace(action, notes=(clamp, *action.notes))
            cores = change.cores or replay.host.cores
            if cores and running > cores:
                action = replace(action, notes=(*action.notes, f"They would share {counted(cores, 'core')}."))
        adjusted.append(action)
    return adjusted


def combined(actions: Sequence[Action]) -> Change:
    return reduce(or_, (action.change for action in actions), Change())


def _set(action: Action, key: str, value: object, why: str = "") -> Action:
    setting = f"{key} = {value}"
    return replace(action, remedy=Remedy("setting", f"Set {setting}{why}."), setting=setting)


def _upgrade(replay: Replay, change: Change) -> Action:
    if not remedies.is_outdated(replay.run):
        raise AlreadySoError("no newer build is known to gapscope")
    answers: tuple[str, ...] = (*_PINNING_ANSWERS, "whole-call-lock", "b-g2-critical-path", "unused-gpu")
    answers += ("barrier-wait", "handoff") * replay.run.setup.enters_under_lock
    label = f"Upgrade to {remedies.RELEASE}"
    return Action(change, label, remedies.upgrade(replay.run), answers, _size_doubt(replay))


def _part_of_the_upgrade(replay: Replay, change: Change, label: str, answers: tuple[str, ...]) -> Action:
    note = "This is one part of that upgrade. `gapscope whatif --upgrade` predicts the whole."
    notes = (note,) * remedies.is_outdated(replay.run)
    return Action(change, label, remedies.upgrade(replay.run), answers, notes=notes)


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
        if (calls["circuits"] > 1).any() and replay.run.setup.has_pool:
            return replace(action, remedy=remedies.NO_BATCHES, setting="scheduler.max_batch_size = 1")
        return replace(action, remedy=remedies.POOL_FOR_WHOLE_JOBS, notes=())
    if remedies.is_outdated(replay.run):
        return action
    return replace(action, remedy=remedies.feed_the_pool(replay.run, replay.host))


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
        replay, change, f"Run {counted(count, 'worker')} a GPU", answers * (count > was)
    )
    if replay.run.setup.enters_under_lock and count == 2:
        return action
    notes = ("This build has no such setting, so it needs an upgrade.",) * replay.run.setup.enters_under_lock
    beyond = "cuzk's authors measured no gain from more than 2 workers a GPU, on a host that 2 kept busy."
    action = replace(action, notes=notes, extrapolations=(beyond,) * (count > max(was, 2)))
    return _set(action, "gpus.gpu_workers_per_device", count)


def _synthesis_workers(replay: Replay, change: Change) -> Action:
    count, was = change.synthesis_workers or 0, replay.layout.synthesis_workers
    _check_synthesis_is_logged(replay)
    if count == was:
        raise AlreadySoError(f"synthesis already has {counted(was, 'worker')}")
    label, key = f"Run {counted(count, 'synthesis worker')}", remedies.synthesis_setting(replay.run)
    by_budget = Remedy("setting", f"Set {key} so that it holds {counted(count, 'partition')} beside the SRS.")
    action = Action(change, label, by_budget, ("memory-contention", "barrier-wait", "pageable-upload"))
    if count > was:
        beyond = (
            f"The log never shows more than {counted(was, 'synthesis', 'syntheses')} at once, and they "
            "compete for cores and memory. Raise it in steps: cuzk's authors measured 44 s a proof with 10 "
            "and 60 s with 30."
        )
        memory = f"It assumes RAM for {counted(count - was, 'more partition')}, at {PARTITION_GIB} GiB each."
        notes = (memory,) * (not replay.host.budget_gib)
        action = replace(action, answers=_STARVED[:1], extrapolations=(beyond,), notes=notes)
    return action if key == "memory.total_budget" else _set(action, key, count)


def _memory_budget(replay: Replay, change: Change) -> Action:
    host, size_gib = replay.host, change.memory_budget_gib or 0
    if not host.budget_gib:
        raise GapscopeError(
            "no line gives the present budget. Include the daemon's start, with `memory budget initialized`"
        )
    if size_gib == host.budget_gib:
        raise AlreadySoError(f"the budget is already {size_gib:g} GiB")
    if size_gib < (least_gib := replay.srs_gib + replay.partition_gib):
        raise GapscopeError(f"the SRS and one partition need about {least_gib:.0f} GiB, so nothing would run")
    action = Action(change, f"Budget {size_gib:g} GiB of memory", remedies.MORE_RAM)
    action = _set(action, "memory.total_budget", f'"{size_gib:g}GiB"')
    if size_gib < host.budget_gib:
        return action
    ram_gib, action = (
        math.ceil(size_gib + SAFETY_MARGIN_GIB),
        replace(action, label="Raise the memory budget", answers=_STARVED),
    )
    if host.most_budget_gib is None:
        how = f"If the host has {ram_gib} GiB of RAM to give the daemon, set {action.setting}."
        return replace(action, remedy=Remedy("setting", how))
    if size_gib <= host.most_budget_gib:
        return action
    then = "The budget is automatic, and will follow." if host.has_automatic_budget else action.remedy.text
    how = f"Bring the host's RAM from {host.ram_gib:.0f} GiB to {ram_gib} GiB or more. {then}"
    setting = None if host.has_automatic_budget else action.setting
    return Action(
        change,
        f"Get {ram_gib} GiB of RAM",
        Remedy("hardware", how),
        _STARVED,
        setting=setting,
        price_factor=None,
    )


def _gpu_queue_depth(replay: Replay, change: Change) -> Action:
    depth, was = change.gpu_queue_depth or 0, replay.host.pacer_target
    _check_synthesis_is_logged(replay)
    if depth == was and bool(was) == replay.is_paced:
        raise AlreadySoError(f"the pacer already aims at {was}" if was else "the pacer is already off")
    label = f"Let the pacer queue {counted(depth, 'partition')}" if depth else "Turn the pacer off"
    action = Action(change, label, remedies.LOOSER_PACER, ("starved-pacer",) * (not depth or depth > was))
    if depth:
        beyond = "The pacer's course turns on small differences in timing, so runs with it vary more."
        return _set(replace(action, extrapolations=(beyond,)), "pipeline.max_gpu_queue_depth", depth)
    return _set(action, "pipeline.max_gpu_queue_depth", 0, ", which turns the pacer off")


def _keep_queued(replay: Replay, change: Change) -> Action:
    if not any(demand.waits_for_jobs for demand in replay.demands):
        raise AlreadySoError("the next job was always queued")
    note = "This is what the host could do, if there are jobs enough."
    answers = ("no-work", "starved-synthesis", "starved-srs-load")
    return Action(change, "Keep the next job queued", remedies.MORE_JOBS, answers, notes=(note,))


def _cores(replay: Replay, change: Change) -> Action:
    host, count = replay.host, change.cores or 0
    if not host.cores:
        raise GapscopeError(
            "neither the log nor the host's facts give its cores. `gapscope fetch` saves them beside the log"
        )
    if count == host.cores:
        raise AlreadySoError(f"synthesis already has {counted(count, 'core')}")
    beyond = (
        f"A synthesis is taken to need one core, and each GPU {CORES_PER_GPU}. The cores are taken to be as "
        "fast as the present ones, with no more memory bandwidth."
    )
    how = Remedy("hardware", f"Move to a host with {counted(count, 'core')} instead of {host.cores}.")
    answers = ("starved-synthesis", "memory-contention", "b-g2-critical-path") * (count > host.cores)
    action = Action(change, f"Use {counted(count, 'core')}", how, answers, (beyond,))
    if count <= (host.installed_cores or 0):
        return _set(action, "synthesis.threads", count)
    return replace(action, label=f"Get {counted(count, 'core')}", price_factor=None)


def _gpus(replay: Replay, change: Change) -> Action:
    was, count, configured = replay.layout.gpus, change.gpus or 0, replay.run.setup.gpus or tuple(replay.gpus)
    if count == was:
        raise AlreadySoError(f"{counted(was, 'GPU')} already took calls")
    cards = [*replay.gpus, *sorted(set(configured) - set(replay.gpus)), *replay.host.other_cards]
    beyond = (
        "The added GPUs are taken to be like the others, each on a link of its own, fed by the same CPUs."
    )
    how = Remedy("hardware", f"Add {counted(count - len(cards), 'card')} like the present one to this host.")
    action = Action(change, f"Use {counted(count, 'GPU')}", how, (), (beyond,) * (count > was))
    if count > len(cards):
        label = f"Add {'a GPU' if count == len(cards) + 1 else counted(count - len(cards), 'GPU')}"
        return replace(action, label=label, price_factor=count / len(cards))
    if count < was:
        return _set(replace(action, price_factor=count / len(cards)), "gpus.devices", cards[:count])
    if count > len(configured):
        return _set(action, "gpus.devices", sorted(cards[:count]), ", unless other work needs those cards")
    text = "Find out why a configured GPU takes no calls: check it with nvidia-smi, and CUDA_VISIBLE_DEVICES."
    return replace(action, remedy=Remedy("investigation", text), answers=("unused-gpu",))


def _check_synthesis_is_logged(replay: Replay) -> None:
    if not any(demand.gates for demand in replay.demands):
        raise GapscopeError(
            "no partition's SYNTH_START is in the log, so nothing says how long synthesis takes"
        )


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
    rate_gbps, step = change.h2d_gbps or 0, remedies.faster_link(replay.host)
    beyond = "The present link's rate is an estimate, from how long the SRS takes to cross."
    how = Remedy("hardware", f"Use a card and a slot whose link carries {rate_gbps:g} GB/s.")
    action = Action(change, f"Upload at {rate_gbps:g} GB/s", how, (), (beyond, *_size_doubt(replay)))
    if rate_gbps <= link_gbps(replay):
        return action
    action = replace(action, answers=("narrow-link", "srs-streaming", "exposed-upload"), price_factor=None)
    if step and step[0] and rate_gbps <= step[0].gbps:
        if replay.host.full_link:
            label = f"Get the card's link up to {step[0]}"
            return replace(action, label=label, remedy=step[1], price_factor=1.0)
        return replace(action, label=f"Get {step[0]} slots", remedy=step[1])
    best = Link(replay.host.card_generation or NEWEST_GENERATION, 16)
    subject = "This card's best link" if replay.host.card_generation else "The best link of today's cards"
    note = f"{subject}, {best}, carries about {best.gbps:g} GB/s."
    return replace(action, notes=(note,) * (rate_gbps > best.gbps))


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
    "upgrade": _upgrade,
    "pinned": _pinned,
    "narrow_lock": _narrow_lock,
    "split_finalize": _split_finalize,
    "gpu_workers": _gpu_workers,
    "synthesis_workers": _synthesis_workers,
    "memory_budget_gib": _memory_budget,
    "gpu_queue_depth": _gpu_queue_depth,
    "keep_queued": _keep_queued,
    "cores": _cores,
    "gpus": _gpus,
    "resident_srs": _resident_srs,
    "prefetch_srs": _prefetch_srs,
    "h2d_gbps": _h2d_gbps,
    "faster": _faster,
}
