"""The best value of each setting, within what the host allows.

Little's law says where to look, so a few replays are enough. They keep the cold start as it was logged:
a daemon that stays up gains nothing from a shorter one.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from gapscope.adapters.cuzk.host import KEPT_GIB, PARTITION_GIB, most_synthesis_workers
from gapscope.adapters.cuzk.simulator.contention import CORES_PER_GPU
from gapscope.adapters.cuzk.simulator.predict import LEAST_GAIN_SHARE
from gapscope.adapters.cuzk.simulator.replay import Replay
from gapscope.adapters.cuzk.simulator.supply_actions import ram_bound_gib
from gapscope.model.change import MAX_WORKERS, Change

_CLOSE_SHARE = 0.01  # a smaller value that comes this near is preferred
_MARGINS = (1.0, 1.15, 1.35)  # syntheses vary, so just keeping up on average still starves
_FEWER_SHARE = 2 / 3
_CROWDED_SHARE = 0.08  # a smaller speed-up of one step is not worth a replay
_MOST_GPU_WORKERS = 4
_USUAL_SYNTHESIS_WORKERS = 18  # cuzk's default. Beyond it, a log speaks only for double its own number
_BUDGET_STEP_GIB = 10


def time_share(replay: Replay, change: Change) -> float:
    return replay.ratio(change, "steady")


def best_of(replay: Replay, changes: Iterable[Change], by_share: float = _CLOSE_SHARE) -> Change:
    """The first that the next does not beat. They come from the least demanding to the most."""
    best, *others = dict.fromkeys(changes)
    for change in others:
        if not is_idle(replay, best) or time_share(replay, best) > 1 - _CLOSE_SHARE:
            break
        if time_share(replay, change) > time_share(replay, best) - by_share:
            break
        best = change
    return best


def is_idle(replay: Replay, change: Change) -> bool:
    """Whether the GPUs wait enough for more workers, memory or jobs to matter."""
    return replay.outcome(change, "steady").idle_share >= LEAST_GAIN_SHARE


def gpu_workers(replay: Replay) -> Change | None:
    """At most double: a log shows little of how more of them would disturb each other."""
    was = replay.layout.gpu_workers
    counts = range(was + 1, min(2 * was, _MOST_GPU_WORKERS) + 1)
    return (
        best_of(replay, (Change(gpu_workers=count) for count in counts), _CROWDED_SHARE / 2)
        if counts
        else None
    )


def gpu_queue_depth(replay: Replay) -> Change:
    """The pacer smooths the pinned pool's growth, so it stays on unless that costs time."""
    off, was = Change(gpu_queue_depth=0), replay.host.pacer_target
    if time_share(replay, off) > 1 - LEAST_GAIN_SHARE:
        return off
    deeper = (Change(gpu_queue_depth=min(was * factor, MAX_WORKERS)) for factor in (2, 4) if was)
    return next(
        (each for each in deeper if time_share(replay, each) < time_share(replay, off) + _CLOSE_SHARE), off
    )


def more_synthesis_workers(replay: Replay) -> Change | None:
    """None where the budget or the cores leave no room for another."""
    was, most = (
        replay.layout.synthesis_workers,
        _most_workers(replay, Change(), replay.host.usable_budget_gib),
    )
    needed = max(needed_workers(replay, Change()), was + 1)
    counts = [min(math.ceil(needed * margin), most) for margin in _MARGINS]
    return best_of(replay, (Change(synthesis_workers=count) for count in counts)) if most > was else None


def fewer_synthesis_workers(replay: Replay) -> Change | None:
    """None unless they crowd each other so much that fewer gain."""
    was = replay.layout.synthesis_workers
    fewer = Change(synthesis_workers=math.ceil(was * _FEWER_SHARE))
    if (
        replay.is_paced
        or replay.crowding_share < _CROWDED_SHARE
        or time_share(replay, fewer) > 1 - LEAST_GAIN_SHARE
    ):
        return None
    least = Change(synthesis_workers=math.ceil(was * _FEWER_SHARE**2))
    return min(fewer, least, key=lambda each: time_share(replay, each))


