"""The one list of what an operator can do: each setting at its best value, an upgrade, and hardware."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from gapscope.adapters.cuzk import remedies
from gapscope.adapters.cuzk.simulator import search
from gapscope.adapters.cuzk.simulator.action import Action, AlreadySoError, RuledOutError, combined
from gapscope.adapters.cuzk.simulator.actions import card_memory_bytes, srs_memory_bytes
from gapscope.adapters.cuzk.simulator.contention import CORES_PER_GPU
from gapscope.adapters.cuzk.simulator.predict import LEAST_GAIN_SHARE, Predictor, described
from gapscope.adapters.cuzk.simulator.purchases import (
    FED,
    Candidate,
    all_cards,
    faster_link,
    more_cores,
    purchases,
)
from gapscope.adapters.cuzk.simulator.replay import Replay
from gapscope.adapters.cuzk.simulator.supply_actions import threads_are_in_doubt
from gapscope.adapters.cuzk.simulator.verdict import pressing, with_verdict
from gapscope.model.advice import Advice, Prediction, Unranked
from gapscope.model.change import Change
from gapscope.model.findings import Findings
from gapscope.model.incident import Incident
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted

Plans = dict[str, list[Action]]
_PAY_BESIDE_OTHERS = ("upgrade", "pinned", "narrow-lock", "split-finalize", "gpu-queue-depth", "gpus")


def rank_changes(predictor: Predictor, findings: Findings, incidents: Sequence[Incident]) -> Advice:
    replay = predictor.replay
    fixes, unranked = _plans(predictor, _fixes(replay))
    singles = [combined(plan) for plan in fixes.values() if _can_be_done(plan)]
    single = min(singles, key=replay.ratio, default=Change())
    single = single if replay.ratio(single) <= 1 - LEAST_GAIN_SHARE else Change()
    together = _best_together(replay, fixes)
    beats_each = replay.ratio(together) < replay.ratio(single) - LEAST_GAIN_SHARE
    combination = [predictor.actions(together)] if beats_each else []

    # Hardware is judged by the jobs that there are, and only on a host that is well.
    hoped = (together if beats_each else single).without("keep_queued")
    fixed, trouble = (
        _within_known_means(replay, hoped, fixes),
        pressing(incidents, len(replay.analysis.run.jobs)),
    )
    bought, unbought = _plans(predictor, iter(()) if trouble else purchases(replay, fixed, hoped))

    baseline, predictions = predictor.predict([*fixes.values(), *bought.values(), *combination])
    best = predictions.pop() if combination else None
    ranking = [
        _as_purchase(replay, each, name, bought[name], fixed) if n >= len(fixes) else replace(each, id=name)
        for n, (name, each) in enumerate(zip([*fixes, *bought], predictions, strict=True))
    ]
    advice = Advice(
        baseline=baseline,
        ranking=tuple(sorted(ranking, key=lambda each: -each.gain_share)),
        best=best,
        unranked=(*unranked, *(replace(each, is_purchase=True) for each in unbought if each.label)),
        notes=tuple(predictor.notes(baseline)),
    )
    return with_verdict(advice, replay.analysis, findings, incidents)


def _within_known_means(replay: Replay, hoped: Change, fixes: Plans) -> Change:
    """Without the RAM and the cores that the host may not have, nor the workers that would use them."""
    fixed = hoped if replay.host.ram_gib else hoped.without("memory_budget_gib")
    fixed = fixed if replay.host.installed_cores else fixed.without("cores")
    if fixed == hoped:
        return hoped
    fixed, workers = fixed.without("synthesis_workers"), combined(fixes.get("synthesis-workers", []))
    return fixed | workers if replay.ratio(workers) <= 1 - LEAST_GAIN_SHARE else fixed


def _plans(predictor: Predictor, candidates: Iterator[Candidate]) -> tuple[Plans, list[Unranked]]:
    plans, unranked = {}, []
    for name, label, find in candidates:
        try:
            if change := find():
                plans[name] = predictor.actions(change)
        except GapscopeError as problem:
            reason = f"{str(problem)[0].upper()}{str(problem)[1:]}."
            kinds = isinstance(problem, AlreadySoError), isinstance(problem, RuledOutError)
            unranked.append(Unranked(name, label, reason, *kinds))
    return plans, unranked


def _fixes(replay: Replay) -> Iterator[Candidate]:
    """What needs no purchase."""
    layout, host, stitched = replay.layout, replay.host, replay.stitched
    if remedies.is_outdated(stitched):
        yield "upgrade", "An upgrade", lambda: Change(upgrade=True)
    else:
        yield "pinned", "Pin the a/b/c buffers", lambda: Change(pinned=True)
    if stitched.setup.prover != "cuzk":  # it has a switch for each part of cuzk's upgrade
        second = 2 if layout.gpu_workers == 1 else None  # a narrow lock is no use to a lone worker
        yield "narrow-lock", "Narrow the lock", lambda: Change(narrow_lock=True, gpu_workers=second)
        yield "split-finalize", "Split off the finalizer", lambda: Change(split_finalize=True)
    if not layout.whole_lock:
        yield "gpu-workers", "More workers a GPU", lambda: _gpu_workers(replay)
    yield "synthesis-workers", "More synthesis workers", lambda: _synthesis_workers(replay)
    if host.budget_gib:
        yield "memory-budget-gib", "A larger memory budget", lambda: _memory_budget(replay)
    if replay.is_paced:
        yield "gpu-queue-depth", "A looser pacer", lambda: search.gpu_queue_depth(replay)
    if any(demand.waits_for_jobs for demand in replay.demands):
        yield "keep-queued", "More jobs", lambda: Change(keep_queued=True)
    if host.cores and host.cores < (host.installed_cores or 0):
        yield "cores", "More synthesis threads", lambda: _all_threads(replay)
    elif threads_are_in_doubt(replay):
        yield "cores", "More synthesis threads", lambda: _more_threads(replay)
    if len(all_cards(replay)) > layout.gpus and stitched.setup.is_at_least("ntt-detail"):
        yield "gpus", "Use every GPU", lambda: Change(gpus=len(all_cards(replay)))
    if host.full_link:
        yield "h2d-gbps", "A full-width PCIe link", lambda: faster_link(replay)
    yield "resident-srs", "Keep the SRS on the GPU", lambda: _resident_srs(replay)
    yield "prefetch-srs", "Prefetch the SRS", lambda: Change(prefetch_srs=True)


def _gpu_workers(replay: Replay) -> Change:
    if not search.is_idle(replay, Change()):
        raise RuledOutError("the present workers already keep the GPU busy")
    if change := search.gpu_workers(replay):
        return change
    raise RuledOutError(f"each GPU already has {counted(replay.layout.gpu_workers, 'worker')}")


def _synthesis_workers(replay: Replay) -> Change:
    host, was = replay.host, replay.layout.synthesis_workers
    if not any(demand.gates for demand in replay.demands):
        raise GapscopeError("no partition's SYNTH_START is in the log")
    is_idle = search.is_idle(replay, Change())
    more = search.more_synthesis_workers(replay) if is_idle else None
    if more and search.time_share(replay, more) <= 1 - LEAST_GAIN_SHARE:
        return more
    if change := search.fewer_synthesis_workers(replay) or more:
        return change
    if not is_idle:
        raise RuledOutError(FED)
    if host.cores and was + CORES_PER_GPU * replay.layout.gpus >= host.cores:
        raise RuledOutError(f"the {was} that run already fill the {counted(host.cores, 'core')}")
    limit = "memory budget" if host.budget_gib and not host.is_overcommitted else "RAM"
    raise RuledOutError(f"the {limit} has no room for another")


def _memory_budget(replay: Replay) -> Change:
    if not search.is_idle(replay, Change()):
        raise RuledOutError(FED)
    host = replay.host
    if change := search.larger_budget(replay, host.most_budget_gib or math.inf):
        return change
    if (host.most_budget_gib or math.inf) < (host.budget_gib or 0) + replay.partition_gib:
        raise RuledOutError(f"it already takes all of the host's {host.ram_gib:.0f} GiB")
    raise RuledOutError("it already holds all the partitions that the workers can use")


def _more_threads(replay: Replay) -> Change:
    """Empty unless they gain, since the purchases say why more cores would not."""
    try:
        change = more_cores(replay, Change())
    except RuledOutError:
        return Change()
    gains = replay.ratio(change) <= replay.ratio(change.without("cores")) * (1 - LEAST_GAIN_SHARE)
    return change if gains else Change()


def _all_threads(replay: Replay) -> Change:
    change = Change(cores=replay.host.installed_cores)
    return search.well_fed(replay, change, replay.host.most_budget_gib or 0)


def _resident_srs(replay: Replay) -> Change:
    if not (srs_memory_bytes(replay) and card_memory_bytes(replay)):
        raise GapscopeError(
            "the log does not say whether the card can hold it (47 GB for PoRep, beside 13 GB for a/b/c)"
        )
    return Change(resident_srs=True)


def _can_be_done(plan: list[Action]) -> bool:
    return all(action.remedy.takes not in ("code change", "investigation") for action in plan)


def _best_together(replay: Replay, fixes: Plans) -> Change:
    """Make every change, then undo each that does not pull its weight: some help only beside another."""
    changes = {name: combined(plan) for name, plan in fixes.items() if _can_be_done(plan)}
    changes = {
        name: change
        for name, change in changes.items()
        if name in _PAY_BESIDE_OTHERS
        or change.gpu_workers == 2
        or search.time_share(replay, change) <= 1 - LEAST_GAIN_SHARE
    }
    kept = reduce(or_, changes.values(), Change())
    kept = search.well_fed(replay, kept, replay.host.most_budget_gib or math.inf)
    for part in list(kept.parts())[::-1]:
        if search.time_share(replay, kept.without(part)) < search.time_share(replay, kept) * (
            1 + LEAST_GAIN_SHARE
        ):
            kept = kept.without(part)
    return kept


def _as_purchase(
    replay: Replay, whole: Prediction, name: str, plan: list[Action], fixed: Change
) -> Prediction:
    """Described by what it adds to the fixes; its figures and flags are of all together."""
    added = [action for action in plan if fixed | action.change != fixed or not action.change]
    for n, action in enumerate(added):
        if action.needs:
            how = replace(action.remedy, takes="hardware")
            added[n] = replace(action, label=f"Have {action.needs}", remedy=how, needs=None)
    hardware = [action for action in added if action.remedy.takes == "hardware"] or added
    further_share = 1 - replay.ratio(combined(plan)) / replay.ratio(fixed)
    return replace(
        whole,
        **described([*hardware, *(action for action in added if action not in hardware)])
        | {key: described(hardware)[key] for key in ("label", "answers")},
        id=name,
        further_gain_share=further_share,
        cost_per_proof=None if "ram" in name else whole.cost_per_proof,
    )
