"""What varies, and with what: planted links are found, and chance is not taken for one."""

import re

import numpy as np
import pytest

from gapscope.adapters.cuzk.vocabulary import VOCABULARY
from gapscope.analysis.variation import find_variation, rank_swings
from tests.helpers import examined, only_run, recording

PARTS = ("ntt_kernels_ms", "msm_invoke_ms", "batch_add_ms", "tail_msm_ms")


def drawn(rng, calls, drift=0):
    """Independent columns. With `drift`, each value keeps that share of the one before."""

    def noise():
        values = rng.normal(size=calls)
        for call in range(1, calls if drift else 0):
            values[call] += drift * values[call - 1]
        return values

    columns = {
        name: np.round(300 + 30 * noise()) for name in (*PARTS, "prep_msm_ms", "b_g2_msm_ms", "synth_ms")
    }
    return columns | {
        "pinned": (noise() > 0.8) * 1.0,
        "syntheses_running": 8 + noise(),
        "queue_depth": np.round(abs(noise())),
    }


def swings_of(columns):
    return rank_swings(sum(columns[name] for name in PARTS), columns, VOCABULARY)


def test_a_planted_link_is_found_and_totals_are_left_out():
    columns = drawn(np.random.default_rng(0), 200)
    columns["ntt_kernels_ms"] += 120 * columns["syntheses_running"]
    columns["ntt_msm_h_ms"] = columns["ntt_kernels_ms"] + columns["msm_invoke_ms"]
    columns["gpu_total_ms"] = columns["gpu_ms"] = sum(columns[name] for name in PARTS)
    (swing,) = swings_of(columns)
    assert (swing.field, swing.companion) == ("ntt_kernels_ms", "syntheses_running")
    assert swing.share == pytest.approx((120**2 + 30**2) / (120**2 + 4 * 30**2), abs=0.06)
    assert "longer with more syntheses running" in swing.sentence


@pytest.mark.parametrize(("calls", "drift"), [(14, 0), (30, 0), (300, 0), (100, 0.9)])
def test_chance_is_seldom_given_a_companion(calls, drift):
    rng = np.random.default_rng(calls)
    alarms = sum(any(swing.companion for swing in swings_of(drawn(rng, calls, drift))) for _ in range(100))
    assert alarms <= 3


def test_shuffling_a_recording_silences_it():
    logged = examined(recording("release-mixed")).runs[0].analysis.logged
    names = (*VOCABULARY.timings, "pinned", "syntheses_running", "queue_depth")
    columns = {name: logged[name].cast(float).to_numpy() for name in names}
    assert rank_swings(columns["mutex_held_ms"], columns, VOCABULARY)[0].field == "ntt_kernels_ms"
    rng, said = np.random.default_rng(0), 0
    for _ in range(100):
        shuffled = {name: rng.permutation(values) for name, values in columns.items()}
        said += bool(rank_swings(columns["mutex_held_ms"], shuffled, VOCABULARY))
    assert said <= 3


def test_a_fall_back_to_pageable_memory_is_named_in_the_json():
    (swing,) = only_run(recording("release-mixed"))["variation"]["swings"]
    assert (swing["field"], swing["companion"]) == ("ntt_kernels_ms", "pinned") and swing["correlation"] < 0


def test_a_new_field_can_be_the_companion_but_not_of_the_phase_that_holds_it():
    added = lambda old: f"{old[0]} spin_ms={int(old[1]) // 2} bounces={int(old[1]) * 3}"  # noqa: E731
    text = re.sub(r"ntt_kernels=(\d+)ms", added, recording("release-pageable"))
    swings = find_variation(examined(text).runs[0].analysis).swings
    assert [(each.field, each.companion) for each in swings] == [
        ("ntt_kernels_ms", "bounces"),
        ("spin_ms", "bounces"),
    ]
