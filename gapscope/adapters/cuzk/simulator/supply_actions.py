"""The actions on how many partitions flow: synthesis workers, memory, the pacer, jobs, cores and GPUs."""

import math
from dataclasses import replace

from gapscope.adapters.cuzk import remedies
from gapscope.adapters.cuzk.host import KEPT_GIB, PARTITION_GIB
from gapscope.adapters.cuzk.settings import threads_may_be_limited
from gapscope.adapters.cuzk.simulator.action import Action, AlreadySoError, as_setting
from gapscope.adapters.cuzk.simulator.contention import CORES_PER_GPU
from gapscope.adapters.cuzk.simulator.replay import Replay
from gapscope.model.actions import Setting, remedy
from gapscope.model.change import Change
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted

_STARVED = ("starved-synthesis", "starved-memory-budget")
_CROWDED = ("starved-synthesis", "memory-contention", "b-g2-critical-path", "barrier-wait")


def synthesis_workers(replay: Replay, change: Change) -> Action:
    count, was = change.synthesis_workers or 0, replay.layout.synthesis_workers
    _check_synthesis_is_logged(replay)
    if count == was:
        raise AlreadySoError(f"synthesis already has {counted(was, 'worker')}")
    label, key = f"Run {counted(count, 'synthesis worker')}", remedies.synthesis_setting(replay.stitched)
    how = remedy("set", setting=Setting.named(key, count), why="")
    action = Action(change, label, how, ("memory-contention", "barrier-wait", "pageable-upload"))
    if count > was:
        beyond = (
            f"The log never shows more than {counted(was, 'synthesis', 'syntheses')} at once, and they "
            "compete for cores and memory. Raise it in steps: cuzk's authors measured 44 s a proof with 10 "
            "and 60 s with 30."
        )
        memory = f"It assumes RAM for {counted(count - was, 'more partition')}, at {PARTITION_GIB} GiB each."
        notes = (memory,) if not replay.host.budget_gib else ()
        action = replace(action, answers=_STARVED[:1], extrapolations=(beyond,), notes=notes)
        size_gib, host = KEPT_GIB + count * PARTITION_GIB, replay.host
        if not host.budget_gib and size_gib > (ram_bound_gib(replay) or math.inf):
            needs = f"{host.ram_for_gib(size_gib)} GiB of RAM"
            short = f"That takes {needs} or more, and the daemon may use only {host.ram_gib:.0f} GiB."
            action = replace(action, needs=needs, notes=(short,))
        if _has_an_unlogged_budget(replay):
            added_gib = math.ceil((count - was) * replay.partition_gib)
            how = remedy("raise-unlogged-budget", added_gib=added_gib, setting=Setting.named(key, count))
            label = f"Raise the memory budget by {added_gib} GiB"
            return Action(change, label, how, _STARVED, (beyond,), needs=f"{added_gib} GiB of RAM to spare")
    if key == "memory.total_budget" and replay.host.budget_gib:  # this build has no other limit on them
        holding_gib = replay.host.budget_gib + (count - was) * replay.partition_gib
        budget = _budget(replay, change, max(holding_gib, replay.kept_gib + replay.partition_gib))
        return replace(action, remedy=budget.remedy, needs=budget.needs)
    return action


def ram_bound_gib(replay: Replay) -> int | None:
    """What bounds cuzk's partitions where the log gives no budget."""
    return replay.host.most_budget_gib if replay.stitched.setup.prover == "cuzk" else None


def within_ram(replay: Replay, change: Change) -> Action | None:
    """A fixed budget to go with a change that would otherwise let the daemon outgrow its RAM."""
    host, was = replay.host, replay.layout.synthesis_workers
    count = replay.spelt_out(change).synthesis_workers or was
    # An upgrade brings an automatic budget, which follows the machine's RAM and not a container's limit.
    is_unbounded = change.upgrade and not host.budget_gib
    is_unpaced = change.gpu_queue_depth is not None
    takes_more = host.is_overcommitted and (count > was or change.upgrade or change.keep_queued or is_unpaced)
    if change.memory_budget_gib or not host.most_budget_gib or not (is_unbounded or takes_more):
        return None
    how = remedy("budget-within-ram", setting=remedies.budget_setting(host.most_budget_gib))
    size_gib = (replay.kept_gib if host.budget_gib else KEPT_GIB) + count * replay.partition_gib
    short = (
        f"{counted(count, 'synthesis worker')} need {host.ram_for_gib(size_gib)} GiB of RAM or more, and the "
        f"daemon may use only {host.ram_gib:.0f} GiB, so expect less than this gain."
    )
    return Action(Change(), "", how, notes=(short,) if size_gib > host.most_budget_gib else ())


def _has_an_unlogged_budget(replay: Replay) -> bool:
    """As in a log that begins after the daemon's start."""
    setup = replay.stitched.setup
    is_unlogged = setup.has_pool and not replay.host.budget_gib and not setup.synthesis_workers
    return is_unlogged and all(demand.refilled_at for demand in replay.demands)


def memory_budget(replay: Replay, change: Change) -> Action:
    host, size_gib = replay.host, change.memory_budget_gib or 0
    if not host.budget_gib:
        raise GapscopeError(
            "no line gives the present budget. Include the daemon's start, with `memory budget initialized`"
        )
    if size_gib == host.budget_gib:
        raise AlreadySoError(f"the budget is already {size_gib:g} GiB")
    if size_gib < (least_gib := replay.srs_gib + replay.partition_gib):
        raise GapscopeError(f"the SRS and one partition need about {least_gib:.0f} GiB, so nothing would run")
    return _budget(replay, change, size_gib)


