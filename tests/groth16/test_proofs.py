import ctypes
from dataclasses import replace
from functools import partial

import pytest

from gapscope.groth16.bls import FR_BYTES, G1, G2, R, from_montgomery, from_plain, montgomery
from gapscope.groth16.budget import MemoryBudget
from gapscope.groth16.circuit import Circuit
from gapscope.groth16.cpu import CpuDevice
from gapscope.groth16.keys import ProvingKey
from gapscope.groth16.memory import Arena
from gapscope.groth16.ntt import Ntt
from gapscope.groth16.session import open_session
from gapscope.groth16.settings import PRESETS, Scenario, Settings
from gapscope.groth16.witness import Slot
from gapscope.util.errors import GapscopeError
from tests.groth16.conftest import compiled, prove


def test_each_partition_proves_a_different_witness(session, proofs):
    assert all(session.key.verifying_key.accepts(proof) for proof in proofs.values())
    assert proofs[0].inputs != proofs[1].inputs


@pytest.mark.parametrize(("part", "group"), [("a", G1), ("b", G2), ("c", G1)])
def test_a_tampered_proof_is_rejected(session, proofs, part, group):
    stored = getattr(proofs[0], part)
    moved = group.encode(group.decode(stored) + group.library())
    off_the_curve = bytes([stored[0] ^ 1]) + stored[1:]
    for forged in (moved, off_the_curve, bytes(len(stored)), getattr(proofs[1], part)):
        assert not session.key.verifying_key.accepts(replace(proofs[0], **{part: forged}))


def test_any_wrong_public_input_is_rejected(session, proofs):
    inputs, accepts = proofs[0].inputs, session.key.verifying_key.accepts
    for index, value in enumerate(inputs):
        assert not accepts(
            replace(proofs[0], inputs=(*inputs[:index], (value + 1) % R, *inputs[index + 1 :]))
        )
    assert not accepts(replace(proofs[0], inputs=(*inputs, 0)))


@pytest.mark.parametrize("scenario", Scenario)
def test_no_switch_changes_a_proof(session, proofs, tmp_path, scenario):
    settings = replace(PRESETS[scenario], contention_threads=min(PRESETS[scenario].contention_threads, 1))
    assert prove(session, tmp_path, settings) == proofs


def test_an_unsatisfied_constraint_fails_the_run(session, tmp_path, monkeypatch):
    synthesise = Slot.synthesise

    def spoil(slot, host, partition, evaluated):
        synthesise(slot, host, partition, evaluated)
        if partition == 1:
            ctypes.memmove(slot.vectors[2] + 100 * FR_BYTES, montgomery([7]), FR_BYTES)

    monkeypatch.setattr(Slot, "synthesise", spoil)
    with pytest.raises(GapscopeError, match="proof of partition 1 does not verify"):
        prove(session, tmp_path, Settings())


@pytest.mark.parametrize("stage", ["synthesise", "prep", "b_g2"])
def test_an_error_in_any_thread_ends_the_run(session, tmp_path, monkeypatch, stage):
    original, calls = getattr(Slot, stage), iter(range(100))

    def fail_once(*arguments):
        if next(calls) == 3:
            raise ZeroDivisionError
        return original(*arguments)

    monkeypatch.setattr(Slot, stage, fail_once)
    with pytest.raises(ZeroDivisionError):
        prove(session, tmp_path, Settings(), partitions=20)


def test_the_smallest_domain_proves_with_factored_twiddles_as_the_largest_have(tmp_path, monkeypatch):
    monkeypatch.setattr("gapscope.groth16.keys.Ntt", partial(Ntt, max_table_bits=5))
    with open_session(MemoryBudget.on(CpuDevice()), 8) as session:
        assert session.key.verifying_key.accepts(prove(session, tmp_path, Settings(), partitions=1)[0])


@pytest.mark.parametrize("threads", [1, 3])
def test_the_witness_is_shaped_like_porep_and_prep_splits_it(threads):
    device, circuit = compiled("cpu"), Circuit(16)
    with Arena(device) as memory:
        slot = Slot(memory, ProvingKey(memory, circuit, seed=0), pinned=False)
        slot.synthesise(device.host, 0, evaluated=threads > 1)
        slot.prep(device.host, threads)
        witness, a, b, c = (
            from_montgomery(ctypes.string_at(vector, circuit.vector_bytes))
            for vector in (slot.witness, *slot.vectors)
        )
        assert [x * y % R for x, y in zip(a, b, strict=True)] == c
        assert witness.count(1) / len(witness) == pytest.approx(0.495, abs=0.02)
        assert sum(value > 2**200 for value in witness) / len(witness) == pytest.approx(0.01, rel=0.01)
        for name, selection in circuit.selections.items():
            values, split = witness[selection.first :: selection.stride], slot.splits[name]
            bitmap = int.from_bytes(ctypes.string_at(split.ones, -(-len(values) // 8)), "little")
            assert f"{bitmap:0{len(values)}b}"[::-1] == "".join(str(int(value == 1)) for value in values)
            tail = ctypes.string_at(split.tail_scalars, slot.tail_counts[name] * FR_BYTES)
            assert sorted(from_plain(tail)) == sorted(value for value in values if value > 1)
