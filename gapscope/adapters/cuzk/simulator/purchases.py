""" "RAM, cores or another GPU?" Each is replayed on top of the fixes that cost nothing, and tuned afresh."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from gapscope.adapters.cuzk import remedies
from gapscope.adapters.cuzk.host import NEWEST_GENERATION, Link
from gapscope.adapters.cuzk.simulator import search
from gapscope.adapters.cuzk.simulator.action import RuledOutError
from gapscope.adapters.cuzk.simulator.actions import link_gbps
from gapscope.adapters.cuzk.simulator.contention import CORES_PER_GPU
from gapscope.adapters.cuzk.simulator.predict import LEAST_GAIN_SHARE
from gapscope.adapters.cuzk.simulator.replay import Replay
from gapscope.adapters.cuzk.simulator.supply_actions import ram_bound_gib
from gapscope.model.change import MAX_WORKERS, Change
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted

_CORES_STEP = 8
_SPARE_CORES = 1.25  # for b_g2, and for syntheses that vary
_NEWEST_LINK_GBPS = Link(NEWEST_GENERATION, 16).gbps
_LEAST_LINK_GAIN = 1.5
_STARVED_SHARE = 0.1
FED = "the GPU hardly ever waits for a partition"

Candidate = tuple[str, str, Callable[[], Change]]  # its id, its name if it cannot be ranked, and its search


def purchases(replay: Replay, fixed: Change, hoped: Change) -> Iterator[Candidate]:
    """`hoped` is `fixed` with more RAM or cores, where those help and the host may have them already."""
    host, found = replay.host, [fixed, hoped]

    def if_it_gains(find: Callable[[], Change], why_not: str) -> Callable[[], Change]:
        def checked() -> Change:
            change = find()
            if replay.ratio(change) > replay.ratio(fixed) * (1 - LEAST_GAIN_SHARE):
                raise RuledOutError(why_not)
            found.append(change)
            return change

        return checked

    no_gain = "a replay shows no gain from it"
    yield "ram", "More RAM", if_it_gains(lambda: _ram(replay, fixed, hoped), no_gain)
    if not host.cores or host.cores >= (host.installed_cores or 0):
        yield "cores", "More cores", if_it_gains(lambda: _cores(replay, fixed, hoped), no_gain)
    if not host.full_link:
        yield (
            "h2d-gbps",
            "A faster PCIe link",
            if_it_gains(lambda: _fed(replay, fixed | faster_link(replay)), no_gain),
        )
    if len(all_cards(replay)) <= replay.layout.gpus:
        yield (
            "gpus",
            "Another GPU",
            if_it_gains(lambda: _gpu(replay, fixed), "it would stand idle for want of partitions"),
        )
        yield "gpus+cores+ram", "", lambda: _gpu_and_its_supply(replay, fixed, min(map(replay.ratio, found)))


def all_cards(replay: Replay) -> set[int]:
    return {*replay.gpus, *replay.stitched.setup.gpus, *replay.host.other_cards}


def faster_link(replay: Replay) -> Change:
    """No faster than the next link carries, and by no more than it outruns the present one."""
    host, now_gbps = replay.host, link_gbps(replay)
    if (step := remedies.faster_link(host)) is None:
        raise RuledOutError(f"the card already runs at {host.link}, the best that it can")
    if step[0] and host.link:
        rate_gbps = min(now_gbps * step[0].gbps / host.link.gbps, step[0].gbps)
    else:
        rate_gbps = min(2 * now_gbps, _NEWEST_LINK_GBPS)
        if rate_gbps < _LEAST_LINK_GAIN * now_gbps:
            raise RuledOutError("the uploads are estimated to run near the best of PCIe 5 x16")
    return Change(h2d_gbps=max(math.floor(rate_gbps), 1))


def _fed(replay: Replay, change: Change) -> Change:
    return search.well_fed(replay, change, replay.host.most_budget_gib or 0)


def _ram(replay: Replay, fixed: Change, hoped: Change) -> Change:
    if hoped.memory_budget_gib and not fixed.memory_budget_gib:
        ram_gib = replay.host.ram_for_gib(hoped.memory_budget_gib)
        raise GapscopeError(f"only if the host has under {ram_gib} GiB, which the larger budget needs")
    if not search.is_idle(replay, fixed):
        raise RuledOutError(FED)
    if not replay.host.budget_gib and not ram_bound_gib(replay):
        raise GapscopeError("no line gives the daemon's memory budget")
    change = search.well_fed(replay, fixed, math.inf)
    if not replay.host.budget_gib:
        if change == _fed(replay, fixed):
            raise GapscopeError("no line gives the daemon's memory budget")
        return change
    if (change.memory_budget_gib or 0) <= (replay.host.most_budget_gib or 0):
        raise RuledOutError("memory is not what holds synthesis back")
    return change


def _cores(replay: Replay, fixed: Change, hoped: Change) -> Change:
    if hoped.cores and not fixed.cores:
        raise GapscopeError(f"only if the host has fewer than {hoped.cores}, which the added threads need")
    return more_cores(replay, fixed)


def more_cores(replay: Replay, fixed: Change) -> Change:
    if not search.is_idle(replay, fixed):
        raise RuledOutError(FED)
    if not replay.host.cores:
        raise GapscopeError("the log does not give the host's cores, which `gapscope fetch` would save")
    if (count := _enough_cores(replay, fixed)) <= replay.host.cores:
        raise RuledOutError(
            f"the {counted(replay.host.cores, 'core')} are enough for all the syntheses needed"
        )
    return _fed(replay, replace(fixed, cores=count))


def _enough_cores(replay: Replay, change: Change) -> int:
    busy = search.needed_workers(replay, change) + CORES_PER_GPU * (change.gpus or replay.layout.gpus)
    return min(math.ceil(busy * _SPARE_CORES / _CORES_STEP) * _CORES_STEP, 4 * MAX_WORKERS)


def _gpu(replay: Replay, fixed: Change) -> Change:
    change = replace(fixed, gpus=min(len(all_cards(replay)) + 1, MAX_WORKERS))
    if not replay.stitched.setup.is_at_least("ntt-detail"):
        change = replace(change, upgrade=True)
    return _fed(replay, change)


def _gpu_and_its_supply(replay: Replay, fixed: Change, to_beat: float) -> Change:
    """An empty change unless that gains clearly more than any one purchase."""
    change = _gpu(replay, fixed)
    if replay.outcome(change, "steady").idle_share < _STARVED_SHARE:
        return Change()
    if replay.host.cores and _enough_cores(replay, change) > _SPARE_CORES * replay.host.cores:
        change = replace(change, cores=_enough_cores(replay, change))
    change = search.well_fed(replay, change, math.inf)
    return change if replay.ratio(change) < to_beat * (1 - _STARVED_SHARE) else Change()
