from contextlib import contextmanager
from dataclasses import replace

import pytest

from gapscope.groth16.budget import MemoryBudget
from gapscope.groth16.circuit import Circuit
from gapscope.groth16.cpu import CpuDevice
from gapscope.groth16.session import default_log_domain, open_session
from gapscope.groth16.settings import PRESETS, Scenario, Settings, SrsPlace
from gapscope.util.errors import GapscopeError
from tests.groth16.conftest import prove

GIB = 2**30
TUNED = PRESETS[Scenario.TUNED]
POREP = Circuit(27)


def budget(card_gib, host_gib=256):
    card = CpuDevice()
    card.kind, card.memory_bytes = "cuda", card_gib * GIB
    card.multiprocessors, card.max_threads = 132, 132 * 2048
    return MemoryBudget(card, card_gib * GIB, host_gib * GIB)


@pytest.mark.parametrize(
    ("short", "limit_mib", "message"),
    [
        (budget(8), None, "on the card, which has 8.0 GiB.*--log-domain 25 or less"),
        (budget(80, 32), None, "on the host.*--log-domain 25 or less"),
        (budget(80), 8000, "MiB on the card, which is over --memory-limit-mib.*--log-domain 25 or less"),
        (budget(80), 100, "Raise the limit"),
    ],
)
def test_a_size_that_does_not_fit_is_refused_with_one_that_does(short, limit_mib, message):
    with pytest.raises(GapscopeError, match=message):
        short.plan(Circuit(26), Settings(memory_limit_mib=limit_mib), partitions=20)


@pytest.mark.parametrize(
    ("card_gib", "limit_mib", "log_domain", "precompute", "prefetch"),
    [
        (80, None, 24, True, False),
        (80, None, 27, False, False),
        (24, None, 24, False, False),
        (80, 8000, 24, False, False),
        (80, 2000, 24, False, True),
        (48, None, 27, False, True),
    ],
)
def test_tuned_keeps_what_fits_and_prefetches_the_rest(card_gib, limit_mib, log_domain, precompute, prefetch):
    plan = budget(card_gib).plan(Circuit(log_domain), TUNED.changed(resident_limit_mib=limit_mib), 20)
    assert (plan.precompute, plan.prefetch, bool(plan.pack_threads)) == (precompute, prefetch, prefetch)


def test_a_prefetched_srs_is_resident_only_as_far_as_asked():
    prefetched = Settings(srs=SrsPlace.PREFETCHED)
    plans = [budget(80).plan(POREP, prefetched.changed(resident_limit_mib=mib), 20) for mib in (None, 1024)]
    assert [(plan.prefetch, plan.resident_limit_bytes) for plan in plans] == [(True, 0), (True, GIB)]


@pytest.mark.parametrize("limit_gb", [16, 20, 24, 32, 48, 64])
@pytest.mark.parametrize("srs", SrsPlace)
def test_porep_fits_each_size_of_card(limit_gb, srs):
    settings = TUNED.changed(srs=srs, memory_limit_mib=limit_gb * 10**9 >> 20)
    plan = budget(80).plan(POREP, settings, 20)
    assert budget(80).need(POREP, settings, plan).device_bytes <= limit_gb * 10**9


def test_a_run_allocates_what_its_plan_counted(tmp_path, monkeypatch):
    device, held = CpuDevice(), [0]
    allocated = device.allocated

    @contextmanager
    def counting(size):
        held.append(held[-1] + size)
        with allocated(size) as address:
            yield address
        held.append(held[-1] - size)

    monkeypatch.setattr(device, "allocated", counting)
    limited, settings = MemoryBudget.on(device), TUNED.changed(resident_limit_mib=0)
    with open_session(limited, 8) as session:
        assert max(held) - held[-1] <= session.key.scratch_bytes
        del held[:-1]
        prove(session, tmp_path, settings, partitions=1)
    plan = limited.plan(Circuit(8), settings, 1)
    assert max(held) == limited.need(Circuit(8), settings, plan).device_bytes


def test_a_run_shrinks_to_the_memory_at_hand():
    resident = replace(TUNED, srs=SrsPlace.RESIDENT)
    roomy, tight = (each.plan(Circuit(24), resident, 20) for each in (budget(80, 128), budget(10, 16)))
    assert (roomy.slots, tight.slots) == (10, 5)
    assert 0 < tight.resident_limit_bytes < 5 * GIB < roomy.resident_limit_bytes
    assert [default_log_domain(budget(80, host_gib), resident) for host_gib in (128, 16)] == [24, 23]
