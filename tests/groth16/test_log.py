"""The log must keep the order that cuzk guarantees, since the analyser relies on it."""

import re
from collections import Counter

import pytest

from gapscope.groth16.budget import MemoryBudget
from gapscope.groth16.cpu import CpuDevice
from gapscope.groth16.session import open_session
from gapscope.groth16.settings import PRESETS, Scenario, Settings, SrsPlace
from tests.groth16.conftest import prove

LOCKED = ["pre_lock_cpu_ms", "CUZK_NTT_H", "ntt_msm_h_ms", "barrier_wait_ms", "batch_add_ms", "tail_msm_ms"]
LOCKED += ["mutex_held_ms"]
BEFORE = ["SYNTH_START", "SYNTH_END", "GPU_QUEUE", "GPU_PICKUP", "hot_path", "GPU_START", "split_vectors_ms"]
AFTER = ["spawn_blocking prove_start", "prove_start returned", "GPU_END", "FIN_TIMING"]
CPU = ["prep_msm_ms", "b_g2_msm_ms", "async_dealloc_ms"]


@pytest.fixture
def log_of(session, tmp_path):
    def run(settings, partitions):
        prove(session, tmp_path, settings, partitions)
        return (tmp_path / "run.log").read_text()

    return run


@pytest.fixture(scope="module")
def session_over_a_mib():
    with open_session(MemoryBudget.on(CpuDevice()), 12) as session:
        yield session


def order(log, marks):
    return re.findall("|".join(marks), log)


@pytest.mark.parametrize(
    "settings",
    [Settings(), PRESETS[Scenario.CPU_MSM], PRESETS[Scenario.TUNED], Settings(srs=SrsPlace.PREFETCHED)],
)
def test_lines_keep_their_order(log_of, settings):
    alone = log_of(settings, 1)
    for chain in (
        BEFORE + LOCKED + AFTER,
        ["split_vectors_ms", "prep_msm_ms", "barrier_wait_ms"],
        ["prep_msm_ms", "b_g2_msm_ms", "GPU_END", "async_dealloc_ms"],
    ):
        assert order(alone, chain) == chain
    crowded = log_of(settings, 5)
    assert order(crowded, LOCKED) == LOCKED * 5
    assert Counter(order(crowded, BEFORE + AFTER + CPU)) == dict.fromkeys(BEFORE + AFTER + CPU, 5)


def test_the_whole_lock_covers_prep_and_b_g2(log_of):
    chain = ["pre_lock_cpu_ms", "prep_msm_ms", "b_g2_msm_ms", "mutex_held_ms"]
    assert order(log_of(PRESETS[Scenario.CPU_MSM].changed(gpu_workers=2), 3), chain) == chain * 3


def test_an_overlapped_upload_waits_for_prep_before_it_asks_for_the_lock(log_of):
    chain = ["prep_msm_ms", "pre_lock_cpu_ms"]
    assert order(log_of(PRESETS[Scenario.TUNED].changed(gpu_workers=1), 3), chain) == chain * 3


@pytest.mark.parametrize("scenario", [Scenario.PINNED, Scenario.TUNED])
def test_the_parts_add_up(log_of, scenario):
    ms = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", log_of(PRESETS[scenario], 1))}
    for whole, parts in {
        "total": ["ntt_kernels", "coset_intt_sync", "msm_invoke"],
        "gpu_total_ms": ["ntt_msm_h_ms", "barrier_wait_ms", "batch_add_ms", "tail_msm_ms"],
        "total_start_fn_ms": ["pre_lock_cpu_ms", "mutex_wait_ms", "mutex_held_ms"],
    }.items():
        assert 0 <= ms[whole] - sum(ms[part] for part in parts) <= len(parts)
    assert 0 < ms["total"] <= ms["gpu_total_ms"] <= ms["total_start_fn_ms"] <= ms["gpu_ms"]


@pytest.mark.parametrize(
    ("settings", "place", "least", "most"),
    [
        (Settings(), "streamed", 0, 0),
        (Settings(srs=SrsPlace.RESIDENT), "resident", 1, 1),
        (Settings(srs=SrsPlace.RESIDENT, resident_limit_mib=1), "partial", 0.6, 0.73),
        (Settings(srs=SrsPlace.PREFETCHED), "prefetched", 0, 0),
        (Settings(srs=SrsPlace.PRECOMPUTED, resident_limit_mib=1), "prefetched", 0.6, 0.73),
    ],
)
def test_the_first_line_says_where_the_srs_is(session_over_a_mib, tmp_path, settings, place, least, most):
    prove(session_over_a_mib, tmp_path, settings, 1)
    mark, *pairs = (tmp_path / "run.log").read_text().partition("\n")[0].split()
    fields = dict(pair.split("=") for pair in pairs)
    assert (mark, fields["version"], fields["device"], fields["srs"]) == (
        "GAPSCOPE_PROVER:",
        "1",
        "cpu",
        place,
    )
    assert least <= float(fields["resident_share"]) <= most
    variables = 3968
    assert int(fields["srs_bytes"]) == 96 * (4096 + variables + variables - 64) + (96 + 192) * variables // 4
