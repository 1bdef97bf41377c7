"""With no change asked for: try the ones that an operator could make, alone and together."""

import math
from collections.abc import Iterator

from gapscope.analysis.advice import Advice, Prediction, Unranked
from gapscope.core.errors import GapscopeError
from gapscope.core.text import percent
from gapscope.provers.cuzk.remedies import PREFETCH_SRS
from gapscope.provers.cuzk.simulator.actions import (
    Action,
    AlreadySoError,
    card_memory_bytes,
    link_gbps,
    srs_memory_bytes,
)
from gapscope.provers.cuzk.simulator.change import MAX_WORKERS, Change
from gapscope.provers.cuzk.simulator.predict import LEAST_GAIN_SHARE, Predictor, combined
from gapscope.provers.cuzk.simulator.replay import Replay

_SUPPLY_MARGIN = 1.25  # syntheses vary, so just keeping up on average still starves
_FEWER_SHARE = 2 / 3
_PCIE_5_GBPS = 50  # what pinned copies reach on x16
_LEAST_LINK_GAIN = 1.5


def rank_changes(predictor: Predictor) -> Advice:
    replay = predictor.replay
    offered: list[list[Action]] = []
    unranked = []
    for label, changes in _candidates(replay):
        try:
            actions = [predictor.action_for(replay, change) for change in changes]
            _check_it_can_be_ranked(replay, actions[0])
            offered.append(actions)
        except GapscopeError as problem:
            reason = f"{str(problem)[0].upper()}{str(problem)[1:]}."
            unranked.append(Unranked(changes[0].id, label, reason, isinstance(problem, AlreadySoError)))
    predictions = [predictor.predict(actions) for actions in offered]
    within_reach = [n for n, actions in enumerate(offered) if not _is_a_purchase(replay, actions[0])]
    # No cuzk prefetches and nearly all would gain, so it would put every combination out of reach.
    within_reach = [n for n in within_reach if offered[n][0].remedy != PREFETCH_SRS]
    best = _best_together(predictor, [offered[n] for n in within_reach])
    singles = [predictions[n] for n in within_reach]
    if best and best.gain_share - max(each.gain_share for each in singles) < LEAST_GAIN_SHARE:
        best = None
    return Advice(
        baseline=predictor.baseline,
        ranking=tuple(sorted(predictions, key=lambda each: -each.gain_share)),
        best=best,
        unranked=tuple(unranked),
        first_fix=_first_fix(singles, best),
        notes=tuple(predictor.notes()),
    )


def _candidates(replay: Replay) -> Iterator[tuple[str, list[Change]]]:
    """Each with the name that it goes by if it cannot be ranked."""
    layout = replay.layout
    one_more_worker = Change(gpu_workers=min(layout.gpu_workers + 1, MAX_WORKERS))
    yield "Pin the a/b/c buffers", [Change(pinned=True)]
    # A narrow lock is no use to a lone worker, and cuzk brought the two in together.
    yield "Narrow the lock", [Change(narrow_lock=True), *[one_more_worker] * (layout.gpu_workers == 1)]
    yield "Split off the finalizer", [Change(split_finalize=True)]
    if not layout.whole_lock:
        yield "More workers a GPU", [one_more_worker]
    yield "More synthesis workers", [Change(synthesis_workers=_synthesis_workers_to_try(replay))]
    yield "Keep the SRS on the GPU", [Change(resident_srs=True)]
    yield "Prefetch the SRS", [Change(prefetch_srs=True)]
    yield "A faster PCIe link", [Change(h2d_gbps=_better_link_gbps(replay))]
    installed = len(replay.run.setup.gpus)
    yield "Another GPU", [Change(gpus=min(max(installed, layout.gpus + 1), MAX_WORKERS))]


def _check_it_can_be_ranked(replay: Replay, action: Action) -> None:
    if action.change.resident_srs and not (srs_memory_bytes(replay) and card_memory_bytes(replay)):
        raise GapscopeError(
            f"{action.notes[0]} `gapscope fetch` and --profile tell; --resident-srs predicts anyway"
        )
    if action.change.h2d_gbps and action.change.h2d_gbps < _LEAST_LINK_GAIN * link_gbps(replay):
        raise GapscopeError(
            f"the link is put at about {link_gbps(replay):.0f} GB/s, already near PCIe 5 x16's best"
        )


