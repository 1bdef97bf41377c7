"""The one list of what an operator can do: each setting at its best value, an upgrade, and hardware."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_

from gapscope.adapters.cuzk import remedies
from gapscope.adapters.cuzk.host import SAFETY_MARGIN_GIB
from gapscope.adapters.cuzk.simulator import search
from gapscope.adapters.cuzk.simulator.action import Action, AlreadySoError, RuledOutError, combined
from gapscope.adapters.cuzk.simulator.actions import card_memory_bytes, srs_memory_bytes
from gapscope.adapters.cuzk.simulator.contention import CORES_PER_GPU
from gapscope.adapters.cuzk.simulator.predict import LEAST_GAIN_SHARE, Predictor, described
from gapscope.adapters.cuzk.simulator.purchases import FED, Candidate, all_cards, faster_link, purchases
from gapscope.adapters.cuzk.simulator.replay import Replay
from gapscope.analysis.jobs import job_table, most_failed
from gapscope.model.advice import Advice, Prediction, Unranked
from gapscope.model.change import Change
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted, percent

Plans = dict[str, list[Action]]
_PAY_BESIDE_OTHERS = ("upgrade", "pinned", "narrow-lock", "split-finalize", "gpu-queue-depth", "gpus")
_FAILURES_FIRST = "Fix first: the failures. Most jobs failed, so the other findings may change afterwards."
_LEADING_SHARE = 0.5  # a single action that gains less of what all do together is not the first fix


def rank_changes(predictor: Predictor) -> Advice:
    replay = predictor.replay
    fixes, unranked = _plans(predictor, _fixes(replay))
    singles = [combined(plan) for plan in fixes.values() if _needs_no_code(plan)]
    single = min(singles, key=replay.ratio, default=Change())
    single = single if replay.ratio(single) <= 1 - LEAST_GAIN_SHARE else Change()
    together = _best_together(replay, fixes)
    beats_each = replay.ratio(together) < replay.ratio(single) - LEAST_GAIN_SHARE
    combination = [predictor.actions(together)] if beats_each else []

    # Hardware is judged by the jobs that there are, and without RAM that the host may not have.
    fixed = hoped = (together if beats_each else single).without("keep_queued")
    if fixed.memory_budget_gib and not replay.host.ram_gib:
        workers = combined(fixes.get("synthesis-workers", []))
        fixed = fixed.without("memory_budget_gib").without("synthesis_workers")
        fixed |= workers if replay.ratio(workers) <= 1 - LEAST_GAIN_SHARE else Change()
    bought, unbought = _plans(predictor, purchases(replay, fixed, hoped))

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
        first_fix=None,
        notes=tuple(predictor.notes(baseline)),
    )
    if len(replay.analysis.run.failures) and most_failed(job_table(replay.analysis)):
        return replace(advice, first_fix=_FAILURES_FIRST)
    first = next((each for each in advice.fixes if each.takes != "code change"), None)
    if best and (first is None or first.gain_share < _LEADING_SHARE * best.gain_share):
        return replace(advice, first_fix=_first_fix(replay, best, together), best_is_first=True)
    return replace(advice, first_fix=_first_fix(replay, first, combined(fixes[first.id])) if first else None)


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
        yield "keep-queued", "Keep the next job queued", lambda: Change(keep_queued=True)
    if host.cores and host.cores < (host.installed_cores or 0):
        yield "cores", "More synthesis threads", lambda: Change(cores=host.installed_cores)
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
    raise RuledOutError("the memory budget has no room for another")


def _memory_budget(replay: Replay) -> Change:
    if not search.is_idle(replay, Change()):
        raise RuledOutError(FED)
    host = replay.host
    if change := search.larger_budget(replay, host.most_budget_gib or math.inf):
        return change
    if (host.most_budget_gib or math.inf) < (host.budget_gib or 0) + replay.partition_gib:
        raise RuledOutError(f"it already takes all of the host's {host.ram_gib:.0f} GiB")
    raise RuledOutError("it already holds all the partitions that the workers can use")


def _resident_srs(replay: Replay) -> Change:
    if not (srs_memory_bytes(replay) and card_memory_bytes(replay)):
        raise GapscopeError(
            "the log does not say whether the card can hold it (47 GB for PoRep, beside 13 GB for a/b/c)"
        )
    return Change(resident_srs=True)


def _needs_no_code(plan: list[Action]) -> bool:
    return all(action.remedy.takes != "code change" for action in plan)


def _best_together(replay: Replay, fixes: Plans) -> Change:
    """Make every change, then undo each that does not pull its weight: some help only beside another."""
    changes = {name: combined(plan) for name, plan in fixes.items() if _needs_no_code(plan)}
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
    added = [action for action in plan if fixed | action.change != fixed]
    for n, action in enumerate(added):
        if (
            "ram" in name
            and (size_gib := action.change.memory_budget_gib)
            and action.remedy.takes == "setting"
        ):
            label = f"Have {math.ceil(size_gib + SAFETY_MARGIN_GIB)} GiB of RAM"
            added[n] = replace(action, label=label, remedy=replace(action.remedy, takes="hardware"))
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


def _first_fix(replay: Replay, first: Prediction, change: Change) -> str:
    settings = f" ({', '.join(first.settings)})" if first.settings else ""
    action = first.label[0].lower() + first.label[1:]
    sentence = f"Fix first: {action}{settings}, for about {percent(first.gain_share)} less time a proof."
    if change.memory_budget_gib and not replay.host.ram_gib:
        sentence += f" That needs {math.ceil(change.memory_budget_gib + SAFETY_MARGIN_GIB)} GiB of RAM."
    return sentence
