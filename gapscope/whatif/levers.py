"""Each change as it applies to one log: whether it makes sense, what it takes and where it extrapolates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from gapscope.analysis.phases import Group
from gapscope.core.errors import GapscopeError
from gapscope.core.text import counted
from gapscope.stitch.circuits import SCALAR_BYTES
from gapscope.whatif.advice import Effort
from gapscope.whatif.change import Change
from gapscope.whatif.contention import prover_number
from gapscope.whatif.replay import Replay

_RELEASE = "cuzk v1.28.0-rc1 or later"
_WORKING_VECTORS = 3  # a, b and c stay on the card beside a resident SRS


class AlreadySoError(GapscopeError):
    """The log already runs that way."""


@dataclass(frozen=True)
class Lever:
    change: Change
    label: str
    takes: Effort
    how: str
    answers: tuple[str, ...] = ()  # ids of findings
    extrapolations: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    price_factor: float = 1.0  # on the host's price an hour


def lever_for(replay: Replay, change: Change) -> Lever:
    """`change` has one part. Raises GapscopeError where that makes no sense for this log."""
    (part,) = change.parts()
    return _LEVERS[part](replay, change)


def srs_memory_bytes(replay: Replay) -> tuple[float, float] | None:
    """What a resident SRS would take, and what the call needs beside it; None if no line tells the size."""
    if not _sizes_are_known(replay):
        return None
    floors = {group.proof_kind: group.floors for group in replay.analysis.phases.groups}.values()
    srs_bytes = sum(each.srs_bytes for each in floors)
    working_bytes = max(each.domain for each in floors) * SCALAR_BYTES * _WORKING_VECTORS
    return prover_number(replay.analysis.run, "srs_bytes") or srs_bytes, working_bytes


def card_memory_bytes(replay: Replay) -> float | None:
    """Of the smallest card in use."""
    sizes_mib = [group.hardware.memory_mib for group in _groups(replay)]
    size_mib = prover_number(replay.analysis.run, "gpu_memory_mib") or min(size or 0 for size in sizes_mib)
    return size_mib * 2**20 or None


def link_gbps(replay: Replay) -> float:
    return float(np.median([group.floors.link_gbps for group in _groups(replay)]))


def _pinned(replay: Replay, change: Change) -> Lever:
    setup, calls = replay.analysis.run.setup, _calls(replay, "partition", "prestage_setup_seq")
    _need_a_gpu(replay)
    if not any(each.pinnable.any() for each in replay.stretches) and not calls["prestage_setup_seq"].count():
        if replay.replayed_calls < replay.calls and _has_warm_pageable_partitions(replay):
            raise GapscopeError(
                "so few calls were pageable that the replayed sample holds none. Select a stretch with some, "
                "by --since and --until"
            )
        if any(each.pageable.any() for each in replay.stretches):
            raise AlreadySoError("only a cold daemon's first calls or whole-job proofs were pageable")
        raise AlreadySoError("every call already uploads a/b/c from pinned memory")
    takes: Effort
    if setup.prover:
        takes, how = "setting", "Run `gapscope prove` with --upload pinned."
    elif not calls["partition"].count():
        takes, how = "code change", "cuzk pins only partitions. Batches and PoSt bypass its pinned pool."
    elif setup.dialect != "lock-timed":
        takes, how = "upgrade", f"Move to {_RELEASE}, which pins a pool of buffers once."
    else:
        takes = "setting"
        how = "This build has the pinned pool. Leave it RAM, and pace it with pipeline.max_gpu_queue_depth."
    answers = ("pageable-upload", "pool-fallback", "memory-contention", "pinning-every-call")
    return Lever(change, "Pin the a/b/c buffers", takes, how, answers, _size_doubt(replay))


def _has_warm_pageable_partitions(replay: Replay) -> bool:
    pageable = ~pl.col("pinned") & ~pl.col("cold") & pl.col("partition").is_not_null()
    return bool(replay.analysis.calls.select(pageable.any()).item())


def _narrow_lock(replay: Replay, change: Change) -> Lever:
    if not replay.layout.whole_lock:
        raise AlreadySoError("the lock already covers only the GPU phases")
    takes, how = _switch_or_upgrade(replay, "--lock narrow", "which locks only the GPU phases")
    return Lever(change, "Narrow the lock", takes, how, ("whole-call-lock", "b-g2-critical-path"))


def _split_finalize(replay: Replay, change: Change) -> Lever:
    if not replay.layout.b_g2_joined:
        raise AlreadySoError("a finalizer already waits for b_g2, and no worker does")
    takes, how = _switch_or_upgrade(replay, "--b-g2 split", "whose workers leave b_g2 to a finalizer")
    return Lever(change, "Split off the finalizer", takes, how, ("b-g2-critical-path",))


def _gpu_workers(replay: Replay, change: Change) -> Lever:
    was, count = replay.layout.gpu_workers, change.gpu_workers or 0
    if count == was:
        raise AlreadySoError(f"each GPU already has {counted(was, 'worker')}")
    label = f"Run {counted(count, 'worker')} a GPU"
    if replay.analysis.run.setup.dialect == "whole-lock" and not replay.analysis.run.setup.prover:
        return Lever(change, label, "upgrade", "This build has one worker a GPU, and later ones have two.")
    answers = ("barrier-wait", "b-g2-critical-path", "handoff", "tracker-lock") if count > was else ()
    return Lever(
        change, label, "setting", _setting(replay, change, "gpus.gpu_workers_per_device", count), answers
    )


def _synthesis_workers(replay: Replay, change: Change) -> Lever:
    layout, count = replay.layout, change.synthesis_workers or 0
    was, added = layout.synthesis_workers, count - layout.synthesis_workers
    if not any(demand.gates for demand in replay.demands):
        raise GapscopeError(
            "no partition's SYNTH_START is in the log, so nothing says how long synthesis takes"
        )
    if not added:
        raise AlreadySoError(f"synthesis already has {counted(was, 'worker')}")
    budgeted = replay.analysis.run.setup.dialect == "lock-timed"
    key = "pipeline.max_parallel_synthesis" if budgeted else "synthesis.partition_workers"
    label, how = f"Run {counted(count, 'synthesis worker')}", _setting(replay, change, key, count)
    if added < 0:
        return Lever(change, label, "setting", how, ("memory-contention",))
    beyond = (
        f"The log never shows more than {counted(was, 'synthesis', 'syntheses')} at once, and they compete "
        "for cores and memory. More workers have made real runs slower: 44 s a proof at 10, 60 s at 30."
    )
    return Lever(
        change,
        label,
        "hardware"
        if layout.budget and count > layout.budget and not replay.analysis.run.setup.prover
        else "setting",
        how,
        answers=("starved-synthesis", "starved-memory-budget"),
        extrapolations=(beyond,),
        notes=(
            f"It assumes memory for {counted(added, 'more partition')} in flight (14 GiB each for PoRep).",
        ),
    )


def _gpus(replay: Replay, change: Change) -> Lever:
    setup, was, count = replay.analysis.run.setup, replay.layout.gpus, change.gpus or 0
    if count == was:
        raise AlreadySoError(f"{counted(was, 'GPU')} already took calls")
    _need_a_gpu(replay)
    if not setup.is_at_least("ntt-detail"):
        raise GapscopeError(
            f"the {setup.dialect} dialect runs every partition on device 0, however many GPUs there are. "
            f"Move to {_RELEASE} first"
        )
    installed, label = max(len(setup.gpus), was), f"Use {counted(count, 'GPU')}"
    if count < was:
        return Lever(change, label, "setting", "Give the daemon fewer GPUs.", price_factor=count / installed)
    beyond = (
        "The added GPUs are taken to be like the others, each on a link of its own, fed by the same CPUs.",
    )
    if count <= installed:
        return Lever(change, label, "setting", "Find out why a GPU takes no calls.", ("unused-gpu",), beyond)
    how = f"Add {counted(count - installed, 'card')} to this host."
    return Lever(change, label, "hardware", how, extrapolations=beyond, price_factor=count / installed)


def _resident_srs(replay: Replay, change: Change) -> Lever:
    prover = replay.analysis.run.setup.prover
    _need_a_gpu(replay)
    if prover and prover.get("srs") == "resident":
        raise AlreadySoError("the SRS is already resident")
    needed, card_bytes = srs_memory_bytes(replay), card_memory_bytes(replay)
    need = "It needs GPU memory for the whole SRS (47 GB for PoRep), and no line tells this circuit's size"
    if needed:
        need = f"It needs {_gb(needed[0])} of GPU memory for the SRS, beside {_gb(needed[1])} for a/b/c"
    if needed and card_bytes and sum(needed) > card_bytes:
        raise GapscopeError(f"i{need[1:]}, and the card has {_gb(card_bytes)}")
    has = f"The card has {_gb(card_bytes)}." if card_bytes else "The log does not say what the card has."
    return Lever(
        change,
        "Keep the SRS on the GPU",
        "setting" if prover else "code change",
        "Run `gapscope prove` with --srs resident." if prover else "No cuzk release keeps the SRS resident.",
        answers=("srs-streaming",),
        extrapolations=(
            "No line times the kernels that would be left of batch_add, so they are an estimate.",
        ),
        notes=(f"{need}. {has}",),
    )


def _h2d_gbps(replay: Replay, change: Change) -> Lever:
    _need_a_gpu(replay)
    rate_gbps, was_gbps = change.h2d_gbps or 0, link_gbps(replay)
    beyond = f"The present link's {was_gbps:.0f} GB/s is an estimate, from how long the SRS takes to cross."
    return Lever(
        change,
        f"Upload at {rate_gbps:g} GB/s",
        "hardware",
        "Use a slot or a host with that PCIe rate. It leaves a pageable upload's copy on the host as it is.",
        answers=("narrow-link",) if rate_gbps > was_gbps else (),
        extrapolations=(beyond, *_size_doubt(replay)),
    )


def _faster(replay: Replay, change: Change) -> Lever:
    if all(factor == 1 for _, factor in change.faster):
        raise AlreadySoError("a factor of 1 changes nothing")
    speeds = " and ".join(f"{phase} {factor:g}x" for phase, factor in change.faster)
    undivided = _calls(replay, "msm_invoke_ms")["msm_invoke_ms"].is_null().all()
    halves = {"upload_ntt", "h_msm"} & {phase for phase, _ in change.faster}
    beyond = "With no CUZK_NTT_H lines, how ntt_msm_h divides into upload_ntt and h_msm is an estimate."
    return Lever(
        change,
        f"Run {speeds} as fast",
        "code change",
        "The replay takes the speed-up as given.",
        extrapolations=(beyond,) if undivided and halves else (),
    )


def _setting(replay: Replay, change: Change, key: str, value: int) -> str:
    if replay.analysis.run.setup.prover:
        return f"Run `gapscope prove` with {change.flags}."
    return f"Set {key} = {value}."


def _switch_or_upgrade(replay: Replay, switch: str, release_does: str) -> tuple[Effort, str]:
    if replay.analysis.run.setup.prover:
        return "setting", f"Run `gapscope prove` with {switch}."
    return "upgrade", f"Move to {_RELEASE}, {release_does}."


def _need_a_gpu(replay: Replay) -> None:
    if replay.analysis.run.setup.proves_on_cpu:
        raise GapscopeError("the CPU stood in for the GPU in this run, so no card or link was timed")


def _size_doubt(replay: Replay) -> tuple[str, ...]:
    if _sizes_are_known(replay):
        return ()
    return ("No line gives the circuit's size, so it is guessed from batch_add_ms and a PCIe 5 link.",)


def _sizes_are_known(replay: Replay) -> bool:
    return not _calls(replay, "constraints")["constraints"].has_nulls()


def _calls(replay: Replay, *columns: str) -> pl.DataFrame:
    return pl.concat(each.calls.select(columns) for each in replay.stretches)


def _groups(replay: Replay) -> list[Group]:
    return [group for each in replay.stretches for group in each.groups]


def _gb(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:.{0 if size_bytes >= 1e10 else 1}f} GB"


_LEVERS: dict[str, Callable[[Replay, Change], Lever]] = {
    "pinned": _pinned,
    "narrow_lock": _narrow_lock,
    "split_finalize": _split_finalize,
    "gpu_workers": _gpu_workers,
    "synthesis_workers": _synthesis_workers,
    "gpus": _gpus,
    "resident_srs": _resident_srs,
    "h2d_gbps": _h2d_gbps,
    "faster": _faster,
}