def _synthesis_workers_to_try(replay: Replay) -> int:
    """More, as most people would try; but fewer where the log shows them so crowded that this gains more."""
    enough, was = _enough_synthesis_workers(replay, Change()), replay.layout.synthesis_workers
    more, fewer = min(max(enough, was + 1), MAX_WORKERS), min(enough, math.ceil(was * _FEWER_SHARE))
    with_more, with_fewer = (replay.ratio(Change(synthesis_workers=count)) for count in (more, fewer))
    return fewer if with_fewer <= min(with_more, 1 - LEAST_GAIN_SHARE) else more


def _enough_synthesis_workers(replay: Replay, change: Change) -> int:
    """By Little's law, to keep the lock held. Never above double, where the log says too little."""
    outcome, was = replay.outcome(change), replay.layout.synthesis_workers
    held_ms = outcome.mean_ms("lock", "unlock")
    if (
        outcome.layout.gpu_workers > 1
    ):  # with work always queued, one worker's prep hides behind another's turn
        held_ms -= outcome.mean_ms("barrier_start", "batch_add_start")
    needed = _SUPPLY_MARGIN * outcome.mean_ms("synth_start", "queued") * outcome.layout.gpus / max(held_ms, 1)
    return min(max(math.ceil(needed), 2), 2 * was, MAX_WORKERS)


def _better_link_gbps(replay: Replay) -> int:
    """The full width of a link that runs narrow; otherwise the next generation."""
    factor = max(_narrowed_by(replay), 2)
    return max(round(min(link_gbps(replay) * factor, _PCIE_5_GBPS)), 1)


def _narrowed_by(replay: Replay) -> float:
    facts = replay.analysis.evidence.facts
    cards = [card for card in facts.gpus if card.index in replay.gpus] if facts else []
    return max(
        (c.pcie_width / c.pcie_width_now for c in cards if c.pcie_width and c.pcie_width_now), default=1
    )


def _is_a_purchase(replay: Replay, action: Action) -> bool:
    """Another card or a newer link is ranked, but is no fix for this host."""
    if action.change.h2d_gbps:
        return _narrowed_by(replay) <= 1
    return action.change.gpus is not None and action.remedy.takes == "hardware"


def _best_together(predictor: Predictor, offered: list[list[Action]]) -> Prediction | None:
    """Make every change, then undo each that does not pull its weight: some help only beside another."""
    replay = predictor.replay
    kept = [action for actions in offered for action in actions if not action.change.synthesis_workers]
    enough = _enough_synthesis_workers(replay, combined(kept))
    counts = [action for actions in offered for action in actions if action.change.synthesis_workers]
    if (
        counts and enough != replay.layout.synthesis_workers
    ):  # the other changes may need more than it did alone
        counts.append(predictor.action_for(replay, Change(synthesis_workers=enough)))
    kept += sorted(counts, key=lambda action: replay.ratio(combined([*kept, action])))[:1]
    for action in kept[::-1]:
        rest = [other for other in kept if other is not action]
        if replay.ratio(combined(rest)) < replay.ratio(combined(kept)) * (1 + LEAST_GAIN_SHARE):
            kept = rest
    return predictor.predict(kept) if len(kept) > 1 else None


def _first_fix(singles: list[Prediction], best: Prediction | None) -> str | None:
    """The largest gain that needs no new code; failing that, the largest of all."""
    options = [*singles, *filter(None, [best])]
    worthwhile = [each for each in options if not each.gains_nothing]
    if not worthwhile:
        return None
    first = max(worthwhile, key=lambda each: (each.takes != "code change", each is not best, each.gain_share))
    action = first.label[0].lower() + first.label[1:]
    return f"Fix first: {action}, for about {percent(first.gain_share)} less time a proof."