def _budget(replay: Replay, change: Change, size_gib: float) -> Action:
    host = replay.host
    setting, ram_gib = remedies.budget_setting(size_gib), host.ram_for_gib(size_gib)
    action = Action(change, f"Budget {size_gib:g} GiB of memory", remedy("set", setting=setting, why=""))
    if size_gib <= (host.usable_budget_gib or 0):
        return action
    action = replace(action, label="Raise the memory budget", answers=_STARVED)
    if host.most_budget_gib is None:
        how = remedy("raise-budget-if-ram", ram_gib=ram_gib, setting=setting)
        return replace(action, remedy=how, needs=f"{ram_gib} GiB of RAM")
    if size_gib <= host.most_budget_gib:
        return action
    how = remedy("ram-for-budget", now_gib=host.ram_gib, ram_gib=ram_gib, setting=setting)
    if host.has_automatic_budget:
        how = remedy("ram-for-automatic-budget", now_gib=host.ram_gib, ram_gib=ram_gib)
    return Action(change, f"Get {ram_gib} GiB of RAM", how, _STARVED, price_factor=None)


def gpu_queue_depth(replay: Replay, change: Change) -> Action:
    depth, was = change.gpu_queue_depth or 0, replay.host.pacer_target
    _check_synthesis_is_logged(replay)
    if depth == was and bool(was) == replay.is_paced:
        raise AlreadySoError(
            f"the pacer already aims at {was}" if was else "no line shows a pacer, so it is already off"
        )
    label = f"Let the pacer queue {counted(depth, 'partition')}" if depth else "Turn the pacer off"
    action = Action(change, label, remedies.PACER_OFF, ("starved-pacer",) if not depth or depth > was else ())
    if depth:
        beyond = "The pacer's course turns on small differences in timing, so runs with it vary more."
        return as_setting(replace(action, extrapolations=(beyond,)), "pipeline.max_gpu_queue_depth", depth)
    return action


def keep_queued(replay: Replay, change: Change) -> Action:
    if not any(demand.waits_for_jobs for demand in replay.demands):
        raise AlreadySoError("the next job was always queued")
    note = "This is what the host could do, if there are jobs enough."
    answers = ("no-work", "starved-synthesis", "starved-srs-load")
    label = f"Keep {counted(remedies.jobs_in_hand(replay.stitched), 'job')} queued or running"
    return Action(change, label, remedies.more_jobs(replay.stitched), answers, notes=(note,))


def cores(replay: Replay, change: Change) -> Action:
    host, count = replay.host, change.cores or 0
    if not host.cores:
        raise GapscopeError(
            "neither the log nor the host's facts give its cores. `gapscope fetch` saves them beside the log"
        )
    if count == host.cores:
        raise AlreadySoError(f"synthesis already has {counted(count, 'core')}")
    beyond = (
        f"A synthesis is taken to need one core, and each GPU {CORES_PER_GPU}. b_g2 and the tail MSM spread "
        "over the cores. Those are taken to be as fast as the present ones, with no more memory bandwidth."
    )
    how = remedy("host-with-cores", cores=counted(count, "core"), now=host.installed_cores or host.cores)
    action = Action(change, f"Get {counted(count, 'core')}", how, (), (beyond,), price_factor=None)
    if count < host.cores:
        return replace(action, label=f"Use {counted(count, 'core')}")
    action = replace(action, answers=_CROWDED)
    threads = replace(action, label=f"Give synthesis {count} threads", answers=_STARVED[:1], price_factor=1.0)
    if count <= (host.installed_cores or 0):
        return as_setting(threads, "synthesis.threads", count)
    if threads_are_in_doubt(replay):
        setting = Setting("synthesis", "threads", count)
        how = remedy("threads-if-cores", now=host.cores, cores=count, setting=setting)
        return replace(threads, remedy=how, needs=counted(count, "core"))
    if host.cores < (host.installed_cores or 0):  # the setting would go on holding synthesis back
        how = remedy("host-and-threads", cores=count, setting=Setting("synthesis", "threads", 0))
    return replace(action, remedy=how)


def threads_are_in_doubt(replay: Replay) -> bool:
    """Whether the host may have more cores than synthesis uses, and nothing says how many."""
    evidence = replay.analysis.evidence
    return not replay.host.installed_cores and threads_may_be_limited(replay.stitched, evidence)


def gpus(replay: Replay, change: Change) -> Action:
    was, count, configured = (
        replay.layout.gpus,
        change.gpus or 0,
        replay.stitched.setup.gpus or tuple(replay.gpus),
    )
    if count == was:
        raise AlreadySoError(f"{counted(was, 'GPU')} already took calls")
    cards = [*replay.gpus, *sorted(set(configured) - set(replay.gpus)), *replay.host.other_cards]
    beyond = (
        "The added GPUs are taken to be like the others, each on a link of its own, fed by the same CPUs."
    )
    how = remedy("add-cards", cards=counted(count - len(cards), "card"))
    action = Action(change, f"Use {counted(count, 'GPU')}", how, (), (beyond,) if count > was else ())
    if count > len(cards):
        label = f"Add {'a GPU' if count == len(cards) + 1 else counted(count - len(cards), 'GPU')}"
        return replace(action, label=label, price_factor=count / len(cards))
    if count < was:
        return as_setting(
            replace(action, price_factor=count / len(cards)), "gpus.devices", tuple(cards[:count])
        )
    if count > len(configured):
        return as_setting(
            action, "gpus.devices", tuple(sorted(cards[:count])), ", unless other work needs those cards"
        )
    return replace(action, remedy=remedy("examine-unused-gpu"), answers=("unused-gpu",))


def _check_synthesis_is_logged(replay: Replay) -> None:
    if not any(demand.gates for demand in replay.demands):
        raise GapscopeError(
            "no partition's SYNTH_START is in the log, so nothing says how long synthesis takes"
        )
