"""One fault or none, in a simulated run that is kept in any form: no sick host is OK, and no well one alarms.

A prover joins PROVERS with a module that has LENGTH_MS, FAULTS and `lines_of`. A command joins AT_THE_END.
GAPSCOPE_FAULT_SEEDS=20 tries more runs of each case, and sets the commands against each other in all of them.
"""

import os
import random
from datetime import timedelta

import pytest

from gapscope.app.check import check_log
from gapscope.app.diagnosis import diagnose_log
from gapscope.app.reading import Request
from gapscope.model.health import Limits, State
from gapscope.util.times import utc_now
from tests.daemon import faults as cuzk
from tests.incidents.keeping import FORMS, keep
from tests.watch.following import verdict, watch_briefly

PROVERS = {"cuzk": (cuzk, FORMS)}  # with the forms that hold its lines
AT_THE_END = {
    "check": lambda paths: check_log(paths, timedelta(), Limits()),
    "diagnose": lambda paths: diagnose_log(paths, Request(replays=False, keeps_idle_runs=True)).health,
}
TWISTS = ("as it is", "rotated", "beginning lost", "clock ahead")
SEEDS = int(os.environ.get("GAPSCOPE_FAULT_SEEDS", "1"))
CASES = [
    (name, form, fault, twist, seed)
    for name, (prover, forms) in PROVERS.items()
    for row, form in enumerate(forms)
    for seed in range(SEEDS)
    for fault, twist in [
        *((None, twist) for twist in TWISTS),
        *((fault, TWISTS[(row + n + seed) % len(TWISTS)]) for n, fault in enumerate(prover.FAULTS)),
    ]
]


@pytest.mark.parametrize(("name", "form", "fault", "twist", "seed"), CASES)
def test_a_host_is_ok_only_if_it_is_well(tmp_path, own_cache, name, form, fault, twist, seed):
    rng, (prover, _) = random.Random(f"{form} {fault} {twist} {seed}"), PROVERS[name]
    ahead = timedelta(hours=rng.choice([1, 2, 9]) if twist == "clock ahead" else 0)
    lines, victim = prover.lines_of(rng, fault, utc_now() + ahead - timedelta(milliseconds=prover.LENGTH_MS))
    if twist == "beginning lost":
        lines = lines[rng.randrange(next(n for n, line in enumerate(lines) if victim in line.text)) :]
    paths = keep(lines, form, tmp_path, ahead, rng.randrange(len(lines)) if twist == "rotated" else 0)

    health = check_log(paths, None, Limits())
    assert health.state in ((State.WARNING, State.CRITICAL) if fault else (State.OK,)), health.sentence
    if fault and fault.startswith("hang"):
        assert (health.state, health.worst.id) == (State.CRITICAL, "stalled"), health.sentence
    assert verdict(watch_briefly([tmp_path]).health) == verdict(health)
    if twist == "as it is" or SEEDS > 1:
        first, *others = (judged(paths) for judged in AT_THE_END.values())
        assert others == [first] * len(others)
