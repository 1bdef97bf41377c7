"""Pairing cards with GPUs and choosing among clocks, whatever the evidence."""

from datetime import datetime, timedelta
from typing import NamedTuple

from gapscope.evidence.placement import Clock, Match, Placement, choose, match_cards
from gapscope.model.run import Run, Setup

HOUR_MS = 3_600_000
FIRST, SECOND = (Run(setup=Setup(epoch=datetime(2026, 1, 1) + timedelta(hours=n))) for n in (0, 1))


class Fit(NamedTuple):
    strength: float
    holds: bool = True


def placed(run, zero_at_ms, zone_ms, strength):
    return Placement(run, Clock(zero_at_ms, zone_ms=zone_ms), [Match(0, 0, Fit(strength), "work")])


def test_a_clear_lead_decides_a_card_and_the_number_decides_otherwise():
    fits = {0: {0: Fit(5), 1: Fit(9)}, 1: {2: Fit(8), 3: Fit(9)}, 2: {1: Fit(4)}, 3: {3: Fit(9, holds=False)}}
    matches = match_cards(fits, lead=2, numbered={0: 0, 1: 2, 2: 1, 3: 3})
    assert [(each.gpu, each.card, each.matched_by) for each in matches] == [(0, 1, "work"), (1, 2, "number")]


def test_runs_that_agree_on_the_time_of_day_are_no_rivals():
    both = [placed(FIRST, 0, 0, 9), placed(SECOND, -HOUR_MS, 0, 8)]
    chosen, is_sure = choose([*both, placed(FIRST, HOUR_MS, -HOUR_MS, 3)], lead=2, apart_ms=0)
    assert is_sure and [each.clock for each in chosen] == [each.clock for each in both]


def test_among_rivals_only_the_likely_zone_can_decide():
    rivals = [placed(FIRST, HOUR_MS, -HOUR_MS, 9), placed(FIRST, 0, 0, 8)]
    (chosen,), is_sure = choose(rivals, lead=2, apart_ms=0)
    assert chosen is rivals[1] and not is_sure
    assert choose(rivals, lead=2, apart_ms=0, likely_zone_ms=HOUR_MS) == ([], False)