def larger_budget(replay: Replay, most_gib: float) -> Change | None:
    """None where the present budget holds all that the workers can use, or the RAM holds no more."""
    was_gib = replay.host.usable_budget_gib or math.inf
    running = replay.spelt_out(Change(memory_budget_gib=max(was_gib, 1000))).synthesis_workers
    workers = min(running or replay.layout.synthesis_workers, needed_workers(replay, Change()) * _MARGINS[1])
    sizes_gib = [min(needed_gib(replay, Change(), workers * margin), most_gib) for margin in _MARGINS]
    larger = [Change(memory_budget_gib=gib) for gib in sizes_gib if gib >= was_gib + replay.partition_gib]
    return best_of(replay, larger) if larger else None


def well_fed(replay: Replay, change: Change, most_gib: float) -> Change:
    """The change, with the synthesis workers and the budget that it then needs, if those gain anything."""
    if not any(demand.gates for demand in replay.demands) or not is_idle(replay, change):
        return change
    was_gib = replay.host.usable_budget_gib
    running = replay.outcome(change, "steady").layout.synthesis_workers
    most_gib = max(most_gib, was_gib or 0)
    workers = math.ceil(needed_workers(replay, change) * _MARGINS[1])
    workers = max(min(workers, _most_workers(replay, change, most_gib)), running)
    fed = change
    if (
        was_gib
        and (size_gib := min(needed_gib(replay, change, workers), most_gib)) >= was_gib + PARTITION_GIB
    ):
        fed = replace(fed, memory_budget_gib=max(size_gib, change.memory_budget_gib or 0))
    if workers > (replay.spelt_out(fed).synthesis_workers or replay.layout.synthesis_workers):
        fed = replace(fed, synthesis_workers=workers)
    return fed if time_share(replay, fed) < time_share(replay, change) * (1 - _CLOSE_SHARE) else change


def needed_workers(replay: Replay, change: Change) -> int:
    """To keep the locks held, were there a core for each."""
    outcome = replay.outcome(change, "steady")
    held_ms, layout = outcome.mean_ms("lock", "unlock"), outcome.layout
    if layout.gpu_workers > 1:  # with work always queued, one worker's prep hides behind another's turn
        held_ms -= outcome.mean_ms("barrier_start", "batch_add_start")
    cores = change.cores or replay.host.cores or math.inf
    crowding = max((layout.synthesis_workers + CORES_PER_GPU * layout.gpus) / cores, 1)
    return max(
        math.ceil(outcome.mean_ms("synth_start", "queued") / crowding * layout.gpus / max(held_ms, 1)), 2
    )


def needed_gib(replay: Replay, change: Change, workers: float) -> float:
    """For so many syntheses, a partition for each GPU worker and one queued for each GPU."""
    layout = replay.outcome(change, "steady").layout
    partitions = workers + layout.gpus * (layout.gpu_workers + 1)
    size_gib = max(replay.kept_gib + partitions * replay.partition_gib, workers * PARTITION_GIB)
    return math.ceil(size_gib / _BUDGET_STEP_GIB) * _BUDGET_STEP_GIB


def _most_workers(replay: Replay, change: Change, budget_gib: float | None) -> int:
    most = min(max(2 * replay.layout.synthesis_workers, _USUAL_SYNTHESIS_WORKERS), MAX_WORKERS)
    if cores := change.cores or replay.host.cores:
        most = min(most, cores - CORES_PER_GPU * (change.gpus or replay.layout.gpus))
    kept_gib = replay.kept_gib
    if not replay.host.budget_gib and budget_gib != math.inf:
        budget_gib, kept_gib = ram_bound_gib(replay), KEPT_GIB
    if budget_gib and budget_gib < math.inf:
        room = int((budget_gib - kept_gib) // replay.partition_gib)
        most = min(most, most_synthesis_workers(budget_gib), room)
    return most
