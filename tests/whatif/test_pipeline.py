"""The discrete-event model on hand-built partitions, whose times can be worked out on paper."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapscope.adapters.cuzk.simulator.contention import (
    SENSITIVE_STEPS,
    Contention,
    Load,
    Sensitivity,
    fit_sensitivity,
)
from gapscope.adapters.cuzk.simulator.demand import Demand, Gate
from gapscope.adapters.cuzk.simulator.dispatch import Supply
from gapscope.adapters.cuzk.simulator.memory import Extraction, Memory
from gapscope.adapters.cuzk.simulator.pipeline import ColdStart, Layout, Workload, simulate

STEPS = (
    *("synthesis", "tracker", "enter", "pre_lock", "lock_setup", "upload_ntt", "h_msm", "batch_add"),
    *("tail_msm", "lock_rest", "prep", "b_g2", "b_g2_rest", "finish", "finalize", "rejoin"),
)
CALM = dict.fromkeys(SENSITIVE_STEPS, Sensitivity(0, 0))
ONE_WORKER = Layout(
    gpus=1, gpu_workers=1, synthesis_workers=9, whole_lock=False, b_g2_joined=False,
    prep_before_lock=False,
)  # fmt: skip


def run(
    count, work_ms, *, gates=None, retakes=(), contention=CALM, cores=None, budget=None, memory=None,
    pacer_target=0, cold_start=None, **layout,
):  # fmt: skip
    gates = gates or [Gate(n) for n in range(count)]
    workload = Workload(
        work_ms={step: (np.zeros(count) + work_ms.get(step, 0)).tolist() for step in STEPS},
        pageable=[cold_start is None] * count,
        turns=list(range(count)),
        retakes=[n in retakes for n in range(count)],
        retake_within_ms=5,
        gpus=[0] * count,
        demand=Demand(0, [0], gates, gates, [], np.zeros(count), False),
        cold_start=cold_start,
    )
    supply = Supply(gates, memory or Memory(budget or count, [1] * count), pacer_target)
    return simulate(replace(ONE_WORKER, **layout), workload, supply, Contention(contention, cores))


def test_a_lone_worker_waits_at_the_barrier_and_a_second_hides_the_wait():
    work_ms = {"prep": 150, "h_msm": 100, "batch_add": 100}
    assert run(3, work_ms)["unlock"].tolist() == [250, 500, 750]
    assert run(3, work_ms, gpu_workers=2)["unlock"].tolist() == [250, 450, 650]


@pytest.mark.parametrize(
    ("layout", "locks_ms"),
    [
        ({"whole_lock": True, "b_g2_joined": True, "gpu_workers": 2}, [0, 310]),
        ({"b_g2_joined": True}, [0, 310]),
        ({"b_g2_joined": True, "gpu_workers": 2}, [0, 100]),
        ({}, [0, 100]),
    ],
)
def test_who_waits_for_b_g2(layout, locks_ms):
    at = run(2, {"prep": 10, "b_g2": 300, "h_msm": 100}, **layout)
    assert at["lock"].tolist() == locks_ms
    assert at["end"][0] == 310


def test_slots_and_the_budget_hold_synthesis_back():
    work_ms = {"synthesis": 100, "h_msm": 500}
    assert run(3, work_ms, synthesis_workers=2)["synth_start"].tolist() == [0, 0, 100]
    assert run(3, work_ms, budget=2)["synth_start"].tolist() == [0, 0, 600]


def test_most_of_a_partitions_memory_is_back_at_its_unlock():
    work_ms = {"synthesis": 100, "h_msm": 500, "b_g2": 900}
    spare, exact = (run(2, work_ms, memory=Memory(gib, [14, 14], 13 / 14, True)) for gib in (15, 14))
    assert (spare["synth_start"][1], exact["synth_start"][1]) == (600, 1000)


def test_an_extraction_holds_memory_that_partitions_then_lack():
    extraction = Extraction(start_ms=0, work_ms=300, save_ms=50, working_gib=14, kept_gib=5)
    gates = [Gate(0), Gate(1, not_before_ms=10)]
    at = run(2, {"synthesis": 900}, gates=gates, memory=Memory(35, [14, 14], 0, True, (extraction,)))
    assert at["synth_start"].tolist() == [0, 350]


def test_the_pacer_starts_slowly_waits_for_a_call_and_then_outruns_the_gpu():
    starts_ms = run(5, {"synthesis": 20_000, "h_msm": 2000}, pacer_target=2)["synth_start"]
    assert starts_ms[:3].tolist() == [0, 3000, 22_000]
    assert starts_ms[3] - starts_ms[2] == pytest.approx(2000 / (1 + 0.5 + 0.022))


def test_workers_wait_for_a_finalizer_that_holds_the_tracker():
    at = run(3, {"h_msm": 100, "finalize": 250, "rejoin": 1})
    assert at["start"].tolist() == [0, 350, 700]


def test_syntheses_begun_before_the_first_has_ended_upload_from_pageable_memory():
    cold_start = ColdStart(["porep"] * 4, [70] * 4)
    at = run(4, {"synthesis": 100, "upload_ntt": 10}, cold_start=cold_start, synthesis_workers=3)
    assert (at["unlock"] - at["lock"]).tolist() == [70, 70, 70, 10]


def test_syntheses_take_turns_once_they_outnumber_the_cores():
    assert run(6, {"synthesis": 100}, cores=8)["queued"].tolist() == [100] * 6
    assert run(6, {"synthesis": 100}, cores=4)["queued"].tolist() == [200] * 6


def test_gates_wait_for_the_clock_or_for_a_call():
    gates = [Gate(0), Gate(1, milestones=2, lag_ms=7), Gate(2, not_before_ms=900)]
    assert run(3, {"h_msm": 100}, gates=gates)["synth_start"].tolist() == [0, 107, 900]


def test_a_worker_that_retakes_the_lock_pays_the_barrier_that_the_waiter_would_not():
    work_ms = {"prep": 150, "h_msm": 100, "batch_add": 100}
    assert run(3, work_ms, gpu_workers=2, retakes=[2])["unlock"].tolist() == [250, 700, 500]
    too_late = run(3, work_ms | {"rejoin": 20}, gpu_workers=2, retakes=[2])
    assert too_late["unlock"].tolist() == [250, 450, 650]


def test_a_step_is_slowed_only_while_the_load_lasts_and_the_slowing_can_be_undone():
    halved = CALM | {"tail_msm": Sensitivity(0, math.log(2))}
    at = run(1, {"b_g2": 60, "tail_msm": 100}, contention=halved)
    assert at["phases_end"][0] == pytest.approx(130)
    load = Load((np.empty(0), np.empty(0)), (np.array([0.0]), np.array([60.0])))
    tail = at["tail_start"], at["phases_end"]
    assert load.work_ms("tail_msm", tail, Contention(halved)) == pytest.approx([100], abs=0.01)


@pytest.mark.parametrize("true", [Sensitivity(0.0, 0.0), Sensitivity(0.06, 1.1)])
def test_the_log_overrules_the_assumed_contention(true):
    rng = np.random.default_rng(1)
    beside = np.column_stack([rng.uniform(0, 12, 400), rng.uniform(0, 1, 400)])
    durations_ms = 500 * np.exp(beside @ true + rng.normal(0, 0.03, 400))
    fitted = fit_sensitivity(Sensitivity(0.02, 0.6), [(durations_ms, beside)])
    assert fitted.per_synthesis == pytest.approx(true.per_synthesis, abs=0.003)
    assert fitted.beside_b_g2 == pytest.approx(true.beside_b_g2, abs=0.03)


@settings(max_examples=40, deadline=None)
@given(
    seed=st.integers(0, 2**32), gpus=st.integers(1, 3), gpu_workers=st.integers(1, 4),
    synthesis_workers=st.integers(1, 5), budget=st.none() | st.integers(1, 6), whole_lock=st.booleans(),
    b_g2_joined=st.booleans(), prep_before_lock=st.booleans(), pacer_target=st.integers(0, 3),
)  # fmt: skip
def test_every_partition_finishes_and_no_two_hold_one_lock(seed, **layout):
    rng = np.random.default_rng(seed)
    work_ms = {step: rng.choice([0, 1, 80], 20) * rng.uniform(size=20) for step in STEPS}
    busy = dict.fromkeys(SENSITIVE_STEPS, Sensitivity(0.05, 0.7)) | {"synthesis": Sensitivity(0.05, 0)}
    at = run(20, work_ms, retakes=rng.choice(20, 8), contention=busy, **layout)
    in_order = np.array([at[name] for name in ("synth_start", "queued", "pickup", "lock", "unlock", "end")])
    assert (np.diff(in_order, axis=0) >= 0).all()
    for gpu in range(layout["gpus"]):
        holds = sorted(zip(at["lock"][at["gpu"] == gpu], at["unlock"][at["gpu"] == gpu], strict=True))
        assert all(first[1] <= second[0] for first, second in pairwise(holds))
